"""What every reader is told, and what it hands back."""

import warnings
from dataclasses import dataclass
from pathlib import Path

from evseg.core.errors import InputError, InputWarning, unknown_name
from evseg.core.recording import Recording
from evseg.formats.columns import NANOSECONDS

MAX_HEADER_BYTES = 1 << 24


@dataclass(frozen=True)
class Hints:
    """What the user says about a file that does not say it itself."""

    columns: str | None = None
    time_unit: str | None = None
    topic: str | None = None

    def __post_init__(self) -> None:
        if self.time_unit is not None:
            object.__setattr__(self, "time_unit", self.time_unit.lower().replace("µ", "u"))
            if self.time_unit not in NANOSECONDS:
                raise unknown_name("time unit", self.time_unit, NANOSECONDS)


@dataclass(frozen=True)
class Source:
    """A recording as its file holds it: the events are unchecked, and a size that is not stated is 0.

    `doubts` are guesses that may be wrong, each with the flag that settles it. Only `info` goes on with them.
    """

    recording: Recording
    doubts: tuple[str, ...] = ()


def warn_cut_short(path: Path, where: str) -> None:
    warnings.warn(f"{path} is cut short {where}. The events before that are intact.", InputWarning, 2)


def damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is damaged: {cause}. Copy or record it again.")
