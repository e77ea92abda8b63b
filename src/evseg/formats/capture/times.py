"""Text files of image times and of poses, as people and their tools save them."""

import re
import warnings
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import numpy as np

from evseg.core.capture import Trajectory
from evseg.core.errors import InputError, InputWarning

_MICROSECONDS = {"µs": Decimal(1), "s": Decimal(10**6), "ms": Decimal(1000), "ns": Decimal("0.001")}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,2})?", re.IGNORECASE)
_IMAGE_NAME = re.compile(r".*\.(png|jpe?g|bmp|tiff?)", re.IGNORECASE)
_POSE_FIELDS = ("x", "y", "z", "qx", "qy", "qz", "qw")
_FASTEST_CAMERA = 15.0  # m/s; more than this is a position in other units


@dataclass(frozen=True)
class _Table:
    """Decimals, because a float cannot hold a time since 1970 to the nanosecond."""

    header: list[str]
    rows: list[list[Decimal]]
    lines: list[int]


def read_timestamps(path: Path) -> np.ndarray:
    """Frame times in µs. Seconds, ms and ns are told apart by the time between frames."""
    times = _read_time_column(path)
    if (unit := _unit_of_frame_times(times)) != "µs":
        warnings.warn(
            f"{path}: reading times as {unit}, going by the frame rate.", InputWarning, stacklevel=2
        )
    return _microseconds(path, times, unit)


def read_times(path: Path, images: int) -> np.ndarray:
    """The times of this many `images`, which are known to be in µs."""
    if len(times := _read_time_column(path)) != images:
        raise InputError(f"{path} has {len(times)} times for {images} images. Give one time for each image.")
    return _microseconds(path, times, "µs")


def read_poses(path: Path, frame_times: np.ndarray) -> Trajectory:
    """TUM poses. Their times are seconds, unless only another unit puts them on the frames' clock."""
    from scipy.spatial.transform import Rotation

    table = _read_table(path)
    if len(table.rows[0]) != 8:
        raise InputError(
            f"{path}, line {table.lines[0]}: found {len(table.rows[0])} numbers. "
            "Write each pose as: seconds tx ty tz qx qy qz qw."
        )
    time_column, *columns = _pose_columns(table.header)
    times = [row[time_column] for row in table.rows]
    t = _microseconds(path, times, _unit_on_frame_clock(path, times, frame_times))
    t, kept = np.unique(t, return_index=True)  # loggers repeat and reorder messages
    values = np.array(table.rows, float)[kept][:, columns]
    if (broken := np.abs(np.linalg.norm(values[:, 3:], axis=1) - 1) > 0.02).any():
        raise InputError(
            f"{path}, line {table.lines[kept[broken][0]]}: the quaternion's length is not 1. "
            "Write each pose as: seconds tx ty tz qx qy qz qw."
        )
    _require_metres(path, t, values[:, :3])
    poses = np.tile(np.eye(4), (len(t), 1, 1))
    poses[:, :3, :3], poses[:, :3, 3] = Rotation.from_quat(values[:, 3:]).as_matrix(), values[:, :3]
    return Trajectory(t, poses)


def describe_span(first: float, last: float) -> str:
    return f"{first / 1e6:.3f} s to {last / 1e6:.3f} s"


def _read_time_column(path: Path) -> list[Decimal]:
    table = _read_table(path)
    columns = [list(column) for column in zip(*table.rows, strict=True)]
    if len(columns) > 1:
        columns = [column for column in columns if not _counts_rows(column)]
    if len(columns) != 1:
        raise InputError(f"{path}, line {table.lines[0]}: expected one time a line, in whole microseconds.")
    for (before, time), line in zip(pairwise(columns[0]), table.lines[1:], strict=True):
        if time <= before:
            raise InputError(
                f"{path}, line {line}: {time} is not later than {before}. List the times in order, "
                "with all their digits."
            )
    return columns[0]


def _read_table(path: Path) -> _Table:
    """Rows of equally many numbers. Comments, image names and what precedes the first row are left out."""
    table = _Table([], [], [])
    for number, line in enumerate(path.read_text("utf-8-sig", errors="replace").splitlines(), 1):
        cells = [cell for cell in _cells(line.partition("#")[0]) if not _IMAGE_NAME.fullmatch(cell)]
        numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
        if 0 < numbers == len(cells) and (not table.rows or len(cells) == len(table.rows[0])):
            table.rows.append([Decimal(cell) for cell in cells])
            table.lines.append(number)
        elif cells and (table.rows or 2 * numbers > len(cells)):
            wanted = (
                f"{len(table.rows[0])} number(s) as on line {table.lines[0]}"
                if table.rows
                else "only numbers"
            )
            raise InputError(
                f"{path}, line {number}: expected {wanted}, not {line.strip()[:60]!r}. Correct it."
            )
        elif not table.rows and (names := _cells(re.sub(r"\[.*?]|\(.*?\)|#", "", line).lower())):
            table.header[:] = names
    if not table.rows:
        raise InputError(
            f"{path} has no rows of numbers. Save it as UTF-8 text with one time or pose a line."
        )
    return table


def _cells(line: str) -> list[str]:
    line = line.replace('"', "").replace("\N{MINUS SIGN}", "-")
    if re.search(r"[^,\s][\s;|]+[^,\s]", line):  # other separators are in use, so commas are decimal
        line = re.sub(r"(?<=\d),(?=\d)", ".", line)
    return [cell for cell in re.split(r"[\s,;|]+", line) if cell]


def _counts_rows(column: list[Decimal]) -> bool:
    return column[0] in (0, 1) and all(value == column[0] + row for row, value in enumerate(column))


def _unit_of_frame_times(times: list[Decimal]) -> str:
    """The unit that gives between one frame in 2 s and 250 to 1000 frames a second."""
    if len(times) == 1:
        return "µs" if times[0] == int(times[0]) else "s"
    step = np.median(np.diff(np.array(times, float)))
    return "s" if step <= 2 else "ms" if step < 1000 else "µs" if step < 4e6 else "ns"


def _unit_on_frame_clock(path: Path, times: list[Decimal], frame_times: np.ndarray) -> str:
    first, last = min(times), max(times)
    start, end = int(frame_times[0]), int(frame_times[-1])
    step = (last - first) / max(len(times) - 1, 1)
    for unit in ("s", "ms", "µs", "ns"):
        scale = _MICROSECONDS[unit]
        if first * scale <= end and last * scale >= start and step * scale <= 4_000_000:
            return unit
    raise InputError(
        f"{path}: the poses ({describe_span(float(first) * 1e6, float(last) * 1e6)}) and the frames "
        f"({describe_span(start, end)}) do not overlap. Put both on one clock, or remove the file."
    )


def _microseconds(path: Path, times: list[Decimal], unit: str) -> np.ndarray:
    try:
        return np.array([round(time * _MICROSECONDS[unit]) for time in times], np.int64)
    except OverflowError:
        raise InputError(
            f"{path}: {max(times, key=abs)} is too large for a time. Correct the file."
        ) from None


def _pose_columns(header: list[str]) -> list[int]:
    """Where the time and `_POSE_FIELDS` are: as a header names them, or else in TUM's order."""
    names = [("q" if re.search("q|orient|rot", name) else "") + name[-1] for name in header[-8:]]
    if len(names) < 8 or any(names.count(field) != 1 for field in _POSE_FIELDS):
        return list(range(8))
    columns = [names.index(field) for field in _POSE_FIELDS]
    return [*(set(range(8)) - set(columns)), *columns]


def _require_metres(path: Path, t: np.ndarray, positions: np.ndarray) -> None:
    speeds = np.linalg.norm(np.diff(positions, axis=0), axis=1) / np.diff(t) * 1e6
    if len(speeds) and (speed := np.percentile(speeds, 75)) > _FASTEST_CAMERA:
        raise InputError(f"{path}: the camera would move at {speed:.0f} m/s. Give positions in metres.")
