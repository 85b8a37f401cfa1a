"""DeepSpeed's configuration: a user's file, checked against the flags that govern the same things."""

from pathlib import Path
from typing import Any

from ganforge.config.spec import Spec
from ganforge.errors import UserError
from ganforge.files import expanded, read_json

# One file serves every phase, and phases differ in these, so the flags alone set them.
_FLAGS_FOR = {
    "train_batch_size": "--gen_batch_size and --dis_batch_size",
    "train_micro_batch_size_per_gpu": "--gen_batch_size and --dis_batch_size",
    "gradient_accumulation_steps": "--accumulated_times and --g_accumulated_times",
    "gradient_clipping": "--clip_grad",
    "optimizer": "--optimizer, --g_lr and --d_lr",
    "scheduler": "--lr_policy",
    **dict.fromkeys(("fp16", "bf16", "bfloat16", "amp", "torch_autocast"), "--precision"),
}
# DeepSpeed's own default, 5e8 numbers, is 2 GB of buffer for each phase.
_BUCKET = 2**22


def deepspeed_config(spec: Spec) -> dict[str, Any]:
    """What all phases' configurations share. This does not import DeepSpeed."""
    source = spec.machine.deepspeed_config
    content = _read(expanded(source)) if source else {}
    if conflicts := [
        f"{key} (use {flags})" for key, flags in _FLAGS_FOR.items() if _sets(content.get(key), key, spec)
    ]:
        raise UserError(f'{source} sets what flags govern. Remove, or set to "auto": {"; ".join(conflicts)}.')

    zero = {key: value for key, value in content.get("zero_optimization", {}).items() if value != "auto"}
    stage = zero.get("stage", spec.machine.zero_stage or 0)
    if type(stage) is not int or stage not in (0, 1, 2):
        raise UserError(f"{source} asks for ZeRO stage {stage!r}. Use 0, 1 or 2.")
    if spec.machine.zero_stage not in (None, stage):
        raise UserError(
            f"{source} asks for ZeRO stage {stage}, but --zero_stage is {spec.machine.zero_stage}."
        )
    if stage and spec.optimizer.optimizer in ("fromage", "madam", "muon"):
        raise UserError(
            f"--optimizer {spec.optimizer.optimizer} needs whole layers, which ZeRO splits. "
            "Use --zero_stage 0."
        )
    if spec.machine.precision == "fp16":
        raise UserError("--backend deepspeed does not take --precision fp16. Use bf16, or --backend ddp.")

    if "clip_grad" in (spec.steps.schedule or {}):
        raise UserError("--backend deepspeed fixes --clip_grad at the start. Take it out of --schedule.")

    defaults = {
        "zero_allow_untested_optimizer": True,
        "zero_force_ds_cpu_optimizer": False,
        "timers": {"throughput": {"enabled": False}},
    }
    kept = {key: value for key, value in content.items() if key not in _FLAGS_FOR and value != "auto"}
    zero = {"stage": stage, "reduce_bucket_size": _BUCKET} | zero
    return defaults | kept | {"gradient_clipping": spec.optimizer.clip_grad, "zero_optimization": zero}


def _read(path: Path) -> dict[str, Any]:
    content = read_json(path)
    if not isinstance(content, dict) or not isinstance(content.get("zero_optimization", {}), dict):
        raise UserError(f"{path} should hold one JSON object, with an object as its zero_optimization.")
    return content


def _sets(value: Any, key: str, spec: Spec) -> bool:
    """Whether an entry says anything that the flags do not."""
    if isinstance(value, dict) and "enabled" in value:
        return value["enabled"] not in (False, "auto")
    return value not in (None, "auto") and (key, value) != ("gradient_clipping", spec.optimizer.clip_grad)
