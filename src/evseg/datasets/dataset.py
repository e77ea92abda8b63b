"""A dataset: recordings with a split and one list of classes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evseg.core.errors import InputError
from evseg.core.palette import Colour
from evseg.core.recording import Recording
from evseg.formats.validation.clocks import refuse_shifted_times

_CLOCK_SLACK_US = 1_000_000
_EARLIEST_MASK_US = 100_000  # How long before the first event a mask may lie, on the same clock.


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
    divided: bool = True
    """False for one recording or a flat folder. All of it is then listed under "train"."""


class LazyRecordings(Sequence[Recording]):
    """Recordings that open on first use, so a job pays only for the split that it reads."""

    def __init__(self, paths: Iterable[Path], opener: Callable[[Path], Recording]) -> None:
        self._paths, self._opener = list(paths), opener
        self._opened: dict[Path, Recording] = {}

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        path = self._paths[index]
        if path not in self._opened:
            self._opened[path] = _on_one_clock(self._opener(path))
        return self._opened[path]


def _on_one_clock(recording: Recording) -> Recording:
    """Masks on another clock would be learnt from, and scored against, clips without events."""
    if masks := recording.masks or recording.instance_masks:
        first, last = recording.events.table().span()
        if masks.t[0] < first - _EARLIEST_MASK_US:
            refuse_shifted_times(recording, masks.t, "the masks", _EARLIEST_MASK_US)
        if masks.t[-1] < first - _CLOCK_SLACK_US or masks.t[0] > last + _CLOCK_SLACK_US:
            raise InputError(
                f"{recording.path}: its masks ({masks.t[0]} to {masks.t[-1]} µs) all lie outside its events "
                f"({first} to {last} µs). Put both on one clock, t_offset included. Metavision shifts a "
                "RAW file's times to start near 0, and evseg does so only with --clock metavision."
            )
    return recording
