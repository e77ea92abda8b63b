"""SegFormer's MLP neck: an encoder's scales, fused into one map."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate

from evseg.models.layers.encoders import Scale
from evseg.models.layers.mit import convolve


class Neck(nn.Module):
    """Projecting, resizing and the fusing 1×1 convolution are all linear, so their order is free.

    Here each scale meets its share of that convolution at its own size, and the results are added. Inference
    multiplies each scale's linear maps into one, in `folding._fold_neck`: change both.
    """

    def __init__(self, scales: Sequence[Scale], width: int, stride: int) -> None:
        super().__init__()
        self.scales, self.stride = scales, stride
        self.projections = nn.ModuleList(
            nn.Sequential(nn.Linear(scale.width, width), nn.Linear(width, width, bias=False))
            for scale in scales
        )
        self.activate = nn.Sequential(nn.BatchNorm2d(width), nn.ReLU())

    def forward(self, outputs: Sequence[Tensor], height: int, width: int) -> Tensor:
        """[B, ⌈height / stride⌉, ⌈width / stride⌉, C], from the encoder's [B, C, h, w] maps."""
        rows, columns = -(-height // self.stride), -(-width // self.stride)
        first, *rest = (
            self._resized(outputs[scale.index], scale, project)[:, :rows, :columns]
            for scale, project in zip(self.scales, self.projections, strict=True)
        )
        return convolve(self.activate, sum(rest, first))

    def _resized(self, output: Tensor, scale: Scale, project: nn.Module) -> Tensor:
        features = output if scale.channels_last else output.permute(0, 2, 3, 1)
        if scale.stride < self.stride:
            features = convolve(partial(avg_pool2d, kernel_size=self.stride // scale.stride), features)
        features = project(features)
        if scale.stride > self.stride:
            enlarge = partial(interpolate, scale_factor=scale.stride // self.stride, mode="bilinear")
            features = convolve(enlarge, features).to(features.dtype)  # autocast would leave it in float32
        return features
