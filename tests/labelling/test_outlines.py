from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from evseg.labelling.calibration.outlines import masks_miss_frames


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


def misses(mask):
    frames = SimpleNamespace(
        annotated=np.array([0]),
        camera=SimpleNamespace(width=640),
        mask=lambda _: mask,
        grey=lambda _: 60 + 70 * drawn().astype(np.float32),
        inv_depth=lambda _: np.where(drawn(), 2, 1.5).astype(np.float32),
    )
    with ThreadPoolExecutor(1) as pool:
        return masks_miss_frames(frames, pool)


@pytest.mark.parametrize("margin", [0, 3, -3, 6, -6, 9])
def test_masks_that_are_loose_all_round_belong_to_their_frames(margin):
    assert not misses(drawn(margin))


@pytest.mark.parametrize("shift", [8, -14, 24])
def test_masks_that_lie_beside_their_objects_do_not(shift):
    assert misses(drawn(shift=shift))
