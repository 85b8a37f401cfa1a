"""`ganforge export`: the averaged generator, for use without ganforge."""

import io
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ganforge.commands.outputs import inputs_of, output_kind, protect_inputs
from ganforge.errors import UserError, import_extra
from ganforge.files import atomic_write, expanded
from ganforge.generator import GeneratorInput, GeneratorInterface
from ganforge.tasks.unconditional.stored import open_generator

_TOLERANCE = 1e-3
# The file's bytes, and a function that runs those very bytes.
Exported = tuple[bytes, Callable[[Tensor], Tensor]]


class _WithFixedNoise(nn.Module):
    """Gives every image the per-layer noise of seed 0's first, so that the export takes latents alone."""

    def __init__(self, generator: GeneratorInterface) -> None:
        super().__init__()
        self.network, self._generator = generator.network, generator
        self._noise = generator.inputs(range(1), seed=0).noise

    def forward(self, z: Tensor) -> Tensor:
        noise = tuple(layer.expand(z.shape[0], *layer.shape[1:]) for layer in self._noise)
        return self._generator(GeneratorInput(z, noise=noise))


def export(flags: Mapping[str, Any], *, out: str, **later: Any) -> str:
    converters, path = {".onnx": _to_onnx, ".pt2": _to_pt2}, expanded(out)
    convert = converters[output_kind(out, converters)]
    stored = open_generator({**flags, "device": "cpu"})
    protect_inputs(out, [path], inputs_of(flags, stored.checkpoint))
    generator = stored.generator
    network, width = (
        _WithFixedNoise(generator) if generator.noise_shapes else generator.network,
        generator.latent_dim,
    )
    content, run = convert(network, generator.inputs(range(2), seed=0).latent)

    # Batches of other sizes than the traced one show that the batch really is dynamic.
    inputs = [generator.inputs(range(count), seed=1).latent for count in (1, 5)]
    gap = max((run(z) - network(z)).abs().max().item() for z in inputs)
    if not gap <= _TOLERANCE:
        raise UserError(
            f"The exported generator differs from PyTorch's output by {gap:.2g}, so {out} was not written. "
            "A generator that draws noise of its own, or whose weights are not finite, cannot be checked."
        )
    with atomic_write(path) as file:
        file.write(content)
    return f"Wrote {out}: N×{width} latents to N×C×H×W images, within {gap:.1g} of PyTorch's output."


def _trace(network: nn.Module, example: Tensor) -> torch.export.ExportedProgram:
    try:
        return torch.export.export(
            network, (example,), dynamic_shapes=({0: torch.export.Dim("batch", min=1)},)
        )
    except RuntimeError as error:
        raise UserError(f"torch.export cannot trace this generator with a dynamic batch: {error}") from error


def _to_pt2(network: nn.Module, example: Tensor) -> Exported:
    content = io.BytesIO()
    torch.export.save(_trace(network, example), content)
    return content.getvalue(), torch.export.load(io.BytesIO(content.getvalue())).module()


def _to_onnx(network: nn.Module, example: Tensor) -> Exported:
    import_extra("onnxscript", "onnx", "Exporting to ONNX")
    runtime = import_extra("onnxruntime", "onnx", "Exporting to ONNX")
    program = torch.onnx.export(
        _trace(network, example), input_names=["z"], output_names=["images"], verbose=False
    )
    assert program is not None
    content = program.model_proto.SerializeToString()
    session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return content, lambda z: torch.from_numpy(session.run(None, {"z": z.numpy()})[0])
