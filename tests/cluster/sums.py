"""Tables whose right contents are known at every moment, whatever the order of the pushes."""

import threading

import numpy as np
from numpy.testing import assert_array_equal
from stock_client import array, batch, feature

CELLS, ROWS, TRAINERS = 6, 120, 4
TABLES = {
    "split": {"rows": ROWS, "partitions": CELLS},
    "hashed": {"partitions": CELLS},
    "whole": {"rows": ROWS, "partitions": 1},
}


def to_all(ids, mode=None, lengths=None):
    """A stock client's batch that has the same ids for each table."""
    features = [feature(table, mode) for table in TABLES]
    return batch(features, np.tile(ids, len(TABLES)), lengths)


def read_all(service):
    """[table, row, trainer]"""
    reply = service.call("Lookup", batch=to_all(np.arange(ROWS)))
    return array(reply.values).reshape(len(TABLES), ROWS, TRAINERS)


def nth_push(trainer, number):
    """Its ids, of which every cell has some, and what it adds to them in each table."""
    rng = np.random.default_rng([trainer, number])
    ids = np.concatenate([np.arange(CELLS), rng.integers(ROWS, size=30)])
    added = np.zeros((len(TABLES), len(ids), TRAINERS), np.float32)
    added[..., trainer] = rng.integers(1, 4, added.shape[:2])
    return ids, added


def count_pushes(service):
    """How many of each trainer's pushes the tables hold. It fails if they hold part of one."""
    left, counts = read_all(service) - 1, [0] * TRAINERS
    for trainer in range(TRAINERS):
        while left[..., trainer].max() > 0:
            ids, added = nth_push(trainer, counts[trainer])
            np.subtract.at(left, (slice(None), ids), added)
            counts[trainer] += 1
    assert not left.any(), "the tables hold part of a push"
    return counts


class Sums:
    """Each trainer adds whole numbers to a column of its own, by SGD at rate 1.

    Values start at 1, so that zeros are never right. Each must be at least `floor`, which has what
    was acknowledged or has been read, and at most `ceiling`, which has what was sent.
    """

    def __init__(self, service):
        for name, kind in TABLES.items():
            service.create(name, dim=TRAINERS, optimizer={"sgd": {}, "learning_rate": 1}, **kind)
            service.upsert(name, range(ROWS), np.ones((ROWS, TRAINERS)))
        self.floor = np.ones((len(TABLES), ROWS, TRAINERS), np.float32)
        self.ceiling = self.floor.copy()
        self.pushes = [0] * TRAINERS
        self._lock = threading.Lock()

    def train(self, trainer, push):
        """`push(ids, gradients)` sends those ids to each table."""
        ids, added = nth_push(trainer, self.pushes[trainer])
        with self._lock:
            np.add.at(self.ceiling, (slice(None), ids), added)
        push(ids, -added.reshape(-1, TRAINERS))
        with self._lock:
            self.floor[..., trainer] = self.ceiling[..., trainer]
            self.pushes[trainer] += 1

    def check_read(self, ids, lookup, pooled=False, tables=slice(None)):
        """`lookup()` gives the distinct `ids` of these tables: their rows, or each table's sum."""

        def bound(values):
            with self._lock:
                rows = values[tables, ids]
            return rows.sum(1, keepdims=True) if pooled else rows

        floor = bound(self.floor)
        got = lookup().reshape(floor.shape)
        assert (got >= floor).all(), f"a stale read of {ids}, by:\n{np.maximum(floor - got, 0)}"
        excess = np.maximum(got - bound(self.ceiling), 0)
        assert not excess.any(), f"a read of {ids} has more than was sent, by:\n{excess}"
        if not pooled:
            with self._lock:
                self.floor[tables, ids] = np.maximum(self.floor[tables, ids], got)

    def verify(self, service):
        """Once the trainers have stopped."""
        assert_array_equal(read_all(service), self.ceiling, "not every push is there exactly once")
        steps = [service.info(table).step for table in TABLES]
        assert steps == [sum(self.pushes)] * len(TABLES), "not every push took exactly one step"
