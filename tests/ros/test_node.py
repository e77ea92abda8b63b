"""The node on replayed messages. ROS is not installed: a stand-in for rclpy delivers the bytes of a bag, and
`rosbags` serialises all that is published by the messages' real definitions."""

import sys
from dataclasses import fields
from importlib import import_module
from types import SimpleNamespace as Namespace

import numpy as np
import pytest
from event_files import HEIGHT, WIDTH, random_events, write_bag
from labelled_data import EventDetector
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from unhurried import unhurried  # noqa: F401

import evseg.ros
from evseg import Events, Segmenter
from evseg.core.geometry.view import View
from evseg.core.windows import Window
from evseg.formats.ros.bag import open_bag
from evseg.inference.segmentation import Segmentation
from evseg.inference.tracking.objects import TrackedObject

VISION_MSGS = {
    "Point2D": "float64 x\nfloat64 y",
    "Pose2D": "vision_msgs/Point2D position\nfloat64 theta",
    "BoundingBox2D": "vision_msgs/Pose2D center\nfloat64 size_x\nfloat64 size_y",
    "ObjectHypothesis": "string class_id\nfloat64 score",
    "ObjectHypothesisWithPose": "ObjectHypothesis hypothesis\ngeometry_msgs/PoseWithCovariance pose",
    "Detection2D": "std_msgs/Header header\nObjectHypothesisWithPose[] results\n"
    "BoundingBox2D bbox\nstring id",
    "Detection2DArray": "std_msgs/Header header\nDetection2D[] detections",
}
STORE = get_typestore(Stores.ROS2_JAZZY)
for short, definition in VISION_MSGS.items():
    STORE.register(get_types_from_msg(definition, f"vision_msgs/msg/{short}"))


def new_message(kind, **given):
    """As in rclpy, fields that are not given have defaults."""
    for name, (node, detail) in STORE.fielddefs[kind][1]:
        if node == Nodetype.NAME:
            given.setdefault(name, new_message(detail))
        elif node == Nodetype.BASE:
            given.setdefault(name, {"string": "", "float64": 0.0}.get(detail[0], 0))
        elif detail[0][0] == Nodetype.BASE:
            given[name] = np.asarray(given.get(name, np.zeros(detail[1])))
    return STORE.types[kind](**given)


def through_the_wire(message):
    received = STORE.deserialize_cdr(STORE.serialize_cdr(message, message.__msgtype__), message.__msgtype__)
    assert set(vars(message)) <= {field.name for field in fields(message)}
    return received


class Shutdown(Exception):
    pass


class Ros:
    """rclpy and one of its nodes, which hears a bag's messages on /camera/events."""

    def __init__(self):
        self.published, self.logged, self.callback = {}, [], None
        self.init = self.destroy_node = self.try_shutdown = lambda: None
        self.ok, self.create_node = lambda: True, lambda _: self
        self.resolve_topic_name = {"events": "/camera/events"}.get
        self.declare_parameter = lambda _, default: Namespace(value=default)
        self.get_topic_names_and_types = lambda: [("/camera/events", [self.kind])]
        self.get_logger = lambda: Namespace(info=print, error=self.logged.append)

    def create_subscription(self, kind, topic, callback, qos, *, raw):
        assert (kind, topic, qos["reliability"], raw) == (self.kind, "/camera/events", "best effort", True)
        self.callback = callback

    def create_publisher(self, kind, topic, depth):
        heard = self.published[topic] = []
        return Namespace(
            publish=lambda one: heard.append(through_the_wire(one)), get_subscription_count=lambda: 1
        )

    def spin_once(self, node, *, timeout_sec):
        if not self.queue:
            raise Shutdown
        self.callback(self.queue.pop(0))


@pytest.fixture
def ros(monkeypatch):
    ros = Ros()
    modules = {
        "rclpy": ros,
        "rclpy.executors": Namespace(ExternalShutdownException=Shutdown),
        "rclpy.node": Namespace(Node=Ros),
        "rclpy.qos": Namespace(QoSProfile=dict, ReliabilityPolicy=Namespace(BEST_EFFORT="best effort")),
        "rosidl_runtime_py.utilities": Namespace(get_message=str),
    }
    for kind in STORE.types:
        package, _, name = kind.split("/")
        if package in ("std_msgs", "sensor_msgs", "vision_msgs"):
            module = modules.setdefault(f"{package}.msg", Namespace())
            setattr(module, name, lambda kind=kind, **given: new_message(kind, **given))
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    node = import_module("evseg.ros.node")
    monkeypatch.setattr(node, "Segmenter", lambda *_, **__: Segmenter(EventDetector()))
    yield ros
    for name in ("node", "messages"):
        del sys.modules[f"evseg.ros.{name}"]
        delattr(evseg.ros, name)


@pytest.mark.parametrize(("encoding", "start"), [("dvs_msgs", 10**15), ("mono", 10**15), ("evt3", 10**12)])
def test_masks_are_stamped_with_the_events_time_in_ros(ros, tmp_path, encoding, start):
    """The sensor's own clock, which evt3 carries, is far from the headers' here."""
    events = random_events(start=start)
    write_bag(tmp_path / "bag", "SQLITE3", encoding, {"/camera/events": events})
    bag = open_bag(tmp_path / "bag")
    ros.kind, ros.queue = (
        bag.topics["/camera/events"],
        [one.data for one in bag.raw_messages("/camera/events")],
    )
    evseg.ros.main()

    ends = [int(events.t[0]) + 50_000 * n for n in range(1, 5)]
    for topic in ("~/mask", "~/overlay", "~/detections"):
        headers = [message.header for message in ros.published[topic]]
        assert [(one.stamp.sec * 10**6 + one.stamp.nanosec // 1000, one.frame_id) for one in headers] == [
            (end, "camera") for end in ends
        ]
    for end, mask in zip(ends, ros.published["~/mask"], strict=True):
        expected, inside = np.zeros((HEIGHT, WIDTH), np.uint8), events.between(end - 50_000, end)
        expected[inside.y, inside.x] = 1
        assert mask.encoding == "mono8" and np.array_equal(
            mask.data.reshape(mask.height, mask.step), expected
        )
    overlay = ros.published["~/overlay"][0]
    assert (overlay.encoding, overlay.step, len(overlay.data)) == ("rgb8", 3 * WIDTH, 3 * WIDTH * HEIGHT)


def test_detections_have_ids_boxes_classes_and_scores(ros):
    ids = np.zeros((1, 60, 80), np.uint16)
    ids[0, 20:30, 30:50] = 300
    found = TrackedObject.measure(300, ids[0] > 0, (0, 0), 0.75)
    result = Segmentation(
        Window(Events.empty(), 0, 1), View(80, 60), (), (ids // 150).astype("u1"), ids, None, (found,)
    )
    publisher = evseg.ros.node.Publisher(ros, ("table", "cup", "pen"))
    publisher.publish(Namespace(segmentation=result, t=1_500_000), "camera")

    (detection,) = ros.published["~/detections"][0].detections
    box, guess = detection.bbox, detection.results[0].hypothesis
    assert (detection.id, guess.class_id, guess.score) == ("300", "pen", 0.75)
    assert (box.center.position.x, box.center.position.y, box.size_x, box.size_y) == (40, 25, 20, 10)
    assert np.array_equal(ros.published["~/instances"][0].data.view("<u2").reshape(60, 80), ids[0])


def test_a_topic_of_another_type_is_refused(ros):
    ros.kind = "sensor_msgs/msg/Image"
    with pytest.raises(SystemExit):
        evseg.ros.main()
    assert "Remap `events`" in ros.logged[0]


def test_without_ros_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "rclpy", None)
    with pytest.raises(SystemExit, match="Install ROS 2"):
        evseg.ros.main()
