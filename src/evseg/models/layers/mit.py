"""SegFormer's Mix Transformer (Xie et al., 2021), on feature maps that stay [B, H, W, C] throughout."""

import re
from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from evseg.models.layers.layer_norm import LayerNorm

HEADS = (1, 2, 5, 8)
REDUCTIONS = (8, 4, 2, 1)
DROP_PATH = 0.1
SIZES = {  # each stage's width, then its number of blocks
    "mit_b0": ((32, 64, 160, 256), (2, 2, 2, 2)),
    "mit_b1": ((64, 128, 320, 512), (2, 2, 2, 2)),
    "mit_b2": ((64, 128, 320, 512), (3, 4, 6, 3)),
    "mit_b3": ((64, 128, 320, 512), (3, 4, 18, 3)),
    "mit_b4": ((64, 128, 320, 512), (3, 8, 27, 3)),
    "mit_b5": ((64, 128, 320, 512), (3, 6, 40, 3)),
}


def convolve(layer: Callable[[Tensor], Tensor], features: Tensor) -> Tensor:
    """Runs a layer made for [B, C, H, W] on a [B, H, W, C] map. It is channels-last, so nothing moves."""
    return layer(features.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class GlobalAttention(nn.Module):
    """Every query [B, N, C] attends to every one of the keys and values [B, M, 2C].

    Inference on a CPU runs its fast twin, `FastGlobalAttention`: change both.
    """

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.heads = heads

    def forward(self, queries: Tensor, keys_values: Tensor) -> Tensor:
        keys, values = keys_values.unflatten(-1, (2, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()
        queries = queries.unflatten(-1, (self.heads, -1)).transpose(1, 2)
        return scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)


class ReducedAttention(nn.Module):
    """Self-attention whose keys and values come from a map `reduction` times coarser."""

    def __init__(self, width: int, heads: int, reduction: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width)
        self.reduce = nn.Conv2d(width, width, reduction, reduction) if reduction > 1 else nn.Identity()
        self.norm = LayerNorm(width) if reduction > 1 else nn.Identity()
        self.key_value = nn.Linear(width, 2 * width)
        self.attend = GlobalAttention(heads)
        self.output = nn.Linear(width, width)

    def forward(self, features: Tensor) -> Tensor:
        context = self.norm(convolve(self.reduce, features)).flatten(1, 2)
        attended = self.attend(self.query(features).flatten(1, 2), self.key_value(context))
        return self.output(attended).view_as(features)


class MixFeedForward(nn.Module):
    """An MLP with a depthwise convolution inside, which stands in for position embeddings."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.expand = nn.Linear(width, 4 * width)
        self.mix = nn.Sequential(nn.Conv2d(4 * width, 4 * width, 3, padding=1, groups=4 * width), nn.GELU())
        self.project = nn.Linear(4 * width, width)

    def forward(self, features: Tensor) -> Tensor:
        return self.project(convolve(self.mix, self.expand(features)))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, reduction: int, drop_path: float) -> None:
        super().__init__()
        self.norm1, self.attention = LayerNorm(width), ReducedAttention(width, heads, reduction)
        self.norm2, self.mlp = LayerNorm(width), MixFeedForward(width)
        self.drop_path = drop_path

    def forward(self, features: Tensor) -> Tensor:
        features = self._add(features, self.attention(self.norm1(features)))
        return self._add(features, self.mlp(self.norm2(features)))

    def _add(self, features: Tensor, branch: Tensor) -> Tensor:
        """Stochastic depth: in training, some samples skip the branch."""
        if not (self.training and self.drop_path):
            return features + branch
        kept = torch.rand(len(branch), 1, 1, 1, device=branch.device) >= self.drop_path
        return torch.addcmul(features, branch, kept.to(branch.dtype) / (1 - self.drop_path))


class Stage(nn.Module):
    def __init__(self, channels: int, width: int, stride: int, blocks: list[Block]) -> None:
        super().__init__()
        self.embed = nn.Conv2d(channels, width, 2 * stride - 1, stride, stride - 1)
        self.embed_norm = LayerNorm(width)
        self.blocks = nn.Sequential(*blocks)
        self.norm = LayerNorm(width)

    def forward(self, features: Tensor) -> Tensor:
        return self.norm(self.blocks(self.embed_norm(convolve(self.embed, features))))


class MixTransformer(nn.Module):
    """Like a timm feature encoder, it maps [B, C, H, W] to such maps at strides 4, 8, 16 and 32."""

    def __init__(self, name: str, channels: int) -> None:
        super().__init__()
        self.widths, depths = SIZES[name]
        drop_rates = (DROP_PATH * index / (sum(depths) - 1) for index in range(sum(depths)))
        self.stages = nn.ModuleList()
        for width, depth, heads, reduction in zip(self.widths, depths, HEADS, REDUCTIONS, strict=True):
            blocks = [Block(width, heads, reduction, next(drop_rates)) for _ in range(depth)]
            self.stages.append(Stage(channels, width, 2 if self.stages else 4, blocks))
            channels = width
        self.apply(initialise)
        bias_first_layer(self)

    def forward(self, grid: Tensor) -> list[Tensor]:
        features, scales = grid.permute(0, 2, 3, 1).contiguous(), []
        for stage in self.stages:
            features = stage(features)
            scales.append(features.permute(0, 3, 1, 2))
        return scales


def initialise(module: nn.Module) -> None:
    """As the authors of MiT and of CFFM do."""
    if isinstance(module, nn.Linear):
        nn.init.normal_(module.weight, std=0.02)
    elif isinstance(module, nn.Conv2d):
        nn.init.normal_(module.weight, std=(2 * module.groups / module.weight[:, 0].numel()) ** 0.5)
    else:
        return
    if module.bias is not None:
        nn.init.zeros_(module.bias)


def first_layer(encoder: nn.Module) -> nn.Conv2d:
    return next(module for module in encoder.modules() if isinstance(module, nn.Conv2d))


def bias_first_layer(encoder: nn.Module) -> None:
    """Or else a place without events stays all zero, and each LayerNorm multiplies its gradient by 300."""
    if (bias := first_layer(encoder).bias) is not None:
        nn.init.normal_(bias, std=0.2)


_HUGGING_FACE_NAMES = {
    r"patch_embeddings\.(\d)\.proj": r"stages.\1.embed",
    r"patch_embeddings\.(\d)\.layer_norm": r"stages.\1.embed_norm",
    r"^layer_norm\.(\d)": r"stages.\1.norm",
    r"block\.(\d)": r"stages.\1.blocks",
    r"layer_norm_": "norm",
    r"self\.sr": "reduce",
    r"self\.layer_norm": "norm",
    r"self\.": "",
    r"output\.dense": "output",
    r"dense1": "expand",
    r"dwconv\.dwconv": "mix.0",
    r"dense2": "project",
}


def from_hugging_face(checkpoint: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The encoder's weights in a SegFormer file of `transformers`, under this module's names."""
    weights = {}
    for key, weight in checkpoint.items():
        if (name := re.sub(r"^(segformer\.)?encoder\.", "", key)) != key:
            for theirs, ours in _HUGGING_FACE_NAMES.items():
                name = re.sub(theirs, ours, name)
            weights[name] = weight
    for key in [name for name in weights if ".key." in name]:
        if (value := key.replace(".key.", ".value.")) in weights:
            weights[key.replace(".key.", ".key_value.")] = torch.cat([weights.pop(key), weights.pop(value)])
    return weights


def size_of(checkpoint: Mapping[str, Tensor]) -> str | None:
    """The name of the MiT in a SegFormer file of `transformers`, told by its widths and depths."""
    weights = from_hugging_face(checkpoint)
    stages = [stage for stage in range(len(HEADS)) if f"stages.{stage}.embed.weight" in weights]
    widths = tuple(len(weights[f"stages.{stage}.embed.weight"]) for stage in stages)
    blocks = [
        found[1] for name in weights if (found := re.match(r"stages\.(\d)\.blocks\.\d+\.norm1\.w", name))
    ]
    depths = tuple(blocks.count(str(stage)) for stage in stages)
    return next((name for name, size in SIZES.items() if size == (widths, depths)), None)
