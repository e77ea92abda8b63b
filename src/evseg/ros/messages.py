"""A window's result as ROS 2 messages, with vision_msgs as it has been since Humble."""

from array import array

import numpy as np
from sensor_msgs.msg import Image
from std_msgs.msg import Header
from vision_msgs.msg import Detection2D, Detection2DArray, ObjectHypothesisWithPose

from evseg.inference.segmentation import Segmentation


def header(t_us: int, frame_id: str) -> Header:
    message = Header(frame_id=frame_id)
    message.stamp.sec, message.stamp.nanosec = divmod(1000 * t_us, 10**9)
    return message


def image(stamped: Header, pixels: np.ndarray, encoding: str) -> Image:
    height, width = pixels.shape[:2]
    data = array("B", pixels.tobytes())  # rclpy checks any other sequence byte by byte.
    return Image(
        header=stamped, height=height, width=width, encoding=encoding, step=pixels[0].nbytes, data=data
    )


def detections(stamped: Header, result: Segmentation, classes: tuple[str, ...]) -> Detection2DArray:
    listed = []
    for found in result.objects:
        box = np.s_[found.top : found.top + found.height, found.left : found.left + found.width]
        assert result.instance_mask is not None
        votes = np.bincount(
            result.mask[box][result.instance_mask[box] == found.instance], minlength=len(classes)
        )
        guess = ObjectHypothesisWithPose()
        guess.hypothesis.class_id = classes[1 + votes[1 : len(classes)].argmax()]
        guess.hypothesis.score = found.confidence
        detection = Detection2D(header=stamped, results=[guess], id=str(found.instance))
        centre = detection.bbox.center.position
        centre.x, centre.y = found.left + found.width / 2, found.top + found.height / 2
        detection.bbox.size_x, detection.bbox.size_y = float(found.width), float(found.height)
        listed.append(detection)
    return Detection2DArray(header=stamped, detections=listed)
