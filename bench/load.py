"""Latency against throughput, for `online-1` from `embedctl bench` in open loop over TCP."""

import json
import subprocess
from pathlib import Path
from typing import Any

import servers
from options import options
from timing import Report, digits

NAME = "online-1"
SHARES = 0.1, 0.3, 0.5, 0.7, 0.85, 0.95  # Of the throughput in closed loop.
PERCENTILES = "p50", "p99", "p99.9"

Result = dict[str, Any]  # As `embedctl bench --json` prints it.


def bench(address: str, warm_up: float, seconds: float, *flags: str) -> Result:
    """Runs `embedctl bench` over TCP. Requests that have failed are in the result's "errors"."""
    command = [
        *(str(options.build / "bin/embedctl"), f"--server={address}", "bench", "--json"),
        *(f"--warmup={options.seconds(warm_up)}s", f"--duration={options.seconds(seconds)}s"),
        *("--noshared_memory", *flags),
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if not done.stdout:
        raise RuntimeError(f"embedctl bench has failed:\n{done.stderr}")
    return dict(json.loads(done.stdout))


def drive(address: str, *flags: str) -> Result:
    online = "--dlrm", f"--rows={options.size(500_000)}", "--batch=1", "--clients=16"
    result = bench(address, 0.5, 3, *online, *flags)
    if result["errors"]:
        raise RuntimeError(f"requests have failed: {result['errors']}")
    return result


def plot(results: list[Result], path: Path) -> None:
    from matplotlib import pyplot  # Only a run that plots needs it.

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans"})
    figure, axes = pyplot.subplots(figsize=(6.4, 3.2), layout="constrained")
    rates = [each["requests_per_second"] for each in results]
    for name in reversed(PERCENTILES):
        axes.plot(rates, [each["latency_ms"][name] for each in results], marker=".", label=name)
    axes.set(xlabel=f"{NAME} requests a second", ylabel="Latency, ms", yscale="log", xlim=0)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.tick_params(which="minor", left=False, labelleft=False)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, metadata={"Creator": None, "Date": None})


def run() -> None:
    if not options.wants(NAME):
        return
    report = Report(f"{NAME}, ms", "Requests a second", *PERCENTILES, "Unsent")

    def measure(address: str, name: str, *flags: str) -> Result:
        result = drive(address, *flags)
        latencies = (digits(result["latency_ms"][each]) for each in PERCENTILES)
        report.row(name, digits(result["requests_per_second"]), *latencies, str(result["unsent"]))
        return result

    with servers.start() as server:
        most = measure(server.address, "Closed loop, 16 clients")["requests_per_second"]
        results = [
            measure(server.address, f"Open loop at {share:.0%}", f"--rate={share * most}")
            for share in SHARES
        ]
    if options.plot:
        plot(results, options.plot)
