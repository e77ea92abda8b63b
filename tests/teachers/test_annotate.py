"""`annotate --prompts`, and the masks that it may and may not touch."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import small_capture
from tiny_teachers import FRAME_US, BrightSam, outside_by, picture_at, square_at, write_square

import evseg
from evseg.core.streams import MemoryTable
from evseg.formats.capture.folder import open_capture
from evseg.formats.images.files import read_ids, write_image
from evseg.teachers.annotation.subject import open_subject
from evseg.teachers.annotation.suggestions import FrameRanking

CUP = {"frame": 1, "label": "cup", "box": [2, 2, 6, 6]}


@pytest.fixture(autouse=True)
def bright_sam(monkeypatch):
    monkeypatch.setattr("evseg.teachers.sam.Sam", BrightSam)


@pytest.fixture
def capture(tmp_path):
    return small_capture.write_capture(tmp_path / "capture", masks=False)


def test_prompts_make_a_captures_masks(cli, capture, tmp_path):
    book = {"frame": 1, "label": "book", "box": [0, 0, 10, 8]}
    prompts = [CUP | {"frame": 3}, CUP, book, {"frame": 3, "label": "pen", "points": [[56, 8]]}]
    (tmp_path / "prompts.json").write_text(json.dumps(prompts), "utf-8-sig")
    assert cli("annotate", capture, "--prompts", tmp_path / "prompts.json").status == 0
    opened, expected = open_capture(capture), np.zeros((48, 64), np.uint8)
    expected[:8, :10], expected[2:6, 2:6] = 2, 1  # The smaller object lies on top.
    assert (opened.annotated, opened.classes) == ((1, 3), ("background", "cup", "book", "pen"))
    assert np.array_equal(opened.masks[1], expected)
    assert np.array_equal(read_ids(capture / "masks/000001.png"), expected)
    assert opened.masks[3][8, 56] == 3


def test_a_later_run_keeps_the_ids_and_the_masks(capture):
    evseg.annotate(capture, prompts=[CUP])
    result = evseg.annotate(capture, prompts=[CUP | {"frame": 2, "label": "pen"}, CUP | {"frame": 0}])
    assert (result.frames, result.classes) == ((0, 1, 2), ("background", "cup", "pen"))
    with pytest.raises(evseg.InputError, match="--overwrite"):
        evseg.annotate(capture, prompts=[CUP])
    evseg.annotate(capture, prompts=[CUP | {"label": "pen"}], overwrite=True)
    assert open_capture(capture).masks[1].max() == 2


def test_masks_from_elsewhere_stay_and_keep_their_meaning(capture):
    write_image(capture / "masks/frame_1.png", small_capture.mask(1))
    with pytest.raises(evseg.InputError, match="never replaced"):
        evseg.annotate(capture, prompts=[CUP], overwrite=True)
    evseg.annotate(capture, prompts=[CUP | {"frame": 2}, CUP | {"frame": 3, "label": 2}])
    opened = open_capture(capture)
    assert np.array_equal(opened.masks[1], small_capture.mask(1))
    assert (opened.masks[2].max(), opened.masks[3].max()) == (3, 2)


def test_a_mask_that_the_user_retouched_stays(capture):
    evseg.annotate(capture, prompts=[CUP])
    write_image(capture / "masks/000001.png", np.minimum(small_capture.mask(1), 1))
    with pytest.raises(evseg.InputError, match="never replaced"):
        evseg.annotate(capture, prompts=[CUP], overwrite=True)


def test_a_label_map_from_elsewhere_gives_the_ids(capture):
    labelmap = "pen:1,2,3::\nbackground:0,0,0::\ncup:9,9,200::\n"
    (capture / "masks/labelmap.txt").write_text(labelmap)
    evseg.annotate(capture, prompts=[CUP])
    assert np.unique(open_capture(capture).masks[1]).tolist() == [0, 2]
    with pytest.raises(evseg.InputError, match="has no 'book'"):
        evseg.annotate(capture, prompts=[CUP | {"frame": 0, "label": "book"}])
    assert (capture / "masks/labelmap.txt").read_text() == labelmap


def test_masks_that_new_ones_would_spoil_are_refused(capture):
    write_image(capture / "masks/000000.png", np.dstack([small_capture.mask(0) * n for n in (100, 20, 0)]))
    with pytest.raises(evseg.InputError, match="cannot join"):
        evseg.annotate(capture, prompts=[CUP])
    (capture / "annotations.xml").write_text("<annotations/>")
    with pytest.raises(evseg.InputError, match="another tool's export"):
        evseg.annotate(capture, prompts=[CUP])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"frame": 4}, "from 0 to 3"),
        ({"frame": -1}, "from 0 to 3"),
        ({"box": [30, 30, 10, 10]}, "left, top, right, bottom"),
        ({"box": [0.1, 0.1, 0.5, 0.5]}, "in pixels"),
        ({"box": [1, 2, 3]}, "length 4"),
        ({"box": None}, "neither a box"),
        ({"points": [[99, 1]]}, "outside the 64×48"),
        ({"label": "a:b"}, "cannot be a label"),
        ({"bbox": [1, 1, 5, 5]}, "unknown field"),
    ],
)
def test_one_bad_prompt_stops_all(capture, change, message):
    with pytest.raises(evseg.InputError, match=message):
        evseg.annotate(capture, prompts=[CUP | {"frame": 0}, CUP | change])
    assert not list((capture / "masks").iterdir())


def test_a_recordings_events_get_the_carried_masks(square, tmp_path):
    result = evseg.annotate(
        square, tmp_path / "out", prompts=[{"frame": 3, "label": "box", "box": [0, 0, 128, 96]}]
    )
    assert np.array_equal(read_ids(result.masks / "000003.png"), square_at(3 * FRAME_US))
    (recording,) = evseg.open_dataset(tmp_path / "out").splits["train"]
    events = recording.read(None, 650_000)
    distance = outside_by(events.x, events.y, events.t)
    assert recording.classes == ("background", "box")
    assert np.mean(events.label[distance < -1] == 1) > 0.95
    assert np.mean(events.label[distance > 4] == 1) < 0.04
    assert (recording.read(750_000).label == 255).all()


def test_another_recording_does_not_take_over_the_masks(square, tmp_path):
    box = {"frame": 3, "label": "box", "box": [0, 0, 128, 96]}
    evseg.annotate(square, tmp_path / "out", prompts=[box])
    recording = evseg.open_recording(square)
    other = replace(recording, events=MemoryTable(recording.read(FRAME_US)))
    with pytest.raises(evseg.InputError, match="another recording"):
        evseg.annotate(other, tmp_path / "out", prompts=[box], overwrite=True)
    assert evseg.annotate(square, tmp_path / "out", prompts=[box | {"frame": 4}]).frames == (3, 4)


def test_a_recording_without_frames_is_annotated_on_pictures(tmp_path, monkeypatch):
    monkeypatch.setattr(BrightSam, "encode", lambda _, image: image[..., 0] >= 0)
    source = write_square(tmp_path / "events.h5", 4, with_frames=False)
    prompts = [CUP, CUP | {"label": "cup #2", "box": [20, 20, 40, 40]}]
    recording = evseg.open_recording(evseg.annotate(source, tmp_path / "out", prompts=prompts).labelled)
    assert recording.classes == ("background", "cup")
    assert recording.frames.t.tolist() == [window.end for window in recording.windows()]
    assert (recording.masks[1][30, 30], recording.instance_masks[1][30, 30]) == (1, 2)


def test_the_best_frame_is_sharp_and_far_from_annotated_ones(tmp_path):
    (tmp_path / "rgb").mkdir()
    for frame in range(15):
        image = picture_at(frame * FRAME_US)
        write_image(tmp_path / f"rgb/{frame}.png", cv2.blur(image, (9, 1)) if frame == 7 else image)
    with open_subject(tmp_path, None, None, False) as subject:
        ranking = FrameRanking(subject)
    assert ranking.best([]) in (4, 5, 6, 8, 9, 10)
    assert ranking.best([2]) >= 9
