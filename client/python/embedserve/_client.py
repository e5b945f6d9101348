"""The connection to a server, and the calls that are not about one table."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Literal, NoReturn, ParamSpec, Self, TypeAlias, TypeVar, Unpack

from . import _native
from ._arrays import ArrayLike, Result, choose, floats, like, optional_integers
from ._definitions import TableOptions, definition_json
from ._features import Features, Mode
from ._table import Table
from ._tls import File, Tls, tls_options
from .errors import AlreadyExists, FailedPrecondition, InvalidArgument, NotFound

P = ParamSpec("P")
T = TypeVar("T")

IfExists: TypeAlias = Literal["error", "keep", "replace"]


def connect(
    address: str = "127.0.0.1:50051",
    *,
    token: str | None = None,
    tls: bool | File | Tls = False,
    timeout: float = 300,
    retry_for: float = 60,
    shared_memory: bool = True,
    direct: bool = True,
) -> "Client":
    """Connects, and fails at once if the server cannot be reached or refuses the token.

    `token` defaults to $EMBEDSERVE_TOKEN. `tls` is True to trust the system's certificates, the
    path of a PEM file with others, or a `Tls`. A call takes at most `timeout` seconds, of which it
    spends at most `retry_for` trying to reach a server that it has lost. With `shared_memory`,
    large tensors bypass the socket if the server is on this machine. In a cluster, turn `direct`
    off if only `address` can be reached, as through a forwarded port.
    """
    native = _native.Client(
        address=address,
        token=os.environ.get("EMBEDSERVE_TOKEN", "").strip() if token is None else token,
        **tls_options(tls),
        timeout=timeout,
        retry_for=retry_for,
        shared_memory=shared_memory,
        direct=direct,
    )
    native.status()
    return Client(address, native)


class Client:
    """Made by `connect`. Thread-safe. Its dicts have the fields of the schema's messages."""

    def __init__(self, address: str, native: _native.Client) -> None:
        self.address = address
        self._open: _native.Client | None = native
        self._threads = ThreadPoolExecutor(64, thread_name_prefix="embedserve")
        self._process = os.getpid()

    @property
    def _native(self) -> _native.Client:
        if self._open is None:
            raise FailedPrecondition("the client is closed")
        return self._open

    def close(self) -> None:
        """Waits for submitted calls, and disconnects."""
        self._threads.shutdown()
        self._open = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Client({self.address!r})"

    def __reduce__(self) -> NoReturn:
        raise FailedPrecondition(
            "a client, and so a table or a remote module, cannot be pickled or copied; connect "
            "again in the other process, or use embedserve.torch.save_checkpoint or to_local"
        )

    def submit(self, call: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Starts any call on another thread: `client.submit(table.lookup, ids)`.

        Its arrays must stay as they are until it has ended. Calls in flight have no order.
        """
        if self._open is None or os.getpid() != self._process:
            self.status()  # Raises, with the reason.
        return self._threads.submit(call, *args, **kwargs)

    def status(self) -> dict[str, Any]:
        return self._native.status()

    def create_table(
        self, name: str, dim: int, rows: int | None = None, **options: Unpack[TableOptions]
    ) -> Table:
        """Ids run from 0 to `rows` - 1. Without `rows` the table is hashed, and takes any key.

        Succeeds too, and changes nothing, if the table exists with the same definition.
        """
        info = self._native.create_table(definition=definition_json(name, dim, rows, options))
        return Table(self, info["definition"])

    def import_table(
        self,
        name: str,
        rows: ArrayLike,
        *,
        ids: ArrayLike | None = None,
        if_exists: IfExists = "error",
        **options: Unpack[TableOptions],
    ) -> Table:
        """Makes a table from a matrix, whole or not at all. With `ids`, a key a row, it is hashed.

        If the table has been written to, `if_exists` decides: "keep" it and ignore `rows`, or
        "replace" it and reset its optimizer. Either way it must have the same definition.
        """
        replace = choose("if_exists", if_exists, {"error": False, "keep": False, "replace": True})
        matrix = floats(rows, "rows")
        if matrix.ndim != 2:
            raise InvalidArgument(f"rows must have two dimensions, not the shape {matrix.shape}")
        keys = optional_integers(ids, "ids")
        count = len(matrix) if keys is None else None
        definition = definition_json(name, matrix.shape[1], count, options)
        with suppress(NotFound):
            # An import would keep the definition of a table that exists, whatever `options` say.
            self.table(name)
            self._native.create_table(definition=definition)
        try:
            info = self._native.import_table(
                definition=definition, rows=matrix, ids=keys, replace=replace
            )
        except AlreadyExists as error:
            if if_exists != "keep":
                error.add_note('if_exists="keep" uses the stored rows, and "replace" the given.')
                raise
            info = self._native.create_table(definition=definition)
        return Table(self, info["definition"])

    def table(self, name: str) -> Table:
        return Table(self, self._native.get_table(name=name)["definition"])

    def tables(self) -> list[Table]:
        return [Table(self, info["definition"]) for info in self._native.list_tables()]

    def drop_table(self, name: str) -> None:
        self._native.drop_table(name=name)

    def features(
        self,
        tables: Iterable[Table | str],
        mode: Mode | list[Mode] | tuple[Mode, ...] = "sum",
        bags: Iterable[int | None] | None = None,
    ) -> Features:
        """Prepares lookups and pushes with one feature for each of `tables`, repeats allowed.

        `mode` is for all features, or a list. `bags` lists how many bags each has; by default they
        split a batch's bags equally.
        """
        names = [table.name if isinstance(table, Table) else table for table in tables]
        modes = list(mode) if isinstance(mode, list | tuple) else [mode] * len(names)
        counts = [None] * len(names) if bags is None else list(bags)
        if isinstance(tables, str) or not len(names) == len(modes) == len(counts):
            raise InvalidArgument("tables, and mode and bags if given, must be lists of one length")
        return Features(self, zip(names, modes, counts, strict=True))

    def multinomial(
        self,
        weights: ArrayLike,
        count: int,
        replacement: bool = False,
        seed: int | None = None,
        *,
        lengths: ArrayLike | None = None,
    ) -> Result:
        """As torch.multinomial. `lengths` cuts flat weights into rows of different sizes."""
        array = floats(weights, "weights")
        if array.ndim not in (1, 2):
            raise InvalidArgument(f"weights must have one or two dimensions, not {array.ndim}")
        positions, *_ = self._native.sample(
            table="",
            weights=array,
            lengths=optional_integers(lengths, "lengths"),
            count=count,
            replacement=replacement,
            seed=seed,
            include_rows=False,
        )
        one_row = array.ndim == 1 and lengths is None
        return like(weights, positions.reshape(-1) if one_row else positions)

    def snapshot(self, name: str, *, overwrite: bool = False) -> dict[str, Any]:
        """Saves all tables as they are at one moment."""
        return self._native.create_snapshot(name=name, overwrite=overwrite)

    def restore(self, name: str, *, id: int | None = None) -> dict[str, Any]:
        """Replaces all tables with a snapshot's, which must have `id` if that is given."""
        return self._native.restore_snapshot(name=name, id=id)

    def accept_restore(self) -> None:
        """Lets this client's writes go on after another client's restore."""
        self._native.accept_restore()

    def snapshots(self) -> list[dict[str, Any]]:
        return self._native.list_snapshots()

    def delete_snapshot(self, name: str) -> None:
        self._native.delete_snapshot(name=name)
