"""What requests cost in a cluster, and how fast it recovers. All servers share this machine."""

import contextlib
import os
import signal
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import fleet
import numpy as np
import servers
from checks import check
from interfaces import NumPy
from options import options
from timing import Job, Report, against, digits, sample, timed
from workloads import Workload, dlrm

import embedserve

CAP = 100_000
REQUESTS = {"online-1": (1, False), "batch-512": (512, False), "train-512": (512, True)}
# Servers, replicas, cells, and the shares of each table that reaches CAP.
LAYOUTS = [
    *((count, 1, 12, 12) for count in (1, 2, 3)),
    *((count, 2, 12, 12) for count in (2, 3)),
    *((3, 2, 12, shares) for shares in (1, 3)),
    (3, 2, 48, 48),
]


@contextlib.contextmanager
def tables(address: str, shares: int = 12) -> Iterator[embedserve.Client]:
    workload = dlrm(1, CAP)
    with embedserve.connect(address, shared_memory=False) as client:
        for name, rows in zip(workload.names, workload.rows, strict=True):
            client.create_table(
                name,
                workload.dim,
                rows,
                partitions=shares if rows == max(workload.rows) else 1,
                initializer=embedserve.Constant(1),
                optimizer=embedserve.SGD(1e-3),
            )
        yield client


def training(client: embedserve.Client) -> Job:
    return NumPy(client).train(dlrm(512, CAP))


def check_fresh(job: Job, workload: Workload) -> None:
    """A sum of rows of ones is its bag's length."""
    lengths = workload.batches[0].lengths.astype(np.float32)
    check("dlrm", job.first(), lengths[:, None].repeat(workload.dim, 1))


def costs(report: Report, layout: str, members: list[servers.Server], shares: int) -> None:
    pids = [os.getpid(), *(server.pid for server in members)]
    with tables(members[0].address, shares) as client:
        for name, (samples, train) in REQUESTS.items():
            job = NumPy(client).lookup(dlrm(samples, CAP), train)
            check_fresh(job, dlrm(samples, CAP))
            job.lap()
            before = fleet.usage(pids)
            times = sample(job, 1.5)
            cpu, received, sent, stored = (fleet.usage(pids) - before).T / len(times)
            volumes = sent[0], received[0], sent[1:].sum() - received[0], stored[1:].sum()
            report.row(
                f"{name}, {layout}",
                *(statistics.median(times), cpu[0], cpu[1:].sum(), cpu[1:].max()),
                *(digits(max(volume, 0) / 1e3) for volume in volumes),
            )


def request_costs() -> None:
    report = Report(
        *("Each request", "Time, ms", "Client's CPU, ms", "Servers' CPU, ms", "Busiest's"),
        *("From client, kB", "To client, kB", "Between servers, kB", "To disk, kB"),
    )
    if options.wants("costs alone"):
        with servers.start("fsync") as server:
            costs(report, "alone", [server], 1)
    for count, replicas, cells, shares in LAYOUTS:
        layout = f"servers={count} replicas={replicas} shares={shares}"
        if options.wants(f"costs {layout}"):
            with fleet.start(count, replicas, cells) as cluster:
                costs(report, layout, list(cluster.servers.values()), shares)


def idle() -> None:
    report = Report("Idle, 3 servers, replicas=2", "Servers' CPU", "etcd's CPU", "Memory, MB")
    for cells in 12, 48:
        with fleet.start(3, 2, cells) as cluster:
            members, seconds = cluster.servers.values(), options.seconds(4)
            pids = [cluster.etcd.pid, *(server.pid for server in members)]
            before = fleet.usage(pids)
            time.sleep(seconds)
            cores = (fleet.usage(pids) - before)[:, 0] / seconds
            memory = digits(sum(server.memory() for server in members) / 1e6)
            report.row(f"{cells} cells", f"{cores[1:].sum():.1%}", f"{cores[0]:.1%}", memory)


def takeover() -> None:
    """The longest that a push to every cell takes, while a server is being lost."""
    report = Report("Takeover, s", "Median", "Worst", "Target", "Met")
    with fleet.start(3, 2) as cluster, ThreadPoolExecutor(1) as pool:
        table = cluster.servers[0].client.create_table(
            "t",
            1,
            12,
            partitions=12,
            initializer=embedserve.Constant(0),
            optimizer=embedserve.SGD(1),
        )
        push, pushes = timed(lambda _: table.push(range(12), -np.ones((12, 1)))), 0
        for stop in signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM:
            waits = []
            for _ in range(1 if options.quick else 5):
                victim = cluster.servers[1].pid
                time.sleep(np.random.random())  # Anywhere between two renewals of its lease.
                os.kill(victim, stop)
                gone = pool.submit(
                    os.waitid, os.P_PID, victim, os.WEXITED | os.WSTOPPED | os.WNOWAIT
                )
                times = []
                while not gone.done():
                    times.append(push(0))
                times.append(push(0))
                waits.append(max(times))
                pushes += len(times)
                os.kill(victim, signal.SIGKILL)
                os.waitid(os.P_PID, victim, os.WEXITED | os.WNOWAIT)
                cluster.add(1)
                cluster.settle()
            median = f"{statistics.median(waits):.2f}"
            report.row(stop.name, median, *against(max(waits), "{:.2f}", most=5))
        check("takeover", table.lookup(range(12)), np.full((12, 1), pushes, np.float32), 0)


def follower() -> None:
    with fleet.start(1, 1) as cluster, tables(cluster.servers[0].address) as client:
        report = Report("train-512, one server", "Time, ms", "Its CPU, ms")
        job, pids = training(client), [cluster.servers[0].pid]

        def train(name: str) -> None:
            job.lap()
            before = fleet.usage(pids)
            times = sample(job, 2)
            cpu = (fleet.usage(pids) - before)[0, 0] / len(times)
            report.row(name, statistics.median(times), cpu)

        marks = client.create_table("marks", 1, 12, partitions=12)
        train("No follower")
        reader = cluster.add(1, "--follow=bench")
        cluster.settle()
        train("With a follower")
        seen = reader.client.table("marks")

        def lag(mark: int) -> float:
            """From the acknowledgement of a write to every cell until the follower shows it."""
            marks.upsert(range(12), np.full((12, 1), mark, np.float32))
            start = time.perf_counter()
            while (seen.lookup(range(12)) != mark).any():
                time.sleep(0.001)
            return time.perf_counter() - start

        with ThreadPoolExecutor(1) as pool:
            trainer, lags = pool.submit(sample, job, 4), [lag(0)]
            while not trainer.done():
                time.sleep(0.02)
                lags.append(lag(len(lags)))
            trainer.result()
        Report("Follower's lag, ms", "Median", "Worst", "Target", "Met").row(
            "Under train-512",
            statistics.median(lags),
            *against(max(lags) * 1e3, "{:.0f}", most=1000),
        )


def catch_up() -> None:
    report = Report("Catching up", "Received, MB", "Seconds", "MB/s", "Servers' CPU, s")
    with fleet.start(2, 2) as cluster, tables(cluster.servers[0].address) as client:

        def join(name: str, number: int) -> None:
            pids = [server.pid for other, server in cluster.servers.items() if other != number]
            before, start = fleet.usage(pids)[:, 0].sum(), time.perf_counter()
            pids.append(cluster.add(number).pid)
            cluster.settle()
            seconds, used = time.perf_counter() - start, fleet.usage(pids)
            megabytes, cpu = used[-1, 1] / 1e6, used[:, 0].sum() - before
            report.row(name, *map(digits, (megabytes, seconds, megabytes / seconds, cpu)))

        # Rows that have never been written might be cheaper to send than real ones.
        for table in client.tables():
            table.upsert(range(len(table)), np.random.random((len(table), table.dim)).astype("f"))
        os.kill(cluster.servers[1].pid, signal.SIGTERM)
        os.waitid(os.P_PID, cluster.servers[1].pid, os.WEXITED | os.WNOWAIT)
        job = training(client)
        for _ in range(options.size(2)):
            job.lap()
        join("A server returns after 16 steps", 1)
        join("A third server joins", 2)


def run() -> None:
    request_costs()
    for part in idle, takeover, follower, catch_up:
        if options.wants(part.__name__):
            part()
