"""The calls on one table."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ._arrays import (
    NUMPY_TYPES,
    Array,
    ArrayLike,
    Result,
    choose,
    floats,
    integers,
    is_torch,
    like,
    optional_integers,
    reply_dtype,
)
from ._features import POOLINGS, Features, Mode
from .errors import Aborted, InvalidArgument

if TYPE_CHECKING:
    from ._client import Client


class Draws(NamedTuple):
    ids: Result
    log_probs: Result
    rows: Result | None
    given_log_probs: Result | None


class Table:
    """A handle on a table. `definition` has the fields of embedserve.v1.Table."""

    def __init__(self, client: "Client", definition: dict[str, Any]) -> None:
        self.client = client
        self.definition = definition
        self.name: str = definition["name"]
        self.dim: int = definition["dim"]
        self.dtype: str = definition["dtype"].removeprefix("DTYPE_").lower()
        self.padding_idx: int | None = definition["padding_idx"]
        self.frozen: bool = definition["optimizer"] is None
        self._modes = {mode: Features(client, [(self.name, mode, None)]) for mode in POOLINGS}

    def __len__(self) -> int:
        return int(self.definition["rows"])

    def __repr__(self) -> str:
        return f"Table({self.name!r}, rows={len(self)}, dim={self.dim}, dtype={self.dtype!r})"

    def info(self) -> dict[str, Any]:
        """The table as it stands, with the fields of embedserve.v1.TableInfo."""
        return self.client._native.get_table(name=self.name)

    def lookup(self, ids: ArrayLike, *, dtype: object = "float32") -> Result:
        """The rows, with the shape ids.shape + (dim,)."""
        array = integers(ids, "ids")
        rows, _ = self.client._native.lookup(
            features=self._modes[None]._features, ids=array, dtype=reply_dtype(dtype, ids)
        )
        return like(ids, rows.reshape(*array.shape, rows.shape[-1]))

    def bag(
        self,
        ids: ArrayLike,
        lengths: ArrayLike,
        mode: Mode = "sum",
        weights: ArrayLike | None = None,
        select: ArrayLike | None = None,
        *,
        dtype: object = "float32",
    ) -> Result:
        """One pooled row for each bag, or with mode=None the pair (rows, lengths).

        `select` picks bags by position, repeats allowed.
        """
        rows, counts = choose("mode", mode, self._modes).lookup_jagged(
            ids, lengths, weights=weights, select=select, dtype=dtype
        )
        return (rows, counts) if mode is None else rows

    def push(
        self,
        ids: ArrayLike,
        gradients: ArrayLike,
        lengths: ArrayLike | None = None,
        mode: Mode = "sum",
        weights: ArrayLike | None = None,
        select: ArrayLike | None = None,
        lr: float | None = None,
    ) -> None:
        """One optimizer step, from a gradient for each id, or with `lengths` for each bag."""
        choose("mode", mode, self._modes).push(
            ids, gradients, lengths, weights=weights, select=select, lr=lr
        )

    def upsert(self, ids: ArrayLike, rows: ArrayLike) -> None:
        """Overwrites rows. Of repeated ids the last wins."""
        self.client._native.upsert(
            table=self.name, ids=integers(ids, "ids"), rows=floats(rows, "rows")
        )

    def erase(self, ids: ArrayLike) -> None:
        """Always refused: only a table without a fixed number of rows could lose any."""
        raise InvalidArgument(
            f'table "{self.name}" has a fixed number of rows, so none can be erased; '
            "upsert zeros instead"
        )

    def set_sampling_weights(self, ids: ArrayLike, weights: ArrayLike) -> None:
        """From the first call on, an id that has never been given a weight has zero."""
        self.client._native.set_sampling_weights(
            table=self.name, ids=integers(ids, "ids"), weights=floats(weights, "weights")
        )

    def sample(
        self,
        count: int,
        replacement: bool = True,
        seed: int | None = None,
        *,
        exclude: ArrayLike | None = None,
    ) -> tuple[Result, Result]:
        """Ids drawn by weight, and ln(weight / total) for each."""
        return self.draw(count, replacement, seed, exclude=exclude)[:2]

    def draw(
        self,
        count: int,
        replacement: bool = True,
        seed: int | None = None,
        *,
        exclude: ArrayLike | None = None,
        include_rows: bool = False,
        given_ids: ArrayLike | None = None,
    ) -> Draws:
        """As `sample`, and in the same trip the drawn rows and the log-probabilities of others."""
        results = self.client._native.sample(
            table=self.name,
            count=count,
            replacement=replacement,
            seed=seed,
            exclude=optional_integers(exclude, "exclude"),
            include_rows=include_rows,
            given_ids=optional_integers(given_ids, "given_ids"),
        )
        given = given_ids if is_torch(given_ids) else exclude
        return Draws(*(like(given, result) for result in results))

    def scan(
        self,
        consume: Callable[[Array, Array, Array | None], object],
        *,
        optimizer_state: bool = False,
        dtype: object = "float32",
    ) -> None:
        """Calls `consume(ids, rows, state)` for each block of stored rows, in order of id.

        Each block is consistent in itself, but a write can fall between two.
        """
        self.client._native.scan(
            table=self.name,
            consume=consume,
            optimizer_state=optimizer_state,
            dtype=reply_dtype(dtype, None),
        )

    def export(self, *, dtype: object = "float32") -> Array:
        """All stored rows, as one NumPy array."""
        return self._export(reply_dtype(dtype, None))

    def _export(self, dtype: int) -> Array:
        out = np.empty((len(self), self.dim), NUMPY_TYPES[dtype])
        filled = 0
        changed = Aborted(f'table "{self.name}" has changed its shape since this handle was made')

        def consume(_ids: Array, rows: Array, _state: None) -> None:
            nonlocal filled
            block = out[filled : filled + len(rows)]
            if block.shape != rows.shape:
                raise changed
            block[:] = rows
            filled += len(rows)

        self.client._native.scan(
            table=self.name, consume=consume, optimizer_state=False, dtype=dtype
        )
        if filled != len(out):
            raise changed
        return out
