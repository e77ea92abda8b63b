"""The event messages of ROS: dvs_msgs' EventArray, and event_camera_msgs' EventPacket in its encodings."""

from __future__ import annotations

import struct
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numba import int64
from numba.cpython.unsafe.numbers import trailing_zeros

from evseg.core.errors import InputError
from evseg.core.events import Events
from evseg.core.runtime.jit import njit
from evseg.formats.cameras.evt import Columns, Decoder, Evt3Decoder
from evseg.formats.source import RollingClock

_PACKET_TYPES = {"event_camera_msgs/msg/EventPacket", "event_array_msgs/msg/EventArray"}
_ARRAY_PACKAGES = ("dvs_msgs", "prophesee_event_msgs", "dv_ros_msgs", "dv_ros2_msgs")
EVENT_TYPES = _PACKET_TYPES | {f"{package}/msg/EventArray" for package in _ARRAY_PACKAGES}

_ROS1_EVENT = np.dtype([("x", "<u2"), ("y", "<u2"), ("s", "<u4"), ("ns", "<u4"), ("p", "u1")])
_CDR_EVENT = np.dtype([*_ROS1_EVENT.descr[:2], ("gap", "V2"), *_ROS1_EVENT.descr[2:], ("end", "V1")])
_MONO_EVENT = np.dtype([("ns", "<u4"), ("x", "<u2"), ("py", "<u2")])
_HALF_US_IN_NS = 500  # Rounds times to the nearest µs.
_TIME_HIGH, _TIME_LOW, _ADDR_X, _ADDR_Y, _VECT_BASE_Y, _VECT_8 = range(6)  # libcaer_cmp's kinds of word


class _Cursor:
    """Reads a message's fields in turn. ROS 2 (CDR) pads each number to a multiple of its size."""

    def __init__(self, data: bytes, is_ros1: bool) -> None:
        if not is_ros1 and data[:2] != b"\0\1":
            raise ValueError("a message is not little-endian CDR")
        self._data, self._position, self._padded = memoryview(data)[4:], 0, not is_ros1

    def number(self, code: str) -> int:
        size = struct.calcsize(code)
        self._position += size + (-self._position % size if self._padded else 0)
        return struct.unpack_from(f"<{code}", self._data, self._position - size)[0]

    def sized(self) -> memoryview:
        size = self.number("I")
        self._position += size
        if self._position > len(self._data):
            raise ValueError("a message is shorter than it claims")
        return self._data[self._position - size : self._position]

    def rest(self) -> memoryview:
        return self._data[self._position :]


@dataclass(frozen=True)
class EventMessage:
    stamp_ns: int
    frame_id: str
    width: int
    height: int
    encoding: str
    time_base_ns: int
    payload: np.ndarray

    @classmethod
    def parse(cls, data: bytes, kind: str, is_ros1: bool) -> EventMessage:
        cursor = _Cursor(data, is_ros1)  # It skips four bytes: a sequence number, or CDR's preamble.
        stamp_ns = cursor.number("I") * 10**9 + cursor.number("I")
        header = stamp_ns, bytes(cursor.sized()).rstrip(b"\0").decode(errors="replace")
        height, width = cursor.number("I"), cursor.number("I")
        if kind not in _PACKET_TYPES:
            count = cursor.number("I")
            return cls(*header, width, height, "dvs_msgs", 0, _event_array(cursor.rest(), count, is_ros1))
        _sequence, time_base_ns = cursor.number("Q"), cursor.number("q")
        encoding = bytes(cursor.sized()).rstrip(b"\0").decode()
        if cursor.number("B"):
            raise ValueError("a packet says that it is big-endian")
        return cls(*header, width, height, encoding, time_base_ns, np.frombuffer(cursor.sized(), np.uint8))


def _event_array(data: memoryview, count: int, is_ros1: bool) -> np.ndarray:
    if is_ros1:
        return np.frombuffer(data, _ROS1_EVENT, count)
    # Padding follows y in every event but the first. With it there too, and at the end, all are alike.
    return np.frombuffer(b"".join([data[:4], b"\0\0", data[4:], b"\0"]), _CDR_EVENT, count)


class EventDecoder:
    """Decodes one topic's messages, in order."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._evt3 = Evt3Decoder()
        self._libcaer_cmp = LibcaerCmpDecoder()

    def __call__(self, message: EventMessage) -> Events:
        payload, base_ns = message.payload, message.time_base_ns + _HALF_US_IN_NS
        match message.encoding:
            case "evt3":
                return self._evt3(payload.view(Evt3Decoder.word).copy())
            case "dvs_msgs":
                t = (base_ns + payload["s"].astype(np.int64) * 10**9 + payload["ns"]) // 1000
                return Events(payload["x"], payload["y"], t, payload["p"] > 0)
            case "mono":
                rows = payload.view(_MONO_EVENT)
                t = (base_ns + rows["ns"].astype(np.int64)) // 1000
                return Events(rows["x"], rows["py"] & 0x7FFF, t, rows["py"] >> 15)
            case "libcaer":
                address, t = payload.view("<u4").reshape(-1, 2).T
                t = RollingClock(31).extend(t) + base_ns // 1000
                return Events(address >> 17, address >> 2 & 0x7FFF, t, address >> 1 & 1)
            case "libcaer_cmp":
                events = self._libcaer_cmp(payload.view(LibcaerCmpDecoder.word).copy())
                return replace(events, t=events.t + base_ns // 1000)
        raise InputError(
            f"{self._path} has events encoded as {message.encoding!r}; evseg reads evt3, libcaer, "
            "libcaer_cmp and mono. Choose another --topic, or re-encode it with event_camera_tools."
        )


class LibcaerCmpDecoder(Decoder):
    """EVT3's scheme with rows and columns exchanged. It takes whole packets, whose times count from 0."""

    word = np.dtype("<u2")
    _column = 0

    def most_events(self, words: np.ndarray) -> int:
        return len(words) + 7 * int(np.count_nonzero(words >> 12 == _VECT_8))

    def decode_into(self, words: np.ndarray, columns: Columns) -> int:
        count, self._column = _decode_libcaer_cmp(words, self._column, columns)
        return count


@njit(cache=True, nogil=True)
def _decode_libcaer_cmp(words: np.ndarray, column: int, columns: Columns) -> tuple[int, int]:
    x, y, t, p = columns
    count = high = low = vector_y = vector_p = 0
    for word in words:
        kind, value = int64(word) >> 12, int64(word) & 0xFFF
        row, polarity, mask = value & 0x7FF, value >> 11, int64(kind == _ADDR_Y)
        if kind == _TIME_HIGH:
            high = value
        elif kind == _TIME_LOW:
            low = value
        elif kind == _ADDR_X:
            column = value & 0x7FF
        elif kind == _VECT_BASE_Y:
            vector_y, vector_p = row, polarity
        elif kind == _VECT_8:
            row, polarity, mask = vector_y, vector_p, value & 0xFF
            vector_y = min(vector_y + 8, 0x8000)
        while mask:
            x[count], y[count] = column, row + trailing_zeros(mask)
            t[count], p[count] = high << 12 | low, polarity
            count += 1
            mask &= mask - 1
    return count, column
