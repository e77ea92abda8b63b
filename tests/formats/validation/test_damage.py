"""Whole files are read exactly, and damaged ones give events or an InputError. Loops check their bounds."""

import contextlib
import gzip

import event_files as files
import lz4.frame
import numpy as np
import pytest
from arro3.core import Table
from arro3.io import write_parquet
from hypothesis import given
from hypothesis import strategies as st
from numba import njit
from numba.core.dispatcher import Dispatcher
from scipy.io import savemat

from evseg import Events, InputError, convert, open_recording
from evseg.formats.cameras import event_stream, evt, raw_writer
from evseg.formats.open import open_source
from evseg.formats.ros import events as ros_events
from evseg.formats.source import Hints
from evseg.formats.tables import csv_writer
from evseg.formats.validation.survey import survey

pytestmark = pytest.mark.filterwarnings("ignore::evseg.core.errors.InputWarning")
EVENTS = files.random_events(300)


@pytest.fixture(scope="module", autouse=True)
def bounds_checks():
    with pytest.MonkeyPatch.context() as patch:
        for module in (evt, event_stream, ros_events, raw_writer, csv_writer):
            for name, loop in list(vars(module).items()):
                if isinstance(loop, Dispatcher):
                    patch.setattr(module, name, njit(boundscheck=True)(loop.py_func))
        yield


def sample(name, folder):
    encoders = {
        "evt2": files.evt2_file,
        "evt21": files.evt21_file,
        "evt3": files.evt3_file,
        "dat": files.dat_file,
        "aedat2": files.aedat2_file,
        "aedat3": lambda events: files.aedat3_file(events, "DAVIS346"),
        "es": files.event_stream_file,
        "aedat4": files.aedat4_file,
        "aedat4 lz4": lambda events: files.aedat4_file(events, (), lz4.frame.compress, 1),
    }
    if name in encoders:
        return encoders[name](EVENTS)
    if " " in name:
        bag = files.write_bag(folder / "bag", *name.split(), {"/events": EVENTS})
        return (bag if bag.is_file() else next(bag.glob("bag*"))).read_bytes()
    if name == "gzip":
        return gzip.compress(sample("csv", folder))
    if name == "parquet":
        write_parquet(Table.from_pydict(EVENTS.columns()), folder / "a.parquet")
        return (folder / "a.parquet").read_bytes()
    if name.startswith("mat"):
        savemat(folder / "a.mat", {"events": EVENTS.columns()}, do_compression=name == "mat_zlib")
        return (folder / "a.mat").read_bytes()
    np.save(folder / "a.npy", np.column_stack(list(EVENTS.columns().values())))
    if name != "npy":
        convert(folder / "a.npy", folder / f"a.{name}")
    return (folder / f"a.{name}").read_bytes()


def damage(data, rng):
    data = np.frombuffer(data, np.uint8).copy()
    reach = rng.choice([100, len(data), len(data)])
    count = rng.choice([1, 1, 3, 30])
    data[rng.integers(0, reach, count)] = rng.choice([0, 255, *rng.integers(0, 256, 4)], count)
    return data[: rng.choice([len(data), len(data), rng.integers(len(data))])].tobytes()


def read_or_refuse(path):
    with contextlib.suppress(InputError):
        assert survey(open_source(path, Hints()))["events"] > 0
    with contextlib.suppress(InputError):
        recording = open_recording(path)
        events = recording.read()
        assert (np.diff(events.t) >= 0).all()
        assert (events.x < recording.width).all()
        assert (events.y < recording.height).all()


SAMPLES = ["evt2", "evt21", "evt3", "dat", "aedat2", "aedat4", "aedat4 lz4", "npy", "npz", "csv", "h5"]
SAMPLES += ["mat", "mat_zlib", "ros1 dvs_msgs", "ros1 libcaer", "MCAP libcaer_cmp", "SQLITE3 evt3"]
SAMPLES += ["aedat3", "es", "parquet", "gzip"]


@pytest.mark.parametrize("name", SAMPLES)
def test_damaged_files(tmp_path, name):
    data, rng = sample(name, tmp_path), np.random.default_rng(0)
    (tmp_path / "whole").write_bytes(data)
    files.assert_same(open_recording(tmp_path / "whole").read(), EVENTS)
    for _ in range(30):
        (tmp_path / "damaged").write_bytes(damage(data, rng))
        read_or_refuse(tmp_path / "damaged")


@pytest.mark.parametrize("name", ["evt2", "evt21", "evt3", "dat", "aedat2", "npy", "csv", "ros1 dvs_msgs"])
def test_a_file_cut_short_keeps_the_events_before_the_cut(tmp_path, name):
    data = sample(name, tmp_path)
    (tmp_path / "cut").write_bytes(data[: len(data) * 4 // 5 | 1])
    events = open_recording(tmp_path / "cut", size="346x260").read()
    assert 100 <= len(events) < len(EVENTS)
    files.assert_same(events, EVENTS[: len(events)])


def test_any_byte_of_a_mat_files_tags(tmp_path):
    data = sample("mat", tmp_path)
    for position in range(128, 300):
        (tmp_path / "damaged").write_bytes(data[:position] + b"\xf9" + data[position + 1 :])
        read_or_refuse(tmp_path / "damaged")


@pytest.mark.parametrize(
    "new", [evt.Evt2Decoder, lambda: evt.Evt21Decoder(False), evt.Evt3Decoder, ros_events.LibcaerCmpDecoder]
)
@given(data=st.binary(max_size=400), full=st.booleans())
def test_any_words_stay_within_the_promised_count(new, data, full):
    decoder = new()
    data = b"\x80" * 8 + (bytes(byte | 0x0F for byte in data) if full else data)
    words = np.frombuffer(data, decoder.word, len(data) // decoder.word.itemsize)
    assert len(decoder(words)) <= decoder.most_events(words)


@given(files.event_batches(st.integers(-(2**62), 2**62), longest_pause=10**10), st.floats(width=32))
def test_writers_stay_within_their_buffers(tmp_path_factory, events, depth):
    path = tmp_path_factory.getbasetemp() / "written"
    raw_writer.write_raw(path, 346, 260, [events])
    files.assert_same(open_recording(path).read(), events)
    csv_writer.write_csv(path, [Events(**events.columns(), depth=np.full(len(events), depth))])
    assert [int(line.split(",")[0]) for line in path.read_text().split()[1:]] == events.t.tolist()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"#!AER-DAT3.0\r\n", "AEDAT 1 or 3.0"),
        (gzip.compress(bytes(99), mtime=0), "Unpack"),
        (bytes(99), "no format"),
    ],
    ids=range(4),
)
def test_other_files_are_named(tmp_path, content, message):
    (tmp_path / "a.raw").write_bytes(content)
    with pytest.raises(InputError, match=message):
        open_recording(tmp_path / "a.raw")
