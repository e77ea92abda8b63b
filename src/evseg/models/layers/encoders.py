"""Encoders by name, MiT's or any of timm's, and their pretrained weights."""

import re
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
from evseg.models.layers import mit

COARSEST_STRIDE = 32
WEIGHTS_FILE = "model.safetensors"


@dataclass(frozen=True)
class Scale:
    """One of an encoder's outputs."""

    index: int
    width: int
    stride: int
    channels_last: bool = False
    """A few of timm's encoders give [B, H, W, C]."""


def build_encoder(name: str, channels: int) -> tuple[nn.Module, list[Scale]]:
    """An encoder with random weights, and its outputs from stride 4 on."""
    if name in mit.SIZES:
        transformer = mit.MixTransformer(name, channels)
        return transformer, [Scale(i, width, 4 << i) for i, width in enumerate(transformer.widths)]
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
    try:
        for encoder in model.encoders():
            channels = mit.first_layer(encoder).in_channels
            if isinstance(encoder, mit.MixTransformer):
                weights = _mit_weights(_weights_file(name), channels)
            else:
                weights = _timm_weights(name, model.spec.options.get("encoder", ""), channels)
            load_weights(encoder, weights)
    except (InputError, SafetensorError) as error:
        raise InputError(f"Cannot start the encoder from {name}. {error}") from error


def _timm_model(name: str, channels: int, features_only: bool = True, **pretrained: object) -> Any:
    import timm

    # A name can come from a model file, and timm would fetch one that starts with "hf-hub:".
    if not timm.is_model(name):
        raise unknown_name("encoder", name, [*mit.SIZES, *get_close_matches(name, timm.list_models())])
    try:
        return timm.create_model(name, features_only=features_only, in_chans=channels, **pretrained)
    except RuntimeError as error:
        cause = shorten(str(error), 160)
        raise InputError(f"timm cannot make {name} ({cause}). Check the encoder and its weights.") from error


def _timm_weights(name: str, architecture: str, channels: int) -> dict[str, Tensor]:
    import timm

    if timm.is_model(tagged := name.removeprefix("timm/")) and not Path(name).exists():
        if tagged not in timm.list_pretrained() and not timm.is_model_pretrained(tagged):
            nearest = get_close_matches(tagged, timm.list_pretrained(), cutoff=0)
            raise unknown_name("pretrained timm model", name, nearest)
        architecture, name = tagged, timm.get_pretrained_cfg(tagged).hf_hub_id or name
    if not architecture:
        raise InputError("This architecture's encoder is not one of timm's. Leave the weights out.")
    # timm knows each architecture's old key names, and how to adapt a first layer to other channels.
    source = {"file": str(_weights_file(name)), "custom_load": False}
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
