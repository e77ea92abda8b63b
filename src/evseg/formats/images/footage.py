"""Ordinary labelled footage, in the layouts that image datasets use: folders of images, or a video file."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from evseg.core.errors import InputError, warn
from evseg.formats.images.files import read_image
from evseg.formats.images.numbered import image_files, last_number
from evseg.formats.splits import split_named, split_of

_IMAGE_WORD = r"images?|imgs?|jpegimages|frames|rgb"
_MASK_WORD = r"masks?|labels?|annot|annotations?|segmentationclass|gt"
_IMAGE_FOLDER = re.compile(rf"(?:(.*?)[-_ ]?)?(?:{_IMAGE_WORD})", re.IGNORECASE)
_MASK_FOLDER = re.compile(rf"(?:(.*?)[-_ ]?)?(?:{_MASK_WORD})", re.IGNORECASE)
_MASK_ENDING = re.compile(rf"[-_.](?:{_MASK_WORD}|l|seg)$", re.IGNORECASE)


@dataclass(frozen=True)
class SourceFootage:
    """One folder of images, or one video file (which has no `images`). `masks` are keyed by position."""

    path: Path
    split: str
    name: str
    images: tuple[Path, ...]
    masks: dict[int, Path]

    def pictures(self) -> Iterator[np.ndarray]:
        """Each image in turn, as uint8 RGB."""
        return (
            map(partial(read_image, mode="upright"), self.images) if self.images else _video_frames(self.path)
        )

    def stated_fps(self) -> float | None:
        return None if self.images else cv2.VideoCapture(str(self.path.resolve())).get(cv2.CAP_PROP_FPS)


def find_footage(source: Path, masks: Path | None = None) -> list[SourceFootage]:
    """The footage at `source`, with masks from folders named as such or else from the folder `masks`.

    Images and masks pair up when their paths agree but for words like "images" and "masks".
    """
    for path in filter(None, (source, masks)):
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")
    if source.is_file():
        return [_video(source, masks)]
    folders = _by_folder(source)
    labels = _by_folder(masks) if masks else {f: files for f, files in folders.items() if _holds_masks(f)}
    labels = labels or {f: named for f, files in folders.items() if (named := _named_as_masks(files))}
    if not labels:
        raise InputError(
            f"{masks or source} holds no masks. Put images in images/ and masks of the same names in masks/, "
            "directly or inside train/, val/ and test/; or name the masks' folder with --masks."
        )
    taken = {file.absolute() for files in labels.values() for file in files}
    rest = {f: [file for file in files if file.absolute() not in taken] for f, files in folders.items()}
    images = {_place(folder): files for folder, files in rest.items() if files}
    found = []
    for folder, files in labels.items():
        if (place := _place(folder)) not in images:
            raise InputError(
                f"{files[0].parent} has no images of its own. Put one images/ beside each folder of masks, "
                "or name the images as SOURCE and the masks with --masks."
            )
        found.append(_pair(place, images.pop(place), files))
    for files in images.values():
        warn(f"{files[0].parent} has no masks, so it is left out.")
    return found


def _video(path: Path, masks: Path | None) -> SourceFootage:
    files = _by_folder(masks).get(Path(), []) if masks else []
    numbered = {n: file for file in files if (n := last_number(file.stem)) is not None}
    if not files or len(numbered) < len(files):
        raise InputError(
            f"{path}: a video file needs --masks, a folder of masks named by frame number, from 0."
        )
    return SourceFootage(path, "train", path.stem, (), numbered)


def _video_frames(path: Path) -> Iterator[np.ndarray]:
    video = cv2.VideoCapture(str(path.resolve()))
    if not video.isOpened():
        raise InputError(f"{path} cannot be read as a video. Convert it to MP4, or to a folder of images.")
    while (frame := video.read()[1]) is not None:
        yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)


def _by_folder(root: Path) -> dict[Path, list[Path]]:
    """The images under `root` in natural order, by folder relative to it."""
    folders: dict[Path, list[Path]] = {}
    for folder, inner, names in os.walk(root, followlinks=True):
        inner[:] = sorted(name for name in inner if not name.startswith("."))
        if images := image_files(Path(folder, name) for name in names):
            folders[Path(folder).relative_to(root)] = list(images)
    return folders


def _holds_masks(folder: Path) -> bool:
    return any(_MASK_FOLDER.fullmatch(part) for part in folder.parts)


def _named_as_masks(files: list[Path]) -> list[Path]:
    """Such as a_mask.png beside a.jpg."""
    stems = {file.stem for file in files}
    return [
        file for file in files if (stem := _MASK_ENDING.sub("", file.stem)) != file.stem and stem in stems
    ]


def _place(folder: Path) -> tuple[str, ...]:
    """("train",) for train/images, masks/train, train_labels and trainannot alike."""
    roles = ((_MASK_FOLDER.fullmatch(part) or _IMAGE_FOLDER.fullmatch(part), part) for part in folder.parts)
    names = (role[1] if role else part for role, part in roles)
    return tuple(split_named(name) or name for name in names if name)


def _pair(place: tuple[str, ...], images: list[Path], masks: list[Path]) -> SourceFootage:
    positions = {image.stem.lower(): position for position, image in enumerate(images)}
    paired: dict[int, Path] = {}
    for mask in masks:
        stem = mask.stem.lower()
        position = positions.get(stem, positions.get(_MASK_ENDING.sub("", stem)))
        if position is None:
            raise InputError(
                f"{mask} has no image of the same name in {images[0].parent}. Add or remove one."
            )
        if position in paired:
            raise InputError(f"{mask} and {paired[position]} both label {images[position]}. Remove one.")
        paired[position] = mask
    split = split_of(place, loosely=True) or "train"
    name = "-".join(name for name in place if name != split)
    return SourceFootage(images[0].parent, split, name, tuple(images), paired)
