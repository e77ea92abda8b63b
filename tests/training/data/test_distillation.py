import numpy as np
import pytest
import timm
import torch
from labelled_scenes import TINY, write_scene
from safetensors.torch import load_file, save_file

import evseg
from evseg import InputError, train
from evseg.training.data import distillation
from evseg.training.data.distillation import FEATURES, principal_components
from evseg.training.data.targets import X, Y
from evseg.training.recipe import load_recipe
from evseg.training.train import _prepare

QUICK = TINY | {"batch_size": 2, "device": "cpu", "teacher_features": 4, "mask_points": 256}


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("teacher")
    save_file(timm.create_model("test_vit").state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text('{"architecture": "test_vit"}')
    return folder


def test_components_are_those_of_a_singular_value_decomposition():
    maps = (
        torch.randn(5, 6, 3, 4, generator=torch.Generator().manual_seed(0))
        * torch.arange(1, 7)[:, None, None]
    )
    vectors = maps.movedim(1, -1).reshape(-1, 6).numpy()
    left, spread, _ = np.linalg.svd(vectors - vectors.mean(0), full_matrices=False)
    found = torch.stack(list(principal_components(iter(maps), 2))).movedim(1, -1).reshape(-1, 2)
    np.testing.assert_allclose(found.abs().float(), np.abs(left * spread)[:, :2], rtol=0.01, atol=1e-3)


def test_features_follow_the_augmentation_and_the_teacher_sees_each_image_once(tmp_path, monkeypatch):
    seen = []

    def brightness(image):
        seen.append(image)
        return torch.tensor(image).movedim(-1, 0) / 255

    monkeypatch.setattr(distillation, "_teacher", lambda *_: brightness)
    monkeypatch.setattr(distillation, "principal_components", lambda maps, _: maps)
    keys = {"scale": [0.7, 1.6], "horizontal_flip": True, "vertical_flip": True, "crop": [32, 32]}
    recipe = load_recipe(
        arch="unet", teacher="any", teacher_images=5, **keys, **{"options.encoder": "resnet10t"}
    )
    *_, clips = _prepare(recipe, evseg.open_dataset(write_scene(tmp_path / "a.h5")), None, None, False)
    for clip in map(clips.clip, range(20)):
        [points], [frame] = clip.points, clip.frames
        shown = frame[points[:, Y].astype(int), points[:, X].astype(int)]
        np.testing.assert_allclose(points[:, FEATURES], shown / 255, atol=1e-4)
    assert len(seen) == 5


def test_distilling_needs_no_labels_or_frames_and_is_then_fine_tuned(teacher, tmp_path, recwarn):
    bare = write_scene(tmp_path / "bare.h5", masks=False, labels=False, classes=())
    distilled = train(bare, tmp_path / "distilled", teacher=teacher, steps=30, learning_rate=1e-2, **QUICK)
    assert distilled.recipe.teach_from == "pictures" and distilled.loss < 0.6
    with pytest.raises(InputError, match="--init"):
        evseg.Segmenter(distilled.model)

    labelled = write_scene(tmp_path / "labelled.h5")
    tuned = train(
        labelled, tmp_path / "tuned", init=distilled.model, steps=1, freeze=["encoder"], device="cpu"
    )
    assert evseg.Segmenter(tuned.model).classes == ("field", "box")
    name = "encoder.0.0.weight"
    assert torch.equal(load_file(tuned.model)[name], load_file(distilled.model)[name])
    assert not [warning for warning in recwarn if "fitting weights" in str(warning.message)]
    with pytest.raises(InputError, match="no frames to teach from"):
        train(bare, tmp_path / "other", teacher=teacher, teach_from="frames", **QUICK)
