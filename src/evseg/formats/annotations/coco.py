"""COCO instance annotations: polygons, and run lengths as lists or compressed strings."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from evseg.core.errors import InputError
from evseg.formats.annotations.export import Annotations, ExportFile, Frames
from evseg.formats.annotations.shapes import Polygon, RunLengths, Shape, paint


def read_coco(files: Sequence[ExportFile], frames: Frames, objects: bool) -> Annotations:
    labels: list[str] = []
    shapes: list[Shape] = []
    for file in files:
        try:
            document = json.loads(file.read())
            categories = {category["id"]: str(category["name"]) for category in document["categories"]}
            labels += [categories[key] for key in sorted(categories)]
            shapes += _shapes(document, categories, file, frames)
        except (ValueError, TypeError, OverflowError, KeyError) as error:
            problem = f"it has no {error}" if isinstance(error, KeyError) else error
            raise InputError(f"{file} is not a whole COCO export: {problem}. Export it again.") from None
    return paint(shapes, labels, frames.size, files[0], objects)


def _shapes(document: Any, categories: dict[int, str], file: ExportFile, frames: Frames) -> Iterator[Shape]:
    images = {image["id"]: image for image in document["images"]}
    for annotation in document["annotations"]:
        image, attributes = images[annotation["image_id"]], annotation.get("attributes") or {}
        frames.require_size(f"{file}: {image['file_name']}", (image["width"], image["height"]))
        frame, label = frames.frame_of(image["file_name"], file), categories[annotation["category_id"]]
        track = str(attributes["track_id"]) if "track_id" in attributes else None
        regions = _regions(annotation, float(attributes.get("rotation", 0)))
        yield Shape(frame, label, regions, int(attributes.get("z_order", 0)), track)


def _regions(annotation: dict[str, Any], rotation: float) -> Sequence[Polygon | RunLengths]:
    """CVAT states a rotated box as the upright one, with its `rotation` among the attributes."""
    segmentation = annotation.get("segmentation")
    if isinstance(segmentation, dict):
        counts, (height, width) = segmentation["counts"], segmentation["size"]
        runs = np.array(_decompress(counts) if isinstance(counts, str) else counts, np.int32)
        return [RunLengths(runs, 0, 0, width, height, by_column=True)]
    if not segmentation:
        corner, size = np.array(annotation["bbox"], float).reshape(2, 2)
        return [Polygon.box(corner, size, rotation)]
    return [Polygon(np.array(flat, float).reshape(-1, 2)) for flat in segmentation if flat]


def _decompress(text: str) -> list[int]:
    """Signed numbers in groups of five bits. From the fourth on, each is a difference from two runs back."""
    runs: list[int] = []
    value = shift = 0
    for code in (ord(character) - 48 for character in text):
        value |= (code & 0x1F) << shift
        shift += 5
        if not code & 0x20:
            value -= 1 << shift if code & 0x10 else 0
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs
