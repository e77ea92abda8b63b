"""Colour and depth from ROS's Image and CompressedImage messages. Their errors name only the cause."""

import struct
from typing import Any

import cv2
import numpy as np

from evseg.formats.images.files import read_image

RAW, COMPRESSED = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"

_TO_RGB = {  # the number of channels, and OpenCV's conversion
    "rgb8": (3, None),
    "bgr8": (3, cv2.COLOR_BGR2RGB),
    "8uc3": (3, cv2.COLOR_BGR2RGB),
    "rgba8": (4, cv2.COLOR_RGBA2RGB),
    "bgra8": (4, cv2.COLOR_BGRA2RGB),
    "mono8": (1, cv2.COLOR_GRAY2RGB),
    "8uc1": (1, cv2.COLOR_GRAY2RGB),
    "bayer_rggb8": (1, cv2.COLOR_BayerRGGB2RGB),
    "bayer_bggr8": (1, cv2.COLOR_BayerBGGR2RGB),
    "bayer_grbg8": (1, cv2.COLOR_BayerGRBG2RGB),
    "bayer_gbrg8": (1, cv2.COLOR_BayerGBRG2RGB),
    "yuv422": (2, cv2.COLOR_YUV2RGB_UYVY),
    "yuv422_yuy2": (2, cv2.COLOR_YUV2RGB_YUY2),
}
_DEPTH_TYPES = {"16uc1": ("u2", 0.001), "mono16": ("u2", 0.001), "32fc1": ("f4", 1.0)}  # and metres per unit
_DEPTH_HEADER = struct.Struct("<iff")  # compressedDepth's format, and the two constants of its inverse depth


def holds_depth(message: Any) -> bool:
    return _encoding(message) in _DEPTH_TYPES


def decode_colour(message: Any) -> np.ndarray:
    """uint8 RGB."""
    if message.__msgtype__ == COMPRESSED:
        return read_image("an image", "rgb", message.data)
    if _encoding(message) not in _TO_RGB:
        raise ValueError(f"its encoding is {message.encoding}, not one of {', '.join(_TO_RGB)}")
    channels, conversion = _TO_RGB[_encoding(message)]
    pixels = _pixels(message, "u1", channels)
    return pixels if conversion is None else cv2.cvtColor(pixels, conversion)


def decode_depth(message: Any) -> np.ndarray:
    """Metres, with 0 or NaN where unknown."""
    if not holds_depth(message):
        raise ValueError(f"its encoding is {_encoding(message)}, not 16UC1 (millimetres) or 32FC1 (metres)")
    dtype, unit = _DEPTH_TYPES[_encoding(message)]
    if message.__msgtype__ == RAW:
        return _pixels(message, dtype, 1)[..., 0] * unit
    has_header = "compressedDepth" in message.format
    values = read_image("an image", "unchanged", message.data[_DEPTH_HEADER.size * has_header :])
    if dtype == "u2":
        return values * unit
    _, scale, shift = _DEPTH_HEADER.unpack_from(message.data)
    return np.divide(scale, values - shift, out=np.zeros(values.shape), where=values > 0)


def _encoding(message: Any) -> str:
    return (message.encoding if message.__msgtype__ == RAW else message.format.partition(";")[0]).lower()


def _pixels(message: Any, dtype: str, channels: int) -> np.ndarray:
    """[H, W, channels], without the padding at the end of each row."""
    kind = np.dtype((">" if message.is_bigendian else "<") + dtype)
    rows = message.data.reshape(message.height, -1)[:, : message.width * channels * kind.itemsize]
    return np.ascontiguousarray(rows).view(kind).reshape(message.height, message.width, channels)
