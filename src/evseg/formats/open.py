"""Opening a recording, whatever its format."""

from dataclasses import replace
from pathlib import Path

from evseg.core.recording import Recording
from evseg.formats.checks import checked
from evseg.formats.hdf5_arrays import open_hdf5
from evseg.formats.stored import read_stored


def open_recording(
    path: str | Path,
    *,
    size: tuple[int, int] | str | None = None,
    columns: str | None = None,
    time_unit: str | None = None,
    topic: str | None = None,
) -> Recording:
    path = Path(path)
    with open_hdf5(path) as file:
        recording = read_stored(path, file)
    return replace(recording, events=checked(recording.events, path, recording.width, recording.height))


def find_recordings(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*.h5") if not path.name.startswith("."))
