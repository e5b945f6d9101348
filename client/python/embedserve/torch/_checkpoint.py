"""A checkpoint file, tied to one snapshot on the server."""

import hashlib
import os
import pickle
import secrets
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from .._client import Client
from ..errors import Error, InvalidArgument, NotFound
from ._optimizer import Optimizer
from ._ranks import Group, on_each_rank, on_first_rank, position
from ._remote import NOT_IN_STATE_DICT, common_client, remote_modules

_FORMAT = "embedserve checkpoint 1"


def save_checkpoint(
    path: str | os.PathLike[str],
    model: torch.nn.Module,
    *,
    process_group: Group = None,
    keep_replaced: bool = False,
    **state: Any,
) -> None:
    """Snapshots the server, and writes the rest of the training state to `path`.

    `state` holds objects with a `state_dict`, such as optimizers, and plain values. Every rank's
    torch generators are saved too. A crash at any point leaves the old checkpoint or the new one.
    The snapshot of the file that this replaces is deleted, unless `keep_replaced`. Call it between
    steps, on all ranks; rank 0 writes.
    """
    client = _client_of(model)

    def check_between_steps() -> dict[str, torch.Tensor]:
        if any(module._gradients for module in remote_modules(model)):
            raise InvalidArgument("gradients would be lost: call step or zero_grad before saving")
        return _generators()

    generators = on_each_rank(process_group, check_between_steps)

    def save() -> None:
        objects = {key: value for key, value in state.items() if hasattr(value, "state_dict")}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", NOT_IN_STATE_DICT)  # The snapshot has them.
            contents = {
                "format": _FORMAT,
                "model": _unwrapped(model).state_dict(),
                "objects": {key: value.state_dict() for key, value in objects.items()},
                "values": {key: value for key, value in state.items() if key not in objects},
                "generators": generators,
            }
        try:
            _save(Path(path).resolve(), client, contents, keep_replaced)
        except OSError as error:
            if isinstance(error, Error):
                raise
            raise Error(f"cannot write {path}: {error}") from error

    on_first_rank(process_group, save)


def load_checkpoint(
    path: str | os.PathLike[str],
    model: torch.nn.Module,
    *,
    process_group: Group = None,
    **objects: Any,
) -> dict[str, Any]:
    """Restores ALL of the server's tables, the model and `objects`. Returns the plain values.

    Call it on all ranks; rank 0 reads. Generators are restored if the world size is the same.
    """
    client = _client_of(model)

    def read() -> dict[str, Any]:
        contents = _read(Path(path))
        if missing := objects.keys() - contents["objects"].keys():
            raise InvalidArgument(f"{path} has no state for {sorted(missing)}")
        name, id = contents["snapshot"]
        if (name, id) not in [(each["name"], each["id"]) for each in client.snapshots()]:
            raise NotFound(f'{client.address} lacks the snapshot "{name}" that {path} belongs to')
        return contents

    contents = on_first_rank(process_group, read)

    def load() -> None:
        _unwrapped(model).load_state_dict(contents["model"])
        for key, value in objects.items():
            value.load_state_dict(contents["objects"][key])

    # The tables come last, so that a checkpoint of another model leaves them alone.
    on_each_rank(process_group, load)
    name, id = contents["snapshot"]
    on_first_rank(process_group, lambda: client.restore(name, id=id))
    model.zero_grad()
    for module in remote_modules(model):
        module._prefetched.clear()
        for each in {table.client for table in module.tables}:
            each.accept_restore()
    for value in objects.values():
        if isinstance(value, Optimizer):
            value.zero_grad()
    rank, world_size = position(process_group)
    if world_size == len(contents["generators"]):
        _set_generators(contents["generators"][rank])
    return dict(contents["values"])


def _client_of(model: torch.nn.Module) -> Client:
    return common_client([table for module in remote_modules(model) for table in module.tables])


def _unwrapped(model: torch.nn.Module) -> torch.nn.Module:
    return model.module if isinstance(model, torch.nn.parallel.DistributedDataParallel) else model


def _generators() -> dict[str, torch.Tensor]:
    cuda = {"cuda": torch.cuda.get_rng_state()} if torch.cuda.is_initialized() else {}
    return {"cpu": torch.get_rng_state()} | cuda


def _set_generators(states: dict[str, torch.Tensor]) -> None:
    torch.set_rng_state(states["cpu"])
    if "cuda" in states and torch.cuda.is_available():
        torch.cuda.set_rng_state(states["cuda"])


def _read(path: Path, mmap: bool = False) -> dict[str, Any]:
    try:
        contents = torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
    except FileNotFoundError as error:
        raise NotFound(f"there is no checkpoint at {path}") from error
    except (OSError, RuntimeError, EOFError, KeyError, pickle.UnpicklingError) as error:
        raise InvalidArgument(f"{path} cannot be loaded as a checkpoint: {error}") from error
    if not isinstance(contents, dict) or contents.get("format") != _FORMAT:
        raise InvalidArgument(f"{path} was not written by save_checkpoint")
    return contents


def _save(path: Path, client: Client, contents: dict[str, Any], keep_replaced: bool) -> None:
    """Renaming the file commits. Until then the old file and its snapshot are untouched."""
    # The path is in the name, so that replacing a copy of a checkpoint spares the original.
    prefix = f"checkpoint-{hashlib.sha256(os.fsencode(path)).hexdigest()[:8]}-"
    replaced = ""
    with suppress(NotFound, InvalidArgument):
        replaced, _ = _read(path, mmap=True)["snapshot"]
    name = prefix + secrets.token_hex(8)
    draft = path.with_name(f".{path.name}.partial")
    snapshot = client.snapshot(name)
    try:
        with draft.open("wb") as file:
            torch.save(contents | {"snapshot": (name, snapshot["id"])}, file)
            file.flush()
            os.fsync(file.fileno())
        _read(draft, mmap=True)  # A value that could not be loaded later is refused now.
    except BaseException:
        draft.unlink(missing_ok=True)
        with suppress(Error):
            client.delete_snapshot(name)
        raise
    draft.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
    if replaced.startswith(prefix) and not keep_replaced:
        with suppress(NotFound):
            client.delete_snapshot(replaced)
