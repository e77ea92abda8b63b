"""What a run of `segment` did: the content of summary.json."""

import json
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

FILE = "summary.json"
COMPILING = "compile kernels"
"""The stage that only the first run after an install has. It is left out of a job's `seconds`."""
_FINGERPRINT_BYTES = 1 << 20


@dataclass(frozen=True)
class RecordingSummary:
    """`job` is all that the result depends on, so that a later run can tell whether it is already done.

    `start_us` and `end_us` are the times of the first and the last event. Stages overlap, so their
    seconds can add up to more than `seconds`.
    """

    out: Path
    job: dict[str, Any]
    classes: tuple[str, ...]
    colours: tuple[tuple[int, int, int], ...]
    device: str
    width: int
    height: int
    windows: int
    events: int
    start_us: int
    end_us: int
    seconds: float
    stage_seconds: dict[str, float]

    @property
    def real_time_factor(self) -> float:
        """Recorded time over the time taken: above 1, a live camera would be kept up with."""
        return (self.end_us - self.start_us) / 1e6 / self.seconds

    def save(self, folder: Path) -> None:
        content = asdict(self) | {"real_time_factor": self.real_time_factor}
        del content["out"]
        (folder / FILE).write_text(json.dumps(content, indent=2) + "\n")


@dataclass(frozen=True)
class FolderSummary:
    """Each recording of a folder is in one of `done`, `skipped` (finished earlier) and `failed`.

    `passed_over` are the folder's files that were not taken for recordings.
    """

    out: Path
    done: dict[Path, RecordingSummary] = field(default_factory=dict)
    skipped: list[Path] = field(default_factory=list)
    failed: dict[Path, str] = field(default_factory=dict)
    passed_over: list[Path] = field(default_factory=list)


def finished_job(folder: Path) -> dict[str, Any] | None:
    try:
        return json.loads((folder / FILE).read_bytes())["job"]
    except (OSError, ValueError, KeyError, TypeError):
        return None


def fingerprint(path: Path) -> str | None:
    """The size and both ends of a file, or of a folder's largest. Unlike a date, it survives a copy."""
    if path.is_dir():
        path = max(filter(Path.is_file, path.rglob("*")), key=lambda file: file.stat().st_size, default=path)
    try:
        with path.open("rb") as file:
            start, size = file.read(_FINGERPRINT_BYTES), path.stat().st_size
            file.seek(max(0, size - _FINGERPRINT_BYTES))
            return f"{size}-{zlib.crc32(start + file.read()):08x}"
    except OSError:  # a recording in memory has no file
        return None
