"""Stepping a phase with DeepSpeed's engine. Only `--backend deepspeed` imports this."""

import os
from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from ganforge.config.spec import Spec
from ganforge.errors import UserError, import_extra
from ganforge.training.deepspeed_config import deepspeed_config
from ganforge.training.distributed import ensure_process_group
from ganforge.training.phase import Context, Phase
from ganforge.training.stepper import Stepper
from ganforge.world import World


def deepspeed_steppers(phases: Sequence[Phase], spec: Spec, world: World) -> dict[str, Stepper]:
    config = deepspeed_config(spec)
    owned = [parameter for phase in phases for parameter in phase.parameters()]
    # Each ZeRO engine keeps a master copy of its weights, and would undo the other's steps.
    if config["zero_optimization"]["stage"] and len(set(owned)) < len(owned):
        raise UserError(f"--task {spec.run.task} trains one network in two phases. Use --zero_stage 0.")
    return {phase.name: DeepSpeedStepper(phase, spec, world, config) for phase in phases}


def _import_deepspeed(device: torch.device) -> ModuleType:
    os.environ["DS_ACCELERATOR"] = device.type
    os.environ.setdefault("LOCAL_RANK", "0")  # Required, though `device_rank` is what picks the GPU.
    deepspeed = import_extra("deepspeed", "deepspeed", "--backend deepspeed")
    if device.type == "cpu":
        # DeepSpeed would compile a shared-memory operator that only inference uses. No setting turns
        # that off, but it builds only what this table lists.
        deepspeed.ops.__compatible_ops__ = {}
    return deepspeed


class DeepSpeedStepper(Stepper):
    """Steps a phase with DeepSpeed.

    DeepSpeed accumulates, synchronises, clips and steps. The optimiser inside it is ours.
    """

    def __init__(self, phase: Phase, spec: Spec, world: World, config: dict[str, Any]) -> None:
        self._config, self._world = config, world
        self._partitioned = config["zero_optimization"]["stage"] > 0
        super().__init__(phase, spec, world)

    def _wrap(self, spec: Spec, world: World) -> Any:
        deepspeed = _import_deepspeed(world.device)
        ensure_process_group(world.device)
        # ZeRO replaces each group's parameters by one flat tensor: this rank's part of them all.
        self._members = [list(group["params"]) for group in self.optimizer.param_groups]
        self._layout = super().state_dict()
        config = self._config | {
            # Phases fetch their own batches, so DeepSpeed's count of samples is of no consequence.
            "train_micro_batch_size_per_gpu": 1,
            "gradient_accumulation_steps": self.phase.plan.accumulate,
        }
        if self._autocast_type:
            config["torch_autocast"] = {
                "enabled": True,
                "dtype": "bfloat16",
                "lower_precision_safe_modules": [],
            }
        gpu = SimpleNamespace(device_rank=world.device.index or 0)
        try:
            return deepspeed.initialize(gpu, self.phase, self.optimizer, config=config)[0]
        except (ValueError, AssertionError, TypeError, KeyError, AttributeError) as error:
            if not spec.machine.deepspeed_config:
                raise
            raise UserError(f"DeepSpeed refuses {spec.machine.deepspeed_config}: {error}") from error

    def _accumulate(self, context: Context, passes: int, last: bool) -> None:
        loss = self._module(context)
        context.report(f"loss/{self.phase.name}", loss)
        self._module.backward(loss)
        if not last:
            self._module.step()  # Before the last pass this only counts.

    def _apply_gradients(self, clip: float) -> Tensor:
        norm = None if self._partitioned else self._gradient_norm()
        self._module.step()
        if norm is None:
            return torch.as_tensor(self._module.get_global_grad_norm() or 0.0, device=self._device)
        return norm

    def state_dict(self) -> dict[str, Any]:
        """Whole moments for each parameter, as the PyTorch back end stores them."""
        if not self._partitioned:
            return super().state_dict()
        whole = [
            {key: self._joined(parameter, value, flat) for key, value in self.optimizer.state[flat].items()}
            for flat, members in self._groups()
            for parameter in members
        ]
        return self._layout | {"state": {index: moments for index, moments in enumerate(whole) if moments}}

    def load_moments(self, by_name: Mapping[str, Mapping[str, Any]]) -> None:
        if not self._partitioned:
            return super().load_moments(by_name)
        stored = {self._parameters[name]: by_name[name] for name in self._parameters if name in by_name}
        for flat, members in self._groups():
            state = self.optimizer.state[flat]
            for parameter in members:
                for key, value in stored.get(parameter, {}).items():
                    if key == "step":  # The group has one count for all its parameters.
                        count = value.to(flat.device, torch.float32, copy=True)
                        state[key] = torch.maximum(state.get(key, count), count)
                        continue
                    if key not in state:
                        state[key] = torch.zeros_like(flat)
                    in_whole, in_flat = _own_part(parameter)
                    state[key][in_flat] = value.flatten()[in_whole]
        return None

    def _groups(self) -> Iterator[tuple[Tensor, list[nn.Parameter]]]:
        for group, members in zip(self.optimizer.param_groups, self._members, strict=True):
            yield group["params"][0], members

    def _joined(self, parameter: nn.Parameter, value: Tensor, flat: Tensor) -> Tensor:
        """One parameter's share of a flat moment, from all ranks."""
        if value.shape != flat.shape:
            return value.clone()
        whole = torch.zeros(parameter.numel())
        in_whole, in_flat = _own_part(parameter)
        whole[in_whole] = value[in_flat]
        return self._world.sum(whole).view(parameter.shape)


def _own_part(parameter: Any) -> tuple[slice, slice]:
    """Where this rank's elements lie in the flattened parameter, and in the rank's flat tensor."""
    if (mapping := parameter._hp_mapping) is None:
        return slice(0), slice(0)
    whole, flat = mapping.lp_fragment_address, mapping.hp_fragment_address
    return slice(whole.start, whole.start + whole.numel), slice(flat.start, flat.start + flat.numel)
