from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from labelled_scenes import HEIGHT, TINY, WIDTH, in_box, write_scene

from evseg.core.events import UNKNOWN, Events
from evseg.core.geometry.view import View
from evseg.core.recording import Recording, Timeline
from evseg.core.streams import MemoryTable
from evseg.core.windows import Window
from evseg.datasets.open import open_dataset
from evseg.models.inputs import encode, read_clip
from evseg.models.representations import REPRESENTATIONS
from evseg.models.spec import InputSettings
from evseg.training.data.augmentation import Augmentation
from evseg.training.data.batches import RecordedClips
from evseg.training.data.recordings import index_recordings
from evseg.training.data.targets import masks_within
from evseg.training.data.workers import in_workers
from evseg.training.preparation import initial_model, resolve
from evseg.training.recipe import load_recipe

CPU = torch.device("cpu")
WILD = {"scale": (0.7, 1.6), "crop": (40, 30), "horizontal_flip": True, "vertical_flip": True}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return open_dataset(write_scene(tmp_path_factory.mktemp("clips") / "scene.h5"))


def clips_of(dataset, **keys):
    recipe = load_recipe(**(keys if "arch" in keys else TINY | keys))
    model = initial_model(recipe, dataset)
    sources = index_recordings(dataset.splits["train"], model, recipe.in_memory, workers=0, progress=False)
    return RecordedClips(sources, model, resolve(recipe, model, sources))


@given(st.integers(0, 9999))
def test_augmenting_events_equals_augmenting_their_grid(seed):
    rng = np.random.default_rng(seed)
    x, y, t, p = (rng.integers(0, limit, 500) for limit in (WIDTH, HEIGHT, 1000, 2))
    window = Window(Events(x, y, np.sort(t), p), 0, 1000)
    geometry = View(WIDTH, 28, rng.uniform(-3, 50, (HEIGHT, WIDTH, 2)) if seed % 2 else None)
    view = Augmentation.draw(load_recipe(**WILD, polarity_flip=True), geometry, rng)
    moved = encode([view.window(window, geometry, rng)], InputSettings(), 40, 30, CPU)
    plain = encode([geometry.apply(window)], InputSettings(), WIDTH, 28, CPU)
    for actual, original, sign in (
        (moved.grid, plain.grid, 1 - 2 * view.swap_polarity),
        (moved.counts, plain.counts, 1),
    ):
        expected = sign * view.image(original[0].movedim(0, -1).numpy())
        np.testing.assert_allclose(actual[0].movedim(0, -1), expected, atol=1e-5)


def test_points_stay_on_their_events_and_pixels_through_augmentation(dataset):
    clips = clips_of(
        dataset, arch="cmx", options={"encoder": "mit_b0"}, targets="both", event_points=500, **WILD
    )
    clip, points = clips.on_device(clips.batch(range(12)), CPU)
    for sample in range(12):
        events, pixels = (
            part[part[:, 3] != UNKNOWN].long().T for part in points[sample, 0].tensor_split([500])
        )
        signed, counts = clip.grid[sample, 0].sum(0), clip.counts
        assert counts is None and pixels.shape[1] > 600
        torch.testing.assert_close(clip.frame[sample, 0, 0, pixels[1], pixels[0]], pixels[3].float())
        assert (signed[events[1], events[0]] * (2 * events[3] - 1) > 0).float().mean() > 0.9


def test_each_mask_is_drawn_once_an_epoch_and_teaches_the_slice_that_it_closes(dataset):
    clips, seen = clips_of(dataset, targets="masks"), set()
    for number in range(clips.per_epoch * 8):
        clip = clips.clip(number)
        x, y, time_slice, label, _ = clip.points[-1].T
        time = clip.windows[-1].start + 25_000 * (1 + int(time_slice[0]))
        np.testing.assert_array_equal(label, in_box(x, y, time - 1))
        assert clip.windows[-1].events.t.max() < clip.windows[-1].end
        seen.add((time, int(time_slice[0])))
    assert clips.per_epoch == len({time for time, _ in seen}) == 16
    assert {time_slice for _, time_slice in seen} == {0, 1}


def test_clips_are_drawn_from_where_the_labels_are(dataset):
    recording = dataset.splits["train"][0]
    images = np.full((16, HEIGHT, WIDTH), UNKNOWN, ">u2")
    images[:6] = 1
    partly = replace(recording, masks=replace(recording.masks, images=images))
    clips = clips_of(replace(dataset, splits={"train": [partly]}), targets="masks")
    assert (clips.batch(range(16)).points[..., 3] == 1).all()


def test_masks_far_from_the_end_of_a_slice_are_not_targets():
    times = np.array([100, 120, 150, 198, 230])
    assert masks_within(times, 100, 200, slices=1) == [(3, 0)]
    assert masks_within(times, 100, 200, slices=2) == [(2, 0), (3, 1)]


def test_count_windows_end_at_their_mask(dataset):
    clips = clips_of(dataset, targets="masks", window_events=100)
    for clip in map(clips.clip, range(clips.per_epoch)):
        x, y, time_slice, label, _ = clip.points[-1].T
        assert [len(window.events) for window in clip.windows] == [100, 100] and (time_slice == 1).all()
        np.testing.assert_array_equal(label, in_box(x, y, clip.windows[-1].end - 1))


def test_dropping_noise_and_stretch_change_the_events(dataset):
    def events(**keys):
        return len(clips_of(dataset, clip_segments=2, **keys).batch(range(40)).events.cell)

    plain = events()
    assert events(drop_events=1) / plain == pytest.approx(0.5, abs=0.12)
    assert events(time_stretch=(0.5, 0.5)) / plain == pytest.approx(0.5, abs=0.1)
    assert (events(noise_hz=30) - plain) / (40 * WIDTH * HEIGHT * 0.1) == pytest.approx(10, rel=0.35)


def test_memory_and_workers_give_the_batches_that_the_disk_does(dataset):
    keys, passes = (
        {**WILD, "noise_hz": 5, "drop_events": 0.5},
        [range(first, first + 2) for first in range(0, 20, 2)],
    )
    expected = list(map(clips_of(dataset, **keys).batch, passes))
    for clips, workers in ((clips_of(dataset, **keys, in_memory=True), 0), (clips_of(dataset, **keys), 2)):
        for batch, wanted in zip(in_workers(clips.batch, passes, workers), expected, strict=True):
            assert all(map(torch.equal, (*batch.events, batch.points), (*wanted.events, wanted.points)))


def test_the_datasets_geometry_goes_into_the_model(dataset):
    recording = dataset.splits["train"][0]
    masks = replace(recording.masks, images=np.zeros((16, 20, WIDTH), np.uint8))
    cropped = replace(recording, masks=masks, rectified=True, rectify_map=np.zeros((HEIGHT, WIDTH, 2)))
    inputs = initial_model(load_recipe(**TINY), replace(dataset, splits={"train": [cropped]})).spec.inputs
    assert (inputs.rectify, inputs.crop_height) == (True, 20)


def test_a_count_window_gets_the_frame_of_its_label_not_of_its_last_event():
    table = MemoryTable(Events([0, 1], [0, 0], [10, 20], [1, 1]))
    frames = Timeline(np.array([0, 15, 50]), np.arange(3, dtype=np.uint8).repeat(4).reshape(3, 2, 2))
    recording = Recording(Path("a.h5"), 2, 2, table, frames=frames)
    clip = read_clip(table, InputSettings(window_events=1), 50, 2, partial(View(2, 2).frame, recording))
    assert [frame.max() for frame in clip.frames] == [0, 2]


def test_a_representation_without_a_twin_gets_the_same_events_and_noise(dataset, monkeypatch):
    monkeypatch.setitem(REPRESENTATIONS, "unbatched", REPRESENTATIONS["voxels"])
    sources = (clips_of(dataset, encoding=name, noise_hz=20, **WILD) for name in ("voxels", "unbatched"))
    batched, plain = (source.on_device(source.batch(range(3)), CPU)[0] for source in sources)
    torch.testing.assert_close(plain[:2], batched[:2], atol=1e-3, rtol=0)
