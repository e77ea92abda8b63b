import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evseg.core.events import Events
from evseg.core.windows import Window, cut_windows
from evseg.inference.pace import Pacer

WIDTH, HEIGHT, WINDOW = 96, 64, 50_000


def stripes(speed, seconds, repeats=1, angle=0.3):
    """Edges 16 pixels apart, of alternating polarity, that cross each pixel at an exact time."""
    y, x, edge = np.mgrid[:HEIGHT, :WIDTH, -8 : int(speed * seconds / 16) + 1].reshape(3, -1)
    t = np.round((x * np.cos(angle) + y * np.sin(angle) + 16 * edge) / speed * 1e6)
    order = np.flatnonzero((t >= 0) & (t < seconds * 1e6))
    order = order[np.argsort(t[order])].repeat(repeats)
    return Events(x[order], y[order], t[order], edge[order] % 2)


def paced(events):
    pacer = Pacer(WIDTH, HEIGHT)
    return [(window, pacer.segments(window)) for window in cut_windows([events], WINDOW)]


@given(st.floats(np.log(12), np.log(700)), st.floats(0, 1.5), st.sampled_from([1, 5]))
def test_edges_move_a_few_pixels_in_a_segment_whatever_their_speed(log_speed, angle, repeats):
    speed = np.exp(log_speed)
    windows = paced(stripes(speed, max(0.15, 10 / speed), repeats, angle))
    segments = next(segments for window, segments in windows[-2::-1] if len(window.events))
    for segment in segments:
        assert 1.5 < speed * (segment.windows[-1].end - segment.windows[0].start) / 1e6 < 10


@pytest.mark.parametrize("speed", [15, 70, 400])
def test_segments_end_with_their_window_and_hold_the_events_of_their_time(speed):
    events = stripes(speed, 0.6)
    for window, segments in paced(events)[:-1]:
        assert segments[0].windows[0].start == window.end - segments[0].span * WINDOW
        assert segments[-1].windows[-1].end == window.end
        joined = np.concatenate([Window.joined(segment.windows).events.t for segment in segments])
        np.testing.assert_array_equal(joined, events.between(segments[0].windows[0].start, window.end).t)


@pytest.mark.parametrize("count", [2_000, 600_000])
def test_noise_of_any_rate_keeps_the_window(count):
    rng = np.random.default_rng(0)
    x, y, t, p = (rng.integers(size, size=count) for size in (WIDTH, HEIGHT, 6 * WINDOW, 2))
    for window, (segment,) in paced(Events(x, y, np.sort(t), p)):
        assert (segment.windows[0].start, segment.windows[-1].end) == (window.start, window.end)


def test_a_segment_does_not_reach_back_over_windows_that_were_passed_over():
    pacer, events = Pacer(WIDTH, HEIGHT), stripes(15, 1)
    for start in range(0, 500_000, WINDOW):
        (segment,) = pacer.segments(Window(events.between(start, start + WINDOW), start, start + WINDOW))
    assert segment.span > 1
    (segment,) = pacer.segments(Window(events.between(900_000, 950_000), 900_000, 950_000))
    assert (segment.span, segment.windows[0].start) == (1, 900_000)


def test_the_parts_after_the_last_event_are_left_out():
    ((window, segments),) = paced(stripes(700, 0.03))
    assert abs(segments[-1].windows[-1].end - window.events.t[-1]) < 3_000
