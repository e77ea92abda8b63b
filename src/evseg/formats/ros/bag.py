"""ROS 1 and ROS 2 bags, without ROS."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

from evseg.core.errors import InputError
from evseg.core.events import Events
from evseg.core.recording import Recording
from evseg.core.streams import SequentialStream
from evseg.formats.packets import batched, decompress
from evseg.formats.ros.containers import BagFile, Message, Ros1File, bag_files, is_compressed_bag
from evseg.formats.ros.events import EVENT_TYPES, EventDecoder, EventMessage
from evseg.formats.source import Hints, Source, parsing

_ZSTD_SIGNATURE = b"\x28\xb5\x2f\xfd"
_CLOCK_MESSAGES = 200


@dataclass(frozen=True)
class Bag:
    """`topics` maps each name to its type, such as sensor_msgs/msg/Image. Messages come in recorded order."""

    path: Path
    files: tuple[BagFile, ...]
    topics: dict[str, str]

    @property
    def is_ros1(self) -> bool:
        return isinstance(self.files[0], Ros1File)

    def raw_messages(self, *topics: str) -> Iterator[Message]:
        for file in self.files:
            with parsing(file.path):
                for message in file.messages(topics):
                    packed = not self.is_ros1 and message.data.startswith(_ZSTD_SIGNATURE)
                    yield message._replace(data=decompress(message.data, "zstd")) if packed else message

    def messages(self, *topics: str) -> Iterator[tuple[str, int, Any]]:
        """The topic, the time of recording in ns, and the content, for topics of ROS's standard types."""
        from rosbags.serde import SerdeError

        types = _standard_types(self.is_ros1)
        deserialize = types.deserialize_ros1 if self.is_ros1 else types.deserialize_cdr
        with parsing(self.path):
            for topic, time_ns, data in self.raw_messages(*topics):
                try:
                    yield topic, time_ns, deserialize(data, self.topics[topic])
                except (SerdeError, AssertionError) as error:
                    raise ValueError(f"a message on {topic} is not a {self.topics[topic]}") from error

    def event_messages(self, topic: str) -> Iterator[EventMessage]:
        with parsing(self.path):
            for message in self.raw_messages(topic):
                yield EventMessage.parse(message.data, self.topics[topic], self.is_ros1)


@cache
def _standard_types(is_ros1: bool) -> Any:
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    if not is_ros1:
        return get_typestore(Stores.LATEST)
    types = get_typestore(Stores.ROS1_NOETIC)
    transforms = get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage")
    types.register(transforms)
    return types


def open_bag(path: Path) -> Bag:
    if not (files := bag_files(path)):
        if is_compressed_bag(path):
            raise InputError(f"{path} is a ROS 2 bag of compressed files. Unpack them with `zstd -d *.zstd`.")
        raise InputError(f"{path} is not a ROS bag. Give a .bag, .mcap or .db3 file, or a bag's folder.")
    topics: dict[str, str] = {}
    for file in files:
        with parsing(file.path):
            topics.update(file.topics())
    return Bag(path, files, topics)


def event_topics(bag: Bag) -> list[str]:
    topics = sorted(name for name, kind in bag.topics.items() if kind in EVENT_TYPES)
    return [name for name in topics if len(topics) == 1 or not name.endswith("/trigger")]


def read(path: Path, hints: Hints) -> Source:
    bag = open_bag(path)
    if not (topics := event_topics(bag)):
        listed = ", ".join(f"{name} ({kind})" for name, kind in sorted(bag.topics.items())) or "none"
        raise InputError(
            f"{path} has no topic of dvs_msgs or event_camera_msgs events; its topics are: {listed}. "
            "Record the camera driver's events topic."
        )
    topic = hints.choose(path, topics)
    if (first := next(bag.event_messages(topic), None)) is None:
        raise InputError(f"{path} has no messages on {topic}. Record it again with the camera running.")
    name = f"ROS {1 if bag.is_ros1 else 2} bag, {first.encoding} on {topic}"
    events = SequentialStream(partial(_decode, bag, topic))
    images = tuple(other for other, kind in sorted(bag.topics.items()) if kind.endswith("Image"))
    return Source(Recording(path, first.width, first.height, events, name, unread=images))


def _decode(bag: Bag, topic: str) -> Iterator[Events]:
    with parsing(bag.path):
        yield from batched(map(EventDecoder(bag.path), bag.event_messages(topic)))


def sensor_clock_offset(path: Path, topic: str) -> int:
    """The µs to add to a topic's event times to reach the clock of its header stamps.

    Only evt3 carries the sensor's own clock. A packet is stamped as its first events arrive,
    so the least delayed of the first packets gives the best estimate.
    """
    decode, delays = EventDecoder(path), []
    with parsing(path):
        for message in islice(open_bag(path).event_messages(topic), _CLOCK_MESSAGES):
            if message.encoding == "evt3" and len(events := decode(message)):
                delays.append(message.stamp_ns // 1000 - int(events.t[0]))
    return min(delays, default=0)
