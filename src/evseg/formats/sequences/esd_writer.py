"""Writes a labelled capture as one sequence of ESD: RGB/, and the four MAT files in events/."""

from pathlib import Path

import cv2
import numpy as np

from evseg.core.capture import Capture, EventCamera
from evseg.core.errors import InputError
from evseg.core.events import UNKNOWN
from evseg.core.recording import Recording
from evseg.core.runtime.output import new_folder
from evseg.formats.capture.folder import open_capture
from evseg.formats.capture.frames import write_image
from evseg.formats.open import open_recording
from evseg.formats.sequences import esd

MOST_EVENTS = 40_000_000
"""A v5 variable holds 2 GiB, and an event takes 48 bytes. An ESD sequence has about 150,000."""
_WIDEST_RAY = 2.0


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
    with new_folder(Path(out), ("RGB", "events"), overwrite) as folder:
        for name in ("events", "RGB/images", "RGB/masks"):
            (folder / name).mkdir(parents=True)
        for side, recording in recordings.items():
            variables = {
                esd.EVENTS: _event_table(recording),
                esd.FRAME_TIMES: capture.t[:, None] * 1000,
                esd.SENSOR_SIZE: np.array([recording.width, recording.height]),
            }
            _save(folder / "events" / f"{side}.mat", variables)
        _write_frames(capture, cameras, folder)


class EventView:
    """Finds the pixel of the colour camera that each pixel of an event camera sees."""

    def __init__(self, capture: Capture, rig: EventCamera) -> None:
        rays = capture.camera.rays().reshape(-1, 2)
        self._directions = np.column_stack([rays, np.ones(len(rays))]) @ rig.from_colour[:3, :3].T
        self._origin = rig.from_colour[:3, 3]
        # Points land on an undistorted grid, which is coarse enough for them to leave no gaps.
        self._focal = min(rig.camera.fx, capture.camera.fx / 1.5)
        cells = np.rint(rig.camera.rays().clip(-_WIDEST_RAY, _WIDEST_RAY) * self._focal).astype(int)
        self._corner = cells.min((0, 1))
        self._cells, self._size = cells - self._corner, np.ptp(cells, axis=(0, 1)) + 1

    def sources(self, depth: np.ndarray) -> np.ndarray:
        """[H, W]: flat positions in the colour image, of the nearest surface, or -1 where none is seen."""
        pixels = np.flatnonzero(depth)
        points = self._directions[pixels] * depth.flat[pixels][:, None] + self._origin
        z = points[:, 2].clip(1e-6)
        cells = np.rint(points[:, :2] / z[:, None] * self._focal).astype(int) - self._corner
        seen = ((cells >= 0) & (cells < self._size)).all(axis=1)
        nearest = np.full(self._size, empty := np.iinfo(np.int64).max)
        np.minimum.at(nearest, tuple(cells[seen].T), (z[seen] * 1000).astype(np.int64) << 32 | pixels[seen])
        found = nearest[self._cells[..., 0], self._cells[..., 1]]
        return np.where(found == empty, -1, found & 0xFFFFFFFF)


def _event_table(recording: Recording) -> np.ndarray:
    table = recording.events.table()
    if len(table) > MOST_EVENTS:
        raise InputError(f"{recording.path} has more events than a MAT file holds. Label a shorter capture.")
    events = table.between()
    if events.label is None or events.depth is None:
        raise InputError(
            f"{recording.path} has no labels or no depths. Give the folder that `evseg label` wrote."
        )
    columns = (events.x, events.y, 2.0 * events.p - 1, events.t * 1000, events.depth * 1000, events.label)
    return np.stack(columns, dtype=float).T


def _write_frames(capture: Capture, cameras: dict[str, EventCamera], folder: Path) -> None:
    views = {side: EventView(capture, rig) for side, rig in cameras.items()}
    frames, masks = ({side: _cells(len(capture.t)) for side in views} for _ in range(2))
    for index in range(len(capture.t)):
        colour, depth = capture.colour[index], capture.depth[index]
        mask = capture.masks[index] if index in capture.annotated else None
        write_image(folder / "RGB" / "images" / f"{index + 1}.png", colour)
        if mask is not None:
            write_image(folder / "RGB" / "masks" / f"{index + 1}.png", mask)
        for side, view in views.items():
            sources = view.sources(depth)
            frames[side][0, index] = _gathered(cv2.cvtColor(colour, cv2.COLOR_RGB2GRAY), sources, 0)
            if mask is not None:
                masks[side][0, index] = _gathered(mask, sources, UNKNOWN)
    _save(folder / "events" / esd.FRAMES_FILE, {f"event_frame_{side}_list": frames[side] for side in views})
    _save(folder / "events" / esd.MASKS_FILE, {f"mask_{side}": masks[side] for side in views})


def _gathered(image: np.ndarray, sources: np.ndarray, unseen: int) -> np.ndarray:
    return np.where(sources < 0, np.uint8(unseen), image.ravel()[sources])


def _cells(count: int) -> np.ndarray:
    cells = np.empty((1, count), object)
    cells.fill(np.empty((0, 0)))
    return cells


def _save(path: Path, variables: dict[str, np.ndarray]) -> None:
    from scipy.io import savemat

    savemat(path, variables, do_compression=True)
