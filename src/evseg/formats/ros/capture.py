"""From a ROS bag to a capture folder that is ready to annotate."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from operator import call
from pathlib import Path
from typing import Any

import numpy as np

from evseg.core.errors import InputError, warn
from evseg.core.recording import Recording
from evseg.core.runtime.output import new_folder
from evseg.core.runtime.progress import progress_bar
from evseg.core.runtime.threads import write_behind
from evseg.formats.capture.calibration import RigCamera, read_calibration, with_size
from evseg.formats.capture.folder import events_overlap
from evseg.formats.capture.frames import require_size
from evseg.formats.capture.writer import PRODUCTS, CaptureWriter
from evseg.formats.open import open_recording
from evseg.formats.ros.bag import Bag, open_bag, sensor_clock_offset
from evseg.formats.ros.images import decode_colour, decode_depth
from evseg.formats.ros.matching import match_cameras
from evseg.formats.ros.rig import BagGeometry, stamp_us
from evseg.formats.ros.topics import Topics, choose_topics

Size = tuple[int, int]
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
    recordings = {topic: open_recording(source.path, topic=topic) for topic in topics.events}
    _, _, first = next(source.messages(topics.colour))
    sizes = {topics.colour: _decoded(source, topics.colour, decode_colour, first).shape[1::-1]}
    sizes |= {topic: (recording.width, recording.height) for topic, recording in recordings.items()}
    geometry = BagGeometry(source, topics, sizes)
    rig, cameras = _find_rig(geometry, topics, sizes, Path(calibration) if calibration else None)
    products = [name for name in PRODUCTS if name != "masks"]
    output = new_folder(out, products, overwrite, verb="convert", inputs=[bag, calibration])
    with output as folder, CaptureWriter(folder, rig) as writer:
        span = _write_frames(source, topics, writer, sizes[topics.colour], progress)
        for t, pose in geometry.poses(topics.pose) if topics.pose else ():
            writer.add_pose(t, pose)
        for topic, recording in recordings.items():
            offset = _clock_offset(recording, topic, span, clock_offset_us)
            for events in recording:
                writer.add_events(cameras[topic].name, replace(events, t=events.t + offset))
    (out / "masks").mkdir(exist_ok=True)
    if masks := [topic for topic in sorted(source.topics) if re.search("mask|segm|label", topic)]:
        warn(f"{out} lacks {', '.join(masks)} of {bag}. To use them as masks, save them as PNGs in masks/.")
    if not all(member.is_calibrated for member in rig):
        warn(
            f"{bag} has no full calibration. Fill in each .nan in {out}/camchain.yaml, or use --calibration."
        )


def _find_rig(
    geometry: BagGeometry, topics: Topics, sizes: dict[str, Size], calibration: Path | None
) -> tuple[list[RigCamera], dict[str, RigCamera]]:
    """The whole rig, and the camera of each topic. The bag states whatever the calibration does not."""
    given = read_calibration([calibration]) if calibration else []
    if calibration and len(given) > 1:
        rig, cameras = match_cameras(calibration, given, topics, sizes)
        sized = {member: with_size(member, topic, *sizes[topic]) for topic, member in cameras.items()}
        return [sized.get(member, member) for member in rig], cameras
    cameras = {topic: geometry.event_camera(f"cam{n}", topic) for n, topic in enumerate(topics.events, 1)}
    if given and given[0].has_event_topic:
        if len(cameras) > 1:
            raise InputError(f"{calibration} describes one event camera. Choose its topic with --topic.")
        (topic,) = cameras
        cameras[topic] = replace(cameras[topic], camera=with_size(given.pop(), topic, *sizes[topic]).camera)
    colour = with_size(given[0], topics.colour, *sizes[topics.colour]) if given else geometry.colour_camera()
    return [colour, *cameras.values()], cameras


def _write_frames(
    bag: Bag, topics: Topics, writer: CaptureWriter, size: Size, progress: bool
) -> tuple[int, int]:
    """Returns the times of the first and the last frame."""
    times: list[int] = []
    skipped = 0
    with progress_bar("Frames", None, progress) as update, write_behind(call) as later:
        for t, colour, depth in _paired(bag, topics):
            if depth is None or (times and t <= times[-1]):
                skipped += 1
                continue
            colour = _decoded(bag, topics.colour, decode_colour, colour)
            depth = _decoded(bag, topics.depth, decode_depth, depth)
            require_size(f"{bag.path}: {topics.colour}", colour.shape[1::-1], size)
            require_size(f"{bag.path}: {topics.depth}, to be aligned to colour,", depth.shape[::-1], size)
            later(partial(writer.add_frame, t, colour, depth))
            times.append(t)
            update(advance=1, description=f"Frame {len(times)}")
    if not times:
        raise InputError(
            f"{bag.path}: no image of {topics.depth} has the time of one of {topics.colour}. Sync them."
        )
    if skipped:
        warn(f"{bag.path}: left out {skipped} colour image(s) that had no depth image, or a repeated time.")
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
    except InputError as error:
        raise InputError(f"{bag.path}: in {topic}, {error}") from None
    except ValueError as error:
        raise InputError(f"{bag.path}: cannot read {topic}: {error}. Choose another topic.") from None


def _clock_offset(recording: Recording, topic: str, frames: tuple[int, int], given: int) -> int:
    """The given offset or, for events on the sensor's own clock, the one that their packets' stamps imply."""
    start, end = frames
    if events_overlap(recording, start - given, end - given):
        return given
    implied = 0 if given else sensor_clock_offset(recording.path, topic)
    if implied and events_overlap(recording, start - implied, end - implied):
        warn(f"{recording.path}: added {implied / 1e6:.6f} s to {topic}, to reach its packets' stamps.")
        return implied
    if (first := next(iter(recording), None)) is None:
        raise InputError(
            f"{recording.path} has no events on {topic}. Record it again with the camera running."
        )
    raise InputError(
        f"{recording.path}: the clocks of {topic} and the frames do not overlap. If both started together, "
        f"pass --clock-offset {(start - int(first.t[0])) / 1e6:.6f}, the seconds to add to the events' times."
    )
