"""Five times what the server can carry, from `embedctl bench` in open loop over TCP."""

import contextlib
import json
import os
import subprocess
from collections.abc import Iterator
from unittest import mock

import servers
from load import Result
from options import options
from timing import Report, against, digits

MEMORY_MIB = 2048
TIMES = 5
# The requests, and how many may be in flight under overload.
CASES = {
    "online-1": ("--batch=1", "--clients=64"),
    "dlrm-512": ("--batch=512", "--clients=256"),
    "dlrm-512, 250 ms deadline": ("--batch=512", "--clients=256", "--timeout=250ms"),
}


@contextlib.contextmanager
def on(cores: list[int]) -> Iterator[None]:
    """For the programs that start within the block."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def drive(address: str, *flags: str) -> Result:
    command = [
        *(str(options.build / "bin/embedctl"), f"--server={address}", "bench", "--json"),
        *("--dlrm", f"--rows={options.size(20_000)}", "--noshared_memory"),
        *(f"--warmup={options.seconds(1)}s", f"--duration={options.seconds(3)}s", *flags),
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if not done.stdout:  # It also fails if any request has.
        raise RuntimeError(f"embedctl bench has failed:\n{done.stderr}")
    return dict(json.loads(done.stdout))


def run() -> None:
    report = Report(
        *("Overload", "Peak, a second", "Refused", "Late", "Held back"),
        *("Kept", "Target", "Met", "Memory, MiB", "Target", "Met"),
    )
    # The load comes from other cores than the server's, as it would from other machines.
    cores = sorted(os.sched_getaffinity(0))
    half = len(cores) // 2
    for name, (batch, *flags) in CASES.items():
        if not options.wants(name):
            continue
        with (
            mock.patch.dict(os.environ, EMBEDSERVE_MEMORY_MIB=str(MEMORY_MIB)),
            on(cores[half:]),
            servers.start() as server,
            on(cores[:half] or cores),
        ):
            peak = drive(server.address, batch, f"--clients={4 * len(cores[half:])}")
            most = peak["requests_per_second"]
            over = drive(server.address, batch, *flags, f"--rate={TIMES * most}")
            mib = server.memory("VmHWM") / 2**20
        errors = over["errors"]
        excess = errors.pop("RESOURCE_EXHAUSTED", 0), errors.pop("DEADLINE_EXCEEDED", 0)
        if errors:
            raise RuntimeError(f"requests have failed: {errors}")
        offered = over["requests"] + sum(excess) + over["unsent"]
        report.row(
            *(name, digits(most), *(f"{each / offered:.0%}" for each in (*excess, over["unsent"]))),
            *against(over["requests_per_second"] / most, "{:.0%}", least=0.8),
            *against(mib, "{:.0f}", most=MEMORY_MIB),
        )
