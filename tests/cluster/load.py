"""Trainers and readers that run throughout a test, and check every answer."""

import contextlib
import functools
import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
from steps import Steps
from stock_client import Service, array, batch, feature, floats
from sums import CELLS, ROWS, TABLES, TRAINERS, Sums, to_all

import embedserve

PATIENCE = 120
REST = 0.01  # Between a worker's rounds, so that other tests get some of the machine.
# gRPC itself cancels a call that arrives while its server stops.
NO_ANSWER = [grpc.StatusCode[code] for code in ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED")]


class Worker:
    """Repeats `work` on a thread, until it fails or the block ends."""

    def __init__(self, name, work, rest=REST):
        self.name = name
        self.longest = 0  # Of its rounds, in seconds.
        self._finished = 0  # When the last round that has ended began.
        self._stop = threading.Event()
        self._thread = ThreadPoolExecutor(1, name)
        self._result = self._thread.submit(self._repeat, work, rest)

    def _repeat(self, work, rest):
        while not self._stop.wait(rest):
            start = time.monotonic()
            work()
            self.longest = max(self.longest, time.monotonic() - start)
            self._finished = start

    def await_round(self, since):
        while self._finished < since:
            if self._result.done():
                self._result.result()
            assert time.monotonic() < since + PATIENCE, f"{self.name} gets no answer"
            time.sleep(0.01)

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        self._stop.set()
        self._thread.shutdown(wait=not error)
        if not error:
            self._result.result()


class Stock:
    """A stock client. Given several servers, it asks the next when one gives no answer."""

    def __init__(self, addresses, **access):
        self._services = [Service(address, **access) for address in addresses]
        self._write_id = {"client": secrets.randbits(64), "sequence": 0}

    def call(self, name, **fields):
        if len(self._services) == 1:
            return self._services[0].call(name, timeout=PATIENCE, **fields)
        deadline = time.monotonic() + PATIENCE
        while True:
            self._services.append(self._services.pop(0))
            try:
                return self._services[0].call(name, timeout=2, **fields)
            except grpc.RpcError as error:
                if error.code() not in NO_ANSWER or time.monotonic() > deadline:
                    raise

    def push(self, ids, gradients):
        self._write_id["sequence"] += 1
        write_id = self._write_id if len(self._services) > 1 else None
        self.call("Push", batch=to_all(ids), gradients=floats(gradients), write_id=write_id)

    def lookup(self, ids, mode, lengths):
        return array(self.call("Lookup", batch=to_all(ids, mode, lengths)).values)


class Library:
    """The Python client, with Stock's methods. No call of it may fail."""

    def __init__(self, client):
        self._features = {mode: client.features(TABLES, mode) for mode in (None, "sum")}

    def push(self, ids, gradients):
        self._features[None].push(np.tile(ids, len(TABLES)), gradients)

    def lookup(self, ids, mode, lengths):
        return self._features[mode].lookup(np.tile(ids, len(TABLES)), lengths)


class Load(contextlib.ExitStack):
    """Runs within its block. Python clients start from `addresses`, and stock ones use `stock`."""

    def __init__(self, addresses, stock=None, token=None, roots=None, rest=REST):
        super().__init__()
        self._rest = rest
        self._access = {"token": token, "roots": roots}
        options = {"token": token, "tls": roots or False, "retry_for": PATIENCE}
        clients = [embedserve.connect(address, **options) for address in addresses]
        service = Service(addresses[0], **self._access)
        self.sums, self.steps = Sums(service), Steps(service, clients)

        def stub():
            return Stock(stock or addresses, **self._access)

        trainers = [Library(clients[i % len(clients)]) for i in range(TRAINERS - 1)] + [stub()]
        self._work = {
            **{
                f"{type(each).__name__.lower()} trainer {i}": functools.partial(
                    self.sums.train, i, each.push
                )
                for i, each in enumerate(trainers)
            },
            "library reader": functools.partial(self._read, Library(clients[-1])),
            "stock reader": functools.partial(self._read, stub()),
            "ranks": self.steps.take,
        }

    def __enter__(self):
        self._workers = [
            self.enter_context(Worker(*each, self._rest)) for each in self._work.items()
        ]
        return self

    def _read(self, reader):
        rng = np.random.default_rng()
        ids = rng.choice(ROWS, rng.integers(1, 30), replace=False)
        mode, lengths = ("sum", [len(ids)] * len(TABLES)) if rng.random() < 0.5 else (None, None)
        self.sums.check_read(ids, lambda: reader.lookup(ids, mode, lengths), pooled=bool(mode))

    def await_progress(self, of=""):
        """Waits until each worker whose name starts with `of` has begun and ended a round."""
        now = time.monotonic()
        for worker in self._workers:
            if worker.name.startswith(of):
                worker.await_round(now)

    def longest_waits(self):
        """In seconds, for each kind of worker, since this was last called."""
        waits = {}
        for worker in self._workers:
            kind = worker.name.rstrip(" 0123456789")
            waits[kind], worker.longest = max(waits.get(kind, 0), worker.longest), 0
        return waits

    @contextlib.contextmanager
    def witness(self, server):
        """Keeps asking `server` for a row of each cell. It need not answer, but must not lie."""
        service = Service(server.address, **self._access)

        def ask(id):
            def lookup():
                request = batch([feature("split")], [id])
                return array(service.call("Lookup", timeout=0.3, batch=request).values)

            try:
                self.sums.check_read([id], lookup, tables=slice(0, 1))
            except grpc.RpcError as error:
                if error.code() not in NO_ANSWER:
                    raise

        with (
            ThreadPoolExecutor(CELLS) as pool,
            Worker("witness", lambda: list(pool.map(ask, range(CELLS)))) as worker,
        ):
            worker.await_round(time.monotonic())
            yield worker

    def verify(self, service, folder):
        """After the block. One server takes the steps again in `folder`."""
        self.sums.verify(service)
        self.steps.verify(service, folder / "alone")
