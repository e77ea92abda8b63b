"""All that a model file says about its model besides the weights. Reading it needs no torch."""

from dataclasses import dataclass, field
from typing import Any, Literal

from evseg.core.palette import Colour


@dataclass(frozen=True)
class InputSettings:
    """How a recording becomes the model's input."""

    window_us: int = 50_000
    window_events: int | None = None
    """If set, windows hold this many events instead of lasting `window_us`."""
    encoding: Literal["voxels", "statistics"] = "voxels"
    """A voxel grid of `bins` channels, or EV-SegNet's six channels."""
    bins: int = 3
    rectify: bool = False
    """Move events through the recording's rectify map first."""
    crop_height: int | None = None
    """Keep only this many top rows."""

    @property
    def channels(self) -> int:
        return self.bins if self.encoding == "voxels" else 6


@dataclass(frozen=True)
class ModelSpec:
    arch: str
    classes: tuple[str, ...]
    colours: tuple[Colour, ...]
    inputs: InputSettings = InputSettings()
    options: dict[str, Any] = field(default_factory=dict)
    """The fields of the architecture's `Options`."""
    notes: dict[str, Any] = field(default_factory=dict)
    """Where the model came from, such as its recipe."""
