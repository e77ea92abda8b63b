"""NumPy, MATLAB and other people's HDF5."""

import pickle
from dataclasses import replace

import arro3.core as arro3
import h5py
import numpy as np
import pytest
from arro3.io import write_parquet
from event_files import assert_same, random_events
from labelled_data import write_dsec
from scipy.io import loadmat, savemat

from evseg import InputError, open_recording
from evseg.core.errors import InputWarning
from evseg.formats.open import find_recordings
from evseg.formats.tables.matlab import load_variables

E = random_events()
COLUMNS = {"x": E.x, "y": E.y, "t": E.t, "p": E.p}
MATRIX = np.column_stack([E.t / 1e6, E.x, E.y, 2.0 * E.p - 1])
STRUCTURED = np.rec.fromarrays([E.t, E.x.astype(">i2"), E.y, E.p > 0], names="timestamp,x,y,on")


def save_hdf5(path, arrays, matlab=False, **attributes):
    with h5py.File(path, "w", userblock_size=512 * matlab) as file:
        for name, values in arrays.items():
            file[name] = np.atleast_2d(values.T) if matlab else values
        file.attrs.update(attributes)
    if matlab:
        with path.open("r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file")


def save_indexed(path, t, **others):
    arrays = {f"events/{name}": values for name, values in (COLUMNS | {"t": t}).items()}
    save_hdf5(path, arrays | others | {"ms_to_idx": np.searchsorted(E.t, np.arange(0, E.t[-1], 1000))})


SAVERS = {
    "structured.npy": lambda path: np.save(path, STRUCTURED),
    "rows.npy": lambda path: np.save(path, MATRIX),
    "columns.npy": lambda path: np.save(path, MATRIX.T.copy()),
    "transposed.npy": lambda path: np.save(path, MATRIX.T),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(MATRIX)),
    "columns.npz": lambda path: np.savez(path, **COLUMNS, label=[3], notes=np.array({})),
    "packed.npz": lambda path: np.savez_compressed(path, events=STRUCTURED),
    "xy.npz": lambda path: np.savez(path, xy=MATRIX[:, 1:3], ts=E.t * 1000, pol=MATRIX[:, 3].astype("i1")),
    "nameless.npz": lambda path: np.savez(path, *COLUMNS.values()),
    "nameless.npy": lambda path: np.save(path, np.rec.fromarrays([*COLUMNS.values()])),
    "unit.npz": lambda path: np.savez(path, **COLUMNS | {"t": E.t / 1e3}, time_unit=b"ms"),
    "columns.mat": lambda path: savemat(path, COLUMNS),
    "struct.mat": lambda path: savemat(path, {"TD": COLUMNS}, do_compression=True, oned_as="column"),
    "from_one.mat": lambda path: savemat(path, COLUMNS | {"x": E.x + 1.0, "y": E.y + 1.0}),
    "matrix.mat": lambda path: savemat(path, {"data": MATRIX}),
    "columns73.mat": lambda path: save_hdf5(path, COLUMNS, matlab=True),
    "matrix73.mat": lambda path: save_hdf5(path, {"data": MATRIX}, matlab=True),
    "group.h5": lambda path: save_hdf5(path, {f"events/{name}s": values for name, values in COLUMNS.items()}),
    "offset.h5": lambda path: save_hdf5(path, COLUMNS | {"t": E.t - 700, "t_offset": 700}),
    "versioned.h5": lambda path: save_hdf5(path, COLUMNS, format_version="2.1"),
    "dsec.h5": lambda path: save_indexed(path, E.t, t_offset=0),
    "indexed_s.h5": lambda path: save_indexed(path, E.t / 1e6),
    "indexed_ns.h5": lambda path: save_indexed(path, E.t * 1000),
    "compound.h5": lambda path: save_hdf5(path, {"CD/events": STRUCTURED}),
    "mvsec.h5": lambda path: save_hdf5(
        path, {"left/events": MATRIX[:, [1, 2, 0, 3]], "left/imu": np.ones((99, 7))}
    ),
    "stated.h5": lambda path: save_hdf5(
        path, COLUMNS | {"t": E.t / 1e3}, time_unit="ms", width=346, height=260
    ),
}


@pytest.mark.parametrize("name", SAVERS)
def test_layouts(tmp_path, name):
    SAVERS[name](tmp_path / name)
    recording = pickle.loads(pickle.dumps(open_recording(tmp_path / name)))
    assert (recording.width, recording.height) == (346, 260)
    assert_same(recording.read(), E)
    assert_same(recording.read(50_000, 90_000), E.between(50_000, 90_000))


@pytest.mark.parametrize(
    "stated",
    [{"geometry": "640x480"}, {"sensor_resolution": (480, 640)}, {"sensor_resolution": (640, 480)}],
)
def test_other_ways_to_state_the_size(tmp_path, stated):
    save_hdf5(tmp_path / "a.h5", {"CD/events": STRUCTURED}, **stated)
    recording = open_recording(tmp_path / "a.h5")
    assert (recording.width, recording.height) == (640, 480)


def test_an_order_does_not_rename_named_arrays(tmp_path):
    save_hdf5(tmp_path / "a.h5", COLUMNS)  # HDF5 lists them as p, t, x, y.
    assert_same(open_recording(tmp_path / "a.h5", columns="x,y,t,p").read(), E)


def test_domel(tmp_path):
    events = replace(E, label=E.p)[E.x < 99]
    fields = {
        "X": events.x + 1,
        "Y": events.y + 1,
        "Time": events.t / 1e6,
        "Polarity": events.p,
        "Label": events.p,
    }
    savemat(tmp_path / "a.mat", {"Seq": fields}, oned_as="column")
    recording = open_recording(tmp_path / "a.mat")
    assert (recording.width, recording.height, recording.classes) == (346, 260, ("background", "moving"))
    assert_same(recording.read(), events)


def test_two_cameras_in_one_file(tmp_path):
    save_hdf5(tmp_path / "a.h5", {"left/events": MATRIX[::2], "right/events": MATRIX})
    with pytest.raises(InputError, match="--topic"):
        open_recording(tmp_path / "a.h5")
    assert_same(open_recording(tmp_path / "a.h5", topic="right/events").read(), E)


def test_a_size_that_is_not_certain(tmp_path):
    np.save(tmp_path / "a.npy", MATRIX[E.x < 100])
    with pytest.warns(InputWarning, match="taken as 100×260.*--size"):
        open_recording(tmp_path / "a.npy")
    assert open_recording(tmp_path / "a.npy", size=(346, 260)).width == 346


def test_npy_cut_short(tmp_path):
    np.save(tmp_path / "a.npy", STRUCTURED)
    (tmp_path / "a.npy").write_bytes((tmp_path / "a.npy").read_bytes()[:-3])
    with pytest.warns(InputWarning, match="after 2,999 of its 3,000 rows"):
        assert_same(open_recording(tmp_path / "a.npy").read(), E[:-1])


def test_objects_are_never_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", COLUMNS)
    with pytest.raises(InputError, match="pickled"):
        open_recording(tmp_path / "a.npy")


@pytest.mark.parametrize("step", [1, 1000, 5000])
def test_v2e_hdf5_with_unsigned_polarity_and_coarse_times(tmp_path, step):
    events = replace(E, t=E.t // step * step)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["events"] = np.column_stack([events.t, E.x, E.y, 2 * E.p.astype(int) - 1]).astype(np.uint32)
    assert_same(open_recording(tmp_path / "a.h5").read(), events)


@pytest.mark.parametrize("p", [255 * E.p, 2 * E.p - 1, 2 * E.p.astype("u2") - 1, 2 * E.p.astype("u8") - 1])
def test_unsigned_spellings_of_polarity(tmp_path, p):
    np.savez(tmp_path / "a.npz", **COLUMNS | {"p": p})
    assert_same(open_recording(tmp_path / "a.npz").read(), E)
    with h5py.File(tmp_path / "like_dsec.h5", "w") as file:
        file.update({f"events/{name}": values for name, values in (COLUMNS | {"p": p}).items()}, t_offset=0)
    assert_same(open_recording(tmp_path / "like_dsec.h5").read(), E)


def test_columns_that_share_a_prefix(tmp_path):
    left = {f"section_event_{name}": column for name, column in COLUMNS.items()}
    savemat(tmp_path / "one.mat", left | {"imu_x": [1, 2]})
    assert_same(open_recording(tmp_path / "one.mat").read(), E)

    savemat(tmp_path / "two.mat", left | {f"right_{name}": column[1:] for name, column in COLUMNS.items()})
    with pytest.raises(InputError, match="--topic from: right, section_event"):
        open_recording(tmp_path / "two.mat")
    assert_same(open_recording(tmp_path / "two.mat", topic="right").read(), E[1:])


@pytest.mark.parametrize("t", [E.t, E.t / 1e6, E.t.astype("m8[us]"), E.t.astype("M8[us]").astype("M8[ns]")])
def test_parquet(tmp_path, t):
    columns = {"polarity": E.p > 0, "time": t, "y": E.y, "x": E.x}
    table = {"note": arro3.Array(["a"] * len(E), arro3.DataType.string())}
    table |= {name: arro3.Array.from_numpy(column) for name, column in columns.items()}
    write_parquet(arro3.Table.from_pydict(table), tmp_path / "a", compression="snappy")
    assert_same(open_recording(tmp_path / "a").read(), E)


def test_parquet_with_an_empty_cell(tmp_path):
    table = {name: arro3.Array([1, None if name == "y" else 1], arro3.DataType.int32()) for name in "xytp"}
    write_parquet(arro3.Table.from_pydict(table), tmp_path / "a")
    with pytest.raises(InputError, match="column y"):
        open_recording(tmp_path / "a")


@pytest.mark.parametrize("compressed", [False, True])
def test_mat_v5_variables_are_scipys(tmp_path, compressed):
    cells = np.fromiter([MATRIX, np.empty((0, 0)), np.uint8(3), np.ones((2, 3, 4), "i2")], object, 4)
    variables = {"cells": cells.reshape(2, 2), "tiny": np.int8(-1), "flags": E.p > 0, "unit": "ms"}
    savemat(tmp_path / "a.mat", variables, do_compression=compressed)
    ours, theirs = load_variables(tmp_path / "a.mat", variables), loadmat(tmp_path / "a.mat")
    for name in variables:
        assert ours[name].shape == theirs[name].shape
        for mine, expected in zip(ours[name].flat, theirs[name].flat, strict=True):
            assert np.array_equal(mine, expected)


def test_named_variables_have_matlabs_shapes_in_both_versions(tmp_path):
    savemat(tmp_path / "5.mat", {"a": MATRIX, "b": 1})
    save_hdf5(tmp_path / "73.mat", {"a": MATRIX, "b": np.ones(1)}, matlab=True)
    for name in ("5.mat", "73.mat"):
        variables = load_variables(tmp_path / name, ["a", "absent"])
        assert list(variables) == ["a"]
        np.testing.assert_array_equal(variables["a"], MATRIX)


@pytest.mark.parametrize("reset", [3000, 140_000, 400_000, 990_000])
@pytest.mark.parametrize("name", ["a.h5", "a.npy"])
def test_a_slice_does_not_miss_a_clock_reset(tmp_path, name, reset):
    rows = np.arange(1_000_000)
    columns = {
        "x": rows % 346,
        "y": rows % 260,
        "t": 7 * np.where(rows < reset, rows, rows - reset),
        "p": rows % 2,
    }
    if name == "a.h5":
        save_hdf5(tmp_path / name, columns)
    else:
        np.save(tmp_path / name, np.column_stack([*columns.values()]))
    recording = open_recording(tmp_path / name, size=(346, 260), time_unit="us")
    with pytest.raises(InputError, match=f"at event {reset + 1:,} the clock goes back"):
        recording.read(1000, 2000)


def test_a_folder_lists_each_recording_once(tmp_path):
    write_dsec(tmp_path, "train", "zurich_city_00_a")
    (tmp_path / "train/up").symlink_to(tmp_path)
    (tmp_path / "lost.raw").symlink_to(tmp_path / "nowhere")
    (tmp_path / "broken.csv").write_text("t,x,y,p\n1,2,3\n")
    (tmp_path / "notes.txt").write_text("Run 3\n1 2 3\n")
    assert [path.name for path in find_recordings(tmp_path)] == ["broken.csv", "lost.raw", "zurich_city_00_a"]
    assert find_recordings(tmp_path)[-1].parent == tmp_path
    assert find_recordings(tmp_path / "train") == [tmp_path / "train/zurich_city_00_a"]
