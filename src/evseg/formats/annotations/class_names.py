"""Lists of class names, as people type them or save them from a spreadsheet."""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path

import yaml

from evseg.core.errors import InputError
from evseg.core.events import UNKNOWN

Classes = str | Path | Sequence[str]

_KIND = "(class|label|category|object)"
_NAMES = re.compile(rf"({_KIND}[ _-]?)?names?", re.IGNORECASE)
_NAME_HEADING = re.compile(
    rf"{_NAMES.pattern}|({_KIND}[ _-]?)?labels?|class(es)?|categor(y|ies)", re.IGNORECASE
)
_ID_HEADING = re.compile(rf"(({_KIND}|train|pixel)[ _-]?)?(id|index|idx|value|number)|{_KIND}", re.IGNORECASE)
_NUMBERS_AROUND = re.compile(r"((?:-?\d+[:\s]+)*)(.+?)((?:[:\s]+-?\d+)*)")
_NO_CLASS = re.compile(r"\s*(#|```|sep=.\s*$|\W*$)")  # Comments, Markdown's fences, and Excel's hint.
_YAML = re.compile(r"\A\s*[\[{]|^\s*- |^(names|classes):", re.MULTILINE)  # JSON is YAML too.
_WHOLE_NUMBER = re.compile(r"-?\d{1,9}")


def read_class_names(classes: Classes) -> tuple[str, ...]:
    """The name of each id, from a list, from text with commas between the names, or from a file."""
    if isinstance(classes, str):
        is_file = not re.search("[,;\n]", classes) and Path(classes).suffix
        classes = Path(classes) if is_file else _rows([classes.strip().replace("\n", ",")])[0]
    names = tuple(map(str.strip, _read_file(classes) if isinstance(classes, Path) else classes))
    if not names or not all(names) or len(set(names)) < len(names) or len(names) > UNKNOWN:
        raise InputError(f"--classes takes up to {UNKNOWN} different names, one for each id from 0.")
    return names


def _read_file(path: Path) -> list[str]:
    """All on one line, or a table with a column of names. It may have ids, other columns and a heading."""
    if not path.is_file():
        raise InputError(f"{path} does not exist. Give --classes a text file, or names with commas between.")
    content = path.read_bytes()
    text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    lines = [line for line in text.splitlines() if not _NO_CLASS.match(line)]
    rows = _yaml_rows(path, text) if _YAML.search(text) else _rows(lines)
    if len(rows) < 2:
        return [name for row in rows for name in row]
    heading, rows = _split_heading(rows)
    if (lone := [row[0] for row in rows if len(row) == 1]) and (len(lone) < len(rows) or len(heading) > 1):
        raise InputError(
            f"{path} is a table, but the row {lone[0]!r} has one cell. Give it one name a line, for the ids "
            "from 0, with no commas or semicolons in them."
        )
    columns = list(zip(*rows, strict=False))
    numeric = [at for at, column in enumerate(columns) if all(map(_WHOLE_NUMBER.fullmatch, column))]
    worded = [at for at, column in enumerate(columns) if all(re.search(r"[^\W\d]", cell) for cell in column)]
    headed = _headed(worded, heading, _NAMES) or _headed(worded, heading, _NAME_HEADING)
    worded = headed or [at for at in worded if columns[at][0][0] != "#"]
    names = columns[worded[0] if worded else -1]
    # Without a heading, numbers are ids if they come first or alone. Three in a row are a colour.
    ids = _headed(numeric, heading, _ID_HEADING)
    if not heading and worded and len(numeric) % 3:
        ids = numeric[:1] if numeric[0] == 0 or len(columns) == 2 else []
        ids = ids or [at for at in numeric if sorted(map(int, columns[at])) == list(range(len(rows)))]
    if not ids:
        return list(names)
    named = sorted((int(n), name) for n, name in zip(columns[ids[0]], names, strict=True))
    named = [(number, name) for number, name in named if number not in (-1, UNKNOWN)]
    if [number for number, _ in named] != list(range(len(named))):
        raise InputError(f"{path} skips or repeats an id. Give it one name a line, for the ids from 0.")
    return [name for _, name in named]


def _yaml_rows(path: Path, text: str) -> list[list[str]]:
    """A list of names or a map between ids and names, perhaps under a key, as a table with a heading."""
    with suppress(yaml.YAMLError):
        found = yaml.load(text.expandtabs(), yaml.BaseLoader)
        if isinstance(found, dict):
            found = found.get("names", found.get("classes", found))
        if isinstance(found, list):
            found = {str(number): name for number, name in enumerate(found)}
        if isinstance(found, dict) and found and all(isinstance(cell, str) for cell in found.values()):
            for pairs in (found.items(), [pair[::-1] for pair in found.items()]):
                if all(_WHOLE_NUMBER.fullmatch(number) for number, _ in pairs):
                    return [["id", "name"], *map(list, pairs)]
    raise InputError(f"{path} is no plain list of names. Give it one name a line, for the ids from 0.")


def _split_heading(rows: list[list[str]]) -> tuple[list[str], list[list[str]]]:
    """The heading, if there is one, and the rows below it. Whatever is above it is a title."""
    if all(len(row) == 1 for row in rows):
        rows = _split_at_spaces([row[0] for row in rows])
    width = len(rows[-1])
    table = list(dropwhile(lambda row: len(row) == 1 < width, rows))
    if any(map(_WHOLE_NUMBER.fullmatch, table[-1])) or any(map(_NAME_HEADING.fullmatch, table[0])):
        rows = table
    for position, row in enumerate(rows[: min(2, len(rows) - 1)]):
        has_no_numbers = not any(map(_WHOLE_NUMBER.fullmatch, row))
        above_numbers = position == 0 and any(map(_WHOLE_NUMBER.fullmatch, rows[-1])) and width > 1
        # Only a title of several words can stand above a heading: a single word is a class.
        may_head = position == 0 or (len(rows[0]) == 1 and " " in rows[0][0])
        if has_no_numbers and may_head and (above_numbers or any(map(_NAME_HEADING.fullmatch, row))):
            return row, rows[position + 1 :]
    return [], rows


def _split_at_spaces(lines: list[str]) -> list[list[str]]:
    """Parts the numbers from the names in "0 tall tree", but not in a list such as "object 1", "object 2"."""
    parts = (match.groups() for line in lines if (match := _NUMBERS_AROUND.fullmatch(line)))
    rows = [
        [*_WHOLE_NUMBER.findall(before), name, *_WHOLE_NUMBER.findall(after)] for before, name, after in parts
    ]
    words = [tuple(cell for cell in row if not _WHOLE_NUMBER.fullmatch(cell)) for row in rows]
    is_table = len({len(row) for row in rows[1:]}) == 1 and len(set(words)) == len(rows)
    # One word above names such as "cup 1" and "box 1" is a class, unless the id 0 is taken below it.
    is_headed = len(rows) > 2 and (" " in lines[0] or any("0" in row for row in rows))
    if is_table and len(rows[-1]) > 1 and (len(rows[0]) > 1 or is_headed):
        return rows
    return [[line] for line in lines]


def _headed(columns: list[int], heading: list[str], pattern: re.Pattern[str]) -> list[int]:
    return [at for at in columns if at < len(heading) and pattern.fullmatch(heading[at])]


def _rows(lines: list[str]) -> list[list[str]]:
    """The separator is the one that most lines have, since a name or a note may hold another."""
    lines = [line.strip() for line in lines]
    separator = max("\t;|,", key=lambda mark: sum(mark in line for line in lines))
    rows = csv.reader((line.rstrip(",;|") for line in lines), delimiter=separator, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in rows]
