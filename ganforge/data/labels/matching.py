"""Pairs the names in a table of labels with images, however the table spells their paths."""

import contextlib
import functools
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from ganforge.data.labels.raw import Labels
from ganforge.errors import UserError
from ganforge.file_kinds import IMAGE_SUFFIXES


class Matcher:
    """Finds the images that a name may mean. An image that has no name goes by its place, from 0.

    `folder` is the name of what holds the images, which tells train/1.png from test/1.png.
    """

    def __init__(self, names: Sequence[str], folder: str = "") -> None:
        self.names = [name or str(place) for place, name in enumerate(names)]
        self.has_names, self.folder = any(names), folder
        self._endings = functools.cache(self._index)

    def find(self, name: str) -> tuple[list[int], tuple[int, int]]:
        """Return the places of the images that fit best, and how well they do: the higher the better."""
        parts = _parts(name)
        # A name with an extension means that very file.
        spellings = (str, str.casefold) if has_image_suffix(name) else (str, str.casefold, _bare)
        for looseness, spell in enumerate(spellings):
            for start in range(len(parts)):
                places = self._endings(spell).get(spell("/".join(parts[start:])), [])
                if start:  # Leading folders are passed over only where the image's own path has ended.
                    places = [p for p in places if len(_parts(self.names[p])) <= len(parts) - start]
                if places:
                    exact = [p for p in places if _parts(self.names[p]) == parts]
                    return exact or places, (-looseness, len(parts) - start + 2 * bool(exact))
        return [], (0, 0)

    def labels(self, origin: str, pairs: Iterable[tuple[str, str | None]]) -> Labels:
        """Return each image's label, from pairs of an image's name and a class."""
        claims, unmatched = defaultdict(list), []
        for name, label in pairs:
            places, fit = self.find(name)
            if len(places) > 1:
                first, second = (self.names[place] for place in places[:2])
                raise UserError(
                    f"In {origin}, {name!r} may mean {first!r} or {second!r}. Give the whole path."
                )
            if places and label is not None:
                claims[places[0]].append((fit, name, label))
            elif label is not None:
                unmatched.append(name)

        values: list[str | None] = [None] * len(self.names)
        for place, found in claims.items():
            best, _, values[place] = max(found)
            for fit, name, label in found:
                if fit < best and _parts(name)[:-1] != _parts(max(found)[1])[:-1]:
                    unmatched.append(name)  # It means a file of the same name in another folder.
                elif label != values[place]:
                    raise UserError(
                        f"In {origin}, {self.names[place]!r} has two labels, "
                        f"{label!r} and {values[place]!r}. An image has one class: remove the other."
                    )
        return Labels(origin, values, unmatched=unmatched)

    def _index(self, spell: Callable[[str], str]) -> dict[str, list[int]]:
        endings = defaultdict(list)
        for place, name in enumerate(self.names):
            parts = _parts(f"{self.folder}/{name}")
            for start in range(len(parts)):
                endings[spell("/".join(parts[start:]))].append(place)
        return endings


def without_labels_of(passed_over: Sequence[str], labels: Labels) -> Labels:
    """Forget the labels of images that are in the source but not in the set, such as another split's."""
    others = Matcher(passed_over)
    return labels._replace(unmatched=[name for name in labels.unmatched if not others.find(name)[0]])


def has_image_suffix(name: str) -> bool:
    return name.strip().lower().endswith(IMAGE_SUFFIXES)


def _parts(name: str) -> list[str]:
    with contextlib.suppress(UnicodeError):  # Under an ASCII locale, Python leaves file names undecoded.
        name = name.encode(errors="surrogateescape").decode()
    path = unicodedata.normalize("NFC", name).strip().replace("\\", "/")
    return posixpath.normpath(path).strip("/").split("/")


def _bare(path: str) -> str:
    """Drop the extension, and write a number as a spreadsheet would: 0007.png and 7.0 both become 7."""
    stem = path.rpartition(".")[0] if has_image_suffix(path) or path.endswith(".npy") else path
    return re.sub(r"(?<![^/])0*(\d+)(?:[.,]0+)?$", r"\1", stem.casefold())
