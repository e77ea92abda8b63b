"""Opening a recording, whatever its format."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from evseg.core.errors import InputError, warn
from evseg.core.recording import Recording
from evseg.formats.detect import SUFFIXES, file_format, folder_format
from evseg.formats.hdf5.arrays import Hdf5Array, open_hdf5
from evseg.formats.sensors import MAX_SIDE, infer_size
from evseg.formats.sequences import dsec
from evseg.formats.sequences.table import is_ground_truth
from evseg.formats.source import Hints, Source, damaged
from evseg.formats.stored import RECTIFY_MAP
from evseg.formats.tables import text
from evseg.formats.tables.archives import TEXT_SUFFIXES
from evseg.formats.validation.checks import checked

_SOMETIMES_EVENTS = (*TEXT_SUFFIXES, ".zip", ".gz", ".bz2", ".xz", ".bin")


def open_recording(
    path: str | Path,
    *,
    size: tuple[int, int] | str | None = None,
    columns: str | None = None,
    time_unit: str | None = None,
    topic: str | None = None,
    raw_encoding: str | None = None,
    clock: str | None = None,
) -> Recording:
    """Open a camera file, a ROS bag, a table of events, or a dataset's sequence. Events are read lazily.

    The options settle what a file does not state: the sensor's `size` (width and height), the order of its
    `columns` (such as "t,x,y,p"), its `time_unit` (s, ms, us or ns) and which `topic` to read. For
    Prophesee RAW, `raw_encoding` stands in for a missing header; `clock="metavision"` starts times near 0.
    """
    hints = Hints.parse(
        size, columns=columns, time_unit=time_unit, topic=topic, raw_encoding=raw_encoding, clock=clock
    )
    return validate(open_source(Path(path), hints))


def open_source(path: Path, hints: Hints) -> Source:
    """The recording as its file holds it, unchecked."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the name.")
    if path.is_file():
        source = file_format(path, hints).read(path, hints)
        source = replace(source, recording=_with_rectify_map(source.recording))
    elif not path.is_dir():
        raise InputError(f"{path} is a pipe or a device, but a recording is read twice. Name a file.")
    elif row := folder_format(path):
        source = row.read(path, hints)
    else:
        inside = sorted(entry.name for entry in path.iterdir() if entry.suffix.lower() in SUFFIXES)
        remedy = f"Name a file in it, such as {inside[0]}" if inside else "Name a file of events"
        raise InputError(f"{path} is a folder, but not a ROS 2 bag or a dataset's sequence. {remedy}.")
    if hints.clock == "metavision" and not source.recording.format.startswith("Prophesee"):
        warn(f"{path} is not Prophesee RAW, so --clock does not change it.")
    return replace(source, recording=_sized(source.recording, hints))


def validate(source: Source) -> Recording:
    """The recording with a known size and checked events, unless the file is ambiguous."""
    recording, path = source.recording, source.recording.path
    if source.ambiguities:
        raise InputError(f"{path}: {' '.join(source.ambiguities)}")
    if not recording.width:
        (width, height), reason, certain = infer_size(source)
        recording = replace(recording, width=width, height=height, inferred=(*recording.inferred, reason))
        if not certain:
            warn(f"{path}: {reason}")
    events = checked(recording.events, path, recording.width, recording.height, source.strays)
    return replace(recording, events=events)


def is_recording_folder(folder: Path) -> bool:
    return folder_format(folder) is not None


def find_recordings(folder: Path, passed_over: list[Path] | None = None) -> list[Path]:
    """The recordings in and below a folder. Its other files, unless hidden, are added to `passed_over`."""
    found = []
    for path in sorted(_walk(folder)):
        if path.is_dir() or path.suffix.lower() in SUFFIXES or _holds_events(path):
            found.append(path)
        elif passed_over is not None:
            passed_over.append(path)
    folders = {path.resolve() for path in found if path.is_dir()}
    return [path for path in found if not _is_second_half(path, folders)]


def _walk(folder: Path) -> Iterator[Path]:
    try:
        entries = None if is_recording_folder(folder) else list(folder.iterdir())
    except OSError:  # Opening it reports the cause, and the other recordings are still read.
        entries = None
    if entries is None:
        yield folder
    for entry in entries or ():
        if entry.name.startswith(".") or entry.name == RECTIFY_MAP or is_ground_truth(entry):
            continue
        if not entry.is_dir():
            yield entry
        elif not folder.resolve().is_relative_to(entry.resolve()):  # a link that leads back up
            yield from _walk(entry)


def _holds_events(path: Path) -> bool:
    """For suffixes that notes, tables of other things and weights have as well."""
    if path.suffix.lower() not in _SOMETIMES_EVENTS or not path.is_file():
        return False
    try:
        name = file_format(path, Hints()).name
        return text.holds_events(path) if name in ("text", "NumPy") else True
    except InputError:
        return False
    except OSError:
        return True


def _is_second_half(path: Path, found: set[Path]) -> bool:
    """DSEC's download keeps a sequence's labels apart from its events, and either folder opens both."""
    if not os.access(path, os.R_OK | os.X_OK) or not path.is_dir() or (path / "events").is_dir():
        return False
    if (sequence := dsec.sequence_at(path)) is None:
        return False
    return any(part.resolve() in found and (part / "events").is_dir() for part in sequence.folders)


def _with_rectify_map(recording: Recording) -> Recording:
    """DSEC keeps the map beside the events. It also gives the sensor's size."""
    path = recording.path.with_name(RECTIFY_MAP)
    if recording.rectify_map is not None or not path.is_file():
        return recording
    with open_hdf5(path) as file:
        stored = Hdf5Array.of(file["rectify_map"])
    rectify_map = np.asarray(stored[:], np.float32)
    if rectify_map.ndim != 3 or rectify_map.shape[2] != 2:
        raise damaged(path, f"its map has the shape {rectify_map.shape}, not (height, width, 2)")
    height, width = rectify_map.shape[:2]
    if recording.width and (recording.width, recording.height) != (width, height):
        return recording  # It belongs to another camera's file.
    return replace(recording, width=width, height=height, rectify_map=rectify_map)


def _sized(recording: Recording, hints: Hints) -> Recording:
    stated = (recording.width, recording.height) if recording.width or recording.height else None
    if stated and hints.size and stated != hints.size:
        raise InputError(
            f"{recording.path} is from a {stated[0]}×{stated[1]} sensor, "
            f"not a {hints.size[0]}×{hints.size[1]} one. Give a size only for files that state none."
        )
    if (size := stated or hints.size) is None:
        return recording
    if not all(1 <= side <= MAX_SIDE for side in size):
        raise InputError(
            f"{recording.path}: a sensor of {size[0]}×{size[1]} is not possible; each side must be from 1 to "
            f"{MAX_SIDE}. Correct the size."
        )
    return replace(recording, width=size[0], height=size[1])
