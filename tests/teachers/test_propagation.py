"""Masks for a capture's other views, against exactly ray-traced boxes."""

from dataclasses import replace

import box_scene
import cv2
import numpy as np
import pytest

import evseg
from evseg.core.errors import InputWarning
from evseg.formats.capture.calibration import RigCamera
from evseg.formats.capture.folder import open_capture
from evseg.formats.capture.writer import CaptureWriter
from evseg.formats.images.files import read_ids, write_image
from evseg.teachers.annotation.propagation import Propagation

LEFT = 110  # Cropped so, the first box is cut off in the middle frame, and comes into view before it.


class ShadeSam:
    """Stands in for SAM. The first box is brighter than the table, and the second darker."""

    def __init__(self, *_):
        pass

    def encode(self, image):
        return np.select([image[..., 0] > 120, image[..., 0] < 55], [1, 2], 0)

    def segment(self, ids, box=None, points=()):
        left, top, right, bottom = map(int, box or (*points[0], points[0][0] + 1, points[0][1] + 1))
        return ids == np.bincount(ids[top:bottom, left:right].ravel(), minlength=2)[1:].argmax() + 1


class LostSam(ShadeSam):
    def segment(self, ids, box=None, points=()):
        return np.ones(ids.shape, bool)


def cropped(capture):
    images = {k: [one[:, LEFT:].copy() for one in getattr(capture, k)] for k in ("colour", "depth", "masks")}
    camera = replace(capture.camera, width=capture.camera.width - LEFT, cx=capture.camera.cx - LEFT)
    return replace(capture, camera=camera, **images)


def propagated(capture, sam):
    masks = dict(Propagation(replace(capture, annotated=(5,), masks={5: capture.masks[5]})).masks(sam))
    assert {0, 10} <= set(masks)
    return masks


@pytest.mark.parametrize("sliding", [0.0, 0.3])
def test_what_comes_into_view_joins_its_object(sliding):
    capture = cropped(box_scene.film(sliding=sliding).capture)
    capture = replace(capture, trajectory=None) if sliding else capture
    assert np.sum(capture.masks[0] == 1) > 1.5 * np.sum(capture.masks[5] == 1)
    for frame, mask in propagated(capture, ShadeSam()).items():
        for number in np.unique(capture.masks[frame])[1:]:
            assert box_scene.iou(capture.masks[frame], mask, number) > 0.9


def test_an_outline_that_contradicts_the_masks_is_not_taken():
    capture = cropped(box_scene.film().capture)
    mask, truth = propagated(capture, LostSam())[0], capture.masks[0]
    assert np.mean((mask == truth)[mask != 255]) > 0.99
    assert np.mean(mask[truth == 1] == 255) > 0.3


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr("evseg.teachers.sam.Sam", ShadeSam)
    capture = box_scene.film().capture
    (rig,) = capture.event_cameras
    members = [RigCamera("cam0", capture.camera), RigCamera("cam1", rig.camera, rig.from_colour)]
    with CaptureWriter(tmp_path / "capture", members) as writer:
        for frame, t in enumerate(capture.t):
            writer.add_frame(t, capture.colour[frame], capture.depth[frame], None)
            writer.add_pose(t, capture.trajectory.poses[frame])
        writer.add_events("cam1", replace(rig.recording.read(), label=None, depth=None))
    return tmp_path / "capture"


def prompts(frame):
    truth = box_scene.film().capture.masks[frame]
    boxes = [cv2.boundingRect(np.uint8(truth == number)) for number in (1, 2)]
    return [
        {"frame": frame, "label": label, "box": [x, y, x + width, y + height]}
        for label, (x, y, width, height) in zip(("box", "box #2"), boxes, strict=True)
    ]


def test_two_objects_of_one_class_are_labelled_from_one_frame(folder, tmp_path):
    result = evseg.annotate(folder, prompts=prompts(5))
    assert (result.frames, open_capture(folder).annotated) == ((5,), tuple(sorted((5, *result.propagated))))
    assert set(np.unique(open_capture(folder).masks[0])) == {0, 1, 2, 255}
    evseg.label(folder, tmp_path / "out")
    recording, truth = evseg.open_recording(tmp_path / "out/cam1.h5"), box_scene.film().truth.label
    events = recording.read()
    assert recording.classes == ("background", "box")
    assert box_scene.iou(np.minimum(truth, 1), events.label, 1) > 0.9
    assert min(box_scene.iou(truth, events.instance, number) for number in (1, 2)) > 0.9


def test_propagated_masks_give_way_unless_they_were_retouched(folder):
    assert {0, 10} < set(evseg.annotate(folder, prompts=prompts(5)).propagated)
    write_image(folder / "masks/000010.png", retouched := box_scene.film().capture.masks[10])
    result = evseg.annotate(folder, prompts=prompts(0), propagate=False)
    assert result.frames == open_capture(folder).annotated == (0, 5, 10)
    assert np.array_equal(read_ids(folder / "masks/000010.png"), retouched)


def test_a_capture_that_is_not_whole_still_gets_its_masks(folder):
    (folder / "camchain.yaml").unlink()
    with pytest.warns(InputWarning, match="not propagated.*camchain.yaml"):
        assert evseg.annotate(folder, prompts=prompts(5)).frames == (5,)


def test_propagated_masks_follow_a_change_made_in_another_program(folder, monkeypatch):
    monkeypatch.setattr("evseg.web.annotate.run_page", lambda *_: None)
    evseg.annotate(folder, prompts=prompts(5))
    own, other_view = folder / "masks/000005.png", folder / "masks/000000.png"
    written = other_view.stat().st_mtime_ns
    evseg.annotate(folder)
    assert other_view.stat().st_mtime_ns == written
    write_image(own, np.uint8(read_ids(own) == 1))
    evseg.annotate(folder)
    assert set(np.unique(read_ids(other_view))) == {0, 1, 255}
    own.unlink()
    assert not evseg.annotate(folder).propagated
    assert not other_view.exists()
