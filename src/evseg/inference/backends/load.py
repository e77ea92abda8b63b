"""From a model's name, file or object to a network that is ready to run."""

from pathlib import Path
from typing import TYPE_CHECKING, Union

from evseg.inference.backends.base import Network

if TYPE_CHECKING:
    from evseg.models.base import Model

ModelSource = Union[str, Path, "Model"]
"""A bundled model's name, a model file, a training run's folder or a torch model."""


def load_network(model: ModelSource, device: str | None = None, arch: str | None = None) -> Network:
    """`arch` names the model's architecture again, if it comes from outside evseg."""
    from evseg.inference.backends import pytorch

    return pytorch.load(model, device, arch)
