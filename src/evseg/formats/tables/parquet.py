"""Parquet tables, read a batch of rows at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import Events
from evseg.core.recording import Recording
from evseg.core.runtime.extras import naming_extra
from evseg.core.streams import CHUNK_EVENTS, SequentialStream
from evseg.formats.source import Hints, Source, damaged, no_events
from evseg.formats.tables.guessing import SAMPLE_EVENTS, Schema, event_columns, infer_schema, names_annotation

with naming_extra():
    from arro3.core import Array, DataType
    from arro3.io import read_parquet


def read(path: Path, hints: Hints) -> Source:
    with _library_errors(path):
        stated = read_parquet(path).schema
        names, types = stated.names, stated.types
    if sets := {prefix[:-1] or "events": named for prefix, named in event_columns(names).items()}:
        headings, hints = sets[hints.choose(path, sets)], replace(hints, columns=None)
    elif len(headings := dict(enumerate(names))) < 4:
        raise InputError(f"{path} has only the columns {', '.join(names)}. Save x, y, t and p in it.")
    positions = tuple(headings)
    if (sample := next(_batches(path, positions, SAMPLE_EVENTS), None)) is None:
        raise no_events(path)
    unit = next(filter(None, (types[position].time_unit for position in positions)), None)
    schema = infer_schema(path, sample, list(headings.values()), hints, unit)
    events = SequentialStream(partial(_decode, path, positions, schema))
    unread = tuple(name for i, name in enumerate(names) if i not in positions and names_annotation(name))
    return schema.source(Recording(path, 0, 0, events, "Parquet", unread=unread))


def _batches(path: Path, positions: Sequence[int], rows: int) -> Iterator[list[np.ndarray]]:
    with _library_errors(path):
        for batch in read_parquet(path, batch_size=rows):
            yield [_numbers(path, batch.schema.names[i], batch.column(i)) for i in positions]


def _numbers(path: Path, name: str, column: Array) -> np.ndarray:
    column = column.cast(DataType.int64()) if column.type.time_unit else column
    if column.null_count or (values := np.array(column)).dtype.kind not in "biuf":
        raise InputError(f"{path}: column {name} has cells that hold no number. Correct them.")
    return values


def _decode(path: Path, positions: Sequence[int], schema: Schema) -> Iterator[Events]:
    first = 0
    for columns in _batches(path, positions, CHUNK_EVENTS):
        named = {name: columns[position] for name, position in schema.positions.items()}
        yield schema.conventions.events(path, named, first)
        first += len(columns[0])


@contextmanager
def _library_errors(path: Path) -> Iterator[None]:
    """arro3 raises plain Exception, and for some damage a Rust panic, which derives from BaseException."""
    try:
        yield
    except (InputError, KeyboardInterrupt, GeneratorExit, SystemExit):
        raise
    except BaseException as error:
        raise damaged(path, str(error)) from error
