"""Lookups and pushes for many tables in one round trip."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from . import _native
from ._arrays import (
    ArrayLike,
    Result,
    choose,
    floats,
    integers,
    like,
    optional_integers,
    reply_dtype,
)

if TYPE_CHECKING:
    from ._client import Client

Mode: TypeAlias = Literal["sum", "mean", "max"] | None

# The numbers of the schema's Pooling.
POOLINGS: dict[Mode, int] = {None: 0, "sum": 1, "mean": 2, "max": 3}


def prepare(features: Iterable[tuple[str, Mode, int | None]]) -> _native.Features:
    """From each feature's table, mode and number of bags."""
    return _native.prepare(
        [
            {"table": table, "pooling": choose("mode", mode, POOLINGS), "bags": bags}
            for table, mode, bags in features
        ]
    )


class Features:
    """A list of features, each a table and a mode. Make it once, with `Client.features`.

    A batch is feature-major, like TorchRec's KeyedJaggedTensor: `lengths` has the first feature's
    bags, then the second's, and `ids` follows it. Without `lengths` each id is a bag.
    """

    def __init__(self, client: "Client", features: Iterable[tuple[str, Mode, int | None]]) -> None:
        self._client = client
        self._features = prepare(features)

    def lookup(
        self,
        ids: ArrayLike,
        lengths: ArrayLike | None = None,
        *,
        weights: ArrayLike | None = None,
        select: ArrayLike | None = None,
        dtype: object = "float32",
    ) -> Result:
        """The rows, feature after feature: [rows, dim] if all tables have one dim, else flat."""
        values, _ = self._client._native.lookup(
            dtype=reply_dtype(dtype, ids), **self._batch(ids, lengths, weights, select)
        )
        return like(ids, values)

    def lookup_jagged(
        self,
        ids: ArrayLike,
        lengths: ArrayLike,
        *,
        weights: ArrayLike | None = None,
        select: ArrayLike | None = None,
        dtype: object = "float32",
    ) -> tuple[Result, Result]:
        """As `lookup`, and each bag's number of rows, or None if all features are pooled."""
        values, counts = self._client._native.lookup(
            dtype=reply_dtype(dtype, ids), **self._batch(ids, lengths, weights, select)
        )
        return like(ids, values), like(ids, counts)

    def push(
        self,
        ids: ArrayLike,
        gradients: ArrayLike,
        lengths: ArrayLike | None = None,
        *,
        weights: ArrayLike | None = None,
        select: ArrayLike | None = None,
        lr: float | None = None,
    ) -> None:
        """One optimizer step, from a gradient for each row that `lookup` returns."""
        self._client._native.push(
            gradients=floats(gradients, "gradients"),
            lr=lr,
            **self._batch(ids, lengths, weights, select),
        )

    def _batch(
        self, ids: ArrayLike, lengths: ArrayLike, weights: ArrayLike, select: ArrayLike
    ) -> dict[str, Any]:
        return {
            "features": self._features,
            "ids": integers(ids, "ids"),
            "lengths": optional_integers(lengths, "lengths"),
            "weights": None if weights is None else floats(weights, "weights"),
            "select": optional_integers(select, "select"),
        }
