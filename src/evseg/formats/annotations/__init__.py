"""Masks, however they were exported, as ids that mean the same in every frame."""

from collections.abc import Sequence
from pathlib import Path

from evseg.core.errors import InputError
from evseg.formats.annotations.coco import read_coco
from evseg.formats.annotations.cvat import read_cvat_xml
from evseg.formats.annotations.export import Annotations, ExportFile, Frames, list_export
from evseg.formats.annotations.pngs import read_pngs


def read_annotations(folder: Path, frames: Sequence[Path], size: tuple[int, int]) -> Annotations:
    """The masks of objects in a capture folder, for its colour `frames` of `size` (width, height)."""
    return read_export(folder, list_export(folder), Frames(frames, size), objects=True)


def read_export(folder: Path, export: Sequence[ExportFile], frames: Frames, objects: bool) -> Annotations:
    """Ids stand for `objects`, or else for classes, of which a frame may show several instances."""
    pngs = [file for file in export if file.suffix == ".png"]
    documents = [file for file in export if file.suffix in (".xml", ".json")]
    if pngs:  # Beside PNGs, a document of another name is some tool's notes.
        documents = [file for file in documents if file.path.name.startswith(("annotations", "instances"))]
    if pngs and documents:
        raise InputError(
            f"{folder} has two sets of masks, {documents[0]} and PNGs such as {pngs[0]}. Keep one."
        )
    if len({file.suffix for file in documents}) > 1:
        raise InputError(f"{folder} has masks both as XML and as JSON. Keep one export.")
    if documents:
        read = read_cvat_xml if documents[0].suffix == ".xml" else read_coco
        return read(documents, frames, objects)
    return read_pngs(pngs, next((file for file in export if file.suffix == ".txt"), None), frames)
