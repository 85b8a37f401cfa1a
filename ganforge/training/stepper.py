"""Stepping one phase: autocast, accumulation, synchronisation, clipping and the optimiser."""

import contextlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from ganforge.config.spec import Spec
from ganforge.training.devices import precision_on
from ganforge.training.optim import build_optimizer, set_hyperparameters
from ganforge.training.phase import Context, Phase
from ganforge.world import World

# High enough to lift small gradients, and low enough that a short run loses few steps to overflow.
_FIRST_LOSS_SCALE = 2.0**12
_AUTOCAST_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


class Stepper:
    """The PyTorch back end. Each phase has its own loss scale, updated after each of its steps."""

    def __init__(self, phase: Phase, spec: Spec, world: World) -> None:
        self.phase = phase
        rate = phase.plan.rate
        # The learning rate of its latest step.
        self.rate: float = spec.value(rate)
        self.optimizer = build_optimizer(phase.owns, spec.optimizer, self.rate, rate != "d_lr")
        self._parameters = {name: p for name, p in phase.owns.named_parameters() if p.requires_grad}
        self._device = world.device
        self._autocast_type = _AUTOCAST_TYPES.get(precision_on(world.device, spec.machine.precision))
        half = self._autocast_type is torch.float16
        self.scaler = torch.amp.GradScaler(world.device.type, init_scale=_FIRST_LOSS_SCALE) if half else None
        self._module = self._wrap(spec, world)

    def _wrap(self, spec: Spec, world: World) -> Any:
        """What `forward` is called on: the phase, under whatever synchronises its gradients."""
        if world.size == 1:
            return self.phase
        # Spectral-norm vectors depend on the weights alone and so stay equal across ranks, and running
        # statistics play no part in training. Buffers therefore need no broadcast at each pass.
        renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
        options: dict[str, Any] = {"forward_sync_buffers" if renamed else "broadcast_buffers": False}
        complete = all(getattr(network, "uses_all_parameters", False) for network in self.phase.owns.values())
        return DistributedDataParallel(self.phase, find_unused_parameters=not complete, **options)

    def step(self, context: Context, rate_at: Callable[[Context], float], repeat: int) -> None:
        """Take one optimiser step: the phase's number `repeat` within the engine's step."""

        def noted_rate(now: Context) -> float:
            self.rate = rate_at(now)
            return self.rate

        set_hyperparameters(self.optimizer, context.spec.optimizer, context.feed(noted_rate))
        passes = self.phase.plan.accumulate
        context.scaler, context.stride = self.scaler, self.phase.plan.repeats * passes
        for index in range(passes):
            context.batch = context.step * context.stride + repeat * passes + index
            self._accumulate(context, passes, last=index == passes - 1)
        context.report(
            f"grad_norm/{self.phase.name}", self._apply_gradients(context.spec.optimizer.clip_grad)
        )

    def _loss(self, context: Context) -> Tensor:
        mixed = self._autocast_type is not None
        with torch.autocast(self._device.type, self._autocast_type) if mixed else contextlib.nullcontext():
            loss = self._module(context)
        context.report(f"loss/{self.phase.name}", loss)
        return loss

    def _accumulate(self, context: Context, passes: int, last: bool) -> None:
        deferred = not last and self._module is not self.phase
        with self._module.no_sync() if deferred else contextlib.nullcontext():
            loss = self._loss(context)
            loss = loss / passes if passes > 1 else loss
            (self.scaler.scale(loss) if self.scaler else loss).backward()

    def _apply_gradients(self, clip: float) -> Tensor:
        """Clip and step. Returns the gradient's norm before clipping."""
        if self.scaler:
            self.scaler.unscale_(self.optimizer)
        norm = self._gradient_norm()
        if clip:
            torch.nn.utils.clip_grads_with_norm_(self._parameters.values(), clip, norm)
        if self.scaler:
            self.scaler.step(self.optimizer)
            self.scaler.update()
        else:
            self.optimizer.step()
        self.optimizer.zero_grad()
        return norm

    def _gradient_norm(self) -> Tensor:
        gradients = [p.grad for p in self._parameters.values() if p.grad is not None]
        return torch.nn.utils.get_total_norm(gradients)

    def state_dict(self) -> dict[str, Any]:
        """A PyTorch optimiser state, plus its parameters' names and the loss scale. All ranks call this."""
        name_of = {parameter: name for name, parameter in self._parameters.items()}
        order = [name_of[p] for group in self.optimizer.param_groups for p in group["params"]]
        scaler = self.scaler.state_dict() if self.scaler else {}
        state = self.optimizer.state_dict()
        # In a run that is replayed, the groups' own rates are tensors.
        groups = [group | {"lr": self.rate * group["lr_scale"]} for group in state["param_groups"]]
        return state | {"param_groups": groups, "names": order, "scaler": scaler}

    def load_moments(self, by_name: Mapping[str, Mapping[str, Any]]) -> None:
        """Take over per-parameter optimiser state. Rates and betas stay as the settings give them."""
        fresh = self.state_dict()
        state = {
            index: {
                key: _laid_out_like(self._parameters[name], value) for key, value in by_name[name].items()
            }
            for index, name in enumerate(fresh["names"])
            if name in by_name
        }
        self.optimizer.load_state_dict({"state": state, "param_groups": fresh["param_groups"]})


def _laid_out_like(parameter: Tensor, value: Any) -> Any:
    """Give a moment its parameter's strides, which fused optimisers assume."""
    if isinstance(value, Tensor) and value.shape == parameter.shape:
        return torch.empty_like(parameter).copy_(value)
    return value
