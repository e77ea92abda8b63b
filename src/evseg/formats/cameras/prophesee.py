"""Prophesee's RAW and DAT files: lines of "% key value", then binary words."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import Events
from evseg.core.recording import Recording
from evseg.core.streams import EventStream, SequentialStream
from evseg.formats.cameras.evt import (
    EVT2_TIME_HIGH,
    Columns,
    Decoder,
    Evt2Decoder,
    Evt3Decoder,
    Evt21Decoder,
)
from evseg.formats.source import Hints, RollingClock, Source, damaged, read_header, read_words

_HEADER_LINE = rb"% [ -~][^\x00-\x08\n-\x1f]*\r?\n|% ?\r?\n(?=% )"
# By name, or by the number that the vendor's oldest headers give their camera.
_SENSORS = {
    "genx?320|#64$": (320, 320),
    "imx6[34]7|#5[24]$": (640, 512),
    "imx6[34]6|gen4|#(26|3[0129]|4[689]|5[038])$": (1280, 720),
    "gen3|#(2[13589]|3[345]|4[01])$": (640, 480),
    "gen1": (304, 240),
}
_SENSOR_FIELDS = {
    "sensor_name": "",
    "plugin_name": "",
    "system_id": "#",
    "sensor_generation": "gen",
    "generation": "gen",
}
_EVT2_KINDS = (0x0, 0x1, 0x8, 0xA, 0xE, 0xF)
_DAT_EVENT_KINDS = (0x00, 0x0C)


class DatDecoder(Decoder):
    word = np.dtype("<2u4")

    def __init__(self, version: int) -> None:
        self._x_bits, self._y_bits = (14, 14) if version >= 2 else (9, 8)
        self._clock = RollingClock(32)

    def most_events(self, words: np.ndarray) -> int:
        return len(words)

    def decode_into(self, words: np.ndarray, columns: Columns) -> int:
        times, addresses = np.ascontiguousarray(words.T)
        x, y, t, p = (column[: len(words)] for column in columns)
        x[:] = addresses & (1 << self._x_bits) - 1
        y[:] = addresses >> self._x_bits & (1 << self._y_bits) - 1
        p[:] = addresses >> self._x_bits + self._y_bits & 1
        t[:] = self._clock.extend(times)
        return len(words)


NewDecoder = Callable[[], Decoder]


@dataclass(frozen=True)
class _Words(EventStream):
    path: Path
    offset: int
    new_decoder: NewDecoder
    t_offset: int

    def chunks(self, start: int | None = None, end: int | None = None) -> Iterator[Events]:
        return SequentialStream(self._decode).chunks(start, end)

    def between(self, start: int | None = None, end: int | None = None) -> Events:
        if start is not None or end is not None:
            return super().between(start, end)
        decoder = self.new_decoder()
        words = self.path.stat().st_size // decoder.word.itemsize
        return self._shifted(decoder.decode_all(read_words(self.path, self.offset, decoder.word), words))

    def _decode(self) -> Iterator[Events]:
        decoder = self.new_decoder()
        return (self._shifted(decoder(words)) for words in read_words(self.path, self.offset, decoder.word))

    def _shifted(self, events: Events) -> Events:
        return replace(events, t=events.t + self.t_offset) if self.t_offset else events


def read(path: Path, hints: Hints) -> Source:
    fields, offset = _read_fields(path)
    if name := _encoding(path, fields, offset):
        new_decoder = _raw_decoder(path, name, fields, offset)
    else:
        name, new_decoder, offset = "DAT", _dat_decoder(path, fields, offset), offset + 2
    events = _Words(path, offset, new_decoder, _number(path, fields, "t_offset"))
    size, inferred = _sensor_size(path, fields)
    if inferred and hints.size:
        size, inferred = hints.size, ()
    return Source(Recording(path, *size, events, format=f"Prophesee {name}", inferred=inferred))


def _read_fields(path: Path) -> tuple[dict[str, str], int]:
    """The header in lower case, with the options of its `format` line as fields, and its length."""
    fields, length = {}, 0
    for line in read_header(path, _HEADER_LINE).splitlines(keepends=True):
        key, _, value = line[2:].decode("latin-1").lower().strip().partition(" ")
        fields[key], length = value.strip(), length + len(line)
        if key == "end":
            break
    fields["format"], *options = fields.get("format", "").replace(" ", "").split(";")
    return fields | dict(option.partition("=")[::2] for option in options), length


def _encoding(path: Path, fields: dict[str, str], offset: int) -> str | None:
    """None for a DAT file, whose header may repeat that of the RAW file it came from."""
    if "data" in fields or (path.suffix.lower() == ".dat" and "version" in fields):
        return None
    if stated := fields["format"] or ("evt" in fields and f"evt{fields['evt']}"):
        return stated.upper().removesuffix(".0").replace("21", "2.1")
    if "plugin_name" in fields or "system_id" in fields:
        # The oldest recordings name no encoding. Most of EVT3's kinds of word do not exist in EVT2.
        kinds = np.fromfile(path, Evt2Decoder.word, 1 << 16, offset=offset) >> 28
        return "EVT2" if np.isin(kinds, _EVT2_KINDS).sum() >= 0.99 * len(kinds) else "EVT3"
    return None


def _raw_decoder(path: Path, encoding: str, fields: dict[str, str], offset: int) -> NewDecoder:
    if encoding == "EVT2":
        return Evt2Decoder
    if encoding == "EVT3":
        return Evt3Decoder
    if encoding != "EVT2.1":
        raise InputError(
            f"{path} is a Prophesee RAW file in {encoding!r}; evseg reads EVT2, EVT2.1 and EVT3. "
            "Convert it with Metavision's `metavision_file_to_dat`."
        )
    if "endianness" in fields:
        return partial(Evt21Decoder, legacy=fields["endianness"] == "legacy")
    first, second = np.fromfile(path, Evt21Decoder.word, 1 << 16, offset=offset).reshape(-1, 2).T
    return partial(Evt21Decoder, legacy=_time_words(first, second) > _time_words(second, first))


def _time_words(heads: np.ndarray, masks: np.ndarray) -> tuple[int, bool]:
    """Evidence for this order of halves: how many words are TIME_HIGH, and whether the first is.

    One of time 0 is not counted, because an event in column 31 looks the same in the other order.
    """
    is_time = (heads >> 28 == EVT2_TIME_HIGH) & (masks == 0)
    return int(np.sum(is_time & (heads != EVT2_TIME_HIGH << 28))), bool(is_time[:1].any())


def _dat_decoder(path: Path, fields: dict[str, str], offset: int) -> NewDecoder:
    kind, size, *_ = *np.fromfile(path, np.uint8, 2, offset=offset), None, None
    if kind not in _DAT_EVENT_KINDS or size != DatDecoder.word.itemsize:
        raise InputError(
            f"{path} has a Prophesee header, but names no encoding and is not a DAT file of events. "
            "Use the camera's RAW file, or the DAT file whose name ends in _cd or _td."
        )
    return partial(DatDecoder, _number(path, fields, "version") or 2)


def _sensor_size(path: Path, fields: dict[str, str]) -> tuple[tuple[int, int], tuple[str, ...]]:
    if "geometry" in fields:
        fields = dict(zip(("width", "height"), fields["geometry"].split("x"), strict=False)) | fields
    if "width" in fields and "height" in fields:
        return (_number(path, fields, "width"), _number(path, fields, "height")), ()
    for key, prefix in _SENSOR_FIELDS.items():
        for pattern, size in _SENSORS.items():
            if re.search(pattern, prefix + fields.get(key, "")):
                return size, (f"The sensor size follows from the header's {key}, {fields[key]}.",)
    return (0, 0), ()


def _number(path: Path, fields: dict[str, str], key: str) -> int:
    if not re.fullmatch(r"\s*-?[0-9]{1,19}\s*", text := fields.get(key, "0")) or abs(int(text)) > 2**62:
        raise damaged(path, f"its header gives {text[:40]!r} as the {key}")
    return int(text)
