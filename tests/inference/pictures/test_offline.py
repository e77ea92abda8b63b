"""Pictures for teachers, and the exposure of a small subject."""

from pathlib import Path

import numpy as np

from evseg.core.events import Events
from evseg.core.recording import Recording
from evseg.core.streams import MemoryTable
from evseg.inference.pictures.offline import OfflineReconstructor
from evseg.inference.pictures.reconstructor import Reconstructor
from evseg.inference.pictures.tones import ToneMapper

WIDTH, HEIGHT, STEP_US, STEPS = 96, 64, 5000, 8


def square(step):
    image = np.zeros((HEIGHT, WIDTH), int)
    image[12 + step : 44 + step, 14 + step : 54 + step] = 3
    return image


def sliding_square():
    """A bright square moves a pixel at each step. Its brightness is three contrast thresholds."""
    changes = np.diff([square(step) for step in range(STEPS + 1)], axis=0)
    step, y, x = (np.repeat(index, 3) for index in np.nonzero(changes))
    t = np.arange(len(step)) * STEPS * STEP_US // len(step)
    return Recording(Path("square"), WIDTH, HEIGHT, MemoryTable(Events(x, y, t, changes[step, y, x] > 0)))


def test_the_first_picture_is_more_like_the_scene_than_a_live_ones():
    def likeness(reconstructor):
        first = next(reconstructor.run(sliding_square()))
        return np.corrcoef(first.image.ravel(), square(STEPS // 2).ravel())[0, 1]

    live = likeness(Reconstructor(window_us=20_000))
    for ensemble in (False, True):
        assert likeness(OfflineReconstructor(20_000, None, ensemble)) > max(live + 0.05, 0.7)


def test_a_small_subject_on_a_flat_ground_keeps_its_tones():
    brightness = np.zeros((240, 320), np.float32)
    brightness[:30, :15], brightness[:30, 15:30] = 1.5, 2
    picture = ToneMapper()(brightness).astype(int)
    assert picture[0, 20] - picture[0, 0] > 15
