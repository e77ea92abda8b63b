"""The stored format: DSEC's events.h5, with labels, masks, frames and a camera besides."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import COLUMN_TYPES, Events
from evseg.core.geometry.cameras import Camera
from evseg.core.recording import Recording, Timeline
from evseg.formats.hdf5.arrays import Appender, Hdf5Array, Sink
from evseg.formats.source import damaged
from evseg.formats.tables.arrays import as_text
from evseg.formats.tables.columns import ColumnTable, Conventions

FORMAT_VERSION = 1
RECTIFY_MAP = "rectify_map.h5"
ARRAYS = (
    *(f"events/{name}" for name in COLUMN_TYPES),
    *("masks/t", "masks/label", "masks/instance", "frames/t", "frames/image", "camera/rectify_map"),
)
_CHUNK_EVENTS = 1 << 15  # Small enough that a short slice inflates little that it does not need.
_CHUNK_TIMES = 1 << 12


class RecordingWriter:
    """Streams a recording to `path`. Events, masks and frames each come in time order."""

    def __init__(
        self,
        path: Path,
        width: int,
        height: int,
        classes: Sequence[str] = (),
        conditions: Mapping[str, Any] | None = None,
        camera: Camera | None = None,
        rectify_map: np.ndarray | None = None,
        rectified: bool = False,
    ) -> None:
        self._sink = Sink(path)
        self._file = file = h5py.File(self._sink, "w")
        self._arrays: dict[str, Appender] = {}
        self._columns: set[str] = set()
        self._t_offset = self._latest = 0
        file.attrs.update(width=width, height=height, format_version=FORMAT_VERSION)
        file.attrs["classes"] = np.array(classes, h5py.string_dtype())
        if conditions:
            file.attrs["conditions"] = json.dumps(conditions)
        if camera is not None:
            file["camera/intrinsics"] = camera.fx, camera.fy, camera.cx, camera.cy
            file["camera/distortion"] = camera.distortion
            file["camera"].attrs["lens"] = camera.lens
        if rectify_map is not None:
            file.create_dataset("camera/rectify_map", data=rectify_map, shuffle=True, compression="gzip")
            file["camera"].attrs["rectified"] = rectified
        for name in "xyp":
            self._append(f"events/{name}", np.empty(0, COLUMN_TYPES[name]), _CHUNK_EVENTS)
        self._append("events/t", np.empty(0, np.uint32), _CHUNK_EVENTS)
        self._append("ms_to_idx", np.empty(0, np.uint64), _CHUNK_TIMES)

    @classmethod
    def like(cls, recording: Recording, path: Path) -> RecordingWriter:
        """For the same sensor, classes, conditions and calibration."""
        r = recording
        return cls(path, r.width, r.height, r.classes, r.conditions, r.camera, r.rectify_map, r.rectified)

    def __enter__(self) -> RecordingWriter:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def add_events(self, events: Events) -> None:
        if not len(events):
            return
        columns = events.columns()
        if not self._columns:
            self._columns, self._t_offset = set(columns), int(events.t[0])
        if set(columns) != self._columns:
            raise ValueError(f"Earlier events had {sorted(self._columns)}, and these have {sorted(columns)}.")
        t = columns["t"] = events.t - self._t_offset
        if t[0] < self._latest or (t[1:] < t[:-1]).any():
            raise ValueError("Events must be added in time order.")
        if self._latest < 2**32 <= t[-1]:
            self._widen_times()
        self._latest = int(t[-1])
        self._index_milliseconds(t)
        for name, values in columns.items():
            self._append(f"events/{name}", values, _CHUNK_EVENTS)

    def add_mask(self, t: int, label: np.ndarray | None, instance: np.ndarray | None = None) -> None:
        self._append("masks/t", np.array([t], np.int64), _CHUNK_TIMES)
        for name, mask in {"label": label, "instance": instance}.items():
            if mask is not None:
                self._append(f"masks/{name}", np.asarray(mask, COLUMN_TYPES[name])[None], 1)

    def add_masks_of(self, recording: Recording) -> None:
        kinds = recording.masks, recording.instance_masks
        if masks := kinds[0] or kinds[1]:
            for i, t in enumerate(masks.t):
                self.add_mask(t, *(kind[i] if kind else None for kind in kinds))

    def add_frame(self, t: int, image: np.ndarray) -> None:
        self._append("frames/t", np.array([t], np.int64), _CHUNK_TIMES)
        self._append("frames/image", image[None], 1)

    def add_flow(self, t: int, flow: np.ndarray) -> None:
        self._append("flow/t", np.array([t], np.int64), _CHUNK_TIMES)
        self._append("flow/xy", flow.astype(np.float32)[None], 1)

    def close(self) -> None:
        with self._sink, self._file as file:
            file["t_offset"] = np.int64(self._t_offset)
            # DSEC's slicer rounds a window's end up, so the last millisecond needs an entry after it.
            self._arrays["ms_to_idx"].extend(np.array([len(self._arrays["events/t"])]))
            for array in self._arrays.values():
                array.finish()
        self._sink.check()

    def _append(self, name: str, rows: np.ndarray, chunk_rows: int) -> None:
        if name not in self._arrays:
            self._arrays[name] = Appender(self._file, name, rows.dtype.type, chunk_rows, rows.shape[1:])
        self._arrays[name].extend(rows)
        if len(rows):
            self._sink.check()

    def _index_milliseconds(self, t: np.ndarray) -> None:
        index, written, stop = self._arrays["ms_to_idx"], len(self._arrays["events/t"]), t[-1] // 1000 + 1
        for ms in range(len(index), stop, 1 << 20):
            index.extend(written + np.searchsorted(t, 1000 * np.arange(ms, min(ms + (1 << 20), stop))))

    def _widen_times(self) -> None:
        """32 bits of microseconds last 71 minutes."""
        narrow = self._arrays.pop("events/t")
        narrow.finish()
        self._file.move("events/t", "narrow")
        self._append("events/t", np.empty(0, np.int64), _CHUNK_EVENTS)
        for row in range(0, len(narrow), _CHUNK_EVENTS):
            self._append("events/t", narrow.dataset[row : row + _CHUNK_EVENTS], _CHUNK_EVENTS)
        del self._file["narrow"]


def is_stored(file: h5py.File) -> bool:
    """Whether the file has DSEC's layout, and so its times are microseconds."""
    if not all(isinstance(file.get(f"events/{name}"), h5py.Dataset) for name in "xytp"):
        return False
    if "format_version" in file.attrs or any(name in file for name in ("t_offset", "masks/t", "frames/t")):
        return True
    # Others borrow the index for times in other units, which then disagree with its length.
    t, index = file["events/t"], file.get("ms_to_idx")
    if not isinstance(index, h5py.Dataset) or t.ndim != 1 or t.dtype.kind not in "iu":
        return False
    return bool((Hdf5Array.of(t)[-1:] < 10_000 * index.size).all())


def read_stored(path: Path, file: h5py.File) -> Recording:
    try:
        if (version := _number(file.attrs.get("format_version", 1))) > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, and this evseg reads up to {FORMAT_VERSION}. "
                "Upgrade evseg."
            )
        width, height = (_number(file.attrs.get(side, 0)) for side in ("width", "height"))
        camera = file.get("camera")
        return Recording(
            path,
            width,
            height,
            _read_events(path, file),
            format="evseg HDF5" if width else "DSEC HDF5",
            classes=_names(file.attrs.get("classes", ())),
            masks=_timeline(file, "masks", "label"),
            instance_masks=_timeline(file, "masks", "instance"),
            frames=_timeline(file, "frames", "image"),
            camera=camera and _camera(camera, width, height),
            rectify_map=camera["rectify_map"][()] if camera and "rectify_map" in camera else None,
            rectified=bool(camera and camera.attrs.get("rectified", False)),
            conditions=dict(json.loads(file.attrs.get("conditions", "{}"))),
        )
    except (KeyError, TypeError, ValueError) as error:
        raise damaged(path, f"it does not follow the stored format ({error})") from error


def _read_events(path: Path, file: h5py.File) -> ColumnTable:
    group = file["events"]
    datasets = {name: group[name] for name in COLUMN_TYPES if name in "xytp" or name in group}
    for name, dataset in datasets.items():
        if not isinstance(dataset, h5py.Dataset) or dataset.ndim != 1 or dataset.dtype.kind not in "biuf":
            raise ValueError(f"events/{name} is not a flat array of numbers")
    return ColumnTable(
        path,
        {name: Hdf5Array.of(dataset) for name, dataset in datasets.items()},
        Conventions(t_offset=_number(file["t_offset"][()]) if "t_offset" in file else 0),
        Hdf5Array.of(file["ms_to_idx"]) if "ms_to_idx" in file else None,
    )


def _timeline(file: h5py.File, group: str, name: str) -> Timeline | None:
    if group not in file or name not in file[group] or not len(images := file[group][name]):
        return None
    t = file[group]["t"][()].astype(np.int64)
    if images.ndim < 3 or t.shape != images.shape[:1] or (np.diff(t) < 0).any():
        raise ValueError(f"{group}/t must hold one increasing time for each image of {group}/{name}")
    return Timeline(t, Hdf5Array.of(images))


def _camera(group: h5py.Group, width: int, height: int) -> Camera | None:
    if "intrinsics" not in group:
        return None
    intrinsics = np.ravel(group["intrinsics"])
    fx, fy, cx, cy = (intrinsics[[0, 4, 2, 5]] if len(intrinsics) == 9 else intrinsics).tolist()
    distortion = tuple(np.ravel(group.get("distortion", np.zeros(4))).tolist())
    return Camera(width, height, fx, fy, cx, cy, distortion, group.attrs.get("lens", "radtan"))


def _number(value: Any) -> int:
    return int(np.asarray(value).item())


def _names(value: Any) -> tuple[str, ...]:
    """From an array of strings, or one string: JSON, or names with commas between."""
    if isinstance(value, str | bytes):
        text = as_text(value).strip()
        value = json.loads(text) if text.startswith("[") else filter(None, map(str.strip, text.split(",")))
    return tuple(map(as_text, value))
