"""iniVation's AEDAT 4: a header that lists streams, then compressed FlatBuffers packets.

The `aedat` package is the tests' oracle. It is not used here because it cannot seek to a frame,
and panics on some damaged files.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import Events
from evseg.core.recording import Recording, Timeline
from evseg.core.streams import SequentialStream
from evseg.formats.images.files import LazyImages
from evseg.formats.packets import batched, decompress, read_exactly, read_fields, until_cut
from evseg.formats.source import Hints, Source, parsing

SIGNATURE = b"#!AER-DAT4.0\r\n"
_COMPRESSIONS = {0: "none", 1: "lz4", 2: "lz4", 3: "zstd", 4: "zstd"}
_EVENT = np.dtype({"names": ["t", "x", "y", "p"], "formats": ["<i8", "<u2", "<u2", "u1"], "itemsize": 16})
_SAMPLE_TYPES = ("u1", "i1", "<u2", "<i2", "<i4", "<f4", "<f8", "<f2")  # By OpenCV's code for a depth.
_FRAME_TIME, _FRAME_FORMAT, _FRAME_WIDTH, _FRAME_PIXELS = 0, 5, 6, 10


class _FlatBuffer:
    """The root table of a FlatBuffer that starts with its size. Fields are numbered as in the schema."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._start = 4 + self._read("<I", 4)
        self._slots = self._start - self._read("<i", self._start)

    def number(self, field: int, layout: str, default: int = 0) -> int:
        position = self._position(field)
        return default if position is None else self._read(layout, position)

    def vector(self, field: int, item: np.dtype) -> np.ndarray:
        if (position := self._position(field)) is None:
            return np.empty(0, item)
        position += self._read("<I", position)
        return np.frombuffer(self._data, item, self._read("<I", position), position + 4)

    def _position(self, field: int) -> int | None:
        slot = 4 + 2 * field
        offset = self._read("<H", self._slots + slot) if slot < self._read("<H", self._slots) else 0
        return self._start + offset if offset else None

    def _read(self, layout: str, position: int) -> int:
        return struct.unpack_from(layout, self._data, position)[0]


@dataclass(frozen=True)
class _Packets:
    """`end` is where the closing index starts. A recorder that crashed left it at -1."""

    path: Path
    compression: str
    start: int
    end: int

    def of_stream(self, stream: int, start: int | None = None) -> Iterator[tuple[int, _FlatBuffer]]:
        """Each packet's position and content."""
        with self.path.open("rb") as file, parsing(self.path), until_cut(self.path):
            end = self.end if self.end >= 0 else self.path.stat().st_size
            position = start or self.start
            while position < end:
                file.seek(position)
                owner, size = read_fields(file, "<iI")
                if not size:  # The zeros that a power cut leaves.
                    raise EOFError
                if owner == stream:
                    yield position, _FlatBuffer(decompress(read_exactly(file, size), self.compression))
                position += 8 + size
            if position > end:
                raise EOFError


def _read_frame(packets: _Packets, stream: int, size: tuple[int, int], position: int) -> np.ndarray:
    _, frame = next(packets.of_stream(stream, position))
    with parsing(packets.path):
        width, height, x, y = (frame.number(field, "<h") for field in range(_FRAME_WIDTH, _FRAME_PIXELS))
        sample = _SAMPLE_TYPES[frame.number(_FRAME_FORMAT, "<b") & 7]
        pixels = _eight_bit(frame.vector(_FRAME_PIXELS, np.dtype(np.uint8)).view(sample))
        pixels = pixels.reshape(height, width, -1)
        pixels = pixels[..., 0] if pixels.shape[2] < 3 else pixels[..., 2::-1]
        image = np.zeros(size[::-1] + pixels.shape[2:], np.uint8)
        image[y : y + height, x : x + width] = pixels
    return image


def _eight_bit(samples: np.ndarray) -> np.ndarray:
    """Integers span their type. Floats span 0 to 1, as OpenCV shows them, unless they reach well past 1."""
    if samples.dtype.kind == "f":
        samples = np.nan_to_num(samples.astype(np.float32))
        return np.rint(samples.clip(0, 255) if samples.max(initial=0) > 2 else 255 * samples.clip(0, 1))
    return samples.clip(0, None) >> max(0, np.iinfo(samples.dtype).max.bit_length() - 8)


def read(path: Path, hints: Hints) -> Source:
    with path.open("rb") as file, parsing(path):
        file.seek(len(SIGNATURE))
        prefix = read_exactly(file, 4)
        header = _FlatBuffer(prefix + read_exactly(file, int.from_bytes(prefix, "little")))
        compression = _COMPRESSIONS[header.number(0, "<i")]
        packets = _Packets(path, compression, file.tell(), header.number(1, "<q", -1))
        streams = _streams(header.vector(2, np.dtype(np.uint8)).tobytes())
        camera = _choose_camera(path, streams, hints)
        aps = _frame_stream(streams, camera)
        frames = _read_frames(packets, aps) if aps else None
    events = SequentialStream(partial(_decode, packets, camera.id))
    unread = tuple(f"the stream {one.name or one.kind}" for one in streams if one not in (camera, aps))
    return Source(Recording(path, *camera.size, events, format="AEDAT 4", frames=frames, unread=unread))


class _StreamInfo(NamedTuple):
    id: int
    kind: str
    name: str
    source: str
    size: tuple[int, int]


def _streams(description: bytes) -> list[_StreamInfo]:
    streams = []
    for node in ElementTree.fromstring(description).iterfind("node[@name='outInfo']/node"):
        metadata = {attribute.get("key"): attribute.text or "" for attribute in node.iter("attr")}
        names = (metadata.get(key, "") for key in ("typeIdentifier", "originalOutputName", "source"))
        size = int(metadata.get("sizeX", 0)), int(metadata.get("sizeY", 0))
        streams.append(_StreamInfo._make((int(node.attrib["name"]), *names, size)))
    return streams


def _choose_camera(path: Path, streams: list[_StreamInfo], hints: Hints) -> _StreamInfo:
    """By its output's name, else its camera's, else its number: the first that tells them all apart."""
    if not (cameras := [stream for stream in streams if stream.kind == "EVTS"]):
        raise InputError(f"{path} has no stream of events. Record it again with the events output on.")
    namings = [{str(getattr(stream, key)): stream for stream in cameras} for key in ("name", "source", "id")]
    named = max(namings, key=len)
    return named[hints.choose(path, named)]


def _frame_stream(streams: list[_StreamInfo], camera: _StreamInfo) -> _StreamInfo | None:
    alone = sum(stream.kind == "EVTS" for stream in streams) == 1
    frames = [stream for stream in streams if stream.kind == "FRME" and stream.size == camera.size]
    # The camera's own output is named "frames". Others, such as accumulated events, are computed.
    own = (stream for stream in frames if alone or stream.source == camera.source)
    return min(own, key=lambda stream: stream.name != "frames", default=None)


def _read_frames(packets: _Packets, stream: _StreamInfo) -> Timeline | None:
    found = sorted((frame.number(_FRAME_TIME, "<q"), at) for at, frame in packets.of_stream(stream.id))
    if not found:
        return None
    times, positions = zip(*found, strict=True)
    return Timeline(
        np.array(times), LazyImages(positions, partial(_read_frame, packets, stream.id, stream.size))
    )


def _decode(packets: _Packets, stream: int) -> Iterator[Events]:
    with parsing(packets.path):
        rows = (packet.vector(0, _EVENT) for _, packet in packets.of_stream(stream))
        yield from batched(Events(row["x"], row["y"], row["t"], row["p"] > 0) for row in rows)
