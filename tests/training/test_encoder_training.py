"""Encoders with a rate of their own, frozen ones whose features are kept, and models that read pictures."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from labelled_scenes import write_scene
from safetensors.torch import load_file

import evseg
from evseg import InputError, train
from evseg.core.recording import Timeline
from evseg.evaluation.clips import _read_clips
from evseg.inference.pictures.reconstructor import PictureSeeker
from evseg.models.layers.vit import PlainVit
from evseg.training.data.targets import LABEL
from evseg.training.recipe import load_recipe
from evseg.training.train import _prepare

SMALL = {"arch": "fpn", "options.encoder": "test_vit", "options.widths": [8, 8, 16], "precision": "float32"}
QUICK = SMALL | {"batch_size": 2, "validations": 0, "device": "cpu"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_scene(tmp_path_factory.mktemp("data") / "a.h5")


@pytest.fixture(scope="module")
def start(data, tmp_path_factory):
    model = evseg.create_model("fpn", data, encoder="test_vit", widths=[8, 8, 16])
    evseg.save_model(model, path := tmp_path_factory.mktemp("start") / "model.safetensors")
    return path


@pytest.mark.parametrize(("asked", "rate"), [(None, 5e-4), (0, 0), (2e-3, 2e-3)])
def test_the_encoder_has_its_own_rate(data, start, tmp_path, asked, rate):
    """Adam's first step moves each weight by the learning rate."""
    keys = {"optimiser": "adamw", "weight_decay": 0, "warmup": 0, "learning_rate": 1e-2, "steps": 1}
    result = train(data, tmp_path, init=start, encoder_learning_rate=asked, **QUICK | keys)
    before, after = load_file(start), load_file(result.model)
    for name, expected in (("encoder.vit.blocks.0.mlp.fc1.weight", rate), ("classify.weight", 1e-2)):
        assert (after[name] - before[name]).abs().max() == pytest.approx(expected, rel=1e-2)


def test_a_frozen_encoder_runs_once_for_each_distinct_clip_and_trains_alike(data, tmp_path, monkeypatch):
    images, forward = [], PlainVit.forward
    monkeypatch.setattr(PlainVit, "forward", lambda self, x: images.append(len(x)) or forward(self, x))
    keys = QUICK | {
        "steps": 8,
        "distinct_clips": 4,
        "freeze": ["encoder"],
        "scale": [1, 1.5],
        "micro_batch": 2,
    }
    monkeypatch.setattr("evseg.training.trainer.Trainer._validate", lambda *_: None)
    kept = train(data, tmp_path / "kept", **keys)
    assert sum(images) == 4
    monkeypatch.setattr("evseg.training.losses.objective.feature_caches", lambda *_: [])
    assert train(data, tmp_path / "plain", **keys).loss == pytest.approx(kept.loss, rel=1e-2)
    assert sum(images) == 4 + 16


def test_classes_are_weighted_by_their_rarity(data, tmp_path):
    weights = train(data, tmp_path, steps=1, class_balance=0.5, **QUICK).recipe.class_weights
    box = 14 * 12 / (48 * 32)
    assert weights == pytest.approx((1, ((1 - box) / box) ** 0.5), abs=0.01)


def test_a_model_of_pictures_never_sees_the_true_frames(data, tmp_path, monkeypatch):
    monkeypatch.setattr("evseg.core.geometry.view.View.frame", None)
    model = evseg.load_model(train(data, tmp_path, steps=1, pictures=True, **QUICK).model)
    recording = evseg.open_recording(data)
    assert recording.frames and model.needs == ("frame",)
    assert evseg.evaluate(data, model).accuracy > 0 and list(evseg.Segmenter(model).run(recording))

    first = replace(recording, masks=Timeline(recording.masks.t[:1], recording.masks))
    [scored], (taught, _) = _read_clips(model, [first], [(0, 0)]), evseg.ClipDataset(data, model=model)[0]
    picture = PictureSeeker(recording)(int(recording.masks.t[0]))
    assert np.array_equal(scored.frames[0][..., 0], picture)
    assert torch.equal(taught["frame"][0, 0], torch.tensor(picture) / 255)


@pytest.mark.parametrize("over", ["pixels", "events"])
@pytest.mark.parametrize(
    ("reads", "stated"), [("pictures", "is a picture"), ("frames", "recordings' frames")]
)
def test_a_score_says_whether_it_is_from_events_alone(data, over, reads, stated):
    model = evseg.create_model("fpn", data, encoder="test_resnet", **{reads: True}).eval()
    assert stated in evseg.evaluate(data, model, over=over).protocol.source


def test_pictures_need_a_network_that_reads_frames():
    with pytest.raises(InputError, match="--arch fpn"):
        evseg.create_model("kwyaf-lite", pictures=True)


def test_further_draws_favour_clips_with_rare_classes(data):
    def share_of_box(draws):
        recipe = load_recipe(crop=(16, 16), rare_class_draws=draws, **SMALL)
        *_, clips = _prepare(recipe, evseg.open_dataset(data), None, None, False)
        return np.mean([clips.clip(number).points[..., LABEL] for number in range(50)])

    assert share_of_box(4) > 1.5 * share_of_box(1)
