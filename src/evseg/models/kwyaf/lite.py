"""KWYAF's temporal design on a small convolutional network, which the bundled models use.

SME and ER²SM are the paper's. Around them, three things change so that single events can be labelled in real
time: the encoder is shallow, the wide context comes after the segments have met, where motion can be
compared across the image, and the decoder returns to a fine stride and gives several time slices a window.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.nn.functional import interpolate, scaled_dot_product_attention

from evseg.core.errors import InputError
from evseg.models.base import ClipModel, Encoded, Inputs
from evseg.models.instances import CHANNELS
from evseg.models.kwyaf.noise_gate import edge_evidence, gated
from evseg.models.kwyaf.sme import SequentialMotionEncoding
from evseg.models.layers.convolution import conv_block
from evseg.models.spec import InputSettings, ModelSpec

_HEAD_WIDTH = 32
# An encoded segment holds SME's tensors, the skip connections at strides 4 and 2, and the gate's evidence.
_FOR_SME, _SKIP_4, _SKIP_2, _EVIDENCE = slice(4), 4, 5, -1


class KwyafLite(ClipModel):
    @dataclass(frozen=True)
    class Options:
        widths: tuple[int, ...] = (32, 48, 96, 128, 192)
        """Channels at strides 2, 4, 8, 16 and 32."""
        stride: Literal[2, 4] = 4
        slices: Annotated[int, Meta(ge=1, le=100)] = 5
        segments: Annotated[int, Meta(ge=1, le=32)] = 4
        instances: bool = False
        noise_gate: bool = False
        """Outside training, call everything background while the events are only noise."""

    encoder: nn.ModuleList
    needs = ("grid", "counts")
    classifier_name = "head"
    default_inputs = InputSettings(bins=7)

    def __init__(self, spec: ModelSpec, options: Options) -> None:
        super().__init__(spec, options)
        widths = options.widths
        if len(widths) != 5 or not 1 <= min(widths) <= max(widths) <= 4096 or widths[-1] % _HEAD_WIDTH:
            raise InputError(
                f"kwyaf-lite takes five widths up to 4096, the last a multiple of {_HEAD_WIDTH}."
            )
        self.stride, self.slices, self.segments = options.stride, options.slices, options.segments
        self.instances = options.instances
        w2, w4, w8, w16, w32 = widths
        self.encoder = nn.ModuleList(
            [conv_block(spec.inputs.channels + 1, w2, stride=2), _down(w2, w4), _down(w4, w8)]
        )
        self.sme = SequentialMotionEncoding(w8)
        self.merge = nn.Sequential(conv_block(self.segments * w8, w8, size=1), Residual(w8))
        self.to16, self.to32 = _down(w8, w16), nn.Sequential(_down(w16, w32), Context(w32), Context(w32))
        self.up16, self.up8, self.up4 = Up(w32, w16), Up(w16, w8), Up(w8, w4)
        self.recall = nn.Conv2d(w4, w4, 1)
        self.up2 = Up(w4, w2) if self.stride == 2 else None
        channels = len(spec.classes) + CHANNELS * self.instances
        self.head = nn.Conv2d(w2 if self.stride == 2 else w4, self.slices * channels, 1)

    def encode(self, inputs: Inputs) -> Encoded:
        assert inputs.grid is not None and inputs.counts is not None
        raw = torch.cat([inputs.grid, inputs.counts], dim=1)
        # Sensors differ tenfold in how many events an edge gives, so large values are compressed.
        at2 = self.encoder[0]((raw / (1 + raw.abs() / 4)).contiguous(memory_format=torch.channels_last))
        at4 = self.encoder[1](at2)
        segment = self.sme.prepare(self.encoder[2](at4).permute(0, 2, 3, 1), inputs.counts)
        skips = (at4,) if self.up2 is None else (at4, at2)
        evidence = (edge_evidence(inputs.grid, inputs.counts),) if self.options.noise_gate else ()
        return *segment, *skips, *evidence

    def decode(self, history: Sequence[Encoded]) -> Tensor:
        refined = self.sme([encoded[_FOR_SME] for encoded in history])
        at8 = self.merge(torch.cat(refined, dim=-1).permute(0, 3, 1, 2))
        at16 = self.to16(at8)
        at8 = self.up8(self.up16(self.to32(at16), at16), at8)
        latest, previous = history[-1], history[-min(2, self.segments)]
        features = self.up4(at8, latest[_SKIP_4] + self.recall(previous[_SKIP_4]))
        if self.up2 is not None:
            features = self.up2(features, latest[_SKIP_2])
        logits = self.head(features).unflatten(1, (self.slices, -1))
        if self.options.noise_gate and not self.training:
            return gated(logits, [encoded[_EVIDENCE] for encoded in history])
        return logits


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.body = nn.Sequential(conv_block(channels, channels), conv_block(channels, channels)[:-1])
        nn.init.constant_(self.body.get_parameter("1.1.weight"), 0.2)  # starts close to the identity

    def forward(self, features: Tensor) -> Tensor:
        return (features + self.body(features)).relu_()


class Context(nn.Module):
    """A transformer block over the whole map, which lets each place weigh itself against all others."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(channels), nn.Linear(channels, 3 * channels))
        self.project = nn.Linear(channels, channels)
        self.mix = nn.Sequential(
            conv_block(channels, 2 * channels, size=1), conv_block(2 * channels, channels, size=1)[:-1]
        )

    def forward(self, features: Tensor) -> Tensor:
        tokens = features.permute(0, 2, 3, 1)
        heads = self.qkv(tokens.flatten(1, 2)).unflatten(2, (3, -1, _HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        attended = scaled_dot_product_attention(*heads.unbind()).transpose(1, 2).reshape(tokens.shape)
        features = features + self.project(attended).permute(0, 3, 1, 2)
        return features + self.mix(features)


class Up(nn.Module):
    """Doubles the resolution and adds the finer map."""

    def __init__(self, coarse: int, fine: int) -> None:
        super().__init__()
        self.reduce, self.blend = nn.Conv2d(coarse, fine, 1), conv_block(fine, fine)

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        reduced = self.reduce(coarse)
        with torch.autocast(reduced.device.type, enabled=False):  # or it would copy to float32
            doubled = interpolate(reduced, scale_factor=2, mode="nearest")
        return self.blend(fine + doubled[..., : fine.shape[2], : fine.shape[3]])


def _down(before: int, after: int) -> nn.Sequential:
    return nn.Sequential(conv_block(before, after, stride=2), Residual(after))
