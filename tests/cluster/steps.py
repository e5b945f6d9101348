"""Synchronous steps of several ranks, which one server can take again to the same bits."""

import secrets
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from servers import Server
from stock_client import Service, array
from sums import CELLS

import embedserve

RANKS, ROWS, DIM = 3, 200, 8
HALF = {"dtype": "DTYPE_FLOAT16"}
TABLES = {
    "adam_split": {"rows": ROWS, "partitions": CELLS, "optimizer": {"adam": {}}},
    "adam_hashed_half": {"partitions": 4, "optimizer": {"adam": {}}} | HALF,
    "adagrad_split_half": {"rows": ROWS, "partitions": 5, "optimizer": {"adagrad": {}}} | HALF,
    "adagrad_hashed_whole": {"partitions": 1, "optimizer": {"adagrad": {"lr_decay": 0.01}}},
    "rowwise_whole": {"rows": ROWS, "partitions": 1, "optimizer": {"rowwise_adagrad": {}}},
}


def contents(service, table):
    """All that is stored, in order of id."""
    pages = list(service.call("Scan", table=table, include_optimizer_state=True, packed=True))
    ids, rows, state = (
        np.concatenate([array(getattr(page, field)) for page in pages if page.ids.data])
        for field in ("ids", "rows", "optimizer_state")
    )
    order = ids.argsort()
    stored = {"ids": ids, "rows": rows, "optimizer state": state}
    return {k: v[order].tobytes() for k, v in stored.items()} | {"step": service.info(table).step}


class Steps:
    """The gradients follow from the step's number and the rank, so the count is the record."""

    def __init__(self, service, clients):
        for name, options in TABLES.items():
            service.create(name, dim=DIM, **options)
        self.taken = 0
        self._clients = clients

    def take(self):
        step_id = secrets.randbits(63)
        with ThreadPoolExecutor(RANKS) as ranks:
            list(ranks.map(lambda rank: self._join(step_id, rank), range(RANKS)))
        self.taken += 1

    def _join(self, step_id, rank):
        rng = np.random.default_rng([self.taken, rank])
        client = self._clients[rank % len(self._clients)]
        pushes = []
        for mode in "sum", "mean":
            # So few that some cells get no id, and must advance all the same.
            lengths = rng.integers(4, size=2 * len(TABLES))
            ids = rng.integers(ROWS, size=lengths.sum()) ** 2 // ROWS
            gradients = rng.standard_normal((len(lengths), DIM), np.float32)
            batch = client.features(TABLES, mode)._batch(ids, lengths, None, None)
            pushes.append(batch | {"gradients": gradients})
        # What embedserve.torch.Optimizer calls, without the seconds that importing PyTorch takes.
        place = {"rank": rank, "world_size": RANKS, "rank_timeout": 120, "overflowed": False}
        skipped = client._native.step(
            step_id=step_id, pushes=pushes, learning_rates={}, scale=1, **place
        )
        assert not skipped

    def verify(self, service, folder):
        """Once they have stopped."""
        with (
            Server(folder, "--devices=cpu", "--durability=snapshot") as server,
            embedserve.connect(server.address) as client,
        ):
            alone = Service(server.address)
            again = Steps(alone, [client])
            while again.taken < self.taken:
                again.take()
            for table in TABLES:
                got, expected = contents(service, table), contents(alone, table)
                wrong = [part for part in expected if got[part] != expected[part]]
                assert not wrong, f"{table} differs from one server's in {wrong}"
