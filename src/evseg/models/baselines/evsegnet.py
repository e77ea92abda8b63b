"""EV-SegNet (Alonso and Murillo, 2019): Xception and a light decoder, on six channels of event statistics."""

from dataclasses import dataclass

from timm.models.xception import SeparableConv2d, Xception
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from evseg.models.baselines.base import PooledBatchNorm, SingleSegmentModel, TransferModel, enlarged
from evseg.models.layers.convolution import conv_block
from evseg.models.spec import InputSettings, ModelSpec

SLOPE = 0.3
ADAPTERS = ((2048, 128), (1024, 128), (728, 128), (256, 64), (128, 32))  # from and to, deepest first
STAGES = ((128, 128, 3), (128, 64, 3), (64, 32, 3), (32, 32, 1))  # from, to and units
DILATIONS = ((4, 4), (8, 8), (16, 16), (2, 8), (8, 2), (6, 3), (3, 6))


class TappedXception(Xception):
    """Gives its maps at strides 2 to 32, each from before the pooling that would halve it."""

    def __init__(self, channels: int) -> None:
        super().__init__(num_classes=0, in_chans=channels)
        self.conv1.padding = self.conv2.padding = (1, 1)  # keeps the maps aligned with the input

    def forward(self, grid: Tensor) -> list[Tensor]:
        features = self.act1(self.bn1(self.conv1(grid)))
        features, taps = self.act2(self.bn2(self.conv2(features))), []
        for block in (getattr(self, f"block{number}") for number in range(1, 13)):
            if block.skip is None:
                features = block(features)
            else:
                taps.append(block.rep[:-1](features))
                features = block.rep[-1](taps[-1]) + block.skipbn(block.skip(features))
        return [*taps, self.bn4(self.conv4(self.act3(self.bn3(self.conv3(features)))))]

    def last_four_convolutions(self) -> list[nn.Module]:
        """With their normalisations. A separable convolution counts as one."""
        return [self.block12.rep, self.conv3, self.bn3, self.conv4, self.bn4]


def pointwise(channels: int, width: int) -> nn.Sequential:
    return nn.Sequential(*conv_block(channels, width, size=1)[:-1], nn.LeakyReLU(SLOPE))


def separable(channels: int, width: int, dilation: tuple[int, int] = (1, 1)) -> nn.Sequential:
    depthwise = nn.Conv2d(channels, channels, 3, 1, dilation, dilation, groups=channels, bias=False)
    return nn.Sequential(depthwise, *pointwise(channels, width))


class Unit(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        wide = 2 * width
        self.branch = nn.Sequential(
            separable(width, wide), separable(wide, wide), separable(wide, wide), pointwise(wide, width)
        )

    def forward(self, features: Tensor) -> Tensor:
        return features + self.branch(features)


def stage(channels: int, width: int, units: int) -> nn.Sequential:
    return nn.Sequential(pointwise(channels, width), *(Unit(width) for _ in range(units)))


class AtrousContext(nn.Module):
    """The sum of a global view and of seven dilated ones."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.whole = nn.Sequential(SeparableConv2d(width, width), PooledBatchNorm(width), nn.LeakyReLU(SLOPE))
        self.dilated = nn.ModuleList(separable(width, width, dilation) for dilation in DILATIONS)
        self.mix = pointwise(width, width)

    def forward(self, features: Tensor) -> Tensor:
        whole = self.whole(features.mean((2, 3), keepdim=True))
        return features + self.mix(sum((branch(features) for branch in self.dilated), whole))


class EvSegNet(SingleSegmentModel, TransferModel):
    @dataclass(frozen=True)
    class Options:
        transfer: bool = False
        """Train only the last four encoder convolutions, the decoder and the classifier."""

    default_inputs = InputSettings(encoding="statistics")
    stride = 2

    def __init__(self, spec: ModelSpec, options: Options) -> None:
        super().__init__(spec, options)
        self.encoder = encoder = TappedXception(spec.inputs.channels)
        self.adapters = nn.ModuleList(stage(channels, width, units=1) for channels, width in ADAPTERS)
        stages = [stage(*sizes) for sizes in STAGES]
        stages[2].append(AtrousContext(32))
        self.stages = nn.ModuleList(stages)
        self.classify = nn.Conv2d(32, len(spec.classes), 1)
        if options.transfer:
            self.freeze_encoder(but=encoder.last_four_convolutions())

    def predict(self, grid: Tensor) -> Tensor:
        taps = (leaky_relu(tap, SLOPE) for tap in reversed(self.encoder(grid)))
        features, *skips = (adapt(tap) for adapt, tap in zip(self.adapters, taps, strict=True))
        for refine, skip in zip(self.stages, skips, strict=True):
            features = refine(enlarged(features) + skip)
        return self.classify(features)
