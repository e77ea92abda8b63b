"""What every reader is told, and what it hands back."""

import re
import struct
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from evseg.core.errors import InputError, unknown_name, warn
from evseg.core.recording import Recording
from evseg.formats.tables.columns import NANOSECONDS

MAX_HEADER_BYTES = 1 << 24
_BLOCK_BYTES = 1 << 19
_FEWEST_LOST_BYTES = 512
# A step back by this share of a counter's period is a roll-over, and one ahead is an event from before it.
_ROLL_OVER, _LATE_ACROSS_ROLL_OVER = 0.875, 0.9999
_CHOICES: dict[str, Collection[str]] = {
    "time_unit": NANOSECONDS,
    "raw_encoding": ("evt2", "evt2.1", "evt21", "evt3"),
    "clock": ("sensor", "metavision"),
}
_PARSE_ERRORS = (EOFError, LookupError, OSError, OverflowError, SyntaxError, ValueError, struct.error)


@dataclass(frozen=True)
class Hints:
    """What the user says about a file that does not say it itself."""

    size: tuple[int, int] | None = None
    columns: str | None = None
    time_unit: str | None = None
    topic: str | None = None
    raw_encoding: str | None = None
    clock: str | None = None

    @classmethod
    def parse(cls, size: Any = None, **options: Any) -> "Hints":
        if isinstance(size, str):
            if not (sides := re.fullmatch(r"\s*(\d{1,9})\s*[xX×,]\s*(\d{1,9})\s*", size)):
                raise InputError(f"{size!r} is not a sensor size. Give width and height, such as 346x260.")
            size = sides.groups()
        if size is not None:
            width, height = size
            size = int(width), int(height)
        for name, choices in _CHOICES.items():
            if options.get(name) is not None:
                options[name] = re.sub("[µμ]", "u", options[name].lower()).removesuffix(".0")
                if options[name] not in choices:
                    raise unknown_name(name.replace("_", " "), options[name], choices)
        return cls(size, **options)

    def choose(self, path: Path, streams: Collection[str]) -> str:
        """The stream of events to read, among those in a file."""
        matches = [name for name in streams if self.topic is None or name.strip("/") == self.topic.strip("/")]
        if len(matches) == 1:
            return matches[0]
        problem = "holds several streams of events" if matches else f"has no events named {self.topic!r}"
        raise InputError(f"{path} {problem}. Choose with --topic from: {', '.join(sorted(streams))}.")


@dataclass(frozen=True)
class StrayRules:
    """Undistortion moves many sound events off the sensor. A recording that evseg wrote keeps its ends."""

    undistorted: bool = False
    keeps_ends: bool = False


@dataclass(frozen=True)
class Source:
    """A recording as its file holds it: the events are unchecked, and a size that is not stated is 0.

    `ambiguities` are guesses that may be wrong, each with the flag that resolves it. Only `info` allows any.
    """

    recording: Recording
    ambiguities: tuple[str, ...] = ()
    strays: StrayRules = StrayRules()


def read_header(path: Path, line: bytes) -> bytes:
    """The lines at the start of a binary file that match the regular expression `line`."""
    with path.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as content:
        lines = re.compile(b"(?:%s)*+" % line).match(content, 0, 2 * MAX_HEADER_BYTES)
        header = lines[0] if lines else b""
    if len(header) > MAX_HEADER_BYTES:
        raise damaged(path, f"its header is longer than {MAX_HEADER_BYTES >> 20} MiB")
    return header


def read_words(path: Path, offset: int, word: np.dtype) -> Iterator[np.ndarray]:
    """The file from `offset` on, in blocks that fit the processor's cache."""
    with path.open("rb") as file:
        size = path.stat().st_size
        end = offset + (_end_of_data(file, offset, size) - offset) // word.itemsize * word.itemsize
        file.seek(offset)
        block = _BLOCK_BYTES // word.itemsize * word.itemsize
        for position in range(offset, end, block):
            yield np.frombuffer(file.read(min(block, end - position)), word)
    if end < size:
        warn_cut_short(path, f"at byte {end:,}")


def _end_of_data(file: BinaryIO, start: int, size: int) -> int:
    """A power cut can leave a file's last blocks as zeros, which some encodings would read as events."""
    end = size
    while end > start:
        file.seek(first := max(start, end - _BLOCK_BYTES))
        end = first + len(file.read(end - first).rstrip(b"\0"))
        if end > first:
            break
    return end if size - end >= _FEWEST_LOST_BYTES else size


class RollingClock:
    """Extends a counter of `bits` bits across its roll-overs. Other jumps are kept, for the checks to see."""

    def __init__(self, bits: int) -> None:
        self._period = 1 << bits
        self._turns = 0
        self._previous: int | None = None

    def extend(self, counter: np.ndarray) -> np.ndarray:
        t = counter.astype(np.int64)
        if not len(t):
            return t
        previous, self._previous = t[0] if self._previous is None else self._previous, int(t[-1])
        if max(int(counter.max()), previous) - min(int(counter.min()), previous) < self._period // 2:
            return t + self._turns * self._period if self._turns else t
        steps = np.diff(t, prepend=previous)
        forwards, late = steps < -_ROLL_OVER * self._period, steps > _LATE_ACROSS_ROLL_OVER * self._period
        turns = self._turns + np.cumsum(forwards.astype(np.int64) - late)
        self._turns = int(turns[-1])
        return t + turns * self._period


def warn_cut_short(path: Path, where: str) -> None:
    warn(f"{path} is cut short {where}. The events before that are read.")


def no_events(path: Path) -> InputError:
    return InputError(f"{path} holds no events. Copy or record it again.")


@contextmanager
def parsing(path: Path, *library_errors: type[Exception]) -> Iterator[None]:
    """Names the file when its bytes make no sense."""
    failures = _PARSE_ERRORS + library_errors
    try:
        yield
    except failures as error:
        raise damaged(path, str(error) or "it ends in the middle of a header") from error


def damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is damaged: {cause}. Copy or record it again.")
