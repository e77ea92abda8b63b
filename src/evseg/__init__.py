"""Event-camera segmentation: from a camera file to masks, and from your own rig to a trained model."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Each name loads on first use, so reading a file never waits for torch.
_HOMES = {
    "Events": "core.events",
    "InputError": "core.errors",
    "Recording": "core.recording",
    "Segmenter": "inference.segmenter",
    "convert": "formats.convert",
    "evaluate": "evaluation.evaluate",
    "export": "inference.export",
    "label": "labelling.pipeline",
    "load_model": "models.checkpoint",
    "open_dataset": "datasets.open",
    "open_recording": "formats.open",
    "segment": "inference.pipeline",
    "simulate": "simulation.simulate",
    "train": "training.train",
    "view": "rendering.view",
    "voxelize": "core.voxels",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'evseg' has no attribute {name!r}")
    return getattr(import_module(f"evseg.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
