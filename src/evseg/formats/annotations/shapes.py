"""Annotated shapes, and the masks that they paint."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from evseg.core.errors import warn
from evseg.formats.annotations.colours import label_id, number_labels, require_few
from evseg.formats.annotations.export import Annotations
from evseg.formats.images.files import LazyImages


@dataclass(frozen=True, eq=False)
class Polygon:
    """Corners [N, 2] as x, y. As in CVAT and COCO, pixel (0, 0) reaches from 0 to 1."""

    corners: np.ndarray

    def __post_init__(self) -> None:
        if not np.isfinite(self.corners).all():
            raise ValueError("a polygon has a corner that is not a number")

    @classmethod
    def rotated(cls, centre: np.ndarray, outline: np.ndarray, degrees: float) -> "Polygon":
        """`outline` [N, 2] is relative to `centre`, and turns about it clockwise on the screen."""
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        return cls(centre + outline @ [(cos, sin), (-sin, cos)])

    @classmethod
    def box(cls, corner: np.ndarray, size: np.ndarray, degrees: float) -> "Polygon":
        return cls.rotated(corner + size / 2, size / 2 * [(-1, -1), (1, -1), (1, 1), (-1, 1)], degrees)

    def covers(self, width: int, height: int) -> tuple[slice, np.ndarray]:
        """Its rows, and in them the pixels whose centres have an odd number of edges to the left."""
        top, bottom = np.clip([self.corners[:, 1].min(), self.corners[:, 1].max() + 1], 0, height).astype(int)
        (x0, y0), (x1, y1) = self.corners.T, np.roll(self.corners, 1, axis=0).T
        y = np.arange(top, bottom)[:, None] + 0.5
        row, edge = np.nonzero((y0 <= y) != (y1 <= y))
        x = x0[edge] + (y[row, 0] - y0[edge]) * (x1 - x0)[edge] / (y1 - y0)[edge]
        crossings = np.zeros((bottom - top, width + 1), bool)
        np.logical_xor.at(crossings, (row, np.clip(np.ceil(x - 0.5), 0, width).astype(int)), True)
        return slice(top, bottom), np.logical_xor.accumulate(crossings, axis=1)[:, :width]


@dataclass(frozen=True, eq=False)
class RunLengths:
    """Runs of outside and inside in turn, that fill a box row by row or column by column."""

    runs: np.ndarray
    left: int
    top: int
    width: int
    height: int
    by_column: bool = False

    def __post_init__(self) -> None:
        if (self.runs < 0).any() or self.runs.sum() != self.width * self.height:
            raise ValueError(f"a mask's runs do not fill its {self.width}×{self.height} box")
        if min(self.left, self.top, self.width, self.height) < 0 or max(self.width, self.height) > 1 << 14:
            raise ValueError("a mask's box lies outside the image")

    def covers(self, width: int, height: int) -> tuple[slice, np.ndarray]:
        inside = np.repeat(np.arange(len(self.runs)) % 2 == 1, self.runs)
        box = inside.reshape((self.height, self.width), order="F" if self.by_column else "C")
        box = box[: max(height - self.top, 0), : max(width - self.left, 0)]
        rows = np.zeros((len(box), width), bool)
        rows[:, self.left : self.left + box.shape[1]] = box
        return slice(self.top, self.top + len(box)), rows


@dataclass(frozen=True)
class Shape:
    frame: int
    label: str
    regions: Sequence[Polygon | RunLengths]
    z_order: int = 0
    track: str | None = None


def _rasterise(size: tuple[int, int], layers: Sequence[tuple[int, Polygon | RunLengths]]) -> np.ndarray:
    """`layers` are regions with their ids, from back to front."""
    mask = np.zeros(size[::-1], np.uint8)
    for object_id, region in layers:
        rows, inside = region.covers(*size)
        mask[rows][inside] = object_id
    return mask


def paint(
    shapes: Sequence[Shape], labels: Sequence[str], size: tuple[int, int], source: object, objects: bool
) -> Annotations:
    """Ids follow `labels`, and for `objects` their tracks too. A frame without shapes is not annotated."""
    classes = number_labels([*labels, *(shape.label for shape in shapes)])
    track_ids: dict[tuple[str, str | None], int] = {}
    if objects:
        _warn_if_merged(shapes, source)
        for label, tracks in _tracks_seen_together(shapes).items():
            for number, track in enumerate(tracks[1:], 2):
                track_ids[label, track] = len(classes)
                classes.append(f"{label} {number}")
    require_few(len(classes), source)
    layers: dict[int, list[tuple[int, Polygon | RunLengths]]] = defaultdict(list)
    for shape in sorted(shapes, key=lambda shape: shape.z_order):
        object_id = track_ids.get((shape.label, shape.track)) or label_id(shape.label, classes)
        layers[shape.frame] += [(object_id, region) for region in shape.regions]
    masks = LazyImages(dict(layers), partial(_rasterise, size))
    return Annotations(masks, tuple(sorted(layers)), tuple(classes))


def _warn_if_merged(shapes: Sequence[Shape], source: object) -> None:
    in_frame = Counter((shape.label, shape.frame) for shape in shapes)
    merged = {s.label for s in shapes if s.track is None and in_frame[s.label, s.frame] > 1}
    if labels := sorted(label for label in merged if label.lower() != "background"):
        warn(
            f"{source}: shapes of the same label ({', '.join(labels)}) share a frame and have no track ids, "
            "so they merge into one object. To keep them apart, give each its own label, or draw them "
            'as tracks and export "CVAT for video" or COCO.'
        )


def _tracks_seen_together(shapes: Sequence[Shape]) -> dict[str, list[str]]:
    """The tracks of each label that has two in one frame, and so stands for several objects."""
    in_frame: dict[tuple[str, int], set[str]] = defaultdict(set)
    of_label: dict[str, dict[str, None]] = defaultdict(dict)
    for shape in shapes:
        if shape.track is not None and shape.label.lower() != "background":
            in_frame[shape.label, shape.frame].add(shape.track)
            of_label[shape.label][shape.track] = None
    return {label: list(of_label[label]) for (label, _), tracks in in_frame.items() if len(tracks) > 1}
