"""A batch of events, held as columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evseg.core.errors import InputError

UNKNOWN = 255
"""The label of an event or pixel whose class is not known."""

COLUMN_TYPES: dict[str, type[np.generic]] = {
    "x": np.uint16,
    "y": np.uint16,
    "t": np.int64,
    "p": np.uint8,
    "label": np.uint8,
    "instance": np.uint16,
    "depth": np.float32,
}


@dataclass(frozen=True, eq=False)
class Events:
    """Events in time order. Columns of other types are converted, provided that no value changes.

    `t` is in microseconds. `p` is 1 for ON and 0 for OFF, and may be given as ±1 or as booleans.
    Where known, `label` is a class id, `instance` an object id (0 is none), `depth` metres (0 is unknown).
    """

    x: np.ndarray
    y: np.ndarray
    t: np.ndarray
    p: np.ndarray
    label: np.ndarray | None = None
    instance: np.ndarray | None = None
    depth: np.ndarray | None = None

    def __post_init__(self) -> None:
        for name, values in self.columns().items():
            column = _as_column(name, np.asarray(values))
            if column.ndim != 1 or column.shape != np.shape(self.x):
                raise InputError(f"Event columns must be flat and equally long; {name} is {column.shape}.")
            object.__setattr__(self, name, column)

    @classmethod
    def empty(cls) -> Events:
        return cls(*(np.empty(0, COLUMN_TYPES[name]) for name in "xytp"))

    @classmethod
    def concatenate(cls, parts: Sequence[Events]) -> Events:
        filled = [part for part in parts if len(part)] or list(parts[:1]) or [cls.empty()]
        if len(filled) == 1:
            return filled[0]
        columns = [part.columns() for part in filled]
        shared = [name for name in columns[0] if all(name in part for part in columns)]
        return cls(**{name: np.concatenate([part[name] for part in columns]) for name in shared})

    def columns(self) -> dict[str, np.ndarray]:
        """The columns that are present, by name."""
        return {name: values for name in COLUMN_TYPES if (values := getattr(self, name)) is not None}

    def between(self, start: int | None, end: int | None) -> Events:
        """The events with start <= t < end. None leaves that side open."""
        first = 0 if start is None else np.searchsorted(self.t, start)
        last = len(self) if end is None else np.searchsorted(self.t, end)
        return self[first:last]

    def __len__(self) -> int:
        return len(self.t)

    def __getitem__(self, index: slice | np.ndarray) -> Events:
        if isinstance(index, slice) and index.step is None:  # A view needs no second check of its values.
            view = object.__new__(Events)
            vars(view).update({name: values[index] for name, values in self.columns().items()})
            return view
        return Events(**{name: values[index] for name, values in self.columns().items()})


def _as_polarity(values: np.ndarray) -> np.ndarray:
    if values.dtype == bool:
        return (values.view(np.uint8) > 0).view(np.uint8)
    if values.dtype == np.uint8 and values.max(initial=0) <= 1:
        return values
    on = values == 1
    if not (valid := on | (values == 0) | (values == -1)).all():
        raise InputError(
            f"Event column p holds {values[~valid][0]}, but takes 1 for ON and 0 or -1 for OFF. "
            "Give booleans, such as `p == 1`, that are true for ON."
        )
    return on.view(np.uint8)


def _as_column(name: str, values: np.ndarray) -> np.ndarray:
    dtype = COLUMN_TYPES[name]
    if name == "p":
        values = _as_polarity(values)
    if values.dtype == dtype or name == "depth":
        return np.asarray(values, dtype, order="C")
    with np.errstate(invalid="ignore"):
        column = values.astype(dtype, order="C")
    if (changed := column != values).any():
        raise InputError(
            f"Event column {name} holds {values[changed][0]}, but takes whole numbers that fit "
            f"{dtype.__name__}." + (" Give times in microseconds." if name == "t" else "")
        )
    return column
