"""Architectures by name."""

from dataclasses import asdict, fields, replace
from pkgutil import resolve_name

from evseg.core.errors import unknown_name
from evseg.models.base import Model
from evseg.models.spec import ModelSpec

# Imported on demand, because timm alone takes longer to import than a bundled model takes to start.
ARCHITECTURES = {
    "kwyaf": "kwyaf:Kwyaf",
    "kwyaf-lite": "kwyaf_lite:KwyafLite",
    "segformer": "segformer:SegFormer",
    "fcn": "frame_networks:Fcn",
    "unet": "frame_networks:UNet",
    "deeplabv3plus": "frame_networks:DeepLabV3Plus",
    "evsegnet": "evsegnet:EvSegNet",
    "ess": "ess:Ess",
    "sagate": "sagate:SaGate",
    "cmx": "cmx:Cmx",
}


def architecture(name: str) -> type[Model]:
    if name not in ARCHITECTURES:
        raise unknown_name("architecture", name, ARCHITECTURES)
    return resolve_name(f"evseg.models.{ARCHITECTURES[name]}")


def build_model(spec: ModelSpec) -> Model:
    """A model with random weights. Its spec spells out every option, so later defaults cannot change it."""
    model_class = architecture(spec.arch)
    known = [option.name for option in fields(model_class.Options)]
    for name in spec.options:
        if name not in known:
            raise unknown_name(f"{spec.arch} option", name, known)
    options = model_class.Options(**spec.options)
    return model_class(replace(spec, options=asdict(options)), options)
