"""Finding events among the named arrays of a NumPy, MATLAB or HDF5 file."""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

import numpy as np

from evseg.core.errors import InputError
from evseg.core.recording import Recording
from evseg.formats.source import Hints, Source
from evseg.formats.tables.columns import Column, ColumnTable
from evseg.formats.tables.guessing import (
    MOST_COLUMNS,
    SAMPLE_EVENTS,
    event_columns,
    infer_schema,
    names_annotation,
    names_events,
    unit_name,
)

UNIT_KEYS = ("time_unit", "unit", "units")

Part = str | tuple[int, int] | None
"""A column of an array: a field's name, an axis and a position along it, or None for all of a flat one."""


@dataclass(frozen=True)
class Array:
    shape: tuple[int, ...]
    dtype: np.dtype
    column: Callable[[Part], Column]


def select(values: np.ndarray, part: Part) -> np.ndarray:
    if isinstance(part, tuple):
        return values[:, part[1]] if part[0] else values[part[1]]
    return values if part is None else values[part]


def read_arrays(
    path: Path, kind: str, arrays: Mapping[str, Array], metadata: Mapping[str, np.ndarray], hints: Hints
) -> Source:
    """Names in `arrays` are paths such as left/x. `metadata` holds small values, such as the width."""
    tables = _named_tables(arrays) or _unnamed_tables(arrays)
    if not tables:
        listed = ", ".join(f"{name} {array.shape}" for name, array in list(arrays.items())[:12]) or "nothing"
        raise InputError(
            f"{path} holds no events: it has {listed}. Save them as columns named x, y, t and p, "
            "or as one array with four columns."
        )
    table = hints.choose(path, tables)
    headings, columns = zip(*tables[table].items(), strict=True)
    if names_events(headings):
        hints = replace(hints, columns=None)  # Named arrays have no order for it to describe.
    metadata = {name.lower(): value for name, value in metadata.items()}
    unit = next((unit_name(as_text(metadata[key])) for key in UNIT_KEYS if key in metadata), None)
    schema = infer_schema(path, [column[:SAMPLE_EVENTS] for column in columns], headings, hints, unit)
    found = {name: columns[position] for name, position in schema.positions.items()}
    # A label for the whole recording is not a column.
    found = {
        name: column for name, column in found.items() if name in "xytp" or len(column) == len(found["t"])
    }
    conventions = schema.conventions
    if len(offset := _numbers(metadata.get("t_offset"))) == 1:
        conventions = replace(conventions, t_offset=int(conventions.microseconds(path, offset)[0]))
    events = ColumnTable(path, found, conventions)
    width, height = _stated_size(metadata, events)
    classes = tuple(map(str, np.ravel(metadata.get("classes", ()))))
    read = [headings[schema.positions[name]] for name in found]
    used = {f"{table}{joint}{heading}".lstrip("/") for heading in read for joint in "/_. "} | {"classes"}
    fields = arrays[table].dtype.names or () if table in arrays else ()
    unread = unread_arrays(arrays, {table, *used})
    unread += tuple(field for field in fields if field not in read and names_annotation(field))
    return schema.source(Recording(path, width, height, events, kind, classes, unread=unread))


def unread_arrays(arrays: Mapping[str, Array], used: Container[str]) -> tuple[str, ...]:
    """The others that look like labels, depth or images. A numbered series counts once."""
    names = (
        re.sub(r"\d+$", "*", name)
        for name, array in arrays.items()
        if name not in used and (len(array.shape) > 2 or (prod(array.shape) > 1 and names_annotation(name)))
    )
    return tuple(dict.fromkeys(names))


def _vectors(arrays: Mapping[str, Array]) -> dict[str, dict[str, tuple[Array, Part]]]:
    """The fields of each structured array, and the vectors in each group."""
    parts: dict[str, dict[str, tuple[Array, Part]]] = defaultdict(dict)
    for name, array in arrays.items():
        group, _, leaf = name.rpartition("/")
        if array.dtype.names and len(array.shape) == 1:
            parts[name] = {
                field: (array, field) for field in array.dtype.names if _is_number(array.dtype[field])
            }
        elif not _is_number(array.dtype):
            continue
        elif leaf.lower() == "xy" and array.shape[1:] == (2,):
            parts[group or "/"] |= {"x": (array, (1, 0)), "y": (array, (1, 1))}
        elif len(array.shape) == 1 or (len(array.shape) == 2 and 1 in array.shape):
            parts[group or "/"][leaf] = array, (array.shape.index(1), 0) if len(array.shape) == 2 else None
    return parts


def _named_tables(arrays: Mapping[str, Array]) -> dict[str, dict[str, Column]]:
    tables = {}
    for group, members in _vectors(arrays).items():
        vectors = list(members.values())
        for prefix, names in event_columns(list(members)).items():
            name = f"{group}/{prefix[:-1]}".strip("/") or "/"
            tables[name] = {heading: vectors[i][0].column(vectors[i][1]) for i, heading in names.items()}
    return tables


def _unnamed_tables(arrays: Mapping[str, Array]) -> dict[str, dict[str, Column]]:
    """Matrices with an event in each row or each column, and columns whose names say nothing."""
    tables = {}
    for name, array in arrays.items():
        axes = [axis for axis, length in enumerate(array.shape) if 4 <= length <= MOST_COLUMNS]
        if len(array.shape) == 2 and axes and _is_number(array.dtype):
            axis = min(reversed(axes), key=array.shape.__getitem__)
            tables[name] = {str(i): array.column((axis, i)) for i in range(array.shape[axis])}
    for group, members in _vectors(arrays).items():
        if len(members) >= 4 and all(re.fullmatch(r"(f|arr_)\d", name) for name in members):  # NumPy's own.
            tables[group] = {name: array.column(part) for name, (array, part) in members.items()}
    return {name: table for name, table in tables.items() if "event" in name.lower()} or tables


def _stated_size(metadata: Mapping[str, np.ndarray], events: ColumnTable) -> tuple[int, int]:
    """0 by 0 if the file states none."""
    sides = np.concatenate([_numbers(metadata.get("width")), _numbers(metadata.get("height"))])
    if "geometry" in metadata:  # Prophesee's, such as 1280x720.
        sides = np.array(re.findall(r"\d{1,9}", as_text(metadata["geometry"])), int)
    elif len(pair := _numbers(metadata.get("sensor_resolution"))) == 2:
        # Tools disagree on its order, so it counts only if the events fit it with the longer side across.
        start = events.rows(0, SAMPLE_EVENTS)
        if (start.x < pair.max()).all() and (start.y < pair.min()).all():
            sides = np.sort(pair)[::-1]
    return (int(sides[0]), int(sides[1])) if len(sides) == 2 else (0, 0)


def _is_number(dtype: np.dtype) -> bool:
    return dtype.kind in "biuf"


def _numbers(entry: np.ndarray | None) -> np.ndarray:
    return np.empty(0) if entry is None or not _is_number(entry.dtype) else entry[np.isfinite(entry)]


def as_text(entry: object) -> str:
    value = np.asarray(entry).item() if np.asarray(entry).size == 1 else ""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
