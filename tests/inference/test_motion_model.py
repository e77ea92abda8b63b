"""The default model's accuracy before a moving camera, where calling everything moving scores under 0.2."""

import numpy as np

import evseg
from evseg.simulation.motion.simulate import demo_recording


def moving_iou(recording):
    results = list(evseg.Segmenter(device="cpu").run(recording))
    truth = np.concatenate([result.window.events.label for result in results]) == 1
    predicted = np.concatenate([result.events.label for result in results]) == 1
    return (truth & predicted).sum() / (truth | predicted).sum()


def test_the_default_model_finds_what_moves_in_the_demo_scene():
    assert moving_iou(demo_recording()) > 0.45


def test_the_default_model_finds_what_moves_before_a_real_camera(real_data):
    assert moving_iou(evseg.open_recording(real_data / "domel/DOMEL_Seq01.mat")) > 0.7
