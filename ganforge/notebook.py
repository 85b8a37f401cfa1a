"""Makes the API's results display as tables and pictures in a notebook. Elsewhere it changes nothing."""

import base64
import contextlib
import functools
import html
import io
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from ganforge.errors import UserError
from ganforge.protocol import Protocol

if TYPE_CHECKING:
    from torch import Tensor

_MOST_PICTURES, _MOST_IN_A_SHEET = 3, 256
_PICTURE_WIDTH = 480


def _in_a_notebook() -> bool:
    return "IPython" in sys.modules and sys.modules["IPython"].get_ipython() is not None


class _Displayed(dict[str, Any]):
    """A dict that also has an HTML form. It is copied, pickled and dumped as a plain one."""

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def _repr_html_(self) -> str:
        if "plan" in self:
            return f"<pre>{html.escape(self['plan'])}</pre>"
        if "images" in self:
            return _drawn(functools.partial(_sheet, self["images"], len(self["classes"])))
        # A comparison's rows are shown as its leaderboard.
        records = self.get("trial_rows" if "run_dir" in self else "rows") or []
        parts = [_table(_rows({key: self[key] for key in self if key not in ("rows", "trial_rows")}))]
        if records:
            parts.append(
                _table(([_cell(value) for value in each.values()] for each in records), list(records[0]))
            )
        if "run_dir" in self:
            # The folder may have been moved or deleted since.
            with contextlib.suppress(UserError, OSError):
                parts += _contents(Path(self["run_dir"]))
        return "\n".join(parts)


for _dumper in (yaml.SafeDumper, yaml.Dumper):
    yaml.add_representer(_Displayed, _dumper.represent_dict, _dumper)


def displayed(result: dict[str, Any]) -> dict[str, Any]:
    """Return a command's result, which a notebook shows as a table, with any run's scores and samples."""
    return _Displayed(result) if _in_a_notebook() else result


def display_as_picture(value: Any, draw: Callable[[], "Tensor"]) -> None:
    """Make a notebook show `value` as the uint8 C×H×W picture that `draw` returns."""
    if _in_a_notebook():
        value._repr_html_ = functools.partial(_drawn, draw)


def _drawn(draw: Callable[[], "Tensor"]) -> str:
    from torchvision.transforms.functional import to_pil_image

    to_pil_image(draw()).save(content := io.BytesIO(), "PNG")
    return _picture(content.getvalue(), "The generator's samples")


def _sheet(images: "Tensor", classes: int) -> "Tensor":
    from ganforge.metrics.generated import quantize
    from ganforge.tasks.pictures import grid

    return grid(quantize(images[:_MOST_IN_A_SHEET]), classes if classes > 1 else None)


def _cell(value: Any) -> str:
    return f"{value:.5g}" if isinstance(value, float) else "" if value is None else str(value)


def _rows(result: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Flatten a result. Scores go by their protocol's names, so that no other distance is shown as FID."""
    protocol = Protocol(**result["protocol"]) if isinstance(result.get("protocol"), dict) else None
    for key, value in result.items():
        if protocol and key == "protocol":
            yield prefix + key, protocol.describe()
        elif isinstance(value, dict):
            yield from _rows(value, f"{prefix}{key}: ")
        elif isinstance(value, float):
            yield prefix + (protocol.counted(key) if protocol else key), f"{value:.5g}"
        elif value is not None:
            yield prefix + key, str(value)


def _contents(folder: Path) -> Iterator[str]:
    """Yield the leaderboard of a run's or a search's folder, and the samples of its best rows."""
    from ganforge.ranking.cells import columns
    from ganforge.ranking.gathering import gather
    from ganforge.storage.results import Result

    tables = gather([folder])
    for table in tables:
        shown = columns(table)
        cells = zip(*(column.texts for column in shown), strict=True)
        yield _table(cells, [column.heading for column in shown], table.protocol.describe())
    best = [row.best for row in tables[0].rows] if tables else [Result.read(folder / "result.json")]
    for result in best[:_MOST_PICTURES]:
        if result.samples:
            path = Path(result.samples) if tables else folder / result.samples
            yield _picture(path.read_bytes(), f"Samples of {result.name}")


def _table(rows: Iterable[Sequence[str]], headings: Sequence[str] = (), caption: str = "") -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        inner = "".join(f'<{tag} style="text-align: left">{html.escape(cell)}</{tag}>' for cell in cells)
        return f"<tr>{inner}</tr>" if cells else ""

    title = f"<caption>{html.escape(caption)}</caption>" if caption else ""
    body = "".join(line("td", row) for row in rows)
    # The classes keep MathJax from reading the dollar signs in a name.
    return f'<table class="tex2jax_ignore mathjax_ignore">{title}{line("th", headings)}{body}</table>'


def _picture(png: bytes, caption: str) -> str:
    text, source = html.escape(caption), f"data:image/png;base64,{base64.b64encode(png).decode()}"
    image = f'<img src="{source}" alt="{text}" width="{_PICTURE_WIDTH}" style="image-rendering: pixelated">'
    return f"<figure>{image}<figcaption>{text}</figcaption></figure>"
