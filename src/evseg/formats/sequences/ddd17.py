"""A DDD17 sequence as ESS released it: a dirN folder of raw arrays, an index of frames, and masks."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np

from evseg.core.errors import InputError
from evseg.core.palette import Colour
from evseg.core.recording import Recording, Timeline
from evseg.formats.images.files import LazyImages, read_image
from evseg.formats.images.numbered import LabelFiles, last_number, numbered_pngs
from evseg.formats.sequences.layout import Download, warn_if_incomplete
from evseg.formats.source import Hints
from evseg.formats.tables.columns import ColumnTable, Conventions
from evseg.formats.tables.numpy_files import StoredColumn

WIDTH, HEIGHT = 346, 260
CLASSES: dict[str, Colour] = {
    "flat": (128, 64, 128),
    "background": (70, 70, 70),
    "object": (220, 220, 0),
    "vegetation": (107, 142, 35),
    "human": (220, 20, 60),
    "vehicle": (0, 0, 142),
}
ARCHIVE = "ddd17_seg.tar.gz"
SPLITS = {"train": ("dir0", "dir3", "dir4", "dir6", "dir7"), "test": ("dir1",)}
"""By name. ESS's code picks by position, which shifts when a folder is missing. dir5 has a single mask."""
_NANOSECONDS = Conventions("ns")


def find(root: Path, class_count: int | None) -> Download | None:
    if all((root / kind / "test").is_dir() for kind in ("events", "images", "labels")):
        raise InputError(
            f"{root} is Ev-SegNet's release of DDD17, which has pictures of events but not the events. "
            f"Download ESS's {ARCHIVE} instead."
        )
    if is_sequence(root):
        return Download(CLASSES, {"train": [root]}, read, divided=False)
    candidates = (folder for above in ("", "*/", "*/*/") for folder in root.glob(f"{above}dir[0-9]/"))
    if not (found := {folder.name: folder for folder in candidates if is_sequence(folder)}):
        return None
    warn_if_incomplete(root, found, SPLITS["train"] + SPLITS["test"], ARCHIVE)
    splits = {split: [found[name] for name in names if name in found] for split, names in SPLITS.items()}
    return Download(CLASSES, splits, read)


def is_sequence(folder: Path) -> bool:
    return any(
        (folder / name).exists() for name in ("events.dat.t", "events.dat.xyp", "index/index_50ms.npy")
    )


def read(folder: Path, hints: Hints | None = None) -> Recording:
    """Its masks cover the top 200 rows."""
    frame_times = _frame_times(folder)
    # The video that the frames are taken from may outlast the index.
    frames = [path for path in numbered_pngs(folder.glob("imgs/*")) if 1 <= _number(path) <= len(frame_times)]
    grey = LazyImages(frames, partial(read_image, mode="grey"))
    return Recording(
        folder,
        WIDTH,
        HEIGHT,
        _events(folder),
        format="DDD17 sequence",
        classes=tuple(CLASSES),
        masks=_masks(folder, frame_times),
        frames=Timeline(_times_of(frames, frame_times), grey) if frames else None,
    )


def _events(folder: Path) -> ColumnTable:
    t, xyp = folder / "events.dat.t", folder / "events.dat.xyp"
    for path in (t, xyp):
        if not path.exists():
            raise _missing(folder, path.name)
    count, remainder = divmod(t.stat().st_size, 8)
    if not count or remainder or xyp.stat().st_size != 6 * count:
        raise InputError(f"{t} and {xyp.name} do not hold the same events. Unpack {ARCHIVE} again.")
    table = partial(StoredColumn, xyp.absolute(), None, 0, (count, 3), np.dtype("<i2"))
    columns = {name: table((1, position)) for position, name in enumerate("xyp")}
    columns["t"] = StoredColumn(t.absolute(), None, 0, (count,), np.dtype("<i8"))
    return ColumnTable(folder, columns, _NANOSECONDS)


def _frame_times(folder: Path) -> np.ndarray:
    """The first column of any index file. The other two only cut windows of one fixed length."""
    if (path := min(folder.glob("index/index_*ms.npy"), default=None)) is None:
        raise _missing(folder, "index/index_50ms.npy")
    try:
        return _NANOSECONDS.microseconds(path, np.load(path)[:, 0])
    except (ValueError, IndexError, EOFError) as error:
        raise InputError(f"{path} is not an index of frames. Unpack {ARCHIVE} again.") from error


def _masks(folder: Path, frame_times: np.ndarray) -> Timeline:
    archive = folder / "segmentation_masks.zip"
    if paths := numbered_pngs(folder.glob("segmentation_masks/*")):
        images = LabelFiles(paths)
    elif archive.exists():
        try:
            with ZipFile(archive) as file:
                paths = numbered_pngs(archive / name for name in file.namelist())
        except BadZipFile as error:
            raise InputError(f"{archive} is damaged. Unpack {ARCHIVE} again.") from error
        images = LabelFiles(paths, archive)
    if not paths:
        raise _missing(folder, "segmentation_masks/")
    for path in paths:
        if not 1 <= _number(path) <= len(frame_times):
            raise InputError(
                f"{path} is not numbered from 1 to {len(frame_times)}, like the frames in the index. "
                f"Keep the file names of {ARCHIVE}."
            )
    return Timeline(_times_of(paths, frame_times), images)


def _times_of(images: Sequence[Path], frame_times: np.ndarray) -> np.ndarray:
    """Image number k belongs to row k - 1 of the index."""
    return frame_times[[_number(image) - 1 for image in images]]


def _number(image: Path) -> int:
    return last_number(image.stem) or 0


def _missing(folder: Path, piece: str) -> InputError:
    return InputError(f"{folder}: this DDD17 sequence has no {piece}. Unpack it from {ARCHIVE}.")
