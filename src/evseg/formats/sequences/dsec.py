"""Where DSEC-Semantic keeps a sequence: as downloaded, or as ESS, KWYAF and BRENet rearrange it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from evseg.core.errors import InputError, warn
from evseg.core.geometry.cameras import Camera
from evseg.core.palette import Colour
from evseg.core.recording import Recording, Timeline
from evseg.formats.capture.times import read_times
from evseg.formats.images.files import LazyImages, read_image
from evseg.formats.images.numbered import LabelFiles, numbered_pngs
from evseg.formats.sequences.layout import Download, warn_if_incomplete
from evseg.formats.source import Hints, parsing

TRAIN = tuple(f"zurich_city_0{number}_a" for number in (0, 1, 2, 4, 5, 6, 7, 8))
TEST = ("zurich_city_13_a", "zurich_city_14_c", "zurich_city_15_a")
SAMPLED = slice(6, None, 2)
"""ESS and KWYAF drop the first six labels of a sequence, and every second one after that."""

_CITYSCAPES: dict[str, Colour] = {
    "road": (128, 64, 128),
    "sidewalk": (244, 35, 232),
    "building": (70, 70, 70),
    "wall": (102, 102, 156),
    "fence": (190, 153, 153),
    "pole": (153, 153, 153),
    "traffic light": (250, 170, 30),
    "traffic sign": (220, 220, 0),
    "vegetation": (107, 142, 35),
    "terrain": (152, 251, 152),
    "sky": (70, 130, 180),
    "person": (220, 20, 60),
    "rider": (255, 0, 0),
    "car": (0, 0, 142),
    "truck": (0, 0, 70),
    "bus": (0, 60, 100),
    "train": (0, 80, 100),
    "motorcycle": (0, 0, 230),
    "bicycle": (119, 11, 32),
}
_MERGED = (
    "building",
    "fence",
    "person",
    "pole",
    "road",
    "sidewalk",
    "vegetation",
    "car",
    "wall",
    "traffic sign",
)
CLASSES = {11: {"background": (0, 0, 0)} | {name: _CITYSCAPES[name] for name in _MERGED}, 19: _CITYSCAPES}

_EVENTS = "events/left/events.h5"
_FRAMES, _WARPED_FRAMES, _CALIBRATION = (
    "images/left/rectified",
    "images/left/ev_inf",
    "calibration/cam_to_cam.yaml",
)
_LABELS_UNDER = ("", "semantic", "semantic/left")
_DEEPEST = 3  # As in train_semantic_segmentation/train/SEQUENCE, when an archive gets a folder of its own.


@dataclass(frozen=True)
class DsecSequence:
    """The download's archives may unpack into separate `folders`, each named after the sequence."""

    name: str
    folders: tuple[Path, ...]

    @property
    def split(self) -> str | None:
        """A standard test sequence is one wherever it lies. Others follow the folder above their labels."""
        if self.name in TEST:
            return "test"
        above = {folder.parent.name.lower() for folder in self.folders if _has_labels(folder)}
        placed = next((split for split in ("test", "val", "train") if split in above), None)
        return placed or ("train" if self.name in TRAIN else None)

    @property
    def class_counts(self) -> list[int]:
        """The label sets that are present."""
        return [count for count in CLASSES if self._label_folder(count)]

    @property
    def events_file(self) -> Path:
        if (path := self._find(_EVENTS)) is None:
            raise self._missing(_EVENTS, "events")
        return path

    def open(self, class_count: int | None, chosen: slice = slice(None)) -> Recording:
        """The events, with the frames and the `chosen` labels of that set. Both are in the rectified view."""
        from evseg.formats.open import open_source  # Its table of formats imports this module.

        events = open_source(self.events_file, Hints()).recording
        if events.rectify_map is not None and (frames := self._frames((events.width, events.height))):
            events = replace(events, frames=frames, rectified=True)
        if class_count is None:
            return events
        if events.rectify_map is None:
            raise self._missing("events/left/rectify_map.h5", "events")
        folder = self._label_folder(class_count)
        if folder is None or not (paths := numbered_pngs(folder.iterdir())):
            raise self._missing(f"labels in {class_count}classes/", "semantic_segmentation")
        official = f"{self.name}_semantic_timestamps.txt"
        names = (f"./{under}/{name}" for name in (official, "timestamps.txt") for under in _LABELS_UNDER)
        if (times := self._find(*names)) is None:
            raise self._missing(official, "semantic_segmentation")
        return replace(
            events,
            path=self.events_file.parents[2],
            format="DSEC-Semantic sequence",
            classes=tuple(CLASSES[class_count]),
            masks=Timeline(read_times(times, len(paths))[chosen], LabelFiles(paths[chosen])),
            rectified=True,
        )

    def _frames(self, size: tuple[int, int]) -> Timeline | None:
        """In the rectified event view. Most models need none, so a missing piece only gives a warning."""
        if (folder := self._find(_FRAMES, _WARPED_FRAMES)) is None:
            return None
        try:
            if (times := self._find("images/timestamps.txt", "images/image_timestamps.txt")) is None:
                raise self._missing("images/timestamps.txt", "images")
            load = read_image if folder.name == "ev_inf" else partial(_read_warped, self._homography(), size)
            paths = numbered_pngs(folder.iterdir())
            return Timeline(read_times(times, len(paths)), LazyImages(paths, load))
        except InputError as error:
            warn(f"{error} Until then, its frames are not used.")
            return None

    def _homography(self) -> np.ndarray:
        """From the rectified left event camera's pixels to the left frame camera's, for a scene far away."""
        import yaml

        if (path := self._find(_CALIBRATION)) is None:
            raise self._missing(_CALIBRATION, "calibration")
        with parsing(path, yaml.YAMLError, TypeError):
            stated = yaml.safe_load(path.read_bytes())
            event, frame = (
                Camera(0, 0, *stated["intrinsics"][f"camRect{n}"]["camera_matrix"]) for n in (0, 1)
            )
            rectify_0, rectify_1, to_1 = (
                np.array(stated["extrinsics"][name], float)[:3, :3] for name in ("R_rect0", "R_rect1", "T_10")
            )
            return frame.matrix @ rectify_1 @ to_1 @ rectify_0.T @ np.linalg.inv(event.matrix)

    def _label_folder(self, count: int) -> Path | None:
        names = (f"./{under}/{count}classes/{inner}" for under in _LABELS_UNDER for inner in ("data", ""))
        return self._find(*names)

    def _find(self, *names: str) -> Path | None:
        return next((f / name for name in names for f in self.folders if (f / name).exists()), None)

    def _missing(self, piece: str, kind: str) -> InputError:
        return InputError(
            f"{self.folders[0]}: this DSEC sequence has no {piece}. "
            f"Unpack {self.split or 'train'}_{kind}.zip into the dataset's folder."
        )


def _read_warped(homography: np.ndarray, size: tuple[int, int], path: Path) -> np.ndarray:
    import cv2

    return cv2.warpPerspective(
        read_image(path), homography, size, flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    )


def find(root: Path, class_count: int | None) -> Download | None:
    single = sequence_at(root)
    if not (found := [single] if single else _sequences_under(root)):
        return None
    # The event archives hold many more sequences than were labelled.
    sequences = {s.folders[0]: s for s in found if s.class_counts or s.name in TRAIN + TEST}
    if not sequences:
        raise InputError(
            f"{root} has DSEC's events but none of its labels. Unpack train_semantic_segmentation.zip "
            "and test_semantic_segmentation.zip into the dataset's folder."
        )
    count = class_count or min((n for s in sequences.values() for n in s.class_counts), default=11)
    if count not in CLASSES:
        raise InputError(
            f"{root} is DSEC-Semantic, which has 11 or 19 classes, not {count}. Use a model with either."
        )
    splits: dict[str, list[Path]] = {}
    for folder, sequence in sequences.items():
        splits.setdefault("train" if single else sequence.split or "train", []).append(folder)
    for split, standard in () if single else (("train", TRAIN), ("test", TEST)):
        archives = f"{split}_events.zip and {split}_semantic_segmentation.zip"
        warn_if_incomplete(root, (sequence.name for sequence in found), standard, archives)
    return Download(CLASSES[count], splits, partial(_open_sampled, sequences, count), divided=not single)


def _open_sampled(sequences: dict[Path, DsecSequence], class_count: int, folder: Path) -> Recording:
    return sequences[folder].open(class_count, SAMPLED)


def read(folder: Path, hints: Hints) -> Recording:
    sequence = DsecSequence(folder.resolve().name, _with_nearby(folder))
    return sequence.open(min(sequence.class_counts, default=None))


def sequence_at(folder: Path) -> DsecSequence | None:
    """The sequence that `folder` holds a part of, with the other parts that the download puts nearby."""
    return DsecSequence(folder.resolve().name, _with_nearby(folder)) if is_sequence(folder) else None


def _sequences_under(root: Path) -> list[DsecSequence]:
    folders: dict[str, list[Path]] = {}
    for folder in _parts_under(root, _DEEPEST):
        folders.setdefault(folder.name, []).append(folder)
    return [DsecSequence(name, _with_nearby(*parts)) for name, parts in sorted(folders.items())]


def _with_nearby(*parts: Path) -> tuple[Path, ...]:
    """The download puts a sequence's events in SEQUENCE, and its labels in train/ or test/SEQUENCE."""
    place = parts[0].resolve()
    roots = (place.parent / "train", place.parent / "test", place.parent.parent)
    known = {part.resolve() for part in parts}
    nearby = (root / place.name for root in roots if root / place.name not in known)
    return parts if len(list(filter(is_sequence, parts))) > 1 else (*parts, *filter(_is_part, nearby))


def _parts_under(folder: Path, depth: int) -> Iterator[Path]:
    for child in sorted(folder.glob("[!._]*/")):
        if _is_part(child):
            yield child
        elif depth > 1:
            yield from _parts_under(child, depth - 1)


def is_sequence(folder: Path) -> bool:
    """Whether the folder holds a sequence's events, its labels or both."""
    return folder.is_dir() and ((folder / _EVENTS).exists() or _has_labels(folder))


def _is_part(folder: Path) -> bool:
    return is_sequence(folder) or (folder / _FRAMES).is_dir() or (folder / _CALIBRATION).exists()


def _has_labels(folder: Path) -> bool:
    return bool(DsecSequence(folder.name, (folder,)).class_counts)
