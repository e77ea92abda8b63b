"""The capture folder: calibration, RGB-D frames, masks, poses and each event camera's recording."""

from functools import partial
from pathlib import Path

import numpy as np

from evseg.core.capture import Capture, EventCamera
from evseg.core.errors import InputError
from evseg.core.recording import Recording
from evseg.formats.annotations import read_annotations
from evseg.formats.capture.calibration import RigCamera, find_calibration, read_calibration, with_size
from evseg.formats.capture.frames import read_colour, read_depth, require_millimetres
from evseg.formats.capture.times import describe_span, read_poses, read_timestamps
from evseg.formats.images.files import LazyImages, read_image
from evseg.formats.images.numbered import image_files
from evseg.formats.open import open_recording, open_source
from evseg.formats.source import Hints
from evseg.formats.validation.clocks import refuse_shifted_times

_CLOCK_SLACK_US = 50_000
_FITTED_OFFSET_US = 1_000_000  # `label` finds an offset of this much by itself.


def is_capture(path: Path) -> bool:
    return (path / "rgb").is_dir() and (path / "depth").is_dir()


def open_capture(path: str | Path, *, need_masks: bool = True) -> Capture:
    """Checks that the parts of a capture fit together. Images and events are read when they are used."""
    path = Path(path)
    colour_rig, *event_rig = _read_rig(path)
    t = read_timestamps(path / "timestamps.txt")
    colour_files, depth_files = (_frame_files(path / name, len(t)) for name in ("rgb", "depth"))

    height, width, _ = read_image(colour_files[0]).shape
    camera, size = with_size(colour_rig, colour_files[0], width, height).camera, (width, height)
    require_millimetres(depth_files, size)
    annotations = read_annotations(path, colour_files, size)
    if need_masks and not annotations.frames:
        raise InputError(
            f"{path} has no masks. Annotate at least one frame of rgb/, and put the PNGs or CVAT's export "
            "in masks/."
        )
    poses = path / "poses.txt"
    return Capture(
        path,
        camera,
        t,
        LazyImages(colour_files, partial(read_colour, size=size)),
        LazyImages(depth_files, partial(read_depth, size=size)),
        annotations.masks,
        annotations.frames,
        _open_event_cameras(path / "events", event_rig, t),
        read_poses(poses, t) if poses.exists() else None,
        annotations.classes,
    )


def events_overlap(recording: Recording, start: int, end: int) -> bool:
    return next(recording.events.chunks(start - _CLOCK_SLACK_US, end + _CLOCK_SLACK_US), None) is not None


def _require_overlap(recording: Recording, frame_times: np.ndarray) -> None:
    start, end = int(frame_times[0]), int(frame_times[-1])
    overlap = events_overlap(recording, start, end)
    if not overlap or recording.format.startswith("Prophesee EVT"):
        refuse_shifted_times(recording, frame_times, "the frames", _FITTED_OFFSET_US)
    if overlap:
        return
    first = next(iter(recording), None)
    if first is None:
        raise InputError(f"{recording.path} holds no events. Record it again.")
    raise InputError(
        f"{recording.path}: the clocks do not overlap. The events start at {first.t[0] / 1e6:.3f} s; none "
        f"falls within the frames' {describe_span(start, end)}. Put both on one clock."
    )


def _read_rig(path: Path) -> list[RigCamera]:
    if not path.is_dir():
        raise InputError(
            f"{path} is not a folder. Give a capture folder; `evseg convert` makes one from a bag."
        )
    calibration = find_calibration(path)
    missing = [name for name in ("timestamps.txt", "rgb/", "depth/", "events/") if not (path / name).exists()]
    if not calibration:
        missing.insert(0, "camchain.yaml (or an OpenCV calibration)")
    if missing:
        raise InputError(f"{path} is not a whole capture. Add {', '.join(missing)}.")
    if len(rig := read_calibration(calibration)) == 1:
        raise InputError(
            f"{calibration[0]} describes one camera. Add each event camera, with its extrinsics."
        )
    return rig


def _frame_files(folder: Path, count: int) -> tuple[Path, ...]:
    files = image_files(folder.iterdir())
    if len(files) != count:
        raise InputError(
            f"{folder} has {len(files)} images, but timestamps.txt has {count} times. "
            "Each frame needs a time, a colour image and a depth image."
        )
    return files


def _open_event_cameras(folder: Path, rig: list[RigCamera], t: np.ndarray) -> tuple[EventCamera, ...]:
    """Every camera that has a recording. The calibration may describe more."""
    members = {member.name: member for member in rig}
    files: dict[str, Path] = {}
    for file in sorted(folder.glob("[cC][aA][mM][0-9]*")):
        name = file.name.partition(".")[0].lower()
        if file.suffix in (".bias", ".tmp_index"):  # Prophesee's tools leave these beside a recording
            continue
        if name not in members:
            raise InputError(
                f"{file}: the calibration's event cameras are {', '.join(members)}. Rename or add it."
            )
        if files.setdefault(name, file) != file:
            raise InputError(f"{folder} has both {files[name].name} and {file.name}. Keep one.")
    if not files:
        raise InputError(
            f"{folder} has no recording. Name each after its camera, such as cam1.h5 or cam1.raw."
        )
    return tuple(
        _open_event_camera(files[name], member, t) for name, member in members.items() if name in files
    )


def _open_event_camera(file: Path, member: RigCamera, frame_times: np.ndarray) -> EventCamera:
    calibrated = (member.camera.width, member.camera.height)
    try:
        recording = open_recording(file, size=calibrated if all(calibrated) else None)
    except InputError:
        stated = open_source(file, Hints()).recording
        if stated.width:  # If the sizes are the cause, the error should name the calibration.
            with_size(member, file, stated.width, stated.height)
        raise
    member = with_size(member, file, recording.width, recording.height)
    _require_overlap(recording, frame_times)
    return EventCamera(member.name, member.camera, member.from_colour, recording)
