"""The training loop."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, count, islice
from time import monotonic

import torch
from lightning_fabric import Fabric
from torch import Tensor

from evseg.core.errors import InputError
from evseg.core.recording import Recording
from evseg.evaluation.ranks import is_first_rank
from evseg.evaluation.score import score
from evseg.models.base import Inputs, Model
from evseg.training.batch_norm import measure_batch_statistics
from evseg.training.data.batches import Batch, BatchSource
from evseg.training.data.workers import in_workers
from evseg.training.hardware import GraphedPass, Pass
from evseg.training.losses.objective import Objective
from evseg.training.monitor import sample_picture
from evseg.training.muon import Muon
from evseg.training.preparation import freeze
from evseg.training.recipe import Recipe
from evseg.training.run_folder import Progress, RunFolder

_GPU_STEPS_BETWEEN_LOGS = 10  # Reading the loss waits for the GPU, which then idles until it is given more.
_BATCH_NORM_LAG_PASSES = 200  # After these, running statistics have caught up with the weights.
_RECALIBRATION_PASSES = 8


def make_optimiser(model: Model, recipe: Recipe, dtype: torch.dtype) -> torch.optim.AdamW:
    """Weight decay applies to matrices and kernels, but to no bias or norm.

    Each group's `share` is the factor on the scheduled learning rate.
    """
    assert recipe.learning_rate is not None
    learning = [parameter for parameter in model.parameters() if parameter.requires_grad]
    parts = [(learning, 1.0)]
    if recipe.encoder_learning_rate:
        in_encoder = {parameter for encoder in model.encoders() for parameter in encoder.parameters()}
        parts = [
            ([p for p in learning if p in in_encoder], recipe.encoder_learning_rate / recipe.learning_rate),
            ([p for p in learning if p not in in_encoder], 1.0),
        ]
    groups = [
        {"params": [p for p in part if (p.ndim > 1) == decays], "weight_decay": decay, "share": share}
        for part, share in parts
        for decays, decay in ((True, recipe.weight_decay), (False, 0.0))
    ]
    if recipe.optimiser == "muon":
        return Muon(groups, recipe.learning_rate, dtype)
    return torch.optim.AdamW(groups, recipe.learning_rate, fused=True)


def learning_rate(recipe: Recipe, done: float, done_after: float) -> float:
    """Linear warm-up and poly decay, for a step from one share of the budget to another."""
    assert recipe.learning_rate is not None
    warmed = min(1.0, done_after / recipe.warmup) if recipe.warmup else 1.0
    return recipe.learning_rate * warmed * (1 - done) ** recipe.poly_power


def _is_finite(model: Model) -> bool:
    return bool(torch.stack([weight.isfinite().all() for weight in model.state_dict().values()]).all())


class Trainer:
    """Every process of a job runs one, in step with the others. Only the first writes."""

    def __init__(
        self,
        fabric: Fabric,
        objective: Objective,
        optimiser: torch.optim.Optimizer,
        source: BatchSource,
        recipe: Recipe,
        progress: Progress,
        folder: RunFolder,
        validation: Sequence[Recording],
    ) -> None:
        self._fabric, self._model, self._optimiser, self._source = fabric, objective.model, optimiser, source
        self._recipe, self._progress, self._folder, self._validation = recipe, progress, folder, validation
        self._objective = fabric.setup_module(objective)
        self._passes = recipe.batch_size // (fabric.world_size * progress.micro_batch)
        self._steps = recipe.steps or math.ceil((recipe.epochs or 0) * source.per_epoch / recipe.batch_size)
        self._on_gpu = fabric.device.type == "cuda"
        self._losses: list[Tensor] = []
        self.seconds_waiting = 0.0
        """For the loader, since the run started or resumed."""

    def run(self, workers: int, show: Callable[[float, Progress], None]) -> None:
        progress, recipe = self._progress, self._recipe
        freeze(self._model.train(), recipe.freeze)
        batches = in_workers(self._source.batch, self._clip_numbers(), workers, pin=self._on_gpu)
        batches = chain(list(islice(batches, 1)), batches)  # The clock starts once the loader has.
        run_pass: Pass = self._eager_pass
        if self._on_gpu and recipe.cuda_graphs and self._fabric.world_size == 1:
            run_pass = GraphedPass(run_pass, self._fabric.device)
        self._log = self._folder.open_log(progress.step + 1) if is_first_rank() else None
        started, saved_at = monotonic() - progress.seconds, progress.seconds
        try:
            while self._done(progress.step) < 1:
                clip, points = self._step(batches, run_pass)
                progress.seconds = self._fabric.broadcast(monotonic() - started)
                if progress.step == 1:
                    progress.startup_seconds = progress.seconds
                done = self._done(progress.step)
                validate = int(done * max(recipe.validations, 1)) > progress.reviews
                save = progress.seconds - saved_at >= recipe.checkpoint_seconds
                if validate or save or len(self._losses) >= (_GPU_STEPS_BETWEEN_LOGS if self._on_gpu else 1):
                    self._log_loss(check_weights=validate or save)
                    show(done, progress)
                if validate:
                    progress.reviews = int(done * max(recipe.validations, 1))
                    self._validate(clip, points)
                if save and is_first_rank():
                    self._folder.checkpoint(self._model, self._optimiser, progress)
                saved_at = progress.seconds if save else saved_at
        finally:
            if self._log:
                self._log.close()

    def _done(self, step: int) -> float:
        """The share of the budget that is spent after `step` steps."""
        if self._recipe.minutes is None:
            return min(1.0, step / self._steps)
        # A slow first step uses up the budget, but not the warm-up.
        now, start, end = self._progress.seconds, self._progress.startup_seconds, 60 * self._recipe.minutes
        return 1.0 if now >= end else (now - start) / (end - start)

    def _clip_numbers(self) -> Iterator[range]:
        """This process's passes. Together, the processes see the clips that one alone would."""
        size, batch = self._progress.micro_batch, self._recipe.batch_size
        first = self._progress.step * batch + self._fabric.global_rank * size
        for start in count(first, size * self._fabric.world_size):
            if self._steps and start >= self._steps * batch:
                return
            yield range(start, start + size)

    def _step(self, batches: Iterator[Batch], run_pass: Pass) -> tuple[Inputs, Tensor]:
        fabric, step = self._fabric, self._progress.step
        # Dropout follows the step, so a resumed run repeats it with no generator to restore.
        seed = hash((self._recipe.seed, step, fabric.global_rank))
        (torch.cuda if self._on_gpu else torch.default_generator).manual_seed(seed)
        loss = torch.zeros((), device=fabric.device)
        for remaining in reversed(range(self._passes)):
            asked = monotonic()
            batch = next(batches)
            self.seconds_waiting += monotonic() - asked
            clip, points = self._source.on_device(batch, fabric.device)
            with fabric.no_backward_sync(self._objective, enabled=remaining > 0):
                loss += run_pass(clip, points)
        if self._recipe.gradient_clip:
            torch.nn.utils.clip_grad_norm_(self._model.parameters(), self._recipe.gradient_clip)
        for group in self._optimiser.param_groups:
            group["lr"] = group["share"] * learning_rate(self._recipe, self._done(step), self._done(step + 1))
        self._optimiser.step()
        self._optimiser.zero_grad(set_to_none=False)
        self._losses.append(loss)
        self._progress.step += 1
        return clip, points

    def _eager_pass(self, clip: Inputs, points: Tensor) -> Tensor:
        loss = self._objective(clip, points) / self._passes
        self._fabric.backward(loss)
        return loss.detach()

    def _log_loss(self, check_weights: bool) -> None:
        """Logs the losses since the last call, and stops if they or the weights are no longer numbers."""
        losses = torch.as_tensor(self._fabric.all_reduce(torch.stack(self._losses))).tolist()
        self._losses, step, rate = [], self._progress.step, self._optimiser.param_groups[-1]["lr"]
        if not math.isfinite(sum(losses)) or (check_weights and not _is_finite(self._model)):
            kept = f" {self._folder.last} is the last good checkpoint." if self._folder.last.exists() else ""
            raise InputError(
                f"Training diverged: the loss or a weight is NaN or infinite by step {step}, at a learning "
                f'rate of {rate:.2g}. Lower learning_rate, or set precision = "float32".{kept}'
            )
        self._progress.loss = sum(losses) / len(losses)
        if self._log:
            self._log.add_scalar("train/loss", self._progress.loss, step)
            self._log.add_scalar("train/learning_rate", rate, step)

    def _validate(self, clip: Inputs, points: Tensor) -> None:
        """Draws a sample, scores the validation split, and keeps the model if it is the best so far."""
        self._recalibrate_batch_norm()
        model, progress = self._model.eval(), self._progress
        model.spec = replace(model.spec, notes=model.spec.notes | {"steps": progress.step})
        if self._log:
            with self._fabric.autocast():
                picture = sample_picture(model, clip, points)
            self._log.add_image("train/sample", picture, progress.step, dataformats="HWC")
        if self._validation:
            limit, device = self._recipe.validation_samples, self._fabric.device
            value = score(model, self._validation, limit=limit, device=device).primary_score
            if self._log:
                self._log.add_scalar("validation/miou", value, progress.step)
            if progress.best_score is None or value >= progress.best_score:
                progress.best_score, progress.best_step = value, progress.step
                if is_first_rank():
                    self._folder.save(model, self._folder.best)
        freeze(model.train(), self._recipe.freeze)

    def _recalibrate_batch_norm(self) -> None:
        """Early in a run, the running statistics are too stale for a model to be scored or kept."""
        step, size, device = self._progress.step, self._progress.micro_batch, self._fabric.device
        if step * self._passes < _BATCH_NORM_LAG_PASSES and (self._validation or self._done(step) == 1):
            batches = (self._source.batch(range(i * size, (i + 1) * size)) for i in range(step))
            clips = (self._source.on_device(batch, device)[0] for batch in batches)
            with self._fabric.autocast():
                measure_batch_statistics(self._model, islice(clips, _RECALIBRATION_PASSES))
