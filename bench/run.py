"""Times embedserve beside its peers, and prints the ratios."""

import argparse
import re
import warnings
from pathlib import Path

import service
import storage
import torch

import kernels

PARTS = ("kernels", "service", "storage")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--devices", default="cpu", help="ours; the peers run on the CPU")
    parser.add_argument("--only", default="", help="a pattern for the kernel rows to run")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    warnings.filterwarnings("ignore", ".*(not writable|deprecated)")  # Of what the peers do.

    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads")
    build = arguments.build.resolve()
    if "kernels" in arguments.parts:
        kernels.run(build, arguments.devices, re.compile(arguments.only, re.IGNORECASE))
    if "service" in arguments.parts:
        service.run(build, arguments.devices)
    if "storage" in arguments.parts:
        storage.run(arguments.devices)


if __name__ == "__main__":
    main()
