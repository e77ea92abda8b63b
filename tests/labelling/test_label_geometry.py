from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from box_scene import COLOUR, START, colour_pose, film, pose, trace
from hypothesis import given
from hypothesis import strategies as st

from evseg.core.geometry.poses import invert
from evseg.labelling import icp
from evseg.labelling.frames import PinholeFrames
from evseg.labelling.motion.odometry import estimate_poses
from evseg.labelling.rays.rendering import render
from evseg.labelling.steps import centred_steps
from evseg.labelling.surfaces.depth import repair
from evseg.labelling.surfaces.surfels import Keyframe

seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)


@given(seeds)
def test_equation_5_agrees_with_kabsch(rng):
    x, p = rng.normal(size=(2, 20, 2))
    cos, sin, *shift = icp.fit_rigid(x, p)
    left, _, right = np.linalg.svd((x - x.mean(0)).T @ (p - p.mean(0)))
    rotation = left @ np.diag([1, np.linalg.det(left @ right)]) @ right
    np.testing.assert_allclose([[cos, -sin], [sin, cos]], rotation, atol=1e-9)
    np.testing.assert_allclose(shift, x.mean(0) - rotation @ p.mean(0), atol=1e-9)


@given(seeds)
def test_holes_are_filled_from_their_own_object(rng):
    mask = np.zeros((40, 50), np.uint8)
    mask[5:30, 5:25], mask[20:38, 18:45] = 1, 2
    true = np.float32([1.0, 1.6, 2.0])[mask]
    measured = true * (rng.random(mask.shape) > rng.uniform(0, 0.8))
    measured[4, 5:25] = 1.6  # The object's depth spills onto the table,
    measured[10:13, 5:9] = 1.0  # and the mask onto the table's depth.
    np.testing.assert_allclose(repair(measured, mask), true, rtol=1e-5)


def test_an_object_without_depth_borrows_its_surroundings():
    mask = np.pad(np.ones((10, 10), np.uint8), 10)
    np.testing.assert_allclose(repair(np.float32(mask == 0), mask), 1, rtol=1e-5)


def test_a_view_from_elsewhere_matches_ray_tracing_hidden_sides_included():
    source = colour_pose(START + 200_000)
    target = source @ pose((0, -12, 0), (0.2, 0, 0))
    _, depth, mask = trace(COLOUR, source)
    surface = Keyframe.from_depth(COLOUR, 1 / depth, mask)
    _, true_depth, truth = trace(COLOUR, target)
    seen, whole = (
        render(COLOUR, [surfels], invert(target) @ source)
        for surfels in (surface.surfels[: surface.measured], surface.surfels)
    )
    objects = truth > 0
    assert (seen.ids == truth)[objects].mean() < 0.95
    assert (whole.ids == truth)[objects].mean() > 0.97
    assert (whole.ids[~objects] % 255 > 0).sum() < 0.02 * objects.sum()
    assert np.quantile(np.abs(whole.inv_depth * true_depth - 1)[whole.ids == truth], 0.95) < 0.01


def test_a_floating_card_gets_no_sides():
    mask = np.zeros((240, 320), np.uint8)
    mask[60:180, 30:120] = 1
    surface = Keyframe.from_depth(COLOUR, np.float32([1.25, 2])[mask], mask)
    assert len(surface.surfels) == surface.measured


def test_odometry_does_not_drift_over_many_sweeps():
    capture = film().capture
    order = np.abs(np.arange(81) % 20 - 10)
    colour, depth = ([images[i] for i in order] for images in (capture.colour, capture.depth))
    frames = PinholeFrames(replace(capture, t=40_000 * np.arange(81), colour=colour, depth=depth))
    true = capture.trajectory.poses[order]
    with ThreadPoolExecutor(1) as pool:
        found = estimate_poses(frames, pool, lambda _: None).at(frames.t)
    np.testing.assert_allclose(found, invert(true[0]) @ true, atol=2e-3)


@given(st.lists(st.integers(1, 2_000_000), min_size=1, max_size=30))
def test_steps_are_short_ordered_and_hold_every_frame(intervals):
    t = np.cumsum(intervals)
    steps = centred_steps(t, 90_000, reach=50_000)
    bounds = np.array([(step.start, step.end) for step in steps])
    assert (np.diff(bounds.ravel()) >= 0).all()
    assert (np.diff(bounds) > 0).all() and np.diff(bounds).max() < 180_000
    assert (np.searchsorted(bounds.ravel(), t, "right") % 2 == 1).all()


@pytest.mark.parametrize("target", [1, 14])
def test_real_masks_carry_as_well_as_by_plain_reprojection(real_data, target):
    from shelf_views import read_shelf, transfer

    agreement = transfer(read_shelf(real_data / "shelf-rgbd"), 0, target)
    assert agreement.measured >= agreement.plain > 0.85
