"""Drawing one augmented clip, with its targets, from a labelled recording."""

from dataclasses import dataclass, replace

import numpy as np

from evseg.core.events import UNKNOWN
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

    def count(self, source: IndexedRecording) -> int:
        """An epoch has a clip for each mask, or, when events are targets, for each window."""
        if not (self._event_points and source.labels_events):
            return len(source.masks or ()) if self._mask_points else 0
        if count := self._settings.window_events:
            return -(-len(source.table) // count)
        return -(-(source.end - source.start) // self._settings.window_us)

    def draw(
        self, source: IndexedRecording, index: int, rng: np.random.Generator, end: int | None = None
    ) -> Clip:
        """The clip up to `end`. By default that is near mask `index`, or at random if events are targets."""
        augmentation = Augmentation.draw(self._recipe, source.view, rng)
        settings, stretch = self._settings, augmentation.stretch
        duration = max(1, round(settings.window_us * stretch))
        count = settings.window_events and max(1, round(settings.window_events * stretch))
        settings = replace(settings, window_us=duration, window_events=count)
        end = self._end_time(source, index, duration, rng) if end is None else end

        table = source.table if count else source.read(end - self._segments * duration, end)
        raw = read_clip(
            source.recording, table, source.view, settings, end, self._segments, self._with_frames
        )
        windows = [augmentation.window(window, source.view, rng) for window in raw.windows]
        points = targets.no_points(self._targets, self._event_points + self._mask_points)
        for back in range(1, self._targets + 1):
            self._fill(points[-back], source, windows[-back], raw.ends[-back], augmentation, rng)
        if self._agnostic:
            known = points[..., targets.LABEL] != UNKNOWN
            points[known, targets.LABEL] = points[known, targets.INSTANCE] != 0

        frames = np.stack([augmentation.image(frame) for frame in raw.frames]) if raw.frames else None
        noise_events = augmentation.noise_hz * self._segments * duration / 1e6 * np.prod(self._recipe.crop)
        return Clip(windows, round(noise_events), frames, points)

    def _end_time(self, source: IndexedRecording, index: int, duration: int, rng: np.random.Generator) -> int:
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
