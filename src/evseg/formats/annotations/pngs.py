"""Masks as PNGs of ids or colours, which includes CVAT's "Segmentation mask" export."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from PIL import Image

from evseg.core.errors import InputError, warn
from evseg.core.events import UNKNOWN
from evseg.core.palette import Colour
from evseg.core.runs import run_lengths
from evseg.formats.annotations.colours import BLACK, Legend, guess_legend, read_labelmap, require_few
from evseg.formats.annotations.export import Annotations, ExportFile, Frames
from evseg.formats.images.files import LazyImages, open_mask

_ID_MODES = ("1", "L", "I", "I;16")
_OPAQUE_BLACK = 0xFF << 24
_MOST_COLOURS = 4096  # More mean a photograph or a smoothed mask, which further files cannot change.
_MOST_SLIVERS = 8  # A few objects may be all but hidden. More such ids are a smoothed edge.
_USUAL_IDS, _FEWEST_BLENDS = 40, 3  # Above the usual ids, fewer slivers give smoothing away.


def read_png(file: ExportFile, legend: Legend | None, binary: bool = False) -> np.ndarray:
    """Without a `legend` a pixel's value is its id. `binary` masks paint their one object 255."""
    with open_mask(file.path, file.data) as image:
        if legend and image.mode not in _ID_MODES:
            ids = _from_colours(_packed(image), legend, file)
        else:
            ids = _from_values(np.array(image), legend.line_ids if legend else (), file)
    return np.minimum(ids, 1) if binary else ids


def read_pngs(pngs: Sequence[ExportFile], labelmap: ExportFile | None, frames: Frames) -> Annotations:
    files: dict[int, ExportFile] = {}
    for file in pngs:
        if (other := files.setdefault(frames.frame_of(file.path.name, file), file)) is not file:
            raise InputError(f"{other} and {file} are masks of the same frame. Keep one.")
    hold_ids = _hold_ids(pngs, frames)
    legend = read_labelmap(labelmap) if labelmap else None if hold_ids else _legend_of(pngs)
    masks = LazyImages(files, partial(read_png, legend=legend))
    annotated = sorted(files)
    if labelmap or any("SegmentationClass" in file.path.parts for file in pngs):
        # CVAT exports untouched frames as blanks.
        annotated = [frame for frame in annotated if masks[frame].any()]
    if annotated:
        require_sharp(masks[annotated[0]], files[annotated[0]])
    if not labelmap and _are_binary(masks, annotated):
        warn(f"{pngs[0].path.parent}: reading white as object 1.")
        masks = LazyImages(files, partial(read_png, legend=legend, binary=True))
    return Annotations(masks, tuple(annotated), legend.classes if legend else ())


def _hold_ids(pngs: Sequence[ExportFile], frames: Frames) -> bool:
    """Palette indices are ids only if the masks share a palette: editors renumber it file by file."""
    longest, hold_ids = b"", True
    for file in pngs:
        with open_mask(file.path, file.data) as image:
            frames.require_size(file, image.size)
            if image.mode == "P" and image.palette:
                shorter, longest = sorted((longest, bytes(image.palette.palette)), key=len)
                hold_ids &= longest.startswith(shorter) and _background_is_0(image, longest)
            else:
                hold_ids &= image.mode in _ID_MODES
    return hold_ids


def _background_is_0(image: Image.Image, palette: bytes) -> bool:
    if palette.startswith(bytes(BLACK)):
        return True
    uses = image.histogram()
    return uses[0] == max(uses) and _packed(image.convert("RGB")).min() > _OPAQUE_BLACK


def require_sharp(ids: np.ndarray, source: object) -> None:
    """Refuses a smoothed mask. Its blended values lie in slivers along the edges, and fill no area."""
    solid = _solid_values(ids)
    slivers = np.setdiff1d(run_lengths(ids)[0], solid)
    mostly_blends = len(slivers) > len(solid) and np.sum(slivers > _USUAL_IDS) >= _FEWEST_BLENDS
    if mostly_blends or len(slivers) > _MOST_SLIVERS:
        raise InputError(
            f"{source} has smoothed edges: {len(slivers)} values lie on scattered pixels only. Save masks "
            "without smoothing or JPEG compression, and resize them by nearest pixel."
        )


def _are_binary(masks: LazyImages, annotated: Sequence[int]) -> bool:
    has_white = False
    for frame in annotated:
        mask = masks[frame]
        if ((mask != 0) & (mask != UNKNOWN)).any():
            return False
        has_white |= bool(mask.any())
    return has_white


def _legend_of(pngs: Sequence[ExportFile]) -> Legend:
    seen: dict[Colour, ExportFile] = {}
    solid: set[Colour] = set()
    for file in pngs:
        with open_mask(file.path, file.data) as image:
            if image.mode in _ID_MODES:
                continue
            pixels = _packed(image)
        colours = np.unique(run_lengths(pixels)[0])
        seen = dict.fromkeys(map(_unpacked, colours), file) | seen
        if not solid.issuperset(map(_unpacked, colours)):
            solid.update(map(_unpacked, _solid_values(pixels)))
        if len(seen) > _MOST_COLOURS:
            break
    require_few(len(solid), pngs[0].path.parent)
    return guess_legend(seen, solid) if seen else Legend({})


def _solid_values(pixels: np.ndarray) -> np.ndarray:
    """The values that fill a 2×2 square, as a smoothed edge's do not."""
    corner = pixels[1:, 1:]
    solid = corner[(corner == pixels[:-1, 1:]) & (corner == pixels[1:, :-1]) & (corner == pixels[:-1, :-1])]
    return np.unique(run_lengths(solid)[0]) if solid.size else solid


def _from_values(values: np.ndarray, line_ids: tuple[int, ...], file: ExportFile) -> np.ndarray:
    if (largest := int(values.max())) > UNKNOWN:
        raise InputError(f"{file} holds the id {largest}. Number objects from 1 to {UNKNOWN - 1}.")
    ids = values.astype(np.uint8, copy=False)
    if line_ids and (unlisted := ids[(ids >= len(line_ids)) & (ids != UNKNOWN)]).size:
        raise InputError(f"{file} holds the id {unlisted[0]}, which labelmap.txt has no line for. Add one.")
    return np.array([*line_ids, *[UNKNOWN] * (256 - len(line_ids))], np.uint8)[ids] if line_ids else ids


def _from_colours(pixels: np.ndarray, legend: Legend, file: ExportFile) -> np.ndarray:
    values, lengths = run_lengths(pixels)
    colours, which = np.unique(values, return_inverse=True)
    ids = np.array([legend.id_of(_unpacked(colour), file) for colour in colours], np.uint8)
    return np.repeat(ids[which], lengths).reshape(pixels.shape)


def _packed(image: Image.Image) -> np.ndarray:
    """One integer a pixel, with red in the lowest byte and alpha in the highest."""
    return np.asarray(image.convert("RGBA")).view("<u4")[..., 0]


def _unpacked(value: np.integer) -> Colour:
    red, green, blue, alpha = int(value).to_bytes(4, "little")
    return (red, green, blue) if alpha else BLACK
