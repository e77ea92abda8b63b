from dataclasses import replace

import cv2
import numpy as np
import pytest
from folders import names
from hypothesis import given, settings
from hypothesis import strategies as st

from evseg import InputError, open_recording, simulate
from evseg.formats.capture.folder import open_capture
from evseg.simulation.tabletop import objects, rig
from evseg.simulation.tabletop.render import render
from evseg.simulation.tabletop.setups import CONDITIONS, esd_setup, spread_conditions, varied_setup

QUICK = {"duration": 0.1, "speed": 0.3, "workers": 1}


def cast(scene, origin, directions):
    """Möller and Trumbore's ray test against every triangle: the depth and instance along each ray."""
    a, first, second = scene.corners[:, 0], *(scene.corners[:, 1:] - scene.corners[:, :1]).swapaxes(0, 1)
    across, up = np.cross(directions[:, None], second), np.cross(origin - a, first)
    determinant = (first * across).sum(2)
    u, v = ((origin - a) * across).sum(2) / determinant, directions @ up.T / determinant
    depth = np.where((u >= 0) & (v >= 0) & (u + v <= 1), (second * up).sum(1) / determinant, np.inf)
    table = -origin[2] / directions[:, 2]
    return np.minimum(depth.min(1), table), np.where(depth.min(1) < table, scene.instance[depth.argmin(1)], 0)


@settings(max_examples=8)
@given(st.integers(0, 2**32))
def test_the_rasteriser_agrees_with_ray_casting(seed):
    rng = np.random.default_rng(seed)
    setup = replace(varied_setup(rng), camera=rig.RIGHT)
    scene, pose = setup.scene(), setup.pose(0)
    view = render(scene, setup.camera, pose, 0)
    beside_objects = cv2.dilate(view.label, np.ones((9, 9), np.uint8)) > 0
    y, x = rng.permutation(np.argwhere(beside_objects))[:300].T
    rays = np.column_stack([setup.camera.rays()[y, x], np.ones(len(x))])
    depth, instance = cast(scene, pose[:3, 3], rays @ pose[:3, :3].T)
    assert ((view.instance[y, x] != instance) | (np.abs(view.depth[y, x] - depth) > 1e-3)).sum() <= 2


@given(st.integers(0, 2**32))
def test_every_shape_is_a_closed_surface_facing_outwards(seed):
    corners = objects.new_item(np.random.default_rng(seed)).corners
    assert np.abs(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]).sum(0)).max() < 1e-9
    assert np.linalg.det(corners).sum() > 0


def test_no_unknown_object_is_a_known_one():
    sizes = [{item.footprint for item in items} for items in (objects.known_items(), objects.unknown_items())]
    assert len(sizes[0] | sizes[1]) == 20


def test_conditions_cover_every_combination():
    combinations = {tuple(spread_conditions(index, {}).values()) for index in range(180)}
    assert len(combinations) == np.prod([len(values) for values in CONDITIONS.values()])


def test_the_camera_travels_at_the_stated_speed_and_height():
    conditions = spread_conditions(0, {"trajectory": "linear", "speed": 0.3, "height": 0.82})
    trajectory = esd_setup(conditions, False, np.random.default_rng(0)).trajectory
    path = np.array([trajectory.pose(t)[:3, 3] for t in range(0, 4_000_000, 10_000)])
    assert np.median(np.linalg.norm(np.diff(path, axis=0), axis=1)) * 100 == pytest.approx(0.3, rel=0.05)
    assert path[:, 2] == pytest.approx(0.82)


def test_a_dataset_is_labelled_and_depends_on_the_seed_alone(tmp_path, cli):
    simulate("tabletop", tmp_path / "a", scenes=3, captures=0, **QUICK)
    options = ("--scenes", 2, "--captures", 0, "--duration", 0.1, "--speed", 0.3, "--workers", 1)
    assert cli("simulate", "tabletop", "-o", tmp_path / "b", *options).status == 0
    assert names(tmp_path / "a") == ["test", "train", "unknown", "val"]
    recording, again = (open_recording(tmp_path / name / "test/000000.h5") for name in "ab")
    np.testing.assert_array_equal(recording.read().t, again.read().t)
    assert set(CONDITIONS) <= set(recording.conditions)
    assert recording.frames[0].shape == (260, 346, 3)

    events = recording.read(49_000, 51_000)
    events = events[events.label > 0]
    nearby = cv2.dilate(recording.masks[recording.masks.latest(50_000)], np.ones((5, 5), np.uint8))
    assert len(events) > 20
    assert (nearby[events.y, events.x] == events.label).mean() > 0.98


@pytest.mark.parametrize("rate", [26e3, 1e6])
def test_the_event_rate_is_met(tmp_path, rate):
    simulate(
        "tabletop", tmp_path, scenes=1, captures=0, event_rate=rate, objects=6, **QUICK | {"duration": 0.2}
    )
    assert len(open_recording(tmp_path / "train/000000.h5").read()) == pytest.approx(rate * 0.2, rel=0.25)


def test_a_captures_truth_lands_on_its_masks(tmp_path):
    simulate("tabletop", tmp_path, scenes=0, objects=6, clock_offset=0.02, annotate_every=2, **QUICK)
    capture = open_capture(tmp_path / "captures/000000")
    assert capture.annotated == (0, 2)
    assert len(capture.event_cameras) == 2
    for member in capture.event_cameras:
        truth, seen = open_recording(tmp_path / f"truth/000000/{member.name}.h5"), member.recording.read()
        assert seen.label is None
        np.testing.assert_array_equal(seen.t, truth.read().t)

        events = truth.read(capture.t[2] + 19_000, capture.t[2] + 21_000)
        events = events[events.label > 0]
        rays = np.column_stack([member.camera.rays()[events.y, events.x], np.ones(len(events))])
        points = (rays * events.depth[:, None] - member.from_colour[:3, 3]) @ member.from_colour[:3, :3]
        x, y = np.rint(points / points[:, 2:] @ capture.camera.matrix.T)[:, :2].astype(int).T
        inside = (x >= 0) & (x < 640) & (y >= 0) & (y < 480)
        nearby = cv2.dilate(capture.masks[2], np.ones((3, 3), np.uint8))  # most events are on edges
        assert (nearby[y[inside], x[inside]] == events.label[inside]).mean() > 0.95


def test_only_the_last_object_moves_by_itself():
    setup = replace(esd_setup(spread_conditions(1, {}), False, np.random.default_rng(0)), moving=True)
    scene = setup.scene()
    moved = (scene.corners_at(0.3) != scene.corners_at(0)).any((1, 2))
    assert set(scene.instance[moved]) == {len(setup.items)}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"trajectory": "linaer"}, "Did you mean 'linear'"),
        ({"height": 82}, "--height is 82"),
        ({"event_rate": float("nan")}, "--event-rate"),
        ({"varied": True, "objects": 3}, "--varied"),
    ],
)
def test_bad_options_are_named(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        simulate("tabletop", tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
