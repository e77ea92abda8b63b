"""Clips whose targets are a frozen image encoder's features. They need no labels.

The teacher sees each image once, whole and as it is. Its feature map then follows a clip's augmentation, as a
mask does. The features are cut down to their principal components, which the student gives in place of class
logits. So any architecture can be a student, and fine-tuning only replaces its classifier.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from evseg.core.errors import InputError
from evseg.core.runtime.progress import progress_bar
from evseg.core.windows import Window
from evseg.models.base import Model
from evseg.models.baselines.base import standardised
from evseg.models.inputs import frame_input
from evseg.models.layers.encoders import pretrained_encoder
from evseg.training.data import targets
from evseg.training.data.augmentation import Augmentation
from evseg.training.data.batches import BatchSource, shuffled, spread
from evseg.training.data.clips import Clip
from evseg.training.data.recordings import IndexedRecording, require_memory, with_pictures
from evseg.training.recipe import Recipe

FEATURES = slice(targets.LABEL, None)
"""A point has the columns X, Y and SLICE, and then the teacher's features."""
_IMAGES_FOR_COMPONENTS = 64
_LATEST_FRAME_US = 1000  # A frame this soon after the last event still shows what the events do.


class DistilledClips(BatchSource):
    """An epoch has one clip for each image that the teacher has seen."""

    def __init__(
        self,
        recordings: Sequence[IndexedRecording],
        model: Model,
        recipe: Recipe,
        device: torch.device,
        progress: bool,
    ) -> None:
        super().__init__(model, recipe)
        teacher = _teacher(str(recipe.teacher), device)
        from_frames = recipe.teach_from == "frames"
        times = _times_to_teach(recordings, from_frames, self._settings.window_us, recipe.teacher_images)
        if self._settings.pictures or not from_frames:
            recordings = with_pictures(recordings, times, self._settings.window_us, progress)
        self._moments = [(one, int(t)) for one, own in zip(recordings, times, strict=True) for t in own]
        self.per_epoch, self.total_events = len(self._moments), sum(len(one.table) for one in recordings)
        self._slice = model.slices - 1

        order = shuffled(self.per_epoch, recipe.seed, 0)  # The first few then stand for all.
        images = (
            one.view.frame(one.recording, t) if from_frames else one.picture(t)
            for one, t in (self._moments[place] for place in order)
        )
        self._features: dict[int, Tensor] = {}
        with progress_bar("Running the teacher", self.per_epoch, progress) as update:
            reduced = principal_components(map(teacher, images), len(model.spec.classes))
            for place, features in zip(order, reduced, strict=True):
                if not self._features:
                    size = self.per_epoch * features.nbytes
                    require_memory(size, "The teacher's features", "Lower teacher_images.")
                self._features[place] = features
                update(advance=1)

    def clip(self, number: int) -> Clip:
        epoch, turn = divmod(number, self.per_epoch)
        place = shuffled(self.per_epoch, self.recipe.seed, epoch)[turn]
        (source, end), rng = self._moments[place], np.random.default_rng([self.recipe.seed, number])

        def points(_: list[Window], __: list[int], augmentation: Augmentation) -> np.ndarray:
            return self._points(self._features[place], source, augmentation, rng)[None]

        return self.sampler.read(source, lambda _: end, points, rng)

    def _points(
        self, features: Tensor, source: IndexedRecording, augmentation: Augmentation, rng: np.random.Generator
    ) -> np.ndarray:
        """Random pixels of the augmented view, with the features of the places that they show."""
        columns, rows, count = augmentation.columns.source, augmentation.rows.source, self.recipe.mask_points
        x, y = (rng.choice(np.flatnonzero(shown >= 0), count) for shown in (columns, rows))
        places = (np.stack([columns[x], rows[y]], -1) + 0.5) / (source.view.width, source.view.height)
        grid = torch.from_numpy(2 * places - 1).float()[None, None]
        sampled = grid_sample(features[None].float(), grid, padding_mode="border", align_corners=False)
        return np.column_stack([x, y, np.full(count, self._slice), sampled[0, :, 0].T]).astype(np.float32)


def principal_components(maps: Iterator[Tensor], count: int) -> Iterator[Tensor]:
    """Maps [C, h, w] as bfloat16 [count, h, w], along the axes on which the first of them vary most."""
    first = list(islice(maps, _IMAGES_FOR_COMPONENTS))
    vectors = torch.cat([one.flatten(1) for one in first], 1)
    if count > len(vectors):
        raise InputError(f"The teacher has only {len(vectors)} features. Lower teacher_features.")
    mean = vectors.mean(1, keepdim=True)
    centred = vectors - mean
    axes = torch.linalg.eigh(centred @ centred.T).eigenvectors.flip(1)[:, :count]
    for one in chain(first, maps):
        yield (axes.T @ (one.flatten(1) - mean)).unflatten(1, one.shape[1:]).bfloat16()


def _teacher(name: str, device: torch.device) -> Callable[[np.ndarray], Tensor]:
    """From an RGB image to the encoder's last map [C, h, w]."""
    encoder, scales = pretrained_encoder(name)
    encoder.eval().to(device)

    @torch.no_grad()
    def features(image: np.ndarray) -> Tensor:
        return scales[-1].of(encoder(standardised(frame_input(torch.tensor(image)[None], device))))[0].cpu()

    return features


def _times_to_teach(
    recordings: Sequence[IndexedRecording], from_frames: bool, window_us: int, most: int
) -> list[np.ndarray]:
    """For each recording, the times of its share of `most` frames or windows, spread evenly over all."""
    offered = [_frame_times(one) if from_frames else one.window_ends(window_us) for one in recordings]
    if not (total := sum(map(len, offered))):
        raise InputError(
            f"{recordings[0].recording.path} has no frame that was taken during its events. Put both on one "
            'clock, or set teach_from = "pictures".'
        )
    chosen = np.zeros(total, bool)
    chosen[spread(np.arange(min(most, total)), min(most, total), total)] = True
    parts = np.split(chosen, np.cumsum([len(times) for times in offered])[:-1])
    return [times[part] for times, part in zip(offered, parts, strict=True)]


def _frame_times(source: IndexedRecording) -> np.ndarray:
    if not (frames := source.recording.frames):
        raise InputError(f'{source.recording.path} has no frames to teach from. Set teach_from = "pictures".')
    return frames.t[(frames.t > source.start) & (frames.t <= source.end + _LATEST_FRAME_US)]
