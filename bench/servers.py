"""Our server, and clients in processes of their own."""

import contextlib
import multiprocessing
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, MutableSequence
from pathlib import Path
from typing import Any

import programs
from interfaces import Modules, NumPy
from options import options
from schema import Sender, Stub
from timing import Job
from workloads import Workload

import embedserve

Interface = NumPy | Modules | Sender
PATHS = {"TCP": False, "same host": True}  # And `shared_memory` for each.

# gRPC does not survive a fork of this process, and each import of PyTorch takes seconds.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["torch", "torch._dynamo"])


class Server:
    def __init__(self, address: str, pid: int) -> None:
        self.address, self.pid = address, pid
        self.stub = Stub(address)
        self.client = embedserve.connect(address)

    def memory(self, field: str = "VmRSS") -> int:
        """Resident bytes now, or with "VmHWM" at their peak."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) << 10

    @contextlib.contextmanager
    def interfaces(self, shared_memory: bool) -> Iterator[dict[str, Interface]]:
        with (
            embedserve.connect(self.address, shared_memory=shared_memory) as client,
            programs.start("bench_client", self.address, "shared" if shared_memory else "tcp") as p,
        ):
            yield {"C++": programs.Cpp(p), "NumPy": NumPy(client), "torch": Modules(client)}


@contextlib.contextmanager
def start(durability: str = "snapshot", *flags: str) -> Iterator[Server]:
    """Unlike `embedserve.local_server`, this can run any build, and tells its memory."""
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as output:
        command = [
            *(str(options.server or options.build / "bin/embedserve"), "--listen=127.0.0.1:0"),
            *(f"--data_dir={folder}/data", f"--devices={options.devices}"),
            *(f"--durability={durability}", "--checkpoint_interval=24h", *flags),
        ]
        with subprocess.Popen(command, stderr=output) as process:
            try:
                log = Path(output.name)
                while not (found := re.search(r"listening on (127\S+)\n", log.read_text())):
                    if process.poll() is not None:
                        raise RuntimeError(f"the server did not start:\n{log.read_text()}")
                    time.sleep(0.01)
                yield Server(found[1], process.pid)
            finally:
                process.kill()


def numpy_job(address: str, shared_memory: bool, workload: Workload, train: bool, _: int) -> Job:
    """For `others`."""
    return NumPy(embedserve.connect(address, shared_memory=shared_memory)).lookup(workload, train)


def _repeat(
    make: Callable[[int], Job], rank: int, done: MutableSequence[int], settings: dict[str, Any]
) -> None:
    vars(options).update(settings)
    parent, job = os.getppid(), make(rank)
    while os.getppid() == parent:
        done[rank] += len(job.lap())


@contextlib.contextmanager
def others(make: Callable[[int], Job], count: int = 1) -> Iterator[Callable[[], float]]:
    """Runs `make(rank)` at full speed in each of `count` processes, throughout the block.

    Gives a function for the calls a second that they have made since the block began.
    """
    done = PROCESSES.RawArray("q", count)
    processes = [
        PROCESSES.Process(target=_repeat, args=(make, rank, done, vars(options)), daemon=True)
        for rank in range(count)
    ]

    def calls() -> int:
        if not all(process.is_alive() for process in processes):
            raise RuntimeError("a client has failed")
        return sum(done[:])

    try:
        for process in processes:
            process.start()
        while not (calls() and all(done[:])):
            time.sleep(0.01)
        before, start = calls(), time.perf_counter()
        yield lambda: (calls() - before) / (time.perf_counter() - start)
        calls()
    finally:
        for process in processes:
            process.kill()
            process.join()
