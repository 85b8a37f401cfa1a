"""DeepSpeed's configuration: a user's file, checked against the flags that govern the same things."""

from pathlib import Path
from typing import Any

from ganforge.config.settings import Settings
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


def deepspeed_config(settings: Settings) -> dict[str, Any]:
    """What all phases' configurations share. This does not import DeepSpeed."""
    source = settings.deepspeed_config
    given = _read(expanded(source)) if source else {}
    if conflicts := [
        f"{key} (use {flags})" for key, flags in _FLAGS_FOR.items() if _sets(given.get(key), key, settings)
    ]:
        raise UserError(f'{source} sets what flags govern. Remove, or set to "auto": {"; ".join(conflicts)}.')

    zero = {key: value for key, value in given.get("zero_optimization", {}).items() if value != "auto"}
    stage = zero.get("stage", settings.zero_stage or 0)
    if type(stage) is not int or stage not in (0, 1, 2):
        raise UserError(f"{source} asks for ZeRO stage {stage!r}. Use 0, 1 or 2.")
    if settings.zero_stage not in (None, stage):
        raise UserError(f"{source} asks for ZeRO stage {stage}, but --zero_stage is {settings.zero_stage}.")
    if stage and settings.optimizer in ("fromage", "madam"):
        raise UserError(
            f"--optimizer {settings.optimizer} needs whole layers, which ZeRO splits. Use --zero_stage 0."
        )
    if settings.precision == "fp16":
        raise UserError("--backend deepspeed does not take --precision fp16. Use bf16, or --backend ddp.")

    defaults = {
        "zero_allow_untested_optimizer": True,
        "zero_force_ds_cpu_optimizer": False,
        "timers": {"throughput": {"enabled": False}},
    }
    kept = {key: value for key, value in given.items() if key not in _FLAGS_FOR and value != "auto"}
    zero = {"stage": stage, "reduce_bucket_size": _BUCKET} | zero
    return defaults | kept | {"gradient_clipping": settings.clip_grad, "zero_optimization": zero}


def _read(path: Path) -> dict[str, Any]:
    given = read_json(path)
    if not isinstance(given, dict) or not isinstance(given.get("zero_optimization", {}), dict):
        raise UserError(f"{path} should hold one JSON object, with an object as its zero_optimization.")
    return given


def _sets(value: Any, key: str, settings: Settings) -> bool:
    """Whether an entry says anything that the flags do not."""
    if isinstance(value, dict) and "enabled" in value:
        return value["enabled"] not in (False, "auto")
    return value not in (None, "auto") and (key, value) != ("gradient_clipping", settings.clip_grad)
