"""The leaderboard as one HTML file that needs nothing else."""

import base64
import functools
import io
from collections.abc import Sequence

import jinja2
from PIL import Image

from ganforge import diagram
from ganforge.config.catalog import DEFAULT_TASK, tasks
from ganforge.config.descriptors import TaskDescriptor
from ganforge.config.option import Values
from ganforge.config.spec import DEFAULTS
from ganforge.console import log
from ganforge.ranking import cells, charts, findings, plots, published
from ganforge.ranking.search_report import SearchReport
from ganforge.ranking.sharing import shareable, shareable_search
from ganforge.ranking.table import Table
from ganforge.ranking.verdict import sentences

_MOST_GRIDS = 24
_GRID_SIDE = 768


def to_html(tables: Sequence[Table], search: SearchReport | None = None) -> str:
    # Judges' tables have the same samples, which are shown once.
    grids, shown = [], set[str | None]()
    for table in tables:
        paths = [row.best.samples for row in table.rows[:_MOST_GRIDS]]
        grids.append([None if path in shown else _grid(path) for path in paths])
        shown.update(paths)
    return _template().render(
        tables=shareable(tables),
        grids=grids,
        search=search and shareable_search(search),
        picture=search and _grid(search.samples),
        front_picture=search and search.trained and _grid(search.trained.picture),
    )


def diagrams(architecture: Values) -> list[diagram.Diagram]:
    """Draw the networks that a result describes, by asking its task's descriptor."""
    task = tasks().get(str(architecture.get("task") or DEFAULT_TASK), TaskDescriptor())
    return task.diagrams(architecture, DEFAULTS)


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ganforge.ranking", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["visible"] = lambda value: cells.visible(str(value))
    environment.globals.update(
        cells=cells, charts=charts, diagram=diagram, plots=plots, published=published,
        diagrams=diagrams, findings=findings, sentences=sentences,
    )  # fmt: skip
    return environment.get_template("page.html.j2")


def _grid(path: str | None) -> str | None:
    """A sample grid as a data URL. It is decoded first, so that only a picture can enter the page."""
    if not path:
        return None
    try:
        with Image.open(path, formats=("PNG", "JPEG")) as stored:
            picture = stored.convert("RGBA" if stored.mode == "RGBA" else "RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        log.warning(f"The page leaves out the samples in {cells.visible(path)}: {error}")
        return None
    picture.thumbnail((_GRID_SIDE, _GRID_SIDE))
    encoded = io.BytesIO()
    picture.save(encoded, "PNG")
    return "data:image/png;base64," + base64.b64encode(encoded.getvalue()).decode()
