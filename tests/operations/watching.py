"""What an operator sees of a server: its metrics, its memory, and why it would not start."""

import re
import urllib.request
from pathlib import Path

import pytest
from servers import Exited, Server

WITH_METRICS = "--devices=cpu", "--metrics_listen=127.0.0.1:0"


def scrape(server, headers=None):
    request = urllib.request.Request(server.await_log(r"metrics at (\S+/metrics)")[1])
    request.headers = headers or {}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(request, timeout=60) as response:
        return response.read().decode()


class Metrics:
    def __init__(self, server):
        self.samples = [
            (name, dict(re.findall(r'(\w+)="([^"]*)"', labels)), float(value))
            for name, labels, value in re.findall(r"(?m)^(\w+)(.*) (\S+)$", scrape(server))
        ]

    def __call__(self, name, **labels):
        """The sum of the series with these labels, or None if there are none."""
        values = [
            value
            for each, given, value in self.samples
            if each == f"embedserve_{name}" and labels.items() <= given.items()
        ]
        return sum(values) if values else None


def peak_mib(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def refusal(folder, *flags, **options):
    """The log of a server that must not start."""
    with pytest.raises(Exited) as exited:
        Server(folder, *flags, **options).stop()
    code, log = exited.value.args
    assert code == 1, log
    return log
