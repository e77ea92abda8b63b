"""ESD as published: ESD-1's known objects for training and testing, and ESD-2's unknown ones."""

import re
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

from evseg.core.errors import InputError
from evseg.core.recording import Recording
from evseg.datasets.dataset import Dataset, LazyRecordings
from evseg.formats.annotations.colours import ESD_1_COLOURS
from evseg.formats.capture.frames import ColourFrames, image_files
from evseg.formats.sequences.esd import OBJECTS, SIDES, class_names, open_esd_recording

HELD_OUT = 0.2
SEED = 0
_PART = re.compile(r"esd[-_ ]?([12])(?!\d)", re.IGNORECASE)


def open_esd(path: Path) -> Dataset | None:
    """The dataset at `path`, if it is ESD, one of its two parts, or one sequence.

    Each event camera is one recording. Both of a sequence's are always in the same split.
    """
    if not (sequences := _sequences(path)):
        return None
    unknown = [sequence for sequence in sequences if _has_unknown_objects(sequence)]
    known = [sequence for sequence in sequences if sequence not in unknown]
    test = _held_out(known)
    splits = {"train": [one for one in known if one not in test], "test": test, "unknown": unknown}
    recordings = {name: LazyRecordings(_cameras(part), _open) for name, part in splits.items() if part}
    return Dataset(
        path, "ESD", class_names(), ESD_1_COLOURS, recordings, divided=len(sequences) > 1 or not known
    )


def _held_out(sequences: Sequence[Path]) -> list[Path]:
    """A fifth of the sequences, drawn by a seeded hash of their names, which no library version changes."""
    drawn = sorted(sequences, key=lambda sequence: sha256(f"{SEED} {sequence.name}".encode()).digest())
    count = max(round(HELD_OUT * len(drawn)), 1) if len(drawn) > 1 else 0
    return sorted(drawn[:count])


def colour_frames(recording: Recording) -> ColourFrames:
    """The RGB-D camera's own images of a recording's sequence. The paper's statistics are of these."""
    return ColourFrames(image_files(recording.path.parent.parent / "RGB" / "images"))


def _sequences(root: Path) -> list[Path]:
    patterns = (f"{'*/' * depth}events/{side}.mat" for depth in range(4) for side in SIDES)
    files = (file for pattern in patterns for file in root.glob(pattern))
    shown = (file for file in files if not any(part.startswith(".") for part in file.relative_to(root).parts))
    return sorted({file.parent.parent for file in shown})


def _has_unknown_objects(sequence: Path) -> bool:
    """By the folder above, or by the one above that if the sequences were grouped."""
    parts = (_PART.match(folder.name) for folder in sequence.absolute().parents[:2])
    return next((part[1] == "2" for part in parts if part), False)


def _cameras(sequences: Sequence[Path]) -> list[Path]:
    files = (sequence / "events" / f"{side}.mat" for sequence in sequences for side in SIDES)
    return [file for file in files if file.is_file()]


def _open(path: Path) -> Recording:
    recording = open_esd_recording(path)
    if (highest := len(recording.classes) - 1) > OBJECTS:
        raise InputError(
            f"{path} has the label {highest}, but ESD's go up to {OBJECTS}. Use the recordings that "
            "`evseg label` writes, which take any ids."
        )
    return recording
