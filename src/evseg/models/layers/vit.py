"""Plain vision transformers, such as DINOv2, as encoders of images of any size."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

TAPS = 4
"""How many blocks give a feature map, evenly spaced up to the last, as in DPT (Ranftl et al., 2021)."""
_SIZES = {192: "tiny", 384: "small", 768: "base", 1024: "large", 1280: "huge", 1536: "giant"}
_HUGGING_FACE_NAMES = {
    r"^(vit|dinov2|dinov2_with_registers)\.": "",
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.": "",
    r"^encoder\.layer": "blocks",
    r"^layernorm": "norm",
    r"layernorm_before": "norm1",
    r"layernorm_after": "norm2",
    r"attention\.attention": "attn",
    r"attention\.output\.dense": "attn.proj",
    r"intermediate\.dense|mlp\.weights_in": "mlp.fc1",
    r"output\.dense|mlp\.weights_out": "mlp.fc2",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
}


class PlainVit(nn.Module):
    """One of timm's ViTs, with a token for each `stride` × `stride` pixels whatever its patch size.

    The image is resized to make that so. Patches keep the size that the weights were trained with.
    """

    def __init__(self, vit: Any, stride: int) -> None:
        super().__init__()
        self.vit, self.stride, depth = vit, stride, len(vit.blocks)
        self.taps = sorted({(depth * (tap + 1) - 1) // TAPS for tap in range(TAPS)})
        vit.prune_intermediate_layers(self.taps, prune_head=True)

    def forward(self, image: Tensor) -> list[Tensor]:
        """Maps [B, C, ⌈H / stride⌉, ⌈W / stride⌉], each of which spans the whole image."""
        sides = zip(image.shape[-2:], self.vit.patch_embed.patch_size, strict=True)
        size = [(side + self.stride - 1) // self.stride * patch for side, patch in sides]
        resized = interpolate(image, size, mode="bilinear")
        return self.vit.forward_intermediates(resized, self.taps, norm=True, intermediates_only=True)


def is_plain_vit(name: str) -> bool:
    from timm.models import is_model_in_modules

    return is_model_in_modules(name, ["vision_transformer", "deit", "eva"])


def with_timm_names(checkpoint: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The weights in a ViT or DINOv2 file of `transformers` or of timm, without any classifier."""
    weights = {}
    for name, weight in checkpoint.items():
        for theirs, ours in _HUGGING_FACE_NAMES.items():
            name = re.sub(theirs, ours, name)
        if not name.startswith(("head.", "head_dist.", "classifier.", "pooler.")):
            weights[name] = weight
    for query in [name for name in weights if ".query." in name]:
        parts = [query.replace("query", part) for part in ("query", "key", "value")]
        weights[query.replace("query", "qkv")] = torch.cat([weights.pop(p) for p in parts if p in weights])
    return weights


def timm_architecture(checkpoint: Mapping[str, Tensor]) -> str | None:
    """timm's name for the ViT or DINOv2 that has these weights, told by their shapes."""
    weights = with_timm_names(checkpoint)
    if not {"patch_embed.proj.weight", "pos_embed"} <= weights.keys():
        return None
    width, *_, patch = weights["patch_embed.proj.weight"].shape
    family = f"vit_{_SIZES.get(width, width)}_patch{patch}"
    if "blocks.0.ls1.gamma" in weights:
        return family + "_reg4" * bool(weights.keys() & {"register_tokens", "reg_token"}) + "_dinov2"
    return f"{family}_{int(weights['pos_embed'].shape[1] ** 0.5) * patch}"
