"""Half an hour of every kind of call at a steady rate. The server's memory must stay flat."""

import contextlib
import itertools
import statistics
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import servers
from options import options
from schema import GRPC_OPTIONS, Request
from timing import Array

import embedserve

ROWS, DIM, KEYS = 100_000, 32, 20_000
PERIODS = 6
# The most that each may grow from the second period to the last, by their medians.
LIMITS = {"resident KiB": 4096, "threads": 2, "open files": 8}
LEDGER_WRITES = 1 << 17  # The record of applied writes grows until it has this many.


class Mix:
    """Each public method is one piece of work, which raises unless it goes as it should."""

    def __init__(self, server: servers.Server) -> None:
        self._address, self._client = server.address, server.client
        self._random = np.random.default_rng(0)
        self._names = itertools.count()
        self._channel = self._connect()
        create = self._client.create_table
        self._items = create("items", DIM, ROWS, partitions=4, optimizer=embedserve.Adam(0.01))
        self._items.set_sampling_weights(np.arange(ROWS), self._random.random(ROWS))
        adagrad = embedserve.RowwiseAdagrad(0.1)
        self._users = create("users", DIM, max_rows=KEYS, evict=True, optimizer=adagrad)
        self._recent = create("recent", DIM, ttl=5, admit_after=2, optimizer=adagrad)
        self._over_tcp = embedserve.connect(self._address, shared_memory=False).table("items")

    def _connect(self) -> grpc.Channel:
        alone = ("grpc.use_local_subchannel_pool", 1)
        return grpc.insecure_channel(self._address, [*GRPC_OPTIONS, alone])

    def _start(self, method: str, message: bytes) -> grpc.Future:
        call = self._channel.unary_unary(f"/embedserve.v1.EmbeddingService/{method}")
        return call.future(message, timeout=300)

    def _ids(self, most: int, end: int = ROWS) -> Array:
        return self._random.integers(0, end, self._random.integers(1, most + 1))

    def _rows(self, ids: Array) -> Array:
        return self._random.random((len(ids), DIM), np.float32)

    def _stage(self, step: int, rank: int) -> None:
        ids = self._ids(256)
        fields = {
            "batch": {"features": [{"table": "items"}], "ids": ids},
            "gradients": self._rows(ids),
            "piece": {"step_id": step, "rank": rank},
        }
        self._start("Push", Request("Push", fields).encode()).result()

    def fill_ledger(self) -> None:
        with ThreadPoolExecutor(16) as threads:
            for _ in threads.map(self._users.erase, [[0]] * options.size(LEDGER_WRITES)):
                pass

    def lookups(self) -> None:
        ids = self._ids(512)
        self._items.bag(ids, [len(ids)], "mean")
        self._users.lookup(self._ids(512, 4 * KEYS), miss="initial")

    def pushes(self) -> None:
        for table, end in (self._items, ROWS), (self._users, 1 << 62), (self._recent, KEYS):
            ids = self._ids(256, end)
            table.push(ids, self._rows(ids))

    def large_calls(self) -> None:
        ids = self._ids(20_000)
        for table in self._items, self._over_tcp:
            table.push(ids, table.lookup(ids))

    def steps_of_two_ranks(self) -> None:
        step, commits = next(self._names), []
        for rank in range(2):
            self._stage(step, rank)
            vote = {"step_id": step, "pieces": 1, "rank": {"rank": rank, "world_size": 2}}
            commits.append(self._start("CommitStep", Request("CommitStep", vote).encode()))
        for commit in commits:
            commit.result()

    def abandoned_steps(self) -> None:
        self._stage(next(self._names), rank=0)

    def samples(self) -> None:
        ids = self._ids(64)
        self._items.set_sampling_weights(ids, self._random.random(len(ids)))
        self._items.draw(256, replacement=False, exclude=ids, include_rows=True)
        self._client.multinomial(self._random.random(1000), 10)

    def short_lived_tables(self) -> None:
        name = (
            f"table-{next(self._names)}"  # Never the same, so that nothing kept by name can hide.
        )
        table = self._client.import_table(name, self._rows(self._ids(4096)))
        table.quantize(f"{name}-int8").export()
        self._client.drop_table(name)
        self._client.drop_table(f"{name}-int8")

    def snapshots(self) -> None:
        self._client.snapshot("soak", overwrite=True)

    def new_clients(self) -> None:
        with embedserve.connect(self._address) as client:
            client.table("items").lookup(self._ids(8192))

    def abandoned_scans(self) -> None:
        with self._connect() as channel:
            scan = channel.unary_stream("/embedserve.v1.EmbeddingService/Scan")
            next(scan(Request("Scan", {"table": "items", "packed": True}).encode()))

    def bad_requests(self) -> None:
        with contextlib.suppress(embedserve.InvalidArgument):
            self._items.lookup([ROWS])
            raise AssertionError("an id out of range was accepted")
        unknown = Request("GetTable", {"table": f"none-{next(self._names)}"}).encode()
        assert self._start("GetTable", unknown).code() == grpc.StatusCode.NOT_FOUND
        assert self._start("Push", b"\xff" * 100).code() == grpc.StatusCode.INVALID_ARGUMENT


# Times a second.
RATES: dict[Callable[[Mix], None], float] = {
    Mix.lookups: 60,
    Mix.pushes: 15,
    Mix.large_calls: 0.3,
    Mix.steps_of_two_ranks: 4,
    Mix.abandoned_steps: 0.5,
    Mix.samples: 8,
    Mix.short_lived_tables: 0.5,
    Mix.snapshots: 1 / 30,
    Mix.new_clients: 1,
    Mix.abandoned_scans: 0.3,
    Mix.bad_requests: 8,
}


def _usage(server: servers.Server) -> list[int]:
    process = Path(f"/proc/{server.pid}")
    threads, files = (len(list((process / name).iterdir())) for name in ("task", "fd"))
    return [server.memory() >> 10, threads, files]


def run() -> None:
    done: Counter[str] = Counter()
    stop = threading.Event()

    def repeat(work: Callable[[Mix], None]) -> None:
        due = time.monotonic()
        try:
            while not stop.wait(due - time.monotonic()):
                work(mix)
                done[work.__name__] += 1
                due += 1 / RATES[work]
        finally:
            stop.set()

    medians = []
    with servers.start("fsync") as server, ThreadPoolExecutor(len(RATES)) as threads:
        mix = Mix(server)
        mix.fill_ledger()
        workers = [threads.submit(repeat, work) for work in RATES]
        try:
            print("| Until second |", " | ".join(LIMITS), "|\n|" + "---|" * (len(LIMITS) + 1))
            for period in range(1, PERIODS + 1):
                seconds = options.seconds(1800 / PERIODS)
                samples = [_usage(server) for _ in range(300) if not stop.wait(seconds / 300)]
                if stop.is_set():
                    break
                medians.append([statistics.median_low(each) for each in zip(*samples, strict=True)])
                print(f"| {period * seconds:.0f}", *medians[-1], sep=" | ", end=" |\n", flush=True)
        finally:
            stop.set()
        for worker in workers:
            worker.result()
    print("\nDone:", ", ".join(f"{n:,} {name.replace('_', ' ')}" for name, n in done.items()))
    for (name, limit), early, late in zip(LIMITS.items(), medians[1], medians[-1], strict=True):
        if late - early > limit and not options.quick:
            raise SystemExit(f"The server's {name} grew from {early} to {late}")
    print("The server's memory is flat." if not options.quick else "Too short to judge.")
