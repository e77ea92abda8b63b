"""What a model makes of a training clip, for TensorBoard."""

import numpy as np
import torch
from torch import Tensor

from evseg.core.events import UNKNOWN
from evseg.models.base import Inputs, Model
from evseg.rendering.pictures import BACKDROP, PLAIN, POLARITY, overlay
from evseg.training.targets import LABEL, X, Y


@torch.no_grad()
def sample_picture(model: Model, clip: Inputs, points: Tensor) -> np.ndarray:
    """The last segment of the first clip: its input, its labelled points and the prediction."""
    clip = Inputs(*(None if part is None else part[:1] for part in clip))
    scene = _input_picture(clip.segment(-1))
    logits = model(clip)[0, -1, -1:, : len(model.spec.classes)].float()
    predicted = model.upsample(logits, *scene.shape[:2])[0].argmax(dim=0).byte().cpu().numpy()

    known = points[0, -1][points[0, -1, :, LABEL] != UNKNOWN].cpu().numpy()
    colours = np.array([colour if any(colour) else PLAIN for colour in model.spec.colours], np.uint8)
    truth = np.full_like(scene, BACKDROP)
    truth[known[:, Y], known[:, X]] = colours[known[:, LABEL]]
    return np.hstack([scene, truth, overlay(scene, predicted, model.spec.colours)])


def _input_picture(segment: Inputs) -> np.ndarray:
    if segment.frame is not None:
        return (255 * segment.frame[0].movedim(0, -1)).byte().contiguous().cpu().numpy()
    assert segment.grid is not None
    sign = segment.grid[0].sum(dim=0).sign().long().cpu().numpy()
    return np.array([BACKDROP, POLARITY[1], POLARITY[0]], np.uint8)[sign]
