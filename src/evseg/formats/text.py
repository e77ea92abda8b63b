"""Text and CSV: one event a line, below any titles, comments and headings."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import Events
from evseg.core.recording import Recording
from evseg.core.streams import SequentialStream
from evseg.formats.guessing import Meaning, interpret, names_events
from evseg.formats.source import MAX_HEADER_BYTES, Hints, Source, warn_cut_short

_BLOCK_CHARACTERS = 1 << 21
_MOST_TITLE_LINES = 10_000
_COMMENTS = "#%"
_SIZE = re.compile(
    r"(?:geometry|resolution|size)\W+(\d{1,9})\s*[x×, ]\s*(\d{1,9})|width\W+(\d{1,9})\W+height\W+(\d{1,9})"
    r"|^\W*(\d{1,4})[ ,;x\t]+(\d{1,4})\W*$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class _Dialect:
    decimal_comma: bool

    def clean(self, text: str) -> str:
        """The same lines, with spaces between the numbers and # before comments."""
        comma = "." if self.decimal_comma else " "
        text = text.translate(str.maketrans(",;|\"'%\0−", f"{comma}    # -"))
        if "e" in text or "E" in text:
            text = text.lower().replace("true", "1").replace("false", "0")
        return text

    @classmethod
    def of(cls, line: str) -> "_Dialect":
        """Commas are decimal marks if something else already separates four columns."""
        return cls(len(re.findall(r"[^,;|\s][;|\s]+(?=[^,;|\s])", line.partition("#")[0])) >= 3)


def read(path: Path, hints: Hints) -> Source:
    preamble, dialect, width = _read_preamble(path)
    blocks = partial(_blocks, path, len(preamble), dialect, width)
    sample = next((block for block in blocks() if len(block)), np.empty((0, width)))
    meaning = interpret(path, list(sample.T), _headings(preamble, width), hints)
    stated = next(filter(None, map(_SIZE.search, preamble)), None)
    size = tuple(map(int, filter(None, stated.groups()))) if stated else (0, 0)
    events = SequentialStream(partial(_decode, path, blocks, meaning))
    recording = Recording(path, size[0], size[1], events, format="text", inferred=tuple(meaning.inferred))
    return Source(recording, tuple(meaning.doubts))


def holds_events(path: Path) -> bool:
    try:
        preamble, _, width = _read_preamble(path)
    except InputError:
        return False
    return width == 4 or bool(_headings(preamble, width))


def _open(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", errors="replace")


def _read_preamble(path: Path) -> tuple[list[str], _Dialect, int]:
    """The lines above the first event, how numbers are written, and how many a line has."""
    preamble: list[str] = []
    with _open(path) as file:
        for line in islice(iter(partial(file.readline, MAX_HEADER_BYTES), ""), _MOST_TITLE_LINES):
            dialect = _Dialect.of(line)
            if len(numbers := _numbers(dialect.clean(line[:1000])) or []) >= 4:
                return preamble, dialect, len(numbers)
            if numbers and preamble and names_events(_cells(preamble[-1])):
                raise _bad_line(path, len(preamble) + 1, line, 4)
            preamble.append(line[:1000])
    raise InputError(
        f"{path} is not a recording: it is text, and its first {len(preamble):,} lines hold no event. "
        "An event is a line of four numbers: x, y, t and p."
    )


def _numbers(line: str) -> list[float] | None:
    try:
        return [float(cell) for cell in line.partition("#")[0].split()]
    except ValueError:
        return None


def _cells(line: str) -> list[str]:
    line = line.strip().lstrip(_COMMENTS)
    cells = re.split(r"[,;|\t]", line) if re.search(r"[,;|\t]", line) else re.split(r"\s+(?![(\[])", line)
    return [cell for cell in (cell.strip(" \"'") for cell in cells) if cell]


def _headings(preamble: list[str], width: int) -> list[str]:
    """A data frame's index is a first column with no heading."""
    for line in reversed(preamble):
        if names_events(cells := _cells(line)):
            if len(cells) == width or (len(cells) == width - 1 and line.lstrip('"')[0] in ",;\t"):
                return ["_"] * (width - len(cells)) + cells
    return []


def _blocks(path: Path, skipped: int, dialect: _Dialect, width: int) -> Iterator[np.ndarray]:
    """The numbers, as [rows, width]."""
    with _open(path) as file:
        for _ in range(skipped):
            file.readline(MAX_HEADER_BYTES)
        line_number = skipped + 1
        while text := file.read(_BLOCK_CHARACTERS) + file.readline(MAX_HEADER_BYTES):
            *lines, unfinished = dialect.clean(text).split("\n")
            if len(_numbers(unfinished) or []) == width:
                lines.append(unfinished)
            elif unfinished.partition("#")[0].strip():
                warn_cut_short(path, f"in line {line_number + len(lines):,}")
            yield _parse(path, lines, line_number, width)
            line_number += len(lines)


def _parse(path: Path, lines: list[str], line_number: int, width: int) -> np.ndarray:
    try:
        with warnings.catch_warnings(action="ignore"):  # NumPy warns about a block of blank lines.
            rows = np.loadtxt(lines, ndmin=2)
        if rows.shape[1] == width or not rows.size:
            return rows.reshape(-1, width)
    except ValueError:
        pass
    parsed = [_numbers(line) for line in lines]
    for number, (line, row) in enumerate(zip(lines, parsed, strict=True), line_number):
        if row is None or len(row) not in (0, width):
            raise _bad_line(path, number, line, width)
    return np.array(list(filter(None, parsed))).reshape(-1, width)


def _bad_line(path: Path, number: int, line: str, width: int) -> InputError:
    return InputError(
        f"{path}, line {number:,}: {' '.join(line.split())[:80]!r} is not an event of {width} numbers. "
        "Correct the line, or start it with # to skip it."
    )


def _decode(path: Path, blocks: partial[Iterator[np.ndarray]], meaning: Meaning) -> Iterator[Events]:
    position = 0
    for rows in blocks():
        columns = {name: rows[:, column] for name, column in meaning.positions.items()}
        yield meaning.conventions.events(path, columns, position)
        position += len(rows)
