"""MP4 video that plays in a browser: H.264, yuv420p, with its index at the front."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np

_SHORTEST_US, _LONGEST_US = 8333, 1_000_000
_BT601, _SRGB, _BT709 = 6, 13, 1  # FFmpeg's codes for the matrix, transfer curve and primaries


@contextmanager
def video_writer(path: Path, frame_us: int) -> Iterator[Callable[[np.ndarray], None]]:
    """Yields a function that appends an RGB picture. Each lasts `frame_us`, within what players can show."""
    import av

    fps = Fraction(1_000_000, min(max(frame_us, _SHORTEST_US), _LONGEST_US)).limit_denominator(100)
    with av.open(f"file:{path}", "w", "mp4", {"movflags": "faststart"}) as mp4:
        # Events are noise to an encoder: slower presets take several times as long to save little.
        stream = mp4.add_stream("libx264", fps, {"preset": "ultrafast"})
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        codec.pix_fmt, codec.thread_count = "yuv420p", 1
        codec.colorspace, codec.color_trc, codec.color_primaries = _BT601, _SRGB, _BT709

        def append(picture: np.ndarray) -> None:
            height, width = picture.shape[:2]
            even = cv2.copyMakeBorder(picture, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
            if not codec.is_open:
                codec.height, codec.width = even.shape[:2]
            planes = cv2.cvtColor(even, cv2.COLOR_RGB2YUV_I420)
            mp4.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))

        yield append
        mp4.mux(stream.encode())
