"""Which camera of a calibration file recorded each topic of a bag."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from evseg.core.errors import InputError
from evseg.formats.capture.calibration import RigCamera, with_colour_first
from evseg.formats.ros.topics import Topics, namespace


def match_cameras(
    path: Path, rig: list[RigCamera], topics: Topics, sizes: Mapping[str, tuple[int, int]]
) -> tuple[list[RigCamera], dict[str, RigCamera]]:
    """The rig with its colour camera first, and the camera of each topic.

    Event cameras go by the names that the user gave, or else by Kalibr's `rostopic`s, or else by their sizes,
    or else in order.
    """
    colour = [
        at for at, member in enumerate(rig) if member.topic and _same_camera(member.topic, topics.colour)
    ]
    if not colour and any(_same_camera(rig[0].topic, topic) for topic in topics.events):
        colour = [at for at, member in enumerate(rig) if at and not member.has_event_topic]
        if len(colour) != 1:
            raise InputError(
                f"{path} does not say which camera is colour. Give it the rostopic {topics.colour}."
            )
    rig = with_colour_first(rig, colour[0]) if len(colour) == 1 else rig
    cameras = {member.name: member for member in rig[1:]}
    if unknown := set(topics.cameras.values()) - cameras.keys():
        raise InputError(f"{path} has no event camera {min(unknown)}. Choose from {', '.join(cameras)}.")
    matched = {topic: cameras[name] for topic, name in topics.cameras.items()}
    free = [member for member in rig[1:] if member not in matched.values()]
    rest = [topic for topic in topics.events if topic not in matched]
    guesses = [_likeliest(free, topic, sizes[topic]) for topic in rest]
    if None in guesses or len(set(guesses)) < len(rest):
        guesses = [*free] if len(free) == len(rest) else [None] * len(rest)
    for topic, member in zip(rest, guesses, strict=True):
        if member is None or {"left", "right"} <= _words(topic) ^ _words(member.topic):
            listed = ", ".join(f"{one.name} {one.topic}".strip() for one in rig[1:])
            raise InputError(
                f"{path} does not say which of its cameras ({listed}) recorded {topic}. "
                f"Name each camera that you want, as in --topic {rig[1].name}={topic}."
            )
        matched[topic] = member
    if len(set(matched.values())) < len(topics.events):
        raise InputError("Two topics are named as one camera. Give each --topic its own.")
    return rig, {topics.colour: rig[0]} | matched


def _same_camera(first: str, second: str) -> bool:
    first, second = f"/{first.strip('/')}", f"/{second.strip('/')}"
    return first == second or "" != namespace(first) == namespace(second)


def _likeliest(cameras: Sequence[RigCamera], topic: str, size: tuple[int, int]) -> RigCamera | None:
    """The one camera whose topic and size fit best."""
    fits = [
        (
            _same_camera(member.topic, topic),
            (member.camera.width, member.camera.height) == size,
            len(_words(member.topic) & _words(topic)),
        )
        for member in cameras
    ]
    return cameras[fits.index(max(fits))] if fits and fits.count(max(fits)) == 1 else None


def _words(topic: str) -> set[str]:
    return set(re.findall("[a-z0-9]+", topic.lower()))
