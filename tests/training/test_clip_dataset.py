from dataclasses import replace

import numpy as np
import pytest
import torch
from labelled_data import write_dsec
from labelled_scenes import HEIGHT, TINY, WIDTH, in_box, write_scene
from torch.utils.data import DataLoader

import evseg
from evseg import ClipDataset, InputError


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    write_scene(folder / "train/a.h5")
    write_scene(folder / "val/b.h5", seed=1, top=10)
    return folder


def test_held_out_items_are_each_mask_with_the_events_before_it(data):
    clips, recording = (
        ClipDataset(data, split="val", recipe="camvid", bins=4),
        evseg.open_recording(data / "val/b.h5"),
    )
    assert len(clips) == 16
    for (clip, labels), time in zip(clips, recording.masks.t, strict=True):
        grid = evseg.voxelize(recording.read(time - 50_000, time), WIDTH, HEIGHT, 4, time - 50_000, time)
        np.testing.assert_allclose(clip["grid"][0], grid, atol=1e-5)
        np.testing.assert_array_equal(labels, in_box(*np.indices((HEIGHT, WIDTH))[::-1], time - 1, top=10))


@pytest.mark.parametrize("window", [{}, {"window_events": 700}])
def test_without_masks_every_event_labels_its_pixel_once(window, tmp_path):
    clips = list(ClipDataset(write_scene(tmp_path / "a.h5", masks=False), augment=False, **window))
    assert all(torch.equal(labels != 255, clip["counts"][0, 0] > 0) for clip, labels in clips)
    assert sum(clip["counts"].sum() for clip, _ in clips) == pytest.approx(6000, abs=0 if not window else 300)


def test_augmentation_moves_labels_with_frames_and_follows_torchs_seed(data):
    clips = ClipDataset(data, frames=True, instances=True, crop=(40, 24), scale=(1, 2), horizontal_flip=True)
    torch.manual_seed(0)
    epochs = [next(iter(DataLoader(clips, batch_size=8))) for _ in range(2)]
    for clip, labels, instances in epochs:
        assert torch.equal(clip["frame"][:, 0, 0], labels.float()) and torch.equal(instances, labels)
    torch.manual_seed(0)
    assert torch.equal(next(iter(DataLoader(clips, batch_size=8)))[1], epochs[0][1])
    assert not torch.equal(epochs[0][1], epochs[1][1])


def test_a_plain_loop_trains_every_time_slice_of_a_model_that_evseg_then_scores(data, tmp_path):
    torch.manual_seed(0)
    model = evseg.create_model("kwyaf-lite", data, **TINY["options"])
    optimiser, loss = torch.optim.Adam(model.parameters(), 2e-2), evseg.CrossEntropyDice()
    loader = DataLoader(ClipDataset(data, model=model, vertical_flip=True), batch_size=2, shuffle=True)
    for clip, labels in (batch for _ in range(12) for batch in loader):
        optimiser.zero_grad()
        loss(model.class_logits(clip), labels).backward()
        optimiser.step()
    evseg.save_model(model, tmp_path / "model.safetensors")
    assert evseg.evaluate(data, tmp_path / "model.safetensors", over="events").miou > 0.7


@pytest.mark.filterwarnings("ignore:.* of the standard split")
def test_dsec_is_rectified_and_cropped(tmp_path):
    write_dsec(tmp_path, "train", "zurich_city_00_a", labels=7)
    clip, labels = ClipDataset(tmp_path, model="kwyaf-lite", augment=False)[0]
    assert labels.shape == (5, 440, 640) and torch.equal(labels[-1] == 1, clip["counts"][-1, 0] > 0)
    recording = evseg.open_dataset(tmp_path).splits["train"][0]
    moved = evseg.rectify(recording.read()[:1], recording)
    assert (moved.x.tolist(), moved.y.tolist()) == ([3], [22])
    with pytest.raises(InputError, match="no calibration"):
        evseg.rectify(moved, replace(recording, rectify_map=None, camera=None))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"split": "vall"}, "Did you mean 'val'"),
        ({"model": "motion"}, "has the classes"),
        ({"model": "motion", "bins": 2}, "model decides"),
    ],
)
def test_faults_are_named(arguments, cause, data):
    with pytest.raises(InputError, match=cause):
        ClipDataset(data, **arguments)


def test_a_model_for_a_number_of_classes():
    assert evseg.create_model("kwyaf-lite", 3, encoding="histogram", slices=2).head.out_channels == 6
