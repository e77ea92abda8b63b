"""Tables of scores that read well both in a terminal and as Markdown."""

import re
from collections.abc import Mapping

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


def _escaped(name: str) -> str:
    """A name from a user's file, with nothing that a terminal or Markdown would act on."""
    return re.sub(r"([\\|<\[])", r"\\\1", printable(name))
