import pickle

import h5py
import numpy as np
import pytest
from labelled_data import EventDetector

from evseg import InputError, evaluate, open_dataset, open_recording
from evseg.formats.open import find_recordings

TRAIN, TEST = "car_urban_day_city_hall", "car_urban_day_rittenhouse"
ROAD, SIDEWALK, RIDER = 0, 1, 12
pytestmark = pytest.mark.filterwarnings("ignore:.* of the standard split")


def write_m3ed(root, name, labelled=True):
    """Label k is at 40 (k + 1) ms, 1 µs after the left event at x = k, y = 5, which is on a sidewalk."""
    (root / name).mkdir(parents=True)
    ts = 40_000 * np.arange(1, 5)
    with h5py.File(root / name / f"{name}_data.h5", "w") as file:
        for side, row in (("left", 5), ("right", 6)):
            group = file.create_group(f"prophesee/{side}")
            columns = {
                "x": np.uint16([0, 1, 2, 3]),
                "y": np.uint16([row] * 4),
                "t": ts - 1,
                "p": np.int8([0, 1, 1, 0]),
            }
            for key, values in columns.items():
                group.create_dataset(key, data=values, compression="lzf")
            group["ms_map_idx"] = np.searchsorted(ts - 1, np.arange(159) * 1000).astype("u8")
            group["calib/intrinsics"], group["calib/resolution"] = [50.0, 51, 32, 18], [64, 36]
            group["calib/distortion_coeffs"] = [-0.1, 0.02, 0, 0]
        file["ovc/ts"], file["ovc/rgb/data"] = ts, np.zeros((4, 40, 64, 3), np.uint8)
    with h5py.File(root / name / f"{name}_depth_gt.h5", "w") as file:
        file["depth/prophesee/left"] = np.zeros((1, 36, 64))
    if labelled:
        labels = np.full((4, 36, 64, 1), ROAD, np.uint8)
        labels[range(4), 5, range(4)], labels[:, 0], labels[:, 35, 63] = SIDEWALK, 255, RIDER
        with h5py.File(root / name / f"{name}_semantics.h5", "w") as file:
            file["ts"], file["predictions"] = ts, labels
            file["warped_image"] = np.broadcast_to(np.uint8([1, 2, 3]), (4, 36, 64, 3))
    return root / name / f"{name}_data.h5"


def test_an_m3ed_sequence_has_its_labels_and_frames_on_the_left(tmp_path):
    data = write_m3ed(tmp_path, TRAIN)
    for path in (data, data.parent):
        left = pickle.loads(pickle.dumps(open_recording(path)))
        assert (left.width, left.height, left.camera.fy, left.classes[RIDER]) == (64, 36, 51, "rider")
        assert (left.read(100_000).x.tolist(), left.masks.t[2], left.masks[2][5, 2]) == (
            [2, 3],
            120_000,
            SIDEWALK,
        )
        assert left.frames[0][0, 0].tolist() == [3, 2, 1]
    for topic in ("right", "/prophesee/right"):
        right = open_recording(data, topic=topic)
        assert (right.read().y[0], right.masks) == (6, None)
    with pytest.raises(InputError, match="--topic from: left, right"):
        open_recording(data, topic="middle")


def test_m3ed_is_split_and_sampled_by_its_protocol(tmp_path):
    for name in (TRAIN, TEST, "car_forest_sand_1"):
        write_m3ed(tmp_path, name, labelled="urban" in name)
    dataset = pickle.loads(pickle.dumps(open_dataset(tmp_path)))
    (train,), (test,) = dataset.splits["train"], dataset.splits["test"]
    assert (train.path.parent.name, train.masks.t.tolist()) == (TRAIN, [40_000, 120_000])
    assert (train.masks[1][5, 2], test.path.parent.name, len(test.masks)) == (SIDEWALK, TEST, 4)
    result = evaluate(dataset, EventDetector(dataset.classes, window_us=10_000))
    assert (result.confusion.total, result.iou["sidewalk"], result.iou["rider"]) == (4 * 35 * 64, 1, 0)

    merged = open_dataset(tmp_path, class_count=11)
    mask = merged.splits["test"][0].masks[0]
    assert [merged.classes[label] for label in mask[[5, 9, 35], [0, 9, 63]]] == ["sidewalk", "road", "person"]
    assert mask[0, 0] == 255


def test_m3eds_labels_without_their_events_name_the_download(tmp_path):
    write_m3ed(tmp_path, TEST).unlink()
    with pytest.raises(InputError, match=f"Download {TEST}_data.h5"):
        open_dataset(tmp_path)


def test_mvsec_has_its_size_and_frames_and_its_ground_truth_is_no_recording(tmp_path):
    start, path = 1_504_645_177, tmp_path / "outdoor_day1_data.hdf5"
    with h5py.File(path, "w") as file:
        file["davis/left/events"] = [(3, 4, start + 0.425_001, -1), (5, 6, start + 0.5, 1)]
        file["davis/right/events"] = [(7, 8, start + 0.43, 1)]
        file["davis/left/image_raw"] = np.full((2, 260, 346), 9, np.uint8)
        file["davis/left/image_raw_ts"] = [start + 0.43, start + 0.46]
    with h5py.File(tmp_path / "outdoor_day1_gt.hdf5", "w") as file:
        file["davis/left/depth_image_raw"] = np.zeros((1, 260, 346))

    left = open_recording(path)
    events = left.read()
    assert (left.width, left.height, events.y.tolist(), events.p.tolist()) == (346, 260, [4, 6], [0, 1])
    assert (np.r_[events.t, left.frames.t] - start * 10**6).tolist() == [425_001, 500_000, 430_000, 460_000]
    assert left.frames[1].shape == (260, 346)
    right = open_recording(path, topic="davis/right/events")
    assert (right.read().x.tolist(), right.frames) == ([7], None)
    assert find_recordings(tmp_path) == [path]
