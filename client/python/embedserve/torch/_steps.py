"""One rank's side of the steps that all ranks take together."""

import math
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from .._client import Client
from ..errors import Error, InvalidArgument
from ._batches import Gradient, pushes
from ._ranks import Group, on_first_rank, position
from ._remote import RemoteModule
from ._scaling import unscale

# Settings that PyTorch's optimizers read from a group at each step, and that a table cannot change.
_FIXED = {"betas", "eps", "lr_decay", "maximize", "momentum", "weight_decay"}


def _learning_rate(group: dict[str, Any]) -> float:
    if not _FIXED.isdisjoint(group):
        fixed = sorted(group.keys() & _FIXED)
        raise InvalidArgument(
            f'the group of table "{group["table"]}" sets {fixed}, but only "lr" can be changed'
        )
    return float(group["lr"])


class Steps:
    """The gradients that the modules have collected for the next step, and what is known of them.

    Ranks name a step by a shared random number plus a count, so each must make the same calls.
    """

    def __init__(
        self,
        client: Client,
        modules: Sequence[RemoteModule],
        synchronous: bool,
        group: Group,
        rank_timeout: float,
    ) -> None:
        self._client, self._modules = client, modules
        rank, self.world_size = position(group) if synchronous else (0, 1)
        self._rank = {"rank": rank, "world_size": self.world_size, "rank_timeout": rank_timeout}
        self._id = secrets.randbits(63)
        if self.world_size > 1:
            self._id = on_first_rank(group, lambda: self._id)
        self.overflowed = False
        # The server multiplies the merged gradient by the factor. It is meant for `_scaled` only.
        self._factor = 1.0
        self._scaled: set[Gradient] = set()
        # What a measurement left on the server, and in how many pieces.
        self._staged: tuple[list[Gradient], int] | None = None

    def gradients(self) -> list[Gradient]:
        return [gradient for module in self._modules for gradient in module._gradients]

    def multiply(self, factor: float) -> None:
        """All ranks give the same factor."""
        self._take_in_later_gradients()
        self._factor *= factor

    def measure(self, norm_type: float) -> float:
        """The norm of the ranks' mean gradient."""
        if self._staged is not None:  # The server measures a step only once.
            self._id, self._staged = self._id + 1, None
        with self.preparing():
            self._take_in_later_gradients()
            gradients = self.gradients()
            request = self._request(pushes(gradients))
            # The server would refuse such values, but all ranks must get an infinite norm.
            request["overflowed"] |= unscale((each.values for each in gradients), 1)
        try:
            norm, pieces = self._client._native.measure_step(norm_type=norm_type, **request)
        except BaseException:
            self._end()
            raise
        self._staged = gradients, pieces
        return norm * self._factor if math.isfinite(norm) else norm

    def commit(self, groups: Sequence[dict[str, Any]]) -> bool:
        """Takes the step and uses up the gradients. False if a rank overflowed."""
        with self.preparing():
            self._take_in_later_gradients()
            gradients = self.gradients()
            if not (self.overflowed or math.isfinite(self._factor)):
                raise InvalidArgument("the gradients' norm is not finite; nothing was applied")
            unchanged = self._staged is not None and self._staged[0] == gradients
            request = self._request(pushes(gradients)) | {
                "learning_rates": {group["table"]: _learning_rate(group) for group in groups},
                "scale": 1 if self.overflowed else self._factor,
                "staged": self._staged[1] if self._staged and unchanged else None,
            }
            if self.world_size == 1 and self._staged is None:
                request["step_id"] = None  # Nothing else names the step, so it may go as a push.
        try:
            return not self._client._native.step(**request)
        finally:
            self._end()

    def discard(self) -> None:
        if self._staged is not None:
            self._id += 1
        self.overflowed, self._factor, self._scaled, self._staged = False, 1.0, set(), None
        for module in self._modules:
            module._gradients.clear()

    def _end(self) -> None:
        self._id, self._staged = self._id + 1, None
        self.discard()

    def _take_in_later_gradients(self) -> None:
        """Spares gradients from the factor of a clipping that came before them."""
        if self._factor != 1:
            inverse = 1 / self._factor if self._factor else math.inf
            for module in self._modules:
                module._gradients[:] = [
                    each if each in self._scaled else each.times(inverse)
                    for each in module._gradients
                ]
        self._scaled = set(self.gradients())

    def _request(self, joined: list[dict[str, Any]]) -> dict[str, Any]:
        return self._rank | {"step_id": self._id, "overflowed": self.overflowed, "pushes": joined}

    @contextmanager
    def preparing(self) -> Iterator[None]:
        """An error in the block ends the step, and the other ranks hear of it at once."""
        try:
            yield
        except BaseException as error:
            if self.world_size > 1:
                with suppress(Error):
                    self._client._native.step(
                        failure=ascii(error), learning_rates={}, scale=1, **self._request([])
                    )
            self._end()
            raise
