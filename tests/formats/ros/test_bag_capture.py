import struct
import warnings

import cv2
import numpy as np
import pytest
import small_capture as small
import yaml
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation

from evseg.core.errors import InputError, InputWarning
from evseg.formats.capture.calibration import write_camchain
from evseg.formats.capture.folder import open_capture
from evseg.formats.ros.capture import bag_to_capture

BODY_FROM_COLOUR = small.rigid((-90, 0, -90), (0.1, 0, 0.05))


class RigBag:
    """The small capture's colour camera and cam1, as their drivers would publish them."""

    def __init__(self, ros):
        self.ros, self.messages = ros, []
        self.store = get_typestore(Stores.ROS1_NOETIC if ros == 1 else Stores.LATEST)
        time = "time" if ros == 1 else "builtin_interfaces/Time"
        definitions = {
            "dvs_msgs/msg/Event": f"uint16 x\nuint16 y\n{time} ts\nbool polarity",
            "dvs_msgs/msg/EventArray": "std_msgs/Header header\nuint32 height\nuint32 width\nEvent[] events",
            "event_camera_msgs/msg/EventPacket": "std_msgs/Header header\nuint32 height\nuint32 width\n"
            "uint64 seq\nuint64 time_base\nstring encoding\nbool is_bigendian\nuint8[] events",
            "tf2_msgs/msg/TFMessage": "geometry_msgs/TransformStamped[] transforms",
        }
        for name, text in definitions.items():
            if name not in self.store.types:
                self.store.register(get_types_from_msg(text, name))

    def make(self, kind, *fields):
        return self.store.types[kind.replace("/", "/msg/")](*fields)

    def time(self, t):
        return self.make("builtin_interfaces/Time", int(t) // 10**6, int(t) % 10**6 * 1000)

    def header(self, t, frame):
        return self.make("std_msgs/Header", *[0] * (self.ros == 1), self.time(t), frame)

    def add(self, topic, kind, t, frame, *fields):
        self.messages.append((topic, self.make(kind, self.header(t, frame), *fields)))

    def add_image(self, topic, t, pixels, encoding):
        rows = np.pad(pixels.reshape(len(pixels), -1).view(np.uint8), ((0, 0), (0, 4)))
        self.add(
            topic,
            "sensor_msgs/Image",
            t,
            "colour",
            *pixels.shape[:2],
            encoding,
            0,
            rows.shape[1],
            rows.ravel(),
        )

    def add_png(self, topic, t, pixels, form, prefix=b""):
        data = np.frombuffer(prefix + cv2.imencode(".png", pixels)[1].tobytes(), np.uint8)
        self.add(topic, "sensor_msgs/CompressedImage", t, "colour", form, data)

    def add_info(self, topic, frame, camera):
        region = self.make("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
        arrays = (
            np.array(camera.distortion, float),
            camera.matrix.ravel().astype(float),
            np.eye(3).ravel(),
            np.zeros(12),
        )
        fields = camera.height, camera.width, "plumb_bob", *arrays, 0, 0, region
        self.add(topic, "sensor_msgs/CameraInfo", small.TIMES[0], frame, *fields)

    def rigid(self, kind, position_kind, matrix):
        rotation = self.make("geometry_msgs/Quaternion", *Rotation.from_matrix(matrix[:3, :3]).as_quat())
        return self.make(kind, self.make(position_kind, *matrix[:3, 3]), rotation)

    def transform(self, t, parent, child, matrix):
        transform = self.rigid("geometry_msgs/Transform", "geometry_msgs/Vector3", matrix)
        return self.make("geometry_msgs/TransformStamped", self.header(t, parent), child, transform)

    def fill(self, compressed=False, tf=True, events_early_by=0, depth_frames=range(4)):
        self.add_info("/camera/color/camera_info", "colour", small.RIG[0].camera)
        self.add_info("/dvs/camera_info", "dvs", small.RIG[1].camera)
        for frame, t in enumerate(small.TIMES):
            self.add_frame(frame, t, compressed, frame in depth_frames)
            body = small.POSES[frame] @ np.linalg.inv(BODY_FROM_COLOUR)
            self.messages += [("/mocap", self.transform(t, "world", "body", body))] * tf
        links = {
            "colour": BODY_FROM_COLOUR,
            "dvs": BODY_FROM_COLOUR @ np.linalg.inv(small.RIG[1].from_colour),
        }
        transforms = [self.transform(0, "body", child, matrix) for child, matrix in links.items()]
        self.messages += [("/tf_static", self.make("tf2_msgs/TFMessage", transforms))] * tf
        rows = zip(*(column.tolist() for column in small.events().columns().values()), strict=True)
        events = [self.make("dvs_msgs/Event", x, y, self.time(t - events_early_by), p) for x, y, t, p in rows]
        self.add("/dvs/events", "dvs_msgs/EventArray", small.TIMES[0], "dvs", 30, 40, events)
        return self

    def add_frame(self, frame, t, compressed, has_depth):
        bgr, depth, aligned = (
            small.colour(frame)[..., ::-1].copy(),
            small.depth(frame),
            "/camera/aligned/image_raw",
        )
        self.add_image("/dvs/image_raw", t, np.zeros((30, 40), np.uint8), "mono8")
        self.add_image("/camera/depth/image_rect_raw", t, np.ones((10, 10), np.uint16), "16UC1")
        if compressed:
            self.add_png("/camera/color/image_raw/compressed", t, bgr, "rgb8; png compressed bgr8")
            inverse, header = (
                np.rint(10100 / depth - 1009).astype(np.uint16),
                struct.pack("<iff", 0, 10100, -1009),
            )
            self.add_png(f"{aligned}/compressedDepth", t, inverse, "32FC1; compressedDepth png", header)
            return
        self.add_image("/camera/color/image_raw", t, bgr, "bgr8")
        if has_depth:
            self.add_image(aligned, t + 900, np.rint(depth * 1000).astype(np.uint16), "16UC1")

    def write(self, folder):
        path = folder / ("rig.bag" if self.ros == 1 else "rig")
        serialize = self.store.serialize_ros1 if self.ros == 1 else self.store.serialize_cdr
        with rosbag1.Writer(path) if self.ros == 1 else rosbag2.Writer(path, version=9) as writer:
            kinds = {topic: message.__msgtype__ for topic, message in self.messages}
            links = {
                topic: writer.add_connection(topic, kinds[topic], typestore=self.store) for topic in kinds
            }
            for order, (topic, message) in enumerate(self.messages):
                writer.write(
                    links[topic], int(small.TIMES[0]) * 1000 + order, serialize(message, kinds[topic])
                )
        return path


@pytest.mark.parametrize(("ros", "compressed"), [(1, False), (2, False), (2, True)])
def test_a_bag_becomes_the_capture_that_it_recorded(tmp_path, ros, compressed):
    with warnings.catch_warnings(action="error", category=InputWarning):
        bag_to_capture(RigBag(ros).fill(compressed).write(tmp_path), tmp_path / "out")
    capture = open_capture(tmp_path / "out", need_masks=False)
    [rig] = capture.event_cameras
    assert (capture.camera, rig.camera) == (small.RIG[0].camera, small.RIG[1].camera)
    assert capture.t.tolist() == small.TIMES.tolist() and np.array_equal(capture.colour[2], small.colour(2))
    np.testing.assert_allclose(capture.depth[2], small.depth(2), atol=1e-6)
    np.testing.assert_allclose(rig.from_colour, small.RIG[1].from_colour, atol=1e-9)
    np.testing.assert_allclose(capture.trajectory.poses, small.POSES, atol=1e-8)
    np.testing.assert_equal(rig.recording.read().columns(), small.events().columns())


def test_clocks_far_apart_stop_with_the_offset_that_bridges_them(tmp_path):
    bag = RigBag(1).fill(events_early_by=500 * 10**6).write(tmp_path)
    with pytest.raises(InputError, match=r"do not overlap.*--clock-offset 499\.99"):
        bag_to_capture(bag, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    bag_to_capture(bag, tmp_path / "out", clock_offset_us=500 * 10**6)
    [rig] = open_capture(tmp_path / "out", need_masks=False).event_cameras
    assert np.array_equal(rig.recording.read().t, small.events().t)


def test_events_on_the_sensors_clock_follow_their_packets_stamps(tmp_path):
    bag = RigBag(2).fill()
    at_5_and_9_us = np.array([0x8000, 0x6005, 0x0003, 0x2004, 0x6009, 0x2805], "<u2").view(np.uint8)
    fields = 30, 40, 0, 0, "evt3", False, at_5_and_9_us
    bag.add("/dvs/packets", "event_camera_msgs/EventPacket", small.TIMES[1], "dvs", *fields)
    with pytest.warns(InputWarning, match="its packets' stamps"):
        bag_to_capture(bag.write(tmp_path), tmp_path / "out", event_topics=["dvs/packets"])
    [rig] = open_capture(tmp_path / "out", need_masks=False).event_cameras
    assert (rig.recording.read().t - small.TIMES[1]).tolist() == [0, 4]


def test_camera_info_is_found_by_its_size_and_poses_as_the_cameras_own(tmp_path, cli):
    bag = RigBag(2).fill(tf=False)
    names = {"/camera/color/camera_info": "/rgb_info", "/dvs/camera_info": "/event_info"}
    bag.messages = [(names.get(topic, topic), message) for topic, message in bag.messages]
    for t, pose in zip(small.TIMES, small.POSES, strict=True):
        body = bag.rigid("geometry_msgs/Pose", "geometry_msgs/Point", pose)
        bag.add("/pose", "geometry_msgs/PoseStamped", t, "world", body)
    with pytest.warns(InputWarning) as warned:
        assert cli("convert", bag.write(tmp_path), tmp_path / "out").status == 0
    assert any("taking /pose as the pose of the colour camera" in str(one.message) for one in warned)
    chain = yaml.safe_load((tmp_path / "out" / "camchain.yaml").read_text())
    assert [camera["intrinsics"][0] for camera in chain.values()] == [60, 35]
    np.testing.assert_allclose(np.loadtxt(tmp_path / "out" / "poses.txt")[:, 1], [0, 0.01, 0.02, 0.03])


def test_missing_extrinsics_are_never_guessed(tmp_path):
    bag, out = RigBag(1).fill(tf=False).write(tmp_path), tmp_path / "out"
    with pytest.warns(InputWarning, match="Fill in each .nan"):
        bag_to_capture(bag, out)
    assert yaml.safe_load((out / "camchain.yaml").read_text())["cam1"]["intrinsics"] == [35, 36, 20, 15]
    with pytest.raises(InputError, match=r"T_cn_cnm1\) are still .nan"):
        open_capture(out, need_masks=False)

    write_camchain(tmp_path / "kalibr.yaml", small.RIG[:2])
    cv2.imwrite(str(out / "masks" / "000001.png"), small.mask(1))
    bag_to_capture(bag, out, calibration=tmp_path / "kalibr.yaml", overwrite=True)
    capture = open_capture(out)
    assert capture.annotated == (1,) and capture.trajectory is None
    np.testing.assert_allclose(capture.event_cameras[0].from_colour, small.RIG[1].from_colour)


def test_frames_without_depth_are_left_out(tmp_path):
    with pytest.warns(InputWarning, match="left out 2 colour"):
        bag_to_capture(RigBag(2).fill(depth_frames=(1, 3)).write(tmp_path), tmp_path / "out")
    capture = open_capture(tmp_path / "out", need_masks=False)
    assert capture.t.tolist() == small.TIMES[[1, 3]].tolist()
    np.testing.assert_allclose(capture.depth[1], small.depth(3), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"depth_topic": "/camera/depth/image_rect_raw"}, "aligned to colour, is 10×10"),
        ({"colour_topic": "/color"}, "/camera/color/image_raw, /dvs/image_raw. Choose one .* --colour-topic"),
        ({"calibration": "absent.yaml"}, "absent.yaml"),
    ],
)
def test_wrong_choices_stop_with_the_cause(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        bag_to_capture(RigBag(1).fill().write(tmp_path), tmp_path / "out", **options)


def test_a_real_bag_of_events_alone_is_no_capture(tmp_path, real_data):
    with pytest.raises(InputError, match="has no colour images"):
        bag_to_capture(real_data / "recordings" / "ros1_evt3.bag", tmp_path / "out")


def without(bag, *topics):
    bag.messages = [(topic, message) for topic, message in bag.messages if topic not in topics]
    return bag


def camchain(folder, cameras, topics=("", "", "")):
    """`cameras` are positions in the small rig, in the order that Kalibr was given them."""
    chain, before = {}, None
    for number, (position, topic) in enumerate(zip(cameras, topics, strict=False)):
        member = small.RIG[position]
        entry = chain[f"cam{number}"] = {
            "intrinsics": list(member.camera.intrinsics),
            "resolution": [member.camera.width, member.camera.height],
            "rostopic": topic,
        }
        if before:
            entry["T_cn_cnm1"] = (member.from_colour @ np.linalg.inv(before.from_colour)).tolist()
        before = member
    (folder / "kalibr.yaml").write_text(yaml.safe_dump(chain))
    return folder / "kalibr.yaml"


def assert_recorded_by(out, member):
    capture = open_capture(out, need_masks=False)
    [found] = capture.event_cameras
    assert (capture.camera.fx, found.camera.fx) == (60, member.camera.fx)
    np.testing.assert_allclose(found.from_colour, member.from_colour, atol=1e-9)


@pytest.mark.parametrize("neighbour", ["/camera/infra1/camera_info", "/zed/camera_info", "/ir_info"])
def test_a_neighbours_calibration_of_the_same_size_is_not_taken(tmp_path, neighbour):
    bag = without(RigBag(1).fill(), "/dvs/camera_info")
    bag.add_info(neighbour, "dvs", small.RIG[1].camera)
    with pytest.warns(InputWarning, match="Fill in each .nan"):
        bag_to_capture(bag.write(tmp_path), tmp_path / "out")
    entry = yaml.safe_load((tmp_path / "out/camchain.yaml").read_text())["cam1"]
    assert np.isnan(entry["intrinsics"]).all() and np.isnan(entry["T_cn_cnm1"]).all()


@pytest.mark.filterwarnings("ignore:.*event camera first")
@pytest.mark.parametrize(
    ("cameras", "topics"),
    [
        ((1, 0), ("/dvs/image_raw", "/camera/color/image_raw")),
        ((1, 0), ("/dvs/image_raw", "/realsense/mono")),
        ((0, 2, 1), ("/camera/color/image_raw", "/other/image_raw", "/dvs/image_raw")),
        ((2, 0, 1), ("/mono/image", "camera/color/image_mono", "/dvs/events/image")),
    ],
)
def test_a_calibrations_cameras_are_matched_by_topic(tmp_path, cameras, topics):
    bag = RigBag(1).fill().write(tmp_path)
    bag_to_capture(bag, tmp_path / "out", calibration=camchain(tmp_path, cameras, topics))
    assert_recorded_by(tmp_path / "out", small.RIG[1])


def test_one_of_two_nameless_cameras_is_named_as_the_error_says(tmp_path, cli):
    command = "convert", RigBag(1).fill().write(tmp_path), tmp_path / "out"
    command += "--calibration", camchain(tmp_path, (0, 1, 2))
    assert "--topic cam1=/dvs/events" in " ".join(cli(*command).err.split())
    assert cli(*command, "--topic", "cam2=/dvs/events").status == 0
    assert_recorded_by(tmp_path / "out", small.RIG[2])


@pytest.mark.parametrize("kind", ["rig", "Kalibr", "OpenCV", "ROS"])
def test_colour_intrinsics_that_a_bag_lacks_come_from_a_file(tmp_path, kind):
    bag = without(RigBag(1).fill(), "/camera/color/camera_info").write(tmp_path)
    with pytest.warns(InputWarning, match="Fill in each .nan .* --calibration"):
        bag_to_capture(bag, tmp_path / "first")
    with pytest.raises(InputError, match=r"intrinsics are still \.nan"):
        open_capture(tmp_path / "first", need_masks=False)

    path, matrix = camchain(tmp_path, (0, 1) if kind == "rig" else (0,)), small.RIG[0].camera.matrix
    if kind == "OpenCV":
        file = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
        file.write("camera_matrix", matrix)
        file.write("distortion_coefficients", np.zeros((5, 1)))
        file.release()
    elif kind == "ROS":
        info = {
            "camera_matrix": {"data": matrix.ravel().tolist()},
            "distortion_coefficients": {"data": [0] * 5},
        }
        path.write_text(yaml.safe_dump(info | {"image_width": 64, "image_height": 48}))
    bag_to_capture(bag, tmp_path / "out", calibration=path)
    assert_recorded_by(tmp_path / "out", small.RIG[1])


def test_converting_the_events_alone_names_the_images_left_behind(tmp_path, cli):
    with pytest.warns(InputWarning, match="lacks /camera/aligned/image_raw, /camera/color/image_raw"):
        assert cli("convert", RigBag(1).fill().write(tmp_path), tmp_path / "events.h5").status == 0
