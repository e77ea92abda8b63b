"""A node that subscribes to events and publishes masks, an overlay and detections, through the live loop."""

import struct
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import rclpy
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rosidl_runtime_py.utilities import get_message
from sensor_msgs.msg import Image
from vision_msgs.msg import Detection2DArray

from evseg.core.errors import InputError
from evseg.core.events import Events
from evseg.formats.ros.events import EVENT_TYPES, EventDecoder, EventMessage
from evseg.inference.live.loop import LiveResult, live
from evseg.inference.segmenter import Segmenter
from evseg.inference.tracking.drawing import Trails
from evseg.ros import messages

_POLL_S = 0.005
_QUEUED_PACKETS = 1000
_QUEUED_RESULTS = 2
_CLOCK_PACKETS = 200
_WARNING_INTERVAL_S = 5.0


class Subscriber:
    """The events on a topic. Messages arrive undecoded, since rclpy would make an object of every event."""

    def __init__(self, node: Node, topic: str) -> None:
        self._node, self._topic = node, node.resolve_topic_name(topic)
        self._inbox: deque[bytes] = deque()
        self._delays: deque[int] = deque(maxlen=_CLOCK_PACKETS)
        self.clock_offset = 0
        """The µs from the events' clock to ROS time. Only evt3 carries the sensor's own clock."""
        node.get_logger().info(f"Waiting for events on {self._topic}")
        self._kind = self._await_type()
        # A best-effort subscription matches both kinds of publisher.
        qos = QoSProfile(depth=_QUEUED_PACKETS, reliability=ReliabilityPolicy.BEST_EFFORT)
        node.create_subscription(get_message(self._kind), self._topic, self._receive, qos, raw=True)
        while not self._inbox:
            self._spin()
        self.first = self._parse(self._inbox[0])

    def chunks(self) -> Iterator[Events | None]:
        decode = EventDecoder(Path(self._topic))
        with suppress(ExternalShutdownException):
            while True:
                while self._inbox:
                    events = decode(message := self._parse(self._inbox.popleft()))
                    if message.encoding == "evt3" and len(events):
                        # A packet is stamped as its first events arrive, so the least delayed is the truest.
                        self._delays.append(message.stamp_ns // 1000 - int(events.t[0]))
                        self.clock_offset = min(self._delays)
                    yield events
                self._spin()
                if not self._inbox:
                    yield None

    def _receive(self, data: bytes) -> None:
        self._inbox.append(data)

    def _await_type(self) -> str:
        while not (kinds := dict(self._node.get_topic_names_and_types()).get(self._topic)):
            self._spin()
        if not (known := EVENT_TYPES.intersection(kinds)):
            raise InputError(
                f"{self._topic} carries {kinds[0]}, not dvs_msgs or event_camera_msgs. "
                "Remap `events` to the camera driver's topic."
            )
        return min(known)

    def _spin(self) -> None:
        if not rclpy.ok():
            raise ExternalShutdownException
        rclpy.spin_once(self._node, timeout_sec=_POLL_S)

    def _parse(self, data: bytes) -> EventMessage:
        try:
            return EventMessage.parse(data, self._kind, is_ros1=False)
        except (ValueError, struct.error) as error:
            raise InputError(f"{self._topic} has a damaged message: {error}. Restart its driver.") from error


class Publisher:
    def __init__(self, node: Node, classes: tuple[str, ...]) -> None:
        self._classes, self._trails = classes, Trails()
        self._mask, self._instances, self._overlay = (
            node.create_publisher(Image, f"~/{name}", _QUEUED_RESULTS)
            for name in ("mask", "instances", "overlay")
        )
        self._detections = node.create_publisher(Detection2DArray, "~/detections", _QUEUED_RESULTS)

    def publish(self, result: LiveResult, frame_id: str) -> None:
        window, header = result.segmentation, messages.header(result.t, frame_id)
        self._detections.publish(messages.detections(header, window, self._classes))
        self._mask.publish(messages.image(header, window.mask, "mono8"))
        if window.instance_mask is not None:
            self._instances.publish(messages.image(header, window.instance_mask, "mono16"))
        if self._overlay.get_subscription_count():
            picture = self._trails.draw(window.picture(), window.objects)
            self._overlay.publish(messages.image(header, picture, "rgb8"))


def run(node: Node) -> None:
    model, device = node.declare_parameter("model", "motion"), node.declare_parameter("device", "")
    segmenter = Segmenter(model.value, device=device.value or None)
    publisher, events = Publisher(node, segmenter.classes), Subscriber(node, "events")
    skipped = 0
    with closing(live(events.chunks(), segmenter, size=(events.first.width, events.first.height))) as results:
        for result in results:
            if not rclpy.ok():
                return
            publisher.publish(replace(result, t=result.t + events.clock_offset), events.first.frame_id)
            if result.skipped > skipped:
                skipped = result.skipped
                warning = f"Too slow for this stream: {skipped} windows skipped so far"
                node.get_logger().warning(warning, throttle_duration_sec=_WARNING_INTERVAL_S)


def main() -> None:
    rclpy.init()
    node = rclpy.create_node("evseg")
    try:
        with suppress(KeyboardInterrupt, ExternalShutdownException):
            run(node)
    except InputError as error:
        node.get_logger().error(str(error))
        sys.exit(2)
    finally:
        node.destroy_node()
        rclpy.try_shutdown()
