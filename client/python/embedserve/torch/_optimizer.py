"""The optimizer of remote tables, and gradient clipping that includes them."""

import math
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import torch

from ..errors import FailedPrecondition, InvalidArgument
from ._ranks import Group
from ._remote import common_client, remote_modules
from ._scaling import Probe, scaler_has_seen, unscale
from ._steps import Steps


class Optimizer(torch.optim.Optimizer):
    """Steps the tables of `model`'s remote modules, each with the optimizer it was created with.

    There is one parameter group for each table, whose "lr" starts as the table's or as `lr`.

    `dense` is stepped, skipped, zeroed, unscaled and saved together with this optimizer, so give
    only this one to a GradScaler. It keeps its own parameter groups and schedulers.

    Under torch.distributed all ranks make the optimizer, and then make the same calls to `step`
    and `clip_grad_norm_`, which wait `rank_timeout` seconds for the other ranks. With
    `synchronous=False` each rank's step is applied as it arrives instead.
    """

    # GradScaler then calls step even after an overflow, of which the other ranks must hear.
    _step_supports_amp_scaling = True

    def __init__(
        self,
        model: torch.nn.Module,
        lr: float | Mapping[str, float] | None = None,
        *,
        dense: torch.optim.Optimizer | None = None,
        synchronous: bool = True,
        process_group: Group = None,
        rank_timeout: float = 300,
    ) -> None:
        self._modules = remote_modules(model)
        tables = {t.name: t for module in self._modules for t in module.tables if not t.frozen}
        if not tables:
            raise InvalidArgument("the model has no remote table that was given an optimizer")
        if dense is not None and not isinstance(dense, torch.optim.Optimizer):
            raise InvalidArgument(f"dense must be a torch optimizer, not {type(dense).__name__}")
        if not rank_timeout > 0:
            raise InvalidArgument(f"rank_timeout must be positive, not {rank_timeout}")
        rates = {name: t.definition["optimizer"]["learning_rate"] for name, t in tables.items()}
        if lr is not None:
            rates |= lr if isinstance(lr, Mapping) else dict.fromkeys(tables, lr)
        for name, rate in rates.items():
            if name not in tables or not 0 <= rate < math.inf:
                raise InvalidArgument(f'"{name}" is no trainable table, or its lr {rate} is wrong')
        client = common_client([t for module in self._modules for t in module.tables])

        groups = [
            {"params": [torch.zeros(1, dtype=torch.float32)], "table": name, "lr": rate}
            for name, rate in rates.items()
        ]
        super().__init__(groups, {"lr": groups[0]["lr"]})
        probe = torch.zeros(1, dtype=torch.float32).as_subclass(Probe)
        probe.listener = weakref.WeakMethod(self._scaler_visits)
        self.param_groups[0]["params"][0].grad = probe

        self.dense = dense
        self.skipped = False  # Whether an overflow, on any rank, skipped the last step.
        self._found_inf: torch.Tensor | None = None
        self._steps = Steps(client, self._modules, synchronous, process_group, rank_timeout)
        for module in self._modules:
            module._optimizer = weakref.ref(self)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if hasattr(self, "_steps"):
            raise InvalidArgument("local parameters belong in the optimizer given as dense=")
        super().add_param_group(param_group)

    def step(self, closure: Callable[[], float] | None = None) -> Any:
        """Applies the collected gradients as one step, and uses them up even if it fails."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        found_inf, self._found_inf = self._found_inf, None
        try:
            if hasattr(self, "found_inf"):
                with self._steps.preparing():
                    self._finish_unscaling(found_inf)
            self.skipped = not self._steps.commit(self.param_groups)
        except BaseException:
            # The scaler removes these only after a success, and would use them again.
            self.__dict__.pop("grad_scale", None)
            self.__dict__.pop("found_inf", None)
            raise
        if self.skipped:
            if found_inf is not None:
                found_inf.fill_(1)
            return loss
        for module in self._modules:
            module._stepped()
        if self.dense is not None:
            self.dense.step()
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        self._steps.discard()
        if self.dense is not None:
            self.dense.zero_grad(set_to_none)

    def state_dict(self) -> dict[str, Any]:
        """The learning rates, and `dense`'s state. The tables' own state is on the server."""
        dense = None if self.dense is None else self.dense.state_dict()
        return super().state_dict() | {"dense": dense}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        saved, own = (
            [group.get("table") for group in groups]
            for groups in (state_dict["param_groups"], self.param_groups)
        )
        if saved != own:
            raise InvalidArgument(f"the state is for the tables {saved}, not {own}")
        if (state_dict["dense"] is None) != (self.dense is None):
            raise InvalidArgument("only one of the state and this optimizer has a dense part")
        super().load_state_dict(state_dict)
        if self.dense is not None:
            self.dense.load_state_dict(state_dict["dense"])

    def _dense_gradients(self) -> list[torch.Tensor]:
        groups = [] if self.dense is None else self.dense.param_groups
        return [p.grad for group in groups for p in group["params"] if p.grad is not None]

    def _unscale(self, inverse_scale: float) -> None:
        self._steps.multiply(inverse_scale)
        self._steps.overflowed |= unscale(self._dense_gradients(), inverse_scale)

    def _finish_unscaling(self, found_inf: torch.Tensor | None) -> None:
        if found_inf is None:
            raise FailedPrecondition("this GradScaler cannot see remote gradients")
        if self.dense is not None and scaler_has_seen(self.dense):
            raise InvalidArgument(
                "the dense gradients would be unscaled twice: give the GradScaler only this "
                "optimizer, which covers its dense one"
            )
        self._steps.overflowed |= bool(found_inf)  # Even if zero_grad came in between.
        if (scale := getattr(self, "grad_scale", None)) is not None:
            self._unscale(1 / float(scale))

    def _scaler_visits(self, inverse_scale: float, found_inf: torch.Tensor) -> None:
        self._found_inf = found_inf
        self._steps.overflowed |= unscale((each.values for each in self._steps.gradients()), 1)
        self._unscale(inverse_scale)
        found_inf.fill_(self._steps.overflowed)


@torch.no_grad()
def clip_grad_norm_(
    model: torch.nn.Module | Optimizer,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> torch.Tensor:
    """As PyTorch's, over remote tables and local parameters together. Returns their norm.

    Give it the model, or the optimizer to clip what that and its `dense` step.
    """
    if isinstance(model, Optimizer):
        optimizer, gradients = model, model._dense_gradients()
    else:
        optimizer = _optimizer_of(model)
        gradients = [p.grad for p in model.parameters() if p.grad is not None]
    norm_type = float(norm_type)
    if not (norm_type > 0 and max_norm >= 0):
        raise InvalidArgument("norm_type must be positive, and max_norm must not be negative")
    norms = [torch.tensor(optimizer._steps.measure(norm_type), dtype=torch.float64)]
    for gradient in gradients:
        values = gradient.coalesce().values() if gradient.is_sparse else gradient
        if values.numel():
            norms.append(torch.linalg.vector_norm(values, norm_type))
    device = norms[-1].device
    total = torch.linalg.vector_norm(torch.stack([n.to(device) for n in norms]), norm_type)
    if math.isfinite(norm := total.item()):
        factor = min(max_norm / (norm + 1e-6), 1)
        optimizer._steps.multiply(factor)
        for gradient in gradients:
            gradient.mul_(factor)
    elif error_if_nonfinite:
        raise InvalidArgument(f"the gradients' norm is {norm}, so they cannot be clipped")
    elif optimizer._found_inf is not None:
        optimizer._steps.overflowed = True
    else:
        optimizer._steps.multiply(math.nan)
    return torch.tensor(norm, dtype=torch.float32, device=device)


def _optimizer_of(model: torch.nn.Module) -> Optimizer:
    learning = [m for m in remote_modules(model) if not m._frozen]
    owners = {module._owner() for module in learning}
    owner = owners.pop() if len(owners) == 1 else None
    if owner is None or any(m._gradients and m not in learning for m in owner._modules):
        raise InvalidArgument(
            "clipping needs one embedserve.torch.Optimizer for just this model's remote modules"
        )
    return owner
