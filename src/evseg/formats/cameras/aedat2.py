"""jAER's AEDAT 2.0: lines of "#" comments, then big-endian pairs of an address and a time.

jAER mirrors the stored column and counts rows from the bottom, so both are reversed here.
"""

import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import Events
from evseg.core.recording import Recording
from evseg.core.streams import SequentialStream
from evseg.formats.source import Hints, RollingClock, Source, read_header, read_words

# A preference may run over several lines, so any text counts if another comment follows it.
_HEADER_LINE = rb"#[^\x00-\x08\n\x0e-\x1f]+\n|#?[^\x00-\x08\x0e-\x1f#]*\n(?=#)"
_WORD = np.dtype(">2u4")
_DVS128 = (128, 128)
_DAVIS = {"128": (128, 128), "208": (208, 192), "240": (240, 180), "346": (346, 260), "640": (640, 480)}
_DAVIS_FRAME_IMU_OR_TRIGGER = 1 << 31 | 1 << 10
_DVS128_TRIGGER = 1 << 15


def read(path: Path, hints: Hints) -> Source:
    header = read_header(path, _HEADER_LINE)
    named = re.search(rb"AEChip: *(\S+)", header)
    chip = named[1].decode("latin-1").lower() if named else ""
    model = re.search(rf"(?:davi|dvs)\D*({'|'.join(_DAVIS)})", chip.rpartition(".")[2])
    inferred = ambiguities = tuple[str, ...]()
    if re.search("dvs128|tmpdiff128", chip):
        davis, size = False, _DVS128
    elif model or "sbret" in chip:
        davis, size = True, _DAVIS[model[1] if model else "240"]
    elif chip and not hints.size:
        raise InputError(
            f"{path} was recorded with {chip!r}; evseg reads the DAVIS cameras and the DVS128. "
            "If its addresses are laid out as theirs, give its size with --size."
        )
    else:
        davis, size, reached = _guess_camera(path, len(header))
        inferred = (f"The header names no camera; the addresses fit a {size[0]}×{size[1]} sensor.",)
        if not (reached or hints.size):
            ambiguities = ("Turning the image upright needs the sensor's size. Give it with --size.",)
    width, height = hints.size or size
    events = SequentialStream(partial(_decode, path, len(header), davis, width, height))
    return Source(Recording(path, width, height, events, format="AEDAT 2", inferred=inferred), ambiguities)


def _guess_camera(path: Path, offset: int) -> tuple[bool, tuple[int, int], bool]:
    """Whether it is a DAVIS, its size, and whether its events come near enough to the edges to be sure."""
    blocks = [words[:, 0] for words in islice(read_words(path, offset, _WORD), 16)]
    addresses = np.concatenate([np.empty(0, np.uint32), *blocks])
    if (addresses < 1 << 16).all():
        return False, _DVS128, True
    x, y, _ = _davis_fields(addresses[addresses & _DAVIS_FRAME_IMU_OR_TRIGGER == 0])
    right, top = x.max(initial=0), y.max(initial=0)
    size = next(((w, h) for w, h in _DAVIS.values() if right < w and top < h), _DAVIS["640"])
    return True, size, bool(right > 0.9 * size[0] and top > 0.9 * size[1])


def _decode(path: Path, offset: int, davis: bool, width: int, height: int) -> Iterator[Events]:
    clock = RollingClock(32)
    for words in read_words(path, offset, _WORD):
        addresses, times = words.T.astype(np.uint32, order="C")
        kept = addresses & (_DAVIS_FRAME_IMU_OR_TRIGGER if davis else _DVS128_TRIGGER) == 0
        x, y, p = (_davis_fields if davis else _dvs128_fields)(addresses[kept])
        # An address beyond the sensor wraps far outside it, where the checks find it.
        x, y = (width - 1 - x).astype(np.uint16), (height - 1 - y).astype(np.uint16)
        yield Events(x, y, clock.extend(times[kept]), p)


def _davis_fields(address: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return address >> 12 & 0x3FF, address >> 22 & 0x1FF, address >> 11 & 1


def _dvs128_fields(address: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return address >> 1 & 0x7F, address >> 8 & 0x7F, ~address & 1
