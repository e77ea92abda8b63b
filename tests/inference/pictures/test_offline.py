"""Pictures for teachers, and the exposure of a small subject."""

from pathlib import Path

import numpy as np
import pytest

from evseg.core.events import Events
from evseg.core.recording import Recording
from evseg.core.streams import MemoryTable
from evseg.inference.pictures.offline import OfflineReconstructor
from evseg.inference.pictures.tones import ToneMapper

WIDTH, HEIGHT, STEP_US, STEPS = 96, 64, 5000, 8


def square(step):
    image = np.zeros((HEIGHT, WIDTH), int)
    image[12 + step : 44 + step, 14 + step : 54 + step] = 3
    return image


def sliding_square():
    """A bright square rests for 20 ms, then moves a pixel at each step. Each pixel fires three times."""
    changes = np.diff([square(step) for step in range(STEPS + 1)], axis=0)
    step, y, x = (np.repeat(index, 3) for index in np.nonzero(changes))
    t = 20_000 + np.arange(len(step)) * STEPS * STEP_US // len(step)
    t[0] = 0  # A recording starts with its first event.
    return Recording(Path("square"), WIDTH, HEIGHT, MemoryTable(Events(x, y, t, changes[step, y, x] > 0)))


@pytest.mark.parametrize("ensemble", [False, True])
def test_the_first_picture_shows_what_only_moves_later(ensemble):
    reconstructor, recording = OfflineReconstructor(20_000, None, ensemble), sliding_square()
    first, *_, last = reconstructor.run(recording)
    assert len(first.window.events) == 1
    for picture, step in ((first, 0), (last, STEPS)):
        assert np.corrcoef(picture.image.ravel(), square(step).ravel())[0, 1] > 0.8


def test_a_small_subject_on_a_flat_ground_keeps_its_tones():
    brightness = np.zeros((240, 320), np.float32)
    brightness[:30, :15], brightness[:30, 15:30] = 1.5, 2
    picture = ToneMapper()(brightness).astype(int)
    assert picture[0, 20] - picture[0, 0] > 15
