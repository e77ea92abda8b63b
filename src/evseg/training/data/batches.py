"""The sources that the trainer takes its batches from."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from evseg.core.errors import InputError, warn
from evseg.core.events import UNKNOWN
from evseg.models.base import Inputs, Model
from evseg.models.inputs import frame_input, stacked
from evseg.models.packing import BATCHED, PackedEvents
from evseg.training.data.clips import Clip, ClipSampler
from evseg.training.data.labels import check_first_labels, has_only_instances
from evseg.training.data.recordings import IndexedRecording, with_pictures
from evseg.training.data.targets import LABEL
from evseg.training.recipe import Recipe

_DRAWS = 20  # for a clip that has a label in it
_CLIPS_FOR_RARITY = 256
_GREATEST_RARITY = 1000


class Batch(NamedTuple):
    """Raw events, uint8 `frames` [B, T, H, W, 3] if needed, and labelled `points` [B, targets, N, 5].

    `grids` [T × B, C, H, W] are there if the representation has no batched twin.
    """

    events: PackedEvents
    frames: Tensor | None
    points: Tensor
    grids: Tensor | None


class BatchSource(ABC):
    """An endless sequence of clips. Clip number n must be the same in any process, at any time."""

    per_epoch: int = 1000
    total_events: int = 0
    """With `per_epoch`, this tells a resumed run that its data is the same."""

    def __init__(self, model: Model, recipe: Recipe) -> None:
        self.recipe, self.sampler = recipe, ClipSampler(model, recipe)
        self._settings, self._needs = model.spec.inputs, model.needs
        self._classes = len(model.spec.classes)

    @abstractmethod
    def clip(self, number: int) -> Clip: ...

    @cached_property
    def rarity(self) -> np.ndarray:
        """For each class, how many times commoner the commonest is, as counted in the first clips."""
        counts = np.sum([self._counts(self._typical_clip(number)) for number in range(_CLIPS_FOR_RARITY)], 0)
        return (counts.max() / counts.clip(min=1)).clip(1, _GREATEST_RARITY)

    def _typical_clip(self, number: int) -> Clip:
        return self.clip(number)

    def _counts(self, clip: Clip) -> np.ndarray:
        return np.bincount(clip.points[..., LABEL].ravel(), minlength=UNKNOWN)[: self._classes]

    def batch(self, numbers: range) -> Batch:
        return self.collate(
            list(map(self.clip, numbers)), np.random.default_rng([self.recipe.seed, numbers.start, 1])
        )

    def collate(self, clips: list[Clip], rng: np.random.Generator) -> Batch:
        by_time = [window for step in zip(*(clip.windows for clip in clips), strict=True) for window in step]
        events = PackedEvents.of(by_time, *self.recipe.crop)
        if noise := self._noise(clips, rng) if self.recipe.noise_hz else None:
            events = PackedEvents(*map(torch.cat, zip(events, noise, strict=True)))
        grids = None
        if self._settings.encoding not in BATCHED and "grid" in self._needs:
            windows = noise.added_to(by_time, *self.recipe.crop) if noise else by_time
            grids = stacked([self._settings.representation(window, *self.recipe.crop) for window in windows])
        frames = [clip.frames for clip in clips if clip.frames is not None]
        points = stacked([clip.points for clip in clips])
        return Batch(events, stacked(frames) if frames else None, points, grids)

    def on_device(self, batch: Batch, device: torch.device) -> tuple[Inputs, Tensor]:
        """The model's input and the points. The grids of the whole batch are made here, in one go."""
        shape = (self.recipe.clip_segments or 1, len(batch.points), *self.recipe.crop[::-1])
        by_time = batch.events.to(device).encode(self._settings, shape)
        if batch.grids is not None:
            by_time = by_time._replace(grid=batch.grids.to(device, copy=True).unflatten(0, shape[:2]))
        inputs = by_time.map(lambda part: part.transpose(0, 1))
        if batch.frames is not None:
            inputs = inputs._replace(frame=frame_input(batch.frames, device))
        needed = Inputs(**{name: getattr(inputs, name) for name in self._needs})
        return needed, batch.points.to(device, non_blocking=device.type == "cuda")

    def _noise(self, clips: list[Clip], rng: np.random.Generator) -> PackedEvents:
        segments, pixels = len(clips[0].windows), int(np.prod(self.recipe.crop))
        owner = np.repeat(np.arange(len(clips), dtype=np.int32), [clip.noise_events for clip in clips])
        segment, pixel = (rng.integers(size, size=len(owner), dtype=np.int32) for size in (segments, pixels))
        cell = (segment * len(clips) + owner) * pixels + pixel
        phase, on = rng.random(len(owner), np.float32), rng.integers(2, size=len(owner), dtype=np.uint8)
        return PackedEvents(*map(torch.from_numpy, (cell, phase, on)))


class RecordedClips(BatchSource):
    """The clips of some recordings, shuffled anew for each epoch. Bad labels are found at the start."""

    def __init__(
        self, recordings: Sequence[IndexedRecording], model: Model, recipe: Recipe, progress: bool = False
    ) -> None:
        super().__init__(model, recipe)
        shares, paths = list(map(self.sampler.count, recordings)), [one.recording.path for one in recordings]
        unused = [path for path, share in zip(paths, shares, strict=True) if not share]
        wanted = "masks" if recipe.targets == "masks" else "labels on its events"
        if len(unused) == len(paths):
            raise InputError(f"{unused[0]} has no {wanted}. Label it, or train with other `targets`.")
        if unused:
            warn(f"{len(unused)} of {len(paths)} recordings are left out: {unused[0]} has no {wanted}.")
        if not recipe.class_agnostic and (
            bare := next(filter(has_only_instances, (one.recording for one in recordings)), None)
        ):
            raise InputError(f"{bare.path} has instance ids but no classes. Set class_agnostic = true.")
        self.per_epoch, self.total_events = sum(shares), sum(len(one.table) for one in recordings)
        check_first_labels((one.recording for one in recordings), self.sampler.classes)
        if self._settings.pictures and "frame" in self._needs:
            times = list(map(self.sampler.frame_times, recordings))
            recordings = with_pictures(recordings, times, self._settings.window_us, progress)
        self._recordings, self._firsts = recordings, np.cumsum([0, *shares])
        if not any(self._typical_clip(number).labelled for number in range(_DRAWS)):
            raise InputError(
                f"{paths[0]}: {_DRAWS**2} clips of the training data had no label but {UNKNOWN}, which "
                "means unknown. Label more of it, or keep only the labelled parts."
            )

    def clip(self, number: int) -> Clip:
        """Of `rare_class_draws` clips, the one that shows most of the rare classes."""
        place, rng = self._turn(number)
        if not (rivals := self.recipe.rare_class_draws - 1):
            return self.draw(place, rng)
        clips = (self.draw(one, rng) for one in (place, *rng.integers(self.per_epoch, size=rivals)))
        # The root makes a little of several rare classes count for more than much of one.
        return max(clips, key=lambda clip: np.sqrt(self._counts(clip) * self.rarity).sum())

    def _typical_clip(self, number: int) -> Clip:
        return self.draw(*self._turn(number))

    def _turn(self, number: int) -> tuple[int, np.random.Generator]:
        """A clip's place in an unshuffled epoch, and what decides its augmentation."""
        seed, distinct = self.recipe.seed, self.recipe.distinct_clips
        epoch, turn = divmod(number, distinct or self.per_epoch)
        place = shuffled(distinct or self.per_epoch, seed, epoch)[turn]
        if distinct:  # Each of these comes again and again, with the same augmentation.
            number, place = place, spread(place, distinct, self.per_epoch)
        return place, np.random.default_rng([seed, number])

    def draw(self, place: int, rng: np.random.Generator) -> Clip:
        """One that would teach nothing, as in a pause or an unlabelled stretch, gives way to another."""
        for _ in range(_DRAWS):
            if (clip := self.sampler.draw(*self.locate(place), rng)).labelled:
                break
            place = int(rng.integers(self.per_epoch))
        return clip

    def locate(self, place: int) -> tuple[IndexedRecording, int]:
        """The recording of a place in an unshuffled epoch, and the place within it."""
        owner = int(np.searchsorted(self._firsts, place, side="right")) - 1
        return self._recordings[owner], int(place - self._firsts[owner])


def spread(index: Any, count: int, total: int) -> Any:
    """The place of the `index`-th of `count` picks that are spaced evenly over `total` places."""
    return (2 * index + 1) * total // (2 * count)


@lru_cache(maxsize=2)
def shuffled(size: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch, 2]).permutation(size)
