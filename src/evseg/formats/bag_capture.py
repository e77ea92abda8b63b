"""From a ROS bag to a capture folder that is ready to annotate."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from evseg.core.errors import InputError, InputWarning
from evseg.core.output import new_folder
from evseg.core.progress import progress_bar
from evseg.core.recording import Recording
from evseg.core.threads import write_behind
from evseg.formats.bag_rig import BagGeometry, stamp_us
from evseg.formats.bag_topics import Topics, choose_topics, namespace
from evseg.formats.calibration import RigCamera, read_calibration, with_size
from evseg.formats.capture import events_overlap
from evseg.formats.capture_images import require_size
from evseg.formats.capture_writer import PRODUCTS, CaptureWriter
from evseg.formats.open import open_recording
from evseg.formats.ros_images import decode_colour, decode_depth
from evseg.formats.rosbag import Bag, open_bag, sensor_clock_offset

PAIRING_US = 17_000
"""How far apart a colour and a depth image of one frame may be stamped: half a frame at 30 Hz."""


def bag_to_capture(
    bag: str | Path,
    out: str | Path,
    *,
    calibration: str | Path | None = None,
    clock_offset_us: int = 0,
    colour_topic: str | None = None,
    depth_topic: str | None = None,
    pose_topic: str | None = None,
    event_topics: Sequence[str] = (),
    overwrite: bool = False,
    progress: bool = False,
) -> None:
    """`clock_offset_us` is added to the events' times. Masks already in `out` are never replaced."""
    source, out = open_bag(Path(bag)), Path(out)
    topics = choose_topics(source, colour_topic, depth_topic, pose_topic, event_topics)
    geometry = BagGeometry(source, topics)
    geometry.require_aligned_depth()
    recordings = {topic: open_recording(source.path, topic=topic) for topic in topics.events}
    rig = _rig(source, topics, geometry, recordings, calibration)
    recordings = recordings if event_topics else _in_order_of(rig[1:], recordings)
    rig[1:] = [
        with_size(member, f"{source.path}: {topic}", recording.width, recording.height)
        for member, (topic, recording) in zip(rig[1:], recordings.items(), strict=True)
    ]
    products = [name for name in PRODUCTS if name != "masks"]
    with new_folder(out, products, overwrite) as folder, CaptureWriter(folder, rig) as writer:
        span = _write_frames(source, topics, writer, (rig[0].camera.width, rig[0].camera.height), progress)
        for t, pose in geometry.poses(topics.pose) if topics.pose else ():
            writer.add_pose(t, pose)
        for member, (topic, recording) in zip(rig[1:], recordings.items(), strict=True):
            offset = _clock_offset(recording, topic, span, clock_offset_us)
            for events in recording:
                writer.add_events(member.name, replace(events, t=events.t + offset))
    (out / "masks").mkdir(exist_ok=True)
    if not all(member.is_calibrated for member in rig):
        _warn(f"{bag} has no full calibration of an event camera. Fill in each .nan in {out}/camchain.yaml.")


def _rig(
    bag: Bag,
    topics: Topics,
    geometry: BagGeometry,
    recordings: dict[str, Recording],
    calibration: str | Path | None,
) -> list[RigCamera]:
    rig = geometry.rig(recordings) if calibration is None else read_calibration([Path(calibration)])
    if len(rig) - 1 != len(recordings):
        raise InputError(
            f"{calibration} has {len(rig) - 1} event camera(s), but the bag has {', '.join(recordings)}. "
            "Name each camera's topic with --topic, in the calibration's order."
        )
    height, width, _ = _decoded(bag, topics.colour, decode_colour, next(bag.messages(topics.colour))[2]).shape
    return [with_size(rig[0], f"{bag.path}: {topics.colour}", width, height), *rig[1:]]


def _in_order_of(cameras: list[RigCamera], recordings: dict[str, Recording]) -> dict[str, Recording]:
    """Follows Kalibr's `rostopic`s, if they tell the event topics apart."""
    by_namespace = {namespace(topic): topic for topic in recordings}
    topics = [by_namespace.get(namespace(camera.topic), "") for camera in cameras]
    return {topic: recordings[topic] for topic in topics} if set(topics) == set(recordings) else recordings


def _write_frames(
    bag: Bag, topics: Topics, writer: CaptureWriter, size: tuple[int, int], progress: bool
) -> tuple[int, int]:
    """Returns the times of the first and the last frame."""
    times: list[int] = []
    skipped = 0
    with (
        progress_bar("Frames", None, progress) as update,
        write_behind(lambda f: writer.add_frame(*f)) as write,
    ):
        for t, colour, depth in _paired(bag, topics):
            if depth is None or (times and t <= times[-1]):
                skipped += 1
                continue
            colour = _decoded(bag, topics.colour, decode_colour, colour)
            depth = _decoded(bag, topics.depth, decode_depth, depth)
            require_size(f"{bag.path}: {topics.colour}", colour.shape[1::-1], size)
            require_size(
                f"{bag.path}: {topics.depth}, which must be aligned to colour,", depth.shape[::-1], size
            )
            write((t, colour, depth))
            times.append(t)
            update(advance=1, description=f"Frame {len(times)}")
    if not times:
        raise InputError(
            f"{bag.path}: no image of {topics.depth} has the time of one of {topics.colour}. Sync them."
        )
    if skipped:
        _warn(f"{bag.path}: left out {skipped} colour image(s) that had no depth image, or a repeated time.")
    return times[0], times[-1]


def _paired(bag: Bag, topics: Topics) -> Iterator[tuple[int, Any, Any]]:
    """Each colour message's time, the message, and the nearest depth message if it is near enough."""
    depths = ((stamp_us(message, recorded), message) for _, recorded, message in bag.messages(topics.depth))
    nearest, following = next(depths), next(depths, None)
    for _, recorded, colour in bag.messages(topics.colour):
        t = stamp_us(colour, recorded)
        while following and (following[0] <= t or following[0] - t < t - nearest[0]):
            nearest, following = following, next(depths, None)
        yield t, colour, nearest[1] if abs(nearest[0] - t) <= PAIRING_US else None


def _decoded(bag: Bag, topic: str, decode: Callable[[Any], np.ndarray], message: Any) -> np.ndarray:
    try:
        return decode(message)
    except ValueError as error:
        raise InputError(f"{bag.path}: cannot read {topic}: {error}. Choose another topic.") from None


def _clock_offset(recording: Recording, topic: str, frames: tuple[int, int], given: int) -> int:
    """The given offset or, for events on the sensor's own clock, the one that their packets' stamps imply."""
    start, end = frames
    if events_overlap(recording, start - given, end - given):
        return given
    implied = 0 if given else sensor_clock_offset(recording.path, topic)
    if implied and events_overlap(recording, start - implied, end - implied):
        _warn(f"{recording.path}: added {implied / 1e6:.6f} s to {topic}, to reach its packets' stamps.")
        return implied
    if (first := next(iter(recording), None)) is None:
        raise InputError(
            f"{recording.path} has no events on {topic}. Record it again with the camera running."
        )
    raise InputError(
        f"{recording.path}: the clocks of {topic} and the frames do not overlap. If both started together, "
        f"pass --clock-offset {(start - int(first.t[0])) / 1e6:.6f}, the seconds to add to the events' times."
    )


def _warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=3)
