"""Times embedserve beside its peers, and prints the ratios."""

import argparse
import contextlib
import functools
import re
from collections.abc import Callable
from pathlib import Path

import torch
import workloads
from engine import Engine
from timing import heading

import kernels

ROWS: dict[str, Callable[[str, Engine, workloads.Workload], None]] = {
    "Bag": functools.partial(kernels.bag, dtype="float32"),
    "Bag, fp16": functools.partial(kernels.bag, dtype="float16"),
    "Bag with padding_idx": functools.partial(kernels.bag, dtype="float32", padding_idx=0),
    "Backward + SGD": functools.partial(kernels.backward, kind="SGD"),
    "Backward + Adagrad": functools.partial(kernels.backward, kind="Adagrad"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--devices", default="cpu", help="ours; the peers run on the CPU")
    parser.add_argument("--only", default="", help="a pattern for the rows to run")
    arguments = parser.parse_args()
    wanted = re.compile(arguments.only, re.IGNORECASE).search

    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads")
    heading("Kernel", "PyTorch")
    inputs = {
        "dlrm": workloads.dlrm(),
        "uniform": workloads.uniform(),
        "ragged": workloads.ragged(),
    }
    with contextlib.closing(Engine(arguments.build.resolve(), arguments.devices)) as engine:
        for row, run in ROWS.items():
            for name, workload in inputs.items():
                if wanted(f"{row}: {name}"):
                    run(f"{row}: {name}", engine, workload)
        if wanted("sampling draws multinomial"):
            kernels.sampling(engine)


if __name__ == "__main__":
    main()
