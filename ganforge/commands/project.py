"""`ganforge project`: finds the latents whose images are nearest to given photos."""

import dataclasses
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ganforge.alpha import premultiplied, premultiplied_levels
from ganforge.commands.drawing import classes_flag, parse_classes
from ganforge.commands.stats import open_as_given
from ganforge.commands.writing import ImageWriter, inputs_of, source_of, write_png
from ganforge.config.resolve import resolve
from ganforge.console import Bar, progress
from ganforge.data.images import ImageSet
from ganforge.data.splits import ALL
from ganforge.errors import UserError
from ganforge.files import expanded, write_bytes
from ganforge.generator import GeneratorInput, GeneratorInterface
from ganforge.marks import npy_header, write_checksummed_json
from ganforge.metrics.generated import check_finite, in_batches, quantize
from ganforge.metrics.isolation import isolated
from ganforge.outputs import FOLDER, check_out, keep_outside, output_kind
from ganforge.ranking.cells import visible
from ganforge.size import Size
from ganforge.tasks.pictures import grid
from ganforge.tasks.unconditional.stored import StoredGenerator, open_generator

LATENTS, INDEX, COMPARISON = "latents.npy", "projections.json", "comparison.png"
# Descent begins at the nearest few of many random images, because it finds only a local minimum.
_CANDIDATES, _STARTS, _RATE = 512, 4, 0.3
# The length of a normal latent is √d, with a standard deviation of 0.7.
_SLACK = 2.0
_MOST_COMPARED, _MOST_IN_A_COMMAND = 64, 20


class Projected(NamedTuple):
    """Holds, for N photos, the latents, their class numbers (0 without classes) and their uint8 images."""

    latents: Tensor
    labels: Tensor
    images: Tensor


def project(
    flags: Mapping[str, Any],
    *,
    input: str,
    out: str,
    classes: str | None = None,
    steps: int = 300,
    overwrite: bool = False,
) -> tuple[dict[str, Any], str]:
    """Return what `--json` prints, and the text for people."""
    output_kind(out, [FOLDER])
    if steps < 1:
        raise UserError(f"--steps cannot be {steps}: it must be at least 1.")
    stored, folder = open_generator(flags), expanded(out)
    allowed, photos = parse_classes(classes, stored.classes), _open_photos(input, stored, flags)
    pictures = [folder / f"{number:06d}.png" for number in range(len(photos))]
    targets = [*pictures, *(folder / name for name in (COMPARISON, LATENTS, INDEX))]
    keep_outside(out, targets, expanded(input))
    inputs = [expanded(input), *inputs_of(flags, stored.checkpoint)]
    source = source_of(stored.generator.network, photos.fingerprint)
    writer = ImageWriter("project", source, check_out(out, "project", targets, inputs, overwrite, source))

    size, found = max(stored.spec.scoring.eval_batch_size // _STARTS, 1), []
    with progress("projecting", len(photos) * steps) as bar:
        for part in in_batches(range(len(photos)), size):
            found.append(_project(stored, torch.from_numpy(photos.pixels[part]), part, allowed, steps, bar))
    whole = Projected(*map(torch.cat, zip(*found, strict=True)))
    rows = _write(whole, photos, stored.classes, pictures, writer)
    return {"out": out, "latents": str(folder / LATENTS), "rows": rows}, _summary(rows, flags, folder)


def _open_photos(source: str, stored: StoredGenerator, flags: Mapping[str, Any]) -> ImageSet:
    generator, data = stored.generator, stored.spec.data
    with isolated(generator.device):
        _, channels, *size = generator(generator.inputs(range(1), seed=0)).shape
    # Photos are fitted as the training images were. Their range of values and their split are their own.
    own = dataclasses.replace(resolve(flags).data, fit=data.fit, background=data.background)
    return open_as_given(
        source, own, {"img_size": Size(*size).setting, "channels": channels}, own.split or ALL
    )


def _project(
    stored: StoredGenerator, photos: Tensor, numbers: range, classes: Sequence[int], steps: int, bar: Bar
) -> Projected:
    """Minimise the squared difference of pixels, over latents no longer than those that training drew."""
    generator, seed, count = stored.generator, stored.spec.run.random_seed, len(photos)
    targets = premultiplied(photos.to(generator.device) / 127.5 - 1)
    with isolated(generator.device, seed % 2**63):
        z, labels = _starts(generator, targets, classes, seed, stored.spec.scoring.eval_batch_size)
        # The per-layer noise is what `sample --latents` will draw for these rows.
        own = generator.inputs(numbers, seed).map(lambda each: each.repeat_interleave(_STARTS, 0))
        inputs = own._replace(latent=z.requires_grad_(), label=labels if classes else None)
        targets = targets.repeat_interleave(_STARTS, 0)
        optimizer = torch.optim.Adam([z], _RATE)
        rates = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        best, least = z.clone(), torch.full_like(labels, torch.inf, dtype=z.dtype)
        for _ in range(steps):
            with torch.enable_grad():
                errors = (premultiplied(generator(inputs)) - targets).square().mean((1, 2, 3))
                if not errors.requires_grad:
                    raise UserError("This generator passes no gradient to its latents, so it cannot project.")
                (z.grad,) = torch.autograd.grad(errors.sum(), z)
            best, least = torch.where((errors < least)[:, None], z, best), least.fmin(errors)
            optimizer.step()
            rates.step()
            z.copy_(z.renorm(2, 0, generator.latent_dim**0.5 + _SLACK))
            bar.advance(count)
        winners = least.view(count, _STARTS).argmin(1) + _STARTS * torch.arange(count, device=z.device)
        chosen: GeneratorInput = inputs._replace(latent=best).map(lambda each: each[winners])
        return Projected(chosen.latent.cpu(), labels[winners].cpu(), quantize(generator(chosen)).cpu())


def _starts(
    generator: GeneratorInterface, targets: Tensor, classes: Sequence[int], seed: int, batch_size: int
) -> tuple[Tensor, Tensor]:
    """Return the latents and class numbers of the `_STARTS` random images nearest to each target."""
    numbers, latents, distances = range(max(_CANDIDATES, _STARTS * len(classes))), [], []
    for part in in_batches(numbers, batch_size):
        inputs = generator.inputs(part, seed, classes)
        check_finite(images := generator(inputs))
        latents.append(inputs.latent)
        distances.append(torch.cdist(targets.flatten(1), premultiplied(images).flatten(1)))
    nearest = torch.cat(distances, 1).topk(_STARTS, largest=False).indices.flatten()
    turns = torch.tensor(classes or [0], device=nearest.device)
    return torch.cat(latents)[nearest], turns[nearest % len(turns)]


def _write(
    found: Projected, photos: ImageSet, names: Sequence[str], pictures: list[Path], writer: ImageWriter
) -> list[dict[str, Any]]:
    """Write the pictures, the latents, and an index that says which belong to which photo."""
    folder, rows = pictures[0].parent, []
    shown = torch.from_numpy(photos.pixels[range(min(len(photos), _MOST_COMPARED))])
    pairs = torch.stack([shown, found.images[: len(shown)]], 1).flatten(0, 1)
    write_png(grid(pairs, columns=8), folder / COMPARISON, "project")
    for number, (image, picture) in enumerate(zip(found.images, pictures, strict=True)):
        writer.write(image, picture)
        ours, theirs = premultiplied_levels(torch.stack([image, torch.tensor(photos.pixels[number])]))
        error = (ours - theirs).double().square().mean().sqrt()
        label = {"class": names[int(found.labels[number])]} if names else {}
        photo = photos.files[number] if photos.files else f"{photos.name.removesuffix(f'-{ALL}')}[{number}]"
        rows.append({"photo": photo, "picture": picture.name, **label, "error": round(float(error), 2)})
    write_bytes(
        folder / LATENTS,
        npy_header("project", found.latents.shape) + found.latents.numpy().astype("<f4").tobytes(),
    )
    write_checksummed_json(folder / INDEX, rows)
    return rows


def _summary(rows: list[dict[str, Any]], flags: Mapping[str, Any], folder: Path) -> str:
    text = (
        f"Wrote {len(rows):,} projection{'s' * (len(rows) != 1)} to {folder}; see {COMPARISON}. They differ "
        f"from the photos by {np.mean([row['error'] for row in rows]):.1f} of 255 levels (RMS), on average."
    )
    names = [row["class"] for row in rows if "class" in row]
    if len(names) > _MOST_IN_A_COMMAND:
        return text
    seed = ["--seed", str(flags["random_seed"])] if "random_seed" in flags else []
    words = ["ganforge", "sample", "--load_path", flags.get("load_path", "CHECKPOINT"), *seed]
    command = [shlex.join([*words, "--latents", str(folder / LATENTS)]), *classes_flag(names)]
    return f"{text}\nTo draw them again: {visible(' '.join(command))} --out again.png"
