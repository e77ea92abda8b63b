"""Writes a capture folder as its frames and events arrive."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np

from evseg.core.events import Events
from evseg.formats.capture.calibration import RigCamera, write_camchain
from evseg.formats.images.files import write_image
from evseg.formats.stored import RecordingWriter

PRODUCTS = ("rgb", "depth", "masks", "events", "poses.txt", "camchain.yaml", "timestamps.txt")
"""All that the writer makes, for `core.runtime.output.new_folder`."""


class CaptureWriter:
    """A context manager. `rig` is the colour camera, cam0, and then the event cameras."""

    def __init__(self, folder: Path, rig: Sequence[RigCamera]) -> None:
        self._folder, self._frames = folder, 0
        self._cameras = {member.name: member.camera for member in rig}
        self._recordings: dict[str, RecordingWriter] = {}
        for name in ("rgb", "depth", "masks", "events"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        write_camchain(folder / "camchain.yaml", rig)
        self._files = ExitStack()
        self._times = self._files.enter_context((folder / "timestamps.txt").open("w"))
        self._poses: list[str] = []

    def add_frame(
        self, t: int, colour: np.ndarray, depth: np.ndarray, mask: np.ndarray | None = None
    ) -> None:
        """`colour` is uint8 RGB, `depth` metres (0 or NaN where unknown), `mask` ids."""
        name = f"{self._frames:06d}.png"
        millimetres = np.rint(np.where((depth > 0) & (depth < 65.5), depth, 0) * 1000).astype(np.uint16)
        write_image(self._folder / "rgb" / name, colour)
        write_image(self._folder / "depth" / name, millimetres)
        if mask is not None:
            write_image(self._folder / "masks" / name, mask.astype(np.uint8))
        print(int(t), file=self._times)
        self._frames += 1

    def add_pose(self, t: int, colour_to_world: np.ndarray) -> None:
        from scipy.spatial.transform import Rotation

        values = (*colour_to_world[:3, 3], *Rotation.from_matrix(colour_to_world[:3, :3]).as_quat())
        self._poses.append(f"{t / 1e6:.6f} {' '.join(f'{value:.9f}' for value in values)}\n")

    def add_events(self, name: str, events: Events) -> None:
        """Keeps only what a camera records, so that no simulated truth reaches the capture."""
        if name not in self._recordings:
            path, camera = self._folder / "events" / f"{name}.h5", self._cameras[name]
            known = camera if np.isfinite(camera.fx) else None
            writer = RecordingWriter(path, camera.width, camera.height, camera=known)
            self._recordings[name] = self._files.enter_context(writer)
        self._recordings[name].add_events(Events(events.x, events.y, events.t, events.p))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._files.__exit__(*error)
        if self._poses:
            (self._folder / "poses.txt").write_text("".join(self._poses))
