"""The three forms of an EVIMO sequence: one .npz, a folder of arrays, and a folder of text and PNGs."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import prod
from pathlib import Path
from zipfile import BadZipFile, ZipFile, is_zipfile

import numpy as np
from isal import isal_zlib
from numpy.lib import format as npy

from evseg.core.errors import InputError
from evseg.core.geometry.cameras import Camera
from evseg.core.recording import Recording, Timeline
from evseg.formats.images.files import LazyImages, read_image
from evseg.formats.images.numbered import last_number, open_archive
from evseg.formats.sequences.evimo import metadata as meta
from evseg.formats.source import Hints, parsing
from evseg.formats.tables import text
from evseg.formats.tables.arrays import read_arrays
from evseg.formats.tables.numpy_files import describe_array, read_npz

_EVIMO2_SIZE = 640, 480  # Of all three of its event cameras.
_TABLE = Hints(columns="t,x,y,p", time_unit="s")
_ERRORS = BadZipFile, RuntimeError, zlib.error, *meta.ERRORS
_DEPTH_CHANNEL, _MASK_CHANNEL = 0, 2  # Of a depth_mask PNG, in OpenCV's order.


@dataclass(frozen=True)
class GroundTruth:
    """`masks` hold 1000 times each object's id, and `depths` millimetres. `motion` is by mask, then by id."""

    masks: Timeline
    depths: Timeline | None
    motion: Sequence[dict[int, bool]]
    camera: Camera | None


def is_sequence(path: Path) -> bool:
    if path.is_dir():
        is_text = (path / "meta.txt").exists() and (path / "events.txt").exists() and (path / "img").is_dir()
        return is_text or (path / "dataset_events_t.npy").exists()
    if path.suffix.lower() != ".npz" or not is_zipfile(path):
        return False
    with parsing(path, BadZipFile, NotImplementedError), ZipFile(path) as archive:
        return {"events.npy", "mask.npy", "meta.npy"} <= set(archive.namelist())


def read_files(path: Path) -> tuple[Recording, GroundTruth | None]:
    """The events with any frames, and the ground truth if it is there."""
    with parsing(path, *_ERRORS):
        read = (
            _read_archive if path.is_file() else _read_text if (path / "meta.txt").exists() else _read_arrays
        )
        recording, metadata, (masks, depths, frames) = read(path)
        # The first release's metadata may give its rows as res_x, so the masks are asked first.
        stated = metadata.get("meta", {})
        size = _size_of(masks) if masks else (stated.get("res_x"), stated.get("res_y"))
        width, height = size if all(size) else _EVIMO2_SIZE
        recording = replace(
            recording,
            path=path,
            width=width,
            height=height,
            format="EVIMO sequence",
            frames=frames,
            unread=(),
        )
        if not masks:
            return recording, None
        motion = dict(zip(meta.frame_times(metadata).tolist(), meta.object_motion(metadata), strict=True))
        camera = meta.stated_camera(metadata, width, height)
        return recording, GroundTruth(masks, depths, [motion[t] for t in masks.t.tolist()], camera)


def _size_of(masks: Timeline) -> tuple[int, ...]:
    return masks.images.shape[:0:-1] if isinstance(masks.images, Stack) else masks[0].shape[::-1]


Contents = tuple[Recording, meta.Metadata, Sequence[Timeline | None]]
"""The timelines are those of masks, depths and frames."""


def _read_text(folder: Path) -> Contents:
    metadata = meta.read_literal((folder / "meta.txt").read_text("utf-8-sig"))

    def timeline(key: str, channel: int | None) -> Timeline | None:
        names = {at: frame[key] for at, frame in enumerate(metadata["frames"]) if key in frame}
        paths = [folder / "img" / Path(name).name for name in names.values()]
        images = LazyImages(paths, read_image if channel is None else partial(_read_channel, channel))
        return Timeline(meta.frame_times(metadata)[list(names)], images) if names else None

    images = [
        timeline("gt_frame", _MASK_CHANNEL),
        timeline("gt_frame", _DEPTH_CHANNEL),
        timeline("classical_frame", None),
    ]
    return text.read(folder / "events.txt", _TABLE).recording, metadata, images


def _read_channel(channel: int, path: Path) -> np.ndarray:
    with parsing(path):
        return read_image(path, "unchanged")[:, :, channel]


def _read_arrays(folder: Path) -> Contents:
    """EVIMO2's second version. The files of events may come without the others."""
    arrays = {
        name: describe_array(_required(folder / f"dataset_events_{name}.npy"), None)
        for name in ("t", "xy", "p")
    }
    if not prod(arrays["t"].shape):
        raise InputError(
            f"{folder} has no events. Use the sequence of left_camera, right_camera or samsung_mono."
        )
    recording = read_arrays(folder, "", arrays, {}, Hints(time_unit="s")).recording
    archives = [folder / f"dataset_{name}.npz" for name in ("mask", "depth", "classical")]
    if not any(path.exists() for path in (*archives, folder / "dataset_info.npz")):
        return recording, {}, (None, None, None)
    with ZipFile(_required(folder / "dataset_info.npz")) as info, info.open("meta.npy") as file:
        metadata = meta.read_pickle(file)
    keys = "gt_frame", "gt_frame", "classical_frame"
    return (
        recording,
        metadata,
        [_members(path, key, metadata) for path, key in zip(archives, keys, strict=True)],
    )


def _required(path: Path) -> Path:
    if not path.exists():
        raise InputError(f"{path.parent}: this EVIMO2 sequence has no {path.name}. Unpack its archive again.")
    return path


def _members(path: Path, key: str, metadata: meta.Metadata) -> Timeline | None:
    """An archive's numbered images belong, in order, to the frames that name such an image under `key`."""
    names = open_archive(path).namelist() if path.exists() else ()
    if not (numbered := sorted((n, name) for name in names if (n := last_number(name)) is not None)):
        return None
    frames, t = metadata["frames"], meta.frame_times(metadata)
    positions = [at for at, frame in enumerate(frames) if key in frame] or list(range(len(frames)))
    if len(positions) != len(numbered):
        raise InputError(
            f"{path} has {len(numbered)} images, but dataset_info.npz lists {len(positions)}. "
            "Unpack both again."
        )
    return Timeline(t[positions], LazyImages([name for _, name in numbered], partial(_read_member, path)))


def _read_member(path: Path, name: str) -> np.ndarray:
    with parsing(path, *_ERRORS), open_archive(path).open(name) as file:
        return _as_rgb(npy.read_array(file, allow_pickle=False))


def _read_archive(path: Path) -> Contents:
    """EVIMO, and EVIMO2's first version."""
    with ZipFile(path) as archive, archive.open("meta.npy") as file:
        metadata, names = meta.read_pickle(file), archive.namelist()
    t = meta.frame_times(metadata)

    def timeline(member: str) -> Timeline | None:
        if member not in names or len((array := describe_array(path, member)).shape) < 3:
            return None  # A sequence without frames stores None.
        if array.shape[0] != len(t):
            raise ValueError(f"{member} has {array.shape[0]} images for {len(t)} frames")
        return Timeline(t, Stack(path, member, array.shape, array.dtype))

    images = [timeline(f"{name}.npy") for name in ("mask", "depth", "classical")]
    return read_npz(path, _TABLE).recording, metadata, images


@dataclass(frozen=True)
class Stack:
    """Images that were compressed as one array. From their first use they are in memory, each compressed."""

    path: Path
    member: str
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, index: int) -> np.ndarray:
        pixels = bytearray(isal_zlib.decompress(self._packed[index]))
        return _as_rgb(np.frombuffer(pixels, self.dtype).reshape(self.shape[1:]))

    @cached_property
    def _packed(self) -> list[bytes]:
        size = prod(self.shape[1:]) * self.dtype.itemsize
        with parsing(self.path, *_ERRORS), ZipFile(self.path) as archive, archive.open(self.member) as file:
            file.read(archive.getinfo(self.member).file_size - self.shape[0] * size)  # The header.
            return [isal_zlib.compress(file.read(size), 1) for _ in range(self.shape[0])]


def _as_rgb(image: np.ndarray) -> np.ndarray:
    """The publishers' frames went through OpenCV, which gives BGR."""
    return np.ascontiguousarray(image[..., ::-1]) if image.ndim == 3 else image
