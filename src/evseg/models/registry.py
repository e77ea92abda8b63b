"""Architectures by name."""

from dataclasses import asdict, replace
from pkgutil import resolve_name

from evseg.core.errors import unknown_name
from evseg.core.settings import from_mapping
from evseg.models.base import Model
from evseg.models.spec import ModelSpec

# Imported on demand, because timm alone takes longer to import than a bundled model takes to start.
ARCHITECTURES = {
    "kwyaf": "kwyaf.network:Kwyaf",
    "kwyaf-lite": "kwyaf.lite:KwyafLite",
    "segformer": "baselines.segformer:SegFormer",
    "fcn": "baselines.frame_networks:Fcn",
    "unet": "baselines.frame_networks:UNet",
    "deeplabv3plus": "baselines.frame_networks:DeepLabV3Plus",
    "evsegnet": "baselines.evsegnet:EvSegNet",
    "ess": "baselines.ess:Ess",
    "sagate": "baselines.sagate:SaGate",
    "cmx": "baselines.cmx:Cmx",
}


def architecture(name: str) -> type[Model]:
    if name not in ARCHITECTURES:
        raise unknown_name("architecture", name, ARCHITECTURES)
    return resolve_name(f"evseg.models.{ARCHITECTURES[name]}")


def build_model(spec: ModelSpec) -> Model:
    """A model with random weights. Its spec spells out every option, so later defaults cannot change it."""
    model_class = architecture(spec.arch)
    options = from_mapping(model_class.Options, spec.options, f"{spec.arch} option")
    model = model_class(replace(spec, options=asdict(options)), options)
    model.spec = replace(model.spec, output="instances" if model.instances else "classes")
    return model
