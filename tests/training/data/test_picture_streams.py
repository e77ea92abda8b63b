import numpy as np
import pytest
import torch

import evseg
from evseg.training.data.picture_streams import BRIGHTNESS, STREAM, PictureStreams
from evseg.training.losses.pictures import PictureObjective, picture_loss
from evseg.training.recipe import load_recipe

SMALL = {"crop": (32, 24), "batch_size": 2, "clip_segments": 3}


@pytest.fixture(scope="module")
def source():
    return PictureStreams(evseg.create_model("picture"), load_recipe("picture", **SMALL))


def test_events_add_up_to_the_change_of_the_targets(source):
    """Whichever way a stream is flipped or played."""
    agreements = []
    for number in range(0, 400, 13):
        clip, targets = source.on_device(source.batch(range(number, number + 1)), torch.device("cpu"))
        change = (targets[0, -1] - targets[0, 0])[..., BRIGHTNESS]
        if change.std() > 0.2:
            agreements.append(np.corrcoef(clip.grid[0, 1:].sum((0, 1)).ravel(), change.ravel())[0, 1])
    assert len(agreements) > 4 and min(agreements) > 0.3 and np.median(agreements) > 0.7


def test_a_stream_goes_on_from_the_state_that_it_left(source):
    model = evseg.create_model("picture")
    objective = PictureObjective(model, source.recipe)
    (first, before), (second, after) = (
        source.on_device(source.batch(range(number, number + 1)), torch.device("cpu")) for number in (1, 3)
    )
    assert torch.equal(before[..., STREAM], after[..., STREAM])
    objective(first, before)
    whole = model(first._replace(grid=torch.cat([first.grid, second.grid], 1)))
    expected = picture_loss(whole[:, 3:, 0, 0], after[..., BRIGHTNESS])
    assert objective(second, after).item() == pytest.approx(expected.item(), rel=1e-4)


def test_a_trained_model_reconstructs(tmp_path):
    result = evseg.train("simulated:motion", tmp_path / "run", recipe="picture", steps=2, **SMALL)
    scenes = evseg.simulate("motion", tmp_path / "scenes", scenes=1, seconds=0.1, width=64, height=48)
    assert evseg.reconstruct(next(scenes.glob("*/*.h5")), tmp_path / "out", model=result.model) == 2
