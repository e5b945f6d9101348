"""Reads a collection's input, with as little Python as can be for each feature."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, chain
from operator import attrgetter
from types import NoneType
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

from .._arrays import Array, integers
from .._features import Mode
from ..errors import InvalidArgument
from ._batches import spans
from ._tensors import Shape, Weights, ids_of, join, weights_of

# A KeyedJaggedTensor, or a dict that gives each feature 2-D ids or (ids, lengths[, weights]).
Jagged: TypeAlias = Any

_SHAPE = attrgetter("shape")


class Bags(NamedTuple):
    """The wanted features, in their order. Lengths that needed no cutting are left unchecked."""

    ids: Array
    lengths: Array
    bags: tuple[int, ...]
    weights: Weights
    given: torch.Tensor  # Any tensor on the input's device.


def read(features: Jagged, modes: Mapping[str, Mode]) -> Bags:
    if hasattr(features, "weights_or_none"):
        return _read_keyed(features, modes)
    if not isinstance(features, Mapping):
        raise InvalidArgument(
            f"expected a dict or a KeyedJaggedTensor, not {type(features).__name__}"
        )
    values = _pick(features, modes)
    return _read_matrices(values) or _read_fields(values, modes)


def _pick(features: Mapping[str, Any], modes: Mapping[str, Mode]) -> list[Any]:
    if not modes.keys() <= features.keys():
        name = next(name for name in modes if name not in features)
        raise InvalidArgument(f'the input has no feature "{name}", only {list(features)}')
    return [features[name] for name in modes]


@lru_cache(maxsize=8)
def _even_bags(shapes: tuple[Shape, ...]) -> tuple[Array, tuple[int, ...]] | None:
    """The lengths and the numbers of bags, if all the shapes are 2-D."""
    if any(len(shape) != 2 for shape in shapes):
        return None
    bags, widths = zip(*shapes, strict=True)
    return np.repeat(widths, bags), bags


def _read_matrices(values: Sequence[Any]) -> Bags | None:
    joined = join(values)
    if joined and joined[0].dtype.kind == "i" and (even := _even_bags(joined[1])):
        return Bags(joined[0], *even, None, values[0])
    return None


def _are_floats(values: Sequence[Any]) -> bool:
    return set(map(type, values)) == {torch.Tensor} and all(map(torch.is_floating_point, values))


def _are_flat(values: Sequence[Any], modes: Mapping[str, Mode]) -> bool:
    """Whether `_fields` would accept all and change none, as far as can be told at once."""
    if set(map(type, values)) != {tuple} or set(map(len, values)) not in ({2}, {3}):
        return False
    ids, lengths, *weights = zip(*values, strict=True)
    if NoneType in map(type, lengths):
        return False
    return not weights or (
        set(modes.values()) == {"sum"}
        and set(map(type, ids)) == {torch.Tensor}
        and _are_floats(weights[0])
        and list(map(_SHAPE, ids)) == list(map(_SHAPE, weights[0]))
    )


def _read_fields(values: Sequence[Any], modes: Mapping[str, Mode]) -> Bags:
    if not _are_flat(values, modes):
        values = [
            _fields(each, *feature) for each, feature in zip(values, modes.items(), strict=True)
        ]
    given, lengths, *weights = zip(*values, strict=True)
    ids, shapes = _join_integers(given, ids_of, "ids", modes)
    counts, count_shapes = _join_integers(lengths, integers, "lengths", modes)
    sizes, bags = tuple(chain(*shapes)), tuple(chain(*count_shapes))
    if set(map(len, shapes + count_shapes)) != {1} or not _add_up(counts, bags, sizes):
        for name, own, shape in zip(modes, lengths, shapes, strict=True):  # Finds the one at fault.
            if len(shape) != 1:
                raise _malformed(name)
            check_lengths(own, shape[0], name)
    weighted = weights and any(own is not None for own in weights[0])
    return Bags(ids, counts, bags, weights[0] if weighted else None, given[0])


def _fields(value: Any, name: str, mode: Mode) -> tuple[torch.Tensor, Any, torch.Tensor | None]:
    """Any of a feature's forms as flat ids, lengths and weights."""
    fields = value if isinstance(value, tuple | list) else (value,)
    ids, lengths, weights = (*fields, None, None, None)[:3]
    if not isinstance(ids, torch.Tensor):
        raise InvalidArgument(f'the ids of "{name}" must be a tensor, not a {type(ids).__name__}')
    if len(fields) > 3 or (lengths is None and ids.ndim != 2):
        raise _malformed(name)
    weights = weights_of(weights, tuple(ids.shape), mode, f'the weights of "{name}"')
    if lengths is not None:
        return ids, lengths, weights
    return ids.reshape(-1), torch.full(ids.shape[:1], ids.shape[1], device="cpu"), weights


def _malformed(name: str) -> InvalidArgument:
    return InvalidArgument(f'"{name}" must be 2-D ids, or (ids, lengths[, weights])')


def _join_integers(
    values: Sequence[Any], convert: Callable[[Any, str], Array], what: str, names: Mapping[str, Any]
) -> tuple[Array, tuple[Shape, ...]]:
    if (joined := join(values)) and joined[0].dtype.kind == "i":
        return joined
    named = zip(values, names, strict=True)
    arrays = [convert(value, f'the {what} of "{name}"') for value, name in named]
    return np.concatenate(arrays, axis=None), tuple(array.shape for array in arrays)


def _in_range(lengths: Array, ids: int) -> bool:
    # As unsigned, a negative length is too large, and no sum of allowed ones overflows.
    unsigned = lengths.astype(np.uint64)
    return not len(unsigned) or unsigned.item(unsigned.argmax()) <= ids  # Quicker than max.


def _add_up(lengths: Array, bags: Sequence[int], sizes: Sequence[int]) -> bool:
    """Whether each feature's lengths make its number of ids."""
    totals = lengths.cumsum()
    ends = [totals.item(end - 1) if end else 0 for end in accumulate(bags)]
    return _in_range(lengths, sum(sizes)) and ends == list(accumulate(sizes))


def check_lengths(given: Any, ids: int, name: str) -> Array:
    lengths = integers(given, f'the lengths of "{name}"')
    if lengths.ndim != 1 or not _in_range(lengths, ids) or lengths.sum() != ids:
        raise InvalidArgument(
            f'the lengths of "{name}" must be 1-D, not negative, and add up to its {ids} ids'
        )
    return lengths


def _read_keyed(jagged: Jagged, modes: Mapping[str, Mode]) -> Bags:
    """Reads a KeyedJaggedTensor through its public methods."""
    if hasattr(jagged, "variable_stride_per_key") and jagged.variable_stride_per_key():
        raise InvalidArgument("a KeyedJaggedTensor with a variable stride is not supported")
    keys, values, weights = list(jagged.keys()), jagged.values(), jagged.weights_or_none()
    ids = ids_of(values, "values")
    if ids.ndim != 1:
        raise InvalidArgument(f"values must be 1-D, not {ids.ndim}-D")
    lengths = integers(jagged.lengths(), "lengths")
    if not keys or lengths.ndim != 1 or len(lengths) % len(keys):
        raise InvalidArgument(f"{lengths.shape} lengths do not split among {len(keys)} keys")
    if weights is not None and weights.shape != values.shape:
        raise InvalidArgument(f"there are {weights.numel()} weights for {len(values)} values")
    stride = len(lengths) // len(keys)
    bags = (stride,) * len(modes)
    if weights is None and keys == list(modes):
        return Bags(ids, lengths, bags, None, values)

    check_lengths(lengths, len(ids), "the KeyedJaggedTensor")
    if keys == list(modes) and set(modes.values()) == {"sum"} and _are_floats([weights]):
        sizes = lengths.reshape(len(keys), stride).sum(1).tolist()
        return Bags(ids, lengths, bags, weights.split_with_sizes(sizes), values)
    wanted = _pick(dict(zip(keys, spans(lengths, [stride] * len(keys)), strict=True)), modes)
    own_weights = None
    if weights is not None:
        own_weights = [
            weights_of(weights[span], ids[span].shape, mode, f'the weights of "{name}"')
            for (span, _), (name, mode) in zip(wanted, modes.items(), strict=True)
        ]
    return Bags(
        np.concatenate([ids[span] for span, _ in wanted]),
        np.concatenate([lengths[span] for _, span in wanted]),
        bags,
        own_weights,
        values,
    )
