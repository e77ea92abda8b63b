"""SA-Gate (Chen et al., 2020): two ResNets, gated after every stage, with events in place of depth."""

from dataclasses import dataclass
from typing import Literal

import timm
import torch
from torch import Tensor, nn

from evseg.models.baselines.base import PooledBatchNorm, SingleSegmentModel, enlarged, gating
from evseg.models.layers.convolution import conv_block
from evseg.models.spec import ModelSpec

WIDTH = 256
DETAIL_WIDTH = 48
RATES = (6, 12, 18)


class DilatedResNet(nn.ModuleDict):
    """timm's ResNet under its own names, with dilations of 2, 4 and 8 in place of the last stride."""

    def __init__(self, name: str, channels: int) -> None:
        resnet = timm.create_model(name, features_only=True, in_chans=channels, output_stride=16)
        super().__init__(dict(resnet.items()))
        self.widths = resnet.feature_info.channels()[1:]
        for index, block in enumerate(resnet.layer4):
            block.conv2.dilation = block.conv2.padding = (2 << index, 2 << index)

    def stem(self, image: Tensor) -> Tensor:
        return self["maxpool"](self["act1"](self["bn1"](self["conv1"](image))))


class Gate(nn.Module):
    """Separation and aggregation: returns both streams' next inputs, and their merged map."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.frame_filter, self.event_filter = (gating(2 * width, width // 16, width) for _ in range(2))
        self.choose = nn.Conv2d(2 * width, 2, 1)

    def forward(self, frame: Tensor, events: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        summary = torch.cat([frame.mean((2, 3)), events.mean((2, 3))], dim=1)
        helped_frame = frame + events * self.event_filter(summary)[..., None, None]
        helped_events = events + frame * self.frame_filter(summary)[..., None, None]
        shares = self.choose(torch.cat([helped_frame, helped_events], dim=1)).softmax(1).to(frame.dtype)
        merged = frame * shares[:, :1] + events * shares[:, 1:]
        return ((frame + merged) / 2).relu(), ((events + merged) / 2).relu(), merged


class Pyramid(nn.Module):
    """Atrous spatial pyramid pooling, whose global branch is added rather than concatenated."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        dilated = (nn.Conv2d(channels, WIDTH, 3, 1, rate, rate, bias=False) for rate in RATES)
        self.branches = nn.ModuleList([nn.Conv2d(channels, WIDTH, 1, bias=False), *dilated])
        self.local = nn.Sequential(
            nn.BatchNorm2d(4 * WIDTH), nn.LeakyReLU(), nn.Conv2d(4 * WIDTH, WIDTH, 1, bias=False)
        )
        self.whole = nn.Sequential(
            nn.Conv2d(channels, WIDTH, 1, bias=False),
            PooledBatchNorm(WIDTH),
            nn.LeakyReLU(),
            nn.Conv2d(WIDTH, WIDTH, 1, bias=False),
        )
        self.activate = nn.Sequential(nn.BatchNorm2d(WIDTH), nn.LeakyReLU())

    def forward(self, features: Tensor) -> Tensor:
        local = self.local(torch.cat([branch(features) for branch in self.branches], dim=1))
        return self.activate(local + self.whole(features.mean((2, 3), keepdim=True)))


class SaGate(SingleSegmentModel):
    @dataclass(frozen=True)
    class Options:
        encoder: Literal["resnet10t", "resnet18", "resnet50s", "resnet101s"] = "resnet101s"
        """The last two are the paper's, with a deep stem."""

    needs = ("frame", "grid")
    classifier_name = "classify.3"
    stride = 4
    encoder: DilatedResNet

    def __init__(self, spec: ModelSpec, options: Options) -> None:
        super().__init__(spec, options)
        self.encoder = DilatedResNet(options.encoder, 3)
        self.event_encoder = DilatedResNet(options.encoder, spec.inputs.channels)
        widths = self.encoder.widths
        self.gates = nn.ModuleList(Gate(width) for width in widths)
        self.pyramid = Pyramid(widths[-1])
        self.detail = conv_block(widths[0], DETAIL_WIDTH, 1)
        self.classify = nn.Sequential(
            conv_block(WIDTH + DETAIL_WIDTH, WIDTH, 3),
            conv_block(WIDTH, WIDTH, 3),
            nn.Dropout2d(0.1),
            nn.Conv2d(WIDTH, len(spec.classes), 1),
        )

    def encoders(self) -> tuple[nn.Module, ...]:
        return self.encoder, self.event_encoder

    def predict(self, frame: Tensor, grid: Tensor) -> Tensor:
        frame, events, merged = self.encoder.stem(frame), self.event_encoder.stem(grid), []
        for number, gate in enumerate(self.gates, 1):
            layer = f"layer{number}"
            frame, events, both = gate(self.encoder[layer](frame), self.event_encoder[layer](events))
            merged.append(both)
        return self.classify(
            torch.cat([enlarged(self.pyramid(merged[-1]), 4), self.detail(merged[0])], dim=1)
        )
