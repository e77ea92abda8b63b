from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from evseg.core.errors import InputError
from evseg.core.events import Events
from evseg.core.geometry.view import View
from evseg.core.recording import Recording, Timeline
from evseg.core.streams import MemoryTable
from evseg.core.windows import Window
from evseg.models.inputs import encode
from evseg.models.packing import BATCHED, PackedEvents
from evseg.models.representations import REPRESENTATIONS, representation
from evseg.models.spec import InputSettings

WIDTH, HEIGHT = 9, 7
CPU = torch.device("cpu")


def random_events(seed, count):
    rng = np.random.default_rng(seed)
    x, y, t, p, label = (rng.integers(0, top, count) for top in (WIDTH, HEIGHT, 1000, 2, 3))
    return Events(x, y, np.sort(t) + 2**50, p, label)


def some_windows(seed, count):
    events = random_events(seed, count)
    return [Window(events, 2**50, 2**50 + 1000), Window(Events.empty(), 0, 10), Window.around(events)]


@given(st.integers(0, 999), st.integers(0, 300), st.integers(1, 6), st.sampled_from(BATCHED))
def test_batched_twins_give_the_grids_of_the_plain_representations(seed, count, bins, encoding):
    windows, settings = some_windows(seed, count), InputSettings(encoding=encoding, bins=bins)
    packed = PackedEvents.of(windows, WIDTH, HEIGHT).encode(settings, (3, HEIGHT, WIDTH))
    torch.testing.assert_close(packed[:2], encode(windows, settings, WIDTH, HEIGHT, CPU)[:2])
    assert packed.counts.sum(dim=(1, 2, 3)).tolist() == [count, 0, count]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("encoding", ["voxels", "statistics"])
def test_cuda_grids_equal_those_of_the_cpu(encoding):
    arguments = some_windows(0, 5000), InputSettings(encoding=encoding), WIDTH, HEIGHT
    on_device = encode(*arguments, torch.device("cuda"))
    assert on_device.grid.is_cuda
    torch.testing.assert_close(
        on_device[:2], encode(*arguments, CPU)[:2], check_device=False, atol=1e-4, rtol=1e-4
    )


def test_histograms_and_time_surfaces():
    window = some_windows(1, 250)[0]
    histogram, surface = (
        representation(name)(window, WIDTH, HEIGHT) for name in ("histogram", "time-surface")
    )
    events = window.events
    for p, y, x in np.ndindex(2, HEIGHT, WIDTH):
        ages = window.end - events.t[(events.p == p) & (events.y == y) & (events.x == x)]
        assert histogram[p, y, x] == len(ages)
        assert surface[p, y, x] == pytest.approx(np.exp(-ages.min() / (1000 / 3)) if len(ages) else 0)
    assert not any(
        representation(name)(some_windows(1, 0)[1], WIDTH, HEIGHT).any() for name in REPRESENTATIONS
    )


def test_statistics_are_the_count_mean_and_deviation_of_each_polarity():
    window = some_windows(1, 250)[0]
    grid = encode([window], InputSettings(encoding="statistics"), WIDTH, HEIGHT, CPU).grid[0].numpy()
    events = window.events
    for p, y, x in np.ndindex(2, HEIGHT, WIDTH):
        times = (events.t[(events.p == p) & (events.y == y) & (events.x == x)] - window.start) / 1000
        expected = len(times), times.mean() if len(times) else 0, times.std(ddof=1) if len(times) > 1 else 0
        assert grid[[p, 2 + 2 * p, 3 + 2 * p], y, x] == pytest.approx(expected, abs=1e-5)


@given(st.integers(0, 999))
def test_geometry_rectifies_then_crops(seed):
    rectify_map = np.random.default_rng(seed).uniform(-2, 11, (HEIGHT, WIDTH, 2)).astype(np.float32)
    rectify_map[0, 0] = np.nan
    window = some_windows(seed, 200)[0]
    x, y = np.floor(rectify_map[window.events.y, window.events.x]).T
    inside = (x >= 0) & (x < WIDTH) & (y >= 0) & (y < 5)
    seen = View(WIDTH, HEIGHT, rectify_map, 5).apply(window).events
    for column, expected in zip(
        (seen.x, seen.y, seen.t, seen.label), (x, y, window.events.t, window.events.label), strict=True
    ):
        np.testing.assert_array_equal(column, expected[inside])


def test_a_frame_is_never_from_the_future_and_grey_becomes_rgb():
    frames = Timeline(np.array([10, 20]), np.arange(2, dtype=np.uint8).repeat(63).reshape(2, HEIGHT, WIDTH))
    recording = Recording(Path("a.h5"), WIDTH, HEIGHT, MemoryTable(Events.empty()), frames=frames)
    np.testing.assert_array_equal(View(WIDTH, 5).frame(recording, 19), np.zeros((5, WIDTH, 3)))
    np.testing.assert_array_equal(View(WIDTH, 5).frame(recording, 20), np.ones((5, WIDTH, 3)))
    with pytest.raises(InputError, match="frames are 9×7"):
        View(WIDTH, 8).frame(recording, 20)
    with pytest.raises(InputError, match="one clock"):
        View(WIDTH, 5).frame(recording, 10**9)
