"""`ganforge export`: the averaged generator, to share or for use without ganforge."""

import copy
import io
import json
import zipfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ganforge.commands.hub_export import export_folder
from ganforge.commands.writing import inputs_of
from ganforge.errors import UserError, import_extra
from ganforge.files import expanded, write_bytes
from ganforge.generator import GeneratorInput, GeneratorInterface
from ganforge.marks import mark
from ganforge.outputs import check_out, output_kind
from ganforge.tasks.unconditional.stored import open_generator
from models_search.registry import quickest_ms

# How far a pixel in [-1, 1] may move. For fp16 that is about six levels of 255.
_TOLERANCES = {"fp32": 1e-3, "fp16": 0.05}
_BATCH_AXIS = "batch"
_ERRORS_ONLY = 3
_INPUT_NAMES = ("z", "label")
# Latents, and class numbers if there are classes.
Inputs = tuple[Tensor, ...]
# The file's bytes, and a function that runs those very bytes.
Exported = tuple[bytes, Callable[..., Tensor]]


class _WithFixedNoise(nn.Module):
    """Takes latents and any labels alone. Every image gets the per-layer noise of seed 0's first."""

    def __init__(self, generator: GeneratorInterface) -> None:
        super().__init__()
        self.network, self._generator = generator.network, generator
        self._noise = generator.inputs(range(1), seed=0).noise

    def forward(self, z: Tensor, label: Tensor | None = None) -> Tensor:
        noise = tuple(layer.to(z.dtype).expand(z.shape[0], *layer.shape[1:]) for layer in self._noise)
        return self._generator(GeneratorInput(z, label, noise))


class _InHalfPrecision(nn.Module):
    """Computes in fp16, but takes and returns float32, so that its callers need not change."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).half()

    def forward(self, z: Tensor, label: Tensor | None = None) -> Tensor:
        return (self.network(z.half()) if label is None else self.network(z.half(), label)).float()


def export(
    flags: Mapping[str, Any],
    *,
    out: str,
    format: str | None = None,
    held_out: str | None = None,
    overwrite: bool = False,
) -> tuple[dict[str, Any], str]:
    """Return what `--json` prints, and the text for people."""
    # The precision that a checkpoint or a --config trained in has no say here.
    if (precision := flags.get("precision") or "fp32") not in _TOLERANCES:
        raise UserError(f"`export` takes --precision {' or '.join(_TOLERANCES)}, not {precision}.")
    if format != "hub":
        if held_out:
            raise UserError("--held_out is for the model card, which only --format hub writes.")
        facts, text = _export_file(flags, out, format, precision, overwrite)
    elif precision == "fp32":
        facts, text = export_folder(flags, out, held_out, overwrite)
    else:
        raise UserError(
            "--format hub shares the very weights that were scored, so it takes no --precision fp16. "
            "Export that with --out G.onnx or --out G.pt2."
        )
    size = f"{facts['bytes'] / 1e6:.3g} MB" if facts["bytes"] >= 1e6 else f"{facts['bytes'] / 1e3:.0f} kB"
    cost = f"In {precision} the generator takes {size}, and draws one image in {facts['latency_ms']:.3g} ms."
    return {"out": out, "precision": precision, **facts}, f"{text}\n{cost}"


def _export_file(
    flags: Mapping[str, Any], out: str, format: str | None, precision: str, overwrite: bool
) -> tuple[dict[str, Any], str]:
    converters, path = {".onnx": _to_onnx, ".pt2": _to_pt2}, expanded(out)
    try:
        kind = output_kind(out, [f".{format}"] if format else converters)
    except UserError as error:
        raise UserError(f"{error} For a folder to share, give --format hub.") from error
    stored = open_generator({**flags, "device": "cpu"})
    check_out(out, "export", [path], inputs_of(flags, stored.checkpoint), overwrite)
    generator, classes = stored.generator, stored.classes
    network = _WithFixedNoise(generator) if generator.noise_shapes or classes else generator.network

    def inputs(count: int, seed: int) -> Inputs:
        drawn = generator.inputs(range(count), seed)
        return (drawn.latent,) if drawn.label is None else (drawn.latent, drawn.label)

    # Batches of other sizes than the traced one show that the batch really is dynamic.
    checked = [inputs(count, seed=1) for count in (1, 5)]
    written = _in_half_precision(network, checked) if precision == "fp16" else network
    content, run = converters[kind](written, inputs(2, seed=0), classes)
    if not (gap := _largest_gap(run, network, checked)) <= _TOLERANCES[precision]:
        raise UserError(
            f"The exported generator differs from PyTorch's output by {gap:.2g}, so {out} was not written. "
            "A generator that draws noise of its own, or whose weights are not finite, cannot be checked."
        )
    write_bytes(path, content)
    facts = {"format": kind.lstrip("."), "max_error": gap, "bytes": len(content)}
    labels = f" and N class numbers from 0 to {len(classes) - 1}" * bool(classes)
    return facts | {"latency_ms": quickest_ms(lambda: run(*checked[0]))}, (
        f"Wrote {out}: N×{generator.latent_dim} latents{labels} to N×C×H×W images, "
        f"within {gap:.1g} of PyTorch's output."
    )


def _largest_gap(run: Callable[..., Tensor], network: nn.Module, checked: Sequence[Inputs]) -> float:
    return torch.stack([(run(*each) - network(*each)).abs().max() for each in checked]).max().item()


def _in_half_precision(network: nn.Module, checked: Sequence[Inputs]) -> nn.Module:
    """Convert a network, and check it in PyTorch: on a CPU, onnxruntime would hide an overflow in fp32."""
    fix = "Export it without --precision fp16."
    try:
        gap = _largest_gap(half := _InHalfPrecision(network), network, checked)
    except RuntimeError as error:
        raise UserError(f"This generator does not run in fp16: {error}. {fix}") from error
    if not gap <= _TOLERANCES["fp16"]:
        raise UserError(f"In fp16 this generator's images change by {gap:.2g}, of a range of 2. {fix}")
    return half


def _trace(network: nn.Module, example: Inputs) -> torch.export.ExportedProgram:
    batch = torch.export.Dim(_BATCH_AXIS, min=1)
    try:
        program = torch.export.export(network, example, dynamic_shapes=({0: batch},) * len(example))
    except RuntimeError as error:
        raise UserError(f"torch.export cannot trace this generator with a dynamic batch: {error}") from error
    # PyTorch notes the source file of every operation, and those are paths on this machine.
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)
    return program


def _to_pt2(network: nn.Module, example: Inputs, classes: Sequence[str]) -> Exported:
    content, names = io.BytesIO(), {"classes.json": json.dumps(classes)} if classes else None
    torch.export.save(_trace(network, example), content, extra_files=names)
    with zipfile.ZipFile(content, "a") as archive:
        archive.comment = mark("export").encode()
    return content.getvalue(), torch.export.load(io.BytesIO(content.getvalue())).module()


def _to_onnx(network: nn.Module, example: Inputs, classes: Sequence[str]) -> Exported:
    import_extra("onnxscript", "onnx", "Exporting to ONNX")
    runtime = import_extra("onnxruntime", "onnx", "Exporting to ONNX")
    names = _INPUT_NAMES[: len(example)]
    program = torch.onnx.export(
        _trace(network, example),
        input_names=names,
        output_names=["images"],
        dynamic_shapes=({0: _BATCH_AXIS},) * len(example),
        verbose=False,
    )
    assert program is not None
    passes = import_extra("onnx_ir.passes.common", "onnx", "Exporting to ONNX")
    passes.ClearMetadataAndDocStringPass()(program.model)  # Converting traces again, and notes paths again.
    program.model.doc_string = mark("export")
    if classes:
        program.model.metadata_props["classes"] = json.dumps(classes)
    content = program.model_proto.SerializeToString()
    options = runtime.SessionOptions()
    options.log_severity_level = _ERRORS_ONLY  # It warns of each fp16 operation that a CPU lacks.
    session = runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])

    def run(*inputs: Tensor) -> Tensor:
        feed = {name: each.numpy() for name, each in zip(names, inputs, strict=True)}
        return torch.from_numpy(session.run(None, feed)[0])

    return content, run
