"""Dropping events that no motion caused: those of hot pixels and of flickering lamps.

Each window is judged by itself, so the first one is as clean as any. Background noise stays, because
dropping it would take faint edges too.
"""

import cv2
import numpy as np

from evseg.core.geometry.view import keep_events
from evseg.core.runtime.jit import njit
from evseg.core.windows import Window

_HOT_EVENTS = 6  # A hot pixel has this many more than twice those of its eight neighbours together.
_CLUMP_RATIO, _CLUMP_EVENTS = 16, 12  # Or it has this many times a wider ring's mean, and this many more.
_CELL = 8  # Spectra are taken of cells this many pixels wide.
_SAMPLES = 200  # A window is sampled this often, which reaches 2 kHz in 50 ms.
_FEWEST_CYCLES = 4  # A lamp flickers at least this often in a window. A passing thing gives one or two.
_LEAST_PAIRED = 0.5  # This share of a lamp's events is cancelled by an opposite one at the same pixel.
_LINE_SHARE = 0.4  # This share of a cell's events must keep to one frequency and phase.
_LINE_POWER = 6.0  # A spectral line has this many times the power that events at random times give.
_PROMINENCE = 3.0  # A lamp's line is this many times as high as its sides. An edge's spectrum is flat.
_LEAST_COHERENCE = 0.6  # of a region's phases, where 1 is all alike


def without_artefacts(window: Window, width: int, height: int) -> Window:
    events, rows, columns = window.events, -(-height // _CELL), -(-width // _CELL)
    counts = np.zeros((2, rows * _CELL, columns * _CELL), np.int32)
    signals = np.zeros((_SAMPLES, rows, columns), np.float32)
    _tally(counts, signals, events.x, events.y, events.p, window.slice_stops(_SAMPLES))
    totals, paired = np.add(*counts, dtype=np.float32), 2 * np.minimum(*counts, dtype=np.float32)
    dropped = _hot_pixels(totals)
    for row, column in _flickering_cells(signals, _cell_sums(totals), _cell_sums(paired)):
        dropped[row * _CELL : (row + 1) * _CELL, column * _CELL : (column + 1) * _CELL] = True
    if not dropped.any():
        return window
    spared = np.empty(len(events), bool)
    _sample(~dropped, events.x, events.y, spared)
    return keep_events(window, spared)


def _hot_pixels(counts: np.ndarray) -> np.ndarray:
    """Those that outdo their neighbours, or, for clumps of them, the ring of 24 pixels at distance 3."""
    box3, box5, box7 = (
        cv2.boxFilter(counts, -1, (side, side), normalize=False, borderType=cv2.BORDER_CONSTANT)
        for side in (3, 5, 7)
    )
    alone = counts >= 2 * (box3 - counts) + _HOT_EVENTS
    return alone | (counts >= _CLUMP_RATIO * (box7 - box5) / 24 + _CLUMP_EVENTS)


def _cell_sums(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, None, fx=1 / _CELL, fy=1 / _CELL, interpolation=cv2.INTER_AREA) * _CELL**2


def _flickering_cells(signals: np.ndarray, totals: np.ndarray, paired: np.ndarray) -> np.ndarray:
    """[N, 2]: the row and column of each cell whose brightness swings to and fro at one frequency.

    `paired` are those of a cell's events that pair up as an OFF and an ON at one pixel.
    An edge that moves under a flickering lamp has that frequency too, but leaves its pixels changed.
    """
    swinging = (totals > _LINE_POWER) & (paired >= _LEAST_PAIRED * totals)
    cells, spectra = np.argwhere(swinging), np.fft.rfft(signals[:, swinging].T)
    lines = _spectral_lines(spectra, totals[swinging, None])
    if lines.any():
        lines &= _in_phase(spectra[:, _FEWEST_CYCLES:], cells, lines)
    return cells[lines.any(1)]


def _spectral_lines(spectra: np.ndarray, events: np.ndarray) -> np.ndarray:
    """For each cell, and each frequency from the fewest cycles on: whether its events keep to that."""
    amplitude = np.pad(np.abs(spectra), ((0, 0), (0, 2)), "reflect")
    line = amplitude[:, _FEWEST_CYCLES:-2]
    sides = (amplitude[:, _FEWEST_CYCLES - 2 : -4] + amplitude[:, _FEWEST_CYCLES + 2 :]) / 2
    # The two edges of a passing thing give a comb of lines, but its first tooth is below any lamp's.
    sides = np.maximum(sides, amplitude[:, 1 : _FEWEST_CYCLES - 1].mean(1, keepdims=True))
    strong = (line > _LINE_SHARE * events) & (line**2 > _LINE_POWER * events)
    return strong & (line > _PROMINENCE * sides)


def _in_phase(spectra: np.ndarray, cells: np.ndarray, lines: np.ndarray) -> np.ndarray:
    """For each cell and frequency: whether the whole region of cells with `lines` around it swings together.

    A lamp's does. The blades of a fan or a propeller reach one cell after another.
    """
    image = np.zeros(cells.max(0) + 1, np.uint8)
    image[*cells[lines.any(1)].T] = 1
    count, regions = cv2.connectedComponents(cv2.dilate(image, np.ones((3, 3), np.uint8)))
    region, sums = regions[*cells.T], np.zeros((2, count, spectra.shape[1]), spectra.dtype)
    for label in range(1, count):
        members = spectra[region == label]
        sums[:, label] = members.sum(0), np.abs(members).sum(0)
    return (np.abs(sums[0]) > _LEAST_COHERENCE * sums[1].real)[region]


@njit(cache=True, nogil=True)
def _tally(
    counts: np.ndarray, signals: np.ndarray, x: np.ndarray, y: np.ndarray, p: np.ndarray, stops: np.ndarray
) -> None:
    """Counts each pixel's OFF and ON events, and sums each cell's polarities up to each sample's stop."""
    i = np.uint64(0)
    for sample, stop in enumerate(stops):
        while i < stop:
            counts[p[i], y[i], x[i]] += 1
            signals[sample, np.uint16(y[i] // _CELL), np.uint16(x[i] // _CELL)] += np.float32(2 * p[i] - 1)
            i += np.uint64(1)


@njit(cache=True, nogil=True)
def _sample(image: np.ndarray, x: np.ndarray, y: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(x)):
        values[i] = image[y[i], x[i]]
