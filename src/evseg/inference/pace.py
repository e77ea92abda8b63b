"""Choosing the length of a network's segments, so that edges move a few pixels in each at any speed.

The measure comes from a time surface of onsets, the moments at which each pixel's polarity last changed.
When an edge reaches a pixel, the neighbours with the latest onsets are those that the same edge has just
crossed, and the age of the ninth is its crossing time: what it takes to move a pixel and a half. Only onsets
count, so the measure does not depend on how many events a sensor gives for an edge.
"""

import math
from collections import deque
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from evseg.core.runtime.jit import helper, njit
from evseg.core.windows import Window

MOST_WINDOWS = 8
"""A slow scene's segment spans up to this many windows."""
MOST_SEGMENTS = 10
"""A fast scene's window is cut into up to this many segments."""

_CROSSINGS = 3.0  # the length of a segment, in crossing times
_QUANTILE = 0.25  # of crossing times: blur harms the network more than slowness does
_RADIUS, _NEIGHBOURS = 2, 9
_EVENTS_SAMPLED = 4000  # in each window
_ENOUGH_EDGES = 24
_FEWEST_EDGES = 5
_LEAST_SHARE_ON_EDGES = 0.01  # five times the share of noise whose nine neighbours agree by chance
_NEVER = -(1 << 60)

_NEARLY_FULL = 0.6  # of a picture's segment, at which it stops growing
_MOST_EVENTS_PER_PIXEL = 1.5  # in a picture's segment
_LEAST_SHARE_FIRED = 0.08  # of all pixels, for each part that a window is cut into
_SPARE_PASSES_PER_WINDOW, _MOST_SPARE_PASSES = 0.25, 5


@dataclass(frozen=True)
class PacedSegment:
    """What the network reads in one pass: consecutive `windows`, or a part of one."""

    windows: list[Window]
    remembered: bool = True
    """Otherwise the stream goes on from the state before it."""

    @property
    def span(self) -> int:
        return len(self.windows)


class Pacer:
    """Turns each window of a stream into the segments that end in it."""

    def __init__(self, width: int, height: int) -> None:
        self._onsets = np.full((height, width), _NEVER, np.int64)
        self._windows: deque[Window] = deque(maxlen=MOST_WINDOWS)
        self._crossings: deque[np.ndarray] = deque(maxlen=MOST_WINDOWS)

    def segments(self, window: Window) -> list[PacedSegment]:
        """Several equal parts of a fast window, or one segment that reaches back over earlier windows."""
        duration = window.end - window.start
        self._observe(window)
        windows = self._segment_us(duration) / duration if len(window.events) else 1
        if windows < 1:
            return _split(window, min(round(1 / windows), MOST_SEGMENTS, duration))
        return [PacedSegment(list(self._windows)[-round(windows) :])]

    def _observe(self, window: Window) -> None:
        events = window.events
        if self._windows and self._windows[-1].end != window.start:  # The stream passed over some windows.
            self._windows.clear()
            self._crossings.clear()
        skip = len(events) // _EVENTS_SAMPLED + 1
        times, latest = np.empty(len(events) // skip + 1, np.int64), np.empty(_NEIGHBOURS, np.int64)
        count = _crossing_times(self._onsets, events.x, events.y, events.t, events.p, skip, latest, times)
        self._crossings.append(times[:count])
        self._windows.append(window)

    def _segment_us(self, default: float) -> float:
        """From the latest window, or from as many as it takes to see enough edges."""
        times = np.empty(0, np.int64)
        for earlier in reversed(self._crossings):
            times = np.concatenate([times, earlier])
            if np.count_nonzero(times) >= _ENOUGH_EDGES:
                break
        on_edges = np.sort(times[times > 0])
        if len(on_edges) < max(_FEWEST_EDGES, _LEAST_SHARE_ON_EDGES * len(times)):
            return default
        return _CROSSINGS * float(on_edges[int(_QUANTILE * len(on_edges))])


class PicturePacer(Pacer):
    """For a state that never forgets by itself, which must read each event once.

    In a slow scene, a segment grows from window to window, and the state moves on only when it is long
    enough. A fast scene's windows are cut as far as a budget of passes allows, which keeps up with a camera.
    """

    def __init__(self, width: int, height: int) -> None:
        super().__init__(width, height)
        self._growing, self._spare_passes = 0, float(_MOST_SPARE_PASSES)

    def segments(self, window: Window) -> list[PacedSegment]:
        self._observe(window)
        windows, events = list(self._windows)[-self._growing - 1 :], window.events
        if len(events):  # Where a recording ends within the window, the rest would look like a stop.
            windows[-1] = Window(events, window.start, int(events.t[-1]) + 1)
        start, end, span = windows[0].start, windows[-1].end, len(windows)
        density = sum(len(one.events) for one in windows) / self._onsets.size
        segment_us = self._segment_us(math.inf)
        full = max((end - start) / segment_us, density / _MOST_EVENTS_PER_PIXEL)
        self._growing = span if full < _NEARLY_FULL and span < MOST_WINDOWS else 0
        self._spare_passes = min(self._spare_passes + _SPARE_PASSES_PER_WINDOW, _MOST_SPARE_PASSES)
        parts = int(min(full + 0.5, 1 + self._spare_passes, end - start))
        if parts > 1:  # A blinking lamp looks fast, but fires few pixels.
            fired = np.zeros(self._onsets.shape, bool)
            fired[events.y, events.x] = True
            parts = min(parts, int(fired.mean() / _LEAST_SHARE_FIRED))
        if span > 1 or parts < 2:
            # Noise with no edge in it would only wear the picture away.
            is_noise = span == MOST_WINDOWS and segment_us == math.inf and full < _NEARLY_FULL
            return [PacedSegment(windows, not is_noise)]
        self._spare_passes -= parts - 1
        return _split(windows[0], parts)


def _split(window: Window, parts: int) -> list[PacedSegment]:
    """Where a recording ends within the window, the parts after it are left out: they would show nothing."""
    edges = [window.start + (window.end - window.start) * part // parts for part in range(parts + 1)]
    times = list(pairwise(edges))
    filled = [(start, end) for start, end in times if (start + end) // 2 <= window.events.t[-1]]
    return [PacedSegment([Window(window.events.between(*part), *part)]) for part in filled or times[:1]]


@njit(cache=True, nogil=True)
def _crossing_times(
    onsets: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    t: np.ndarray,
    p: np.ndarray,
    skip: int,
    latest: np.ndarray,
    times: np.ndarray,
) -> int:
    """Lists them in `times` and counts them: in µs, at every `skip`-th onset; 0 where that is on no edge.

    `onsets` holds 2 × time + polarity.
    """
    (height, width), count, wait = onsets.shape, 0, 0
    for i in range(len(t)):
        row, column = y[i], x[i]
        last = onsets[row, column]
        is_onset = np.int64(last == _NEVER) | ((last ^ p[i]) & 1)
        wait -= is_onset
        if wait < 0:
            wait = skip - 1
            if _RADIUS <= row < height - _RADIUS and _RADIUS <= column < width - _RADIUS:
                _find_latest(onsets, np.int64(row), np.int64(column), latest)
                on_edge = latest[-1] != _NEVER
                for onset in latest:
                    on_edge &= (onset & 1) == p[i]
                times[count] = t[i] - (latest[-1] >> 1) + 1 if on_edge else 0
                count += 1
        onsets[row, column] = last + is_onset * (2 * t[i] + p[i] - last)  # A branch would be mispredicted.
    return count


@helper()
def _find_latest(onsets: np.ndarray, row: int, column: int, latest: np.ndarray) -> None:
    """Fills `latest` with the latest onsets around a pixel, newest first, by insertion."""
    latest[:] = _NEVER
    for v in range(row - _RADIUS, row + _RADIUS + 1):
        for u in range(column - _RADIUS, column + _RADIUS + 1):
            if v != row or u != column:
                onset = onsets[v, u]
                for k in range(len(latest)):
                    latest[k], onset = max(latest[k], onset), min(latest[k], onset)
