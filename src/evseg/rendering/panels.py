"""One window of a recording, drawn once for each kind of thing that is known about it."""

from collections.abc import Callable, Mapping, Sequence

import cv2
import numpy as np

from evseg.core.errors import InputError, unknown_name
from evseg.core.events import UNKNOWN, Events
from evseg.core.geometry.view import View
from evseg.core.palette import Colour, recoloured
from evseg.core.recording import Recording, Timeline
from evseg.core.windows import Window
from evseg.rendering import pictures
from evseg.rendering.captions import Legend, captioned, time_caption
from evseg.rendering.pictures import INSTANCE_COLOURS


class Panels:
    """The panels named in `show`, or all that the recording has. `sample` is a chunk of its events.

    `reconstruct` gives the grey picture at a time.
    """

    def __init__(
        self,
        recording: Recording,
        sample: Events,
        show: Sequence[str] = (),
        colours: Mapping[str, str | Colour] | None = None,
        reconstruct: Callable[[int], np.ndarray] | None = None,
    ) -> None:
        classes = recording.classes[:UNKNOWN] or tuple(map(str, range(UNKNOWN)))
        self._colours = recoloured(classes, INSTANCE_COLOURS, colours or {})
        self._recording, self._sample, self._reconstruct = recording, sample, reconstruct
        self._size = recording.width, recording.height
        self._mask_view = View(*self._size, recording.rectify_map if recording.rectified else None)
        known = np.empty(0) if sample.depth is None else sample.depth[sample.depth > 0]
        self._depths = tuple(np.percentile(known, [2, 98]).tolist()) if len(known) else None
        panels: dict[str, tuple[object, Callable[[Window], np.ndarray]]] = {
            "events": (sample, self._events),
            "labels": (sample.label, self._labels),
            "instances": (sample.instance, self._instances),
            "depth": (self._depths, self._depth),
            "frames": (recording.frames, self._frame),
            "masks": (recording.masks or recording.instance_masks, self._mask),
            "pictures": (reconstruct, self._picture),
        }
        present = [name for name, (content, _) in panels.items() if content is not None]
        for name in show:
            if name not in panels:
                raise unknown_name("panel", name, panels)
            if name not in present:
                raise InputError(f"{recording.path} has no {name}. Show any of: {', '.join(present)}.")
        self._shown = {name: panels[name][1] for name in show or present}

    def __len__(self) -> int:
        return len(self._shown)

    def draw(self, window: Window, origin: int) -> list[np.ndarray]:
        """Each panel under its name, but the first under the time since `origin`."""
        captions = [time_caption(window, origin), *list(self._shown)[1:]]
        return [
            captioned(draw(window), text) for draw, text in zip(self._shown.values(), captions, strict=True)
        ]

    def legend(self) -> Legend:
        entries = []
        if "events" in self._shown:
            entries += [("ON", pictures.POLARITY[1]), ("OFF", pictures.POLARITY[0])]
        if self._shown.keys() & {"labels", "masks"}:
            entries += [(name, self._colours[label]) for label, name in self._class_names().items()]
        if "depth" in self._shown and self._depths:
            near, far = self._depths
            entries += [
                (f"{near:.2f} m", pictures.DEPTH_COLOURS[-1]),
                (f"{far:.2f} m", pictures.DEPTH_COLOURS[0]),
            ]
        return tuple(entries)

    def _class_names(self) -> dict[int, str]:
        if self._recording.classes:
            return dict(enumerate(self._recording.classes[:UNKNOWN]))
        masks = self._recording.masks
        seen = [
            np.unique(ids) for ids in (self._sample.label, masks[0] if masks else None) if ids is not None
        ]
        return {int(label): f"class {label}" for ids in seen for label in ids if label < UNKNOWN}

    def _events(self, window: Window) -> np.ndarray:
        return pictures.draw_events(window.events, *self._size)

    def _labels(self, window: Window) -> np.ndarray:
        return pictures.draw_events(window.events, *self._size, self._colours)

    def _instances(self, window: Window) -> np.ndarray:
        return pictures.draw_instances(window.events, *self._size)

    def _depth(self, window: Window) -> np.ndarray:
        assert self._depths
        return pictures.draw_depth(window.events, *self._size, *self._depths)

    def _frame(self, window: Window) -> np.ndarray:
        """The latest frame. One with fewer rows than the sensor covers its top."""
        picture = pictures.draw_events(Events.empty(), *self._size)
        if (frame := _latest(self._recording.frames, window)) is not None:
            frame = pictures.as_rgb(frame)
            if frame.shape[1] != picture.shape[1] or len(frame) > len(picture):
                frame = cv2.resize(frame, self._size, interpolation=cv2.INTER_AREA)
            picture[: len(frame)] = frame
        return picture

    def _picture(self, window: Window) -> np.ndarray:
        assert self._reconstruct
        return pictures.as_rgb(self._reconstruct(window.end))

    def _mask(self, window: Window) -> np.ndarray:
        """The latest mask, over the events in the mask's own view."""
        recording = self._recording
        picture = pictures.draw_plain(self._mask_view.apply(window).events, *self._size)
        if (mask := _latest(recording.masks or recording.instance_masks, window)) is None:
            return picture
        recording.check_mask(mask)
        return pictures.overlay(
            picture, mask if recording.masks else pictures.instance_shades(mask), self._colours
        )


def _latest(timeline: Timeline | None, window: Window) -> np.ndarray | None:
    position = timeline.latest(window.end) if timeline else -1
    return timeline[position] if timeline and position >= 0 else None
