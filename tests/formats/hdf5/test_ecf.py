"""Prophesee's compressed HDF5, written here the plain way from the codec's definition."""

import contextlib
import struct
from itertools import groupby

import h5py
import numpy as np
import pytest
from event_files import assert_same, event_batches, random_events
from hypothesis import given
from hypothesis import strategies as st

from evseg import Events, InputError, open_recording
from evseg.formats.hdf5.ecf import decode

EVENT = np.dtype([("x", "u2"), ("y", "u2"), ("p", "i2"), ("t", "i8")], align=True)
PACKINGS = [0, 1, 2]


def runs(values):
    return [(value, len(list(run))) for value, run in groupby(values.tolist())]


def run(code, head, length, escape):
    word = struct.pack(code, head | min(length, escape))
    return word + struct.pack("<H", length) * (length >= escape)


def times(t):
    data, now = struct.pack("<q", t[0]), int(t[0])
    for time, length in runs(t):
        step, now = time - now, time
        if step >= 15:
            data, step = data + bytes(0xF0 | int(digit, 16) for digit in reversed(f"{step:x}")), 0
        data += run("B", step << 4, length, 15)
    return data


def packed(values, code, bits):
    """As strings of bits, the highest first."""
    digits, q, words = [f"{value:0{bits}b}" for value in [*values, 0, 0, 0]], bits // 3, []
    for a, b, c, d in zip(*[iter(digits)] * 4, strict=False):
        words += [a + b[-q:], b[:-q] + c[q:], c[:q] + d]
    return b"".join(struct.pack(code, int(word, 2)) for word in words)


def masked(x):
    words, x = [], x.tolist()
    while x:
        words.append((base := x.pop(0)) << 5)
        for step in range(1, 6):
            if x[:1] == [base + step]:
                words[-1] |= 32 >> step
                x.pop(0)
    return np.array(words, "<u2").tobytes()


def encode(events, packing):
    x, y, p = (column.astype(int) for column in (events.x, events.y, events.p))
    data = struct.pack("<I", len(events) << 2 | packing) + times(events.t)
    if packing == 2:
        return data + packed(y << 12 | x << 1 | p, "<I", 24)
    data += b"".join(run("<H", row << 5, length, 31) for row, length in runs(y))
    if packing == 1:
        return data + packed(x << 1 | p, "<H", 12)
    return data + masked(x) + b"".join(run("B", on << 7, length, 127) for on, length in runs(p))


def write(path, events, encode=encode):
    with h5py.File(path, "w") as file:
        file.attrs["geometry"] = "1280x720"
        filters = {"compression": 0x8ECF, "allow_unknown_filter": True}
        dataset = file.create_dataset("CD/events", (len(events),), EVENT, chunks=(700,), **filters)
        for first in range(0, len(events), 700):
            dataset.id.write_direct_chunk((first,), encode(events[first : first + 700], first // 700 % 3))
    return path


@given(event_batches(), st.sampled_from(PACKINGS))
def test_any_events(events, packing):
    assert_same(decode(encode(events, packing)), events)


@pytest.mark.parametrize("packing", PACKINGS)
def test_long_runs_and_neighbouring_columns(packing):
    x = np.flatnonzero(np.arange(1280) % 7 < 5)
    events = Events(x, 719 - x // 900, 10**9 + x // 400, x < 800)
    assert_same(decode(encode(events, packing)), events)


def test_a_file_is_read_whole_and_by_slices(tmp_path):
    events = random_events()
    recording = open_recording(write(tmp_path / "a.hdf5", events))
    assert (recording.width, recording.height) == (1280, 720)
    assert_same(recording.read(), events)
    assert_same(recording.read(90_000, 150_000), events.between(90_000, 150_000))


def test_a_chunk_cut_short_names_the_file(tmp_path):
    path = write(tmp_path / "a.hdf5", random_events(), lambda *chunk: encode(*chunk)[:-9])
    with pytest.raises(InputError, match=r"a\.hdf5 is damaged"):
        open_recording(path).read()


@given(st.integers(0, 400), st.binary(max_size=300))
def test_any_bytes_give_the_stated_count_or_an_error(header, data):
    with contextlib.suppress(ValueError):
        assert len(decode(struct.pack("<I", header) + data)) == header >> 2
