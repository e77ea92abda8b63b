"""`label --teacher` around a scripted teacher, with known mistakes, on a square whose motion is exact."""

from dataclasses import replace

import numpy as np
import pytest
from tiny_teachers import HEIGHT, WIDTH, outside_by, picture_at, write_square

import evseg
from evseg.core.errors import InputWarning
from evseg.core.recording import Timeline
from evseg.teachers import pipeline
from evseg.teachers.classes import ClassMap
from evseg.teachers.prediction import Prediction

CAR, BIRD = 1, 2
WALL, SILENT = np.s_[2:20, 90:120], np.s_[80:94, 10:40]


def region(place):
    mask = np.zeros((HEIGHT, WIDTH), bool)
    mask[place] = True
    return mask


class Script:
    """`objects(call, square)` gives (mask, class, score) for each object; `label` a semantic mask."""

    classes = ClassMap.of(["car", "bird"], None, True)

    def __init__(self, objects=lambda _, square: [(square, CAR, 0.99)], label=None):
        self.objects, self.label, self.calls = objects, label, 0
        self.kind = "semantic" if label else "detector"

    def __call__(self, image, is_picture):
        call, square, self.calls = self.calls, image[..., 0] > 127, self.calls + 1
        if self.label:
            return Prediction.without_objects(self.label(call, square).astype(np.uint8))
        blank = Prediction.without_objects(np.zeros(square.shape, np.uint8))
        found = self.objects(call, square)
        return Prediction(blank.label, *map(np.array, zip(*found, strict=True))) if found else blank


@pytest.fixture
def run(monkeypatch, tmp_path, square):
    def run(script, source=square, **options):
        monkeypatch.setattr(pipeline._Job, "teacher", script)
        return evseg.label(source, tmp_path / "out", teacher="some/teacher", **options)

    return run


def labelled(summary):
    (review,) = summary.done.values()
    events = review.recording.read()
    return review.recording, events, outside_by(events.x, events.y, events.t)


def test_key_frames_label_every_event_at_its_own_time(run, square):
    recording, events, distance = labelled(run(script := Script()))
    assert script.calls == 5  # of 17 frames, between which the square moves by 4 pixels
    assert np.mean(events.label[distance < 0] == CAR) > 0.99
    assert np.mean(events.label[distance > 3.5] == 0) > 0.98
    assert np.array_equal(events.instance, events.label == CAR)
    assert np.array_equal(events.t, evseg.open_recording(square).read().t)
    assert recording.classes == ("background", "car", "bird")
    assert recording.conditions["labels"] == "model-labelled"
    assert len(recording.masks) == len(recording.instance_masks) == len(recording.frames) == 17


def test_what_flickers_or_has_no_events_is_unknown(run):
    def objects(call, square):
        once = [(region(WALL), BIRD, 0.99)] * (call == 2)
        return [(square, CAR, 0.99), (region(SILENT), BIRD, 0.99), *once]

    recording, *_ = labelled(run(Script(objects)))
    masks = np.array([recording.masks[index] for index in range(17)])
    assert BIRD not in masks
    assert (masks[8][WALL] == 255).all()
    assert (masks[8][SILENT] == 255).all()
    assert (masks[0][WALL] == 0).all()


def test_an_object_outlasts_a_miss_and_a_wrong_name(run):
    script = Script(lambda call, square: [] if call == 1 else [(square, BIRD if call == 3 else CAR, 0.9)])
    _, events, distance = labelled(run(script, every=0.1))
    assert np.mean(events.label[distance < -1] == CAR) > 0.8
    assert BIRD not in events.label
    assert events.instance.max() == 1


def test_a_part_of_an_object_is_no_second_object(run):
    script = Script(lambda _, square: [(square & region(np.s_[45:]), CAR, 0.9), (square, CAR, 0.99)])
    assert labelled(run(script))[1].instance.max() == 1


def test_low_scores_are_unknown(run):
    _, events, distance = labelled(run(Script(lambda _, square: [(square, CAR, 0.6)])))
    assert CAR not in events.label
    assert np.mean(events.label[distance < -2] == 255) > 0.95


def test_semantic_masks_are_filtered_too(run):
    def label(call, square):
        return np.where(square, CAR, BIRD * (region(SILENT) | (region(WALL) & (call == 2))))

    _, events, distance = labelled(summary := run(Script(label=label)))
    recording = labelled(summary)[0]
    assert np.mean(events.label[distance < -1] == CAR) > 0.98
    assert np.mean(recording.masks[8] == BIRD) < 0.002
    assert events.instance is None


def test_events_far_from_any_frame_are_unknown(run, square):
    recording = evseg.open_recording(square)
    frames = Timeline(recording.frames.t[:11], [recording.frames[index] for index in range(11)])
    _, events, _ = labelled(run(Script(), replace(recording, frames=frames)))
    assert (events.between(600_000, None).label == 255).all()
    assert np.mean(events.between(None, 500_000).label == 255) < 0.02


def test_rectified_frames_label_raw_events(run, square):
    recording = evseg.open_recording(square)
    mirror = np.float32(np.dstack(np.meshgrid(np.arange(WIDTH)[::-1], np.arange(HEIGHT))))
    frames = Timeline(recording.frames.t, [picture_at(t)[:80, ::-1].copy() for t in recording.frames.t])
    result, events, distance = labelled(
        run(Script(), replace(recording, frames=frames, rectify_map=mirror, rectified=True))
    )
    assert result.rectified
    assert np.mean(events.label[distance < 0] == CAR) > 0.99


def test_pictures_stand_in_for_frames_of_another_camera(run, tmp_path):
    recording = evseg.open_recording(write_square(tmp_path / "short.h5", 2))
    other = Timeline(np.array([0]), [np.zeros((200, 300), np.uint8)])
    with pytest.warns(InputWarning, match="300×200"):
        result, *_ = labelled(run(script := Script(lambda *_: []), replace(recording, frames=other)))
    assert result.conditions["teacher_input"] == "pictures"
    assert script.calls == 2


def test_an_interrupted_run_resumes(run, tmp_path):
    def interrupted(call, square):
        if call == 3:
            raise KeyboardInterrupt
        return [(square, CAR, 0.99)]

    with pytest.raises(KeyboardInterrupt):
        run(Script(interrupted))
    assert not (tmp_path / "out/square.h5").exists()
    _, resumed, _ = labelled(run(script := Script()))
    assert script.calls == 2
    assert np.array_equal(resumed.label, labelled(run(Script(), overwrite=True))[1].label)
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        ".evseg-outputs",
        "report.html",
        "square.h5",
    }


def test_a_folder_keeps_its_splits_and_skips_finished_work(run, tmp_path):
    for name in ("train", "val"):
        (tmp_path / name).mkdir()
        write_square(tmp_path / name / "<a>.h5", 3)
    (tmp_path / "square.h5").write_text("damaged")
    first = run(Script(), tmp_path)  # The output lies inside the input.
    assert (len(first.done), list(first.failed)) == (2, [tmp_path / "square.h5"])
    assert set(evseg.open_dataset(tmp_path / "out").splits) == {"train", "val"}
    again = run(script := Script(), tmp_path)
    assert (len(again.skipped), again.done, script.calls) == (2, {}, 0)
    assert "val/&lt;a&gt;.h5" in (tmp_path / "out/report.html").read_text()
    assert "already exists" in run(Script(), tmp_path, every=0.5).failed[tmp_path / "val/<a>.h5"]


def test_nothing_is_replaced_unasked(run, square, tmp_path):
    run(Script())
    with pytest.raises(evseg.InputError, match="--overwrite"):
        run(Script())
    with pytest.raises(evseg.InputError, match="input of this run"):
        evseg.label(square, tmp_path, teacher="some/teacher", overwrite=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "add --teacher"),
        (["--classes", "car"], "--classes is for a teacher"),
        (["--teacher", "a/b", "--every", "nan"], "--every"),
        (["--teacher", "a/b", "--method", "icp"], "--method"),
    ],
)
def test_wrong_options(cli, square, tmp_path, options, message):
    result = cli("label", square, "-o", tmp_path / "out", *options)
    assert (result.status, message in result.err) == (2, True)
    assert not (tmp_path / "out").exists()
