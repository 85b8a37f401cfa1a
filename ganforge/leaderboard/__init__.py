"""Result files in; ranked tables out, as text, Markdown, CSV, JSON, LaTeX, plots or one HTML page."""

from ganforge.leaderboard.gathering import gather
from ganforge.leaderboard.output import write
from ganforge.leaderboard.records import to_json
from ganforge.leaderboard.search_report import SearchReport, TrialSummary
from ganforge.leaderboard.table import Row, Table
from ganforge.leaderboard.text import to_text
from ganforge.leaderboard.verdict import Verdict, compare

__all__ = [
    "Row",
    "SearchReport",
    "Table",
    "TrialSummary",
    "Verdict",
    "compare",
    "gather",
    "to_json",
    "to_text",
    "write",
]
