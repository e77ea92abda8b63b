"""EVIMO's dictionary of times, poses and intrinsics. It is read as data, and nothing in it is run."""

import json
import pickle
import re
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from evseg.core.geometry.cameras import Camera

Metadata = dict[str, Any]
ERRORS = pickle.UnpicklingError, AttributeError, MemoryError, RecursionError, TypeError
"""What a malformed dictionary raises, besides the usual errors of parsing."""

_JSON_WORDS = {"'": '"', "None": "null", "True": "true", "False": "false"}
_MOVING_METRES, _MOVING_DEGREES = 0.02, 10.0
"""The speeds, each a second, from which an object counts as moving."""
_SPEED_OVER_US = 50_000  # Each way. Between adjacent frames, the jitter of motion capture looks like motion.


def read_literal(text: str) -> Metadata:
    """meta.txt differs from JSON in its quotes and its trailing commas."""
    text = re.sub("|".join(_JSON_WORDS), lambda word: _JSON_WORDS[word[0]], text)
    return json.loads(re.sub(r",(?=\s*[]}])", "", text))


def read_pickle(file: IO[bytes]) -> Metadata:
    """meta.npy is an array of one object."""
    (npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0)(file)
    (metadata,) = _DataUnpickler(file, encoding="latin1").load().state[-1]
    return metadata


class _DataUnpickler(pickle.Unpickler):
    """Builds plain containers and numbers. NumPy's names get inert stand-ins, and no other is allowed."""

    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0]
        if package == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return lambda *arguments: _Inert(arguments)
        if (package, name) == ("numpy", "scalar"):
            return lambda dtype, data: np.frombuffer(data, _number_type(dtype.arguments[0]))[0].item()
        if (module, name) == ("_codecs", "encode"):  # Protocol 2 has no other way to say bytes.
            return lambda text, _: text.encode("latin1")
        raise pickle.UnpicklingError(f"its metadata asks to run {module}.{name}, which evseg never does")


class _Inert:
    def __init__(self, arguments: tuple[Any, ...]) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _number_type(code: str) -> str:
    if not re.fullmatch("[biuf][1248]", code):
        raise pickle.UnpicklingError(f"its metadata holds a value of the type {code}")
    return code


def frame_times(metadata: Metadata) -> np.ndarray:
    t = np.array([round(frame["ts"] * 1e6) for frame in metadata["frames"]], np.int64)
    if (np.diff(t) < 0).any():
        raise ValueError("the times of its frames go back")
    return t


def stated_camera(metadata: Metadata, width: int, height: int) -> Camera | None:
    """None for the first release, which names no lens model."""
    stated = metadata.get("meta", {})
    lens = stated.get("dist_model")
    names = {"radtan": ("k1", "k2", "p1", "p2", "k3"), "equidistant": ("k1", "k2", "k3", "k4")}.get(lens)
    if names is None or (stated["res_x"], stated["res_y"]) != (width, height):
        return None
    fx, fy, cx, cy = (float(stated[name]) for name in ("fx", "fy", "cx", "cy"))
    return Camera(width, height, fx, fy, cx, cy, tuple(float(stated.get(name, 0)) for name in names), lens)


def object_motion(metadata: Metadata) -> list[dict[int, bool]]:
    """For each frame, whether each object moves in the world. One whose pose is not known is left out.

    The camera's poses are in the world, and the objects' are in the camera's frame.
    """
    frames, t = metadata["frames"], frame_times(metadata)
    motion: list[dict[int, bool]] = [{} for _ in frames]
    for key in {key for frame in frames for key in frame if str(key).isdecimal()}:
        posed = [at for at, frame in enumerate(frames) if key in frame and "cam" in frame]
        if len(posed) < 2:
            continue
        camera_turn, camera_place = _poses([frames[at]["cam"] for at in posed])
        turn, place = _poses([frames[at][key] for at in posed])
        turn, place, times = camera_turn * turn, camera_turn.apply(place) + camera_place, t[posed]
        own = np.arange(len(posed))
        before = np.minimum(np.searchsorted(times, times - _SPEED_OVER_US), own - 1).clip(0)
        after = np.maximum(np.searchsorted(times, times + _SPEED_OVER_US, "right") - 1, own + 1).clip(
            0, own[-1]
        )
        seconds = (times[after] - times[before]) / 1e6
        metres = np.linalg.norm(place[after] - place[before], axis=1)
        degrees = np.degrees((turn[before].inv() * turn[after]).magnitude())
        moves = (metres > _MOVING_METRES * seconds) | (degrees > _MOVING_DEGREES * seconds)
        for at, is_moving in zip(posed, moves.tolist(), strict=True):
            motion[at][int(key)] = is_moving
    return motion


def _poses(entries: list[Metadata]) -> tuple[Any, np.ndarray]:
    from scipy.spatial.transform import Rotation

    quaternions = [[entry["pos"]["q"][axis] for axis in "xyzw"] for entry in entries]
    places = [[entry["pos"]["t"][axis] for axis in "xyz"] for entry in entries]
    return Rotation.from_quat(quaternions), np.array(places, float)
