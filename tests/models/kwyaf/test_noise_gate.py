import numpy as np
import pytest
import torch
from light import film, uneven_noise

from evseg.core.events import Events
from evseg.core.windows import cut_windows
from evseg.models.inputs import encode
from evseg.models.kwyaf.noise_gate import edge_evidence, gated
from evseg.models.spec import InputSettings

WIDTH, HEIGHT = 160, 120


def passes(events):
    """Whether logits that see an object everywhere survive four segments of these events."""
    windows = list(cut_windows([events], 50_000))[:4]
    inputs = encode(windows, InputSettings(bins=7), WIDTH, HEIGHT, torch.device("cpu"))
    logits = torch.tensor([0.0, 3.0]).view(1, 1, 2, 1, 1)
    return bool(gated(logits, edge_evidence(inputs.grid, inputs.counts).split(1)).argmax(2))


@pytest.mark.parametrize(("hz", "on_share"), [(0.1, 0.5), (3, 0.5), (30, 0.5), (1, 1.0)])
def test_noise_is_stopped(hz, on_share):
    assert not passes(uneven_noise(WIDTH, HEIGHT, 0.2, hz, on_share))


@pytest.mark.parametrize("hz", [100, 120])
def test_a_lamp_is_stopped(hz):
    assert not passes(film(WIDTH, HEIGHT, 0.2, lamp_hz=hz, noise_hz=0.5, hot_pixels=10))


def test_a_sparse_picture_passes():
    events = film(WIDTH, HEIGHT, 0.2, disc_speed=200)
    assert passes(events[np.random.default_rng(0).random(len(events)) < 0.05])


@pytest.mark.parametrize("speed", [40, 500])
def test_a_small_thing_in_noise_passes(speed):
    parts = film(WIDTH, HEIGHT, 0.2, disc_speed=speed), uneven_noise(WIDTH, HEIGHT, 0.2, 1)
    events = Events.concatenate(parts)
    assert passes(events[np.argsort(events.t)])
