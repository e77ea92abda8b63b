"""A recurrent network that reconstructs log intensity from events, by correcting their integral.

Each event is one step of a pixel's log intensity L, so a sum of events E gives all of L but its start.
The network sets the terms of a complementary filter at each pixel:

    L ← (1 − share) · (L + gain · E) + share · fresh

`fresh` is what it makes of the moving edges, `gain` weighs signal against noise, and `share` is how fast the
integral gives way. It starts out as a leaky integrator, which is why little training is enough.
"""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, pad, pixel_shuffle, pixel_unshuffle, relu

from evseg.models.base import Inputs, Model, State
from evseg.models.spec import InputSettings, ModelSpec

CONTRAST_THRESHOLD = 0.25
"""The step of log intensity that an event stands for. A sensor with another one only scales the output."""
_RANGE = 6.0  # Log intensity is held within this, so no stream can make it grow without end.
_SOFT_LIMIT = 8  # events in a bin, beyond which the network's input saturates
_FIRST_SHARE_LOGIT = -2.0
_BUSY = 0.1 * CONTRAST_THRESHOLD  # the mean change of a neighbourhood that the network may correct in full
_COARSEST_STRIDE = 16
_PHASES = 4  # Everything at full size is kept as the four pixels of each 2×2 block.


class Picture(Model):
    """Its one channel of logits is log intensity. The state is that, and a gated memory at stride 4."""

    @dataclass(frozen=True)
    class Options:
        widths: tuple[int, int, int, int] = (24, 40, 64, 80)
        """Channels at strides 2, 4, 8 and 16."""
        memory: int = 16

    output = "picture"
    default_inputs = InputSettings(bins=5, follow_motion=True, denoise=True)

    def __init__(self, spec: ModelSpec, options: Options) -> None:
        super().__init__(spec, options)
        at2, at4, at8, at16 = options.widths
        self.stem, self.feedback = nn.Conv2d(spec.inputs.channels, at2, 4, 2, 1), _conv(_PHASES, at2)
        self.to4, self.recall = _conv(at2, at4, stride=2), _conv(options.memory, at4, 1)
        self.mix4 = _conv(at4, at4)
        self.to8, self.mix8 = _conv(at4, at8, stride=2), _conv(at8, at8)
        self.to16, self.mix16 = _conv(at8, at16, stride=2), _conv(at16, at16)
        self.up8, self.up4 = _Up(at16, at8), _Up(at8, at4)
        self.remember = _conv(at4, 2 * options.memory, 1)
        self.up2 = _Up(at4, at2)
        self.terms = _conv(at2, 3 * _PHASES, 1)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d) and layer.bias is not None:
                nn.init.kaiming_uniform_(layer.weight, a=1)
                nn.init.zeros_(layer.bias)
        self.terms.weight.data *= 0.1

    def initial_state(self, batch: int, height: int, width: int) -> State:
        zeros, height, width = self.stem.weight.new_zeros, _padded(height), _padded(width)
        return (
            zeros(batch, _PHASES, height // 2, width // 2),
            zeros(batch, self.options.memory, height // 4, width // 4),
        )

    def step(self, inputs: Inputs, state: State) -> tuple[Tensor, State]:
        assert inputs.grid is not None
        (brightness, memory), (height, width) = state, inputs.grid.shape[-2:]
        grid = pad(inputs.grid, (0, _padded(width) - width, 0, _padded(height) - height))
        change = pixel_unshuffle(CONTRAST_THRESHOLD * grid.sum(1, keepdim=True), 2)
        events = _SOFT_LIMIT * (grid / _SOFT_LIMIT).tanh()

        at2 = relu(self.stem(events) + self.feedback((brightness + change).clamp(-_RANGE, _RANGE)))
        at4 = _refined(self.mix4, self.to4(at2) + self.recall(memory))
        at8 = _refined(self.mix8, self.to8(at4))
        at16 = _refined(self.mix16, self.to16(at8))
        at4 = self.up4(self.up8(at16, at8), at4)
        renewal, candidate = self.remember(at4).float().chunk(2, 1)
        memory = memory + renewal.sigmoid() * (candidate.tanh() - memory)

        share, gain, fresh = self.terms(self.up2(at4, at2)).float().contiguous().chunk(3, 1)
        integral = brightness + 2 * gain.sigmoid() * change
        share = (share + _FIRST_SHARE_LOGIT).sigmoid() * _activity(change)
        # A small share would leave `fresh` little say, so it is scaled up to the range of the picture.
        brightness = integral + share * (_RANGE / 2 * fresh - integral)
        brightness = brightness.clamp(-_RANGE, _RANGE)
        return pixel_shuffle(brightness, 2)[:, None, :, :height, :width], (brightness, memory)


class _Up(nn.Module):
    """Coarse features gate fine ones: whether ON events mean a bright side depends on the way edges move."""

    def __init__(self, coarse: int, fine: int) -> None:
        super().__init__()
        self.gate, self.shift, self.mix = _conv(coarse, fine, 1), _conv(coarse, fine, 1), _conv(fine, fine)

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        gate, shift = _doubled(self.gate(coarse).sigmoid()), _doubled(self.shift(coarse))
        return _refined(self.mix, gate * fine + shift)


def _activity(change: Tensor) -> Tensor:
    """From 0 to 1: how much has changed in the 40×40 pixels around each place.

    Where little has, the network would only feed on its own output, and grow patterns that are not there.
    """
    cells = avg_pool2d(change.abs().mean(1, keepdim=True), 4)
    around = avg_pool2d(cells, 5, stride=1, padding=2, count_include_pad=False)
    return interpolate((around / _BUSY).clamp(max=1), scale_factor=4, mode="bilinear")


def _conv(before: int, after: int, size: int = 3, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(before, after, size, stride, size // 2)


def _refined(layer: nn.Module, features: Tensor) -> Tensor:
    return features + layer(relu(features))


def _doubled(coarse: Tensor) -> Tensor:
    return interpolate(coarse, scale_factor=2, mode="bilinear")


def _padded(side: int) -> int:
    return (side + _COARSEST_STRIDE - 1) // _COARSEST_STRIDE * _COARSEST_STRIDE
