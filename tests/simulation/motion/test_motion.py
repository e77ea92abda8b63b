import numpy as np
import pytest

import evseg
from evseg.simulation.motion.paths import translation
from evseg.simulation.motion.render import render
from evseg.simulation.motion.scene import Layer

SMALL = {"scenes": 3, "seconds": 0.1, "width": 64, "height": 48}


def test_a_layer_lands_where_its_homography_says():
    wall = Layer(
        np.full((4, 4, 2), (0.2, 1), np.float32), np.eye(3)[None], 0, np.array([False]), endless=True
    )
    card = np.pad(np.full((4, 6, 2), (0.9, 1), np.float32), ((2, 2), (2, 2), (0, 0)))
    (seen,) = render(
        [wall, Layer(card, translation(3, -4)[None], 1, np.array([True]))], 40, 20, [0], barrel=0
    )
    expected = np.zeros((20, 40), bool)
    expected[8:12, 25:31] = True
    np.testing.assert_array_equal(seen.label, expected)
    np.testing.assert_allclose(seen.intensity[expected], 0.9, atol=1e-5)


def test_scenes_depend_on_the_seed_alone_and_splits_differ(tmp_path):
    def scenes(name, **options):
        dataset = evseg.open_dataset(evseg.simulate("motion", tmp_path / name, **SMALL, **options))
        assert dataset.classes == ("background", "moving")
        return [recording.read().t.tobytes() for split in dataset.splits.values() for recording in split]

    first = scenes("a", workers=1)
    assert len(set(first)) == 3
    assert scenes("b", workers=2) == first
    assert not set(scenes("c", workers=1, seed=1)) & set(first)


def test_moving_events_lie_on_the_moving_mask(tmp_path):
    folder = evseg.simulate("motion", tmp_path / "scenes", **SMALL | {"scenes": 8}, workers=1)
    agreement = []
    for recording in evseg.open_dataset(folder).splits["train"]:
        events = recording.read(recording.masks.t[0] - 2000, recording.masks.t[0])
        agreement.append(events.label[recording.masks[0][events.y, events.x] == 1])
    assert len(labels := np.concatenate(agreement)) > 50 and labels.all()


@pytest.mark.parametrize("flags", [("--seconds", 0), ("--width", 100_000)])
def test_absurd_scenes_are_refused(cli, tmp_path, flags):
    assert cli("simulate", "motion", *flags, "-o", tmp_path / "out").status == 2
