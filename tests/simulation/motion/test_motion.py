from dataclasses import replace

import cv2
import h5py
import numpy as np
import pytest

import evseg
from evseg.core.events import Events
from evseg.simulation.motion.cameras import STYLES
from evseg.simulation.motion.film import film, shot_edges
from evseg.simulation.motion.paths import pose
from evseg.simulation.motion.raster import CARD, MATERIAL, OPAQUE
from evseg.simulation.motion.scene import PLACES, random_world
from evseg.simulation.motion.textures import SIDE, mipmaps
from evseg.simulation.motion.world import Lens, World
from evseg.simulation.sensor import SensorSettings

SMALL = {"scenes": 3, "seconds": 0.1, "width": 64, "height": 48}
IDEAL = SensorSettings(threshold=0.1, spread=0, refractory_us=0, noise_hz=0, hot_pixels=0)


def shots(world, seconds=0.1):
    return list(film(world, shot_edges(seconds), IDEAL, np.random.default_rng(0)))


def card_before_wall(camera_speed, card_x):
    """A wall at 4 m and a card at 2 m. The camera slides to the right, and a metre at 1 m is 100 pixels."""
    card = np.diag([0.2, 0.2, 1e-6, 1])
    return World(
        Lens(64, 48, focal=100),
        lambda t: pose(position=t[:, None] * (camera_speed, 0, 0)),
        poses=np.stack([pose(position=(0, 0, 4)) @ np.diag([9, 9, 1, 1]), card]),
        paths={1: lambda t: pose(position=card_x(t)[:, None] * (1, 0, 0) + (0, 0, 2)) @ card},
        materials=np.array([(CARD, 0, 0.3, level, 0, 40, 0, OPAQUE, 1) for level in (-2, 0)], MATERIAL),
        textures=mipmaps([np.random.default_rng(0).standard_normal((SIDE, SIDE))]),
        instances=np.array([0, 1], np.uint8),
        flicker=np.zeros(2),
        distance=4,
    )


def test_flow_has_the_parallax_that_geometry_gives():
    world = card_before_wall(camera_speed=1, card_x=lambda t: 3 * t)
    shot = shots(world)[0]
    flow = world.flow(shot.picture, 0.05, 0)
    assert np.abs(flow[shot.instance == 0] - (-100 * 0.05 / 4, 0)).max() < 1e-3
    assert np.abs(flow[shot.instance == 1] - (100 * (0.15 - 0.05) / 2, 0)).max() < 1e-3
    assert (shot.camera_motion, shot.own_motion[1]) == pytest.approx((1.25, 7.5))


def test_a_thing_that_stops_becomes_background():
    moving, resting = shots(card_before_wall(camera_speed=1, card_x=lambda t: np.minimum(t, 0.05)))
    assert int(moving.instance.sum()) == pytest.approx(20 * 20, abs=41) and moving.events.label.any()
    later = resting.events.between(70_000, None)
    assert not resting.instance.any() and not later.label.any() and len(later) > 100


@pytest.mark.parametrize("seed", range(4))
def test_flow_carries_one_picture_onto_the_next_through_any_lens(seed):
    world = random_world(np.random.default_rng(seed), 128, 96, 0.1, place="room", style="hand-held")
    world = replace(world, lens=replace(world.lens, barrel=0.2), flicker=0 * world.flicker)
    before, after = (shot.picture for shot in shots(world))
    origins = np.dstack(np.meshgrid(np.arange(128), np.arange(96))) - world.flow(after, 0.1, 0.05)
    carried = cv2.remap(
        before.intensity, origins.astype(np.float32), None, cv2.INTER_LINEAR, borderValue=np.nan
    )
    left, unmoved = (np.nanmedian(np.abs(image - after.intensity)) for image in (carried, before.intensity))
    assert left < 0.4 * unmoved


def test_events_add_up_to_the_change_between_pictures():
    first, second = shots(random_world(np.random.default_rng(1), 64, 48, 0.1, style="turning"))
    events, total = second.events, np.zeros((48, 64))
    np.add.at(total, (events.y, events.x), 0.1 * (2.0 * events.p - 1))
    change = np.log((second.picture.intensity + 0.01) / (first.picture.intensity + 0.01))
    assert np.abs(change).max() > 0.5 and np.abs(total - change).max() < 0.201


def test_before_a_resting_camera_only_moving_things_fire():
    worlds = [random_world(np.random.default_rng(seed), 96, 64, 0.1, style="resting") for seed in range(6)]
    unlit = [replace(world, flicker=0 * world.flicker) for world in worlds]
    events = Events.concatenate([shots(world)[1].events for world in unlit])
    assert len(events) > 500 and events.label.mean() > 0.97
    np.testing.assert_array_equal(events.label, events.instance > 0)


def test_a_last_shot_may_be_a_microsecond_long():
    ends = [shot.end for shot in shots(card_before_wall(camera_speed=1, card_x=np.sin), 0.050_001)]
    assert ends == [50_000, 50_001]


@pytest.mark.parametrize("place", PLACES)
def test_the_camera_stays_inside_its_room_for_a_minute(place):
    for seed, style in enumerate(STYLES):
        world = random_world(np.random.default_rng(seed), 32, 32, 60, place=place, style=style, movers=0)
        t = np.linspace(0, 60, 20)
        for transforms in world.transforms_at(t):
            assert (world.render(0, transforms).inverse_depth > 0).all()


def test_scenes_depend_on_the_seed_alone_and_splits_differ(tmp_path):
    def scenes(name, **options):
        dataset = evseg.open_dataset(evseg.simulate("motion", tmp_path / name, **SMALL, **options))
        assert dataset.classes == ("background", "moving")
        return [recording.read().t.tobytes() for split in dataset.splits.values() for recording in split]

    first = scenes("a", workers=1)
    assert len(set(first)) == 3
    assert scenes("b", workers=2) == first
    assert not set(scenes("c", workers=1, seed=1)) & set(first)


def test_files_hold_masks_frames_and_flow_that_agree_with_the_events(tmp_path):
    folder = evseg.simulate("motion", tmp_path / "scenes", **SMALL | {"scenes": 8}, flow=True, workers=1)
    agreement = []
    for recording in evseg.open_dataset(folder).splits["train"]:
        assert recording.masks.t.tolist() == recording.frames.t.tolist() == [50_000, 100_000]
        assert (recording.frames[0].shape, recording.frames[0].dtype) == ((48, 64), np.uint8)
        np.testing.assert_array_equal(recording.masks[0], recording.instance_masks[0] > 0)
        with h5py.File(recording.path) as file:
            assert file["flow/xy"].shape == (2, 48, 64, 2)
        events = recording.read(48_000, 50_000)
        agreement.append(events.label[recording.masks[0][events.y, events.x] == 1])
    assert len(labels := np.concatenate(agreement)) > 50 and labels.all()


@pytest.mark.parametrize("flags", [("--seconds", 0), ("--width", 100_000)])
def test_absurd_scenes_are_refused(cli, tmp_path, flags):
    assert cli("simulate", "motion", *flags, "-o", tmp_path / "out").status == 2
