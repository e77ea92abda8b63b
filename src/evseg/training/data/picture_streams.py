"""Streams of simulated events with their true brightness, for a network that reconstructs pictures."""

from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from evseg.core.events import Events
from evseg.core.geometry.view import View
from evseg.core.windows import Window
from evseg.models.base import Model
from evseg.models.picture import CONTRAST_THRESHOLD
from evseg.simulation.motion.film import film, random_sensor
from evseg.simulation.motion.scene import random_world
from evseg.simulation.sensor import DARK, log_uniform
from evseg.training.data.augmentation import Augmentation
from evseg.training.data.batches import BatchSource
from evseg.training.data.clips import Clip
from evseg.training.data.simulated import require_timed_windows, shot_times
from evseg.training.recipe import Recipe

BRIGHTNESS, STREAM = range(2)
"""The columns of a clip's targets, which are [segments, H, W, 2]."""

_STREAM_CLIPS = (1, 2, 4, 5, 8, 64)  # for each place in a batch: short ones teach the start, long ones rest
_SHOTS = 20  # in a scene
_MARGIN = 16  # pixels by which a scene is larger than the crop
_CLIPS_PER_SCENE = 80  # Each shot is seen about 16 times, which keeps simulation to a tenth of the work.
_POOL = 400  # The latest scenes, from which streams are drawn.
_STYLES = {
    "hand-held": 0.5,
    "turning": 0.12,
    "sliding": 0.13,
    "rolling": 0.05,
    "driving": 0.1,
    "resting": 0.1,
}
_THRESHOLD_SCALE = 0.6  # A scene with few events teaches little.
_PAUSES = 0.035  # the chance that the world stops at a segment
_NOISE_PER_PIXEL = (0.004, 0.8)  # the range of added events in a segment


class _Scene(NamedTuple):
    windows: list[Window]
    brightness: np.ndarray
    """[shots + 1, H, W]: log intensity at the start and after each shot, on the model's scale."""


class _Stream(NamedTuple):
    scene: _Scene
    augmentation: Augmentation
    places: np.ndarray
    """[segments + 1]: how far into the scene the stream is, in shots. It may stop, and turn back."""
    noise: np.ndarray
    """[2, H, W]: the mean number of added OFF and ON events in a segment, as a running sum to draw from."""


class PictureStreams(BatchSource):
    """Each place in a batch plays one stream after another, so a clip goes on from the batch before."""

    def __init__(self, model: Model, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        require_timed_windows(model)
        self._segments = recipe.clip_segments or 1
        self._view = View(recipe.crop[0] + _MARGIN, recipe.crop[1] + _MARGIN)
        self._scene = lru_cache(2 * _POOL)(self._simulate)
        self._stream = lru_cache(2 * recipe.batch_size)(self._draw_stream)

    def clip(self, number: int) -> Clip:
        step, place = divmod(number, self.recipe.batch_size)
        clips = _STREAM_CLIPS[place % len(_STREAM_CLIPS)]
        played = step % clips
        name = number - played * self.recipe.batch_size  # the number of the stream's first clip
        stream, rng = self._stream(name, clips), np.random.default_rng([self.recipe.seed, number])
        places = stream.places[played * self._segments :][: self._segments + 1]
        windows = [self._window(stream, *move, rng) for move in pairwise(places)]

        augmentation = stream.augmentation
        scale = (1 - augmentation.dropped) * (-1 if augmentation.swap_polarity else 1)
        brightness = np.stack([augmentation.image(stream.scene.brightness[place]) for place in places[1:]])
        targets = np.empty((*brightness.shape, 2), np.float32)
        targets[..., BRIGHTNESS], targets[..., STREAM] = scale * brightness, name
        return Clip(windows, 0, None, targets)

    def _window(self, stream: _Stream, before: int, after: int, rng: np.random.Generator) -> Window:
        window = stream.scene.windows[min(before, after, _SHOTS - 1)]
        events = window.events[:0] if after == before else window.events
        if after < before:
            events = Events(events.x, events.y, window.start + window.end - 1 - events.t, events.p ^ 1)
        events = stream.augmentation.window(replace(window, events=events), self._view, rng).events
        cumulative = stream.noise.ravel()
        cells = cumulative.searchsorted(np.sort(rng.random(rng.poisson(cumulative[-1]))) * cumulative[-1])
        p, y, x = np.unravel_index(cells, stream.noise.shape)
        events = Events.concatenate([events, Events(x, y, rng.integers(window.start, window.end, len(p)), p)])
        return replace(window, events=events[np.argsort(events.t)])

    def _draw_stream(self, name: int, clips: int) -> _Stream:
        rng, segments = np.random.default_rng([self.recipe.seed, name, 4]), clips * self._segments
        newest = name // _CLIPS_PER_SCENE + self.recipe.batch_size
        scene = self._scene(int(rng.integers(max(newest - _POOL, 0), newest)))
        augmentation = Augmentation.draw(self.recipe, self._view, rng)
        moving = np.ones(segments, int)
        for first in np.flatnonzero(rng.random(segments - 1) < _PAUSES) + 1:
            moving[first : first + round(log_uniform(rng, 1, segments / 2 + 1))] = 0
        travelled = rng.integers(max(_SHOTS - moving.sum(), 0) + 1) + np.append(0, moving.cumsum())
        places = _SHOTS - np.abs(travelled % (2 * _SHOTS) - _SHOTS)
        return _Stream(
            scene, augmentation, places, _noise(augmentation.image(scene.brightness[places[0]]), rng)
        )

    def _simulate(self, number: int) -> _Scene:
        rng = np.random.default_rng([self.recipe.seed, number, 3])
        edges = shot_times(self.recipe, self._settings.window_us, _SHOTS + 1, rng)
        style, sensor = str(rng.choice(list(_STYLES), p=list(_STYLES.values()))), random_sensor(rng)
        sensor = replace(
            sensor, threshold=_THRESHOLD_SCALE * sensor.threshold, flicker=_THRESHOLD_SCALE * sensor.flicker
        )
        place = "street" if style == "driving" else None
        world = random_world(
            rng, self._view.width, self._view.height, edges[-1] / 1e6, place=place, style=style
        )
        shots = list(film(world, edges, sensor, rng))
        scale = CONTRAST_THRESHOLD / (sensor.threshold * sensor.off_ratio**0.5)
        brightness = scale * np.log(np.stack([shot.picture.intensity for shot in shots]) + DARK)
        windows = [
            Window(Events(shot.events.x, shot.events.y, shot.events.t, shot.events.p), shot.start, shot.end)
            for shot in shots[1:]
        ]
        return _Scene(windows, brightness.astype(np.float16))


def _noise(brightness: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As real sensors have it: ON events leak in, dark parts are noisier, and a few pixels fire far more."""
    spread, darkness = rng.uniform(0, 1.5), -brightness.astype(np.float32)
    pixels = np.exp(spread * rng.standard_normal(brightness.shape) + rng.random() * darkness)
    on = np.clip(rng.uniform(0.4, 1) + rng.uniform(0, 0.4) * rng.standard_normal(brightness.shape), 0, 1)
    level = log_uniform(rng, *_NOISE_PER_PIXEL) * rng.random()
    rates = level * pixels / pixels.mean() * np.stack([1 - on, on])
    return rates.cumsum().reshape(rates.shape)
