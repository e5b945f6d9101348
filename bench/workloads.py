"""The inputs of the benchmarks, sized for a CPU."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
INPUTS = 8  # Runs rotate among this many batches.

# MLPerf's DLRM-DCNv2: each table's rows, and its ids for each sample.
_DLRM = [
    (40000000, 3), (39060, 2), (17295, 1), (7424, 2), (20265, 6), (3, 1), (7122, 1), (1543, 1),
    (63, 1), (40000000, 7), (3067956, 3), (405282, 8), (10, 1), (2209, 6), (11938, 9), (155, 5),
    (4, 1), (976, 1), (14, 1), (40000000, 12), (40000000, 100), (40000000, 27), (590152, 10),
    (12973, 3), (108, 1), (36, 1),
]  # fmt: skip


@dataclass(frozen=True)
class Batch:
    """Feature-major, with the same number of bags for each table."""

    ids: Ints
    lengths: Ints


@dataclass(frozen=True)
class Workload:
    rows: list[int]
    dim: int
    batches: list[Batch]

    def tables_of(self, batch: Batch) -> Ints:
        """The table of each id."""
        counts = batch.lengths.reshape(len(self.rows), -1).sum(1)
        return np.repeat(np.arange(len(self.rows)), counts)

    def joined_ids(self, batch: Batch) -> Ints:
        """The ids within one table made of all, which is PyTorch's fastest form."""
        starts: Ints = np.cumsum([0, *self.rows])
        return batch.ids + starts[self.tables_of(batch)]


def _zipf(rng: np.random.Generator, rows: int) -> Callable[[int], Ints]:
    """Draws ids with exponent 1.05, over ranks that are scattered through the table."""
    totals = np.cumsum(np.arange(1, rows + 1) ** -1.05)
    scattered = rng.permutation(rows)
    return lambda count: scattered[np.searchsorted(totals, rng.random(count) * totals[-1])]


def dlrm(samples: int = 512) -> Workload:
    rng = np.random.default_rng(1)
    rows = [min(count, 500_000) for count, _ in _DLRM]
    draws = [(_zipf(rng, count), ids) for count, (_, ids) in zip(rows, _DLRM, strict=True)]
    lengths = np.repeat([ids for _, ids in _DLRM], samples)
    batches = [
        Batch(np.concatenate([draw(ids * samples) for draw, ids in draws]), lengths)
        for _ in range(INPUTS)
    ]
    return Workload(rows, 128, batches)


def uniform() -> Workload:
    rng = np.random.default_rng(2)
    rows, lengths = 2_000_000, np.full(4096, 32)
    batches = [Batch(rng.integers(rows, size=lengths.sum()), lengths) for _ in range(INPUTS)]
    return Workload([rows], 128, batches)


def ragged() -> Workload:
    rng = np.random.default_rng(3)
    rows, bags = 2_000_000, 8192
    draw = _zipf(rng, rows)
    batches = []
    for _ in range(INPUTS):
        lengths = rng.lognormal(2, 1.2, bags).astype(np.int64) * (rng.random(bags) > 0.1)
        lengths[rng.choice(bags, 4, replace=False)] = 20_000
        batches.append(Batch(draw(int(lengths.sum())), lengths))
    return Workload([rows], 64, batches)


def sampling_weights(*shape: int) -> NDArray[np.float32]:
    return np.random.default_rng(4).random(shape, np.float32) ** 4
