import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch

import evseg
from evseg.core.errors import InputError
from evseg.core.events import UNKNOWN
from evseg.training.data.simulated import SimulatedClips
from evseg.training.data.targets import INSTANCE, LABEL, X, Y
from evseg.training.recipe import load_recipe

SMALL = {"crop": [64, 48], "batch_size": 2, "event_points": 64, "mask_points": 64}


def clips(**changes):
    return SimulatedClips(evseg.load_model("motion"), load_recipe("motion", **SMALL | changes))


def test_a_clip_depends_only_on_its_number_and_the_seed():
    used = clips()
    for number in range(6):
        used.clip(number)
    used = pickle.loads(pickle.dumps(used))  # as on its way to a worker that is not forked
    np.testing.assert_array_equal(used.clip(28).points, clips().clip(28).points)
    assert not np.array_equal(used.clip(28).points, used.clip(4).points)
    assert not np.array_equal(used.clip(4).points, clips(seed=1).clip(4).points)


def test_targets_are_the_labels_of_the_clip_s_own_events():
    source, moving = clips(targets="events", event_points=100_000), 0
    for clip in map(source.clip, range(6)):
        assert len(clip.windows) == 5
        for window, points in zip(clip.windows[-2:], clip.points, strict=True):
            events = window.events
            points = points[: len(events)]
            np.testing.assert_array_equal(
                points[:, [X, Y, INSTANCE]].T, [events.x, events.y, events.instance]
            )
            known = points[:, LABEL] != UNKNOWN
            np.testing.assert_array_equal(points[known, LABEL], events.label[known])
            assert events.label[~known].all()
            moving += points[known, LABEL].sum()
    assert moving > 100


def test_training_needs_no_files_and_leaves_frozen_norms_alone(cli, tmp_path):
    flags = [
        "--init",
        "motion",
        "--steps",
        2,
        "--batch-size",
        2,
        "--set",
        "crop=64,48",
        "--freeze",
        "batch_norm",
    ]
    assert cli("train", "simulated:motion", "--recipe", "motion", *flags, "-o", tmp_path / "run").status == 0
    before, after = evseg.load_model("motion"), evseg.load_model(tmp_path / "run")
    assert after.instances and after.spec.classes == before.spec.classes
    assert not torch.equal(after.merge[0][0].weight, before.merge[0][0].weight)
    assert torch.equal(after.merge[0][1].running_mean, before.merge[0][1].running_mean)


def test_windows_by_count_are_refused(tmp_path):
    with pytest.raises(InputError, match="window_us"):
        evseg.train(
            "simulated:motion",
            tmp_path / "run",
            recipe="motion",
            window_events=500,
            follow_motion=False,
            **SMALL,
        )


@pytest.mark.parametrize("follow_motion", [True, False])
def test_segments_follow_the_motion_only_for_a_model_whose_streams_do(follow_motion):
    model = evseg.load_model("motion")
    model.spec = replace(model.spec, inputs=replace(model.spec.inputs, follow_motion=follow_motion))
    source = SimulatedClips(model, load_recipe("motion", **SMALL))
    scenes = [source._scene(number) for number in range(8)]
    lengths = [np.exp(np.mean([np.log(shot.end - shot.start) for shot in shots])) for shots in scenes]
    assert np.allclose(lengths, 50_000, rtol=0.01) != follow_motion


def test_pacing_evens_out_how_far_the_camera_moves_in_a_segment():
    def spread(follow_motion):
        model = evseg.load_model("motion")
        model.spec = replace(model.spec, inputs=replace(model.spec.inputs, follow_motion=follow_motion))
        source = SimulatedClips(model, load_recipe("motion", **SMALL))
        pixels = np.array([np.mean([shot.camera_motion for shot in source._scene(n)]) for n in range(24)])
        return np.log(pixels[pixels > 0.01]).std()

    assert spread(follow_motion=True) < 0.8 * spread(follow_motion=False)
