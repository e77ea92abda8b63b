"""Replacements for torch's layers on x86 CPUs, with their weights laid out for the kernels."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from evseg.inference.backends.cpu import kernels
from evseg.inference.backends.cpu.kernels import INT16_LENGTH
from evseg.inference.backends.cpu.lanes import HAS_AMX, HAS_VNNI, LANES
from evseg.inference.backends.cpu.tensors import as_rows, floats
from evseg.inference.backends.folding import linear_layer
from evseg.models.layers.layer_norm import LayerNorm

_FEWEST_INT8_WEIGHTS = 128 * 128
"""With fewer, rounding the inputs takes as long as it saves over bfloat16."""


def faster_layer(module: nn.Module, dtype: torch.dtype, int8: bool = False) -> nn.Module:
    """The replacement for a folded float32 module, or the module itself if it has none.

    In float32, linear layers compute in int16, which is finer than bfloat16. `int8` is faster still.
    """
    halved = dtype == torch.bfloat16
    layers = list(module) if type(module) is nn.Sequential else [module]
    match [layer for layer in layers if type(layer) is not nn.Identity]:
        case [nn.Linear() as linear, *rest] if type(linear) is nn.Linear and linear.in_features % LANES == 0:
            # torch's own layer reaches Intel's matrix unit, which is faster still.
            if not (halved and HAS_AMX) and (not rest or _is_only(rest, nn.GELU)):
                in_bytes = int8 and (not halved or linear.weight.numel() >= _FEWEST_INT8_WEIGHTS)
                stored = torch.int8 if in_bytes else dtype if halved else torch.int16
                return FastLinear(linear, stored, gelu=bool(rest))
        case [nn.Conv2d() as conv, *rest] if _is_plain(conv):
            if _is_depthwise(conv) and _is_only(rest, nn.GELU):
                return FastDepthwiseGelu(conv)
            if int8 and conv is module and _is_patchwise(conv) and not HAS_AMX:
                return PatchLinear(conv)
            if halved and (conv is module or (len(layers) == 3 and _is_only(rest, nn.ReLU))):
                return FastConv(conv, relu=bool(rest))
        case [nn.LayerNorm() as norm] if type(norm) in (nn.LayerNorm, LayerNorm) and norm.bias is not None:
            if norm.weight.ndim == 1 and len(norm.weight) % LANES == 0:
                return FastLayerNorm(norm)
    return module


class FastLinear(nn.Linear):
    """It keeps the original's weights too, since some networks read a layer's weights without calling it."""

    def __init__(self, linear: nn.Linear, dtype: torch.dtype, gelu: bool) -> None:
        super().__init__(linear.in_features, outputs := linear.out_features, device="meta")
        self.weight, self.bias, self.gelu, spare = linear.weight, linear.bias, gelu, -outputs % LANES
        weight = pad(linear.weight, (0, 0, 0, spare))
        bias = pad(torch.zeros(outputs) if linear.bias is None else linear.bias, (0, spare))
        self.kernel, self.factors = kernels.linear, floats(bias)
        if not dtype.is_floating_point:
            self.kernel, steps = kernels.integer_linear, _weight_steps(weight, dtype)
            weight = (weight / steps[:, None].clamp(min=1e-30)).round()
            self.factors = floats(torch.stack([steps, steps * weight.sum(1), bias]))
        words = weight.unflatten(1, (-1, 4 // dtype.itemsize))
        self.blocks = as_rows(words.unflatten(0, (-1, LANES)).transpose(1, 2).to(dtype))

    def forward(self, input: Tensor) -> Tensor:
        assert input.shape[-1] == self.in_features
        out = input.new_empty(*input.shape[:-1], self.factors.shape[-1])
        self.kernel(as_rows(input), self.blocks, self.factors, self.gelu, as_rows(out))
        return out[..., : self.out_features].contiguous()


class FastLayerNorm(nn.LayerNorm):
    def __init__(self, norm: nn.LayerNorm) -> None:
        super().__init__(len(norm.weight), norm.eps, device="meta")
        self.weight, self.bias = norm.weight, norm.bias
        self.affine = floats(norm.weight), floats(norm.bias)

    def forward(self, input: Tensor) -> Tensor:
        assert input.shape[-1] == len(self.bias)
        out = input.new_empty(input.shape)
        kernels.layer_norm(as_rows(input), *self.affine, self.eps, as_rows(out))
        return out


class FastDepthwiseGelu(nn.Module):
    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.weight, self.bias = floats(conv.weight[:, 0].permute(1, 2, 0)), floats(_bias(conv))

    def forward(self, features: Tensor) -> Tensor:
        features = features.permute(0, 2, 3, 1)
        out = features.new_empty(features.shape)
        maps = (as_rows(part).reshape(out.shape) for part in (features, out))
        for source, target in zip(*maps, strict=True):
            kernels.depthwise_gelu(source, self.weight, self.bias, target)
        return out.permute(0, 3, 1, 2)


class PatchLinear(nn.Module):
    """A strided convolution as a linear layer on its patches, which then gets a kernel like any other."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.span, self.stride, self.padding = conv.kernel_size[0], conv.stride[0], int(conv.padding[0])
        self.linear = linear_layer(conv.weight.permute(0, 2, 3, 1).flatten(1), _bias(conv))

    def forward(self, features: Tensor) -> Tensor:
        features = features.permute(0, 2, 3, 1)
        if self.padding:
            features = pad(features, (0, 0, *4 * [self.padding]))
        patches = features.unfold(1, self.span, self.stride).unfold(2, self.span, self.stride)
        return self.linear(patches.permute(0, 1, 2, 4, 5, 3).flatten(3)).permute(0, 3, 1, 2)


class FastConv(nn.Module):
    """oneDNN's convolution as torch.compile calls it: its weights packed once, its ReLU fused."""

    def __init__(self, conv: nn.Conv2d, relu: bool) -> None:
        super().__init__()
        self.geometry = (conv.padding, conv.stride, conv.dilation, conv.groups)
        self.weight, self.bias = conv.weight.detach().bfloat16(), _bias(conv).detach()
        self.activation = "relu" if relu else "none"
        self.packed: dict[torch.Size, Tensor] = {}

    def forward(self, features: Tensor) -> Tensor:
        features, ops = features.contiguous(memory_format=torch.channels_last), torch.ops.mkldnn
        if (shape := features.shape) not in self.packed:
            self.packed[shape] = ops._reorder_convolution_weight(self.weight, *self.geometry, shape)
        return ops._convolution_pointwise(
            features, self.packed[shape], self.bias, *self.geometry, self.activation, [], ""
        )


def _weight_steps(weight: Tensor, dtype: torch.dtype) -> Tensor:
    """For each output, the finest step between its weights at which no sum in `lanes.dot` can overflow."""
    if dtype == torch.int16:
        return weight.norm(dim=1) / INT16_LENGTH
    if HAS_VNNI:
        return weight.abs().amax(1) / 127
    # 16 bits hold 255 × 128, and rounding adds up to 2. Weights of opposite signs only cancel.
    fours = weight.unflatten(1, (-1, 2, 2, 2))
    return torch.stack([fours, -fours]).relu().sum((3, 5)).amax((0, 2, 3)) / 126


def _is_only(layers: list[nn.Module], kind: type[nn.Module]) -> bool:
    return [type(layer) for layer in layers] == [kind]


def _is_plain(conv: nn.Conv2d) -> bool:
    return type(conv) is nn.Conv2d and conv.padding_mode == "zeros" and not isinstance(conv.padding, str)


def _is_patchwise(conv: nn.Conv2d) -> bool:
    is_square = all(pair[0] == pair[1] for pair in (conv.kernel_size, conv.stride, conv.padding))
    is_dense = conv.groups == 1 and conv.dilation == (1, 1) and conv.in_channels % LANES == 0
    return is_square and is_dense and conv.stride[0] > 1


def _is_depthwise(conv: nn.Conv2d) -> bool:
    three_by_three = conv.kernel_size == (3, 3) and conv.stride == conv.padding == conv.dilation == (1, 1)
    return (
        three_by_three and conv.groups == conv.in_channels == conv.out_channels and conv.groups % LANES == 0
    )


def _bias(conv: nn.Conv2d) -> Tensor:
    return torch.zeros(conv.out_channels) if conv.bias is None else conv.bias
