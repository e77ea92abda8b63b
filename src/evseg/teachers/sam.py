"""SAM 2.1 (Ravi et al., 2024): a frame is encoded once, and each box or click then gives a mask."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from transformers import Sam2Config, Sam2Model

from evseg.core.errors import InputError
from evseg.inference.backends.pytorch import pick_device, pick_dtype
from evseg.teachers.hub import load_network, loading, model_folder
from evseg.teachers.prompts import SAM, Box, Point, is_positive

QUICK_SIDE = 512
"""Events gain little from the finer outlines of 1024, which takes four times as long."""
_MEAN, _DEVIATION = (
    np.array([123.675, 116.28, 103.53], np.float32),
    np.array([58.395, 57.12, 57.375], np.float32),
)
_FEATURE_STRIDES = (4, 8, 16)
_MASK_THRESHOLD = -1.0  # At SAM's own 0, outlines run slightly inside the objects.
_BOX_MARGIN = 0.1  # A mask may pass its box by this share of the box's size.
_SPECK = 0.02  # Islands and holes below this share of the mask's area are noise.
_SCORE_SLACK = 0.15  # A larger mask wins over the best-scored one, if its score is this close.


@dataclass(frozen=True, eq=False)
class Embedding:
    features: list[torch.Tensor]
    width: int
    height: int


class Sam:
    def __init__(self, name: str | Path = SAM, device: str | None = None, largest_side: int = 1024) -> None:
        """Frames are encoded as squares of at most `largest_side`. Half the side takes a quarter the time."""
        self._device, folder = pick_device(device), model_folder(name)
        with loading(name):
            if Sam2Config.get_config_dict(folder)[0].get("model_type") not in ("sam2", "sam2_video"):
                raise InputError(f"{name} is not SAM 2. Choose a model such as {SAM}.")
            config = Sam2Config.from_pretrained(folder)
            side = self._side = min(config.prompt_encoder_config.image_size, largest_side)
            config.prompt_encoder_config.image_size = side
            config.vision_config.backbone_feature_sizes = [[side // n, side // n] for n in _FEATURE_STRIDES]
            self._network = load_network(Sam2Model, folder, config, self._device)

    @torch.inference_mode()
    def encode(self, image: np.ndarray) -> Embedding:
        """`image` is uint8 RGB."""
        height, width, _ = image.shape
        interpolation = cv2.INTER_AREA if min(width, height) > self._side else cv2.INTER_LINEAR
        square = cv2.resize(image, (self._side, self._side), interpolation=interpolation)
        pixels = torch.from_numpy((square - _MEAN) / _DEVIATION).permute(2, 0, 1)[None]
        with torch.autocast(self._device.type, torch.bfloat16, pick_dtype(self._device) == torch.bfloat16):
            features = self._network.get_image_embeddings(pixels.to(self._device))
        return Embedding([level.float().contiguous() for level in features], width, height)

    @torch.inference_mode()
    def segment(self, frame: Embedding, box: Box | None = None, points: Sequence[Point] = ()) -> np.ndarray:
        """The object's mask [H, W], as booleans."""
        scale = torch.tensor([self._side / frame.width, self._side / frame.height])
        prompts = {}
        if box is not None:
            prompts["input_boxes"] = (torch.tensor(box) * scale.repeat(2))[None, None]
        if points:
            prompts["input_points"] = (torch.tensor([point[:2] for point in points]) * scale)[None, None]
            prompts["input_labels"] = torch.tensor([[[int(is_positive(point)) for point in points]]])
        output = self._network(
            image_embeddings=frame.features,
            multimask_output=box is None and len(points) == 1,
            **{name: value.to(self._device) for name, value in prompts.items()},
        )
        # One click could mean a part or the whole, so it gives three masks. Objects are wholes.
        candidates, scores = output.pred_masks[0, 0], output.iou_scores[0, 0]
        areas = (candidates > 0).sum((1, 2))
        logits = candidates[torch.where(scores >= scores.max() - _SCORE_SLACK, areas, -1).argmax()]
        mask = cv2.resize(logits.cpu().numpy(), (frame.width, frame.height)) > _MASK_THRESHOLD
        if box is not None and not points:
            mask &= _near(box, frame.width, frame.height)
        smallest = _SPECK * np.count_nonzero(mask)
        return ~_without_specks(~_without_specks(mask, smallest), smallest)


def _near(box: Box, width: int, height: int) -> np.ndarray:
    left, top, right, bottom = box
    columns = np.abs(np.arange(width) + 0.5 - (left + right) / 2) <= (0.5 + _BOX_MARGIN) * (right - left)
    rows = np.abs(np.arange(height) + 0.5 - (top + bottom) / 2) <= (0.5 + _BOX_MARGIN) * (bottom - top)
    return rows[:, None] & columns


def _without_specks(mask: np.ndarray, smallest: float) -> np.ndarray:
    _, components, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    return mask & (stats[:, cv2.CC_STAT_AREA] >= smallest)[components]
