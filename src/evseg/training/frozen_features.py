"""Running a frozen encoder only once on each input, however often training comes back to it."""

from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha1

import torch
from torch import Tensor, nn

from evseg.models.base import ClipModel, Model
from evseg.models.registry import ARCHITECTURES
from evseg.training.data.recordings import require_memory
from evseg.training.recipe import Recipe


def feature_caches(model: Model, recipe: Recipe) -> list["FeatureCache"]:
    """One for each frozen encoder, if the same clips come again. Added noise makes each of them new.

    Only evseg's own networks without memory are known to have an encoder from one image to a list of maps.
    """
    is_known = model.spec.arch in ARCHITECTURES and isinstance(model, ClipModel)
    if not (is_known and recipe.distinct_clips) or recipe.noise_hz:
        return []
    frozen = [module for name, module in model.named_modules() if name in recipe.freeze]
    capacity = recipe.distinct_clips * (recipe.clip_segments or 1)
    return [FeatureCache(encoder, capacity) for encoder in model.encoders() if encoder in frozen]


class FeatureCache:
    """An encoder's maps in bfloat16, by the content of its input. It expects `capacity` distinct inputs."""

    def __init__(self, encoder: nn.Module, capacity: int) -> None:
        self._encoder, self._encode, self._capacity = encoder, encoder.forward, capacity
        self._maps: dict[bytes, list[Tensor]] = {}

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Outside this block the encoder is its plain self, to be copied, scored and saved."""
        self._encoder.forward = self._forward
        try:
            yield
        finally:
            del self._encoder.forward

    def _forward(self, images: Tensor) -> list[Tensor]:
        by_scale = zip(*map(self._maps_of, images), strict=True)
        return [torch.stack(maps).to(images).movedim(-1, 1) for maps in by_scale]

    @torch.no_grad()
    def _maps_of(self, image: Tensor) -> list[Tensor]:
        """One image at a time, so that its features do not depend on the batch that it first came in."""
        key = sha1(image.float().cpu().contiguous().numpy().data, usedforsecurity=False).digest()
        if key in self._maps:
            return self._maps[key]
        # Channels go last, where the convolutions that read these maps want them.
        maps = [
            one[0].movedim(0, -1).to("cpu", torch.bfloat16).contiguous() for one in self._encode(image[None])
        ]
        if not self._maps:
            size = self._capacity * sum(one.nbytes for one in maps)
            require_memory(size, "The frozen encoder's features", "Lower distinct_clips or crop.")
        if len(self._maps) < self._capacity:
            self._maps[key] = maps
        return maps
