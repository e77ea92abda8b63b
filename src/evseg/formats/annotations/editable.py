"""A masks/ folder that is added to frame by frame, as PNGs of ids and a labelmap.txt with their names."""

import glob
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from evseg.core.errors import InputError
from evseg.core.events import UNKNOWN
from evseg.core.palette import default_colours
from evseg.core.recording import ImageSource
from evseg.core.runtime import manifest
from evseg.core.runtime.output import Output, claim_folder
from evseg.formats.annotations import read_export
from evseg.formats.annotations.colours import Legend, read_labelmap
from evseg.formats.annotations.export import ExportFile, Frames, list_export
from evseg.formats.annotations.objects import free_name
from evseg.formats.annotations.pngs import read_png
from evseg.formats.images.files import open_mask, write_image

_VERB, _LABELMAP = "annotate", "labelmap.txt"
_PROPAGATED = ".propagated"  # It lists the PNGs that follow from the others, after a checksum of those.
_LONGEST_NAME = 100
_BY_COLOUR = Legend({colour: number for number, colour in enumerate(default_colours(UNKNOWN))})


@contextmanager
def edit_masks(parent: Path, frames: Sequence[Path], size: tuple[int, int]) -> Iterator["EditableMasks"]:
    """Keeps other runs out of `parent`/masks. The masks are named after `frames`."""
    with claim_folder(parent / "masks", (_LABELMAP, "*.png", _PROPAGATED), verb=_VERB, inputs=()) as output:
        yield EditableMasks(output, frames, size)


class EditableMasks:
    """`names` has each id's name. The masks of the `locked` frames were made elsewhere, and never change.

    Those of the `propagated` frames follow from the `annotated` ones, so any change removes them. They
    are `outdated` if another program has made a change since.
    """

    def __init__(self, output: Output, frames: Sequence[Path], size: tuple[int, int]) -> None:
        self._output, self._frames, self.folder = output, frames, output.folder
        export, matcher = list_export(self.folder.parent), Frames(frames, size)
        for file in export:
            if file.path.parent != self.folder or file.data or file.suffix not in (".png", ".txt"):
                raise self._refusal(f"{file} is part of another tool's export")
        existing = read_export(self.folder.parent, export, matcher, objects=True) if export else None
        foreign = {path for path, _ in manifest.foreign(self.folder, [one.path for one in export], _VERB)}
        self._files = {
            matcher.frame_of(one.path.name, one): one.path for one in export if one.suffix == ".png"
        }
        self.locked = {frame for frame, path in self._files.items() if path in foreign}
        listing = self.folder / _PROPAGATED
        derived = listing.read_text("utf-8").splitlines() if listing.exists() else []
        self.propagated = {frame for frame, path in self._files.items() if path.name in derived} - self.locked
        self.annotated = set(existing.frames if existing else ()) - self.propagated
        self.outdated = bool(self.propagated) and derived[0] != self._checksum()
        labelmap = next((file for file in export if file.suffix == ".txt"), None)
        self._fixed_legend = read_labelmap(labelmap) if labelmap and labelmap.path in foreign else None
        self.names = ["background"]
        if self._fixed_legend:
            self.names = list(self._fixed_legend.classes)
        elif labelmap:
            legend = read_labelmap(labelmap)
            self.names = [legend.classes[number] for number in legend.line_ids]
        elif existing:
            self.names += map(
                str, range(1, 1 + max(self._highest_id(existing.masks, f) for f in self._files))
            )

    def read(self, frame: int) -> np.ndarray:
        return read_png(ExportFile(self._files[frame]), self._fixed_legend or _BY_COLOUR)

    def id_of(self, label: str) -> int:
        """A new label gets the next id."""
        if (name := label.strip()).lower() == "background":
            return 0
        if name not in self.names:
            self._require_usable(name)
            if len(self.names) == UNKNOWN:
                raise InputError(f"At most {UNKNOWN - 1} labels fit in a mask. Merge some.")
            self.names.append(name)
        return self.names.index(name)

    def rename(self, number: int, label: str) -> None:
        """A name that another object has puts this one in the same class."""
        if label.strip().lower() == "background":
            raise InputError("An object cannot be called 'background'. Remove it instead.")
        name = free_name(label.strip(), self.names[:number] + self.names[number + 1 :])
        if name != self.names[number]:
            self._require_usable(name)
            self.names[number] = name

    def require_unlocked(self, frame: int) -> None:
        if frame in self.locked:
            raise InputError(
                f"{self._files[frame]} was made or changed elsewhere, and is never replaced. "
                "Annotate another frame, or move that file away."
            )

    def save(self, masks: Mapping[int, np.ndarray], propagated: bool = False) -> None:
        """Writes these frames' masks and the names, all or none. A blank mask counts as no mask."""
        for frame in masks:
            self.require_unlocked(frame)
        files = {
            frame: self._files.get(frame, self.folder / f"{self._frames[frame].stem}.png") for frame in masks
        }
        values = np.arange(UNKNOWN + 1, dtype=np.uint8)
        outdated = [glob.escape(self._files[frame].name) for frame in self.propagated]
        with self._output.update(removing=[*outdated, _PROPAGATED]) as staged:
            if self._fixed_legend:  # A PNG's values are the lines of the label map.
                values[list(self._fixed_legend.line_ids)] = range(len(self._fixed_legend.line_ids))
            else:
                rows = zip(self.names, _BY_COLOUR.ids, strict=False)
                lines = (f"{name}:{red},{green},{blue}::\n" for name, (red, green, blue) in rows)
                (staged / _LABELMAP).write_text("".join(lines), "utf-8")
            for frame, mask in masks.items():
                write_image(staged / files[frame].name, values[mask])
            if propagated:
                listed = [self._checksum(), *(path.name for path in files.values())]
                (staged / _PROPAGATED).write_text("".join(f"{line}\n" for line in listed), "utf-8")
        self._files |= files
        self.propagated, self.outdated = set(masks) if propagated else set(), False
        if not propagated:
            self.annotated = self.annotated - set(masks) | {frame for frame in masks if masks[frame].any()}

    def _checksum(self) -> str:
        return " ".join(
            f"{frame}:{zlib.crc32(self._files[frame].read_bytes()):08x}" for frame in sorted(self.annotated)
        )

    def _require_usable(self, name: str) -> None:
        if self._fixed_legend:
            raise InputError(
                f"{self.folder / _LABELMAP} was made elsewhere, and has no {name!r}. Add a line for it "
                f"there, such as `{name}:255,0,0::` with a colour of its own."
            )
        if not 0 < len(name) <= _LONGEST_NAME or not name.isprintable() or ":" in name or name[0] == "#":
            raise InputError(
                f"{name[:_LONGEST_NAME]!r} cannot be a label. Use 1 to {_LONGEST_NAME} characters, with no "
                "colon and no # in front."
            )

    def _highest_id(self, masks: ImageSource, frame: int) -> int:
        """Of a mask without a label map, which must mean the same once there is one."""
        path, mask = self._files[frame], masks[frame]
        with open_mask(path) as image:
            is_grey = image.mode in ("L", "I", "I;16")
        if not is_grey or not np.array_equal(mask, self.read(frame)) or not mask.any():
            raise self._refusal(f"{path} is not a one-channel PNG of object ids, and has no {_LABELMAP}")
        return int(mask.max(where=mask != UNKNOWN, initial=0))

    def _refusal(self, cause: str) -> InputError:
        return InputError(
            f"{cause}, so new masks cannot join it. Move the present masks away, or export them as CVAT's "
            f'"Segmentation mask" and put its PNGs and {_LABELMAP} directly in {self.folder}.'
        )
