"""The trainer's clips as a plain torch Dataset, for a training loop of one's own."""

from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evseg.core.errors import InputError, unknown_name
from evseg.core.events import UNKNOWN
from evseg.core.palette import default_colours
from evseg.datasets.dataset import Dataset
from evseg.datasets.open import open_dataset
from evseg.evaluation.protocol import OBJECT_CLASSES, choose_classes
from evseg.models.base import Model
from evseg.models.checkpoint import load_model
from evseg.models.plugins import class_name
from evseg.models.registry import is_architecture
from evseg.models.spec import ModelSpec
from evseg.training.data.batches import RecordedClips
from evseg.training.data.clips import Clip
from evseg.training.data.labels import has_only_instances
from evseg.training.data.recordings import index_recordings
from evseg.training.data.targets import INSTANCE, LABEL, SLICE, X, Y
from evseg.training.preparation import INPUT_KEYS, create_model, input_settings, resolve
from evseg.training.recipe import AUGMENTATION, Recipe, load_recipe, pop_reading_options


class ClipDataset(torch.utils.data.Dataset):
    """Items are `(clip, labels)`, and with `instances` also the instance ids.

    `clip` maps each input that `model` needs, and with `frames` the frames, to [segments, C, H, W].
    `labels` are int64 [H, W] at the clip's end, or [slices, H, W] for a model with several time slices, and
    255 where nothing is known.

    `model` is a model, a model file, an architecture's name, or None for a network that is not evseg's.
    `recipe` and its `keys` give the augmentation, which by default only the training split gets. It follows
    torch's random state. Without it, items are whole images in time order.
    """

    def __init__(
        self,
        data: str | Path | Dataset,
        split: str = "train",
        model: Model | str | Path | type | None = None,
        *,
        recipe: str | Path | None = None,
        augment: bool | None = None,
        instances: bool = False,
        frames: bool = False,
        **keys: Any,
    ) -> None:
        reading = pop_reading_options(keys)
        plan = load_recipe(recipe, **keys)
        dataset = (
            data if isinstance(data, Dataset) else open_dataset(data, class_count=plan.class_count, **reading)
        )
        if not (recordings := dataset.splits.get(split.lower())):
            raise InputError(f"{dataset.path}: {unknown_name('split', split, dataset.splits)}")
        self._augment, self._instances = split.lower() == "train" if augment is None else augment, instances

        reader = _reader(model, dataset, plan)
        if model is not None and (clash := keys.keys() & set(INPUT_KEYS)):
            raise InputError(f"The model decides {min(clash)}. Give it to create_model instead.")
        settings = input_settings(reader.spec.inputs, plan if model is None else Recipe(), recordings[0])
        agnostic = plan.class_agnostic
        if agnostic is None:
            agnostic = (reader.instances and reader.spec.classes == OBJECT_CLASSES) or has_only_instances(
                recordings[0]
            )
        if not agnostic:
            choose_classes(reader.spec.classes, False, recordings, unknown=False)  # Refuses other classes.
        reader.spec = replace(reader.spec, inputs=settings, notes={"class_agnostic": agnostic})
        reader.instances, reader.needs = reader.instances or instances, (*reader.needs, *["frame"] * frames)
        if not (indexed := index_recordings(recordings, reader, plan.in_memory, workers=0, progress=False)):
            raise InputError(f"{dataset.path} has no events in {split}. Name recordings that have some.")

        if not self._augment:
            whole = max(one.view.width for one in indexed), max(one.view.height for one in indexed)
            plan = replace(plan, crop=whole, **{key: getattr(Recipe, key) for key in AUGMENTATION})
            plan = replace(plan, targets="masks" if all(one.masks for one in indexed) else plan.targets)
        plan = resolve(replace(plan, clip_segments=reader.segments), reader, indexed)
        pixels = plan.crop[0] * plan.crop[1]
        self._clips = RecordedClips(indexed, reader, replace(plan, mask_points=pixels, event_points=pixels))
        self._clips.sampler.last_mask_only = not self._augment
        self._settings, self._shape = settings, (reader.slices, *plan.crop[::-1])
        self.classes = OBJECT_CLASSES if agnostic else reader.spec.classes

    def __len__(self) -> int:
        return self._clips.per_epoch

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        place = range(len(self))[index]
        rng = np.random.default_rng(int(torch.randint(2**62, ())) if self._augment else place)
        clip = self._clips.draw(place, rng) if self._augment else self._in_order(place, rng)
        inputs, _ = self._clips.on_device(self._clips.collate([clip], rng), torch.device("cpu"))
        tensors = {name: part[0].contiguous() for name, part in inputs._asdict().items() if part is not None}
        labels = self._dense(clip, LABEL, UNKNOWN)
        return (tensors, labels, self._dense(clip, INSTANCE, 0)) if self._instances else (tensors, labels)

    def _in_order(self, place: int, rng: np.random.Generator) -> Clip:
        """The clip that ends at a mask, or else with one of a stream's windows."""
        source, index = self._clips.locate(place)
        if source.masks and self._clips.recipe.targets == "masks":
            end = int(source.masks.t[index])
        elif count := self._settings.window_events:
            last = min((index + 1) * count, len(source.table))
            end = int(source.table.rows(last - 1, last).t[0]) + 1
        else:
            end = source.start + (index + 1) * self._settings.window_us
        return self._clips.sampler.draw(source, index, rng, end)

    def _dense(self, clip: Clip, column: int, missing: int) -> Tensor:
        """A pixel has the id of its mask, or else of its last event."""
        points, image = clip.points[-1], np.full(self._shape, missing, np.uint16)
        known = points[points[:, LABEL] != UNKNOWN]
        image[known[:, SLICE], known[:, Y], known[:, X]] = known[:, column].view(np.uint16)
        return torch.from_numpy(image.astype(np.int64)).squeeze(0)


def _reader(model: Model | str | Path | type | None, dataset: Dataset, recipe: Recipe) -> Model:
    """What decides the inputs. Its attributes may be changed without touching the caller's model."""
    if isinstance(model, Model):
        return copy(model)
    if model is not None:
        name = class_name(model)
        return create_model(name, dataset) if is_architecture(str(name)) else load_model(name)
    classes = dataset.classes or OBJECT_CLASSES
    reader = Model(ModelSpec("", classes, default_colours(len(classes))), None)
    reader.needs, reader.segments = ("grid", "counts"), recipe.clip_segments or 1
    return reader
