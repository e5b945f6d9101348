"""Features' ids as the server takes them, joined into lookups and pushes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from .._arrays import Array, floats
from .._features import Mode, prepare
from .._table import Table

_prepared = lru_cache(maxsize=64)(prepare)  # Batches mostly repeat their shape.


@dataclass(frozen=True, eq=False)
class Part:
    """One feature of a batch. It owns its flat arrays, so the caller may reuse the inputs."""

    table: Table
    ids: Array
    mode: Mode = None
    lengths: Array | None = None  # If and only if it has a mode.
    weights: Array | None = None

    @property
    def rows(self) -> int:
        return len(self.ids if self.lengths is None else self.lengths)

    def matches(self, other: "Part") -> bool:
        arrays = (self.ids, other.ids), (self.lengths, other.lengths), (self.weights, other.weights)
        return (self.table, self.mode) == (other.table, other.mode) and all(
            a is b if a is None or b is None else np.array_equal(a, b) for a, b in arrays
        )


@dataclass(frozen=True, eq=False)
class Gradient:
    part: Part
    values: torch.Tensor  # [part.rows, dim], contiguous, on the host.

    def times(self, factor: float | torch.Tensor) -> "Gradient":
        return replace(self, values=self.values.float() * factor)


def _concatenate(arrays: Sequence[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def batch(parts: Sequence[Part]) -> dict[str, Any]:
    """The binding's arguments. All parts have weights, or none has."""
    joined: dict[str, Any] = {
        "features": _prepared(tuple((part.table.name, part.mode, part.rows) for part in parts)),
        "ids": _concatenate([part.ids for part in parts]),
    }
    if any(part.mode for part in parts):
        joined["lengths"] = _concatenate(
            [np.ones(p.rows, np.int32) if p.lengths is None else p.lengths for p in parts]
        )
    if weights := [part.weights for part in parts if part.weights is not None]:
        joined["weights"] = _concatenate(weights)
    return joined


def pushes(gradients: Sequence[Gradient]) -> list[dict[str, Any]]:
    """One push for the gradients without weights, and one for those with them."""
    groups: dict[bool, list[Gradient]] = defaultdict(list)
    for gradient in _count_by_call(gradients):
        groups[gradient.part.weights is None].append(gradient)
    joined = []
    for group in groups.values():
        flat = [gradient.values.view(-1) for gradient in group]
        values = flat[0] if len(flat) == 1 else torch.cat(flat)
        parts = [gradient.part for gradient in group]
        joined.append(batch(parts) | {"gradients": floats(values, "gradients")})
    return joined


def _count_by_call(gradients: Sequence[Gradient]) -> list[Gradient]:
    """Makes scale_grad_by_freq count an id within each forward call, as PyTorch does.

    The server divides by the id's count in the whole step, so this multiplies by the ratio of the
    two. Such tables are never pooled remotely, and have a gradient for each id.
    """
    calls: dict[str, list[int]] = defaultdict(list)
    for index, gradient in enumerate(gradients):
        if gradient.part.table.definition["scale_grad_by_freq"]:
            calls[gradient.part.table.name].append(index)
    scaled = list(gradients)
    for indices in calls.values():
        ids = [gradients[index].part.ids for index in indices]
        in_step = _counts(_concatenate(ids)).split([len(each) for each in ids])
        for index, each, total in zip(indices, ids, in_step, strict=True):
            scaled[index] = gradients[index].times((total / _counts(each))[:, None])
    return scaled


def _counts(ids: Array) -> torch.Tensor:
    _, positions, counts = np.unique(ids, return_inverse=True, return_counts=True)
    return torch.from_numpy(counts[positions]).float()
