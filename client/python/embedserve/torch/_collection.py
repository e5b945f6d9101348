"""Many features in one round trip."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

from .._arrays import Array, choose, integers, like
from .._features import Mode
from .._table import Table
from ..errors import InvalidArgument
from ._modules import MODES, ids_of, weights_of
from ._remote import Query, RemoteModule, uncompiled

# A KeyedJaggedTensor, or a dict that gives each feature 2-D ids or (ids, lengths[, weights]).
Jagged: TypeAlias = Any


class EmbeddingBagCollection(RemoteModule):
    """Pools each named feature from its table. Features may share tables.

    `features` maps a name to a table, or to (table, mode). Forward returns a dict, in that order,
    of [bags, dim] tensors. Other features of the input are left alone, as in TorchRec.
    """

    def __init__(
        self, features: Mapping[str, Table | tuple[Table, str]], mode: str = "sum"
    ) -> None:
        if not isinstance(features, Mapping) or not features:
            raise InvalidArgument("features must be a dict from names to tables, and not empty")
        pairs = [
            value if isinstance(value, tuple) else (value, mode) for value in features.values()
        ]
        super().__init__(table for table, _ in pairs)
        self.modes = {
            name: choose("mode", own, MODES) for name, (_, own) in zip(features, pairs, strict=True)
        }

    @uncompiled
    def forward(self, features: Jagged) -> dict[str, torch.Tensor]:
        return dict(zip(self.modes, self._run(*self._queries(features)), strict=True))

    def prefetch(self, features: Jagged) -> None:
        """Starts the lookup of a later forward call, whose rows may then lack one step."""
        self._prefetch(self._queries(features)[0])

    def extra_repr(self) -> str:
        pairs = zip(self.modes.items(), self.tables, strict=True)
        return "\n".join(f"{name}: {table!r}, mode={mode!r}" for (name, mode), table in pairs)

    def _queries(self, features: Jagged) -> tuple[list[Query], torch.Tensor]:
        bags, given = _read(features, self.modes)
        return [
            Query(table, ids, mode, lengths, weights)
            for table, mode, (ids, lengths, weights) in zip(
                self.tables, self.modes.values(), bags, strict=True
            )
        ], given


class LocalEmbeddingBagCollection(torch.nn.Module):
    """What `to_local` makes of a collection: the same forward, with an nn.EmbeddingBag each."""

    def __init__(self, bags: Mapping[str, torch.nn.EmbeddingBag]) -> None:
        super().__init__()
        self.modes = {name: MODES[bag.mode] for name, bag in bags.items()}
        self.bags = torch.nn.ModuleList(bags.values())  # A feature's name may not suit a module.

    @uncompiled
    def forward(self, features: Jagged) -> dict[str, torch.Tensor]:
        bags, given = _read(features, self.modes)
        return {
            name: bag(like(given, ids), like(given, np.cumsum(lengths) - lengths), weights)
            for name, bag, (ids, lengths, weights) in zip(self.modes, self.bags, bags, strict=True)
        }


class _Bags(NamedTuple):
    ids: Array
    lengths: Array
    weights: torch.Tensor | None


def _read(features: Jagged, modes: Mapping[str, Mode]) -> tuple[list[_Bags], torch.Tensor]:
    """Each wanted feature's bags, and a tensor on the input's device."""
    if not isinstance(features, Mapping):
        features = _split(features)
    bags = []
    for name, mode in modes.items():
        if name not in features:
            raise InvalidArgument(f'the input has no feature "{name}", only {list(features)}')
        fields = features[name] if isinstance(features[name], tuple | list) else [features[name]]
        given, lengths, weights = [*fields, None, None, None][:3]
        ids = ids_of(given, f'the ids of "{name}"')
        if ids.ndim != (2 if lengths is None else 1) or len(fields) > 3:
            raise InvalidArgument(f'"{name}" must be 2-D ids, or (ids, lengths[, weights])')
        counts = np.full(len(ids), ids.shape[1]) if lengths is None else _check(lengths, ids, name)
        weights = weights_of(weights, ids, mode, f'the weights of "{name}"')
        bags.append(_Bags(ids.reshape(-1), counts, weights))
    return bags, given


def _check(lengths: torch.Tensor, ids: Array, name: str) -> Array:
    counts = integers(lengths, f'the lengths of "{name}"')
    # As unsigned, a negative length is too large, and no sum of allowed ones overflows.
    in_range = counts.astype(np.uint64).max(initial=0) <= len(ids)
    if counts.ndim != 1 or not in_range or counts.sum() != len(ids):
        raise InvalidArgument(
            f'the lengths of "{name}" must be 1-D, not negative, and add up to its {len(ids)} ids'
        )
    return counts


def _split(jagged: Jagged) -> dict[str, tuple[torch.Tensor, Array, torch.Tensor | None]]:
    """Reads a KeyedJaggedTensor through its public methods."""
    if not hasattr(jagged, "weights_or_none"):
        raise InvalidArgument(
            f"expected a dict or a KeyedJaggedTensor, not {type(jagged).__name__}"
        )
    if hasattr(jagged, "variable_stride_per_key") and jagged.variable_stride_per_key():
        raise InvalidArgument("a KeyedJaggedTensor with a variable stride is not supported")
    keys, values, weights = jagged.keys(), jagged.values(), jagged.weights_or_none()
    lengths = _check(jagged.lengths(), ids_of(values, "values"), "the KeyedJaggedTensor")
    if not keys or len(lengths) % len(keys):
        raise InvalidArgument(f"{len(lengths)} lengths do not split among {len(keys)} keys")
    if weights is not None and weights.shape != values.shape:
        raise InvalidArgument(f"there are {weights.numel()} weights for {len(values)} values")
    lengths = lengths.reshape(len(keys), len(lengths) // len(keys))
    sizes = lengths.sum(axis=1).tolist()
    by_key = [None] * len(keys) if weights is None else weights.split(sizes)
    return dict(zip(keys, zip(values.split(sizes), lengths, by_key, strict=True), strict=True))
