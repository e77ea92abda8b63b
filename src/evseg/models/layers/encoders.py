"""Encoders by name, MiT's or any of timm's, and their pretrained weights."""

import json
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from textwrap import shorten
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import pad

from evseg.core.errors import InputError, unknown_name
from evseg.models.base import Model
from evseg.models.checkpoint import load_weights
from evseg.models.layers import mit, vit

COARSEST_STRIDE = 32
TOKEN_STRIDE = 16
WEIGHTS_FILE = "model.safetensors"


@dataclass(frozen=True)
class Scale:
    """One of an encoder's outputs."""

    index: int
    width: int
    stride: int
    channels_last: bool = False
    """A few of timm's encoders give [B, H, W, C]."""

    def of(self, outputs: Sequence[Tensor]) -> Tensor:
        """This one among all the outputs, as [B, C, H, W]."""
        return outputs[self.index].permute(0, 3, 1, 2) if self.channels_last else outputs[self.index]


def build_encoder(
    name: str, channels: int, token_stride: int = TOKEN_STRIDE
) -> tuple[nn.Module, list[Scale]]:
    """An encoder with random weights, and its outputs from stride 4 on. A plain ViT's have `token_stride`."""
    if name in mit.SIZES:
        transformer = mit.MixTransformer(name, channels)
        return transformer, [Scale(i, width, 4 << i) for i, width in enumerate(transformer.widths)]
    if vit.is_plain_vit(name):
        plain = vit.PlainVit(_timm_vit(name, channels), token_stride)
        mit.bias_first_layer(plain)
        return plain, [Scale(i, plain.vit.embed_dim, token_stride) for i in range(len(plain.taps))]
    encoder = _timm_model(name, channels)
    mit.bias_first_layer(encoder)
    try:
        with torch.no_grad():
            outputs = encoder.eval()(torch.zeros(1, channels, 64, 32))
    except (AssertionError, RuntimeError) as error:
        raise InputError(f"timm's {name} takes images of one size only. Choose another encoder.") from error
    layouts = zip(outputs, encoder.feature_info.channels(), encoder.feature_info.reduction(), strict=True)
    return encoder.train(), [
        Scale(index, width, stride, channels_last=output.shape[1:3] == (64 // stride, 32 // stride))
        for index, (output, width, stride) in enumerate(layouts)
        if stride >= 4
    ]


def padded(grid: Tensor) -> Tensor:
    """With empty pixels below and to the right, so that every stride divides the size."""
    height, width = grid.shape[-2:]
    return pad(grid, (0, -width % COARSEST_STRIDE, 0, -height % COARSEST_STRIDE))


def load_pretrained(model: Model, name: str) -> None:
    """Starts the encoders from a timm model's name, a Hugging Face name, a folder or a file."""
    with _naming_weights(name):
        for encoder in model.encoders():
            _fill(encoder, name, model.spec.options.get("encoder", ""))


def pretrained_encoder(name: str) -> tuple[nn.Module, list[Scale]]:
    """An encoder of RGB images by itself, from the same kinds of name."""
    architecture = encoder_for(name)
    with _naming_weights(name):
        if architecture is None:
            raise InputError(
                "Name a ViT, a MiT or a DINOv2, such as facebook/dinov2-small, or one of timm's models."
            )
        encoder, scales = build_encoder(architecture, 3)
        _fill(encoder, name, architecture)
    return encoder, scales


def encoder_for(weights: str) -> str | None:
    """The encoder that pretrained weights belong to, if their name, their folder or their shapes tell."""
    import timm

    with _naming_weights(weights):
        if tagged := _timm_name(weights):
            return tagged.partition(".")[0]
        file = _weights_file(weights)
        with suppress(OSError, ValueError, KeyError, TypeError):  # Only timm's own folders have this.
            if timm.is_model(
                stated := json.loads(file.with_name("config.json").read_bytes())["architecture"]
            ):
                return stated
        name = vit.timm_architecture(checkpoint := load_file(file))
    return name if name and timm.is_model(name) else mit.size_of(checkpoint)


@contextmanager
def _naming_weights(name: str) -> Iterator[None]:
    try:
        yield
    except (InputError, SafetensorError) as error:
        raise InputError(f"Cannot start the encoder from {name}. {error}") from error


def _fill(encoder: nn.Module, name: str, architecture: str) -> None:
    channels = mit.first_layer(encoder).in_channels
    if isinstance(encoder, mit.MixTransformer):
        weights = _mit_weights(_weights_file(name), channels)
    elif isinstance(encoder, vit.PlainVit):
        weights = _vit_weights(name, architecture, channels)
    else:
        weights = _timm_weights(name, architecture, channels)
    load_weights(encoder, weights)


def _timm_vit(name: str, channels: int, **pretrained: Any) -> Any:
    return _timm_model(
        name, channels, features_only=False, num_classes=0, dynamic_img_size=True, **pretrained
    )


def _timm_model(name: str, channels: int, features_only: bool = True, **settings: object) -> Any:
    import timm

    logging.getLogger("timm").setLevel(logging.ERROR)  # It would list the classifier's weights as unexpected.
    # A name can come from a model file, and timm would fetch one that starts with "hf-hub:".
    if not timm.is_model(name):
        raise unknown_name("encoder", name, [*mit.SIZES, *get_close_matches(name, timm.list_models())])
    try:
        return timm.create_model(name, features_only=features_only, in_chans=channels, **settings)
    except RuntimeError as error:
        cause = shorten(str(error), 160)
        raise InputError(f"timm cannot make {name} ({cause}). Check the encoder and its weights.") from error


def _timm_name(name: str) -> str | None:
    """Such as resnet18.a1_in1k, if `name` stands for weights that timm publishes."""
    import timm

    if not timm.is_model(tagged := name.removeprefix("timm/")) or Path(name).exists():
        return None
    if tagged not in timm.list_pretrained() and not timm.is_model_pretrained(tagged):
        nearest = get_close_matches(tagged, timm.list_pretrained(), cutoff=0)
        raise unknown_name("pretrained timm model", name, nearest)
    return tagged


def _timm_source(name: str, architecture: str) -> tuple[str, Path]:
    """The model to load the weights into, and their file."""
    import timm

    if tagged := _timm_name(name):
        architecture, name = tagged, timm.get_pretrained_cfg(tagged).hf_hub_id or name
    if not architecture:
        raise InputError("This architecture's encoder is not one of timm's. Leave the weights out.")
    return architecture, _weights_file(name)


def _vit_weights(name: str, architecture: str, channels: int) -> dict[str, Tensor]:
    architecture, file = _timm_source(name, architecture)
    source = {"state_dict": vit.with_timm_names(load_file(file)), "num_classes": 0, "custom_load": False}
    loaded = _timm_vit(architecture, channels, pretrained=True, pretrained_cfg_overlay=source)
    return vit.PlainVit(loaded, TOKEN_STRIDE).state_dict()


def _timm_weights(name: str, architecture: str, channels: int) -> dict[str, Tensor]:
    architecture, file = _timm_source(name, architecture)
    # timm knows each architecture's old key names, and how to adapt a first layer to other channels.
    source = {"file": str(file), "custom_load": False}
    load = partial(_timm_model, architecture, channels, pretrained=True, pretrained_cfg_overlay=source)
    load(features_only=False)  # only for a whole model does timm check that every weight fits
    return load().state_dict()


def _mit_weights(file: Path, channels: int) -> dict[str, Tensor]:
    from timm.models import adapt_input_conv

    weights, stem = mit.from_hugging_face(load_file(file)), "stages.0.embed.weight"
    if stem not in weights:
        raise InputError("It holds no MiT. Name one, such as nvidia/mit-b0, or set the encoder that it fits.")
    if weights[stem].shape[1] != channels:
        weights[stem] = adapt_input_conv(channels, weights[stem])
    return weights


def _weights_file(name: str) -> Path:
    path = Path(name).expanduser()
    if not path.exists() and re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and path.suffix != ".safetensors":
        return _download(name)
    file = path / WEIGHTS_FILE if path.is_dir() else path
    if not file.is_file():
        raise InputError(f"There is no {file}. Name weights of this model's encoder, such as nvidia/mit-b0.")
    if file.suffix != ".safetensors":
        raise InputError("Only safetensors files are read, because a pickle can run code. Convert it first.")
    return file


def _download(repository: str) -> Path:
    """Weights that are cached need no connection."""
    from huggingface_hub import constants, errors, get_repo_discussions, hf_hub_download

    # The Hub's client finds only the main branch in its cache, and a converted file is on another.
    cached = Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}", "snapshots")
    if files := [file for file in cached.glob(f"*/{WEIGHTS_FILE}") if file.is_file()]:
        return max(files, key=lambda file: file.stat().st_mtime)
    try:
        try:
            return Path(hf_hub_download(repository, WEIGHTS_FILE))
        except errors.RemoteEntryNotFoundError:
            # For an older model, the Hub's own converter offers safetensors as a pull request.
            for request in get_repo_discussions(repository, author="SFconvertbot"):
                return Path(hf_hub_download(repository, WEIGHTS_FILE, revision=request.git_reference))
            raise
    except (OSError, ValueError) as error:
        raise InputError(
            f"It is not a folder, and Hugging Face gave no {WEIGHTS_FILE} for it ({type(error).__name__}). "
            "Check the name and the connection, or name a folder that holds the file."
        ) from error
