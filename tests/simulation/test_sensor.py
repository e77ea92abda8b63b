from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evseg.core.events import Events
from evseg.simulation.sensor import Exposure, Sensor, SensorSettings

IDEAL = SensorSettings(threshold=0.2, spread=0, refractory_us=0, noise_hz=0, hot_pixels=0)


def record(settings, log_levels, size=(1, 1), step_us=10_000):
    sensor = Sensor(settings, *size, np.random.default_rng(0))
    flat, label = np.ones(size[::-1]), np.zeros(size[::-1], np.uint8)
    exposures = [
        Exposure(i * step_us, flat * np.exp(level) - 0.01, flat, label) for i, level in enumerate(log_levels)
    ]
    return Events.concatenate([sensor.observe(exposure) for exposure in exposures])


def test_a_ramp_fires_at_the_times_that_its_slope_gives():
    events = record(IDEAL, [-2, -1, 0])
    assert len(events) in (9, 10) and events.p.all()
    np.testing.assert_allclose(np.diff(events.t), 2000, atol=1)


@given(st.lists(st.floats(-4, 1), min_size=2, max_size=12))
def test_events_add_up_to_the_change_in_log_intensity(levels):
    events = record(IDEAL, levels)
    assert abs(0.2 * (2.0 * events.p - 1).sum() - (levels[-1] - levels[0])) <= 0.301
    assert (np.diff(events.t) >= 0).all()


def test_a_pixel_sleeps_through_its_refractory_period():
    assert np.diff(record(replace(IDEAL, refractory_us=3000), [-3, -1, 1]).t).min() >= 3000


def test_thresholds_differ_between_pixels_by_the_spread():
    events = record(replace(IDEAL, threshold=0.02, spread=0.2), [-4, 0], size=(2000, 1))
    assert abs(np.log(np.bincount(events.x)).std() - 0.2) < 0.02


def test_lag_makes_events_trail_a_step():
    assert record(IDEAL, [-2, 0, 0, 0]).t[-1] < 10_000
    assert record(replace(IDEAL, lag_us=30_000), [-2, 0, 0, 0]).t[-1] > 10_000


def test_a_still_scene_gives_noise_and_hot_pixels_at_their_rates():
    still = {"log_levels": [0] * 11, "size": (100, 100), "step_us": 100_000}
    assert 4700 < len(record(replace(IDEAL, noise_hz=0.5), **still)) < 5300
    hot = record(replace(IDEAL, hot_pixels=4), **still)
    assert len(set(zip(hot.x, hot.y, strict=True))) == 4


@pytest.mark.parametrize("lag_us", [0, 500])
def test_both_edges_of_a_passing_object_belong_to_it(lag_us):
    sensor = Sensor(replace(IDEAL, lag_us=lag_us), 1, 1, np.random.default_rng(0))
    wall, thing = (0.1, 3.0, np.uint8(0)), (0.9, 1.0, np.uint8(7))
    seen = [wall, thing, wall, wall, wall, wall]
    views = [Exposure(1000 * i, *(np.full((1, 1), value) for value in maps)) for i, maps in enumerate(seen)]
    events = Events.concatenate([sensor.observe(view) for view in views])
    assert set(events.p) == {0, 1} and set(events.label) == {7} and set(events.depth) == {1.0}
