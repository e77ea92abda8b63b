"""The supervised network of ESS (Sun et al., 2022): E2VID's recurrent encoder and a residual decoder."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from evseg.core.settings import Count
from evseg.models.base import Inputs, State
from evseg.models.baselines.base import TransferModel
from evseg.models.layers.convolution import conv_block
from evseg.models.spec import InputSettings, ModelSpec

COARSEST_STRIDE = 8


def standardised(grid: Tensor) -> Tensor:
    """Each grid's non-zero cells, with a mean of 0 and a deviation of 1."""
    values, axes = grid.float(), (1, 2, 3)
    filled = (values != 0).float()
    count = filled.sum(axes, keepdim=True).clamp(min=1)
    centred = (values - values.sum(axes, keepdim=True) / count) * filled
    variance = centred.square().sum(axes, keepdim=True) / count
    return (centred * variance.clamp(min=1e-6).rsqrt()).to(grid.dtype)


class RecurrentStage(nn.Module):
    """A strided convolution, then a ConvLSTM."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.reduce = conv_block(channels, width, size=5, stride=2)
        self.gates = nn.Conv2d(2 * width, 4 * width, 3, padding=1)

    def forward(self, features: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        gates = self.gates(torch.cat([self.reduce(features), hidden], dim=1))
        input_gate, forget_gate, output_gate, candidate = gates.chunk(4, dim=1)
        cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
        return output_gate.sigmoid() * cell.tanh(), cell


class RecurrentEncoder(nn.Module):
    """Its state is the hidden map and the cell map at strides 2, 4 and 8."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.head = nn.Sequential(nn.Conv2d(channels, width, 5, padding=2), nn.ReLU())
        self.stages = nn.ModuleList(RecurrentStage(width << i, 2 * width << i) for i in range(3))

    def forward(self, grid: Tensor, state: State) -> State:
        height, width = grid.shape[-2:]
        features = self.head(
            pad(standardised(grid), (0, -width % COARSEST_STRIDE, 0, -height % COARSEST_STRIDE))
        )
        updated: list[Tensor] = []
        for stage, hidden, cell in zip(self.stages, state[::2], state[1::2], strict=True):
            features, cell = stage(features, hidden, cell)
            updated += [features, cell]
        return tuple(updated)


def convolutions(*widths: int) -> nn.Sequential:
    layers = nn.Sequential()
    for channels, width in pairwise(widths):
        layers.extend([nn.Conv2d(channels, width, 3, padding=1), nn.InstanceNorm2d(width), nn.ReLU()])
    return layers


class ResidualDecoder(nn.Module):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        deep = 8 * width
        self.residuals = nn.ModuleList(convolutions(deep, deep, deep)[:-1] for _ in range(5))
        self.at_8 = convolutions(deep, 4 * width)
        self.at_4 = convolutions(deep, 4 * width, 2 * width)
        self.at_2 = convolutions(4 * width, 2 * width, 2 * width)
        self.at_1 = convolutions(2 * width, width)
        self.enlarge = nn.Upsample(scale_factor=2)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.normal_(module.weight, std=0.02)
        self.classify = nn.Conv2d(width, classes, 1)

    def forward(self, fine: Tensor, middle: Tensor, features: Tensor) -> Tensor:
        for residual in self.residuals:
            features = features + residual(features)
        features = self.at_4(torch.cat([self.enlarge(self.at_8(features)), middle], dim=1))
        features = self.at_2(torch.cat([self.enlarge(features), fine], dim=1))
        return self.classify(self.at_1(self.enlarge(features)))


class Ess(TransferModel):
    """A clip starts from an empty state, as published. A stream carries its state on, as E2VID does."""

    @dataclass(frozen=True)
    class Options:
        segments: Count = 20
        """How many grids lead up to a mask in training and evaluation."""
        width: Count = 32
        """The first layer's channels. The others scale with it."""
        transfer: bool = False
        """Train only the last four encoder convolutions, the decoder and the classifier."""

    classifier_name = "decoder.classify"
    default_inputs = InputSettings(bins=5)

    def __init__(self, spec: ModelSpec, options: Options) -> None:
        super().__init__(spec, options)
        self.segments = options.segments
        self.encoder = encoder = RecurrentEncoder(spec.inputs.channels, options.width)
        self.decoder = ResidualDecoder(options.width, len(spec.classes))
        if options.transfer:
            self.freeze_encoder(but=list(encoder.stages)[-2:])

    def initial_state(self, batch: int, height: int, width: int) -> State:
        rows, columns = (size + -size % COARSEST_STRIDE for size in (height, width))
        shapes = [(batch, self.options.width << i, rows >> i, columns >> i) for i in (1, 1, 2, 2, 3, 3)]
        return tuple(self.decoder.classify.weight.new_zeros(shape) for shape in shapes)

    def step(self, inputs: Inputs, state: State) -> tuple[Tensor, State]:
        assert inputs.grid is not None
        state = self.encoder(inputs.grid, state)
        return self._logits(state, *inputs.grid.shape[-2:]), state

    def forward(self, clip: Inputs) -> Tensor:
        """Decodes only the segments that have a whole history."""
        assert clip.grid is not None
        batch, _, _, height, width = clip.grid.shape
        state, logits = self.initial_state(batch, height, width), []
        for count, grid in enumerate(clip.grid.unbind(1), 1):
            state = self.encoder(grid, state)
            if count >= self.segments:
                logits.append(self._logits(state, height, width))
        return torch.stack(logits, dim=1)

    def _logits(self, state: State, height: int, width: int) -> Tensor:
        return self.decoder(*state[::2])[:, None, :, :height, :width]
