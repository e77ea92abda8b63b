"""Finds the files of an annotation export, zipped or not, and the frame that each mask belongs to."""

import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from evseg.core.errors import InputError
from evseg.core.recording import ImageSource
from evseg.formats.capture.frames import require_size
from evseg.formats.images.numbered import last_number

_EXPORT_NAMES = re.compile(
    r"(masks|annotations)(\.xml|\.json)?|instances.*\.json|labelmap\.txt|segmentationclass"
)
# Exports may carry the frames, and instance masks whose colours change from frame to frame.
_OTHER_FOLDERS = {"images", "jpegimages", "segmentationobject", "__macosx"}
_LARGEST_ARCHIVE = 2 << 30


@dataclass(frozen=True)
class Annotations:
    """`masks` load by frame number, for the `frames` that have one. `classes` name the ids, if known."""

    masks: ImageSource
    frames: tuple[int, ...]
    classes: tuple[str, ...] = ()


@dataclass(frozen=True)
class ExportFile:
    """A file on disk or, with its `data`, one from a zip. Masks are a few kB each."""

    path: Path
    data: bytes | None = field(default=None, repr=False)

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    def read(self) -> bytes:
        return self.path.read_bytes() if self.data is None else self.data

    def __str__(self) -> str:
        return str(self.path)


class Frames:
    """Matches a mask to the frame of the same name or, failing that, of the same last number."""

    def __init__(self, frames: Sequence[Path], size: tuple[int, int], in_capture: bool = True) -> None:
        self.count, self.size = len(frames), size
        self._place, self._whose = (
            ("rgb/", "the calibration's") if in_capture else ("the recording", "the frames'")
        )
        self.sort_as_text = all(first.name < second.name for first, second in pairwise(frames))
        self._by_stem = {frame.stem: index for index, frame in enumerate(frames)}
        numbers = [last_number(frame.stem) for frame in frames]
        uses = Counter(numbers)
        self._by_number = {n: index for index, n in enumerate(numbers) if n is not None and uses[n] == 1}

    def require_size(self, source: object, size: Iterable[int]) -> None:
        require_size(source, tuple(size), self.size, self._whose)

    def frame_of(self, name: str, source: object) -> int:
        stem = Path(name.replace("\\", "/")).stem
        number = last_number(stem)
        frame = self._by_stem.get(stem, None if number is None else self._by_number.get(number))
        if frame is None:
            raise InputError(
                f"{source}: no frame in {self._place} matches {name!r}. Name each mask after its frame."
            )
        return frame


def list_export(folder: Path, whole: bool = False) -> list[ExportFile]:
    """The mask PNGs, label maps and annotation documents in a folder. Unzipped ones take precedence.

    They are in entries such as masks/. If there are none, the `whole` folder, or file, is the export.
    """
    entries = sorted(folder.iterdir()) if folder.is_dir() else []
    roots = [entry for entry in entries if _EXPORT_NAMES.fullmatch(entry.name.lower())]
    if whole and all(root.suffix == ".txt" for root in roots):
        roots = [folder]
    files = [file for root in roots for file in (sorted(root.rglob("*")) if root.is_dir() else [root])]
    folder = folder if folder.is_dir() else folder.parent
    loose = [ExportFile(file) for file in files if _is_annotation(file.relative_to(folder))]
    if any(file.suffix != ".txt" for file in loose):
        return loose
    archives = [file for file in files if file.suffix.lower() == ".zip"]
    archives = archives or [entry for entry in entries if entry.suffix.lower() == ".zip"]
    return loose + [file for archive in archives if archive.name[0] != "." for file in _unzip(archive)]


def _unzip(path: Path) -> Iterator[ExportFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if _is_annotation(Path(member.filename))]
            if sum(member.file_size for member in members) > _LARGEST_ARCHIVE:
                raise InputError(f"{path} unpacks to more than 2 GiB of masks. Unzip it into masks/.")
            for member in members:
                yield ExportFile(path / member.filename.lstrip("/"), archive.read(member))
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise InputError(f"{path} cannot be unzipped ({error}). Export it again.") from None


def _is_annotation(path: Path) -> bool:
    if any(part.lower() in _OTHER_FOLDERS or part.startswith(".") for part in path.parts):
        return False
    return path.suffix.lower() in (".png", ".xml", ".json") or path.name.lower() == "labelmap.txt"
