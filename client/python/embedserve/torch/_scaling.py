"""Lets torch.amp.GradScaler reach gradients that are not any parameter's."""

import inspect
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

_UNSCALE = torch._amp_foreach_non_finite_check_and_unscale_


class Probe(torch.Tensor):
    """A gradient that reports the scaler's visit to `listener(inverse_scale, found_inf)`.

    `found_inf` is the scaler's own flag. Raising it when another rank has overflowed keeps the
    scale equal on all ranks, which the averaging of gradients relies on.
    """

    listener: weakref.WeakMethod[Callable[[float, torch.Tensor], None]]

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Iterable[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is not _UNSCALE:
            return super().__torch_function__(func, types, args, kwargs)  # type: ignore[no-untyped-call]
        (probe,), found_inf, inverse_scale = args
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()  # The scaler copies both to the host without waiting.
        return probe.listener()(float(inverse_scale), found_inf)


def unscale(gradients: Iterable[torch.Tensor], inverse_scale: float) -> bool:
    """Multiplies in place, and tells whether any value was not finite."""
    kinds: dict[tuple[torch.device, torch.dtype], list[torch.Tensor]] = defaultdict(list)
    for gradient in gradients:
        values = gradient._values() if gradient.is_sparse else gradient
        kinds[values.device, values.dtype].append(values)
    found = []
    for (device, _), tensors in kinds.items():
        found.append(torch.zeros((), dtype=torch.float32, device=device))
        _UNSCALE(tensors, found[-1], found[-1].new_full((), inverse_scale))
    return any(found)


def scaler_has_seen(optimizer: torch.optim.Optimizer) -> bool:
    """Whether the GradScaler that is calling has been given `optimizer` since its last update."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if isinstance(scaler := frame.f_locals.get("self"), torch.amp.GradScaler):
            return id(optimizer) in scaler._per_optimizer_states
    return False
