"""Event-camera segmentation: from a camera file to masks, and from your own rig to a trained model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from evseg.core.runtime.extras import naming_extra

if TYPE_CHECKING:
    from evseg.core.errors import InputError as InputError
    from evseg.core.events import Events as Events
    from evseg.core.geometry.view import rectify as rectify
    from evseg.core.metrics import Confusion as Confusion
    from evseg.core.metrics import Overlaps as Overlaps
    from evseg.core.recording import Recording as Recording
    from evseg.core.voxels import voxelize as voxelize
    from evseg.datasets.open import open_dataset as open_dataset
    from evseg.evaluation.evaluate import evaluate as evaluate
    from evseg.facts import info as info
    from evseg.formats.convert import convert as convert
    from evseg.formats.open import open_recording as open_recording
    from evseg.inference.export.pipeline import export as export
    from evseg.inference.job.pipeline import segment as segment
    from evseg.inference.live.loop import live as live
    from evseg.inference.pictures.reconstruct import reconstruct as reconstruct
    from evseg.inference.segmenter import Segmenter as Segmenter
    from evseg.labels import annotate as annotate
    from evseg.labels import label as label
    from evseg.models.checkpoint import load_model as load_model
    from evseg.models.checkpoint import save_model as save_model
    from evseg.models.representations import representation as representation
    from evseg.simulation.simulate import simulate as simulate
    from evseg.training.benchmark import benchmark as benchmark
    from evseg.training.clip_dataset import ClipDataset as ClipDataset
    from evseg.training.losses.semantic import CrossEntropyDice as CrossEntropyDice
    from evseg.training.preparation import create_model as create_model
    from evseg.training.train import train as train
    from evseg.viewing import view as view

__version__ = "0.1.0"

# Each name loads on first use, so reading a file never waits for torch.
_HOMES = {
    "ClipDataset": "training.clip_dataset",
    "Confusion": "core.metrics",
    "CrossEntropyDice": "training.losses.semantic",
    "Events": "core.events",
    "InputError": "core.errors",
    "Overlaps": "core.metrics",
    "Recording": "core.recording",
    "Segmenter": "inference.segmenter",
    "annotate": "labels",
    "benchmark": "training.benchmark",
    "convert": "formats.convert",
    "create_model": "training.preparation",
    "evaluate": "evaluation.evaluate",
    "export": "inference.export.pipeline",
    "info": "facts",
    "live": "inference.live.loop",
    "label": "labels",
    "load_model": "models.checkpoint",
    "open_dataset": "datasets.open",
    "open_recording": "formats.open",
    "reconstruct": "inference.pictures.reconstruct",
    "rectify": "core.geometry.view",
    "representation": "models.representations",
    "save_model": "models.checkpoint",
    "segment": "inference.job.pipeline",
    "simulate": "simulation.simulate",
    "train": "training.train",
    "view": "viewing",
    "voxelize": "core.voxels",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'evseg' has no attribute {name!r}")
    with naming_extra():
        return getattr(import_module(f"evseg.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
