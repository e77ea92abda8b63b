"""SegFormer's MLP neck: an encoder's scales, fused into one map."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate

from evseg.models.encoders import Scale


class Neck(nn.Module):
    """Projecting, resizing and the fusing 1×1 convolution are all linear, so their order is free.

    Here each scale meets its share of that convolution at its own size, and the results are added.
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
            self._resized(outputs[scale.index], scale, project)[..., :rows, :columns]
            for scale, project in zip(self.scales, self.projections, strict=True)
        )
        return self.activate(sum(rest, first)).permute(0, 2, 3, 1)

    def _resized(self, features: Tensor, scale: Scale, project: nn.Module) -> Tensor:
        if scale.channels_last:
            features = features.permute(0, 3, 1, 2)
        if scale.stride < self.stride:
            features = avg_pool2d(features, self.stride // scale.stride)
        features = project(features.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        if scale.stride > self.stride:
            features = interpolate(features, scale_factor=scale.stride // self.stride, mode="bilinear")
        return features
