"""What the containers of packets (AEDAT 4, ROS 1 bags and MCAP) have in common."""

import bz2
import struct
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import lz4.frame

from evseg.core.events import Events
from evseg.formats.source import warn_cut_short

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_CODECS = {"bz2": bz2.BZ2Decompressor, "lz4": lz4.frame.LZ4FrameDecompressor, "zstd": zstd.ZstdDecompressor}
MAX_PACKET_BYTES = 1 << 30
_STEP_BYTES = 1 << 22
_BATCH_EVENTS = 1 << 16


def read_exactly(file: BinaryIO, size: int) -> bytes:
    if not 0 <= size <= MAX_PACKET_BYTES:
        raise ValueError(f"a packet before byte {file.tell():,} claims to hold {size:,} bytes")
    if len(data := file.read(size)) < size:
        raise EOFError
    return data


def read_fields(file: BinaryIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack(layout, read_exactly(file, struct.calcsize(layout)))


def decompress(data: bytes, method: str) -> bytes:
    """Given a packet that is cut short, this returns as much as can be had."""
    if method in ("", "none"):
        return data
    if method not in _CODECS:
        raise ValueError(f"a packet names the unknown compression {method[:20]!r}")
    decompressor: Any = _CODECS[method]()
    try:
        pieces = [decompressor.decompress(data, _STEP_BYTES)]
        while not decompressor.eof and pieces[-1]:
            if len(pieces) * _STEP_BYTES > MAX_PACKET_BYTES:
                raise ValueError(f"a packet expands to over {MAX_PACKET_BYTES:,} bytes")
            pieces.append(decompressor.decompress(b"", _STEP_BYTES))
    except (OSError, RuntimeError, zstd.ZstdError) as error:
        raise ValueError(f"a packet does not decompress: {error}") from error
    return b"".join(pieces)


@contextmanager
def until_cut(path: Path) -> Iterator[None]:
    """Ends a walk through a file's packets, with a warning, where a crash ended the file."""
    try:
        yield
    except EOFError:
        warn_cut_short(path, f"at byte {path.stat().st_size:,}")


def batched(packets: Iterable[Events]) -> Iterator[Events]:
    """Joins small packets, so that later stages pay their overhead less often."""
    batch: list[Events] = []
    count = 0
    for packet in packets:
        batch.append(packet)
        if (count := count + len(packet)) >= _BATCH_EVENTS:
            yield Events.concatenate(batch)
            batch, count = [], 0
    yield Events.concatenate(batch)
