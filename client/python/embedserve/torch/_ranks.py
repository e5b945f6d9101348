"""The little that ranks tell each other directly. For a step they meet in the server."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from torch import distributed

T = TypeVar("T")

Group: TypeAlias = "distributed.ProcessGroup | None"


def position(group: Group) -> tuple[int, int]:
    """This process's rank, and the world size."""
    if not (distributed.is_available() and distributed.is_initialized()):
        return 0, 1
    return distributed.get_rank(group), distributed.get_world_size(group)


def on_each_rank(group: Group, work: Callable[[], T]) -> list[T]:
    """Gives every rank the results of all. If `work` raises on one, it raises on all."""
    rank, world_size = position(group)
    if world_size == 1:
        return [work()]
    try:
        own: T | Exception = work()
    except Exception as error:
        own = error
    results: list[Any] = [None] * world_size
    distributed.all_gather_object(results, own, group)
    if isinstance(own, Exception):
        raise own
    for other, result in enumerate(results):
        if isinstance(result, Exception):
            result.add_note(f"Raised on rank {other}, and passed on to rank {rank}.")
            raise result
    return results


def on_first_rank(group: Group, work: Callable[[], T]) -> T:
    """Runs `work` on rank 0 once all ranks are here, and gives all its result or its error."""
    on_each_rank(group, lambda: None)
    first = position(group)[0] == 0
    results: list[Any] = on_each_rank(group, work if first else lambda: None)
    result: T = results[0]
    return result
