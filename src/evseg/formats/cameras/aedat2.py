"""jAER's AEDAT 2.0: lines of "#" comments, then big-endian pairs of an address and a time.

jAER counts rows from the bottom, and mirrors the column of an event but not that of a frame's sample.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import Events
from evseg.core.recording import Recording, Timeline
from evseg.core.streams import SequentialStream
from evseg.formats.images.files import LazyImages
from evseg.formats.source import Hints, RollingClock, Source, read_header, read_words

Size = tuple[int, int]


class _AddressLayout(NamedTuple):
    """Where a family of chips puts an event in an address. Each field is a shift and a number of bits."""

    x: tuple[int, int]
    y: tuple[int, int]
    p: tuple[int, int]
    other: int
    """These bits mark a word that is no event, such as a frame's sample or a trigger."""
    sizes: tuple[Size, ...]
    on: int = 1

    def fields(self, addresses: np.ndarray) -> tuple[np.ndarray, ...]:
        fields = self.x, self.y, self.p
        return tuple((addresses >> shift).astype(np.uint16) & (1 << bits) - 1 for shift, bits in fields)

    @property
    def unused(self) -> int:
        return 0xFFFFFFFF & ~sum((1 << bits) - 1 << shift for shift, bits in (self.x, self.y, self.p))


_MODELS = {"128": (128, 128), "208": (208, 192), "240": (240, 180), "346": (346, 260), "640": (640, 480)}
_DAVIS = _AddressLayout((12, 10), (22, 9), (11, 1), 1 << 31 | 1 << 10, tuple(_MODELS.values()))
_DVS128 = _AddressLayout((1, 7), (8, 7), (0, 1), 1 << 15, ((128, 128),), on=0)
_DVS640 = _AddressLayout((1, 10), (11, 10), (0, 1), 0, ((640, 480),))
_DVS1280 = _AddressLayout((1, 11), (12, 10), (0, 1), 0, ((1280, 720),))
_CHIPS = {"dvs1280": _DVS1280, "dvs640": _DVS640, "dvs128|tmpdiff128": _DVS128}

# A preference may run over several lines, so any text counts if another comment follows it.
_HEADER_LINE = rb"#[^\x00-\x08\n\x0e-\x1f]+\n|#?[^\x00-\x08\x0e-\x1f#]*\n(?=#)"
_WORD = np.dtype(">2u4")
_READOUT_BITS, _RESET_READ, _SIGNAL_READ = 1 << 31 | 3 << 10, 1 << 31, 1 << 31 | 1 << 10
_ADC_MAX = 1023


def read(path: Path, hints: Hints) -> Source:
    header = read_header(path, _HEADER_LINE)
    named = re.search(rb"AEChip: *(\S+)", header)
    chip = named[1].decode("latin-1").lower() if named else ""
    layout = next((layout for pattern, layout in _CHIPS.items() if re.search(pattern, chip)), _DAVIS)
    size = davis_size(chip) if layout is _DAVIS else layout.sizes[0]
    inferred = ambiguities = tuple[str, ...]()
    if size is None or not _uses(layout, _first_addresses(path, len(header), blocks=1)):
        layout, size, reached = _guess_camera(path, _first_addresses(path, len(header), blocks=16), hints)
        inferred = (f"The header names no camera that fits; the addresses fit a {size[0]}×{size[1]} sensor.",)
        if not hints.size and (chip or not reached):
            ambiguities = ("Turning the image upright needs the sensor's size. Give it with --size.",)
    size = hints.size or size
    events = SequentialStream(partial(_decode, path, len(header), layout, size))
    frames = _index_frames(path, len(header), size) if layout is _DAVIS else None
    return Source(Recording(path, *size, events, "AEDAT 2", frames=frames, inferred=inferred), ambiguities)


def davis_size(chip: str) -> Size | None:
    model = re.search(rf"(?:davi|dvs)\D*({'|'.join(_MODELS)})(?!\d)", chip.rpartition(".")[2])
    return _MODELS[model[1]] if model else _MODELS["240"] if "sbret" in chip else None


def _first_addresses(path: Path, offset: int, blocks: int) -> np.ndarray:
    first = islice(read_words(path, offset, _WORD), blocks)
    return np.concatenate([np.empty(0, np.uint32), *(words[:, 0] for words in first)])


def _uses(layout: _AddressLayout, addresses: np.ndarray) -> bool:
    """Whether most events leave the layout's unused bits clear."""
    events = addresses[addresses & layout.other == 0]
    return 10 * int(np.count_nonzero(events & layout.unused)) <= len(events)


def _guess_camera(path: Path, addresses: np.ndarray, hints: Hints) -> tuple[_AddressLayout, Size, bool]:
    """The first layout and size that hold the events, and whether those come near enough to its edges."""
    for layout in (_DVS128, _DAVIS, _DVS640, _DVS1280):
        x, y, _ = layout.fields(addresses[addresses & layout.other == 0])
        right, top = (np.quantile(v, 0.999, method="lower") if len(v) else 0 for v in (x, y))
        if layout is _DAVIS and hints.size:
            sizes = [hints.size]  # Other makers' chips borrow this layout.
        else:
            sizes = [size for size in layout.sizes if hints.size in (None, size)]
        for width, height in sizes if _uses(layout, addresses) else ():
            if right < width and top < height:
                reached = layout is _DVS128 or (right > 0.9 * width and top > 0.9 * height)
                return layout, (width, height), bool(reached)
    raise InputError(
        f"{path}: its addresses fit no DAVIS, DVS128, DVS640 or DVS1280x720SD"
        + (" of that size. Check --size." if hints.size else ". Export its events from jAER as text.")
    )


def _decode(path: Path, offset: int, layout: _AddressLayout, size: Size) -> Iterator[Events]:
    clock = RollingClock(32)
    for words in read_words(path, offset, _WORD):
        addresses, times = words.T.astype(np.uint32, order="C")
        if not (kept := addresses & layout.other == 0).all():
            addresses, times = addresses[kept], times[kept]
        x, y, p = layout.fields(addresses)
        # An address beyond the sensor wraps far outside it, where the checks find it.
        yield Events(size[0] - 1 - x, size[1] - 1 - y, clock.extend(times), p == layout.on)


@dataclass
class _Readout:
    """One frame's stretch of the file, in words. Each pixel is read after its reset, and after exposure."""

    first: int
    last: int = 0
    resets: int = 0
    signals: int = 0
    t: int = 0


def _read_frame(path: Path, offset: int, size: Size, readout: _Readout) -> np.ndarray:
    start = offset + readout.first * _WORD.itemsize
    words = np.fromfile(path, _WORD, readout.last - readout.first, offset=start)
    levels = np.zeros((2, *size[::-1]), np.int16)
    for level, kind in zip(levels, (_RESET_READ, _SIGNAL_READ), strict=True):
        samples = words[words[:, 0] & _READOUT_BITS == kind, 0]
        x, y, _ = _DAVIS.fields(samples)
        inside = (x < size[0]) & (y < size[1])
        level[y[inside], x[inside]] = samples[inside] & _ADC_MAX
    return ((levels[0] - levels[1]).clip(0, None)[::-1] >> 2).astype(np.uint8)


def _index_frames(path: Path, offset: int, size: Size) -> Timeline | None:
    """Only whole frames count. Each is stamped when its exposure ends."""
    readouts = _find_readouts(path, offset)
    pixels = max((readout.resets for readout in readouts), default=0)
    whole = sorted((r for r in readouts if r.resets == r.signals == pixels > 1), key=lambda r: r.t)
    if not whole:
        return None
    return Timeline(
        np.array([r.t for r in whole]), LazyImages(whole, partial(_read_frame, path, offset, size))
    )


def _find_readouts(path: Path, offset: int) -> list[_Readout]:
    readouts, clock, position, previous = [_Readout(0)], RollingClock(32), 0, (-2, -2)
    for words in read_words(path, offset, _WORD):
        addresses = words[:, 0].astype(np.uint32)
        kinds = addresses & _READOUT_BITS
        resets, signals = np.flatnonzero(kinds == _RESET_READ), np.flatnonzero(kinds == _SIGNAL_READ)
        times = clock.extend(words[np.append(0, signals), 1])[1:]
        # A scan moves on by one row or one column. Where both jump, it has started again.
        x, y, _ = _DAVIS.fields(addresses[resets])
        x, y = np.append(previous[0], x), np.append(previous[1], y)
        starts = resets[(np.abs(np.diff(x)) > 1) & (np.abs(np.diff(y)) > 1)]
        for part, (start, stop) in enumerate(pairwise([0, *starts.tolist(), len(words)])):
            if part:
                readouts.append(_Readout(position + start))
            readout, (low, high) = readouts[-1], np.searchsorted(signals, [start, stop]).tolist()
            readout.resets += int(np.ptp(np.searchsorted(resets, [start, stop])))
            if low < high:
                readout.t = readout.t if readout.signals else int(times[low])
                readout.signals += high - low
                readout.last = position + int(signals[high - 1]) + 1
        position, previous = position + len(words), (x[-1], y[-1])
    return readouts
