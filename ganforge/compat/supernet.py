"""AutoGAN saves its whole supernet and no `--arch`, but the optimiser shows which branches were trained."""

from typing import Any

from ganforge.compat.keys import has_both_block_kinds, optimizer_ids


def drop_untrained_branches(checkpoint: dict[str, Any]) -> None:
    """Cut a derived run's checkpoint down to its generator, so that a wrong `--arch` fails to load."""
    state, optimizer = checkpoint["gen_state_dict"], checkpoint.get("gen_optimizer", {})
    ids = optimizer_ids(state, optimizer) if has_both_block_kinds(state) else None
    trained = {key: number for key, number in (ids or {}).items() if number in optimizer["state"]}
    # A search trains every branch, and any of its generators may be drawn from it.
    if not trained or has_both_block_kinds(trained):
        return
    layers = {key.rpartition(".")[0] for key in trained}
    for name in {"gen_state_dict", "avg_gen_state_dict"} & set(checkpoint):
        checkpoint[name] = {
            key: value for key, value in checkpoint[name].items() if key.rpartition(".")[0] in layers
        }
    for group in optimizer["param_groups"]:
        group["params"] = [number for number in group["params"] if number in optimizer["state"]]
