"""Drawing one augmented clip, with its targets, from a labelled recording."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from evseg.core.events import UNKNOWN, Events
from evseg.core.streams import MemoryTable
from evseg.core.windows import Window
from evseg.evaluation.samples import event_labels
from evseg.models.base import Model
from evseg.models.inputs import read_clip
from evseg.training.data import targets
from evseg.training.data.augmentation import Augmentation
from evseg.training.data.labels import check_labels, read_masks
from evseg.training.data.recordings import IndexedRecording
from evseg.training.recipe import Recipe


@dataclass(frozen=True, eq=False)
class Clip:
    """`noise_events` are added when clips are batched. `points` are [targets, N, 5]."""

    windows: list[Window]
    noise_events: int
    frames: np.ndarray | None
    points: np.ndarray

    @property
    def labelled(self) -> bool:
        return bool((self.points[..., targets.LABEL] != UNKNOWN).any())


class ClipSampler:
    last_mask_only = False
    """Otherwise a window with several masks is trained on a random one."""

    def __init__(self, model: Model, recipe: Recipe) -> None:
        assert recipe.clip_segments is not None
        self._recipe, self._settings, self._with_frames = recipe, model.spec.inputs, "frame" in model.needs
        self._slices, self._agnostic = model.slices, bool(recipe.class_agnostic)
        self.classes = UNKNOWN if self._agnostic else len(model.spec.classes)
        """How many class ids the data may use."""
        self._segments, self._targets = recipe.clip_segments, recipe.clip_segments - model.segments + 1
        self._event_points = 0 if recipe.targets == "masks" else recipe.event_points
        self._mask_points = 0 if recipe.targets == "events" else recipe.mask_points
        self._with_events = bool(self._event_points or set(model.needs) - {"frame"})

    def count(self, source: IndexedRecording) -> int:
        """An epoch has a clip for each mask, or, when events are targets, for each window."""
        if not (self._event_points and source.labels_events):
            return len(source.masks or ()) if self._mask_points else 0
        if count := self._settings.window_events:
            return -(-len(source.table) // count)
        return -(-(source.end - source.start) // self._settings.window_us)

    def frame_times(self, source: IndexedRecording) -> np.ndarray:
        """When clips look at a frame: at the masks, and in every window unless clips are only those."""
        masks = source.masks.t if source.masks and self._mask_points else np.empty(0, np.int64)
        if self._segments == 1 and not (self._event_points and source.labels_events):
            return masks
        return np.union1d(masks, source.window_ends(self._settings.window_us))

    def draw(
        self, source: IndexedRecording, index: int, rng: np.random.Generator, end: int | None = None
    ) -> Clip:
        """The clip up to `end`. By default that is near mask `index`, or at random if events are targets."""
        end_for = partial(self._end_time, source, index, rng) if end is None else lambda _: end
        return self.read(source, end_for, partial(self._points, source, rng), rng)

    def read(
        self,
        source: IndexedRecording,
        end_for: Callable[[int], int],
        points_for: Callable[[list[Window], list[int], Augmentation], np.ndarray],
        rng: np.random.Generator,
    ) -> Clip:
        """`end_for` gets the augmented duration of a window, and `points_for` the windows and their ends."""
        augmentation = Augmentation.draw(self._recipe, source.view, rng)
        settings, stretch = self._settings, augmentation.stretch
        duration = max(1, round(settings.window_us * stretch))
        count = settings.window_events and max(1, round(settings.window_events * stretch))
        settings = replace(settings, window_us=duration, window_events=count)
        end = end_for(duration)

        if count:
            table = source.table
        elif self._with_events:
            table = source.read(end - self._segments * duration, end)
        else:
            table = MemoryTable(Events.empty())
        frame_at = source.picture if settings.pictures else partial(source.view.frame, source.recording)
        raw = read_clip(table, settings, end, self._segments, frame_at if self._with_frames else None)
        windows = [augmentation.window(window, source.view, rng) for window in raw.windows]
        points = points_for(windows, raw.ends, augmentation)

        frames = np.stack([augmentation.image(frame) for frame in raw.frames]) if raw.frames else None
        noise_events = augmentation.noise_hz * self._segments * duration / 1e6 * np.prod(self._recipe.crop)
        return Clip(windows, round(noise_events), frames, points)

    def _points(
        self,
        source: IndexedRecording,
        rng: np.random.Generator,
        windows: list[Window],
        ends: list[int],
        augmentation: Augmentation,
    ) -> np.ndarray:
        points = targets.no_points(self._targets, self._event_points + self._mask_points)
        for back in range(1, self._targets + 1):
            self._fill(points[-back], source, windows[-back], ends[-back], augmentation, rng)
        if self._agnostic:
            known = points[..., targets.LABEL] != UNKNOWN
            points[known, targets.LABEL] = points[known, targets.INSTANCE] != 0
        return points

    def _end_time(self, source: IndexedRecording, index: int, rng: np.random.Generator, duration: int) -> int:
        """Any time if events are targets. A clip at a mask ends so that the mask closes one of its slices."""
        masks = source.masks if self._mask_points else None
        if self._event_points and source.labels_events:
            lead = min((self._targets - 1) * duration + duration // 2, source.end - source.start)
            end = int(rng.integers(source.start + lead, source.end + 1))
            if not masks or abs(masks.t[index := int(np.abs(masks.t - end).argmin())] - end) > duration:
                return end
        assert masks is not None
        later_slices = 0 if self._settings.window_events else int(rng.integers(self._slices))
        end = int(masks.t[index]) + later_slices * duration // self._slices
        return end if end <= source.end else int(masks.t[index])

    def _fill(
        self,
        points: np.ndarray,
        source: IndexedRecording,
        window: Window,
        end: int,
        augmentation: Augmentation,
        rng: np.random.Generator,
    ) -> None:
        recording, split = source.recording, self._event_points
        if split and source.labels_events and len(window.events):
            truth = event_labels(recording, window.events)
            check_labels(truth.label, self.classes, recording.path, "an event")
            targets.fill_from_events(points[:split], window, truth, self._slices, rng)
        masks = source.masks if self._mask_points else None
        if masks and (found := targets.masks_within(masks.t, window.start, end, self._slices)):
            index, time_slice = found[-1 if self.last_mask_only else rng.integers(len(found))]
            label, instance = read_masks(recording, index, self.classes)
            targets.fill_from_mask(points[split:], label, instance, time_slice, augmentation, rng)
