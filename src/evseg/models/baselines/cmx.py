"""CMX (Zhang et al., 2023): two Mix Transformers that rectify and fuse each other's [B, H, W, C] maps."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from evseg.core.settings import Count
from evseg.models.baselines.base import SingleSegmentModel, gating
from evseg.models.layers.encoders import Scale
from evseg.models.layers.mit import HEADS, MixTransformer, initialise
from evseg.models.layers.neck import Neck
from evseg.models.spec import ModelSpec


class Rectification(nn.Module):
    """FRM: each stream gains the other, weighted by channel and by place."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.by_channel = gating(4 * width, 4 * width, 2 * width)
        self.by_place = gating(2 * width, width, 2)

    def forward(self, frame: Tensor, events: Tensor) -> tuple[Tensor, Tensor]:
        both = torch.cat([frame, events], dim=-1)
        summary = torch.cat([both.mean((1, 2), keepdim=True), both.amax((1, 2), keepdim=True)], dim=-1)
        frame_channels, event_channels = self.by_channel(summary).chunk(2, dim=-1)
        frame_places, event_places = self.by_place(both).chunk(2, dim=-1)
        return (
            frame + 0.5 * (event_channels + event_places) * events,
            events + 0.5 * (frame_channels + frame_places) * frame,
        )


class Exchange(nn.Module):
    """One stream's side of FFM's cross-attention, whose cost is linear in the number of pixels."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.expand = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU())
        self.key_value = nn.Linear(width, 2 * width, bias=False)
        self.project = nn.Linear(2 * width, width)
        self.norm = nn.LayerNorm(width)

    def offer(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The kept and the exchanged half, and the context [B, heads, d, d] for the other stream."""
        halves = self.expand(features)
        exchanged = halves.chunk(2, dim=-1)[1].flatten(1, 2)
        keys, values = (
            self.key_value(exchanged).unflatten(-1, (2, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()
        )
        return halves, (keys.mT @ values * keys.shape[-1] ** -0.5).softmax(-2)

    def forward(self, features: Tensor, halves: Tensor, other_context: Tensor) -> Tensor:
        kept, exchanged = halves.chunk(2, dim=-1)
        queries = exchanged.flatten(1, 2).unflatten(-1, (self.heads, -1)).transpose(1, 2)
        received = (queries @ other_context).transpose(1, 2).reshape(kept.shape)
        return self.norm(features + self.project(torch.cat([kept, received], dim=-1)))


class Fusion(nn.Module):
    """FFM: the streams exchange their contexts, then merge into one [B, C, H, W] map."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.frame_side, self.event_side = Exchange(width, heads), Exchange(width, heads)
        self.shortcut = nn.Conv2d(2 * width, width, 1, bias=False)
        self.merge = nn.Sequential(
            nn.Conv2d(2 * width, width, 1),
            nn.Conv2d(width, width, 3, padding=1, groups=width),
            nn.ReLU(),
            nn.Conv2d(width, width, 1),
            nn.BatchNorm2d(width),
        )
        self.norm = nn.BatchNorm2d(width)
        self.apply(initialise)

    def forward(self, frame: Tensor, events: Tensor) -> Tensor:
        frame_halves, frame_context = self.frame_side.offer(frame)
        event_halves, event_context = self.event_side.offer(events)
        frame = self.frame_side(frame, frame_halves, event_context)
        events = self.event_side(events, event_halves, frame_context)
        both = torch.cat([frame, events], dim=-1).permute(0, 3, 1, 2)
        return self.norm(self.shortcut(both) + self.merge(both))


class Cmx(SingleSegmentModel):
    @dataclass(frozen=True)
    class Options:
        encoder: Literal["mit_b0", "mit_b1", "mit_b2", "mit_b3", "mit_b4", "mit_b5"] = "mit_b2"
        width: Count = 512
        """The decoder's channels."""

    needs = ("frame", "grid")
    classifier_name = "classify.1"
    stride = 4
    encoder: MixTransformer

    def __init__(self, spec: ModelSpec, options: Options) -> None:
        super().__init__(spec, options)
        self.encoder = MixTransformer(options.encoder, 3)
        self.event_encoder = MixTransformer(options.encoder, spec.inputs.channels)
        widths = self.encoder.widths
        self.rectifications = nn.ModuleList(Rectification(width) for width in widths)
        self.fusions = nn.ModuleList(Fusion(width, heads) for width, heads in zip(widths, HEADS, strict=True))
        self.neck = Neck(
            [Scale(i, width, 4 << i) for i, width in enumerate(widths)], options.width, self.stride
        )
        self.classify = nn.Sequential(nn.Dropout2d(0.1), nn.Conv2d(options.width, len(spec.classes), 1))

    def encoders(self) -> tuple[nn.Module, ...]:
        return self.encoder, self.event_encoder

    def predict(self, frame: Tensor, grid: Tensor) -> Tensor:
        height, width = frame.shape[-2:]
        frame, events, fused = frame.permute(0, 2, 3, 1), grid.permute(0, 2, 3, 1), []
        stages = zip(
            self.encoder.stages, self.event_encoder.stages, self.rectifications, self.fusions, strict=True
        )
        for frame_stage, event_stage, rectify, fuse in stages:
            frame, events = rectify(frame_stage(frame), event_stage(events))
            fused.append(fuse(frame, events))
        return self.classify(self.neck(fused, height, width).permute(0, 3, 1, 2))
