"""The XML of "CVAT for images 1.1" and "CVAT for video 1.1"."""

from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element, ParseError, fromstring

import numpy as np

from evseg.core.errors import InputError
from evseg.formats.annotations.export import Annotations, ExportFile, FrameNames
from evseg.formats.annotations.shapes import Polygon, RunLengths, Shape, paint
from evseg.formats.capture.frames import require_size

_AREAS = ("mask", "polygon", "polyline", "box", "ellipse")
_SIDES = ("width", "height")


def read_cvat_xml(files: Sequence[ExportFile], names: FrameNames, size: tuple[int, int]) -> Annotations:
    labels, shapes = [], []
    for file in files:
        try:
            root = fromstring(file.read())
            labels += [name.text for name in root.findall("meta//labels/label/name") if name.text]
            shapes += [*_image_shapes(root, file, names, size), *_track_shapes(root, file, names, size)]
        except (ParseError, ValueError, OverflowError, KeyError) as error:
            problem = f"a shape has no {error}" if isinstance(error, KeyError) else error
            raise InputError(f"{file} is not a whole CVAT export: {problem}. Export it again.") from None
    return paint(shapes, labels, size, files[0])


def _image_shapes(
    root: Element, file: ExportFile, names: FrameNames, size: tuple[int, int]
) -> Iterator[Shape]:
    for image in root.findall("image"):
        name = image.attrib["name"]
        for element in image:
            if element.tag in _AREAS:
                require_size(f"{file}: {name}", tuple(int(image.attrib[side]) for side in _SIDES), size)
                z_order = int(element.get("z_order", 0))
                yield Shape(names.frame_of(name, file), element.attrib["label"], _region(element), z_order)


def _track_shapes(
    root: Element, file: ExportFile, names: FrameNames, size: tuple[int, int]
) -> Iterator[Shape]:
    if (video := root.find("meta//original_size")) is not None:
        require_size(file, tuple(int(video.findtext(side, "")) for side in _SIDES), size)
    for track in root.findall("track"):
        for element in track:
            if element.tag not in _AREAS or element.get("outside") == "1":
                continue
            if not 0 <= (frame := int(element.attrib["frame"])) < names.count:
                raise InputError(
                    f"{file} annotates frame {frame}, but rgb/ has {names.count}. Use its own export."
                )
            z_order = int(element.get("z_order", 0))
            yield Shape(frame, track.attrib["label"], _region(element), z_order, track.attrib["id"])


def _region(element: Element) -> Polygon | RunLengths:
    """A polyline is closed: ESD's outlines were drawn with that tool."""

    def numbers(*keys: str) -> np.ndarray:
        return np.array([element.attrib[key] for key in keys], float)

    if element.tag == "mask":
        left, top, width, height = map(int, numbers("left", "top", "width", "height"))
        return RunLengths(np.array(element.attrib["rle"].split(","), np.int32), left, top, width, height)
    if element.tag in ("polygon", "polyline"):
        return Polygon(np.array([point.split(",") for point in element.attrib["points"].split(";")], float))
    if element.tag == "box":
        low, high = numbers("xtl", "ytl"), numbers("xbr", "ybr")
        centre, outline = (low + high) / 2, (high - low) / 2 * [(-1, -1), (1, -1), (1, 1), (-1, 1)]
    else:
        turn = np.linspace(0, 2 * np.pi, 128, endpoint=False)
        centre, outline = numbers("cx", "cy"), numbers("rx", "ry") * np.c_[np.cos(turn), np.sin(turn)]
    angle = np.radians(float(element.get("rotation", 0)))  # clockwise on the screen
    return Polygon(centre + outline @ [(np.cos(angle), np.sin(angle)), (-np.sin(angle), np.cos(angle))])
