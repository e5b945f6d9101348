"""Times embedserve beside its peers and its floors, checks the results, and prints the ratios."""

import argparse
import importlib
import os
import sys
import time
import warnings
from pathlib import Path

from options import options

PARTS = ("kernels", "service", "tables", "wide", "load", "overload", "storage", "cluster")
ON_REQUEST = ("soak",)

# For other processes too, which import this file. These are of what the peers do.
warnings.filterwarnings("ignore", ".*(not writable|deprecated)")
os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
os.environ.pop("EMBEDSERVE_TOKEN", None)  # The servers are private, and the stubs send none.


def parse() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parts = PARTS + ON_REQUEST
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"any of {', '.join(parts)}")
    parser.add_argument("--only", help="a regular expression for the names of the rows to run")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, whose times mean nothing")
    parser.add_argument("--devices", help="cpu, or by default cuda:0 if PyTorch sees a GPU")
    parser.add_argument("--server", type=Path, help="another build of the server, to use instead")
    parser.add_argument("--plot", type=Path, help="an SVG file for the load part's plot")
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.parse_intermixed_args(namespace=options)
    options.build = options.build.resolve()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")


def main() -> None:
    parse()
    import torch  # Late, since it is slow and reads the environment.

    options.devices = options.devices or ("cuda:0" if torch.cuda.is_available() else "cpu")
    device = torch.cuda.get_device_name() if options.gpu else "no GPU"
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads, {device}")
    threads = torch.get_num_threads()
    for part in options.parts:
        torch.set_num_threads(threads)  # A peer of the last part may have changed it.
        start = time.perf_counter()
        print(f"\n## {part.capitalize()}")
        run = importlib.import_module(part).run  # A part needs only its own peers.
        if part != "storage":
            run()
        elif options.wants(part) and not options.quick:
            run(options.devices)
        print(f"==> {part} took {time.perf_counter() - start:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
