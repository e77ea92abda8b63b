"""Files that the first release (53a389f) stored must open whole and give the results that it gave.

That commit ran make.py, beside this file: it simulated a tabletop scene, stored a 64×48 part of it, trained
a tiny semantic model and a tiny instance model on that, and saved what it read and predicted as
expected.npz. Its `evseg export` wrote semantic.onnx.
Never make them again with later code. Object ids are not compared: they are the tracker's.
"""

from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import evseg
from evseg.models.base import Inputs

HERE = Path(__file__).parent
WIDTH, HEIGHT = 64, 48


@pytest.fixture(scope="module")
def expected():
    with np.load(HERE / "expected.npz") as file:
        return dict(file)


def test_a_recording_opens_whole(expected):
    recording = evseg.open_recording(HERE / "recording.h5")
    events = recording.read()
    for name in ("x", "y", "t", "p", "label", "instance", "depth"):
        assert_array_equal(getattr(events, name), expected[f"events/{name}"], strict=True)
    for name in ("masks", "instance_masks", "frames"):
        timeline = getattr(recording, name)
        assert_array_equal(timeline.t, expected[f"{name}/t"])
        assert_array_equal([timeline[i] for i in range(len(timeline))], expected[f"{name}/images"])
    assert (recording.width, recording.height, recording.rectified) == (WIDTH, HEIGHT, False)
    assert_array_equal(recording.rectify_map[5, 7], [7.25, 5.25])
    assert recording.classes == ("background", *(f"object {number}" for number in range(1, 11)))
    assert recording.conditions == {
        "trajectory": "rotary",
        "speed": 0.15,
        "light": "low",
        "height": 0.82,
        "objects": 8,
        "occlusion": True,
    }
    camera = recording.camera
    assert (camera.fx, camera.fy, camera.cx, camera.cy) == (349.608, 349.947, 179.961, 125.955)
    assert (camera.lens, camera.distortion) == ("radtan", (-0.34, -0.0042, 4e-05, -0.0004, 0.5435))


@pytest.mark.parametrize("name", ["semantic", "instance"])
def test_a_model_gives_the_same_logits(name, expected):
    model = evseg.load_model(HERE / f"{name}.safetensors")
    windows = evseg.open_recording(HERE / "recording.h5").windows(model.spec.inputs.window_us)
    state = model.initial_state(1, HEIGHT, WIDTH)
    for window, logits in zip(windows, expected[f"{name}/logits"], strict=True):
        events = window.events
        grid = evseg.voxelize(events, WIDTH, HEIGHT, model.spec.inputs.bins, window.start, window.end)
        counts = np.histogram2d(events.y, events.x, (HEIGHT, WIDTH), [(0, HEIGHT), (0, WIDTH)])[0]
        inputs = Inputs(torch.tensor(grid)[None], torch.tensor(counts).float()[None, None])
        with torch.no_grad():
            found, state = model.step(inputs, state)
        assert_allclose(found, logits, atol=1e-3)


@pytest.mark.parametrize("name", ["semantic", "instance"])
def test_the_segmenter_gives_the_same_class_masks(name, expected):
    results = evseg.Segmenter(HERE / f"{name}.safetensors", device="cpu").run(HERE / "recording.h5")
    masks, released = np.stack([result.mask for result in results]), expected[f"{name}/masks"]
    assert np.bincount(released.ravel()).max() < 0.9 * released.size  # A constant mask cannot pass.
    assert (masks == released).mean() > 0.99  # Some CPUs compute in bfloat16, which moves a few edge pixels.
