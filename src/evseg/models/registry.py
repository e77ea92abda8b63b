"""Architectures by name."""

import re
from dataclasses import replace

from evseg.core.settings import from_mapping, plain
from evseg.models.base import Model
from evseg.models.plugins import find_class, installed
from evseg.models.spec import ModelSpec

_GROUP = "evseg.architectures"
# Imported on demand, because timm alone takes longer to import than a bundled model takes to start.
ARCHITECTURES = {
    "kwyaf": "evseg.models.kwyaf.network:Kwyaf",
    "kwyaf-lite": "evseg.models.kwyaf.lite:KwyafLite",
    "fpn": "evseg.models.fpn:Fpn",
    "picture": "evseg.models.picture:Picture",
    "segformer": "evseg.models.baselines.segformer:SegFormer",
    "fcn": "evseg.models.baselines.frame_networks:Fcn",
    "unet": "evseg.models.baselines.frame_networks:UNet",
    "deeplabv3plus": "evseg.models.baselines.frame_networks:DeepLabV3Plus",
    "evsegnet": "evseg.models.baselines.evsegnet:EvSegNet",
    "ess": "evseg.models.baselines.ess:Ess",
    "sagate": "evseg.models.baselines.sagate:SaGate",
    "cmx": "evseg.models.baselines.cmx:Cmx",
}


def is_architecture(name: str) -> bool:
    """As opposed to a file. Nothing is imported."""
    return name in ARCHITECTURES or bool(re.fullmatch(r"[\w.]+:[\w.]+", name)) or name in installed(_GROUP)


def architecture(name: str) -> type[Model]:
    return find_class("architecture", name, ARCHITECTURES, _GROUP, Model)


def build_model(spec: ModelSpec) -> Model:
    """A model with random weights. Its spec spells out every option, so later defaults cannot change it."""
    model_class = architecture(spec.arch)
    options = from_mapping(model_class.Options, spec.options, f"{spec.arch} option")
    return model_class(replace(spec, options=plain(options)), options)
