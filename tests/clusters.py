"""Starts real clusters for tests: an etcd and servers.

with Cluster(tmp_path, "--replicas=2", servers=3) as cluster:
    cluster.service().create("t", rows=100, dim=4, partitions=12)
    victim = cluster.primary(cell=0)
    victim.kill()  # Or stop(), or pause() and resume().
    cluster.await_served()
    victim.start()
    cluster.settle()
"""

import contextlib
from pathlib import Path

import grpc
from servers import Process, Server, free_port, wait_until
from stock_client import Service


class Loopback:
    """Where a cluster's programs run, unless it is given another network."""

    def host(self):
        """An address to listen on, and the prefix of a command that can."""
        return f"127.0.0.1:{free_port()}", ()


class Etcd(Process):
    def __init__(self, folder, *flags, network=None, scheme="http"):
        self.address, prefix = (network or Loopback()).host()
        clients, peers = f"{scheme}://{self.address}", f"http://127.0.0.1:{free_port()}"
        command = [
            "etcd",
            f"--data-dir={folder}/data",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            # It is alone, and need not wait a second to elect itself.
            "--heartbeat-interval=20",
            "--election-timeout=100",
        ]
        super().__init__(folder, [*prefix, *command, *flags])
        self.await_listening()

    def await_listening(self):
        self.await_log("ready to serve client requests")

    def start(self):
        self.launch()
        self.await_listening()


class Cluster:
    """Every server gets `flags` and `env`. `token` and `roots` are what Service needs for them."""

    def __init__(
        self, folder, *flags, servers=3, etcd=None, network=None, env=None, token=None, roots=None
    ):
        self.folder = Path(folder)
        self.network = network or Loopback()
        self.etcd = etcd or Etcd(self.folder / "etcd", network=self.network)
        self.flags = [f"--etcd={self.etcd.address}", "--devices=cpu", *flags]
        self.env = ({"EMBEDSERVE_TOKEN": token} if token else {}) | (env or {})
        self.servers = []
        self._access = {"token": token, "roots": roots}
        self._services = {}
        try:
            for server in [self.add(wait=False) for _ in range(servers)]:
                server.await_listening()
            if servers:
                self.settle()
        except BaseException:
            self.kill()
            raise

    def add(self, *flags, env=None, **options):
        """Starts one more server, which takes Server's options. It does not wait for its cells."""
        address, prefix = self.network.host()
        server = Server(
            self.folder / f"server-{len(self.servers)}",
            *[f"--listen={address}", *self.flags, *flags],
            **{"env": self.env | (env or {}), "prefix": prefix} | options,
        )
        server.address = address
        self.servers.append(server)
        return server

    @property
    def running(self):
        return [server for server in self.servers if server.running]

    @property
    def address(self):
        return self.running[0].address

    def service(self, server=None):
        """A stock client of `server`, or of the first that runs."""
        address = server.address if server else self.address
        if address not in self._services:
            self._services[address] = Service(address, **self._access)
        return self._services[address]

    def describe(self, server=None):
        return self.service(server).call("DescribeCluster", timeout=20)

    def holders(self, *roles, described=None):
        """The pairs (cell, server) in which the server has one of `roles`."""
        servers = {server.address: server for server in self.servers}
        return {
            (copy.cell, servers[listed.address])
            for listed in (described or self.describe()).servers
            for copy in listed.copies
            if copy.role in roles
        }

    def primary(self, cell=0):
        return dict(self.holders("primary"))[cell]

    def drain(self, server, undo=False):
        """Moves all cells off `server`, which keeps running."""
        self.service().call("DrainServer", address=server.address, undo=undo)
        if not undo:
            self.await_state(lambda state: not self.listing(state, server).copies)
        self.settle()

    def await_state(self, condition, server=None):
        """Returns the first answer to DescribeCluster that meets `condition`."""
        last = None

        def met():
            nonlocal last
            try:
                last = self.describe(server)
            except grpc.RpcError as error:
                last = error
                return False
            return condition(last)

        wait_until(met, lambda: f"logs in {self.folder}; the cluster says: {last}")
        return last

    def await_served(self):
        """Waits until every cell's primary is a server that runs."""
        return self.await_state(self._served)

    def settle(self):
        """Waits until every cell has all its copies, where they are meant to be."""
        return self.await_state(self._settled)

    @staticmethod
    def listing(state, server):
        return next(listed for listed in state.servers if listed.address == server.address)

    def _served(self, state):
        primaries = self.holders("primary", described=state)
        served = {cell for cell, server in primaries if server.running}
        return len(served) == state.cells > 0 and not state.unserved

    def _settled(self, state):
        alive = [listed for listed in state.servers if listed.alive]
        return (
            self._served(state)
            and not (state.moving or state.under_replicated)
            and sorted(s.address for s in alive) == sorted(s.address for s in self.running)
            and not any(s.problem or any(copy.problem for copy in s.copies) for s in alive)
            and not self.holders("joining", "leaving", described=state)
        )

    def kill(self):
        for process in [*self.servers, self.etcd]:
            process.kill()

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        """Fails if a server has crashed, or does not stop cleanly."""
        with contextlib.ExitStack() as stack:
            stack.callback(self.kill)
            if not error:
                for server in self.running:
                    stack.callback(server.stop)
