"""M3ED: NAME_data.h5 with the events, and NAME_semantics.h5 with the left camera's labels and frames."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import UNKNOWN
from evseg.core.geometry.cameras import Camera
from evseg.core.recording import Recording, Timeline
from evseg.formats.hdf5.arrays import Hdf5Array, open_hdf5
from evseg.formats.images.files import LazyImages
from evseg.formats.sequences.dsec import CLASSES
from evseg.formats.sequences.layout import Download, warn_if_incomplete
from evseg.formats.sequences.stereo import choose_side, has_array
from evseg.formats.source import Hints, damaged
from evseg.formats.splits import split_of
from evseg.formats.tables.columns import ColumnTable

WIDTH, HEIGHT = 1280, 720
TRAIN = tuple(
    f"car_urban_day_{n}" for n in ("city_hall", "penno_big_loop", "penno_small_loop", "ucity_big_loop")
)
TEST = ("car_urban_day_rittenhouse", "car_urban_day_ucity_small_loop")
"""The split of Fast Feature Fields. The publishers' own test sequences come without their labels."""
_TO_11_CLASSES = np.full(256, UNKNOWN, np.uint8)
_TO_11_CLASSES[:19] = 5, 6, 1, 9, 2, 4, 10, 10, 7, 7, 0, 3, 3, 8, 8, 8, 8, 8, 8  # As ESS merges Cityscapes'.
_DATA, _SEMANTICS = "_data.h5", "_semantics.h5"


def find(root: Path, class_count: int | None) -> Download | None:
    labels = sorted(file for depth in range(5) for file in root.glob(f"{'[!.]*/' * depth}[!.]*{_SEMANTICS}"))
    found = {file.name.removesuffix(_SEMANTICS): file for file in labels if has_array(file, "predictions")}
    if not found:
        return None
    if (count := class_count or 19) not in CLASSES:
        raise InputError(f"{root} is M3ED, which has 19 or 11 classes, not {count}. Use a model with either.")
    splits: dict[str, list[Path]] = {}
    single = is_sequence(root)
    for name, file in found.items():
        if not (data := file.with_name(name + _DATA)).exists():
            raise InputError(f"{file} has no events beside it. Download {data.name} into the same folder.")
        split = "test" if name in TEST else split_of(file.relative_to(root).parts[:-1]) or "train"
        splits.setdefault("train" if single else split, []).append(data)
    if not single:
        warn_if_incomplete(root, found, TRAIN + TEST, "M3ED's download page")
    opener = partial(_open_sampled, count, () if single else tuple(splits.get("train", ())))
    return Download(CLASSES[count], splits, opener, divided=not single)


def _open_sampled(class_count: int, training: tuple[Path, ...], path: Path) -> Recording:
    """Training takes every second label, and scoring takes all."""
    recording = read(path, Hints())
    assert recording.masks is not None
    chosen = range(0, len(recording.masks), 2 if path in training else 1)
    load = partial(_in_11_classes, recording.masks) if class_count == 11 else recording.masks.__getitem__
    masks = Timeline(recording.masks.t[chosen], LazyImages(chosen, load))
    return replace(recording, classes=tuple(CLASSES[class_count]), masks=masks)


def _in_11_classes(masks: Timeline, index: int) -> np.ndarray:
    return _TO_11_CLASSES[masks[index]]


def is_sequence(path: Path) -> bool:
    return has_array(_data_file(path), "prophesee/left/t")


def _data_file(path: Path) -> Path:
    """The download has a folder for each sequence, under the sequence's name."""
    return path / (path.resolve().name.removesuffix("_data") + _DATA) if path.is_dir() else path


def read(path: Path, hints: Hints) -> Recording:
    data = _data_file(path)
    with open_hdf5(data) as file:
        side = choose_side(data, file["prophesee"], "t", hints)
        index = Hdf5Array.of(side["ms_map_idx"]) if "ms_map_idx" in side else None
        events = ColumnTable(data, {name: Hdf5Array.of(side[name]) for name in "xytp"}, ms_to_idx=index)
        width, height = map(int, side.get("calib/resolution", (WIDTH, HEIGHT)))
        unread = tuple(name for name in ("ovc/left", "ovc/right", "ovc/rgb", "ouster") if name in file)
        camera, is_left = _camera(side, width, height), side.name.endswith("left")
        recording = Recording(path, width, height, events, f"M3ED, {side.name}", camera=camera, unread=unread)
    semantics = data.with_name(data.name.removesuffix(_DATA) + _SEMANTICS)
    return _with_semantics(recording, semantics) if is_left and semantics.exists() else recording


def _camera(side: h5py.Group, width: int, height: int) -> Camera | None:
    if "calib/intrinsics" not in side:
        return None
    fx, fy, cx, cy = side["calib/intrinsics"][()].tolist()
    return Camera(width, height, fx, fy, cx, cy, tuple(side["calib/distortion_coeffs"][()].tolist()))


def _with_semantics(recording: Recording, path: Path) -> Recording:
    with open_hdf5(path) as file:
        t = file["ts"][()].astype(np.int64)

        def timeline(name: str) -> Timeline:
            if len(file[name]) != len(t):
                raise damaged(path, f"it has {len(t)} times for {len(file[name])} images in {name}")
            return Timeline(t, LazyImages(range(len(t)), partial(_image, Hdf5Array.of(file[name]))))

        frames = timeline("warped_image") if "warped_image" in file else None
        return replace(recording, classes=tuple(CLASSES[19]), masks=timeline("predictions"), frames=frames)


def _image(stack: Hdf5Array, index: int) -> np.ndarray:
    """Labels are stored with one channel, and frames as BGR."""
    image = np.atleast_3d(stack[index])
    return np.ascontiguousarray(image[..., 0] if image.shape[2] == 1 else image[..., ::-1])
