from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evseg.core.events import Events
from evseg.core.geometry.cameras import Camera
from evseg.core.geometry.view import View
from evseg.core.recording import Recording, Timeline
from evseg.core.streams import MemoryTable
from evseg.core.windows import Window
from evseg.models.spec import InputSettings

DSEC = InputSettings(sensor=(640, 440), rectify=True, crop_height=440)


def recording(width, height, **known):
    return Recording(Path("a"), width, height, MemoryTable(Events.empty()), **known)


def every_pixel(width, height):
    y, x = np.mgrid[:height, :width].reshape(2, -1)
    return Events(x, y, np.zeros_like(x), np.ones_like(x))


@pytest.mark.parametrize(
    ("sensor", "seen"),
    [((128, 128),) * 2, ((320, 320),) * 2, ((640, 480), (320, 240)), ((570, 540), (190, 180))],
)
def test_a_large_sensor_is_binned_to_the_size_that_was_learnt(sensor, seen):
    view = View.of(recording(*sensor), InputSettings(sensor=(346, 260)))
    assert (view.width, view.height) == seen


def test_the_crop_belongs_to_the_dataset():
    masks = Timeline(np.array([0]), np.zeros((1, 440, 640), np.uint8))
    assert View.of(recording(640, 480, masks=masks), DSEC).height == 440
    assert View.of(recording(640, 480), DSEC).height == 480
    view = View.of(recording(1280, 720), DSEC)
    assert (view.width, view.height, view.lookup) == (640, 360, None)


@given(st.integers(1, 30), st.integers(2, 30), st.integers(1, 4), st.booleans(), st.booleans())
def test_a_mask_on_the_sensor_gives_each_pixel_what_its_events_get(width, height, binning, rectify, crop):
    rng = np.random.default_rng(width)
    rectify_map = rng.uniform(-2, 32, (height, width, 2)) if rectify else None
    view = View(width, height, rectify_map, height // 2 if crop else None, binning)
    mask = rng.integers(200, size=(view.height, view.width), dtype=np.uint8)
    events = every_pixel(width, height)
    places = rectify_map.reshape(-1, 2) if rectify else np.stack([events.x, events.y], 1)
    expected = [
        mask[y, x] if 0 <= x < view.width and 0 <= y < view.height else 255
        for x, y in np.floor(places / binning).astype(int)
    ]
    np.testing.assert_array_equal(view.to_sensor(mask, 255).ravel(), expected)
    x, y, inside = view.locate(events)
    np.testing.assert_array_equal(mask[y[inside], x[inside]], [one for one in expected if one != 255])


def test_a_known_lens_is_taken_out_and_no_pixel_is_lost():
    camera = Camera(160, 120, 110, 110, 80, 60, (-0.3, 0.1, 0, 0))
    line = np.stack([np.linspace(-0.7, 0.7, 50), np.full(50, 0.5), np.ones(50)], 1)
    pixels = cv2.projectPoints(line, np.zeros(3), np.zeros(3), camera.matrix, np.array(camera.distortion))[0]
    x, y = pixels.reshape(-1, 2).round().T
    view = View.of(recording(160, 120, camera=camera), replace(DSEC, sensor=None))
    u, v, _ = view.locate(Events(x, y, np.zeros(50), np.ones(50)))
    assert np.ptp(y) > 4 and np.ptp(v) <= 1
    assert view.locate(every_pixel(160, 120))[2].all()
    assert np.abs(view.points_to_sensor(np.stack([u, v], 1).astype(float)) - np.stack([x, y], 1)).max() <= 2


@pytest.mark.parametrize("rectify", [False, True])
def test_a_rectified_frame_lies_on_the_events_in_any_models_view(rectify):
    shift = np.indices((30, 40))[::-1].transpose(1, 2, 0) + np.array([3.0, 2.0])
    image = np.zeros((1, 30, 40), np.uint8)
    image[0, 7 + 2, 5 + 3] = 255
    source = recording(40, 30, frames=Timeline(np.array([0]), image), rectify_map=shift, rectified=True)
    view = View.of(source, InputSettings(rectify=rectify))
    (x,), (y,), _ = view.locate(Events([5], [7], [0], [1]))
    assert np.argwhere(view.frame(source, 0)[..., 0]).tolist() == [[y, x]]


def test_a_bin_gives_as_many_events_as_one_pixel_would():
    events = every_pixel(30, 30)
    thrice = Window(events[np.tile(np.arange(900), 3)], 0, 1)
    seen = View(30, 30, binning=3).apply(thrice).events
    np.testing.assert_array_equal(np.bincount(seen.y * 10 + seen.x), np.full(100, 3))
