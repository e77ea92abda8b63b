import pickle

import h5py
import numpy as np
import pytest
from labelled_data import CLASSES, write_recording

from evseg import InputError, open_dataset
from evseg.core.errors import InputWarning
from evseg.core.events import Events
from evseg.core.runtime.output import new_folder
from evseg.datasets.summary import summarise
from evseg.formats.stored import RecordingWriter


def test_splits_are_found_however_they_are_spelt(tmp_path):
    for name in ("Train/a", "Train/day 2/b", "validation/c", "TEST/d"):
        write_recording(tmp_path / f"{name}.h5")
    dataset = pickle.loads(pickle.dumps(open_dataset(tmp_path)))

    found = {split: [one.path.stem for one in recordings] for split, recordings in dataset.splits.items()}
    assert found == {"train": ["a", "b"], "val": ["c"], "test": ["d"]}
    assert dataset.classes == CLASSES


def test_one_recording_takes_its_classes_from_its_labels(tmp_path):
    dataset = open_dataset(write_recording(tmp_path / "a.h5", classes=(), labels=(0, 3, 255)))
    assert (dataset.classes, list(dataset.splits), dataset.divided) == (
        ("0", "1", "2", "3"),
        ["train"],
        False,
    )


def test_recordings_must_agree_on_class_names(tmp_path):
    write_recording(tmp_path / "a.h5")
    write_recording(tmp_path / "b.h5", classes=CLASSES[:2])
    write_recording(tmp_path / "c.h5", classes=("background", "other"))
    recordings = open_dataset(tmp_path).splits["train"]

    assert recordings[1].classes == CLASSES[:2]
    with pytest.raises(InputError, match=r"c\.h5 has the classes background, other"):
        recordings[2]


def test_a_large_folder_opens_its_recordings_only_when_they_are_used(tmp_path):
    content = write_recording(tmp_path / "000.h5").read_bytes()
    for index in range(1, 100):
        (tmp_path / f"{index:03d}.h5").write_bytes(b"broken" if index == 1 else content)
    recordings = open_dataset(tmp_path).splits["train"]

    assert len(recordings) == 100
    with pytest.raises(InputError, match=r"001\.h5"):
        recordings[1]


@pytest.mark.parametrize(("name", "cause"), [("missing", "does not exist"), ("", "no recordings")])
def test_an_empty_dataset_is_refused(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        open_dataset(tmp_path / name)


def test_the_summary_counts_by_condition_and_compares_frames(tmp_path):
    for name, speed, shades in [("a", 1.0, (0, 30, 10)), ("b", 0.15, (200, 150)), ("c", 1.0, ())]:
        with RecordingWriter(tmp_path / f"{name}.h5", 4, 2, CLASSES, {"speed": speed}) as writer:
            writer.add_events(Events([0, 1], [0, 1], [5, 6], [1, 0]))
            for t, shade in enumerate(shades):
                writer.add_frame(t, np.full((2, 4, 3), shade, np.uint8))
    summary = summarise(open_dataset(tmp_path))["splits"]["all"]

    assert summary["frame_rmse"] == pytest.approx(np.sqrt((30**2 + 20**2 + 50**2) / 3))
    assert summary["by"]["speed"] == {
        "0.15": {"sequences": 1, "frames": 2, "masks": 0, "events": 2},
        "1.0": {"sequences": 2, "frames": 3, "masks": 0, "events": 4},
    }


def test_masks_on_another_clock_are_refused(tmp_path):
    with RecordingWriter(tmp_path / "a.h5", 2, 1, CLASSES) as writer:
        writer.add_events(Events([0, 1], [0, 0], [9_000_000, 9_040_000], [1, 0]))
        writer.add_mask(50_000, [[0, 1]])
    with pytest.raises(InputError, match="t_offset included"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(
    "layout",
    [
        {"train": ["train_set/a"], "test": ["test_set/b"]},
        {"train": ["a", "day1/b"], "test": ["TestData/c"]},
        {"train": ["day1/train/a", "day2/train/b"], "val": ["day2/val_2/c"], "test": ["day1/test/d"]},
        {"train": ["kitchen/a"], "test": ["kitchen_test/b"]},
        {"train": ["training_data/train/a"], "test": ["training_data/held-out/b"]},
        {"train": ["train/latest/a", "train/test_track/b"], None: ["captures/train/c", "test_results/d"]},
        {"train": ["train/a", "train_2/b"], "val": ["rain_val/c"], "test": ["test/d", "test_night/e"]},
        {"train": ["train/a"], "test": ["test_night/train/b", "test_night/train_1"]},
        {"train": ["train"], "test": ["test"]},
        {"train": ["hall", "train_kitchen"], "test": ["test_kitchen"]},
    ],
)
def test_held_out_recordings_are_never_listed_for_training(tmp_path, layout):
    for name in sum(layout.values(), []):  # noqa: RUF017
        write_recording(tmp_path / f"{name}.h5")
    dataset = open_dataset(tmp_path)
    found = {split: [one.path for one in recordings] for split, recordings in dataset.splits.items()}
    assert dataset.divided
    assert found == {split: [tmp_path / f"{n}.h5" for n in names] for split, names in layout.items() if split}


def test_a_recording_beside_the_splits_is_named(tmp_path):
    for name in ("train/a", "loose"):
        write_recording(tmp_path / f"{name}.h5")
    with pytest.warns(InputWarning, match="left out loose.h5"):
        assert len(open_dataset(tmp_path).splits["train"]) == 1


@pytest.mark.parametrize(
    "names", [("test_1", "test_2"), ("test_drive/a", "lab_test/b"), ("train_station", "hall")]
)
def test_recordings_that_are_merely_called_test_are_one_flat_folder(tmp_path, names):
    for name in names:
        write_recording(tmp_path / f"{name}.h5")
    dataset = open_dataset(tmp_path)
    assert not dataset.divided and len(dataset.splits["train"]) == 2


def test_other_folders_of_recordings_beside_train_are_named(tmp_path):
    for name in ("train/a", "extra/b", "test_results/c", "truth/d"):
        write_recording(tmp_path / f"{name}.h5")
    (tmp_path / "notes").mkdir()
    with pytest.warns(InputWarning, match=r"left out extra/, test_results/\. "):
        assert list(open_dataset(tmp_path).splits) == ["train"]


def test_backups_are_not_trained_on_and_predictions_are_no_truth(tmp_path):
    for name in ("train/a", "test/b", "train_backup/b", "not_for_training/c"):
        write_recording(tmp_path / f"{name}.h5")
    with new_folder(tmp_path / "test_seg" / "b", ["events.h5"], False, verb="segment", inputs=()) as folder:
        write_recording(folder / "events.h5")
    with pytest.warns(InputWarning, match="left out not_for_training/, test_seg/, train_backup/"):
        splits = open_dataset(tmp_path).splits
    assert {split: len(recordings) for split, recordings in splits.items()} == {"train": 1, "test": 1}


def test_a_recording_outside_the_splits_is_named(tmp_path):
    for name in ("day1/train/a", "day1/b"):
        write_recording(tmp_path / f"{name}.h5")
    with pytest.warns(UserWarning, match=r"left out 1 .*b\.h5"):
        assert len(open_dataset(tmp_path).splits["train"]) == 1


def test_train_takes_the_topic_that_its_error_asks_for(cli, tmp_path):
    events = open_dataset(write_recording(tmp_path / "a.h5")).splits["train"][0].read()
    with h5py.File(tmp_path / "stereo.h5", "w") as file:
        file.attrs.update(width=48, height=32, time_unit="us")
        file.update(
            {
                f"{side}/{name}": values
                for side in ("left", "right")
                for name, values in events.columns().items()
            }
        )
    command = "train", tmp_path / "stereo.h5", "-o", tmp_path / "run", "--arch", "kwyaf-lite", "--steps", 1
    assert "--topic" in cli(*command).err
    assert cli(*command, "--topic", "left", "--set", "batch_size=2", "--set", "workers=0").status == 0
