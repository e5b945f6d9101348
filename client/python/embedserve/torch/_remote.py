"""What all remote modules do: look up in forward, and collect gradients in backward."""

import functools
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import numpy as np
import torch

from .._arrays import DTYPES, Array, choose, like
from .._client import Client
from .._features import MISSES, Miss, Mode
from .._table import Table
from ..errors import InvalidArgument
from ._batches import Batch, Gradient
from ._tensors import Weights, flat_weights, join_gradients, pool

if TYPE_CHECKING:
    from ._optimizer import Optimizer

# A prefetched lookup is used if at most this many steps have been taken since it was sent.
MAX_STALENESS = 1

NOT_IN_STATE_DICT = "a state_dict does not hold remote tables"

_DTYPES = {getattr(torch, name): number for name, number in DTYPES.items()}

F = TypeVar("F", bound=Callable[..., Any])


def uncompiled(forward: F) -> F:
    """Makes torch.compile break its graph here, instead of tracing NumPy and the network."""
    return cast(F, torch.compiler.disable(forward))


@dataclass
class _Prefetch:
    batch: Batch
    reply: dict[str, int]
    rows: Future[Array]
    age: int = 0


class RemoteModule(torch.nn.Module):
    """It has no parameters: `embedserve.torch.Optimizer` takes its gradients."""

    _pools = True

    def __init__(self, tables: Iterable[Table], miss: Miss | None) -> None:
        super().__init__()
        _extend_modules()
        self.tables = tuple(tables)
        self.client = common_client(self.tables)
        self.requires_grad = True
        # What a key that a hashed table lacks reads as. None is "initial" in training mode, so that
        # a key's first gradient belongs to the row that it starts from, and else "zeros".
        self.miss = miss
        if miss is not None:
            choose("miss", miss, MISSES)
        self._frozen = all(table.frozen for table in self.tables)
        self._by_freq = any(table.definition["scale_grad_by_freq"] for table in self.tables)
        self._gradients: list[Gradient] = []
        self._optimizer: weakref.ref[Optimizer] | None = None
        self._unclaimed = 0  # Gradients collected before there was an optimizer.
        self._prefetched: deque[_Prefetch] = deque(maxlen=2)  # This batch's, and the next one's.
        # Stands in for the weight under `to`, `half` and the like.
        self._like = torch.empty(0, dtype=torch.float32)
        # An input that requires a gradient, without which autograd would not call backward.
        self._anchor = torch.empty(0, requires_grad=True)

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
            if self._unclaimed == 20:
                warnings.warn(
                    f'gradients are piling up for table "{gradient.batch.tables[0].name}", which '
                    "does not learn until an embedserve.torch.Optimizer steps it",
                    stacklevel=1,
                )

    def _stepped(self) -> None:
        for prefetch in self._prefetched:
            prefetch.age += 1

    def _plan(self, asked: Batch, weights: Weights) -> Batch:
        """Leaves pooling to the server, except where backward needs the rows or the ids."""
        recording = torch.is_grad_enabled()
        if weights is None and not (recording and (self._by_freq or "max" in asked.modes)):
            return asked

        def needs_rows(table: Table, mode: Mode, own: torch.Tensor | None) -> bool:
            if own is not None and own.requires_grad:
                return recording
            by_id = mode == "max" or table.definition["scale_grad_by_freq"]
            return recording and by_id and self._learns(table)

        each = weights or [None] * len(asked.modes)
        features = asked.tables, asked.modes, each
        # The server takes weights for all of a batch or for none of it.
        given = [own for own in each if own is not None]
        if len(given) == len(each) and not (recording and any(map(needs_rows, *features))):
            return asked._replace(weights=flat_weights(given))
        modes = (
            mode if own is None and not needs_rows(table, mode, own) else None
            for table, mode, own in zip(*features, strict=True)
        )
        return asked._replace(modes=tuple(modes))

    def _reply(self, batch: Batch) -> dict[str, int]:
        """The lookup's other arguments."""
        # 16 bits on the wire if that is the output's type, unless rows are still to be summed.
        pooled_here = self._pools and None in batch.modes
        miss = self.miss or ("initial" if self.training else "zeros")
        return {
            "dtype": 1 if pooled_here else _DTYPES.get(self._like.dtype, 1),
            "miss": choose("miss", miss, MISSES),
        }

    def _fetch(self, batch: Batch, reply: dict[str, int]) -> Array:
        return self.client._native.lookup(**reply, **batch.arguments())[0]

    def _prefetch(self, asked: Batch, weights: Weights = None) -> None:
        batch = self._plan(asked, weights).copy()
        reply = self._reply(batch)
        rows = self.client.submit(self._fetch, batch, reply)
        self._prefetched.append(_Prefetch(batch, reply, rows))

    def _take(self, batch: Batch, given: torch.Tensor) -> Sequence[torch.Tensor]:
        """Each feature's rows, on `given`'s device."""
        reply = self._reply(batch)
        for index, early in enumerate(self._prefetched):
            if early.age <= MAX_STALENESS and early.reply == reply and early.batch.matches(batch):
                del self._prefetched[index]
                return batch.split(like(given, early.rows.result()))
        return batch.split(like(given, self._fetch(batch, reply)))

    def _run(self, asked: Batch, weights: Weights, given: torch.Tensor) -> Sequence[torch.Tensor]:
        """Each feature's output, on `given`'s device."""
        batch = self._plan(asked, weights)
        outputs: Sequence[torch.Tensor]
        if torch.is_grad_enabled() and self.requires_grad and not self._frozen:
            outputs = _Lookup.apply(self._anchor, self, batch.copy(), given)
        else:
            outputs = self._take(batch, given)
        dtype = self._like.dtype
        if batch.modes == asked.modes:
            return outputs if outputs[0].dtype is dtype else [rows.to(dtype) for rows in outputs]
        features = asked.features(), batch.modes, outputs, weights or [None] * len(outputs)
        return [
            (rows if pooled else _pool(feature, rows, own)).to(dtype)
            for feature, pooled, rows, own in zip(*features, strict=True)
        ]


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, _anchor: torch.Tensor, module: RemoteModule, batch: Batch, given: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        ctx.module, ctx.batch = module, batch
        ctx.set_materialize_grads(False)  # A feature that the loss ignores must not be stepped.
        outputs = tuple(module._take(batch, given))
        ctx.mark_non_differentiable(
            *[out for out, table in zip(outputs, batch.tables, strict=True) if table.frozen]
        )
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[None, None, None, None]:
        batch: Batch = ctx.batch
        used = {
            index: gradient
            for index, gradient in enumerate(gradients)
            if gradient is not None and not batch.tables[index].frozen
        }
        if used and ctx.module.requires_grad:
            if len(used) < len(gradients):
                features = batch.features()
                batch = Batch.join([features[index] for index in used])
            ctx.module._collect(Gradient(batch, join_gradients(used.values())))
        return None, None, None, None


def _pool(feature: Batch, rows: torch.Tensor, weights: torch.Tensor | None) -> torch.Tensor:
    assert feature.lengths is not None
    offsets = np.cumsum(feature.lengths, dtype=np.int64) - feature.lengths
    return pool(
        like(rows, feature.ids.astype(np.int64)),
        rows,
        feature.tables[0].padding_idx,
        offsets=like(rows, offsets),
        mode=feature.modes[0],
        per_sample_weights=None if weights is None else weights.to(rows),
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
