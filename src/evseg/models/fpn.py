"""A light feature pyramid (Lin et al., 2017) on any encoder, for events, frames or reconstructed pictures.

It is made for pretrained encoders: nearly all the work is theirs, so the rest trains quickly on a CPU.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta
from torch import Tensor, nn
from torch.nn.functional import interpolate

from evseg.core.settings import Count
from evseg.models.baselines.base import SingleSegmentModel
from evseg.models.layers.convolution import conv_block
from evseg.models.layers.encoders import TOKEN_STRIDE, Scale, build_encoder
from evseg.models.layers.vit import PlainVit
from evseg.models.spec import ModelSpec

_STEM_WIDTH = 16
_DROPOUT = 0.1


class Fpn(SingleSegmentModel):
    @dataclass(frozen=True)
    class Options:
        encoder: str = "resnet18"
        """mit_b0 to mit_b5, or a timm model."""
        frames: bool = False
        """Read frames instead of events. The input setting `pictures` implies it."""
        widths: tuple[Count, Count, Count] = (32, 64, 128)
        """Channels at stride 4, at stride 8, and beyond."""
        stride: Literal[4, 8] = 4
        """Of the logits."""
        token_stride: Annotated[int, Meta(ge=9, le=32)] = TOKEN_STRIDE
        """The side of the square of pixels that each token of a plain ViT stands for."""

    def __init__(self, spec: ModelSpec, options: Options) -> None:
        super().__init__(spec, options)
        reads_frames = options.frames or spec.inputs.pictures
        self.needs, self.stride = ("frame" if reads_frames else "grid",), options.stride
        channels, (at4, at8, coarse) = 3 if reads_frames else spec.inputs.channels, options.widths
        self.encoder, scales = build_encoder(options.encoder, channels, options.token_stride)

        self.details = nn.ModuleList()
        if isinstance(self.encoder, PlainVit):  # Tokens are too coarse for outlines and thin things.
            stem = nn.Sequential(conv_block(channels, _STEM_WIDTH, 3, 2), conv_block(_STEM_WIDTH, at4, 3, 2))
            self.details.extend([stem, conv_block(at4, at8, 3, 2)])
            scales = [*scales, Scale(len(scales), at4, 4), Scale(len(scales) + 1, at8, 8)]

        self.levels, above = nn.ModuleList(), None
        for stride in sorted({scale.stride for scale in scales if scale.stride >= self.stride}, reverse=True):
            width = {4: at4, 8: at8}.get(stride, coarse)
            self.levels.append(_Level([scale for scale in scales if scale.stride == stride], above, width))
            above = width
        self.stride = stride  # A few encoders have no map as fine as was asked for.
        self.classify = nn.Conv2d(width, len(spec.classes), 1)

    def predict(self, image: Tensor) -> Tensor:
        maps, features = list(self.encoder(image)), None
        for stage in self.details:
            maps.append(image := stage(image))
        for level in self.levels:
            features = level(maps, features)
        return self.classify(features)


class _Level(nn.Module):
    """The sum of the encoder's maps of one stride and of the coarser level `above`, mixed by a 3×3 kernel."""

    def __init__(self, scales: list[Scale], above: int | None, width: int) -> None:
        super().__init__()
        self.scales = scales
        self.laterals = nn.ModuleList(nn.Conv2d(scale.width, width, 1, bias=False) for scale in scales)
        self.top_down = nn.Conv2d(above, width, 1, bias=False) if above else None
        self.dropout = nn.Identity() if above else nn.Dropout2d(_DROPOUT)
        self.mix = nn.Sequential(nn.BatchNorm2d(width), nn.ReLU(inplace=True), conv_block(width, width))

    def forward(self, maps: list[Tensor], above: Tensor | None) -> Tensor:
        first, *rest = (
            lateral(self.dropout(scale.of(maps)))
            for scale, lateral in zip(self.scales, self.laterals, strict=True)
        )
        if self.top_down:
            rest.append(interpolate(self.top_down(above), first.shape[-2:], mode="bilinear"))
        return self.mix(sum(rest, first))
