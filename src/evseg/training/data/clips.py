"""The endless, seeded sequence of training clips. Clip number n is the same in any process, at any time."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from evseg.core.errors import InputError, InputWarning
from evseg.core.events import UNKNOWN
from evseg.core.windows import Window, clip_before
from evseg.models.base import Inputs, Model
from evseg.models.packing import PackedEvents
from evseg.training.data import targets
from evseg.training.data.augmentation import Augmentation
from evseg.training.data.labels import check_first_labels, check_labels, read_masks
from evseg.training.data.sources import Source
from evseg.training.recipe import Recipe

_DRAWS = 20  # for a clip that has a label in it


class Batch(NamedTuple):
    """Raw events, uint8 `frames` [B, T, H, W, 3] if needed, and labelled `points` [B, targets, N, 5]."""

    events: PackedEvents
    frames: Tensor | None
    points: Tensor


@dataclass(frozen=True, eq=False)
class Clip:
    windows: list[Window]
    noise_events: int
    frames: np.ndarray | None
    points: np.ndarray

    @property
    def labelled(self) -> bool:
        return bool((self.points[..., targets.LABEL] != UNKNOWN).any())


class Clips:
    """An epoch has a clip for each mask, or, when events are targets, for each window's worth of events."""

    def __init__(self, sources: Sequence[Source], model: Model, recipe: Recipe) -> None:
        assert recipe.clip_segments is not None
        self._sources, self._recipe, self._settings = sources, recipe, model.spec.inputs
        self._needs, self._slices, self._classes = model.needs, model.slices, len(model.spec.classes)
        self._segments, self._targets = recipe.clip_segments, recipe.clip_segments - model.segments + 1
        self._event_points = 0 if recipe.targets == "masks" else recipe.event_points
        self._mask_points = 0 if recipe.targets == "events" else recipe.mask_points
        shares = [self._clips_in(source) for source in sources]
        unused = [source.recording.path for source, share in zip(sources, shares, strict=True) if not share]
        wanted = "masks" if recipe.targets == "masks" else "labels on its events"
        if len(unused) == len(sources):
            raise InputError(f"{unused[0]} has no {wanted}. Label it, or train with other `targets`.")
        if unused:
            message = f"{len(unused)} of {len(sources)} recordings are left out: {unused[0]} has no {wanted}."
            warnings.warn(message, InputWarning, stacklevel=2)
        self._firsts = np.cumsum([0, *shares])
        self.per_epoch = int(self._firsts[-1])
        self.total_events = sum(len(source.table) for source in sources)

    def check(self) -> None:
        """Finds bad labels before training starts."""
        check_first_labels((source.recording for source in self._sources), self._classes)
        if not any(self.clip(number).labelled for number in range(_DRAWS)):
            raise InputError(
                f"{self._sources[0].recording.path}: {_DRAWS**2} clips of the training data had no label but "
                f"{UNKNOWN}, which means unknown. Label more of it, or keep only the labelled parts."
            )

    def batch(self, numbers: range) -> Batch:
        clips = [self.clip(number) for number in numbers]
        by_time = [clip.windows[index] for index in range(self._segments) for clip in clips]  # as models want
        events = PackedEvents.of(by_time, *self._recipe.crop)
        if self._recipe.noise_hz:
            events = PackedEvents(*map(torch.cat, zip(events, self._noise(clips, numbers), strict=True)))
        frames = [clip.frames for clip in clips if clip.frames is not None]
        points = torch.from_numpy(np.stack([clip.points for clip in clips]))
        return Batch(events, torch.from_numpy(np.stack(frames)) if frames else None, points)

    def on_device(self, batch: Batch, device: torch.device) -> tuple[Inputs, Tensor]:
        """The model's input and the points. The grids of the whole batch are made here, in one go."""
        shape = (self._segments, len(batch.points), *self._recipe.crop[::-1])
        by_time = batch.events.to(device).encode(self._settings, shape)
        inputs = Inputs(*(None if part is None else part.transpose(0, 1) for part in by_time))
        if batch.frames is not None:
            inputs = inputs._replace(frame=batch.frames.to(device).movedim(-1, -3) / 255)
        needed = Inputs(**{name: getattr(inputs, name) for name in self._needs})
        return needed, batch.points.to(device, non_blocking=device.type == "cuda")

    def clip(self, number: int) -> Clip:
        """One that would teach nothing, as in a pause or an unlabelled stretch, gives way to another."""
        rng = np.random.default_rng([self._recipe.seed, number])
        epoch, turn = divmod(number, self.per_epoch)
        place = _shuffled(self.per_epoch, self._recipe.seed, epoch)[turn]
        for _ in range(_DRAWS):
            if (clip := self._draw(place, rng)).labelled:
                break
            place = rng.integers(self.per_epoch)
        return clip

    def _draw(self, place: int, rng: np.random.Generator) -> Clip:
        owner = int(np.searchsorted(self._firsts, place, side="right")) - 1
        source = self._sources[owner]
        view = Augmentation.draw(self._recipe, source.geometry, rng)
        duration = max(1, round(self._settings.window_us * view.stretch))
        count = self._settings.window_events and max(1, round(self._settings.window_events * view.stretch))
        end = self._end_time(source, place - self._firsts[owner], duration, rng)

        table = source.table if count else source.read(end - self._segments * duration, end)
        raw = clip_before(table, end, self._segments, duration, count)
        windows = [view.window(window, source.geometry, rng) for window in raw]
        ends = [window.end for window in windows[:-1]] + [end]  # A count window stops short of its label.
        points = targets.no_points(self._targets, self._event_points + self._mask_points)
        for back in range(1, self._targets + 1):
            self._fill(points[-back], source, windows[-back], ends[-back], view, rng)

        frames = None
        if "frame" in self._needs:
            frames = np.stack([view.image(source.geometry.frame(source.recording, time)) for time in ends])
        seconds = self._segments * duration / 1e6
        return Clip(windows, round(view.noise_hz * seconds * np.prod(self._recipe.crop)), frames, points)

    def _clips_in(self, source: Source) -> int:
        if not (self._event_points and source.labels_events):
            return len(source.recording.masks or ()) if self._mask_points else 0
        if count := self._settings.window_events:
            return -(-len(source.table) // count)
        return -(-(source.end - source.start) // self._settings.window_us)

    def _end_time(self, source: Source, index: int, duration: int, rng: np.random.Generator) -> int:
        """Any time if events are targets. A clip at a mask ends so that the mask closes one of its slices."""
        masks = source.recording.masks if self._mask_points else None
        if self._event_points and source.labels_events:
            lead = min((self._targets - 1) * duration + duration // 2, source.end - source.start)
            end = int(rng.integers(source.start + lead, source.end + 1))
            if not masks or abs(masks.t[index := int(np.abs(masks.t - end).argmin())] - end) > duration:
                return end
        assert masks is not None
        later = (
            0 if self._settings.window_events else int(rng.integers(self._slices)) * duration // self._slices
        )
        time = int(masks.t[index])
        return time + later if time + later <= source.end else time

    def _fill(
        self,
        points: np.ndarray,
        source: Source,
        window: Window,
        end: int,
        view: Augmentation,
        rng: np.random.Generator,
    ) -> None:
        recording, split = source.recording, self._event_points
        if split and window.events.label is not None:
            check_labels(window.events.label, self._classes, recording.path, "an event")
            targets.fill_from_events(points[:split], window, self._slices, rng)
        masks = recording.masks if self._mask_points else None
        if masks and (found := targets.masks_within(masks.t, window.start, end, self._slices)):
            index, time_slice = found[rng.integers(len(found))]
            label, instance = read_masks(recording, index, self._classes)
            targets.fill_from_mask(points[split:], label, instance, time_slice, view, rng)

    def _noise(self, clips: list[Clip], numbers: range) -> PackedEvents:
        rng = np.random.default_rng([self._recipe.seed, numbers.start, 1])
        pixels = int(np.prod(self._recipe.crop))
        owner = np.repeat(np.arange(len(clips), dtype=np.int32), [clip.noise_events for clip in clips])
        segment, pixel = (
            rng.integers(size, size=len(owner), dtype=np.int32) for size in (self._segments, pixels)
        )
        cell = (segment * len(clips) + owner) * pixels + pixel
        phase, on = rng.random(len(owner), np.float32), rng.integers(2, size=len(owner), dtype=np.uint8)
        return PackedEvents(*map(torch.from_numpy, (cell, phase, on)))


@lru_cache(maxsize=2)
def _shuffled(size: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch, 2]).permutation(size)
