"""Tables of scores that read well both in a terminal and as Markdown."""

import csv
import re
from collections.abc import Mapping, Sequence
from io import StringIO
from typing import Any

from evseg.core.errors import printable
from evseg.rendering.report import percent

Rows = Mapping[str, Mapping[str, Any]]
"""`rows[name][column]`: a float is a score from 0 to 1, shown as a percentage. The rest is text."""

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {sign: f"\\{sign}" for sign in "&%$#_{}"} | {sign: f"${sign}$" for sign in "<>|"}
_LATEX |= {"–": "--", "[": "{[}", "*": "{*}"}  # After a row's end, LaTeX would read [ and * as its options.


def cells_of(corner: str, rows: Rows) -> list[list[str]]:
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    lines: list[list[Any]] = [
        [corner, *columns],
        *([name, *map(row.get, columns)] for name, row in rows.items()),
    ]
    return [
        [percent(c) if isinstance(c, float | None) else printable(str(c)) for c in line] for line in lines
    ]


def latex_table(corner: str, rows: Rows) -> str:
    """For the booktabs package."""
    cells = [[cell.translate(str.maketrans(_LATEX)) for cell in line] for line in cells_of(corner, rows)]
    head, *body = (" & ".join(line) + r" \\" for line in cells)
    begin = rf"\begin{{tabular}}{{l{'r' * (len(cells[0]) - 1)}}}"
    return "\n".join([begin, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"])


def text_table(corner: str, rows: Rows) -> str:
    cells = [list(map(_escaped, line)) for line in cells_of(corner, rows)]
    first, *others = (max(map(len, column)) for column in zip(*cells, strict=True))
    cells.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in others)])
    lines = ([name.ljust(first), *map(str.rjust, scores, others)] for name, *scores in cells)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def csv_table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    columns, table = list(dict.fromkeys(column for row in rows for column in row)), StringIO()
    lines: list[list[Any]] = [columns, *([row.get(column) for column in columns] for row in rows)]
    for cells in lines:
        inert = (re.sub(r"^(?=\s*[=+@-])", "'", printable(c)) if isinstance(c, str) else c for c in cells)
        csv.writer(table).writerow(inert)
    return table.getvalue()


def _escaped(name: str) -> str:
    """A name from a user's file, with nothing that a terminal or Markdown would act on."""
    return re.sub(r"([\\|<\[])", r"\\\1", printable(name))
