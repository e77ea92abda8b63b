"""Tables of numbers in text, as people and their tools save them: events, frame times and poses."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

from evseg.core.errors import InputError
from evseg.formats.source import damaged
from evseg.formats.tables.archives import open_text

_BLOCK_CHARACTERS = 1 << 21
_LONGEST_LINE = 1 << 16
_MOST_TITLE_LINES = 10_000
_SPREADSHEET_ERROR = r"#(?=N/A|[A-Z/0]{3,5}[!?])"  # It only looks like a comment.
_IMAGE_NAME = r"(?<![^\s,;|])[^\s,;|]*\.(png|jpe?g|bmp|tiff?)\b"
_WORDS = {"true": "1", "false": "0", "on": "1", "off": "0"}

ColumnPicker = Callable[[list[str]], Sequence[int]]
"""Given a line's cells, the positions of the columns to read. There are none if they are not the headings."""


@dataclass(frozen=True)
class TextTable:
    """`kept` picks the columns to read from among others, which may hold words."""

    path: Path
    preamble: tuple[str, ...] = ()
    headings: tuple[str, ...] = ()
    separator: str = " "
    kept: tuple[int, ...] = ()
    decimal_comma: bool = False
    width: int = 0
    other_headings: tuple[str, ...] = ()

    @classmethod
    def open(cls, path: Path, pick: ColumnPicker, fewest: int) -> "TextTable":
        """Reads down to the first row of at least `fewest` numbers. If there is none, the width is 0."""
        table, preamble = cls(path), list[str]()
        with open_text(path) as file:
            for line in islice(iter(partial(file.readline, _LONGEST_LINE), ""), _MOST_TITLE_LINES):
                table = table._fitted_to(line, fewest)
                cells = row_cells(table._clean(line)[0])
                count = sum(numbers(cell) is not None for cell in cells)
                if count == len(cells) >= fewest and len(table.headings) in (0, count):
                    return replace(table, preamble=tuple(preamble), width=count)
                # A broken first row must not pass for a title.
                if count >= max(fewest - 1, len(cells) // 2 + 1) and (
                    table.headings or fewest == 1 or (len(cells) <= fewest and not cells[0].isalpha())
                ):
                    raise table.bad_line(len(preamble) + 1, line, len(table.headings) or max(fewest, count))
                table = table._headed_by(line, pick) or table
                preamble.append(line)
        return replace(table, preamble=tuple(preamble))

    def blocks(self) -> Iterator[tuple[int, list[str]]]:
        """Cleaned lines, with the number of the first. A block's last line is the one with no line end."""
        with open_text(self.path) as file:
            for _ in self.preamble:
                file.readline(_LONGEST_LINE)
            number = len(self.preamble) + 1
            while text := file.read(_BLOCK_CHARACTERS) + file.readline(_LONGEST_LINE):
                lines = self._clean(text)
                if len(text) >= _BLOCK_CHARACTERS + _LONGEST_LINE and lines[-1].strip():
                    raise damaged(self.path, f"line {number + len(lines) - 1:,} does not end")
                yield number, lines
                number += len(lines) - 1

    def rows(self, first_number: int, lines: list[str]) -> Iterator[tuple[int, list[str]]]:
        """The number and the cells of each of a block's lines, except the empty ones."""
        for number, line in enumerate(lines, first_number):
            if (row := numbers(line)) is None or len(row) not in (0, self.width):
                raise self.bad_line(number, line, self.width)
            if row:
                yield number, row_cells(line)

    def bad_line(self, number: int, line: str, width: int) -> InputError:
        return InputError(
            f"{self.path}, line {number:,}: {' '.join(line.split())[:80]!r} is not {width} plain number(s). "
            "Correct the line, or start it with # to skip it."
        )

    def _fitted_to(self, line: str, fewest: int) -> "TextTable":
        """The layout, if this line is the first row. Headings in a comment may have another separator."""
        if not re.search(r"\d", line := line.partition("#")[0].strip("\n ")):
            return self
        separator = self.separator if self.separator in line else _separator(line)
        columns = len(_split(line.rstrip(separator), separator))
        if len(self.headings) == 1 and columns != 1 + len(self.other_headings):
            return TextTable(self.path)._fitted_to(line, fewest)  # A title, such as "Frame timestamps".
        # Commas are decimal marks if something else already separates the columns.
        gaps = len(re.findall(r"[^,;|\s][;|\s]++(?=[^,;|\s])", line))
        decimal_comma = gaps >= max(1, fewest - 1) and not (self.headings and separator == ",")
        return replace(self, separator=separator, decimal_comma=decimal_comma)

    def _clean(self, text: str) -> list[str]:
        """The same lines, with spaces between the numbers and # before comments."""
        if self.kept:
            text = "\n".join(map(self._kept_cells, text.split("\n")))
        if "#" in text:
            text = re.sub(_SPREADSHEET_ERROR, "?", text)
        text = text.lower()
        if "p" in text or "i" in text:  # Every image suffix has one, and a letter is far faster to find.
            text = re.sub(_IMAGE_NAME, "", text)
        comma = "." if self.decimal_comma else " "
        if "(" in text:  # Spreadsheets can show -1 as (1).
            text = re.sub(rf"\((\d[\d.{',' * self.decimal_comma}]*)\)", r"-\1", text)
        text = text.translate(str.maketrans(",;|\"'()[]%\0−", f"{comma}        # -"))
        for word, number in _WORDS.items():
            text = text.replace(word, number) if word[0] in text else text
        return text.split("\n")

    def _kept_cells(self, line: str) -> str:
        if _is_comment(line) or not any(cells := _split(line, self.separator)):
            return line
        return " ".join(cells[i] if i < len(cells) else "?" for i in self.kept)

    def _headed_by(self, line: str, pick: ColumnPicker) -> "TextTable | None":
        # A note in brackets belongs to its heading, whatever it holds.
        plain = re.sub(r" ?([(\[][^()\[\]]*[)\]])", lambda note: re.sub("[,;|]", "", note[1]), line)
        separator = _separator(plain)
        cells = _split(plain.lstrip("#% ").rstrip(f"\n {separator}"), separator)
        if _is_comment(line) and cells:  # Words such as "Format is" or "columns:" may come first.
            cells[:1] = filter(None, [re.sub(r"^[^(\[]*[:\s]", "", cells[0].strip())])
        known = tuple(pick(cells))
        # A comment in prose may mention the columns among other words.
        if not known or (_is_comment(line) and separator == " " and len(known) < len(cells)):
            return None
        headings, kept = tuple(cells[i] for i in known), known if known != tuple(range(len(cells))) else ()
        others = tuple(cell for i, cell in enumerate(cells) if i not in known)
        return TextTable(self.path, (), headings, separator, kept, other_headings=others)


def row_cells(cleaned: str) -> list[str]:
    return cleaned.partition("#")[0].split()


def numbers(cleaned: str) -> list[float] | None:
    try:
        return [float(cell) for cell in row_cells(cleaned)]
    except ValueError:
        return None


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith(("#", "%"))


def _separator(line: str) -> str:
    return next((mark for mark in "\t;,|" if mark in line), " ")


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[:_LONGEST_LINE]], delimiter=separator, skipinitialspace=True), [])
