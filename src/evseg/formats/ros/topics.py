"""Which topics of a bag make up a capture."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from evseg.core.errors import InputError
from evseg.formats.ros import images as ros_images
from evseg.formats.ros.bag import Bag, event_topics

POSE_TYPES = (
    "geometry_msgs/msg/PoseStamped",
    "geometry_msgs/msg/PoseWithCovarianceStamped",
    "geometry_msgs/msg/TransformStamped",
    "nav_msgs/msg/Odometry",
)


@dataclass(frozen=True)
class Topics:
    colour: str
    depth: str
    pose: str | None
    events: tuple[str, ...]
    cameras: dict[str, str]
    """The calibration's camera, for each event topic that the user gave as CAMERA=TOPIC."""


def choose_topics(
    bag: Bag, colour: str | None, depth: str | None, pose: str | None, events: Sequence[str]
) -> Topics:
    """Those that are named, and for the others the only one that fits."""
    images = first_messages(bag, ros_images.RAW, ros_images.COMPRESSED)
    depths = [topic for topic, message in images.items() if ros_images.holds_depth(message)]
    colours = [topic for topic in images if topic not in depths]
    poses, cameras = list(first_messages(bag, *POSE_TYPES)), event_topics(bag)
    pairs = (choice.rpartition("=") for choice in events)
    named = {_choose(bag, "events", "--topic", cameras, topic): name.lower() for name, _, topic in pairs}
    return Topics(
        _choose(bag, "colour images", "--colour-topic", colours, colour, "colou?r|rgb", "raw$"),
        _choose(bag, "depth images", "--depth-topic", depths, depth, "aligned|registered|to_rgb", "raw$"),
        _choose(bag, "poses", "--pose-topic", poses, pose) if poses or pose else None,
        tuple(named or cameras or [_choose(bag, "events", "--topic", cameras, None)]),
        {topic: name for topic, name in named.items() if name},
    )


def first_messages(bag: Bag, *kinds: str) -> dict[str, Any]:
    """By topic, for the topics of these types that have any."""
    firsts = (next(bag.messages(topic), None) for topic, kind in sorted(bag.topics.items()) if kind in kinds)
    return {topic: message for topic, _, message in filter(None, firsts)}


def namespace(topic: str) -> str:
    """Where a camera's topics are siblings, such as /camera/color for /camera/color/image_raw/compressed."""
    return re.sub(r"/compressed(Depth)?$", "", topic).rpartition("/")[0]


def _choose(
    bag: Bag, content: str, flag: str, topics: list[str], named: str | None, *preferences: str
) -> str:
    if named is not None:
        fitting = [topic for topic in topics if topic.strip("/") == named.strip("/")]
    else:
        fitting = topics
        for pattern in preferences:
            fitting = [topic for topic in fitting if re.search(pattern, topic)] or fitting
    if len(fitting) == 1:
        return fitting[0]
    if not topics:
        raise InputError(
            f"{bag.path} has no {content}; its topics are {', '.join(sorted(bag.topics))}. A capture needs "
            "colour, aligned depth and events. To convert the events alone, name a .h5 file."
        )
    raise InputError(f"{bag.path} has {content} on {', '.join(topics)}. Choose one of them with {flag}.")
