"""The page of `evseg annotate`. It sends what the user did, and gets back all that it should show."""

import webbrowser
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Lock, Thread
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from evseg.core.errors import InputError
from evseg.rendering.pictures import INSTANCE_COLOURS, overlay
from evseg.rendering.report import picture_uri
from evseg.teachers.annotation.editor import Editor
from evseg.teachers.prompts import Box, Point
from evseg.web.server import Request, Response, Route, serve

_Coordinate = Annotated[float, msgspec.Meta(ge=-1e5, le=1e5)]


class _Action(msgspec.Struct):
    """`number` is the chosen object. Without a `frame`, the one most worth annotating is meant."""

    do: Literal["show", "propose", "paint", "accept", "remove", "rename", "undo"]
    frame: int | None = None
    number: int | None = None
    box: Box | None = None
    point: Point | None = None
    stroke: list[tuple[_Coordinate, _Coordinate]] = []
    radius: Annotated[float, msgspec.Meta(gt=0, le=500)] = 1
    name: str = ""


def run_page(editor: Editor, port: int, browser: bool) -> None:
    """Until Finish is clicked, or Ctrl-C."""
    page = AnnotationPage(editor)
    with serve("annotate", page.routes, port) as address, TemporaryDirectory() as private:
        print(f"Annotate at {address}\nChanges are saved as you go. Finish, or Ctrl-C, ends it.", flush=True)
        if browser:
            # Other users can read a browser's command line, so the address goes through a private file.
            (link := Path(private, "annotate.html")).write_text(
                f'<meta http-equiv="refresh" content="0; url={address}">'
            )
            Thread(target=webbrowser.open, args=(link.as_uri(),), daemon=True).start()
        with suppress(KeyboardInterrupt):
            page.finished.wait()
    page.close()


class AnnotationPage:
    def __init__(self, editor: Editor) -> None:
        self._editor, self._editing, self._encoding, self.finished = editor, Lock(), Lock(), Event()
        self.routes: dict[str, Route] = {
            "POST act": self._act,
            "POST prepare": self._prepare,
            "POST finish": self._finish,
        }

    def close(self) -> None:
        """Waits for the requests in progress, and lets no other change anything."""
        self.finished.set()
        with self._editing, self._encoding:
            pass

    def _act(self, request: Request) -> Response:
        with self._editing:
            editor, action = self._editor, self._parse(request)
            frame, number = editor.best_frame() if action.frame is None else action.frame, action.number
            try:
                match action.do:
                    case "propose":
                        with self._encoding:
                            number = editor.propose(frame, number, action.box, action.point)
                    case "paint" if action.stroke:
                        number = editor.paint(frame, number, action.stroke, action.radius)
                    case "accept":
                        editor.accept(frame)
                    case "remove" if number:
                        editor.remove(frame, number)
                    case "rename" if number:
                        editor.rename(frame, number, action.name)
                    case "undo":
                        frame = editor.undo()
            except OSError as error:
                raise InputError(f"That was not saved: {error}. Mend that, and try again.") from error
            return Response.json(self._state(frame, number))

    def _prepare(self, request: Request) -> Response:
        """Encodes a frame while the user looks at it. Meanwhile the page can still move and paint."""
        with self._encoding:
            self._editor.encode(self._parse(request).frame or 0)
        return Response.json({})

    def _finish(self, _: Request) -> Response:
        self.finished.set()
        return Response.json({})

    def _parse(self, request: Request) -> _Action:
        if self.finished.is_set():
            raise InputError("Annotation has ended. Run `evseg annotate` again to go on.")
        try:
            action = msgspec.convert(request.body, _Action)
        except msgspec.ValidationError as error:
            raise InputError(f"The request is not understood: {error}.") from error
        if not 0 <= (action.frame or 0) < len(self._editor.subject):
            raise InputError(f"There is no frame {action.frame}.")
        if not 0 <= (action.number or 0) < len(self._editor.masks.names):
            raise InputError(f"There is no object {action.number}. Load the page again.")
        return action

    def _state(self, frame: int, number: int | None) -> dict[str, Any]:
        editor, subject, masks = self._editor, self._editor.subject, self._editor.masks
        (source, mask), image = editor.shown(frame), subject.rgb(frame)
        areas = np.bincount(mask.ravel(), minlength=len(masks.names))
        return {
            "title": subject.path.resolve().name,
            "frame": frame,
            "frames": len(subject),
            "annotated": sorted(masks.annotated),
            "source": source,
            "locked": frame in masks.locked,
            "number": number if number and number < len(masks.names) else None,
            "objects": [
                {"number": n, "name": name, "colour": INSTANCE_COLOURS[n], "present": bool(areas[n])}
                for n, name in enumerate(masks.names[1:], 1)
            ],
            "canUndo": editor.can_undo,
            "picture": picture_uri(overlay(image, mask, INSTANCE_COLOURS)),
        }
