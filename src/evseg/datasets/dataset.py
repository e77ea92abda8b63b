"""A dataset: recordings with a split and one list of classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from evseg.core.palette import Colour
from evseg.core.recording import Recording


@dataclass(frozen=True, eq=False)
class Dataset:
    """`splits` has those of "train", "val" and "test" that exist; ESD adds "unknown".

    Each recording's `masks` are exactly the labels that the dataset's protocol samples.
    """

    path: Path
    name: str
    classes: tuple[str, ...]
    colours: tuple[Colour, ...]
    splits: Mapping[str, Sequence[Recording]]
