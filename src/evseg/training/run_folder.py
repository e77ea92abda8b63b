"""The folder of a run. Only a finished run has a model.safetensors, and an unfinished one can resume."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from safetensors import SafetensorError, safe_open
from torch.utils.tensorboard import SummaryWriter

from evseg.core.errors import InputError, warn
from evseg.core.recording import Recording
from evseg.core.runtime.output import Output, claim_folder
from evseg.core.settings import plain
from evseg.evaluation.ranks import is_first_rank
from evseg.inference.export.pipeline import export
from evseg.models.base import Model
from evseg.models.checkpoint import save_model, serialised
from evseg.models.checksum import verify
from evseg.models.spec import read_spec
from evseg.training.recipe import Recipe

_STATE, _LAST, _BEST, _MODEL = (f"{name}.safetensors" for name in ("resume", "last", "best", "model"))
_RECIPE, _LOGS, _EXPORT = "recipe.toml", "tensorboard", "model.onnx"
_PRODUCTS = _RECIPE, _LOGS, _BEST, _LAST, _STATE, _EXPORT, _MODEL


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


@contextmanager
def open_run(path: Path, overwrite: bool, inputs: Sequence[object]) -> Iterator["RunFolder"]:
    """Holds the folder against other runs. Of one run's processes, all but the first only read it."""
    if not is_first_rank():
        yield RunFolder(Output(path, _PRODUCTS, "train", (), path), overwrite)
        return
    with claim_folder(path, _PRODUCTS, verb="train", inputs=inputs) as output:
        if not (folder := RunFolder(output, overwrite)).resumable:
            output.check(overwrite)
        yield folder


class RunFolder:
    """Files are replaced one at a time, so that a kill at any moment leaves a state to resume from."""

    def __init__(self, output: Output, overwrite: bool) -> None:
        self._output, self.path = output, output.folder
        self.state, self.last, self.best, self.model = (
            self.path / name for name in (_STATE, _LAST, _BEST, _MODEL)
        )
        self.resumable = self.state.exists() and not self.model.exists() and not overwrite

    def begin(
        self, model: Model, optimiser: torch.optim.Optimizer, progress: Progress, recipe: Recipe
    ) -> None:
        """Takes over the run that resumes, or else clears away the one that is to be overwritten."""
        if self.resumable:
            self._output.resume(self.state, self.last, self.best)
        else:
            self._remove(*_PRODUCTS)
        self.checkpoint(model, optimiser, progress)
        if not (self.path / _RECIPE).exists():
            self._output.write(_RECIPE, recipe.to_toml().encode())

    def open_log(self, first_step: int) -> SummaryWriter:
        logs = self.path / _LOGS
        earlier = set(logs.glob("*"))
        log = SummaryWriter(logs, purge_step=first_step)
        self._output.adopt(set(logs.glob("*")) - earlier, growing=True)
        return log

    def save(self, model: Model, path: Path) -> None:
        """`path` is `last`, `best` or `model`."""
        with self._output.update() as staged:
            save_model(model, staged / path.name)

    def checkpoint(self, model: Model, optimiser: torch.optim.Optimizer, progress: Progress) -> None:
        tensors = {f"model/{name}": weight for name, weight in model.state_dict().items()}
        for name, parameter in model.named_parameters():
            tensors |= {f"{kind}/{name}": value for kind, value in optimiser.state.get(parameter, {}).items()}
        copies = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
        self._output.write(_STATE, serialised(copies, {"progress": json.dumps(asdict(progress))}))
        if progress.step:
            self.save(model, self.last)

    def resume(self, model: Model, optimiser: torch.optim.Optimizer, job: str) -> Progress:
        try:
            verify(self.state)
            with safe_open(self.state, "pt") as file:
                progress = Progress(**json.loads(file.metadata()["progress"]))
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except InputError:
            raise self._output.refusal(f"{self.state} is damaged: its checksum does not match.") from None
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise self._output.refusal(f"{self.state} is damaged ({error}).") from None
        if not _same_job(progress.job, job):
            raise self._output.refusal(
                f"{self.path} holds an unfinished run with another recipe or other data. Repeating its "
                "command resumes it."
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
            self._output.write(_MODEL, self.best.read_bytes())
        else:
            self.save(model, self.model)
        self._remove(_BEST, _LAST, _STATE)

    def export(self, recordings: Sequence[Recording] | None) -> None:
        """The finished model for ONNX Runtime, calibrated for int8. The run is whole without it."""
        spec = read_spec(self.model)
        try:
            with TemporaryDirectory() as scratch:
                trusted = f"{spec.arch},{spec.inputs.encoding}"  # This process has just trained them.
                done = export(self.model, Path(scratch, _EXPORT), data=recordings, arch=trusted)
                self._output.write(_EXPORT, done.path.read_bytes())
        except Exception as error:  # A network's own code can fail to export in any way.
            cause = str(error).partition("\n")[0]
            warn(f"{self.model} could not be exported, so it runs only where torch is installed: {cause}")

    def _remove(self, *names: str) -> None:
        with self._output.update(removing=names):
            pass


def _same_job(stored: str, job: str) -> bool:
    """Recipe keys that were added since an earlier release began the run must be off, or at their default."""
    (stored_keys, *stored_data), (keys, *data) = json.loads(stored), json.loads(job)
    added = {key: value and plain(Recipe()).get(key) for key, value in keys.items()}
    return stored_data == data and added | stored_keys == keys
