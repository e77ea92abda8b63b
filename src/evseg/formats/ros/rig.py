"""A bag's geometry: intrinsics from camera_info, extrinsics from /tf_static, and the camera's poses."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from evseg.core.errors import InputError, warn
from evseg.core.geometry.cameras import Camera
from evseg.formats.capture.calibration import RigCamera, checked_camera
from evseg.formats.ros.bag import Bag
from evseg.formats.ros.topics import Topics, first_messages, namespace

_SENSOR_WORDS = (
    "colou?r|rgb",
    "depth",
    r"infra|(?<![a-z])ir(?![a-z])",
    "fisheye",
    "event|dvs",
    "left",
    "right",
)


def stamp_us(message: Any, recorded_ns: int) -> int:
    """A message's own time or, if its driver left that at zero, when it was recorded."""
    stamp = message.header.stamp
    return ((stamp.sec * 10**9 + stamp.nanosec or recorded_ns) + 500) // 1000


class BagGeometry:
    def __init__(self, bag: Bag, topics: Topics, sizes: dict[str, tuple[int, int]]) -> None:
        """`sizes` are those of the colour and event topics."""
        self._bag, self._topics, self._sizes = bag, topics, sizes
        self._infos = first_messages(bag, "sensor_msgs/msg/CameraInfo")
        self._colour_frame = next(bag.messages(topics.colour))[2].header.frame_id
        static = (bag.messages(topic) for topic in bag.topics if topic.endswith("tf_static"))
        links = (link for messages in static for _, _, message in messages for link in message.transforms)
        self._parents = {link.child_frame_id.strip("/"): link for link in links}

    def colour_camera(self) -> RigCamera:
        """What the bag does not state is NaN, for the user to fill in."""
        topic, size = self._topics.colour, self._sizes[self._topics.colour]
        if (camera := self._camera(topic, self._info(topic, size))) is None:
            return RigCamera("cam0", _uncalibrated(size))
        depth = self._camera(self._topics.depth, self._info(self._topics.depth, size))
        if depth and not np.allclose(camera.matrix, depth.matrix, rtol=0.02):
            raise InputError(
                f"{self._bag.path}: {self._topics.depth} has other intrinsics than {topic}, so it is not "
                "aligned to colour. Record the driver's aligned depth topic."
            )
        return RigCamera("cam0", camera)

    def event_camera(self, name: str, topic: str) -> RigCamera:
        size = self._sizes[topic]
        info, from_colour = self._info(topic, size), None
        if info and info.header.frame_id != self._colour_frame:  # Many drivers call theirs "camera".
            from_colour = self._from_colour(info.header.frame_id)
        camera = self._camera(topic, info) or _uncalibrated(size)
        return RigCamera(name, camera, np.full((4, 4), np.nan) if from_colour is None else from_colour)

    def poses(self, topic: str) -> Iterator[tuple[int, np.ndarray]]:
        """Times, and the colour camera's poses. Poses of another body go through /tf_static."""
        kind, to_body = self._bag.topics[topic].rpartition("/")[2], None
        for _, recorded_ns, message in self._bag.messages(topic):
            if to_body is None:
                to_body = self._to_body(topic, "" if kind.startswith("Pose") else message.child_frame_id)
            if kind == "TransformStamped":
                pose = _matrix(message.transform.translation, message.transform.rotation)
            else:
                body = message.pose if kind == "PoseStamped" else message.pose.pose
                pose = _matrix(body.position, body.orientation)
            if np.isfinite(pose).all():  # Trackers publish zeros or NaN while they are lost.
                yield stamp_us(message, recorded_ns), pose @ to_body

    def _to_body(self, topic: str, frame: str) -> np.ndarray:
        if frame and (from_colour := self._from_colour(frame)) is not None:
            return from_colour
        warn(
            f"{self._bag.path}: taking {topic} as the pose of the colour camera's optical frame. "
            "If it tracks anything else, delete poses.txt; labelling then estimates the poses."
        )
        return np.eye(4)

    def _info(self, topic: str, size: tuple[int, int]) -> Any:
        """The camera_info of this size that is named after `topic`, unless another camera has a claim to it.

        Size alone proves nothing: a depth camera's infrared imagers are often as large as an event camera.
        """
        name = self._info_topic(topic, size)
        rivals = [other for other, its_size in self._sizes.items() if other != topic and its_size == size]
        is_shared = topic in self._topics.events and name in (self._info_topic(one, size) for one in rivals)
        return self._infos[name] if name and not is_shared else None

    def _info_topic(self, topic: str, size: tuple[int, int]) -> str | None:
        """The only one beside `topic` or, failing that, above it or under a longer form of its name."""
        sized = [name for name, info in self._infos.items() if (info.width, info.height) == size]
        ours = [name for name in sized if not _names_another_sensor(name, topic)]
        place = namespace(topic)
        beside = [name for name in ours if namespace(name) == place]
        above = [name for name in ours if f"{place}/".startswith(f"{namespace(name)}/")]
        fitting = beside or above or [name for name in ours if place and namespace(name).endswith(place)]
        return fitting[0] if len(fitting) == 1 else None

    def _camera(self, topic: str, info: Any) -> Camera | None:
        if info is None:
            return None
        k, d, p = (info.K, info.D, info.P) if self._bag.is_ros1 else (info.k, info.d, info.p)
        if not k[0]:
            return None
        try:
            camera = checked_camera(
                (info.width, info.height), k[[0, 4, 2, 5]], d, info.distortion_model or "none"
            )
        except ValueError as error:
            raise InputError(
                f"{self._bag.path}: in the camera_info of {topic}, {error}. "
                "Give the whole rig with --calibration."
            ) from None
        if "image_rect" in topic and p[0]:
            return Camera(info.width, info.height, *p[[0, 5, 2, 6]].tolist())
        return camera

    def _from_colour(self, frame: str) -> np.ndarray | None:
        (root, to_root), (colour_root, colour_to_root) = map(self._to_root, (frame, self._colour_frame))
        return np.linalg.inv(to_root) @ colour_to_root if root and root == colour_root else None

    def _to_root(self, frame: str) -> tuple[str, np.ndarray]:
        frame, to_root, links = frame.strip("/"), np.eye(4), dict(self._parents)
        while link := links.pop(frame, None):
            to_root = _matrix(link.transform.translation, link.transform.rotation) @ to_root
            frame = link.header.frame_id.strip("/")
        return frame, to_root


def _names_another_sensor(info_topic: str, topic: str) -> bool:
    """Such as infra1 in the name of a camera_info, but not in the topic that it might describe."""
    return any(
        re.search(word, info_topic.lower()) and not re.search(word, topic.lower()) for word in _SENSOR_WORDS
    )


def _uncalibrated(size: tuple[int, int]) -> Camera:
    return Camera(*size, np.nan, np.nan, np.nan, np.nan)


def _matrix(position: Any, rotation: Any) -> np.ndarray:
    from scipy.spatial.transform import Rotation

    quaternion, matrix = (rotation.x, rotation.y, rotation.z, rotation.w), np.eye(4)
    matrix[:3, :3] = Rotation.from_quat(quaternion).as_matrix() if np.linalg.norm(quaternion) > 0 else np.nan
    matrix[:3, 3] = position.x, position.y, position.z
    return matrix
