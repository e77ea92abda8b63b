import pickle
import shutil

import cv2
import numpy as np
import pytest
import yaml
from labelled_data import DSEC_LAYOUTS, DSEC_OFFSET, EventDetector, write_ddd17, write_dsec, write_png
from small_capture import rigid

from evseg import InputError, evaluate, open_dataset, open_recording, train
from evseg.core.errors import InputWarning

TRAIN, TEST = "zurich_city_00_a", "zurich_city_13_a"
pytestmark = pytest.mark.filterwarnings("ignore:.* of the standard split")


@pytest.mark.parametrize("layout", DSEC_LAYOUTS)
def test_dsec_opens_in_every_layout_with_the_standard_sampling(tmp_path, layout):
    write_dsec(tmp_path, "train", TRAIN, layout, labels=7)
    write_dsec(tmp_path, "test", TEST, layout)
    with pytest.warns(InputWarning, match="zurich_city_14_c, zurich_city_15_a .* test_events.zip"):
        dataset = open_dataset(tmp_path)
    (train,), (test,) = dataset.splits["train"], pickle.loads(pickle.dumps(dataset)).splits["test"]

    assert (train.path.name, len(train.masks), test.path.name) == (TRAIN, 1, TEST)
    assert (test.masks.t - DSEC_OFFSET).tolist() == [350_000, 450_000, 550_000]
    assert [np.argwhere(test.masks[i] == 1).tolist() for i in range(3)] == [[[22, x]] for x in (63, 83, 103)]
    assert (dataset.classes[10], dataset.colours[5]) == ("traffic sign", (128, 64, 128))


@pytest.mark.parametrize("settings", [{}, {"rectify": True, "crop_height": 440}])
@pytest.mark.parametrize("count", [11, 19])
def test_dsec_is_scored_rectified_and_cropped(tmp_path, count, settings):
    write_dsec(tmp_path, "test", TEST, class_counts=(11, 19))
    result = evaluate(tmp_path, EventDetector(tuple(map(str, range(count))), **settings))

    assert (result.samples, result.confusion.total, result.miou) == (3, 3 * (440 * 640 - 1), 1)
    assert list(result.iou) == (["background", "building"] if count == 11 else ["road", "sidewalk"])


@pytest.mark.parametrize(
    ("piece", "archive"),
    [
        (f"{TEST}/events/left/events.h5", "test_events.zip"),
        (f"{TEST}/events/left/rectify_map.h5", "test_events.zip"),
        (f"test/{TEST}/11classes", "test_semantic_segmentation.zip"),
        (f"test/{TEST}/{TEST}_semantic_timestamps.txt", "test_semantic_segmentation.zip"),
    ],
)
def test_a_missing_piece_of_dsec_is_named_with_its_archive(tmp_path, piece, archive):
    write_dsec(tmp_path, "test", TEST, labels=7)
    (tmp_path / piece).rename(tmp_path / ".removed")
    with pytest.raises(InputError, match=archive):
        list(open_dataset(tmp_path).splits["test"])


def test_unlabelled_dsec_sequences_are_passed_over(tmp_path):
    write_dsec(tmp_path, "train", TRAIN, labels=7)
    shutil.copytree(tmp_path / TRAIN, tmp_path / "interlaken_00_c")
    assert [one.path.name for one in open_dataset(tmp_path).splits["train"]] == [TRAIN]


def test_dsec_timestamps_may_be_saved_by_windows_but_must_be_complete(tmp_path):
    write_dsec(tmp_path, "test", TEST, labels=7)
    path = tmp_path / f"test/{TEST}/{TEST}_semantic_timestamps.txt"
    lines = path.read_text().split()
    path.write_text("\ufeff# µs\r\n" + "\r\n\r\n".join(lines), "utf-8")
    assert open_dataset(tmp_path).splits["test"][0].masks.t.tolist() == [DSEC_OFFSET + 350_000]
    path.write_text("\n".join(lines[1:]))
    with pytest.raises(InputError, match="6 times for 7 images"):
        open_dataset(tmp_path).splits["test"][0]


@pytest.mark.parametrize("half", [TEST, f"test/{TEST}"])
def test_either_half_of_a_dsec_sequence_opens_as_a_recording(tmp_path, half):
    write_dsec(tmp_path, "test", TEST, labels=7)
    recording = open_recording(tmp_path / half)
    assert (len(recording.read()), len(recording.masks), recording.width) == (14, 7, 640)
    assert len(open_dataset(tmp_path / half).splits["train"][0].masks) == 1


def test_dsec_predictions_pair_up_by_file_name(tmp_path):
    write_dsec(tmp_path / "dsec", "test", TEST)
    shutil.copytree(tmp_path / f"dsec/test/{TEST}/11classes", tmp_path / "predicted" / TEST)
    write_png(tmp_path / "predicted" / TEST / "000008.png", np.zeros((480, 640)))
    result = evaluate(tmp_path / "dsec", predictions=tmp_path / "predicted")
    assert result.iou["building"] == pytest.approx(2 / 3)


def test_ddd17_is_split_by_name_and_scored_on_the_top_rows(tmp_path):
    for number in (1, 3, 5, 6):
        write_ddd17(tmp_path / f"ddd17_seg/data/dir{number}")
    with pytest.warns(InputWarning, match="dir0, dir4, dir7"):
        dataset = open_dataset(tmp_path)
    result = evaluate(dataset, EventDetector(dataset.classes))

    names = {split: [one.path.name for one in recordings] for split, recordings in dataset.splits.items()}
    assert names == {"train": ["dir3", "dir6"], "test": ["dir1"]}
    assert (result.confusion.total, result.iou) == (3 * 200 * 346, {"flat": 1, "background": 1})


def test_ddd17_masks_are_read_from_their_zip(tmp_path):
    write_ddd17(tmp_path)
    shutil.make_archive(tmp_path / "segmentation_masks", "zip", tmp_path, "segmentation_masks")
    shutil.rmtree(tmp_path / "segmentation_masks")
    recording = pickle.loads(pickle.dumps(open_recording(tmp_path)))

    assert recording.masks.t[2] == 1_487_000_000_500_000
    assert np.argwhere(recording.masks[2]).tolist() == [[5, 10]]
    assert recording.read(end=recording.masks.t[2]).x.tolist() == list(range(1, 11))


@pytest.mark.parametrize("piece", ["events.dat.t", "events.dat.xyp", "index", "segmentation_masks"])
def test_a_missing_piece_of_ddd17_is_named_with_its_archive(tmp_path, piece):
    write_ddd17(tmp_path / "dir1")
    (tmp_path / "dir1" / piece).rename(tmp_path / "removed")
    with pytest.raises(InputError, match=rf"no {piece}.*ddd17_seg.tar.gz"):
        open_dataset(tmp_path).splits["test"][0]


def test_ddd17_masks_numbered_from_zero_are_refused(tmp_path):
    write_ddd17(tmp_path / "dir1", numbers=(0, 1))
    with pytest.raises(InputError, match="not numbered from 1 to 11"):
        open_dataset(tmp_path).splits["test"][0]


def test_ddd17_frames_beyond_the_index_are_left_out(tmp_path):
    write_ddd17(tmp_path)
    for number in (0, 11, 12):
        write_png(tmp_path / f"imgs/img_{number:08d}.png", np.full((260, 346), number))
    frames = open_recording(tmp_path).frames
    assert (frames.t.tolist(), frames[0].max()) == ([1_487_000_000_550_000], 11)


def test_the_name_of_the_folder_that_dsec_is_unpacked_in_is_no_split(tmp_path):
    write_dsec(tmp_path / "test", "train", TRAIN, labels=7)
    assert list(open_dataset(tmp_path / "test").splits) == ["train"]


def test_one_split_of_the_dsec_download_finds_its_events(tmp_path):
    write_dsec(tmp_path, "test", TEST, labels=7)
    assert len(open_dataset(tmp_path / "test").splits["test"][0].read()) == 14


def write_dsec_frames(images, calibration, count=7):
    """Each frame shows one distant red light. Returns its pixel in the rectified event view."""
    rectify_0, rectify_1 = rigid((1, -2, 0.5), 0)[:3, :3], rigid((-1, 1, 2), 0)[:3, :3]
    to_1 = rigid((0.5, 3, -1), (-0.04, 0, 0))
    light = np.array([100.0, -50, 1000])  # In the frame of the raw event camera.
    x, y, z = rectify_1 @ (to_1[:3, :3] @ light + to_1[:3, 3])
    frame = np.zeros((1080, 1440, 3), np.uint8)
    cv2.circle(frame, (round(1150 * x / z + 720), round(1150 * y / z + 570)), 9, (0, 0, 255), -1)
    (images / "images/left/rectified").mkdir(parents=True)
    encoded = cv2.imencode(".png", frame)[1]
    for k in range(count):
        (images / f"images/left/rectified/{k:06d}.png").write_bytes(encoded)
    np.savetxt(images / "images/timestamps.txt", DSEC_OFFSET + 50_000 * np.arange(1, count + 1), "%d")
    intrinsics = {
        "camRect0": {"camera_matrix": [570, 570, 335, 221]},
        "camRect1": {"camera_matrix": [1150, 1150, 720, 570]},
    }
    extrinsics = {"R_rect0": rectify_0.tolist(), "R_rect1": rectify_1.tolist(), "T_10": to_1.tolist()}
    (calibration / "calibration").mkdir(parents=True)
    (calibration / "calibration/cam_to_cam.yaml").write_text(
        yaml.safe_dump({"intrinsics": intrinsics, "extrinsics": extrinsics})
    )
    x, y, z = rectify_0 @ light
    return 570 * x / z + 335, 570 * y / z + 221


@pytest.mark.parametrize(
    ("layout", "images", "calibration"),
    [
        ("official", "", ""),
        ("KWYAF", "", "test"),
        ("a folder for each archive", "test_images", "test_calibration"),
    ],
)
def test_dsecs_frames_are_warped_into_the_rectified_event_view(tmp_path, layout, images, calibration):
    write_dsec(tmp_path, "test", TEST, layout, labels=7)
    expected = write_dsec_frames(tmp_path / images / TEST, tmp_path / calibration / TEST)
    (recording,) = pickle.loads(pickle.dumps(list(open_dataset(tmp_path).splits["test"])))
    frame = recording.frames[recording.frames.latest(recording.masks.t[0])]
    assert (len(recording.frames), frame.shape, frame[..., 1:].max()) == (7, (480, 640, 3), 0)
    np.testing.assert_allclose(np.argwhere(frame[..., 0] > 127).mean(0)[::-1], expected, atol=0.5)


def test_dsec_without_its_calibration_opens_without_frames(tmp_path):
    write_dsec(tmp_path, "test", TEST, labels=7)
    write_dsec_frames(tmp_path / TEST, tmp_path / ".elsewhere", count=1)
    with pytest.warns(InputWarning, match="Unpack test_calibration.zip .* frames are not used"):
        assert open_dataset(tmp_path).splits["test"][0].frames is None


@pytest.mark.filterwarnings("ignore:.*own training data")  # Both sequences have the same events.
def test_a_network_of_frames_trains_and_scores_on_dsec(tmp_path):
    for split, name in (("train", TRAIN), ("test", TEST)):
        write_dsec(tmp_path / "dsec", split, name, labels=7)
        write_dsec_frames(tmp_path / "dsec" / name, tmp_path / "dsec" / name)
    options = {"encoder": "resnet10t"}
    train(
        tmp_path / "dsec",
        tmp_path / "run",
        recipe="dsec",
        arch="unet",
        options=options,
        steps=1,
        batch_size=2,
        crop=[64, 64],
        workers=0,
    )
    assert evaluate(tmp_path / "dsec", tmp_path / "run").confusion.total == 440 * 640 - 1
