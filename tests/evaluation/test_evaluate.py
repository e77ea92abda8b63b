import csv
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from labelled_data import CLASSES, HEIGHT, WIDTH, EventDetector, write_png, write_recording
from sklearn.metrics import accuracy_score, confusion_matrix, jaccard_score
from small_models import small_model

from evseg import InputError, evaluate, open_dataset, open_recording, segment
from evseg.core.errors import InputWarning
from evseg.core.events import Events
from evseg.evaluation.score import score
from evseg.formats.stored import RecordingWriter
from evseg.models import instances
from evseg.models.checkpoint import save_model


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    write_recording(folder / "train/a.h5", seed=9, classes=())
    for seed, light in enumerate(["low", "good", "low"]):
        write_recording(folder / f"test/{seed}.h5", seed, classes=(), conditions={"light": light})
    return folder


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    save_model(small_model("kwyaf-lite"), path)
    return path


class SquareFinder(EventDetector):
    instances = True

    def step(self, inputs, state):
        seen = inputs.counts[0, 0] > 0
        y, x = torch.meshgrid(*map(torch.arange, seen.shape), indexing="ij")
        own = torch.zeros(instances.CHANNELS, *seen.shape)
        own[0], own[1] = (torch.where(x < 48, 13.5, 73.5) - x) / instances.UNIT, (13.5 - y) / instances.UNIT
        own[instances.LOG_SHARPNESS], own[instances.SEED] = 1, torch.where(seen, 9, -9)
        classes = 20 * super().step(inputs, state)[0]
        return torch.cat([classes, own[None, None].to(classes)], dim=2), state


def detected(recording, time):
    mask, events = np.zeros((HEIGHT, WIDTH), int), recording.read()
    recent = (time - 50_000 <= events.t) & (events.t < time)
    mask[events.y[recent], events.x[recent]] = 1
    return mask


def test_pixel_scores_equal_scikit_learn(data):
    recordings = open_dataset(data).splits["test"]
    truth = np.array([[one.masks[i] for i in range(3)] for one in recordings])
    predicted = np.array([[detected(one, time) for time in one.masks.t] for one in recordings])
    known = truth != 255
    result = evaluate(data, EventDetector())

    assert (result.samples, result.protocol.over, result.split) == (9, "pixels", "test")
    assert result.accuracy == pytest.approx(accuracy_score(truth[known], predicted[known]))
    assert list(result.iou.values()) == pytest.approx(
        jaccard_score(truth[known], predicted[known], average=None)
    )
    low = truth[::2][known[::2]], predicted[::2][known[::2]]
    assert result.by_condition()["light"]["low"].miou == pytest.approx(jaccard_score(*low, average="macro"))


def test_events_at_or_after_a_label_are_not_seen(tmp_path):
    with RecordingWriter(tmp_path / "a.h5", 4, 1) as writer:
        writer.add_events(Events([0, 1, 2, 3], [0] * 4, [9_999, 10_000, 59_999, 60_000], [1] * 4))
        writer.add_mask(60_000, [[0, 1, 1, 0]])
    assert evaluate(tmp_path, EventDetector()).accuracy == 1


def test_raw_masks_are_scored_through_the_view_of_a_rectifying_model(tmp_path):
    shifted = np.array([[[1.5, 0], [2.5, 0], [3.5, 0], [4.5, 0]]], np.float32)
    with RecordingWriter(tmp_path / "a.h5", 4, 1, rectify_map=shifted) as writer:
        writer.add_events(Events([1], [0], [0], [1]))
        writer.add_mask(1, [[0, 1, 0, 0]])
    counts = evaluate(tmp_path, EventDetector(CLASSES[:2], rectify=True)).confusion.counts
    assert counts.tolist() == [[2, 0, 1], [0, 1, 0]]


def test_event_scores_are_those_of_what_segment_writes(data, model_file, tmp_path, cli):
    source = data / "test/1.h5"
    segment(source, model=model_file, out=tmp_path / "1", events=True, video=False)
    truth, predicted = (
        open_recording(source).read().label,
        open_recording(tmp_path / "1/events.h5").read().label,
    )
    expected = confusion_matrix(truth[truth != 255], predicted[truth != 255])

    assert (evaluate(source, model_file, over="events").confusion.counts[:, :-1] == expected).all()
    assert (evaluate(source, predictions=tmp_path / "1").confusion.counts[:, :-1] == expected).all()
    printed = json.loads(cli("evaluate", data, "--model", model_file, "--over", "Events", "--json").out)
    assert printed["recordings"]["1"]["accuracy"] == pytest.approx(expected.trace() / expected.sum())
    assert list(printed["iou"]) == ["class 0", "class 1", "class 2"]
    assert (printed["samples"], printed["miou"]) == (9, pytest.approx(np.mean([*printed["iou"].values()])))


def test_a_limit_bounds_the_samples_and_scoring_leaves_the_model_in_training(data):
    model, recordings = EventDetector().train(), open_dataset(data).splits["test"]
    assert [one.scores.samples for one in score(model, recordings, limit=3).recordings] == [1, 1, 1]
    assert score(model, recordings, over="events", limit=2).samples == 2
    assert model.training


def test_two_processes_count_each_sample_once(data, model_file):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    command = [
        "-m",
        "evseg",
        "evaluate",
        data,
        "--model",
        model_file,
        "--over=pixels",
        "--device=cpu",
        "--json",
    ]
    run = subprocess.run([*launch, "--local-addr=127.0.0.1", *command], capture_output=True, check=True)
    printed, alone = json.loads(run.stdout), evaluate(data, model_file, over="pixels", device="cpu")

    assert (printed["samples"], printed["scored"]) == (9, alone.confusion.total)
    assert printed["miou"] == pytest.approx(alone.miou, abs=1e-3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_batches_on_cuda_score_as_single_clips_on_the_cpu(data):
    on_cuda, on_cpu = (evaluate(data, EventDetector(), device=device) for device in ("cuda", "cpu"))
    assert (on_cuda.confusion.counts == on_cpu.confusion.counts).all()


@pytest.mark.parametrize("classes", [("road", "car", "sky"), ("background", "other", "moving"), ("a", "b")])
def test_a_model_with_other_classes_is_refused(tmp_path, classes):
    with pytest.raises(
        InputError, match="has the classes 0 background, 1 moving, 2 other, but the model has"
    ):
        evaluate(write_recording(tmp_path / "a.h5"), EventDetector(classes))


def test_a_class_that_is_only_renamed_is_compared_by_id(tmp_path):
    with pytest.warns(InputWarning, match="compared by id"):
        result = evaluate(write_recording(tmp_path / "a.h5"), EventDetector(("Background", "mover", "other")))
    assert result.samples == 3


def test_classes_of_one_name_keep_their_own_scores(tmp_path):
    classes = ("table", "cup", "cup")
    result = evaluate(write_recording(tmp_path / "a.h5", classes=classes), EventDetector(classes))
    assert list(result.iou) == ["table", "cup", "cup (2)"]


def test_bad_requests_name_their_cause(data, model_file, tmp_path, cli):
    stray = write_recording(tmp_path / "stray.h5", classes=(), labels=(0, 7))
    bare = write_recording(tmp_path / "bare.h5", labels=(), classes=(), masks=0)
    model = ("--model", model_file)
    for arguments, cause in [
        ((data,), "either --model"),
        ((data, *model, "--split", "tset"), "Did you mean 'test'"),
        ((data, *model, "--over", "pixel"), "Did you mean 'pixels'"),
        ((data, *model, "-o", stray), "no kind of report"),
        ((stray, *model), "has the label 7"),
        ((bare, *model), "has no labels"),
        ((bare, *model, "--over", "pixels"), "has no masks"),
        ((data, "--predictions", tmp_path), "no predictions for 0"),
    ]:
        run = cli("evaluate", *arguments)
        assert (run.status, run.out) == (2, "")
        assert cause in run.err


def test_predicted_masks_pair_up_by_order_or_by_time(tmp_path):
    recording = open_recording(write_recording(tmp_path / "a.h5", labels=(0, 1, 2)))
    out = tmp_path / "predicted"
    for index, name in enumerate(["8.png", "9.PNG", "10.png"]):
        write_png(out / name, recording.masks[index])
    assert evaluate(recording.path, predictions=out).accuracy == 1

    write_png(out / "1.png", np.zeros((HEIGHT, WIDTH)))
    with pytest.raises(InputError, match="4 PNG files for the 3 scored masks"):
        evaluate(recording.path, predictions=out)
    (out / "timestamps.txt").write_text("1000\n51000\n101000\n151000\n")
    assert evaluate(recording.path, predictions=out).accuracy == 1
    (out / "timestamps.txt").write_text("1\n51\n101\n151\n")
    with pytest.raises(InputError, match="no prediction near the label"):
        evaluate(recording.path, predictions=out)


def test_predicted_events_must_cover_the_recording(tmp_path):
    source = write_recording(tmp_path / "a.h5", labels=(0, 1, 2))
    labels = open_recording(source).read().label
    np.save(tmp_path / "a.npy", labels.astype(int))
    assert evaluate(source, predictions=tmp_path / "a.npy").miou == 1
    np.save(tmp_path / "a.npy", labels[:-1])
    with pytest.raises(InputError, match="1,499 labels"):
        evaluate(source, predictions=tmp_path / "a.npy")
    with pytest.raises(InputError, match="other events"):
        evaluate(source, predictions=write_recording(tmp_path / "b.h5", seed=1, masks=0))


def test_predictions_that_name_other_classes_are_refused(tmp_path):
    predicted = write_recording(tmp_path / "predicted.h5", classes=CLASSES[::-1])
    with pytest.raises(InputError, match="has the classes 0 background"):
        evaluate(write_recording(tmp_path / "a.h5"), predictions=predicted)


def test_predicted_instance_masks_are_matched(tmp_path):
    with RecordingWriter(tmp_path / "a.h5", 3, 1) as writer:
        writer.add_events(Events([0], [0], [0], [1]))
        writer.add_mask(1, None, [[0, 1, 2]])
    write_png(tmp_path / "predicted/masks/0.png", [[0, 1, 1]])
    write_png(tmp_path / "predicted/instances/0.png", [[0, 9, 4]])
    for predicted in ("predicted", "a.h5"):
        assert evaluate(tmp_path / "a.h5", predictions=tmp_path / predicted).matched_iou == 1


def test_masks_and_labelled_events_are_not_pooled(tmp_path):
    write_recording(tmp_path / "events.h5", masks=0)
    with RecordingWriter(tmp_path / "masks.h5", 1, 1) as writer:
        writer.add_events(Events([0], [0], [0], [1]))
        writer.add_mask(1, [[1]])
    with pytest.raises(InputError, match="separate folders"):
        evaluate(tmp_path, EventDetector())


def test_objects_are_matched_once_for_a_whole_recording(tmp_path):
    """The predicted ids are perfect in each window, but swap for the last of four."""
    t, x = np.repeat(50_000 * np.arange(4), 2), np.tile([0, 1], 4)
    for name, ids in {"true": x + 1, "predicted": [7, 9, 7, 9, 7, 9, 9, 7]}.items():
        with RecordingWriter(tmp_path / f"{name}.h5", 2, 1) as writer:
            writer.add_events(Events(x, 0 * x, t, x, label=np.ones(8), instance=ids))
    result = evaluate(tmp_path / "true.h5", predictions=tmp_path / "predicted.h5", matched=True)
    assert (result.matched_iou, result.foreground_iou) == (pytest.approx(3 / 5), 1)


@pytest.mark.parametrize("over", ["pixels", "events"])
def test_an_instance_model_is_scored_on_the_ids_that_the_segmenter_tracks(tmp_path, over):
    """Two squares of two classes, and a model that points each pixel with an event at its square's centre."""
    ids = np.zeros((HEIGHT, 96), np.uint8)
    ids[4:24, 4:24], ids[4:24, 64:84] = 2, 1
    y, x = np.nonzero(ids)
    with RecordingWriter(tmp_path / "a.h5", 96, HEIGHT, CLASSES) as writer:
        for start in (0, 50_000, 100_000):
            writer.add_events(Events(x, y, np.full(len(x), start), x % 2, ids[y, x]))
            writer.add_mask(start + 50_000, ids)
    result = evaluate(
        tmp_path / "a.h5", SquareFinder(("table", "object")), over=over, report=tmp_path / "r.html"
    )

    assert (result.samples, len(result.matches), result.iou["object"]) == (3, 2, 1)
    assert result.matched_iou == 1
    assert "class-id mIoU" not in result.headline()


@pytest.mark.parametrize("over", ["pixels", "events"])
def test_the_report_is_self_contained_and_keeps_names_as_text(tmp_path, over):
    classes = ("<script>alert(1)</script>", "b", "c")
    for seed in range(4):
        write_recording(
            tmp_path / f"data/{seed}.h5", seed, classes, conditions={r"$\bad$": f"$\\{seed % 2}$"}
        )
    result = evaluate(tmp_path / "data", EventDetector(classes), over=over, report=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")

    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert page.count("src=") == page.count('src="data:image/') == 1 + 8 * 4
    assert f"{100 * result.miou:.2f}" in page
    scores = [score for score, _ in result.extremes]
    assert scores == sorted(scores)


def test_a_report_has_the_format_of_its_suffix(tmp_path):
    for seed, name in enumerate(["=1+1", "b"]):
        write_recording(tmp_path / f"data/{name}.h5", seed)
    result = evaluate(tmp_path / "data", EventDetector(), report=tmp_path / "scores.CSV")
    rows = list(csv.DictReader((tmp_path / "scores.CSV").read_text("utf-8").splitlines()))
    assert [row["recording"] for row in rows] == ["(all)", "'=1+1", "b"]
    assert (float(rows[0]["miou"]), float(rows[0]["iou_moving"])) == (result.miou, result.iou["moving"])
    evaluate(tmp_path / "data", EventDetector(), report=tmp_path / "scores.json")
    assert json.loads((tmp_path / "scores.json").read_text()) == result.to_dict()
    with pytest.raises(InputError, match=r"End it in \.html, \.csv or \.json"):
        evaluate(tmp_path / "data", EventDetector(), report=tmp_path / "scores.xlsx")
