"""The three kinds of teacher: semantic networks, panoptic networks, and detectors whose boxes go to SAM."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torchvision.ops import nms

from evseg.core.errors import InputError
from evseg.core.events import UNKNOWN
from evseg.inference.backends.pytorch import pick_device
from evseg.teachers.classes import BACKGROUND, ClassMap
from evseg.teachers.hub import load_network, loading, model_folder, quiet
from evseg.teachers.prediction import Prediction
from evseg.teachers.sam import QUICK_SIDE, Sam
from evseg.teachers.voting import FRAME_VIEWS, PICTURE_VIEWS, Augmentation, Detections, brightened, vote

_KINDS = {
    "ForObjectDetection": "detector",
    "ForSemanticSegmentation": "semantic",
    "ForUniversalSegmentation": "panoptic",
    "ForInstanceSegmentation": "panoptic",
    "ForSegmentation": "panoptic",
}
_LEAST_PROBABILITY = 0.5  # A pixel whose class is less likely is unknown.
_CANDIDATE_SHARE = 0.5  # An object with this share of the required confidence can still continue a track.
_SAME_BOX_IOU = 0.7
_MOST_OBJECTS = 50
_MOST_ENLARGEMENT, _LEAST_SIDE = 1.5, 384


class Teacher:
    """Called with a uint8 RGB image, it gives a `Prediction` in the ids of `classes`."""

    def __init__(
        self,
        name: str | Path,
        chosen: Sequence[str] | None,
        confidence: float,
        sam: str | Path,
        device: str | None,
    ) -> None:
        self._device, self._threshold = pick_device(device), _CANDIDATE_SHARE * confidence
        folder = model_folder(name)
        with loading(name):
            config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            architecture = (config.architectures or [config.model_type])[0]
            kind = next((kind for ending, kind in _KINDS.items() if architecture.endswith(ending)), None)
            if kind is None:
                raise InputError(
                    f"{name} is a {architecture}, which names no regions of an image. Choose a semantic or "
                    "panoptic network, or an object detector such as facebook/detr-resnet-50."
                )
            known = [str(config.id2label.get(number, "N/A")) for number in range(config.num_labels)]
            self.classes = ClassMap.of(known, chosen, has_background=kind == "detector")
            # OneFormer alone is told its task in words, so it has a tokenizer too.
            self._task = {"task_inputs": ["panoptic"]} if config.model_type == "oneformer" else {}
            processor = transformers.AutoProcessor if self._task else transformers.AutoImageProcessor
            self._processor = processor.from_pretrained(folder, trust_remote_code=False)
            self._network = load_network(getattr(transformers, architecture), folder, config, self._device)
        # Merged classes pool their votes, as their first member. The rest stay rivals of each other.
        ids = self.classes.ids.tolist()
        self._voted_as = np.array([ids.index(own) if own else number for number, own in enumerate(ids)])
        self._scores_masks = kind == "panoptic"
        # EoMT takes a square. Its semantic models cut the image into tiles, and its panoptic ones pad it.
        is_eomt = config.model_type.startswith("eomt")
        self._pads = is_eomt and not self._processor.do_split_image
        self.kind = "semantic" if is_eomt and not self._pads else kind
        self._sam = Sam(sam, device, QUICK_SIDE) if kind == "detector" else None

    def __call__(self, image: np.ndarray, is_picture: bool = False) -> Prediction:
        if self._sam:
            return self._outlined_boxes(image, PICTURE_VIEWS if is_picture else FRAME_VIEWS, self._sam)
        if not self._pads:
            return self._predict(image)
        (height, width), side = image.shape[:2], max(image.shape[:2])
        found = self._predict(np.pad(image, ((0, side - height), (0, side - width), (0, 0))))
        return replace(
            found, label=found.label[:height, :width], masks=found.masks[:, :height, :width].copy()
        )

    @torch.inference_mode()
    def _run(self, image: np.ndarray, **options: Any) -> Any:
        inputs = self._processor(
            images=np.ascontiguousarray(image),
            input_data_format="channels_last",
            return_tensors="pt",
            **self._task,
            **options,
        )
        return self._network(**inputs.to(self._device))

    @torch.inference_mode()
    def _predict(self, image: np.ndarray) -> Prediction:
        output = self._run(image)
        label = self._label(output, image.shape[:2])
        return self._segments(output, label) if self.kind == "panoptic" else Prediction.without_objects(label)

    def _label(self, output: Any, size: tuple[int, ...]) -> np.ndarray:
        """Merged classes add their probabilities, so what is either car or bus is surely a vehicle."""
        (result,) = self._processor.post_process_semantic_segmentation(
            output, target_sizes=[size], return_segmentation_scores=True
        )
        scores = result["segmentation_scores"]
        # A panoptic network's scores are sums of its masks, which may overlap.
        scores = scores / scores.sum(0).clamp(min=1) if self._scores_masks else scores.softmax(0)
        ids = torch.from_numpy(self.classes.ids).to(scores.device, torch.long)
        probability, label = scores.new_zeros(len(self.classes.names), *size).index_add(0, ids, scores).max(0)
        return torch.where(probability >= _LEAST_PROBABILITY, label, UNKNOWN).byte().cpu().numpy()

    def _segments(self, output: Any, label: np.ndarray) -> Prediction:
        with quiet():
            (result,) = self._processor.post_process_panoptic_segmentation(
                output, threshold=self._threshold, target_sizes=[label.shape]
            )
        segments = [one for one in result["segments_info"] if self._is_chosen(one["label_id"])]
        ids = np.array([one["id"] for one in segments], int)
        classes = self.classes.ids[[one["label_id"] for one in segments]]
        masks = result["segmentation"].cpu().numpy() == ids[:, None, None]
        return Prediction(label, masks, classes, np.array([one["score"] for one in segments], np.float32))

    def _outlined_boxes(self, image: np.ndarray, views: Sequence[Augmentation], sam: Sam) -> Prediction:
        size, usual = image.shape[:2], self._processor.size
        bright = brightened(image) if any(view.bright for view in views) else image
        # A detector that takes any size does not enlarge a small frame all the way to its usual one.
        resizes = usual.get("shortest_edge") and usual.get("longest_edge")
        side = min(usual["shortest_edge"], max(_MOST_ENLARGEMENT * min(size), _LEAST_SIDE)) if resizes else 0
        views = views if resizes else list(dict.fromkeys(view._replace(scale=1) for view in views))
        detections = [
            self._detect(bright if view.bright else image, round(view.scale * side), view.mirrored)
            for view in views
        ]
        found = vote(
            detections, [view.scale * (side or _LEAST_SIDE) / min(size) for view in views], self._threshold
        )
        found = found[np.flatnonzero(list(map(self._is_chosen, found.classes)))[:_MOST_OBJECTS]]
        if not len(found.scores):
            return Prediction.without_objects(np.zeros(size, np.uint8))
        embedding = sam.encode(bright)
        masks = np.stack([sam.segment(embedding, box) for box in found.boxes.tolist()])
        return Prediction(np.zeros(size, np.uint8), masks, self.classes.ids[found.classes], found.scores)

    def _detect(self, image: np.ndarray, side: int, mirrored: bool) -> Detections:
        """With the image's shorter side at `side` pixels, or with 0 at the detector's fixed size."""
        longest = self._processor.size.get("longest_edge")
        resizing = {"size": {"shortest_edge": side, "longest_edge": longest}} if side else {}
        (found,) = self._processor.post_process_object_detection(
            self._run(image[:, ::-1] if mirrored else image, **resizing),
            threshold=self._threshold,
            target_sizes=[image.shape[:2]],
        )
        # Classes that were not chosen compete too, or a sure cup would be kept as an unsure person.
        distinct = nms(found["boxes"], found["scores"], _SAME_BOX_IOU)
        boxes, labels, scores = (found[key][distinct].cpu().numpy() for key in ("boxes", "labels", "scores"))
        if mirrored:
            boxes[:, [0, 2]] = image.shape[1] - boxes[:, [2, 0]]
        return Detections(boxes, self._voted_as[labels], scores)

    def _is_chosen(self, number: int) -> bool:
        return self.classes.names[self.classes.ids[number]].lower() != BACKGROUND
