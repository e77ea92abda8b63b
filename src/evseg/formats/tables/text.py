"""Text and CSV: one event a line, below any titles, comments and headings."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import Events
from evseg.core.recording import Recording
from evseg.core.streams import SequentialStream
from evseg.formats.source import Hints, Source, warn_cut_short
from evseg.formats.tables.archives import open_text
from evseg.formats.tables.delimited import TextTable, numbers, row_cells
from evseg.formats.tables.guessing import Schema, event_columns, infer_schema, names_annotation, names_events

_SIZE = re.compile(
    r"(?:geometry|resolution|(?:sensor|^)\W{0,9}size)\W{1,9}(\d{1,9}) ?[x×, ] ?(\d{1,9})"
    r"|^(?=.*\bx@(\d{1,9}))(?=.*\by@(\d{1,9}))"
    r"|width\W{1,9}(\d{1,9})\W{1,9}height\W{1,9}(\d{1,9})"
    r"|^[# ]{0,9}([1-9]\d{1,3})[ ,;x\t]([1-9]\d{1,3})[\s,;]*$",
    re.IGNORECASE,
)


def read(path: Path, hints: Hints) -> Source:
    table = TextTable.open(path, (lambda _: ()) if hints.columns else _event_columns, fewest=4)
    if not table.width:
        raise InputError(
            f"{path} is text, but no event is found in its first {len(table.preamble):,} lines. "
            "An event is a line of four numbers: x, y, t and p."
        )
    schema = infer_schema(path, list(next(_blocks(table)).T), table.headings, hints)
    stated = next(filter(None, map(_SIZE.search, table.preamble)), None)
    # A title may only look like a size, so the user's word comes first.
    width, height = hints.size or (map(int, filter(None, stated.groups())) if stated else (0, 0))
    events = SequentialStream(partial(_decode, table, schema))
    unread = tuple(filter(names_annotation, table.other_headings))
    return schema.source(Recording(path, width, height, events, "text", unread=unread))


def holds_events(path: Path) -> bool:
    """Whether it is meant to: a broken table under the right headings is a bad recording, not a note."""
    try:
        table = TextTable.open(path, _event_columns, fewest=4)
    except InputError:
        with open_text(path) as file:
            return names_events(re.split(r"[\s;,|]", file.readline(1 << 12)))
    return table.width == 4 or bool(table.headings)


def _event_columns(cells: list[str]) -> list[int]:
    sets = list(event_columns(cells).values())
    return list(sets[0]) if len(sets) == 1 else []


def _blocks(table: TextTable, ends_in_time: bool = False) -> Iterator[np.ndarray]:
    """The numbers, as [rows, width]."""
    for number, (*lines, last) in table.blocks():
        if _is_whole(last, lines[-1] if lines and ends_in_time else "", table.width):
            lines.append(last)
        elif row_cells(last):
            warn_cut_short(table.path, f"in line {number + len(lines):,}")
        try:
            yield np.loadtxt(["0 " * table.width, *lines], ndmin=2)[1:]  # The extra row fixes the width.
        except ValueError:
            yield np.array([[*map(float, cells)] for _, cells in table.rows(number, lines)])


def _is_whole(line: str, above: str, width: int) -> bool:
    """For a last line with no line end. A time that lost digits is shorter and earlier than the one above."""
    row, earlier = numbers(line) or [], numbers(above)
    if len(row) != width:
        return False
    return not (earlier and row[-1] < earlier[-1] and len(line.split()[-1]) < len(above.split()[-1]))


def _decode(table: TextTable, schema: Schema) -> Iterator[Events]:
    position = 0
    for rows in _blocks(table, ends_in_time=schema.positions["t"] == table.width - 1):
        columns = {name: rows[:, column] for name, column in schema.positions.items()}
        yield schema.conventions.events(table.path, columns, position)
        position += len(rows)
