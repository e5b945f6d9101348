"""What all remote modules do: look up in forward, and collect gradients in backward."""

import functools
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar, cast

import numpy as np
import torch
from torch.nn import functional

from .._arrays import DTYPES, Array, like
from .._client import Client
from .._features import Mode
from .._table import Table
from ..errors import InvalidArgument
from ._batches import Gradient, Part, batch

if TYPE_CHECKING:
    from ._optimizer import Optimizer

# A prefetched lookup is used if at most this many steps have been taken since it was sent.
MAX_STALENESS = 1

NOT_IN_STATE_DICT = "a state_dict does not hold remote tables"

F = TypeVar("F", bound=Callable[..., Any])


def uncompiled(forward: F) -> F:
    """Makes torch.compile break its graph here, instead of tracing NumPy and the network."""
    return cast(F, torch.compiler.disable(forward))


class Query(NamedTuple):
    """What forward asks of one feature, with flat arrays."""

    table: Table
    ids: Array
    mode: Mode = None
    lengths: Array | None = None
    weights: torch.Tensor | None = None


@dataclass
class _Prefetch:
    parts: list[Part]
    rows: Future[list[Array]]
    age: int = 0


class RemoteModule(torch.nn.Module):
    """It has no parameters: `embedserve.torch.Optimizer` takes its gradients."""

    _pools = True

    def __init__(self, tables: Iterable[Table]) -> None:
        super().__init__()
        _extend_modules()
        self.tables = list(tables)
        self.client = common_client(self.tables)
        self.requires_grad = True
        self._gradients: list[Gradient] = []
        self._optimizer: weakref.ref[Optimizer] | None = None
        self._unclaimed = 0  # Gradients collected before there was an optimizer.
        self._prefetched: deque[_Prefetch] = deque(maxlen=2)  # This batch's, and the next one's.
        # Stands in for the weight under `to`, `half` and the like.
        self._like = torch.empty(0, dtype=torch.float32)
        # An input that requires a gradient, without which autograd would not call backward.
        self._anchor = torch.empty(0, requires_grad=True)

    @property
    def _frozen(self) -> bool:
        return all(table.frozen for table in self.tables)

    def _owner(self) -> "Optimizer | None":
        return self._optimizer() if self._optimizer else None

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        if not self._frozen:
            warnings.warn(
                f"{NOT_IN_STATE_DICT}, so loading it will not bring them back; "
                "use embedserve.torch.save_checkpoint or to_local",
                stacklevel=1,
            )

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        self._like = fn(self._like)
        return self

    def _learns(self, table: Table) -> bool:
        return self.requires_grad and not table.frozen

    def _collect(self, gradient: Gradient) -> None:
        self._gradients.append(gradient)
        if self._owner() is None:
            self._unclaimed += 1
            if self._unclaimed == 20 * len(self.tables):
                warnings.warn(
                    f'gradients are piling up for table "{gradient.part.table.name}", which does '
                    "not learn until an embedserve.torch.Optimizer steps it",
                    stacklevel=1,
                )

    def _stepped(self) -> None:
        for prefetch in self._prefetched:
            prefetch.age += 1

    def _plan(self, queries: Sequence[Query]) -> list[Part]:
        """Leaves pooling to the server, except where backward needs the rows or the ids."""
        recording = torch.is_grad_enabled()

        def needs_rows(query: Query) -> bool:
            if query.weights is not None and query.weights.requires_grad:
                return recording
            by_id = query.mode == "max" or query.table.definition["scale_grad_by_freq"]
            return recording and by_id and self._learns(query.table)

        # The server takes weights for all of a batch or for none of it.
        weighted = all(query.weights is not None and not needs_rows(query) for query in queries)
        parts = []
        for query in queries:
            table, ids, mode, lengths, weights = query
            if lengths is None or needs_rows(query) or (weights is not None and not weighted):
                parts.append(Part(table, ids.copy()))
            else:
                own = None if weights is None else weights.float().numpy(force=True).copy()
                parts.append(Part(table, ids.copy(), mode, lengths.copy(), own))
        return parts

    def _fetch(self, parts: Sequence[Part]) -> list[Array]:
        pooled_here = any(part.mode is None for part in parts) and self._pools
        # 16 bits on the wire if that is the output's type, unless rows are still to be summed.
        name = "float32" if pooled_here else str(self._like.dtype).removeprefix("torch.")
        values, _ = self.client._native.lookup(dtype=DTYPES.get(name, 1), **batch(parts))
        values, start, rows = values.reshape(-1), 0, []
        for part in parts:
            end = start + part.rows * part.table.dim
            rows.append(values[start:end].reshape(part.rows, part.table.dim))
            start = end
        return rows

    def _prefetch(self, queries: Sequence[Query]) -> None:
        parts = self._plan(queries)
        self._prefetched.append(_Prefetch(parts, self.client.submit(self._fetch, parts)))

    def _take(self, parts: list[Part]) -> list[Array]:
        for index, early in enumerate(self._prefetched):
            if early.age <= MAX_STALENESS and all(map(Part.matches, parts, early.parts)):
                del self._prefetched[index]
                return early.rows.result()
        return self._fetch(parts)

    def _run(self, queries: Sequence[Query], given: torch.Tensor) -> list[torch.Tensor]:
        """Each feature's output, on `given`'s device."""
        parts = self._plan(queries)
        if torch.is_grad_enabled() and any(self._learns(part.table) for part in parts):
            fetched = _Lookup.apply(self._anchor, self, parts, given)
        else:
            fetched = [like(given, rows) for rows in self._take(parts)]
        outputs = [
            rows if part.mode == query.mode else _pool(query, rows)
            for query, part, rows in zip(queries, parts, fetched, strict=True)
        ]
        dtype = self._like.dtype
        return [rows if rows.dtype is dtype else rows.to(dtype) for rows in outputs]


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        _anchor: torch.Tensor,
        module: RemoteModule,
        parts: list[Part],
        given: torch.Tensor,
    ) -> tuple[torch.Tensor, ...]:
        ctx.module, ctx.parts = module, parts
        ctx.set_materialize_grads(False)  # A feature that the loss ignores must not be stepped.
        outputs = tuple(like(given, rows) for rows in module._take(parts))
        ctx.mark_non_differentiable(
            *(out for out, part in zip(outputs, parts, strict=True) if part.table.frozen)
        )
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[None, None, None, None]:
        for part, gradient in zip(ctx.parts, gradients, strict=True):
            if gradient is not None and ctx.module._learns(part.table):
                own = gradient.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
                ctx.module._collect(Gradient(part, own))
        return None, None, None, None


def _pool(query: Query, rows: torch.Tensor) -> torch.Tensor:
    """Pools one row for each id, under autograd."""
    assert query.lengths is not None and query.mode is not None
    positions, padding = np.arange(len(query.ids)), None
    if query.table.padding_idx is not None:
        padded = np.flatnonzero(query.ids == query.table.padding_idx)
        if len(padded):
            positions[padded] = padding = int(padded[0])
    offsets = np.cumsum(query.lengths, dtype=np.int64) - query.lengths
    return functional.embedding_bag(
        like(rows, positions),
        rows,
        like(rows, offsets),
        mode=query.mode,
        per_sample_weights=None if query.weights is None else query.weights.to(rows),
        padding_idx=padding,
    )


@functools.cache
def _extend_modules() -> None:
    """Makes every module's `zero_grad` and `requires_grad_` reach the remote modules inside it.

    Both walk parameters, not children, and have no hook. A stand-in parameter would not do: the
    dense optimizer would get it too, and its `zero_grad` would discard the remote gradients.
    """
    zero_local, require_local = torch.nn.Module.zero_grad, torch.nn.Module.requires_grad_

    @functools.wraps(zero_local)
    def zero_grad(self: torch.nn.Module, set_to_none: bool = True) -> None:
        zero_local(self, set_to_none)
        modules = remote_modules(self)
        for module in modules:
            module._gradients.clear()
        for owner in {module._owner() for module in modules}:
            if owner and all(each in modules or each._frozen for each in owner._modules):
                owner._steps.discard()  # What clipping and unscaling left goes too.

    @functools.wraps(require_local)
    def requires_grad_(self: torch.nn.Module, requires_grad: bool = True) -> torch.nn.Module:
        require_local(self, requires_grad)
        for module in remote_modules(self):
            module.requires_grad = requires_grad
            if requires_grad and (frozen := [t.name for t in module.tables if t.frozen]):
                warnings.warn(
                    f"the tables {frozen} stay frozen, since they have no optimizer; to unfreeze "
                    "a table later, make it trainable and then freeze its module",
                    stacklevel=2,
                )
        return self

    for method in zero_grad, requires_grad_:
        setattr(torch.nn.Module, method.__name__, method)


def common_client(tables: Sequence[Table]) -> Client:
    for table in tables:
        if not isinstance(table, Table):
            raise InvalidArgument(
                f"expected a table, from client.create_table or client.table, not {table!r}"
            )
    addresses = {table.client.address for table in tables}
    if len(addresses) != 1:
        raise InvalidArgument(f"expected tables on one server, but found {sorted(addresses)}")
    return tables[0].client


def remote_modules(model: torch.nn.Module) -> list[RemoteModule]:
    if not isinstance(model, torch.nn.Module):
        raise InvalidArgument(
            f"expected the model itself, not a {type(model).__name__}: "
            "remote tables are not among its parameters"
        )
    return [module for module in model.modules() if isinstance(module, RemoteModule)]
