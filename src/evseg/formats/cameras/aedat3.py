"""libcaer's AEDAT 3.1, as in DVS Gesture: lines of "#" comments, then packets of one kind of event each."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import Events
from evseg.core.recording import Recording
from evseg.core.streams import SequentialStream
from evseg.formats.cameras.aedat2 import davis_size
from evseg.formats.packets import batched, read_exactly, read_fields, until_cut
from evseg.formats.source import Hints, Source, parsing, read_header

_END = b"#!END-HEADER\r\n"
_POLARITY_PACKET, _COMPRESSED = 1, 0x8000
_VALID = 1


def read(path: Path, hints: Hints) -> Source:
    header = read_header(path, rb"(?!%s)#[^\n]*\n" % re.escape(_END))
    sources = dict(re.findall(r"^#Source (\d{1,5}): *(\S+)", header.decode("latin-1"), re.MULTILINE))
    source = hints.choose(path, sources) if len(sources) > 1 else None
    size = davis_size((sources[source] if source else "".join(sources.values())).lower()) or (0, 0)
    offset = len(header) + len(_END)
    events = SequentialStream(partial(_decode, path, offset, int(source) if source else None))
    return Source(Recording(path, *size, events, format="AEDAT 3.1"))


def _decode(path: Path, offset: int, source: int | None) -> Iterator[Events]:
    return batched(_packets(path, offset, source))


def _packets(path: Path, offset: int, source: int | None) -> Iterator[Events]:
    with path.open("rb") as file, parsing(path), until_cut(path):
        file.seek(offset)
        while file.peek(1):
            kind, owner, size, overflows, capacity, count = read_fields(file, "<HhI4xIII4x")
            if kind & _COMPRESSED:
                raise InputError(f"{path} is compressed AEDAT 3.1. Save it again in the RAW format.")
            if not size:  # The zeros that a power cut leaves.
                raise EOFError
            data = read_exactly(file, size * capacity)
            if kind == _POLARITY_PACKET and source in (None, owner):
                rows = np.frombuffer(data, "<2u4", count)
                address, t = rows[rows[:, 0] & _VALID > 0].T
                t = t.astype(np.int64) + (overflows << 31)
                yield Events(address >> 17, address >> 2 & 0x7FFF, t, address & 2 > 0)
