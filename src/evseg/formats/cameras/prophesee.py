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
from evseg.formats.cameras.evt import TIME_HIGH, Columns, Decoder, Evt2Decoder, Evt3Decoder, Evt21Decoder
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
_EVT3_KINDS = (0x0, 0x2, 0x3, 0x4, 0x5, 0x6, 0x7, 0x8, 0xA, 0xE, 0xF)
_SAMPLE_WORDS = 1 << 16
_DAT_EVENT_KINDS = (0x00, 0x0C)
NewDecoder = Callable[[], Decoder]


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


@dataclass(frozen=True)
class _Words(EventStream):
    path: Path
    offset: int
    new_decoder: NewDecoder
    t_offset: int

    def chunks(self, start: int | None = None, end: int | None = None) -> Iterator[Events]:
        decoder = self.new_decoder()
        chunks = (self._shifted(decoder(words)) for words in read_words(self.path, self.offset, decoder.word))
        return SequentialStream(lambda: chunks).chunks(start, end)

    def between(self, start: int | None = None, end: int | None = None) -> Events:
        if start is not None or end is not None:
            return super().between(start, end)
        decoder = self.new_decoder()
        words = self.path.stat().st_size // decoder.word.itemsize
        return self._shifted(decoder.decode_all(read_words(self.path, self.offset, decoder.word), words))

    def _shifted(self, events: Events) -> Events:
        return replace(events, t=events.t + self.t_offset) if self.t_offset else events


def read(path: Path, hints: Hints) -> Source:
    fields, offset = _read_fields(path)
    t_offset = _number(path, fields, "t_offset")
    if name := _encoding(path, fields, offset, hints):
        new_decoder = _raw_decoder(path, name, fields, offset)
        if hints.clock == "metavision":
            t_offset = -_metavision_shift(path, offset, name, new_decoder)
    else:
        name, new_decoder, offset = "DAT", _dat_decoder(path, fields, offset), offset + 2
    events = _Words(path, offset, new_decoder, t_offset)
    size, inferred = sensor_size(path, fields)
    if inferred and hints.size:
        size, inferred = hints.size, ()
    return Source(Recording(path, *size, events, format=f"Prophesee {name}", inferred=inferred))


def is_headerless(path: Path) -> bool:
    return path.suffix.lower() in (".raw", ".bin") and _guess_encoding(path, 0) is not None


def _metavision_shift(path: Path, offset: int, encoding: str, new_decoder: NewDecoder) -> int:
    """What OpenEB's decoders subtract: the first TIME_HIGH, and in EVT3 the one before that."""
    decoder = new_decoder()
    for words in read_words(path, offset, decoder.word):
        if len(highs := decoder.time_highs(words)):
            return max(0, int(highs[0]) - 1) << 12 if encoding == "EVT3" else int(highs[0]) << 6
    return 0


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


def _encoding(path: Path, fields: dict[str, str], offset: int, hints: Hints) -> str | None:
    """None for a DAT file, whose header may repeat that of the RAW file it came from."""
    if "data" in fields or (path.suffix.lower() == ".dat" and "version" in fields):
        return None
    if stated := fields["format"] or ("evt" in fields and f"evt{fields['evt']}") or hints.raw_encoding:
        return stated.upper().removesuffix(".0").replace("21", "2.1")
    return None if "version" in fields else _guess_encoding(path, offset)


def _guess_encoding(path: Path, offset: int) -> str | None:
    """The oldest recordings name none, and embedded boards write no header.

    Under the right encoding the words are of known kinds, and the clock runs forwards.
    """
    for name, decoder, known in (
        ("EVT2.1", Evt21Decoder(legacy=False), _EVT2_KINDS),
        ("EVT2.1", Evt21Decoder(legacy=True), _EVT2_KINDS),
        ("EVT2", Evt2Decoder(), _EVT2_KINDS),
        ("EVT3", Evt3Decoder(), _EVT3_KINDS),
    ):
        words = np.fromfile(path, decoder.word, _SAMPLE_WORDS, offset=offset)
        kinds, highs = decoder.kinds(words), decoder.time_highs(words)
        times = np.count_nonzero(kinds == TIME_HIGH)
        faults = times - len(highs) + np.count_nonzero(highs[1:] < highs[:-1])
        if faults < 0.1 * times + (len(highs) > 1) and np.isin(kinds, known).mean() >= 0.99:
            return name
    return None


def _raw_decoder(path: Path, encoding: str, fields: dict[str, str], offset: int) -> NewDecoder:
    if encoding == "EVT2":
        return Evt2Decoder
    if encoding == "EVT3":
        return Evt3Decoder
    if encoding != "EVT2.1":
        raise InputError(
            f"{path} is a Prophesee RAW file in {encoding!r}; evseg reads EVT2, EVT2.1 and EVT3. "
            "Record in one of those. If it holds events, Metavision's `metavision_file_to_dat` converts it."
        )
    if "endianness" in fields:
        return partial(Evt21Decoder, legacy=fields["endianness"] == "legacy")
    words = np.fromfile(path, Evt21Decoder.word, _SAMPLE_WORDS, offset=offset).reshape(-1, 2)
    return partial(Evt21Decoder, legacy=_time_words(words, legacy=True) > _time_words(words, legacy=False))


def _time_words(words: np.ndarray, legacy: bool) -> tuple[int, int]:
    """Evidence for this order of halves: how many words are TIME_HIGH, and whether the first is.

    One of time 0 is not counted, because an event in column 31 looks the same in the other order.
    """
    decoder = Evt21Decoder(legacy)
    return int(np.count_nonzero(decoder.time_highs(words))), len(decoder.time_highs(words[:1]))


def _dat_decoder(path: Path, fields: dict[str, str], offset: int) -> NewDecoder:
    kind, size, *_ = *np.fromfile(path, np.uint8, 2, offset=offset), None, None
    if kind not in _DAT_EVENT_KINDS or size != DatDecoder.word.itemsize:
        raise InputError(
            f"{path} has a Prophesee header, but names no encoding and is not a DAT file of events. "
            "If it is RAW, give its --raw-encoding. Of DAT files, use the one whose name ends in _cd or _td."
        )
    return partial(DatDecoder, _number(path, fields, "version") or 2)


def sensor_size(path: Path, fields: dict[str, str]) -> tuple[tuple[int, int], tuple[str, ...]]:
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
