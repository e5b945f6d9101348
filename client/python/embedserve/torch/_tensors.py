"""Checks and joins the tensors that the modules are given."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import torch
from torch.nn import functional
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from .. import _native
from .._arrays import Array, integers, like, to_torch
from .._features import Mode
from ..errors import InvalidArgument

Shape: TypeAlias = tuple[int, ...]
# For each feature, its flat weights or None. None if no feature has any.
Weights: TypeAlias = Sequence[torch.Tensor | None] | None


def ids_of(input: torch.Tensor, name: str) -> Array:
    if not isinstance(input, torch.Tensor):
        raise InvalidArgument(f"{name} must be a tensor, not a {type(input).__name__}")
    return integers(input, name)


def as_int64(ids: torch.Tensor, name: str) -> torch.Tensor:
    """uint64 keeps its bits."""
    if isinstance(ids, torch.Tensor) and ids.dtype is torch.int64:
        return ids
    converted: torch.Tensor = like(ids, ids_of(ids, name))
    return converted.long()


def weights_of(
    weights: torch.Tensor | None, shape: Shape, mode: Mode, name: str
) -> torch.Tensor | None:
    """Flat, if they are given. `shape` is that of their ids."""
    if weights is None:
        return None
    if mode != "sum":
        raise InvalidArgument(f'{name} need mode "sum", not "{mode}"')
    if not isinstance(weights, torch.Tensor) or not weights.is_floating_point():
        raise InvalidArgument(f"{name} must be a floating-point tensor")
    if weights.shape != shape:
        raise InvalidArgument(f"{name} have the shape {tuple(weights.shape)}, not {shape}")
    return weights if len(shape) == 1 else weights.reshape(-1)


def flat_weights(weights: Sequence[torch.Tensor]) -> Array:
    """A float32 copy of all, on the host."""
    if len(weights) == 1 and weights[0].dtype is torch.float32:  # Spares small calls two operators.
        return weights[0].numpy(force=True).copy()
    return torch.cat(list(weights)).float().numpy(force=True)


def join(tensors: Sequence[Any]) -> tuple[Array, tuple[Shape, ...]] | None:
    """A flat copy of all, and their shapes. None unless they are plain host tensors of one type."""
    if set(map(type, tensors)) != {torch.Tensor}:
        return None
    try:
        return _native.join(list(map(to_dlpack, tensors)))
    except (BufferError, RuntimeError):  # Such as a sparse one.
        return None


def join_gradients(gradients: Iterable[torch.Tensor]) -> torch.Tensor:
    """A flat copy of all, on the host."""
    # DLPack knows nothing of a pending sign, or of the zeros that autograd gives no memory.
    resolved = [g.clone() if g.is_neg() or g._is_zerotensor() else g for g in gradients]
    if joined := join(resolved):
        values: torch.Tensor = to_torch(joined[0])
        return values
    return torch.cat([each.detach().reshape(-1) for each in resolved]).cpu()


def pool(ids: torch.Tensor, rows: torch.Tensor, padding: int | None, **bags: Any) -> torch.Tensor:
    """functional.embedding_bag, given a row for each of the int64 `ids` in place of a table."""
    positions, first = torch.arange(ids.numel(), device=ids.device).view(ids.shape), None
    if padding is not None and (padded := ids == padding).any():
        first = int(positions[padded][0])
        positions.masked_fill_(padded, first)
    return functional.embedding_bag(positions, rows, padding_idx=first, **bags)
