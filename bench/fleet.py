"""A cluster on loopback, and what its processes use."""

import contextlib
import os
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import grpc
import numpy as np
import servers
from schema import GRPC_OPTIONS, message_type
from timing import Array


def _free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


class Fleet:
    def __init__(self, stack: contextlib.ExitStack, *flags: str) -> None:
        self._stack = stack
        self._folder = stack.enter_context(tempfile.TemporaryDirectory())
        address = _free_address()
        command = [
            *("etcd", f"--data-dir={self._folder}/etcd"),
            *(
                f"--listen-client-urls=http://{address}",
                f"--advertise-client-urls=http://{address}",
            ),
            f"--listen-peer-urls=http://{_free_address()}",
        ]
        self.etcd = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
        stack.callback(self.etcd.kill)
        self._flags = f"--etcd={address}", *flags
        self.servers: dict[int, servers.Server] = {}

    def add(self, number: int, *flags: str) -> servers.Server:
        """A number that has been used before gets the same data directory."""
        own = f"--data_dir={self._folder}/{number}", *flags
        self.servers[number] = self._stack.enter_context(servers.start("fsync", *self._flags, *own))
        return self.servers[number]

    def settle(self) -> None:
        """Waits until every server is there, and every copy is up to date where it should be."""
        wanted = {server.address for server in self.servers.values()}
        deadline = time.monotonic() + 300
        with grpc.insecure_channel(min(wanted), GRPC_OPTIONS) as channel:
            describe = channel.unary_unary("/embedserve.v1.ClusterService/DescribeCluster")
            while time.monotonic() < deadline:
                state = message_type("DescribeClusterResponse").FromString(describe(b""))
                holding = {server.address for server in state.servers if server.copies}
                if wanted <= holding and not (state.moving or state.under_replicated):
                    return
                time.sleep(0.05)
        raise RuntimeError(f"the cluster does not settle: {state}")


@contextlib.contextmanager
def start(count: int, replicas: int, cells: int = 12) -> Iterator[Fleet]:
    with contextlib.ExitStack() as stack:
        fleet = Fleet(stack, f"--replicas={replicas}", f"--cells={cells}")
        for number in range(count):
            fleet.add(number)
        fleet.settle()
        yield fleet


def usage(pids: list[int]) -> Array:
    """For each process so far: CPU seconds, bytes in and out on its open sockets, bytes stored."""
    sockets = subprocess.check_output(["ss", "--tcp", "--info", "--processes", "-nHO"], text=True)

    def of(pid: int) -> list[float]:
        own = "\n".join(line for line in sockets.splitlines() if f"pid={pid}," in line)
        ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return [
            sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"),
            sum(map(int, re.findall(r"bytes_received:(\d+)", own))),
            sum(map(int, re.findall(r"bytes_acked:(\d+)", own))),
            int(Path(f"/proc/{pid}/io").read_text().partition("\nwrite_bytes:")[2].split()[0]),
        ]

    return np.array([of(pid) for pid in pids])
