"""Discs that move by themselves along known paths, as a flawless or a rough network would show them."""

from itertools import cycle

import numpy as np
import pytest

from evseg.core.events import Events
from evseg.core.geometry.view import View
from evseg.core.windows import Window
from evseg.inference.segmentation import Segmentation
from evseg.inference.tracking.drawing import Trails
from evseg.inference.tracking.objects import TrackedObject
from evseg.inference.tracking.tracker import Tracker
from evseg.models.instances import CHANNELS, LOG_SHARPNESS, SEED, UNIT

WIDTH, HEIGHT, STRIDE, PASS, WINDOW = 640, 160, 4, 5, 0.05
Y, X = (np.mgrid[: HEIGHT // STRIDE, : WIDTH // STRIDE] + 0.5) * STRIDE - 0.5


def one_pass(discs, times, hidden, rng):
    """Each disc maps a time to (x, y, radius), and hides earlier ones. With `rng`, the network is rough."""
    logits = np.zeros((len(times), 2 + CHANNELS, *X.shape), np.float32)
    logits[:, 1], logits[:, 2 + LOG_SHARPNESS], logits[:, 2 + SEED] = -6, 1, 2
    for disc in discs:
        centre_x, centre_y, _ = np.mean([disc(t) for t in times], axis=0)
        for plane, (x, y, radius) in zip(logits, map(disc, times), strict=True):
            inside = (np.hypot(X - x, Y - y) < radius) & ~((hidden[0] < X) & (hidden[1] > X))
            plane[1, inside] = 6
            plane[2:4, inside] = np.array([centre_x - X, centre_y - Y])[:, inside] / UNIT
    if rng:  # It hardly points at centres, misses a sixth of the foreground and adds specks.
        logits[:, 2:4] = 0.15 * logits[:, 2:4] + rng.normal(0, 0.05, logits[:, 2:4].shape)
        logits[:, 4:6] = rng.normal(size=(2, 1, 1))
        logits[:, 1][rng.random(logits[:, 1].shape) < 0.16] = -2
        logits[:, 1][rng.random(logits[:, 1].shape) < 0.001] = 1
    return logits


def track(discs, windows, slices=(PASS,), hidden=(0, 0), rng=None):
    """The objects of each window. The windows take their numbers of `slices` in turn."""
    tracker, results = Tracker(WIDTH, HEIGHT, STRIDE, PASS), []
    for n, count in zip(range(windows), cycle(slices)):
        times = (n + (np.arange(count) + 0.5) / count) * WINDOW
        passes = [
            one_pass(discs, times[first : first + PASS], hidden, rng) for first in range(0, count, PASS)
        ]
        masks, objects = tracker.update(np.concatenate(passes), n * 50_000, (n + 1) * 50_000)
        assert set(np.unique(masks[-1])) == {0, *(found.instance for found in objects)}
        results.append(objects)
    return results


def ids(results):
    return {found.instance for objects in results for found in objects}


SPEEDS = [(300, (5,)), (300, (1, 5, 2, 10)), (1500, (5,)), (3000, (50, 20))]


@pytest.mark.parametrize(
    ("speed", "slices", "rough"),
    [(3000, (5,), False), *((*row, rough) for row in SPEEDS for rough in (0, 1))],
)
def test_a_ball_keeps_its_id_and_has_its_velocity_at_any_speed(speed, slices, rough):
    windows, rng = min(12, int(600 / speed / WINDOW)), np.random.default_rng(0) if rough else None
    results = track([lambda t: (20 + speed * t, 30 + speed * t / 8, 14)], windows, slices, rng=rng)
    assert len(ids(results)) == 1
    for (ball,) in results[1:]:
        assert np.hypot(ball.vx - speed, ball.vy - speed / 8) < (0.25 if rough else 0.15) * speed


def test_a_slow_walk_is_measured_although_it_is_less_than_a_cell_a_window():
    (walker,) = track([lambda t: (100 - 20 * t, 80, 30)], 30, (1,))[-1]
    assert (walker.vx, walker.vy) == pytest.approx((-20, 0), abs=4)


def test_the_first_window_already_has_a_velocity():
    ((ball,),) = track([lambda t: (50 + 800 * t, 120 - 400 * t, 12)], 1)
    assert (ball.vx, ball.vy) == pytest.approx((800, -400), rel=0.1)


def test_velocity_holds_while_an_object_enters_and_leaves_the_view():
    results = track([lambda t: (300, -45 + 200 * t, 40)], 23)
    assert ids(results) == {1}
    for objects in results[3:]:
        assert [found.vy for found in objects] == [pytest.approx(200, rel=0.25)]


def test_a_thing_at_the_border_that_loses_its_top_does_not_fly_off():
    results = track([lambda t: (300, 150, 70 if t < 0.4 else 45)], 12)
    assert ids(results) == {1}
    assert max(abs(found.vy) for objects in results for found in objects) < 150


def test_a_thing_that_stops_halfway_into_the_view_loses_its_velocity():
    results = track([lambda t: (-90 + 600 * min(t, 0.25), 80, 75)], 7)
    assert [results[n][0].vx for n in (4, 6)] == pytest.approx([600, 0], abs=75)


@pytest.mark.parametrize("speed", [150, 900])
def test_an_id_outlasts_an_occlusion(speed):
    results = track([lambda t: (200 + speed * t, 80, 12)], int(260 / speed / WINDOW) + 1, hidden=(260, 380))
    assert [] in results[1:]
    assert ids(results) == ids(results[-1:]) == {1}
    assert results[-1][0].vx == pytest.approx(speed, rel=0.15)


@pytest.mark.parametrize("seconds", [0.3, 1.5])
def test_an_id_outlasts_a_stop_while_something_else_moves(seconds):
    def stopping(t):
        return 100 + 300 * (min(t, 0.4) + max(t - 0.4 - seconds, 0)), 40, 14 * (not 0.4 < t < 0.4 + seconds)

    results = track([stopping, lambda t: (600 - 100 * t, 120, 14)], round((0.7 + seconds) / WINDOW))
    assert [len(objects) for objects in (results[10], results[-1])] == [1, 2]
    assert ids(results) == {1, 2}


def test_an_id_outlasts_a_bounce():
    results = track([lambda t: (500 - 1200 * abs(t - 0.3), 80, 10)], 12)
    assert ids(results) == {1}
    assert results[-1][0].vx == pytest.approx(-1200, rel=0.1)


@pytest.mark.parametrize("rough", [False, True])
@pytest.mark.parametrize("speed", [100, 600])
def test_objects_that_cross_keep_their_ids(speed, rough):
    discs = [lambda t: (200 + speed * t, 76, 16), lambda t: (440 - speed * t, 84, 20)]
    results = track(discs, round(240 / speed / WINDOW), rng=np.random.default_rng(0) if rough else None)
    before, after = ({found.vx > 0: found.instance for found in results[n]} for n in (1, -1))
    assert before == after
    assert ids(results) == {1, 2}


def test_a_newcomer_does_not_inherit_the_id_of_one_that_left():
    discs = [lambda t: (560 + 300 * t, 80, 14), lambda t: (660 - 300 * (t - 4), 80, 14)]
    results = track(discs, 86)
    assert (ids(results[:10]), ids(results[10:])) == ({1}, {2})


def test_a_blob_of_one_window_is_no_object():
    blob = lambda t: (300, 80, 20 * (0.2 < t < 0.25))  # noqa: E731
    assert ids(track([blob], 10)) == set()
    assert ids(track([blob], 10, (50,))) == set()
    assert ids(track([lambda t: (50 + 300 * t, 30, 12), blob], 10)) == {1}


def test_a_sliver_is_no_object():
    logits = one_pass([], range(PASS), (0, 0), None)
    logits[:, 1, 10, 20:60], logits[:, 2 + LOG_SHARPNESS] = 2, -3
    tracker = Tracker(WIDTH, HEIGHT, STRIDE, PASS)
    for start in range(0, 300_000, 50_000):
        masks, objects = tracker.update(logits, start, start + 50_000)
        assert not objects
        assert not masks[-1].any()


def test_confidence_grows_with_detections():
    confidences = [objects[0].confidence for objects in track([lambda t: (50 + 300 * t, 80, 14)], 10)]
    assert 0 < confidences[0] < confidences[4] < confidences[-1] < 1


def test_an_object_has_a_centroid_an_area_and_a_box():
    mask = np.zeros((10, 12), bool)
    mask[2:5, 3:9] = True
    found = TrackedObject.measure(700, mask, np.array([12.34, -5]), 0.5)
    assert found == TrackedObject(700, 5.5, 3, 18, 3, 2, 6, 3, 12.3, -5, 0.5)


MIRRORED = np.dstack(np.meshgrid(np.arange(119, -1, -1), np.arange(90))).astype(np.float32)


@pytest.mark.parametrize(
    ("view", "expected"),
    [
        (View(120, 90, binning=3), TrackedObject(7, 17.5, 10, 162, 9, 6, 18, 9, 300, -60, 0.5)),
        (View(120, 90, MIRRORED), TrackedObject(7, 113.5, 3, 18, 111, 2, 6, 3, -100, -20, 0.5)),
    ],
)
def test_results_give_objects_in_the_sensors_own_pixels(view, expected):
    ids = np.zeros((1, view.height, view.width), np.uint16)
    ids[0, 2:5, 3:9] = 7
    found = TrackedObject.measure(7, ids[0] > 0, (100, -20), 0.5)
    result = Segmentation(Window(Events.empty(), 0, 1), view, (), ids.astype(np.uint8), ids, None, (found,))
    assert result.objects == [expected]


def test_a_trail_is_short():
    trails = Trails()
    for x in range(0, 300, 10):
        picture = trails.draw(np.zeros((20, 320, 3), np.uint8), [TrackedObject(300, x, 10, 1, x, 10, 1, 1)])
    assert picture[10, 180:290].any(axis=1).all()
    assert not picture[:, :170].any()
