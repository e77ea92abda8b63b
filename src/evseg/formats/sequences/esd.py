"""ESD as published. A recording is one event camera: events/left.mat or right.mat, with its neighbours."""

import re
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from isal import isal_zlib

from evseg.core.errors import InputError
from evseg.core.events import UNKNOWN, Events
from evseg.core.geometry.cameras import Camera, in_image, project
from evseg.core.recording import Recording, Timeline
from evseg.core.streams import MemoryTable
from evseg.formats.annotations.colours import ESD_1_COLOURS
from evseg.formats.images.files import LazyImages, read_image
from evseg.formats.images.numbered import image_files
from evseg.formats.sequences.layout import Download
from evseg.formats.source import Hints
from evseg.formats.tables.columns import Conventions
from evseg.formats.tables.matlab import load_variables, variable_names

SIDES = ("left", "right")
EVENTS, FRAME_TIMES = "event_labeled", "intel_color_ts"
SENSOR_SIZE = "sensor_size"
"""Our own addition, for sensors other than the DAVIS346."""
FRAMES_FILE, MASKS_FILE = "events_frame.mat", "mask_events_frame.mat"
OBJECTS = 10
HELD_OUT, SEED = 0.2, 0

_PART = re.compile(r"esd[-_ ]?([12])(?!\d)", re.IGNORECASE)
_DAVIS346 = (346, 260)
_CAMERAS = {  # From the authors' labelling script.
    "left": Camera(
        *_DAVIS346, 349.608, 349.947, 179.961, 125.955, (-0.34002, -0.00417, 4e-5, -4.1e-4, 0.54348)
    ),
    "right": Camera(
        *_DAVIS346, 344.432, 344.632, 161.914, 124.929, (-0.36338, 0.30069, -4.1e-4, -0.00138, -0.39233)
    ),
}
_NANOSECONDS = Conventions(time_unit="ns")

Images = dict[int, np.ndarray]
"""By frame number."""


def find(root: Path, class_count: int | None) -> Download | None:
    """ESD-1's known objects for training and testing, and ESD-2's unknown ones. Sequences stay whole."""
    patterns = (f"{'[!.]*/' * depth}events/{side}.mat" for depth in range(4) for side in SIDES)
    if not (files := sorted(file for pattern in patterns for file in root.glob(pattern))):
        return None
    sequences = {file.parent.parent for file in files}
    unknown = set(filter(_has_unknown_objects, sequences))
    test = _held_out(sequences - unknown)
    parts = {"train": sequences - unknown - test, "test": test, "unknown": unknown}
    splits = {name: [file for file in files if file.parent.parent in part] for name, part in parts.items()}
    classes = dict(zip(class_names(), ESD_1_COLOURS, strict=True))
    return Download(classes, splits, _open_published, divided=len(sequences) > 1 or bool(unknown))


def _held_out(sequences: set[Path]) -> set[Path]:
    """A fifth of the sequences, drawn by a seeded hash of their names, which no library version changes."""
    drawn = sorted(sequences, key=lambda one: (sha256(f"{SEED} {one.name}".encode()).digest(), one))
    return set(drawn[: max(round(HELD_OUT * len(drawn)), 1) if len(drawn) > 1 else 0])


def _has_unknown_objects(sequence: Path) -> bool:
    """By the folder above, or by the one above that if the sequences were grouped."""
    parts = (_PART.match(folder.name) for folder in sequence.absolute().parents[:2])
    return next((part[1] == "2" for part in parts if part), False)


def _open_published(path: Path) -> Recording:
    recording = read(path)
    if (highest := len(recording.classes) - 1) > OBJECTS:
        raise InputError(
            f"{path} has the label {highest}, but ESD's go up to {OBJECTS}. Use the recordings that "
            "`evseg label` writes, which take any ids."
        )
    return recording


def colour_frames(recording: Recording) -> LazyImages:
    """The RGB-D camera's own images of a recording's sequence. The paper's statistics are of these."""
    return LazyImages(image_files(recording.path.parent.parent.glob("RGB/images/*")), read_image)


def is_sequence(path: Path) -> bool:
    return path.suffix.lower() == ".mat" and path.is_file() and EVENTS in variable_names(path)


def read(path: Path, hints: Hints | None = None) -> Recording:
    variables = load_variables(path, (EVENTS, FRAME_TIMES, SENSOR_SIZE))
    if EVENTS not in variables:
        raise InputError(f"{path} has no variable {EVENTS}, as ESD's files do. Download it again.")
    events = _events(path, variables[EVENTS])
    width, height = map(int, np.ravel(variables.get(SENSOR_SIZE, _DAVIS346)))
    table, size = MemoryTable(events), (height, width)
    inferred = ["It has ESD's layout: times in nanoseconds and depth in millimetres."]
    times, frames = _frame_times(path, variables, events), _images(path, FRAMES_FILE)
    masks = _images(path, MASKS_FILE) if times else {}  # An input's time may be estimated, but not a label's.
    if not times and {image.shape[:2] for image in frames.values()} == {size}:
        times = _even_times(frames, events)
        inferred.append("It states no frame times, so frames are spread evenly and masks are not used.")
    # Only the published files lack the sensor's size. Their images were projected as if there were no lens.
    camera = None if SENSOR_SIZE in variables else _CAMERAS.get(path.stem.lower())
    if camera and (masks or frames):
        masks, frames = _distorted(masks, camera, UNKNOWN), _distorted(frames, camera, 0)
        inferred.append("Its masks and frames ignore the lens, so they are warped onto the raw events.")
    unread = [name for name in variable_names(path) if name in ("intel_color", "intel_depth")]
    unread += [MASKS_FILE] if not masks and path.with_name(MASKS_FILE).exists() else []
    assert events.label is not None
    highest = int(events.label.max(where=events.label != UNKNOWN, initial=OBJECTS))
    return Recording(
        path,
        width,
        height,
        table,
        "ESD",
        class_names(highest),
        masks=_timeline(path.with_name(MASKS_FILE), masks, times, size),
        frames=_timeline(path.with_name(FRAMES_FILE), frames, times, size),
        camera=camera,
        conditions=parse_conditions(path.absolute().parent.parent.name),
        inferred=tuple(inferred),
        unread=tuple(unread),
    )


def class_names(objects: int = OBJECTS) -> tuple[str, ...]:
    return ("background", *(f"object {number}" for number in range(1, objects + 1)))


def parse_conditions(name: str) -> dict[str, Any]:
    """What a name such as 10_obj_015speed_linear_goodlight_082height states."""
    name, conditions = name.lower(), dict[str, Any]()
    if "linear" in name or "rota" in name:
        rotating = "general" if "linear" in name else "rotary"
        conditions["trajectory"] = rotating if "rota" in name else "linear"
    for quantity in ("speed", "height"):
        if match := re.search(rf"(\d+(?:\.\d+)?)_?{quantity}", name):
            conditions[quantity] = float(re.sub(r"^0(?=\d+$)", "0.", match[1]))
    if match := re.search(r"(good|normal|low)_?light", name):
        conditions["light"] = "low" if match[1] == "low" else "normal"
    if match := re.search(r"(\d+)_?obj", name):
        conditions["objects"] = int(match[1])
        conditions["occlusion"] = int(match[1]) > 2
    return conditions


def _events(path: Path, table: np.ndarray) -> Events:
    """The columns are x, y, polarity, time, depth and label."""
    table = table if table.size else np.empty((0, 6))
    if table.ndim != 2 or 6 not in table.shape or table.dtype.kind not in "fiu":
        raise InputError(f"{path}: {EVENTS} is {table.shape}, not N×6 numbers. Download it again.")
    x, y, p, t, depth, label = table.T if table.shape[1] == 6 else table
    depth = np.nan_to_num(depth, posinf=0).clip(0) / 1000
    events = _NANOSECONDS.events(path, {"x": x, "y": y, "t": t, "p": p, "label": label, "depth": depth})
    if len(events) > 1 and 0 < np.ptp(t) < 1000:
        raise InputError(f"{path}: all its events lie within 1 µs. Give times in nanoseconds, as ESD does.")
    return events[np.argsort(events.t, kind="stable")] if (np.diff(events.t) < 0).any() else events


def _frame_times(path: Path, variables: dict[str, np.ndarray], events: Events) -> dict[int, int]:
    """By frame number. Without the camera's stamps, a frame's time is that of the first of its events."""
    if FRAME_TIMES in variables:
        times = _NANOSECONDS.microseconds(path, variables[FRAME_TIMES].ravel())
        if len(times) and (times[-1] < events.t[0] - 10**6 or times[0] > events.t[-1] + 10**6):
            raise InputError(
                f"{path}: {FRAME_TIMES} and the events do not overlap. Give both in nanoseconds."
            )
        return dict(enumerate(times.tolist()))
    cells = load_variables(path, ["events_cell"]).get("events_cell", np.empty(0)).ravel()
    return {frame: int(_events(path, cell).t[0]) for frame, cell in enumerate(cells) if cell.size}


def _even_times(frames: Images, events: Events) -> dict[int, int]:
    """The camera runs at a constant rate, and the events are those of the frames that were kept."""
    numbers = range(min(frames), max(frames) + 1)
    start, span = int(events.t[0]), int(events.t[-1] - events.t[0])
    return {frame: start + span * i // len(numbers) for i, frame in enumerate(numbers)}


def _images(recording: Path, name: str) -> Images:
    """This side's, from the file `name`. The cells of frames that the authors cropped away are empty."""
    path, side = recording.with_name(name), recording.stem.lower()
    if not (side in SIDES and path.is_file()):
        return {}
    names = [variable for variable in variable_names(path) if side in variable.lower()]
    stack = max(load_variables(path, names).values(), key=lambda value: value.dtype == object, default=None)
    if stack is None:
        return {}
    cells = stack.ravel() if stack.dtype == object else np.moveaxis(np.atleast_3d(stack), -1, 0)
    return {frame: cell for frame, cell in enumerate(cells) if cell.size}


def _distorted(images: Images, camera: Camera, unseen: int) -> Images:
    """Pinhole images as the lens shows them. The lens sees more at the borders, which become `unseen`."""
    x, y, inside = _undistorted_pixels(camera)

    def warp(image: np.ndarray) -> np.ndarray:
        warped = np.nan_to_num(image[y, x]).clip(0, 255).astype(np.uint8)
        warped[~inside] = unseen
        return warped

    return {frame: warp(image) if image.shape[:2] == x.shape else image for frame, image in images.items()}


@cache
def _undistorted_pixels(camera: Camera) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each raw pixel's x and y in the pinhole image, and whether it lies in that image."""
    import cv2

    rays = np.dstack([camera.rays(), np.ones((camera.height, camera.width))])
    pixels, zero = np.rint(project(camera, rays)).astype(int), np.zeros(3)
    # In the corners the lens's polynomial folds back, and no ray leads to the pixel.
    again, _ = cv2.projectPoints(rays.reshape(-1, 3), zero, zero, camera.matrix, np.array(camera.distortion))
    error = again.reshape(pixels.shape) - np.indices(pixels.shape[:2])[::-1].transpose(1, 2, 0)
    inside = in_image(camera, pixels) & (np.abs(error) < 0.5).all(axis=2)
    return pixels[..., 0] * inside, pixels[..., 1] * inside, inside


def _timeline(path: Path, images: Images, times: dict[int, int], size: tuple[int, int]) -> Timeline | None:
    if not (frames := [frame for frame in images if frame in times]):
        return None
    shape, packed = (*size, *images[frames[0]].shape[2:]), []
    for image in (images[frame] for frame in frames):
        if image.shape != shape:
            raise InputError(f"{path} holds an image of shape {image.shape}, not {shape}. Download it again.")
        packed.append(isal_zlib.compress(np.nan_to_num(image).clip(0, 255).astype(np.uint8).tobytes(), 1))
    return Timeline(np.array([times[frame] for frame in frames]), LazyImages(packed, partial(_unpack, shape)))


def _unpack(shape: tuple[int, ...], packed: bytes) -> np.ndarray:
    """A v5 file has no random access, so its images are held in memory, compressed."""
    return np.frombuffer(bytearray(isal_zlib.decompress(packed)), np.uint8).reshape(shape)
