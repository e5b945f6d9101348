"""The kernels, inside the server's engine, beside their peers and their floors."""

import functools
import gc
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import programs
import torch
import traffic
import workloads
from checks import RATE, check_lookups, check_training
from kernel_peers import Fbgemm, PyTorch, on_device, torch_job
from options import options
from programs import Engine
from schema import Request
from timing import Job, Report, medians, verdict
from workloads import Workload, large_table, sampling_weights, size

OURS = "embedserve"
_TRAFFIC = "Traffic"
_BITS = {"float32": 32, "float16": 16, "int8": 8, "int4": 4}
_TRAILER_BYTES = {"int8": 8, "int4": 4}


class Measured(NamedTuple):
    seconds: dict[str, float]
    table_bytes: float  # What must be read and written of the table: each distinct row once.
    carried_bytes: float  # Inputs and outputs.


class Target(NamedTuple):
    torch: float | None = None  # Times as fast as PyTorch,
    floor: float | None = None  # or this share of the floor's speed;
    fbgemm: float | None = None  # and times as fast as FBGEMM.
    micros: float | None = None  # On an H200.


class Row(NamedTuple):
    name: str
    measure: Callable[[Engine], Measured]
    on_cpu: Target
    on_gpu: Target


def _measure(
    jobs: dict[str, Job], bare: traffic.Traffic, workload: Workload, row_bytes: int, width: int = 4
) -> Measured:
    """`row_bytes` move for each distinct id, and a reply or a gradient has `width` a value."""
    distinct = np.mean([len(np.unique(workload.joined_ids(each))) for each in workload.batches])
    ids = np.mean([each.ids.nbytes for each in workload.batches])
    values = len(workload.batches[0].lengths) * workload.dim
    with bare as laps:
        seconds = medians({**jobs, **laps})
    if laps:
        seconds[_TRAFFIC] = min(seconds[name] for name in laps)
    return Measured(seconds, float(distinct * row_bytes), float(ids + values * width))


def bag(workload: Workload, engine: Engine, dtype: str, padding_idx: int | None = None) -> Measured:
    reply = "float16" if dtype == "float16" else "float32"
    with engine.tables(workload, dtype=f"DTYPE_{dtype.upper()}", padding_idx=padding_idx):
        theirs = {"PyTorch": PyTorch(workload, dtype).bag(padding_idx)}
        if dtype.startswith("float") and padding_idx is None and not options.gpu:
            theirs["FBGEMM"] = Fbgemm(workload, dtype).bag()
        ours = {OURS: engine.lookup(workload, dtype=f"DTYPE_{reply.upper()}")}
        # Each of our tables has a padding row, where the joined one has only one.
        batch, tolerance = workload.batches[0], 1e-5 if dtype == "float32" else 2e-3
        check_lookups(theirs, workload, tolerance, workload.joined_ids(batch) != padding_idx)
        check_lookups(ours, workload, tolerance, batch.ids != padding_idx)
        row_bytes = workload.dim * _BITS[dtype] // 8 + _TRAILER_BYTES.get(dtype, 0)
        width = _BITS[reply] // 8
        bare = traffic.of_lookup(workload, row_bytes, width * workload.dim)
        return _measure(theirs | ours, bare, workload, row_bytes, width)


def gather(engine: Engine) -> Measured:
    workload = workloads.even(1, large_table(), 128, size(131_072, 1_000_000), 1)
    workload = replace(workload, mode=None)
    with engine.tables(workload):
        jobs = {"PyTorch": PyTorch(workload).gather(), OURS: engine.lookup(workload)}
        check_lookups(jobs, workload)
        row_bytes = 4 * workload.dim
        bare = traffic.of_lookup(workload, row_bytes, row_bytes)
        return _measure(jobs, bare, workload, row_bytes)


def backward(workload: Workload, engine: Engine, optimizer: str) -> Measured:
    with engine.tables(workload, optimizer={optimizer: {}, "learning_rate": RATE}):
        jobs = {"PyTorch": PyTorch(workload).backward(optimizer), OURS: engine.train(workload)}
        if not options.gpu:
            jobs["FBGEMM"] = Fbgemm(workload, optimizer=optimizer).backward()
        for name, each in jobs.items():
            check_training({name: each}, workload, optimizer)
        row_bytes = (4 if optimizer == "sgd" else 8) * workload.dim
        return _measure(jobs, traffic.of_step(workload, row_bytes), workload, 2 * row_bytes)


def _draw(
    engine: Engine, weights: workloads.Floats, count: int, distinct: bool, /, **source: object
) -> dict[str, float]:
    odds, fields = on_device(weights), {"count": count, "distinct": distinct, "packed": True}
    jobs = {
        "PyTorch": torch_job(lambda _: torch.multinomial(odds, count, not distinct)),
        OURS: engine.job([[Request("Sample", source | fields)]]),
    }
    for name, each in jobs.items():
        ids = each.first()
        drawn = np.take_along_axis(weights, ids, -1)
        # For w = u^4, a drawn weight has the mean E[w^2] / E[w] = 5/9, and a deviation below 0.3.
        assert abs(drawn.mean() - 5 / 9) < 0.01 + 6 * 0.3 / drawn.size**0.5, name
        assert not distinct or np.diff(np.sort(ids)).all(), name
    return medians(jobs)


def draws(engine: Engine, count: int, distinct: bool) -> Measured:
    weights, count = sampling_weights(large_table()), options.size(count)
    engine.call("CreateTable", table={"name": "s", "rows": len(weights), "dim": 1})
    engine.call("SetSamplingWeights", table="s", ids=np.arange(len(weights)), weights=weights)
    seconds = _draw(engine, weights, count, distinct, table="s")
    engine.call("DropTable", table="s")
    return Measured(seconds, 4 * count, 12 * count)


def multinomial(engine: Engine) -> Measured:
    weights = sampling_weights(size(256, 4096), 32_768)
    return Measured(_draw(engine, weights, 16, True, weights=weights), 0, weights.nbytes)


def _rows() -> Iterator[Row]:
    inputs: dict[str, Callable[[], Workload]] = {
        "dlrm": lambda: workloads.dlrm(size(512, 8192), 10_000_000 if options.gpu else 500_000),
        "uniform": workloads.uniform,
        "ragged": workloads.ragged,
    }

    def each_input(
        name: str, measure: Callable[..., Measured], on_cpu: Target, *micros: float
    ) -> Iterator[Row]:
        for i, (label, make) in enumerate(inputs.items()):
            on_gpu = Target(micros=micros[i] if micros else None)
            run = partial(lambda make, engine: measure(make(), engine), make)
            yield Row(f"{name}: {label}", run, on_cpu, on_gpu)

    bags = Target(1.4, floor=0.85)
    yield from each_input("Bag, fp32", partial(bag, dtype="float32"), bags, 120, 265, 50)
    yield from each_input("Bag, fp16", partial(bag, dtype="float16"), bags, 81, 140, 3005)
    yield from each_input("Bag, int8", partial(bag, dtype="int8"), bags)
    yield from each_input("Bag, int4", partial(bag, dtype="int4"), Target())
    padded = partial(bag, dtype="float32", padding_idx=0)
    yield from each_input("Bag with padding_idx", padded, Target(10))
    sgd, adagrad = partial(backward, optimizer="sgd"), partial(backward, optimizer="adagrad")
    yield from each_input("Backward + SGD", sgd, Target(10, fbgemm=2), 340, 740, 130)
    yield from each_input("Backward + Adagrad", adagrad, Target(15, fbgemm=2), 500, 1300, 180)
    yield Row("Gather", gather, Target(), Target(micros=300))
    for count, distinct, on_cpu, on_gpu in [
        (1_000_000, False, 5, 10),
        (8192, False, 10, 50),
        (8192, True, 20, 3),
    ]:
        measure = partial(draws, count=count, distinct=distinct)
        yield Row(
            f"{count:,} {'distinct ' * distinct}draws", measure, Target(on_cpu), Target(on_gpu)
        )
    yield Row("Multinomial, 16 distinct of 32,768", multinomial, Target(10), Target(4))


def _rate(moved: int, work: Callable[[], torch.Tensor]) -> float:
    return moved / medians({"": torch_job(lambda _: work())})[""]


@functools.cache
def bandwidth() -> tuple[float, float]:
    """Bytes a second through memory, with all cores, and over PCIe."""
    # NumPy asks for huge pages.
    source, copy = (on_device(np.ones(options.size(1 << 27), np.float32)) for _ in range(2))
    copied = _rate(2 * source.nbytes, lambda: copy.copy_(source))
    read = _rate(source.nbytes, source.sum)
    print(f"\nMemory, GB/s: {copied / 1e9:.1f} in a copy, both ways; {read / 1e9:.1f} in a sum.")
    if not options.gpu:
        return max(copied, read), np.inf
    pinned = source.cpu().pin_memory()
    pcie = _rate(source.nbytes, lambda: copy.copy_(pinned))
    print(f"PCIe: {pcie / 1e9:.1f}. Our times, floors and targets include it; PyTorch's do not.")
    return max(copied, read), pcie


def _judge(target: Target, seconds: dict[str, float], floor: float, pcie: float) -> tuple[str, str]:
    ours = seconds[OURS] - pcie
    if target.micros:
        return verdict(f"{target.micros} us", ours <= target.micros * 1e-6)
    if not target.torch:
        return "", ""
    text, met = f"{target.torch}x", ours * target.torch <= seconds["PyTorch"]
    if target.floor:
        text, met = f"{text} or {target.floor:.0%}", met or ours * target.floor <= floor
    if target.fbgemm:
        text, met = f"{text}, {target.fbgemm}x", met and ours * target.fbgemm <= seconds["FBGEMM"]
    return verdict(text, met)


def run() -> None:
    report = Report(
        *("Kernel, ms", "PyTorch", "FBGEMM", "Floor", _TRAFFIC, OURS),
        *("To PyTorch", "To FBGEMM", "Of the floor", "Target", "Met"),
    )
    with programs.start("bench_engine", options.devices) as program:
        for row in _rows():
            if not options.wants(row.name):
                continue
            memory_rate, pcie_rate = bandwidth()
            seconds, table_bytes, carried_bytes = row.measure(Engine(program))
            gc.collect()  # Cycles can hold gigabytes of the peers' tables.
            pcie, ours = carried_bytes / pcie_rate, seconds[OURS]
            floor = (table_bytes + carried_bytes) / memory_rate + pcie
            theirs = [seconds.get(name) for name in ("PyTorch", "FBGEMM")]
            report.row(
                row.name,
                *(*theirs, floor, seconds.get(_TRAFFIC), ours),
                *(each and f"{each / ours:.2f}x" for each in theirs),
                f"{floor / ours:.0%}",
                *_judge(row.on_gpu if options.gpu else row.on_cpu, seconds, floor, pcie),
            )
