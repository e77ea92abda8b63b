"""The page of `evseg live`. To spare the network's cores, it draws only when a browser asks."""

from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from threading import Condition, Lock
from typing import Any

import cv2

from evseg.inference.live.loop import LiveResult
from evseg.inference.tracking.drawing import Trails
from evseg.web.server import Request, Response, serve

_LONGEST_WAIT_S = 1.0
_JPEG = (cv2.IMWRITE_JPEG_QUALITY, 92, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444)


@contextmanager
def live_page(title: str, port: int = 0) -> Iterator[tuple[str, Callable[[LiveResult], None]]]:
    """Yields the page's address, and a function that shows a result there."""
    screen = _Screen(title)
    with serve("live", {"GET state": screen.state}, port) as address:
        yield address, screen.show


def summary(result: LiveResult) -> dict[str, Any]:
    """What the page and the JSON lines say about a window."""
    return {
        "t": result.t,
        "events": len(result.segmentation.window.events),
        "latency_ms": round(1000 * result.latency, 1),
        "skipped": result.skipped,
        "objects": [asdict(found) for found in result.segmentation.objects],
    }


class _Screen:
    def __init__(self, title: str) -> None:
        self._changed, self._drawing, self._trails = Condition(), Lock(), Trails()
        self._latest: LiveResult | None = None
        self._count = 0
        self._state: dict[str, Any] = {"title": title, "count": 0}

    def show(self, result: LiveResult) -> None:
        with self._changed:
            self._latest, self._count = result, self._count + 1
            self._changed.notify_all()

    def state(self, request: Request) -> Response:
        """Waits a little for a result other than the one that the page has `seen`."""
        with self._changed:
            self._changed.wait_for(lambda: str(self._count) != request.query.get("seen"), _LONGEST_WAIT_S)
            result, count = self._latest, self._count
        with self._drawing:
            if result is not None and count > self._state["count"]:
                window = result.segmentation
                picture = self._trails.draw(window.picture(), window.objects)
                jpeg = b64encode(cv2.imencode(".jpg", picture[..., ::-1], _JPEG)[1]).decode()
                self._state |= summary(result) | {"count": count, "window_us": window.end - window.start}
                self._state["picture"] = f"data:image/jpeg;base64,{jpeg}"
            return Response.json(self._state)
