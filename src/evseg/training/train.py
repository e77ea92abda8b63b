"""`train`: from a dataset and a recipe to a model file."""

import json
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from lightning_fabric import Fabric

from evseg.core.errors import InputError
from evseg.datasets.dataset import Dataset
from evseg.datasets.open import open_dataset
from evseg.evaluation.protocol import fingerprint
from evseg.evaluation.ranks import is_first_rank
from evseg.models.base import Model, channels_last
from evseg.models.spec import find_model
from evseg.training.data.batches import BatchSource, RecordedClips
from evseg.training.data.distillation import DistilledClips
from evseg.training.data.picture_streams import PictureStreams
from evseg.training.data.recordings import index_recordings
from evseg.training.data.simulated import SIMULATED_MOTION, SimulatedClips, simulated_dataset
from evseg.training.hardware import largest_pass, loader_cores, naming_size_faults, precision, start_fabric
from evseg.training.losses.features import FeatureObjective
from evseg.training.losses.objective import Objective
from evseg.training.losses.pictures import PictureObjective
from evseg.training.monitor import training_progress
from evseg.training.preparation import (
    balanced,
    check_splits,
    freeze,
    initial_model,
    resolve,
    validation_split,
)
from evseg.training.recipe import Recipe, load_recipe, pop_reading_options
from evseg.training.run_folder import Progress, RunFolder, open_run
from evseg.training.trainer import Trainer, make_optimiser

SourceFactory = Callable[[Model, Recipe], BatchSource]
_OBJECTIVES: dict[str, type[Objective]] = {"picture": PictureObjective, "features": FeatureObjective}
_FREE_ON_RESUMING = ("micro_batch", "workers", "in_memory", "cuda_graphs", "checkpoint_seconds")


@dataclass(frozen=True)
class TrainingResult:
    model: Path
    recipe: Recipe
    """As resolved for this data and machine."""
    steps: int
    seconds: float
    seconds_waiting: float
    """For the loader."""
    loss: float | None
    validation_miou: float | None
    """Of the model that was kept, which is that of `best_step`. None without a validation split."""
    best_step: int

    @property
    def segments_per_second(self) -> float:
        return self.steps * self.recipe.batch_size * (self.recipe.clip_segments or 1) / self.seconds


def train(
    data: str | Path | Dataset,
    out: str | Path,
    *,
    recipe: str | Path | None = None,
    source: SourceFactory | None = None,
    device: str | None = None,
    export: bool = True,
    overwrite: bool = False,
    progress: bool = False,
    **overrides: Any,
) -> TrainingResult:
    """Train on a dataset, a folder of recordings or one recording, and write `out`/model.safetensors.

    `recipe` is a bundled name or a TOML file, and `overrides` are any of its keys, or reading options of
    `open_recording`. If `out` holds an unfinished run of the same recipe and data, that run resumes.
    `source(model, recipe)` supplies the clips in place of `data`, which then gives the classes, the view and
    the validation split. `export` also writes `out`/model.onnx, which runs in int8 and without torch.
    """
    reading = pop_reading_options(overrides)
    plan = load_recipe(recipe, **overrides)
    if str(data) == SIMULATED_MOTION:
        data, source = simulated_dataset(plan), _simulated_source
    dataset = (
        data if isinstance(data, Dataset) else open_dataset(data, class_count=plan.class_count, **reading)
    )
    weights = plan.init and find_model(plan.init), plan.pretrained, plan.teacher
    with open_run(Path(out), overwrite, [dataset.path, recipe, *weights]) as folder:
        result = _train(dataset, folder, plan, source, device, progress)
        if export and not plan.teacher and is_first_rank():
            folder.export(dataset.splits.get("train"))
    return result


def _simulated_source(model: Model, recipe: Recipe) -> BatchSource:
    return (PictureStreams if model.output == "picture" else SimulatedClips)(model, recipe)


def _train(
    dataset: Dataset,
    folder: RunFolder,
    plan: Recipe,
    source: SourceFactory | None,
    device: str | None,
    progress: bool,
) -> TrainingResult:
    fabric = start_fabric(device, plan)
    progress = progress and is_first_rank()
    model, plan, clips = _prepare(plan, dataset, source, fabric.device, progress)
    validation = validation_split(plan, dataset)

    kind = _OBJECTIVES.get(model.spec.output, Objective)
    objective = kind(channels_last(model), plan).to(fabric.device)
    freeze(model, plan.freeze)
    optimiser = make_optimiser(model, plan, precision(fabric.device, plan))
    job = json.dumps([_shareable(plan), dataset.classes, clips.per_epoch, clips.total_events])
    state = folder.resume(model, optimiser, job) if folder.resumable else Progress(job, micro_batch=0)
    state.micro_batch = _micro_batch(fabric, objective, clips, plan, state.micro_batch)
    resolved = replace(plan, micro_batch=state.micro_batch)

    fabric.barrier()  # Every process has looked at the folder before the first one changes it.
    if is_first_rank():
        folder.begin(model, optimiser, state, resolved)
    trainer = Trainer(fabric, objective, optimiser, clips, plan, state, folder, validation)
    # A CPU is kept busy by the network, which takes far longer than loading.
    workers = 0 if plan.workers is None and fabric.device.type == "cpu" else loader_cores(plan)
    with training_progress(state, progress) as show, naming_size_faults(state.micro_batch):
        trainer.run(workers, show)
    if is_first_rank():
        folder.finish(model, validated=state.best_score is not None)
    fabric.barrier()

    return TrainingResult(
        model=folder.model,
        recipe=resolved,
        steps=state.step,
        seconds=state.seconds,
        seconds_waiting=trainer.seconds_waiting,
        loss=state.loss,
        validation_miou=state.best_score,
        best_step=state.best_step,
    )


def _prepare(
    recipe: Recipe, dataset: Dataset, source: SourceFactory | None, device: torch.device, progress: bool
) -> tuple[Model, Recipe, BatchSource]:
    """The model to start from, the recipe with its open keys filled in, and the clips to train on."""
    check_splits(dataset, recipe)
    torch.manual_seed(recipe.seed)
    model, indexed = initial_model(recipe, dataset), []
    if model.output == "picture" and not source:
        raise InputError(
            f"{model.spec.arch} learns from true brightness, which only a simulator knows. "
            f"Run: evseg train {SIMULATED_MOTION} --recipe picture"
        )
    if source and (recipe.teacher or model.spec.inputs.pictures):
        raise InputError(
            "A teacher and reconstructed pictures need recordings. Write some with `evseg simulate`, and "
            "train on those."
        )
    for name, recordings in dataset.splits.items():
        if name in recipe.train_on:
            indexed += index_recordings(recordings, model, recipe.in_memory, loader_cores(recipe), progress)
    if not indexed:
        raise InputError(f"{dataset.path} has no events to train on. Name recordings that have some.")
    recipe = resolve(recipe, model, indexed)
    sensor = recipe.sensor or max(((one.view.width, one.view.height) for one in indexed), key=math.prod)
    notes = {"dataset": dataset.name, "recipe": _shareable(recipe)}
    learnt = [] if source else [fingerprint(one.recording) for one in indexed]
    notes["recordings"] = sorted({*model.spec.notes["recordings"], *learnt})
    inputs = replace(model.spec.inputs, sensor=sensor)
    model.spec = replace(model.spec, inputs=inputs, notes=model.spec.notes | notes)
    if source:
        clips = source(model, recipe)
    elif recipe.teacher:
        clips = DistilledClips(indexed, model, recipe, device, progress)
    else:
        clips = RecordedClips(indexed, model, recipe, progress)
    return model, balanced(recipe, clips), clips


def _micro_batch(
    fabric: Fabric, objective: Objective, clips: BatchSource, recipe: Recipe, earlier: int
) -> int:
    """Clips in one pass: the recipe's number, a resumed run's earlier one, or as many as fit."""
    share = recipe.batch_size // fabric.world_size
    example = clips.batch(range(1))  # This also compiles the loader before it forks.
    if limit := recipe.micro_batch or earlier:
        return max(size for size in range(1, min(limit, share) + 1) if share % size == 0)
    return fabric.broadcast(largest_pass(fabric, objective, *clips.on_device(example, fabric.device), share))


def _shareable(recipe: Recipe) -> dict[str, Any]:
    """The keys that shape the result, with none of this machine's folders in them."""
    keys = {key: value for key, value in asdict(recipe).items() if key not in _FREE_ON_RESUMING}
    return keys | {key: Path(keys[key]).name for key in ("init", "pretrained", "teacher") if keys[key]}
