import pytest
import torch
from labelled_data import EventDetector, write_recording
from small_models import random_clip, small_model

from evseg import InputError, evaluate
from evseg.evaluation.augmentation import Averaged
from evseg.models.base import Inputs


@pytest.fixture(scope="module")
def model():
    return small_model("kwyaf-lite", widths=[4, 4, 4, 4, 32], segments=2, slices=2)


@torch.no_grad()
def test_probabilities_are_the_mean_over_variants_in_a_clip_and_in_a_stream(model):
    clip, plain = random_clip(2, 13, 18, density=0.3), []
    for scale in (1, 2):
        for axes in ([], [-1]):
            larger = (part.repeat_interleave(scale, -1).repeat_interleave(scale, -2) for part in clip[:2])
            seen = Inputs(*(part.flip(axes) for part in larger))
            logits = model.upsample(model(seen), 13 * scale, 18 * scale)[0, 0].flip(axes)
            plain.append(torch.nn.functional.avg_pool2d(logits, scale).softmax(1))
    averaged = Averaged(model, flip=True, scales=(1, 2))
    state = averaged.initial_state(1, 13, 18)
    for index in range(2):
        streamed, state = averaged.step(clip.segment(index), state)
    for result in (averaged(clip)[0, 0], streamed[0]):
        torch.testing.assert_close(result, torch.stack(plain).mean(0))


@pytest.mark.parametrize("over", ["pixels", "events"])
def test_it_is_stated_and_leaves_a_model_without_neighbourhoods_as_it_is(over, tmp_path):
    data, model = write_recording(tmp_path / "a.h5"), EventDetector()
    model.needs = ("counts",)
    plain, augmented = (
        evaluate(data, model, over=over),
        evaluate(data, model, over=over, flip=True, scales="1,2"),
    )
    assert augmented.to_dict()["confusion"] == plain.to_dict()["confusion"]
    assert "scales of 1, 2, each also mirrored" in augmented.to_dict()["protocol"][-1]
    assert "augmentation" not in str(plain.to_dict())


@pytest.mark.parametrize(
    ("scales", "cause"), [("big", "not a list"), ("0", "Scales run"), ("nan", "Scales run")]
)
def test_bad_scales(scales, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        evaluate(write_recording(tmp_path / "a.h5"), EventDetector(), scales=scales)
