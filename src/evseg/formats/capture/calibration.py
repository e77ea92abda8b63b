"""The cameras of a rig, from Kalibr's camchain or OpenCV's stereo calibration."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml

from evseg.core.errors import InputError, warn
from evseg.core.geometry.cameras import Camera
from evseg.formats.capture.frames import require_size

_LENSES = {
    **dict.fromkeys(("radtan", "plumb_bob", "rational_polynomial", "none"), "radtan"),
    **dict.fromkeys(("equidistant", "equi", "fisheye"), "equidistant"),
}
_COEFFICIENT_COUNTS = {"radtan": (4, 5, 8), "equidistant": (4,)}
_LONGEST_BASELINE = 3.0  # In metres. More than this is a translation in other units.
# How far a principal point may be from the middle. If no size is stated, it is the only evidence of one.
_MOST_OFF_CENTRE, _MOST_OFF_CENTRE_UNSIZED = 0.4, 0.15
_EVENT_TOPIC = re.compile("event|dvs|davis|dvx|prophesee|metavision|evk|e2vid|reconstr", re.IGNORECASE)

# OpenCV fixes no key names. These are the usual ones, in lower case and without underscores.
_MATRIX_KEYS = ("m{}", "k{}", "cameramatrix{}", "mtx{}")
_DISTORTION_KEYS = ("d{}", "dist{}", "distcoeffs{}", "distortioncoefficients{}")


class UnsupportedLens(ValueError):
    """A sound calibration, of a kind that evseg cannot use."""


@dataclass(frozen=True, eq=False)
class RigCamera:
    """`from_colour` [4, 4] takes points from the colour camera's frame to this one's, in metres.

    A camera whose calibration states no size has a width and height of 0.
    """

    name: str
    camera: Camera
    from_colour: np.ndarray = field(default_factory=lambda: np.eye(4))
    topic: str = ""

    @property
    def is_calibrated(self) -> bool:
        """NaN marks values that the user has yet to fill in."""
        return bool(np.isfinite(self.camera.fx) and np.isfinite(self.from_colour).all())

    @property
    def has_event_topic(self) -> bool:
        return bool(_EVENT_TOPIC.search(self.topic))


def find_calibration(folder: Path) -> list[Path]:
    """The folder's camchain or, failing that, its OpenCV files."""
    files = [
        f for f in sorted(folder.glob("[!.]*")) if f.suffix.lower() in (".yaml", ".yml", ".xml", ".json")
    ]
    chains = [file for file in files if "camchain" in file.name.lower()]
    chains = [file for file in chains if file.stem.lower() == "camchain"] or chains
    if len(chains) > 1:
        raise InputError(f"{folder} has {len(chains)} camchains. Name the one to use camchain.yaml.")
    return chains or [file for file in files if _is_opencv(file)]


def read_calibration(files: Sequence[Path]) -> list[RigCamera]:
    """The colour camera, then each event camera, if there are any."""
    remedy = "Correct the file"
    try:
        return _read_opencv(files) if _is_opencv(files[0]) else _read_camchain(files[0])
    except UnsupportedLens as error:
        problem, remedy = (
            str(error),
            "Calibrate that camera again, as pinhole-radtan or pinhole-equi in Kalibr",
        )
    except KeyError as error:
        problem = f"it has no {error.args[0]}"
    except (ValueError, TypeError, yaml.YAMLError) as error:
        problem = " ".join(str(error).split())
    except OSError as error:
        problem = str(error.strerror)
    except (cv2.error, SystemError):
        problem = "OpenCV cannot parse it"
    raise InputError(f"{', '.join(map(str, files))}: cannot use this calibration: {problem}. {remedy}.")


def with_colour_first(rig: Sequence[RigCamera], colour: int) -> list[RigCamera]:
    """The rig as seen from its camera at the position `colour`. The others follow in order, from cam1."""
    members, to_first = (
        [rig[colour], *rig[:colour], *rig[colour + 1 :]],
        np.linalg.inv(rig[colour].from_colour),
    )
    return [
        replace(member, name=f"cam{index}", from_colour=member.from_colour @ to_first)
        for index, member in enumerate(members)
    ]


def with_size(member: RigCamera, source: object, width: int, height: int) -> RigCamera:
    """Checks the calibration's size against the data's, or adopts the data's if it states none."""
    camera = member.camera
    if camera.width:
        require_size(source, (width, height), (camera.width, camera.height))
    off_centre = max(abs(camera.cx / width - 0.5), abs(camera.cy / height - 0.5))
    if off_centre > (_MOST_OFF_CENTRE if camera.width else _MOST_OFF_CENTRE_UNSIZED):
        raise InputError(
            f"{source} is {width}×{height}, but the calibration puts the centre of {member.name} at "
            f"({camera.cx:.0f}, {camera.cy:.0f}). Use data and a calibration of the same size."
        )
    return replace(member, camera=replace(camera, width=width, height=height))


def write_camchain(path: Path, rig: Sequence[RigCamera]) -> None:
    chain = {}
    for index, member in enumerate(rig):
        camera = member.camera
        entry = {
            "camera_model": "pinhole",
            "intrinsics": list(camera.intrinsics),
            "distortion_model": camera.lens,
            "distortion_coeffs": [float(value) for value in camera.distortion],
            "resolution": [int(camera.width), int(camera.height)],
        }
        if index:
            entry["T_cn_cnm1"] = (member.from_colour @ np.linalg.inv(rig[index - 1].from_colour)).tolist()
        chain[member.name] = entry | ({"rostopic": member.topic} if member.topic else {})
    path.write_text(yaml.safe_dump(chain, default_flow_style=None, sort_keys=False, width=200))


def _read_camchain(path: Path) -> list[RigCamera]:
    text = path.read_text("utf-8-sig", errors="replace").removeprefix("%YAML:1.0")
    chain = yaml.safe_load(text.expandtabs(2))
    if not isinstance(chain, dict):
        raise KeyError("cam0")
    if "camera_matrix" in chain:
        return [RigCamera("cam0", _ros_camera(chain))]
    rig: list[RigCamera] = []
    for index in range(max(1, sum(bool(re.fullmatch(r"cam\d+", str(key))) for key in chain))):
        entry = chain[name := f"cam{index}"]
        from_colour = _rigid(entry["T_cn_cnm1"]) @ rig[-1].from_colour if rig else np.eye(4)
        rig.append(
            RigCamera(name, _kalibr_camera(name, entry), from_colour, str(entry.get("rostopic") or ""))
        )
    # Kalibr numbers cameras in the order that it was given their topics.
    others = [index for index, member in enumerate(rig) if member.topic and not member.has_event_topic]
    colour = [index for index in others if re.search("colou?r|rgb", rig[index].topic)]
    if not (rig[0].has_event_topic and len(colour) == 1):
        return rig
    rig = with_colour_first(rig, colour[0])
    order = ", ".join(f"{member.name} is {member.topic}" for member in rig)
    warn(f"{path} lists an event camera first. Going by the topics, {order}.")
    return rig


def _ros_camera(info: dict[str, Any]) -> Camera:
    """The file of ROS's camera_calibration, which describes one camera."""
    fx, _, cx, _, fy, cy, *_ = info["camera_matrix"]["data"]
    size, lens = (info["image_width"], info["image_height"]), info.get("distortion_model", "plumb_bob")
    return checked_camera(size, (fx, fy, cx, cy), info["distortion_coefficients"]["data"], lens)


def _kalibr_camera(name: str, entry: dict[str, Any]) -> Camera:
    intrinsics = entry["intrinsics"]
    if (model := str(entry.get("camera_model", "pinhole")).lower()) != "pinhole":
        raise UnsupportedLens(f"the {model} lens of {name} is not supported, only pinhole cameras are")
    lens = entry.get("distortion_model", "radtan")
    return checked_camera(entry["resolution"], intrinsics, entry.get("distortion_coeffs") or (), lens)


def checked_camera(size: Any, intrinsics: Any, distortion: Any, lens_name: str) -> Camera:
    """A camera from values as files give them. Raises ValueError with the cause."""
    lens: Any = _LENSES.get(str(lens_name).lower())
    if lens is None:
        raise UnsupportedLens(f"the {lens_name} lens is not supported, only radtan and equidistant are")
    size, intrinsics, distortion = (np.array(part, float).ravel() for part in (size, intrinsics, distortion))
    if np.isnan(intrinsics).any():
        raise ValueError("a camera's intrinsics are still .nan; calibrate it, with Kalibr for instance")
    if len(size) != 2 or len(intrinsics) != 4 or not np.isfinite([*size, *intrinsics, *distortion]).all():
        raise ValueError("a camera needs a resolution [width, height] and intrinsics [fx, fy, cx, cy]")
    if min(intrinsics[:2]) <= 0:
        raise ValueError("a focal length is not positive, so that camera is not calibrated")
    if not distortion[8:].any():
        distortion = distortion[:8] if len(distortion) else np.zeros(4)
    if len(distortion) not in _COEFFICIENT_COUNTS[lens]:
        counts = " or ".join(map(str, _COEFFICIENT_COUNTS[lens]))
        raise ValueError(f"{lens} takes {counts} distortion coefficients, not {len(distortion)}")
    fx, fy, cx, cy = intrinsics.tolist()
    return Camera(int(size[0]), int(size[1]), fx, fy, cx, cy, tuple(distortion.tolist()), lens)


def _rigid(rows: Any) -> np.ndarray:
    matrix = np.array(rows, float).reshape(-1, 4)
    if np.isnan(matrix).any():
        raise ValueError(
            "the extrinsics (T_cn_cnm1) are still .nan; calibrate the rig, with Kalibr for instance"
        )
    rotation = matrix[:3, :3]
    is_rotation = len(matrix) >= 3 and np.allclose(rotation @ rotation.T, np.eye(3), atol=0.01)
    if not is_rotation or np.linalg.det(rotation) < 0 or not np.allclose(matrix[3:], (0, 0, 0, 1)):
        raise ValueError("the extrinsics are not a rotation and a translation above a last row of 0 0 0 1")
    if not (baseline := np.linalg.norm(matrix[:3, 3])) <= _LONGEST_BASELINE:
        raise ValueError(
            f"the extrinsics put two cameras {baseline:.0f} m apart; translations must be in metres"
        )
    return np.vstack([matrix[:3], (0, 0, 0, 1)])


def _is_opencv(path: Path) -> bool:
    with path.open("rb") as file:
        return b"opencv-matrix" in file.read(1 << 16)


def _read_opencv(files: Sequence[Path]) -> list[RigCamera]:
    """Each pair has the colour camera as its camera 1. A pair may be split into intrinsics and extrinsics."""
    stored = [_opencv_values(file) for file in files]
    pairs = [values for values in stored if "r" in values and "t" in values]
    if not pairs and any(key.format("") in stored[0] for key in _MATRIX_KEYS):
        return [RigCamera("cam0", _opencv_camera(stored[0], ""))]
    if not pairs:
        raise KeyError("R and T, as cv2.stereoCalibrate gives them")
    common = {key: value for values in stored if "t" not in values for key, value in values.items()}
    rig = [RigCamera("cam0", _opencv_camera(common | pairs[0], 1))]
    for index, pair in enumerate(pairs, 1):
        rotation = cv2.Rodrigues(pair["r"])[0] if np.size(pair["r"]) == 3 else pair["r"]
        from_colour = _rigid(np.column_stack([rotation, np.ravel(pair["t"])]))
        rig.append(RigCamera(f"cam{index}", _opencv_camera(common | pair, 2), from_colour))
    return rig


def _opencv_values(path: Path) -> dict[str, Any]:
    text = path.read_text("utf-8-sig", errors="replace")
    storage = cv2.FileStorage(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
    values = {}
    for key in storage.root().keys():  # noqa: SIM118 (a FileNode is not iterable)
        node, name = storage.getNode(key), key.lower().replace("_", "")
        if node.isString():
            values[name] = node.string()
        elif node.isMap() and not node.getNode("dt").empty():
            values[name] = node.mat()
    return values


def _opencv_camera(values: dict[str, Any], number: int | str) -> Camera:
    def first_of(patterns: Sequence[str]) -> Any:
        keys = [pattern.format(number) for pattern in patterns]
        return values[next((key for key in keys if key in values), keys[0].upper())]

    (fx, _, cx), (_, fy, cy), _ = first_of(_MATRIX_KEYS)
    distortion = first_of(_DISTORTION_KEYS)
    lens = values.get(f"distortionmodel{number}", values.get("distortionmodel"))
    if lens is None and np.shape(distortion) == (4, 1) and np.any(distortion):  # cv2.fisheye gives these.
        raise ValueError(
            f"four coefficients fit two lenses; add distortion_model{number}: radtan or equidistant"
        )
    return checked_camera((0, 0), (fx, fy, cx, cy), distortion, lens or "radtan")
