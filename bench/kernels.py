"""The kernels beside PyTorch's. Each result is checked against PyTorch's before it is timed."""

import contextlib
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from engine import Engine, array, tensor
from timing import compare, print_row, timed
from workloads import Batch, Workload, dlrm, ragged, sampling_weights, uniform

torch.sparse.check_sparse_tensor_invariants.disable()  # Its default, which it warns about.


class Tables:
    """A workload's tables in the engine, and joined into one in PyTorch."""

    def __init__(self, engine: Engine, workload: Workload, dtype: torch.dtype) -> None:
        self.engine, self.workload = engine, workload
        self.names = [f"t{i}" for i in range(len(workload.rows))]
        self.weight = torch.full((sum(workload.rows), workload.dim), 0.5, dtype=dtype)
        self.ids = [torch.from_numpy(workload.joined_ids(each)) for each in workload.batches]
        self.offsets = [torch.from_numpy(b.lengths.cumsum() - b.lengths) for b in workload.batches]

    def request(self, batch: Batch, pooling: str = "POOLING_SUM") -> dict[str, Any]:
        features = [{"table": name, "pooling": pooling} for name in self.names]
        return {"features": features, "ids": tensor(batch.ids), "lengths": tensor(batch.lengths)}

    def first_rows(self) -> torch.Tensor:
        """The engine's rows for the ids of the first batch."""
        request = self.request(self.workload.batches[0], "POOLING_UNSPECIFIED")
        return torch.from_numpy(array(self.engine.call("Lookup", batch=request).values))

    def bag(self, index: int, padding_idx: int | None = None) -> torch.Tensor:
        ids, offsets = self.ids[index], self.offsets[index]
        return F.embedding_bag(
            ids, self.weight, offsets, mode="sum", sparse=True, padding_idx=padding_idx
        )


@contextlib.contextmanager
def create(
    engine: Engine, workload: Workload, dtype: str = "float32", **options: object
) -> Iterator[Tables]:
    tables = Tables(engine, workload, getattr(torch, dtype))
    for name, rows in zip(tables.names, workload.rows, strict=True):
        shape = {"rows": rows, "dim": workload.dim, "dtype": f"DTYPE_{dtype.upper()}"}
        engine.call("CreateTable", table={"name": name} | shape | options)
    tables.weight[tables.ids[0]] = tables.first_rows().to(tables.weight.dtype)
    yield tables
    for name in tables.names:
        engine.call("DropTable", table=name)


def bag(
    name: str, engine: Engine, workload: Workload, dtype: str, padding_idx: int | None = None
) -> None:
    with create(engine, workload, dtype, padding_idx=padding_idx) as tables:
        reply = {"dtype": f"DTYPE_{dtype.upper()}"}
        requests = [reply | {"batch": tables.request(batch)} for batch in workload.batches]
        got = torch.from_numpy(array(engine.call("Lookup", **requests[0]).values))
        # The padding rows are zeros, so it does not matter that PyTorch can skip only one.
        torch.testing.assert_close(got, tables.bag(0, padding_idx), rtol=2e-3, atol=0.05)
        prepared = [engine.prepare("Lookup", **request) for request in requests]
        peer = timed(lambda i: tables.bag(i, padding_idx))
        compare(name, peer, lambda i: engine.time(prepared[i]))


def backward(name: str, engine: Engine, workload: Workload, kind: str) -> None:
    # Adagrad's first step is ill-conditioned where a sum is near zero, unless eps is large.
    options = {"eps": 0.01} if kind == "Adagrad" else {}
    optimizer = {kind.lower(): options, "learning_rate": 0.01}
    with create(engine, workload, optimizer=optimizer) as tables:
        step = getattr(torch.optim, kind)([tables.weight.requires_grad_()], lr=0.01, **options)
        gradient = torch.randn(len(workload.batches[0].lengths), workload.dim)
        prepared = [
            engine.prepare("Push", batch=tables.request(batch), gradients=tensor(gradient.numpy()))
            for batch in workload.batches
        ]

        # Both sides run the forward pass first, untimed, as training would.
        forward = [engine.prepare("Lookup", batch=tables.request(b)) for b in workload.batches]

        def peer(index: int) -> float:
            pooled = tables.bag(index)
            step.zero_grad()
            return timed(lambda _: (pooled.backward(gradient), step.step()))(index)

        def ours(index: int) -> float:
            engine.time(forward[index])
            return engine.time(prepared[index])

        peer(0)
        ours(0)
        want = tables.weight.detach()[tables.ids[0]]
        torch.testing.assert_close(tables.first_rows(), want, rtol=1e-3, atol=1e-2)
        compare(name, peer, ours)


def draws(
    name: str, engine: Engine, odds: torch.Tensor, count: int, distinct: bool, **source: object
) -> None:
    request = source | {"count": count, "distinct": distinct, "packed": True}
    ids = torch.from_numpy(array(engine.call("Sample", **request).ids))
    # A drawn weight has the mean E[w^2] / E[w], which is 5/9 for w = u^4.
    assert abs(odds.gather(-1, ids).mean() - 5 / 9) < 0.03
    assert not distinct or ids.sort().values.diff().all()
    prepared = engine.prepare("Sample", **request)
    peer = timed(lambda _: torch.multinomial(odds, count, not distinct))
    compare(name, peer, lambda _: engine.time(prepared))


def sampling(engine: Engine) -> None:
    weights = sampling_weights(2_000_000)
    ids = np.arange(len(weights))
    engine.call("CreateTable", table={"name": "s", "rows": len(weights), "dim": 1})
    engine.call("SetSamplingWeights", table="s", ids=tensor(ids), weights=tensor(weights))
    for count, distinct in [(1_000_000, False), (8192, False), (8192, True)]:
        name = f"{count:,} {'distinct ' * distinct}draws of 2 M"
        draws(name, engine, torch.from_numpy(weights), count, distinct, table="s")
    engine.call("DropTable", table="s")
    rows = sampling_weights(256, 32768)
    peer = torch.from_numpy(rows)
    draws("Multinomial, 256 x 32,768, 16 distinct", engine, peer, 16, True, weights=tensor(rows))


def run(build: Path, devices: str, wanted: re.Pattern[str]) -> None:
    rows: dict[str, Callable[[str, Engine, Workload], None]] = {
        "Bag": partial(bag, dtype="float32"),
        "Bag, fp16": partial(bag, dtype="float16"),
        "Bag with padding_idx": partial(bag, dtype="float32", padding_idx=0),
        "Backward + SGD": partial(backward, kind="SGD"),
        "Backward + Adagrad": partial(backward, kind="Adagrad"),
    }
    inputs = {"dlrm": dlrm(), "uniform": uniform(), "ragged": ragged()}
    print()
    print_row("Kernel, ms", "PyTorch", "embedserve", "Ratio", rule=True)
    with contextlib.closing(Engine(build, devices)) as engine:
        for row, measure in rows.items():
            for name, workload in inputs.items():
                if wanted.search(f"{row}: {name}"):
                    measure(f"{row}: {name}", engine, workload)
        if wanted.search("sampling draws multinomial"):
            sampling(engine)
