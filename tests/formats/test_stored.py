import pickle
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import psutil
import pytest
from event_files import assert_same, event_batches, random_events
from hypothesis import given
from hypothesis import strategies as st

from evseg import Events, InputError, open_recording
from evseg.core.geometry.cameras import Camera
from evseg.formats.open import find_recordings
from evseg.formats.stored import RecordingWriter

COUNT = 100_000
LONG = random_events(COUNT, 17 * 10**14, 10**6, label=np.arange(COUNT) % 7, depth=np.linspace(0, 2, COUNT))


def store(path, events, step=10_000, **facts):
    with RecordingWriter(path, 346, 260, **facts) as writer:
        for first in range(0, len(events), step):
            writer.add_events(events[first : first + step])
    return path


def save_like_dsec(path, events, index=None, **options):
    t = events.t - 500
    with h5py.File(path, "w") as file:
        for name, values in (events.columns() | {"t": t.astype(np.uint32)}).items():
            file.create_dataset(f"events/{name}", data=values, **options)
        file["t_offset"] = 500
        file["ms_to_idx"] = np.searchsorted(t, np.arange(0, t[-1], 1000)) if index is None else index
    return path


def test_plain_h5py_reads_it_as_dsec(tmp_path):
    with h5py.File(store(tmp_path / "a.h5", LONG)) as file:
        t = file["events/t"]
        assert (t.dtype, t.compression, t.shuffle) == (np.uint32, "gzip", True)
        assert [file.attrs[name] for name in ("width", "height", "format_version")] == [346, 260, 1]
        columns = {name: values[()] for name, values in file["events"].items()}
        assert_same(Events(**columns | {"t": t[()] + file["t_offset"][()]}), LONG)
        milliseconds = np.arange(t[-1] // 1000 + 2)
        np.testing.assert_array_equal(file["ms_to_idx"], np.searchsorted(t[()], 1000 * milliseconds))


@given(event_batches(st.integers(-(10**6), 10**15)), st.integers(1, 9), st.data())
def test_any_slice_comes_back(tmp_path_factory, events, step, data):
    recording = open_recording(store(tmp_path_factory.getbasetemp() / "slices.h5", events, step))
    time = st.sampled_from(events.t.tolist()) | st.integers(int(events.t[0]) - 9, int(events.t[-1]) + 9999)
    start, end = data.draw(time), data.draw(time)
    assert_same(recording.read(start, end), events.between(start, end))
    assert recording.events.index(start) == np.searchsorted(events.t, start)


def test_times_widen_past_71_minutes(tmp_path):
    events = random_events(70_000, span=5 * 10**9)
    recording = open_recording(store(tmp_path / "a.h5", events))
    assert_same(recording.read(), events)
    assert_same(recording.read(2**32, 2**32 + 10**7), events.between(2**32, 2**32 + 10**7))


def test_everything_else_comes_back(tmp_path):
    rng, camera = (
        np.random.default_rng(0),
        Camera(346, 260, 300, 301, 170, 130, (0.1, 0, 0, 0), "equidistant"),
    )
    image, rectify_map = rng.integers(0, 256, (260, 346, 3), np.uint8), rng.random((260, 346, 2), np.float32)
    with RecordingWriter(
        tmp_path / "a.h5", 346, 260, ("a", "µ"), {"speed": 1}, camera, rectify_map, True
    ) as w:
        w.add_events(LONG)
        w.add_mask(7, image[..., 0], image[..., 1].astype(int) * 200)
        w.add_frame(8, image)
    found = pickle.loads(pickle.dumps(open_recording(tmp_path / "a.h5")))
    assert (found.classes, found.conditions, found.camera, found.rectified) == (
        ("a", "µ"),
        {"speed": 1},
        camera,
        True,
    )
    assert (found.masks.t.tolist(), found.frames.t.tolist()) == ([7], [8])
    np.testing.assert_array_equal(found.rectify_map, rectify_map)
    np.testing.assert_array_equal(found.masks[0], image[..., 0])
    np.testing.assert_array_equal(found.instance_masks[0], image[..., 1].astype(int) * 200)
    np.testing.assert_array_equal(found.frames[0], image)
    assert_same(found.read(), LONG)
    assert not [file for file in psutil.Process().open_files() if file.path.endswith("a.h5")]


@pytest.mark.parametrize("options", [hdf5plugin.Blosc("zstd"), {"compression": "gzip", "shuffle": True}, {}])
def test_dsec_files(tmp_path, options):
    events = random_events(size=(600, 400))
    recording = open_recording(save_like_dsec(tmp_path / "events.h5", events, **options))
    assert (recording.width, recording.height) == (640, 480)
    assert_same(recording.read(50_000, 99_999), events.between(50_000, 99_999))


def test_a_rectify_map_beside_the_events(tmp_path):
    with h5py.File(tmp_path / "rectify_map.h5", "w") as file:
        file["rectify_map"] = np.ones((260, 346, 2))
    recording = open_recording(save_like_dsec(tmp_path / "events.h5", random_events()))
    assert (recording.width, recording.rectify_map.shape) == (346, (260, 346, 2))
    assert find_recordings(tmp_path) == [tmp_path / "events.h5"]


@pytest.mark.parametrize(
    "index", [np.zeros(200, int), np.arange(50), np.full(300, 10**9), np.arange(300)[::-1]]
)
def test_a_wrong_index_is_harmless(tmp_path, index):
    events = random_events()
    recording = open_recording(save_like_dsec(tmp_path / "a.h5", events, index))
    assert_same(recording.read(50_000, 99_999), events.between(50_000, 99_999))


def test_a_newer_version_is_refused(tmp_path):
    with h5py.File(store(tmp_path / "a.h5", LONG[:9]), "r+") as file:
        file.attrs["format_version"] = 2
    with pytest.raises(InputError, match=r"version 2.*Upgrade"):
        open_recording(tmp_path / "a.h5")


def test_the_writer_takes_time_order_only(tmp_path):
    with pytest.raises(ValueError, match="time order"):
        store(tmp_path / "a.h5", LONG[::-1])


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("count", [9, COUNT])
def test_a_full_disk_is_an_error_and_not_a_crash(count):
    with pytest.raises(OSError, match="No space left"):
        store(Path("/dev/full"), LONG[:count])


def test_finding_recordings(tmp_path):
    files = {"a.raw": "", "b/cam1.h5": "", "c.csv": "1,2,3,1\n", "notes.txt": "Run 2", ".partial-1/d.h5": ""}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert find_recordings(tmp_path) == [tmp_path / name for name in ("a.raw", "b/cam1.h5", "c.csv")]


def test_times_may_widen_in_the_first_chunk(tmp_path):
    events = Events([1, 2], [1, 1], [5, 2**32 + 9], [0, 1])
    with RecordingWriter(tmp_path / "a.h5", 4, 4) as writer:
        writer.add_events(events)
    assert_same(open_recording(tmp_path / "a.h5").read(), events)


@pytest.mark.parametrize("text", ["a, b c", '["a", "b c"]', np.bytes_("a,b c")])
def test_classes_in_one_string(tmp_path, text):
    with RecordingWriter(tmp_path / "a.h5", 4, 4) as writer:
        writer.add_events(Events([1], [1], [5], [0]))
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        file.attrs["classes"] = text
    assert open_recording(tmp_path / "a.h5").classes == ("a", "b c")
