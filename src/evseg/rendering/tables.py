"""Tables of scores that read well both in a terminal and as Markdown."""

import csv
import re
from collections.abc import Mapping, Sequence
from io import StringIO
from typing import Any

from evseg.core.errors import printable
from evseg.rendering.report import percent


def text_table(corner: str, rows: Mapping[str, Mapping[str, float | None]]) -> str:
    """`rows[name][column]` are scores from 0 to 1, shown as percentages."""
    columns = list(dict.fromkeys(column for scores in rows.values() for column in scores))
    cells = [[corner, *columns]]
    cells += [[_escaped(name), *(percent(scores.get(c)) for c in columns)] for name, scores in rows.items()]
    first, *others = (max(map(len, column)) for column in zip(*cells, strict=True))
    cells.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in others)])
    lines = ([name.ljust(first), *map(str.rjust, scores, others)] for name, *scores in cells)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def csv_table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    columns, table = list(dict.fromkeys(column for row in rows for column in row)), StringIO()
    for cells in (columns, *([row.get(column) for column in columns] for row in rows)):
        inert = (re.sub(r"^(?=\s*[=+@-])", "'", printable(c)) if isinstance(c, str) else c for c in cells)
        csv.writer(table).writerow(inert)
    return table.getvalue()


def _escaped(name: str) -> str:
    """A name from a user's file, with nothing that a terminal or Markdown would act on."""
    return re.sub(r"([\\|<\[])", r"\\\1", printable(name))
