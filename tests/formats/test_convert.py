import csv
from dataclasses import replace

import h5py
import numpy as np
import pytest
from arro3.core import Array, Table
from arro3.io import write_parquet
from event_files import assert_same, evt3_file, random_events
from scipy.io import savemat

from evseg import Events, convert, open_recording
from evseg.formats.stored import RecordingWriter

RNG = np.random.default_rng(0)
PLAIN = random_events(start=17 * 10**14)
LABELLED = replace(PLAIN, label=PLAIN.x % 3, instance=PLAIN.y * 100, depth=RNG.uniform(0.05, 9, len(PLAIN)))
START = int(PLAIN.t[0])


@pytest.fixture
def source(tmp_path):
    with RecordingWriter(tmp_path / "source.h5", 346, 260, ("a", "b", "c")) as writer:
        writer.add_events(LABELLED)
        for number in range(4):
            writer.add_mask(START + 50_000 * number, np.full((260, 346), number))
    return tmp_path / "source.h5"


@pytest.mark.parametrize(
    ("name", "kept", "lost"),
    [
        ("a.h5", LABELLED, []),
        ("a.NPZ", LABELLED, ["masks"]),
        ("a.csv", LABELLED, ["size", "classes", "masks"]),
        ("a.raw", PLAIN, ["label", "depth", "masks", "full times"]),
    ],
)
def test_each_target_keeps_what_it_can_and_names_the_rest(cli, recwarn, source, tmp_path, name, kept, lost):
    assert cli("convert", source, tmp_path / name).status == 0
    said = " ".join(str(warning.message) for warning in recwarn)
    assert all(word in said for word in lost) if lost else not said
    assert_same(open_recording(tmp_path / name).read(), kept)


@pytest.mark.filterwarnings("ignore:.*cannot hold")
def test_ordinary_readers_read_the_output(cli, source, tmp_path):
    cli("convert", source, tmp_path / "a.npz")
    cli("convert", source, tmp_path / "a.csv")
    with np.load(tmp_path / "a.npz") as arrays:
        assert_same(Events(**{name: arrays[name] for name in LABELLED.columns()}), LABELLED)
    lines = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert [int(line["t_us"]) for line in lines] == PLAIN.t.tolist()


def test_a_time_range_cuts_events_and_masks(cli, source, tmp_path):
    cli("convert", source, tmp_path / "a.h5", "--start", 0.04, "--end", 0.1)
    found = open_recording(tmp_path / "a.h5")
    assert_same(found.read(), LABELLED.between(START + 40_000, START + 100_000))
    assert [found.masks[index].max() for index in range(len(found.masks))] == [1, 2]


def test_a_clock_reset_leaves_no_output_and_a_part_can_be_kept(cli, tmp_path):
    parts = [random_events(seed=1), random_events(seed=2)]
    (tmp_path / "a.raw").write_bytes(evt3_file(Events.concatenate(parts)))
    result = cli("convert", tmp_path / "a.raw", tmp_path / "a.h5")
    assert result.status == 2
    assert "at event 3,001" in result.err
    assert [path.name for path in tmp_path.iterdir()] == ["a.raw"]
    assert "no part 3" in cli("convert", tmp_path / "a.raw", tmp_path / "a.h5", "--part", 3).err
    cli("convert", tmp_path / "a.raw", tmp_path / "a.h5", "--part", 2)
    assert_same(open_recording(tmp_path / "a.h5").read(), parts[1])


@pytest.mark.parametrize(
    ("target", "flags", "message"),
    [
        ("taken.h5", [], "already exists"),
        ("source.h5", ["--overwrite"], "is an input"),
        ("a.mp4", [], "suffix"),
        ("a.h5", ["--start", 9], "no events then"),
        ("a.h5", ["--clock-offset", 1], "need a ROS bag"),
        ("a.h5", ["--size", "640x480"], "from a 346×260 sensor"),
    ],
)
def test_refusals(cli, source, tmp_path, target, flags, message):
    (tmp_path / "taken.h5").write_text("mine")
    result = cli("convert", source, tmp_path / target, *flags)
    assert (result.status, (tmp_path / "taken.h5").read_text()) == (2, "mine")
    assert message in result.err


@pytest.mark.parametrize("kind", ["npz", "h5", "mat", "DSEC"])
def test_masks_and_depth_that_are_not_read_are_named(cli, recwarn, tmp_path, kind):
    columns = {name: getattr(LABELLED, name) for name in ("x", "y", "t", "p", "label")}
    arrays = {"gt_masks": np.ones((2, 26, 34)), "depth_map": np.ones((26, 34)), "width": 346, "height": 260}
    source = tmp_path / f"source.{kind}"
    if kind == "npz":
        np.savez(source, **columns, **arrays)
    elif kind == "mat":
        savemat(source, columns | arrays)
    else:
        with h5py.File(source, "w") as file:
            file.update({f"events/{name}": values for name, values in columns.items()} | arrays)
            file.update({"t_offset": 0} if kind == "DSEC" else {})
    assert cli("convert", source, tmp_path / "out.h5").status == 0
    (said,) = (str(one.message) for one in recwarn if "does not read" in str(one.message))
    assert set(said.partition(" lacks ")[2].partition(" of ")[0].split(", ")) == {"gt_masks", "depth_map"}


@pytest.mark.parametrize("kind", ["csv", "parquet", "h5"])
def test_columns_and_added_arrays_that_are_not_read_are_named(source, kind):
    columns = PLAIN.columns() | {"depth_mm": PLAIN.x, "temperature": PLAIN.y}
    path = source.with_suffix(f".{kind}")
    if kind == "csv":
        np.savetxt(
            path, np.column_stack([*columns.values()]), "%d", ",", header=",".join(columns), comments=""
        )
    elif kind == "parquet":
        write_parquet(Table.from_pydict({name: Array(values) for name, values in columns.items()}), path)
    else:
        with h5py.File(path, "a") as file:
            file["depth_mm"] = np.ones((26, 34))
    with pytest.warns(UserWarning, match="lacks depth_mm of"):
        convert(path, path.with_name("out.h5"))
