"""The folder of a run. Only a finished run has a model.safetensors, and an unfinished one can resume."""

import json
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from evseg.core.errors import InputError
from evseg.core.runtime.output import PARTIAL, new_file
from evseg.models.base import Model
from evseg.models.checkpoint import save_model
from evseg.training.recipe import Recipe


@dataclass
class Progress:
    """All that resuming needs besides weights and moments: clips and dropout follow from `step`."""

    job: str
    """The recipe and the data, to tell this run from another."""
    micro_batch: int
    step: int = 0
    seconds: float = 0.0
    startup_seconds: float = 0.0
    """Until the end of the first step, which may compile kernels."""
    loss: float | None = None
    reviews: int = 0
    best_score: float | None = None
    best_step: int = 0


class RunFolder:
    def __init__(self, path: Path, overwrite: bool) -> None:
        self.path, self._overwrite = path, overwrite
        self.model, self.recipe, self.logs = (
            path / "model.safetensors",
            path / "recipe.toml",
            path / "tensorboard",
        )
        self.last, self.best, self.state = (
            path / f"{name}.safetensors" for name in ("last", "best", "resume")
        )
        self.products = self.model, self.state, self.last, self.best, self.recipe, self.logs
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file. Name a folder to write to.")
        self.resumable = self.state.exists() and not self.model.exists() and not overwrite
        if not (self.resumable or overwrite) and (earlier := next(filter(Path.exists, self.products), None)):
            raise InputError(
                f"{earlier} already exists. Choose another output, or pass --overwrite to replace it."
            )

    def begin(self) -> None:
        """Clears away an earlier run that is to be overwritten, and whatever a kill left half written."""
        self.path.mkdir(parents=True, exist_ok=True)
        for product in self.products:
            for staged in self.path.glob(f"{PARTIAL}*-{product.name}"):
                staged.unlink()
            if self._overwrite and product == self.logs:
                shutil.rmtree(product, ignore_errors=True)
            elif self._overwrite:
                product.unlink(missing_ok=True)

    def save_recipe(self, recipe: Recipe) -> None:
        _write(self.recipe, recipe.to_toml().encode())

    def checkpoint(self, model: Model, optimiser: torch.optim.Optimizer, progress: Progress) -> None:
        tensors = {f"model/{name}": weight for name, weight in model.state_dict().items()}
        for name, parameter in model.named_parameters():
            tensors |= {f"{kind}/{name}": value for kind, value in optimiser.state.get(parameter, {}).items()}
        plain = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
        _write(self.state, save(plain, {"progress": json.dumps(asdict(progress))}))
        if progress.step:
            save_model(model, self.last)

    def resume(self, model: Model, optimiser: torch.optim.Optimizer, job: str) -> Progress:
        try:
            with safe_open(self.state, "pt") as file:
                progress = Progress(**json.loads(file.metadata()["progress"]))
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{self.state} is damaged ({error}). Pass --overwrite to start afresh."
            ) from None
        if progress.job != job:
            raise InputError(
                f"{self.path} holds an unfinished run with another recipe or other data. Repeat its command "
                "to resume it, choose another output, or pass --overwrite to replace it."
            )
        model.load_state_dict({name: tensors[f"model/{name}"] for name in model.state_dict()})
        parameters = dict(model.named_parameters())
        for key, value in tensors.items():
            kind, _, name = key.partition("/")
            if kind != "model":
                own = parameters[name]
                # Fused optimisers need their moments laid out like the parameter.
                moment = torch.empty_like(own).copy_(value) if value.shape == own.shape else value
                optimiser.state[own][kind] = moment.to(own.device, value.dtype)
        return progress

    def finish(self, model: Model, validated: bool) -> None:
        """Keeps the best model on the validation split, or without one the last."""
        if validated:
            _write(self.model, self.best.read_bytes())
        else:
            save_model(model, self.model)
        for path in (self.state, self.last, self.best):
            path.unlink(missing_ok=True)


def _write(path: Path, content: bytes) -> None:
    with new_file(path, overwrite=True) as staged:
        staged.write_bytes(content)
