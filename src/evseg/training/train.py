"""`train`: from a dataset and a recipe to a model file."""

import sys
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from lightning_fabric import Fabric

from evseg.core.errors import InputError
from evseg.core.progress import progress_bar
from evseg.datasets.open import open_dataset
from evseg.training.clips import Clips
from evseg.training.hardware import largest_pass, spare_cores, start_fabric
from evseg.training.losses import Objective
from evseg.training.preparation import freeze, initial_model, resolve
from evseg.training.recipe import Recipe, load_recipe
from evseg.training.run_folder import Progress, RunFolder
from evseg.training.sources import open_sources
from evseg.training.trainer import Trainer, make_optimiser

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
    data: str | Path,
    out: str | Path,
    *,
    recipe: str | Path | None = None,
    device: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
    **overrides: Any,
) -> TrainingResult:
    """Train on a dataset, a folder of recordings or one recording, and write `out`/model.safetensors.

    `recipe` is a bundled name or a TOML file, and `overrides` are any of its keys. If `out` holds an
    unfinished run of the same recipe and data, that run resumes.
    """
    plan, folder = load_recipe(recipe, **overrides), RunFolder(Path(out), overwrite)
    dataset = open_dataset(data, class_count=plan.class_count)
    fabric = start_fabric(device, plan)
    progress = progress and fabric.is_global_zero
    model = initial_model(plan, dataset)
    cores = spare_cores() if plan.workers is None else plan.workers
    splits = [recordings for name, recordings in dataset.splits.items() if name in plan.train_on]
    sources = [one for split in splits for one in open_sources(split, model, plan.in_memory, cores, progress)]
    if not sources:
        raise InputError(f"{dataset.path} has no events to train on. Name recordings that have some.")
    plan = resolve(plan, model, sources)
    clips = Clips(sources, model, plan)
    sensor = [sources[0].geometry.width, sources[0].geometry.height]
    notes = {"dataset": dataset.name, "sensor": sensor, "recipe": _shareable(plan)}
    model.spec = replace(model.spec, notes=notes)

    objective = Objective(model, plan).to(fabric.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    freeze(model, plan.freeze)
    optimiser = make_optimiser(model, plan)
    job = repr((_shareable(plan), dataset.classes, len(sources), sum(len(one.table) for one in sources)))
    state = folder.resume(model, optimiser, job) if folder.resumable else Progress(job, micro_batch=0)
    state.micro_batch = _micro_batch(fabric, objective, clips, plan, state.micro_batch)
    freeze(model.train(), plan.freeze)

    fabric.barrier()  # Every process has looked at the folder before the first one changes it.
    if fabric.is_global_zero:
        folder.begin()
        folder.checkpoint(model, optimiser, state)
        folder.save_recipe(plan)
    if progress and state.step:
        print(f"Resuming {folder.path} from step {state.step}.", file=sys.stderr)

    held_out = plan.validations and plan.validate_on not in plan.train_on
    validation = dataset.splits.get(plan.validate_on, ()) if held_out else ()
    trainer = Trainer(fabric, objective, optimiser, clips, plan, state, folder, validation)
    with progress_bar("Training", 1, progress) as show:
        # A CPU is kept busy by the network, which takes far longer than loading.
        trainer.run(0 if plan.workers is None and fabric.device.type == "cpu" else cores, show)
    if fabric.is_global_zero:
        folder.finish(model, validated=state.best_score is not None)
    fabric.barrier()
    plan, timing = replace(plan, micro_batch=state.micro_batch), (state.seconds, trainer.seconds_waiting)
    return TrainingResult(
        folder.model, plan, state.step, *timing, state.loss, state.best_score, state.best_step
    )


def _micro_batch(fabric: Fabric, objective: Objective, clips: Clips, recipe: Recipe, earlier: int) -> int:
    """Clips in one pass: the recipe's number, a resumed run's earlier one, or as many as fit."""
    share = recipe.batch_size // fabric.world_size
    example = clips.batch(
        range(1)
    )  # Also finds bad data before anything is written, and compiles the loader.
    if limit := recipe.micro_batch or earlier:
        return max(size for size in range(1, min(limit, share) + 1) if share % size == 0)
    return fabric.broadcast(largest_pass(fabric, objective, *clips.on_device(example, fabric.device), share))


def _shareable(recipe: Recipe) -> dict[str, Any]:
    """The keys that shape the result, with none of this machine's folders in them."""
    keys = {key: value for key, value in asdict(recipe).items() if key not in _FREE_ON_RESUMING}
    return keys | {key: Path(keys[key]).name for key in ("init", "pretrained") if keys[key]}
