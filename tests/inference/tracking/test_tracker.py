"""Static objects before a moving camera, on the logits that a flawless network would give for them."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import interpolate

from evseg.inference.tracking.tracker import Tracker
from evseg.models.instances import CHANNELS, LOG_SHARPNESS, SEED, UNIT

WIDTH, HEIGHT, STRIDE, SLICES = 200, 120, 2, 3
BOXES = {1: (10, 20, 40, 40), 2: (50, 20, 30, 50), 3: (110, 60, 50, 40), 4: (125, 70, 20, 20)}


def view(shift=0):
    """1 touches 2, and 4 lies on the middle of 3."""
    ids = np.zeros((HEIGHT, WIDTH), int)
    for number, (left, top, width, height) in BOXES.items():
        ids[top : top + height, max(left + shift, 0) : max(left + shift + width, 0)] = number
    return ids


def logits_of(ids):
    cells = ids[::STRIDE, ::STRIDE]
    logits = np.zeros((2 + CHANNELS, *cells.shape), np.float32)
    logits[1], logits[2 + LOG_SHARPNESS], logits[2 + SEED] = np.where(cells, 6, -6), 1, 2
    for number in np.unique(cells[cells > 0]):
        y, x = np.nonzero(cells == number)
        logits[2:4, y, x] = np.array([x.mean() - x, y.mean() - y]) * STRIDE / UNIT
        logits[4, y, x] = number == 4
    return np.repeat(logits[None], SLICES, axis=0)


def follow(views, tracker=None, first=0):
    tracker = tracker or Tracker(WIDTH, HEIGHT, STRIDE, SLICES)
    windows = ((logits_of(ids), n * 50_000, (n + 1) * 50_000) for n, ids in enumerate(views, first))
    return [tracker.update(*window)[0][SLICES // 2] for window in windows]


def names(mask, ids):
    return {number: np.bincount(mask[ids == number]).argmax() for number in np.unique(ids[ids > 0])}


def test_touching_and_concentric_objects_come_apart():
    (mask,) = follow([view()])
    given_names = names(mask, view())
    assert sorted(given_names.values()) == [1, 2, 3, 4]
    assert (np.array([0, *given_names.values()])[view()] == mask).mean() > 0.995


def test_an_object_that_leaves_the_view_comes_back_with_its_id():
    views = [view(shift) for shift in (0, 0, 0, *range(0, -70, -8), *range(-56, 1, 8))]
    masks = follow(views)
    assert not all(1 in ids for ids in views)
    assert names(masks[-1], views[-1]) == names(masks[0], views[0])


def test_ids_outlast_a_camera_at_rest():
    masks = follow([view(0), view(4), view(8), *[view() * 0] * 100, view(10)])
    assert not masks[50].any()
    assert names(masks[-1], view(10)) == names(masks[0], view())


def test_objects_long_gone_make_room_for_new_ones():
    """A belt carries 150 objects past, more than the tracker remembers."""
    belt = np.zeros((HEIGHT, 2000), int)
    for number, jitter in enumerate(np.random.default_rng(0).integers(12, size=150)):
        left, top = WIDTH + 36 * (number // 3) + jitter, 40 * (number % 3) + jitter
        belt[top : top + 20, left : left + 20] = 5 + number
    tracker, given_names = Tracker(WIDTH, HEIGHT, STRIDE, SLICES), set()
    for left in range(0, 1800, 12):
        ids = belt[:, left : left + WIDTH]
        (mask,) = follow([ids], tracker, left // 12)
        given_names |= names(mask[:, 20:-30], ids[:, 20:-30]).items()
    given_names = {(number, name) for number, name in given_names if name}
    assert len(given_names) == len(dict(given_names)) > 140
    assert len(tracker._tracks) <= 96


def test_ids_start_again_after_65535_and_skip_those_in_use():
    tracker = Tracker(WIDTH, HEIGHT, STRIDE, SLICES)
    follow([view() * (view() == 1)] * 3, tracker)
    tracker._last_id = 65_534
    mask = follow([view()] * 2, tracker, first=3)[-1]
    assert sorted(names(mask, view()).values()) == [1, 2, 3, 65_535]


def test_one_bad_window_neither_joins_nor_splits():
    joined, split = np.where(view() == 2, 1, view()), view()
    split[45:70, 50:80] = 5
    for wrong in (joined, split):
        masks = follow([*[view()] * 5, wrong])
        assert (masks[-1] == masks[0]).mean() > 0.99


def test_objects_that_stay_apart_get_their_own_ids():
    masks = follow([*[np.where(view() == 2, 1, view())] * 5, *[view()] * 8])
    assert len(set(names(masks[-1], view()).values())) == 4


@pytest.mark.parametrize("stride", [2, 4])
@given(seed=st.integers(0, 2**32), width=st.integers(1, 50), height=st.integers(1, 50))
def test_the_outline_is_that_of_the_upsampled_logits_at_any_size(stride, seed, width, height):
    logits = np.zeros((2, 2 + CHANNELS, -(-height // stride), -(-width // stride)), np.float32)
    logits[:, 1] = np.random.default_rng(seed).normal(1, 1, logits[:, 1].shape)
    logits[:, 2 + LOG_SHARPNESS], logits[:, 2 + SEED] = -3, 4
    upsampled = interpolate(torch.from_numpy(logits[:, 1:2]), scale_factor=stride, mode="bilinear")
    tracker = Tracker(width, height, stride, 2)
    masks = [tracker.update(logits, start, start + 50_000)[0][0] for start in (0, 50_000, 100_000)]
    assert masks[-1].any() or width * height < 400
    for mask in filter(np.any, masks):
        np.testing.assert_array_equal(mask > 0, upsampled[0, 0, :height, :width] > 0)
