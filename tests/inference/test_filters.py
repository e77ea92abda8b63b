import numpy as np
import pytest
from light import DISC, FAN, LAMP, film

from evseg.core.events import Events
from evseg.core.windows import Window
from evseg.inference.filters import without_artefacts

WIDTH, HEIGHT = 101, 75


def share_kept(events, label):
    kept = without_artefacts(Window(events, 0, 50_000), WIDTH, HEIGHT).events
    return (kept.label == label).sum() / (events.label == label).sum()


@pytest.mark.parametrize("hz", [100, 120, 247, 980, 1900])
def test_a_lamp_goes_and_a_moving_thing_beside_it_stays(hz):
    events = film(WIDTH, HEIGHT, 0.05, lamp_hz=hz, disc_speed=200)
    assert share_kept(events, LAMP) < 0.01
    assert share_kept(events, DISC) == 1


@pytest.mark.parametrize("hz", [100, 150, 700])
def test_a_fan_stays_though_each_of_its_pixels_blinks(hz):
    assert share_kept(film(WIDTH, HEIGHT, 0.05, fan_hz=hz), FAN) > 0.98


@pytest.mark.parametrize("speed", [30, 300, 1500])
def test_a_thing_that_moves_under_mains_light_stays(speed):
    assert share_kept(film(WIDTH, HEIGHT, 0.05, disc_speed=speed, room_hz=100), DISC) > 0.98


def test_hot_pixels_go_wherever_they_are():
    disc, rng = film(WIDTH, HEIGHT, 0.05, disc_speed=200), np.random.default_rng(0)
    alone, pair = [(0, 0), (WIDTH - 1, HEIGHT - 1), (60, 9)], [(80, 5), (80, 6)]
    block = [(90 + across, 8 + down) for across in range(3) for down in range(3)]
    x, y = np.array(alone + pair + block).repeat(30, axis=0).T
    hot = Events(x, y, rng.integers(50_000, size=len(x)), np.ones(len(x), bool), label=np.full(len(x), 9))
    events = Events.concatenate([disc, hot])
    events = events[np.argsort(events.t)]
    assert (share_kept(events, 9), share_kept(events, DISC)) == (0, 1)
