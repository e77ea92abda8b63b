"""Text and CSV: one event a line, below any titles, comments and headings."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import Events
from evseg.core.recording import Recording
from evseg.core.streams import SequentialStream
from evseg.formats.source import Hints, Source, damaged, warn_cut_short
from evseg.formats.tables.guessing import Schema, column_name, infer_schema, names_events

_BLOCK_CHARACTERS = 1 << 21
_LONGEST_LINE = 1 << 16
_MOST_TITLE_LINES = 10_000
_SPREADSHEET_ERROR = r"#(?=N/A|[A-Z/0]{3,5}[!?])"  # It only looks like a comment.
_WORDS = {"true": "1", "false": "0", "on": "1", "off": "0"}
_SIZE = re.compile(
    r"(?:geometry|resolution|(?:sensor|^)\W{0,9}size)\W{1,9}(\d{1,9}) ?[x×, ] ?(\d{1,9})"
    r"|width\W{1,9}(\d{1,9})\W{1,9}height\W{1,9}(\d{1,9})"
    r"|^[# ]{0,9}([1-9]\d{1,3})[ ,;x\t]([1-9]\d{1,3})[\s,;]*$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class _Layout:
    """`kept` picks the columns of events from among others, which may hold words."""

    preamble: tuple[str, ...] = ()
    headings: tuple[str, ...] = ()
    separator: str = " "
    kept: tuple[int, ...] = ()
    decimal_comma: bool = False
    width: int = 0

    def clean(self, text: str) -> list[str]:
        """The same lines, with spaces between the numbers and # before comments."""
        if self.kept:
            text = "\n".join(map(self._kept_cells, text.split("\n")))
        if "#" in text:
            text = re.sub(_SPREADSHEET_ERROR, "?", text)
        comma = "." if self.decimal_comma else " "
        text = text.lower().translate(str.maketrans(",;|\"'()[]%\0−", f"{comma}        # -"))
        for word, number in _WORDS.items():
            text = text.replace(word, number) if word[0] in text else text
        return text.split("\n")

    def _kept_cells(self, line: str) -> str:
        cells = _cells(line, self.separator)
        return line if _is_comment(line) else " ".join(cells[i] for i in self.kept if i < len(cells))


def read(path: Path, hints: Hints) -> Source:
    layout = _read_layout(path, by_headings=not hints.columns)
    schema = infer_schema(path, list(next(_blocks(path, layout)).T), layout.headings, hints)
    stated = next(filter(None, map(_SIZE.search, layout.preamble)), None)
    # A title may only look like a size, so the user's word comes first.
    width, height = hints.size or (map(int, filter(None, stated.groups())) if stated else (0, 0))
    events = SequentialStream(partial(_decode, path, layout, schema))
    recording = Recording(path, width, height, events, format="text", inferred=tuple(schema.inferred))
    return Source(recording, tuple(schema.ambiguities))


def holds_events(path: Path) -> bool:
    """Whether it is meant to: a broken table under the right headings is a bad recording, not a note."""
    try:
        layout = _read_layout(path, by_headings=True)
    except InputError:
        with _open(path) as file:
            return _headed_by(file.readline(_LONGEST_LINE)) is not None
    return layout.width == 4 or bool(layout.headings)


def _open(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", errors="replace")


def _read_layout(path: Path, by_headings: bool) -> _Layout:
    """Reads down to the first event."""
    layout, preamble = _Layout(), list[str]()
    with _open(path) as file:
        for line in islice(iter(partial(file.readline, _LONGEST_LINE), ""), _MOST_TITLE_LINES):
            # Commas are decimal marks if something else already separates four columns.
            gaps = re.findall(r"[^,;|\s][;|\s]++(?=[^,;|\s])", line.partition("#")[0])
            layout = replace(layout, decimal_comma=len(gaps) >= 3 and layout.separator != ",")
            cells = layout.clean(line)[0].partition("#")[0].split()
            numbers = sum(_numbers(cell) is not None for cell in cells)
            if numbers == len(cells) >= 4 and len(layout.headings) in (0, numbers):
                return replace(layout, preamble=tuple(preamble), width=numbers)
            # A broken first event must not pass for a title.
            if numbers >= 3 and (layout.headings or (len(cells) <= 4 and not cells[0].isalpha())):
                raise _bad_line(path, len(preamble) + 1, line, len(layout.headings) or 4)
            layout = (by_headings and _headed_by(line)) or layout
            preamble.append(line)
    raise InputError(
        f"{path} is text, but no event is found in its first {len(preamble):,} lines. "
        "An event is a line of four numbers: x, y, t and p."
    )


def _headed_by(line: str) -> _Layout | None:
    separator = next((mark for mark in "\t;,|" if mark in line), " ")
    cells = _cells(re.sub(r" (?=[(\[])", "", line.lstrip("#% ")).rstrip(f"\n {separator}"), separator)
    if _is_comment(line):
        cells[:1] = [cell.rpartition(":")[2] for cell in cells[:1] if not cell.endswith(":")]
    known = tuple(position for position, cell in enumerate(cells) if column_name(cell))
    if not names_events(cells) or (_is_comment(line) and len(known) < len(cells)):
        return None
    headings = tuple(cells[position] for position in known)
    return _Layout((), headings, separator, known if len(known) < len(cells) else ())


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith(("#", "%"))


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[:_LONGEST_LINE]], delimiter=separator, skipinitialspace=True), [])


def _numbers(line: str) -> list[float] | None:
    try:
        return [float(cell) for cell in line.partition("#")[0].split()]
    except ValueError:
        return None


def _blocks(path: Path, layout: _Layout, ends_in_time: bool = False) -> Iterator[np.ndarray]:
    """The numbers, as [rows, width]."""
    with _open(path) as file:
        for _ in layout.preamble:
            file.readline(_LONGEST_LINE)
        line_number = len(layout.preamble) + 1
        while text := file.read(_BLOCK_CHARACTERS) + file.readline(_LONGEST_LINE):
            *lines, last = layout.clean(text)
            if len(text) >= _BLOCK_CHARACTERS + _LONGEST_LINE and last.strip():
                raise damaged(
                    path, f"line {line_number + len(lines):,} has over {_LONGEST_LINE:,} characters"
                )
            if _is_whole(last, lines[-1] if lines and ends_in_time else "", layout.width):
                lines.append(last)
            elif last.partition("#")[0].strip():
                warn_cut_short(path, f"in line {line_number + len(lines):,}")
            yield _parse(path, lines, line_number, layout.width)
            line_number += len(lines)


def _is_whole(line: str, above: str, width: int) -> bool:
    """For a last line with no line end. A time that lost digits is shorter and earlier than the one above."""
    numbers, earlier = _numbers(line) or [], _numbers(above)
    if len(numbers) != width:
        return False
    return not (earlier and numbers[-1] < earlier[-1] and len(line.split()[-1]) < len(above.split()[-1]))


def _parse(path: Path, lines: list[str], line_number: int, width: int) -> np.ndarray:
    try:
        return np.loadtxt(["0 " * width, *lines], ndmin=2)[1:]  # The extra row fixes the width.
    except ValueError:
        parsed = [_numbers(line) for line in lines]
    for number, (line, row) in enumerate(zip(lines, parsed, strict=True), line_number):
        if row is None or len(row) not in (0, width):
            raise _bad_line(path, number, line, width)
    return np.array(list(filter(None, parsed))).reshape(-1, width)


def _bad_line(path: Path, number: int, line: str, width: int) -> InputError:
    return InputError(
        f"{path}, line {number:,}: {' '.join(line.split())[:80]!r} is not an event of {width} plain numbers. "
        "Correct the line, or start it with # to skip it."
    )


def _decode(path: Path, layout: _Layout, schema: Schema) -> Iterator[Events]:
    position = 0
    for rows in _blocks(path, layout, ends_in_time=schema.positions["t"] == layout.width - 1):
        columns = {name: rows[:, column] for name, column in schema.positions.items()}
        yield schema.conventions.events(path, columns, position)
        position += len(rows)
