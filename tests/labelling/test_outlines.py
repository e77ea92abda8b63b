from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from evseg import InputError
from evseg.labelling.calibration.outlines import require_matching_masks


def drawn(margin=0, shift=0):
    mask = np.zeros((480, 640), np.uint8)
    cv2.circle(mask, (200 + shift, 200 + shift), 60 + margin, 1, -1)
    cv2.rectangle(
        mask,
        (350 + shift - margin, 250 + shift - margin),
        (500 + shift + margin, 340 + shift + margin),
        2,
        -1,
    )
    return mask


def check(mask, speed=0):
    """Frame 10 of 21 has the mask, and the objects move by `speed` pixels a frame."""
    frames = SimpleNamespace(
        t=np.arange(21),
        annotated=np.array([10]),
        camera=SimpleNamespace(width=640),
        mask=lambda _: mask,
        grey=lambda frame: 60 + 70 * drawn(shift=speed * (frame - 10)).astype(np.float32),
        inv_depth=lambda _: np.where(drawn(), 2, 1.5).astype(np.float32),
    )
    with ThreadPoolExecutor(1) as pool:
        return require_matching_masks("capture", frames, pool)


@pytest.mark.parametrize("speed", [0, 3])
@pytest.mark.parametrize("margin", [0, 3, -3, 6, -6, 9])
def test_masks_that_are_loose_all_round_belong_to_their_frames(margin, speed):
    assert check(drawn(margin), speed) is None


@pytest.mark.parametrize("shift", [8, -14, 24])
def test_masks_that_lie_beside_their_objects_do_not(shift):
    with pytest.raises(InputError, match="miss the edges"):
        check(drawn(shift=shift))


@pytest.mark.parametrize(
    ("lag", "speed", "words"), [(1, 2, "1 after"), (-2, 1, "2 before"), (7, 4, "7 after")]
)
@pytest.mark.parametrize("margin", [0, 5])
def test_masks_that_were_drawn_on_another_frame_name_it(lag, speed, words, margin):
    with pytest.raises(InputError, match=words):
        check(drawn(margin, lag * speed), speed)
