"""The XML of "CVAT for images 1.1" and "CVAT for video 1.1"."""

from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element, ParseError, fromstring

import numpy as np

from evseg.core.errors import InputError
from evseg.formats.annotations.export import Annotations, ExportFile, Frames
from evseg.formats.annotations.shapes import Polygon, RunLengths, Shape, paint

_AREAS = ("mask", "polygon", "polyline", "box", "ellipse")
_SIDES = ("width", "height")
_BY_NAME = 'Export the task as "CVAT for images", which names each frame.'


def read_cvat_xml(files: Sequence[ExportFile], frames: Frames, objects: bool) -> Annotations:
    labels, shapes, numbered = [], [], []
    try:
        for file in files:
            root = fromstring(file.read())
            labels += [name.text for name in root.findall("meta//labels/label/name") if name.text]
            shapes += [*_image_shapes(root, file, frames), *_track_shapes(root, file, frames)]
            if root.find("track") is not None:
                numbered += [*root.findall("meta//task"), *root.findall("meta/job")]
                if len(root.findall("meta//task")) > 1:
                    raise InputError(f"{file} numbers the frames of several tasks as one. {_BY_NAME}")
        _require_same_numbering(numbered, frames, file)
    except (ParseError, ValueError, OverflowError, KeyError) as error:
        problem = f"a shape has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{file} is not a whole CVAT export: {problem}. Export it again.") from None
    return paint(shapes, labels, frames.size, files[0], objects)


def _require_same_numbering(tasks: Sequence[Element], frames: Frames, file: ExportFile) -> None:
    """Tracks give only a frame's position among those uploaded, so these must be all of ours, in order."""
    extents = [extent for task in tasks if (extent := _extent(task))]
    last, step = max(extents, default=(frames.count - 1, 1))
    if not last < frames.count <= last + step:
        raise InputError(
            f"{file}: the task's size is {last + 1} frames, but there are {frames.count}, so its frame "
            f"numbers may mean other frames. {_BY_NAME}"
        )
    if any(task.findtext("mode") == "annotation" for task in tasks) and not frames.sort_as_text:
        raise InputError(
            f"{file} gives frames by position, and CVAT may have sorted their names as text, with 10 before "
            f"2. {_BY_NAME}"
        )


def _extent(task: Element) -> tuple[int, int] | None:
    """The number of a task's or job's last frame, and the step between its frames."""
    step = int(task.findtext("frame_filter", "").partition("step=")[2] or 1)
    if stop := task.findtext("stop_frame"):
        return int(stop), step
    return ((int(size) - 1) * step, step) if (size := task.findtext("size")) else None


def _image_shapes(root: Element, file: ExportFile, frames: Frames) -> Iterator[Shape]:
    for image in root.findall("image"):
        name = image.attrib["name"]
        for element in image:
            if element.tag in _AREAS:
                frames.require_size(f"{file}: {name}", (int(image.attrib[side]) for side in _SIDES))
                z_order = int(element.get("z_order", 0))
                yield Shape(frames.frame_of(name, file), element.attrib["label"], [_region(element)], z_order)


def _track_shapes(root: Element, file: ExportFile, frames: Frames) -> Iterator[Shape]:
    if (video := root.find("meta//original_size")) is not None:
        frames.require_size(file, (int(video.findtext(side, "")) for side in _SIDES))
    for track in root.findall("track"):
        visible = [element for element in track if element.tag in _AREAS and element.get("outside") != "1"]
        # CVAT writes each plain shape as a track of one frame, whose id tells nothing about the object.
        track_id = track.attrib["id"] if len(visible) > 1 else None
        for element in visible:
            if not 0 <= (frame := int(element.attrib["frame"])) < frames.count:
                raise InputError(
                    f"{file} annotates frame {frame}, but there are {frames.count}. Use its own export."
                )
            z_order = int(element.get("z_order", 0))
            yield Shape(frame, track.attrib["label"], [_region(element)], z_order, track_id)


def _region(element: Element) -> Polygon | RunLengths:
    """A polyline is closed: ESD's outlines were drawn with that tool."""

    def numbers(*keys: str) -> np.ndarray:
        return np.array([element.attrib[key] for key in keys], float)

    if element.tag == "mask":
        left, top, width, height = map(int, numbers("left", "top", "width", "height"))
        return RunLengths(np.array(element.attrib["rle"].split(","), np.int32), left, top, width, height)
    if element.tag in ("polygon", "polyline"):
        return Polygon(np.array([point.split(",") for point in element.attrib["points"].split(";")], float))
    rotation = float(element.get("rotation", 0))
    if element.tag == "box":
        return Polygon.box(numbers("xtl", "ytl"), numbers("xbr", "ybr") - numbers("xtl", "ytl"), rotation)
    turn = np.linspace(0, 2 * np.pi, 128, endpoint=False)
    return Polygon.rotated(
        numbers("cx", "cy"), numbers("rx", "ry") * np.c_[np.cos(turn), np.sin(turn)], rotation
    )
