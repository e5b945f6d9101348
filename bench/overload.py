"""Five times what the server can carry, in open loop over TCP."""

import collections
import contextlib
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import grpc
import numpy as np
import servers
from load import Result, bench
from options import options
from schema import GRPC_OPTIONS, Request
from timing import Report, against, digits

MEMORY_MIB = 2048
TIMES = 5
DEADLINE = 0.25
WARM_UP, SECONDS = 3, 8
ONLINE = "--dlrm", "--rows=20000", "--batch=1"


class Bags(NamedTuple):
    """Much work for few bytes, so that one core can ask for five times what another does."""

    rows: int
    dim: int
    bags: int
    ids: int

    def flags(self) -> tuple[str, ...]:
        table = f"--rows={self.rows}", f"--dim={self.dim}", "--ids=uniform"
        return *table, f"--batch={self.bags}", f"--ids_per_bag={self.ids}"


# The same 64 MB of rows, for a request of 32 kB or of 512 kB.
SMALL, LARGE = Bags(12_500, 2048, 8, 1000), Bags(200_000, 128, 128, 1000)


@contextlib.contextmanager
def on(cores: list[int]) -> Iterator[None]:
    """For the programs that start within the block."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def embedctl(server: servers.Server, *flags: str) -> Result:
    return bench(server.address, WARM_UP, SECONDS, *flags)


def ours(flags: tuple[str, ...], server: servers.Server, rate: float) -> Result:
    return embedctl(server, *flags, f"--rate={rate}")


def stock(shape: Bags, server: servers.Server, rate: float) -> Result:
    """Single calls on one connection, each with a deadline."""
    server.stub.call("CreateTable", table={"name": "t", "rows": shape.rows, "dim": shape.dim})
    batch = {
        "features": [{"table": "t", "pooling": "POOLING_SUM"}],
        "ids": np.random.default_rng(0).integers(
            shape.rows, size=shape.bags * shape.ids, dtype=np.int32
        ),
        "lengths": np.full(shape.bags, shape.ids, np.int32),
    }
    request, seconds = Request("Lookup", {"batch": batch}).encode(), options.seconds(SECONDS)
    with grpc.insecure_channel(server.address, GRPC_OPTIONS) as channel:
        lookup = channel.unary_unary("/embedserve.v1.EmbeddingService/Lookup")
        start, calls = time.perf_counter(), []
        for number in range(round(rate * seconds)):
            time.sleep(max(start + number / rate - time.perf_counter(), 0))
            calls.append(lookup.future(request, DEADLINE))
        codes = collections.Counter(call.code().name for call in calls)
        answered, taken = codes.pop("OK", 0), time.perf_counter() - start
    return {"requests": answered, "requests_per_second": answered / taken, "errors": codes}


def run() -> None:
    cases: list[tuple[str, tuple[str, ...], Callable[[servers.Server, float], Result]]]
    cases = [("online-1", ONLINE, partial(ours, (*ONLINE, "--clients=64")))]
    for size, shape in ("32 kB", SMALL), ("512 kB", LARGE):
        flags = *shape.flags(), "--clients=256"
        hasty = partial(ours, (*flags, f"--timeout={DEADLINE}s"))
        cases += [
            (size, shape.flags(), partial(ours, flags)),
            (f"{size}, stock client's deadline", shape.flags(), partial(stock, shape)),
            (f"{size}, our timeout", shape.flags(), hasty),
        ]
    report = Report(
        *("Overload", "Peak a second", "Refused", "Late", "Held back"),
        *("Kept", "Target", "Met", "Memory, MiB", "Target", "Met"),
    )
    # The load comes from other cores than the server's, as it would from other machines.
    cores = sorted(os.sched_getaffinity(0))
    clients, serving = cores[: len(cores) // 2] or cores, cores[len(cores) // 2 :]
    for name, requests, drive in cases:
        if not options.wants(name):
            continue
        flag = f"--memory_mib={MEMORY_MIB}"
        with on(serving), servers.start("snapshot", flag) as server, on(clients):
            peak = embedctl(server, *requests, f"--clients={4 * len(serving)}")[
                "requests_per_second"
            ]
            over = drive(server, TIMES * peak)
            mib = server.memory("VmHWM") / 2**20
        excess = [
            over["errors"].pop(code, 0) for code in ("RESOURCE_EXHAUSTED", "DEADLINE_EXCEEDED")
        ]
        if over["errors"]:
            raise RuntimeError(f"requests have failed: {over['errors']}")
        excess.append(over.get("unsent", 0))
        report.row(
            *(name, digits(peak), *(f"{n / (over['requests'] + sum(excess)):.0%}" for n in excess)),
            *against(over["requests_per_second"] / peak, "{:.0%}", least=0.8),
            *against(mib, "{:.0f}", most=MEMORY_MIB),
        )
