"""What evseg needs to know of a public dataset."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from evseg.core.errors import warn
from evseg.core.palette import Colour
from evseg.core.recording import Recording
from evseg.formats.source import Hints


@dataclass(frozen=True)
class Download:
    """The sequences found of each split. `open` gives one with the labels that the protocol samples."""

    classes: Mapping[str, Colour]
    splits: Mapping[str, Sequence[Path]]
    open: Callable[[Path], Recording]
    divided: bool = True


@dataclass(frozen=True)
class DatasetLayout:
    """`find` takes a folder and the number of classes wanted, and gives None for any other dataset.

    A dataset without labels has no protocol to find, and opens as a folder of recordings.
    """

    name: str
    is_sequence: Callable[[Path], bool]
    read: Callable[[Path, Hints], Recording]
    find: Callable[[Path, int | None], Download | None] | None = None


def warn_if_incomplete(path: Path, found: Iterable[str], standard: Sequence[str], archives: str) -> None:
    if missing := sorted(set(standard) - set(found)):
        warn(f"{path} lacks {', '.join(missing)} of the standard split, from {archives}.")
