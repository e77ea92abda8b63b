"""Writes a labelled capture as one sequence of ESD: RGB/, and the four MAT files in events/."""

from functools import partial
from pathlib import Path

import cv2
import numpy as np
from scipy.io import savemat

from evseg.core.capture import Capture, EventCamera
from evseg.core.errors import InputError
from evseg.core.events import UNKNOWN
from evseg.core.geometry.cameras import WIDEST_RAY, in_image, pinhole_around, project
from evseg.core.geometry.poses import transform
from evseg.core.recording import Recording
from evseg.core.runtime.output import new_folder
from evseg.formats.capture.folder import open_capture
from evseg.formats.images.files import write_image
from evseg.formats.open import open_recording
from evseg.formats.sequences import esd

MOST_EVENTS = 40_000_000
"""A v5 variable holds 2 GiB, and an event takes 48 bytes. An ESD sequence has about 150,000."""
_save = partial(savemat, do_compression=True)


def write_esd(
    capture: str | Path | Capture, labelled: str | Path, out: str | Path, *, overwrite: bool = False
) -> None:
    """`labelled` is the folder that `label` wrote. The first event camera is left, the second right."""
    capture = capture if isinstance(capture, Capture) else open_capture(capture)
    if len(capture.event_cameras) > len(esd.SIDES):
        raise InputError(
            f"{capture.path} has over two event cameras, but ESD's layout has two. Move some away."
        )
    cameras = dict(zip(esd.SIDES, capture.event_cameras, strict=False))
    recordings = {side: open_recording(Path(labelled) / f"{rig.name}.h5") for side, rig in cameras.items()}
    inputs = capture.path, labelled
    with new_folder(Path(out), ("RGB", "events"), overwrite, verb="convert --esd", inputs=inputs) as folder:
        for name in ("events", "RGB/images", "RGB/masks"):
            (folder / name).mkdir(parents=True)
        for side, recording in recordings.items():
            variables = {
                esd.EVENTS: _event_table(recording, capture),
                esd.FRAME_TIMES: capture.t[:, None] * 1000,
                esd.SENSOR_SIZE: np.array([recording.width, recording.height]),
            }
            _save(folder / "events" / f"{side}.mat", variables)
        _write_frames(capture, cameras, folder)


class Reprojection:
    """Finds the pixel of the colour camera that each pixel of an event camera sees."""

    def __init__(self, capture: Capture, rig: EventCamera) -> None:
        self._colour_rays, self._from_colour = _at_unit_depth(capture.camera.rays()), rig.from_colour
        # Points land on an undistorted grid, which is coarse enough for them to leave no gaps.
        rays = rig.camera.rays().clip(-WIDEST_RAY, WIDEST_RAY)
        self._grid = pinhole_around(rays, min(rig.camera.fx, capture.camera.fx / 1.5))
        self._cells = np.rint(project(self._grid, _at_unit_depth(rays))).astype(int)

    def sources(self, depth: np.ndarray) -> np.ndarray:
        """[H, W]: flat positions in the colour image, of the nearest surface, or -1 where none is seen."""
        points = transform(self._from_colour, self._colour_rays[depth > 0] * depth[depth > 0, None])
        cells = np.rint(project(self._grid, points)).astype(int)
        seen = in_image(self._grid, cells) & (points[:, 2] > 0)
        # With the depth in the high bits and the pixel in the low ones, a minimum is a z-buffer.
        keys = (points[:, 2] * 1000).astype(np.int64) << 32 | np.flatnonzero(depth > 0)
        nearest = np.full((self._grid.width, self._grid.height), empty := np.iinfo(np.int64).max)
        np.minimum.at(nearest, tuple(cells[seen].T), keys[seen])
        found = nearest[self._cells[..., 0], self._cells[..., 1]]
        return np.where(found == empty, -1, found & 0xFFFFFFFF)


def _at_unit_depth(rays: np.ndarray) -> np.ndarray:
    return np.dstack([rays, np.ones(rays.shape[:2])])


def _event_table(recording: Recording, capture: Capture) -> np.ndarray:
    table = recording.events.table()
    if len(table) > MOST_EVENTS:
        raise InputError(f"{recording.path} has more events than a MAT file holds. Label a shorter capture.")
    events = table.between()
    if events.label is None or events.depth is None:
        raise InputError(
            f"{recording.path} has no labels or no depths. Give the folder that `evseg label` wrote."
        )
    ids = events.label
    if events.instance is not None and len(recording.classes) < len(capture.classes):
        ids = np.where(ids == UNKNOWN, UNKNOWN, events.instance)  # Objects share a class, and masks hold ids.
    columns = (events.x, events.y, 2.0 * events.p - 1, events.t * 1000, events.depth * 1000, ids)
    return np.stack(columns, dtype=float).T


def _write_frames(capture: Capture, cameras: dict[str, EventCamera], folder: Path) -> None:
    views = {side: Reprojection(capture, rig) for side, rig in cameras.items()}
    frames, masks = ({side: _cells(len(capture.t)) for side in views} for _ in range(2))
    for index in range(len(capture.t)):
        colour, depth = capture.colour[index], capture.depth[index]
        mask = capture.masks[index] if index in capture.annotated else None
        write_image(folder / "RGB" / "images" / f"{index + 1}.png", colour)
        if mask is not None:
            write_image(folder / "RGB" / "masks" / f"{index + 1}.png", mask)
        grey = cv2.cvtColor(colour, cv2.COLOR_RGB2GRAY)
        for side, view in views.items():
            sources = view.sources(depth)
            frames[side][0, index] = np.where(sources < 0, 0, grey.ravel()[sources])
            if mask is not None:
                masks[side][0, index] = np.where(sources < 0, UNKNOWN, mask.ravel()[sources])
    _save(folder / "events" / esd.FRAMES_FILE, {f"event_frame_{side}_list": frames[side] for side in views})
    _save(folder / "events" / esd.MASKS_FILE, {f"mask_{side}": masks[side] for side in views})


def _cells(count: int) -> np.ndarray:
    cells = np.empty((1, count), object)
    cells.fill(np.empty((0, 0)))
    return cells
