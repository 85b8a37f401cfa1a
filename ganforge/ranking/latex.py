"""Tables for a paper: LaTeX with booktabs, to `\\input` into a document."""

import re
import unicodedata
from collections.abc import Sequence

from ganforge.ranking.cells import LEGEND, MISSING, Column, columns, visible
from ganforge.ranking.findings import design_differences, findings
from ganforge.ranking.sharing import shareable
from ganforge.ranking.table import Table

_HEAD = "% Written by ganforge. \\input this file in a document that has \\usepackage{booktabs,graphicx}.\n"
_SPREAD = r"Mean $\pm$ standard deviation over seeds."
_SYMBOLS = {
    **{char: f"\\{char}" for char in "#$%&_{}"},
    **{"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"},
    # After a line break, LaTeX would take these for its options.
    **{"[": "{[}", "]": "{]}", "*": "{*}"},
    **{"±": r"$\pm$", "×": r"$\times$", "–": r"\textendash{}", "—": r"\textemdash{}", "ß": r"\ss{}"},
    **{"ø": r"\o{}", "Ø": r"\O{}", "æ": r"\ae{}", "Æ": r"\AE{}", "ł": r"\l{}", "Ł": r"\L{}"},
}
# Unicode's combining accents, and LaTeX's commands for them.
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)


def to_latex(tables: Sequence[Table]) -> str:
    return _HEAD + "\n".join(map(_table, shareable(tables)))


def escape(text: str) -> str:
    """Make text print as itself. A character that pdfLaTeX's fonts lack prints as its code point."""
    escaped = "".join(map(_character, unicodedata.normalize("NFC", visible(text))))
    # Fonts join these pairs into dashes, quotes and inverted marks.
    return re.sub(r"-(?=-)|'(?=')|[`!?](?=`)|,(?=,)", r"\g<0>\\kern0pt{}", escaped)


def _character(char: str) -> str:
    if char in _SYMBOLS or char.isascii():
        return _SYMBOLS.get(char, char)
    letter, *marks = list(unicodedata.normalize("NFD", char))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return f"{{[U+{ord(char):04X}]}}"


def _table(table: Table) -> str:
    found = columns(table)
    shown = [column for column in found if column.heading != "note"]
    notes = next((column.texts for column in found if column.heading == "note"), [""] * len(shown[0].texts))
    # Rows then share one footnote.
    notes = [re.sub(r"within noise of #\d+$", "within noise of the next row", note) for note in notes]
    marks = {note: f"$^{{({number})}}$" for number, note in enumerate(dict.fromkeys(filter(None, notes)), 1)}
    cells = [_cells(column) for column in shown]
    names = cells[[column.heading for column in shown].index("name")]
    names[:] = [name + marks.get(note, "") for name, note in zip(names, notes, strict=True)]
    lines = [" & ".join(line) + r" \\" for line in zip(*cells, strict=True)]
    if table.rows and table.unranked:
        lines.insert(len(table.rows), r"\midrule")
    remarks = [f"{mark}~{escape(note)}." for note, mark in marks.items()]
    recipes = " ".join(f"{escape(who)}: {escape(settings)}." for who, settings in design_differences(table))
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering\small\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{escape(table.title)}. Protocol: {escape(table.protocol.describe())}. {_SPREAD}}}",
            r"\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{''.join('r' if column.values else 'l' for column in shown)}}}",
            r"\toprule",
            " & ".join(escape(column.heading) for column in shown) + r" \\",
            r"\midrule",
            *lines,
            r"\bottomrule",
            r"\end{tabular}}",
            r"\par\smallskip\footnotesize\raggedright",
            *remarks,
            r"\end{table}",
            # What follows belongs in a paper's text, in its authors' words.
            *(f"% {escape(sentence)}" for sentence in (LEGEND, *findings(table))),
            *[f"% Designs. {recipes}"] * bool(recipes),
            "",
        ]
    )


def _cells(column: Column) -> list[str]:
    """A number's hyphen is a minus sign, and a lone one a gap."""
    if not column.values:
        return list(map(escape, column.texts))
    return ["--" if text == MISSING else escape(text).replace("-", "$-$") for text in column.texts]
