"""Training on motion scenes that are simulated as they are needed, and never written to disk."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import UNKNOWN
from evseg.core.geometry.view import View, keep_events
from evseg.core.palette import default_colours
from evseg.core.windows import Window
from evseg.datasets.dataset import Dataset
from evseg.evaluation.samples import Labels
from evseg.models.base import Model
from evseg.simulation.motion.film import CLASSES, Shot, film, measure_motion, random_sensor
from evseg.simulation.motion.scene import random_world
from evseg.simulation.motion.simulate import scene_recording
from evseg.simulation.motion.world import World
from evseg.training.data import targets
from evseg.training.data.augmentation import Augmentation
from evseg.training.data.batches import BatchSource
from evseg.training.data.clips import Clip
from evseg.training.recipe import Recipe

SIMULATED_MOTION = "simulated:motion"

_USES = 4  # Each scene gives this many clips, which keeps simulation to a quarter of a CPU's work.
_POOL = 24  # scenes, whose clips are shuffled together
_SPARE_SEGMENTS = 2  # by which a scene outlasts a clip
_STREAM_STARTS = 0.15  # The share of clips whose first target has nothing before it.
_PACE_CHANGES = 0.15  # The share of segments that are up to twice or half as long as the one before.
_FAINT_PIXELS, _FAINT_SHARE = 0.5, 0.25
_RESTING_PIXELS = 1e-3
# What `inference.pace` makes of a segment: the pixels that the background moves, or else the fastest thing.
_CAMERA_PIXELS, _THING_PIXELS, _PACE_SPREAD = 3.7, 5.5, 0.45
_PACE_RANGE = (0.4, 4.0)  # of a window. In a shorter scene, things would often be out of view.
_LOSSY_STREAMS, _DROPOUTS = 0.2, 0.6  # the share of clips that lose packets, and of their segments that do
_DROPOUT_LENGTH = (0.1, 0.5)  # of a segment


def simulated_dataset(recipe: Recipe) -> Dataset:
    """One scene, which tells the trainer the classes and the size of all the others."""
    example = scene_recording(np.random.default_rng(0), *recipe.crop, 0.05, style="turning")
    return Dataset(
        Path(SIMULATED_MOTION), SIMULATED_MOTION, CLASSES, default_colours(2), {"train": [example]}
    )


def require_timed_windows(model: Model) -> None:
    if model.spec.inputs.window_events:
        raise InputError(
            f"{SIMULATED_MOTION} is cut by time. Set window_us, or train on `evseg simulate motion`."
        )


def shot_times(recipe: Recipe, window_us: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """The edges of `count` shots in µs. Their lengths change now and then, as a stream's segments do."""
    stretch = Augmentation.draw(recipe, View(*recipe.crop), rng).stretch
    doublings = np.cumsum(rng.uniform(-1, 1, count) * (rng.random(count) < _PACE_CHANGES))
    lengths = window_us * stretch * 2 ** (doublings - doublings.mean())
    return np.append(0, np.ceil(lengths).cumsum()).astype(int)


def _pace(world: World, edges: np.ndarray, rng: np.random.Generator) -> float:
    """The factor on the shots' lengths that gives them about the motion of a stream's segments."""
    own_motion, camera_motion, _ = measure_motion(world, edges / 1e6)
    if camera_motion.max() > _RESTING_PIXELS:
        factor = _CAMERA_PIXELS / camera_motion.mean()
    else:
        factor = _THING_PIXELS / own_motion.max(1).mean() if own_motion.any() else 1
    return float(np.clip(factor * rng.lognormal(0, _PACE_SPREAD), *_PACE_RANGE))


def _with_dropout(window: Window, rng: np.random.Generator) -> Window:
    """With no events for a while, as when a camera's packets are lost or a recording ends."""
    duration = window.end - window.start
    distance = np.abs(window.events.t - window.start - duration * rng.random())
    return keep_events(window, distance > duration * rng.uniform(*_DROPOUT_LENGTH) / 2)


class SimulatedClips(BatchSource):
    """Scenes have the recipe's `crop` as their size, and depend only on its seed and their number."""

    def __init__(self, model: Model, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        require_timed_windows(model)
        assert recipe.clip_segments is not None
        self._segments, self._targets = recipe.clip_segments, recipe.clip_segments - model.segments + 1
        self._slices, self._view = model.slices, View(*recipe.crop)
        self._pool: dict[int, list[Shot]] = {}

    def clip(self, number: int) -> Clip:
        rng = np.random.default_rng([self.recipe.seed, number])
        shots = self._scene(number // (_POOL * _USES) * _POOL + number % _POOL)
        end = self._targets if rng.random() < _STREAM_STARTS else rng.integers(self._segments, len(shots) + 1)
        shots = shots[max(end - self._segments, 0) : end]
        augmentation = Augmentation.draw(self.recipe, self._view, rng)
        windows = [
            augmentation.window(Window(shot.events, shot.start, shot.end), self._view, rng) for shot in shots
        ]
        if rng.random() < _LOSSY_STREAMS:
            windows = [_with_dropout(whole, rng) if rng.random() < _DROPOUTS else whole for whole in windows]
        missing = self._segments - len(shots)
        windows = [replace(windows[0], events=windows[0].events[:0])] * missing + windows
        recent = zip(shots[-self._targets :], windows[-self._targets :], strict=True)
        points = np.stack([self._points(shot, window, augmentation, rng) for shot, window in recent])
        frames = None
        if "frame" in self._needs:
            greys = [augmentation.image(shot.frame) for shot in shots[:1] * missing + shots]
            frames = np.stack(greys)[..., None].repeat(3, axis=-1)
        noise = augmentation.noise_hz * (shots[-1].end - shots[0].start) / 1e6 * np.prod(self.recipe.crop)
        return Clip(windows, 0 if missing else round(noise), frames, points)

    def _scene(self, number: int) -> list[Shot]:
        if number not in self._pool:
            self._pool = {
                kept: shots for kept, shots in self._pool.items() if kept // _POOL == number // _POOL
            }
            self._pool[number] = self._simulate(number)
        return self._pool[number]

    def _simulate(self, number: int) -> list[Shot]:
        rng, count = np.random.default_rng([self.recipe.seed, number, 3]), self._segments + _SPARE_SEGMENTS
        edges = shot_times(self.recipe, self._settings.window_us, count, rng)
        world = random_world(rng, *self.recipe.crop, edges[-1] / 1e6)
        if self._settings.follow_motion:
            edges = np.ceil(edges * _pace(world, edges, rng)).astype(int)
        return list(film(world, edges, random_sensor(rng), rng))

    def _points(
        self, shot: Shot, window: Window, augmentation: Augmentation, rng: np.random.Generator
    ) -> np.ndarray:
        events = targets.no_points(0 if self.recipe.targets == "masks" else self.recipe.event_points)
        pixels = targets.no_points(0 if self.recipe.targets == "events" else self.recipe.mask_points)
        if len(events):
            assert window.events.label is not None
            truth = Labels(window.events.label, window.events.instance)
            targets.fill_from_events(events, window, truth, self._slices, rng)
        if len(pixels):
            label, instance = np.minimum(shot.instance, 1), shot.instance.astype(np.uint16)
            targets.fill_from_mask(pixels, label, instance, self._slices - 1, augmentation, rng)
        points = np.concatenate([events, pixels])
        # Motion that the camera's own drowns cannot be seen, and asking for it would teach false alarms.
        resting = shot.camera_motion <= _RESTING_PIXELS
        least = 0 if resting else max(_FAINT_PIXELS, _FAINT_SHARE * shot.camera_motion)
        faint = np.flatnonzero(shot.own_motion[1:] < least) + 1
        points[np.isin(points[:, targets.INSTANCE], faint), targets.LABEL] = UNKNOWN
        return points
