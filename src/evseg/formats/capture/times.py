"""Text files of image times and of poses, as people and their tools save them."""

import re
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import numpy as np

from evseg.core.capture import Trajectory
from evseg.core.errors import InputError, warn
from evseg.formats.tables.delimited import ColumnPicker, TextTable
from evseg.formats.tables.guessing import column_name

_MICROSECONDS = {"µs": Decimal(1), "s": Decimal(10**6), "ms": Decimal(1000), "ns": Decimal("0.001")}
_POSE_FIELDS = ("x", "y", "z", "qx", "qy", "qz", "qw")
_RATE = r"^[vwa][xyz_]|vel|twist|acc"
_POSE_REMEDY = "Write each pose as seconds tx ty tz qx qy qz qw, or name the columns so in a first line."
_MATRIX_COLUMNS = 11  # With this many unnamed values after the first, a row may be a pose's matrix.
_FASTEST_CAMERA = 15.0  # m/s; more than this is a position in other units


def read_timestamps(path: Path) -> np.ndarray:
    """Frame times in µs. Seconds, ms and ns are told apart by the time between frames."""
    times = _read_time_column(path)
    if (unit := _unit_of_frame_times(times)) != "µs":
        warn(f"{path}: reading times as {unit}, going by the frame rate.")
    return _microseconds(path, times, unit)


def read_times(path: Path, images: int) -> np.ndarray:
    """The times of this many `images`, which are known to be in µs."""
    if len(times := _read_time_column(path)) != images:
        raise InputError(f"{path} has {len(times)} times for {images} images. Give one time for each image.")
    return _microseconds(path, times, "µs")


def read_poses(path: Path, frame_times: np.ndarray) -> Trajectory:
    """TUM poses. Their times are seconds, unless only another unit puts them on the frames' clock."""
    from scipy.spatial.transform import Rotation

    lines, (times, *columns) = _read_columns(path, _pose_columns)
    if not len(_POSE_FIELDS) <= len(columns) < _MATRIX_COLUMNS:
        raise InputError(f"{path}, line {lines[0]}: found {len(columns) + 1} numbers. {_POSE_REMEDY}")
    t = _microseconds(path, times, _unit_on_frame_clock(path, times, frame_times))
    t, kept = np.unique(t, return_index=True)  # loggers repeat and reorder messages
    values = np.array(columns[: len(_POSE_FIELDS)], float).T[kept]
    if (broken := np.abs(np.linalg.norm(values[:, 3:], axis=1) - 1) > 0.02).any():
        raise InputError(f"{path}, line {lines[kept[broken][0]]}: its quaternion is not unit. {_POSE_REMEDY}")
    _require_metres(path, t, values[:, :3])
    poses = np.tile(np.eye(4), (len(t), 1, 1))
    poses[:, :3, :3], poses[:, :3, 3] = Rotation.from_quat(values[:, 3:]).as_matrix(), values[:, :3]
    return Trajectory(t, poses)


def describe_span(first: float, last: float) -> str:
    return f"{first / 1e6:.3f} s to {last / 1e6:.3f} s"


def _read_time_column(path: Path) -> list[Decimal]:
    lines, columns = _read_columns(path, _time_column)
    times, *others = [column for column in columns if not _counts_rows(column)] or columns
    for (before, time), line in zip(pairwise(times), lines[1:], strict=True):
        if time <= before:
            raise InputError(
                f"{path}, line {line}: {time} is not later than {before}. List the times in order, "
                "with all their digits."
            )
    if any(all(before < value for before, value in pairwise(column)) for column in others):
        raise InputError(f"{path} has several columns that could be times. Head the right one 'timestamp'.")
    return times


def _read_columns(path: Path, pick: ColumnPicker) -> tuple[list[int], list[list[Decimal]]]:
    """The rows' line numbers, and the columns. A float cannot hold a time since 1970 to the nanosecond."""
    table = TextTable.open(path, pick, fewest=1)
    if not table.width:
        raise InputError(f"{path} has no rows of numbers. Save it as UTF-8, with one time or pose a line.")
    rows = dict(row for block in table.blocks() for row in table.rows(*block))
    for line, cells in rows.items():
        if not all(abs(float(cell)) < 1e30 for cell in cells):
            raise table.bad_line(line, " ".join(cells), table.width)
    return list(rows), [list(map(Decimal, column)) for column in zip(*rows.values(), strict=True)]


def _counts_rows(column: list[Decimal]) -> bool:
    return column[0] < 10**6 and all(value == int(column[0]) + row for row, value in enumerate(column))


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


def _time_column(headings: list[str]) -> list[int]:
    """A header's stamp is preferred to the time of recording, which `rostopic echo -p` also writes."""
    times = [i for i, name in enumerate(headings) if "stamp" in name.lower()]
    return (times or [i for i, name in enumerate(headings) if column_name(name) == "t"])[: len(headings) > 1]


def _pose_columns(headings: list[str]) -> list[int]:
    """The time and the first of each of `_POSE_FIELDS`, passing over velocities and the like."""
    names = [re.sub(r"[\[(].*", "", heading).strip().lower() for heading in headings]
    fields = [
        "" if re.search(_RATE, name) else "q" * bool(re.search("q|orient|rot", name)) + name[-1:]
        for name in names
    ]
    if not set(fields) >= set(_POSE_FIELDS):
        return []
    columns = [fields.index(field) for field in _POSE_FIELDS]
    return (_time_column(headings) or [i for i in range(len(names)) if i not in columns])[:1] + columns


def _require_metres(path: Path, t: np.ndarray, positions: np.ndarray) -> None:
    speeds = np.linalg.norm(np.diff(positions, axis=0), axis=1) / np.diff(t) * 1e6
    if len(speeds) and (speed := np.percentile(speeds, 75)) > _FASTEST_CAMERA:
        raise InputError(f"{path}: the camera would move at {speed:.0f} m/s. Give positions in metres.")
