"""Reading the ONNX files that `export` writes."""

import json
import zlib
from functools import reduce
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from evseg.core.errors import InputError

Graph = Any
"""An ONNX `ModelProto`."""
CHECKSUM = "weights_crc32"


def _message_classes() -> Any:
    """ONNX's protobuf classes alone, since importing their package would double a command's start-up time."""
    package: Any = find_spec("onnx")
    spec: Any = spec_from_file_location("onnx_ml_pb2", Path(package.origin).with_name("onnx_ml_pb2.py"))
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


proto = _message_classes()


def read_onnx(path: Path) -> Graph:
    remedy = "Name a file written by `evseg export`."
    try:
        model = proto.ModelProto.FromString(path.read_bytes())
    except DecodeError as error:
        raise InputError(f"{path} is not a whole ONNX file. {remedy}") from error
    if not {"format_version", "arch", "width", "height", "stride", "slices"} <= metadata(model).keys():
        cause = "lacks an evseg model's settings" if path.stat().st_size else "is empty"
        raise InputError(f"{path} {cause}. {remedy}")
    if any(tensor.external_data for tensor in model.graph.initializer):
        raise InputError(f"{path} keeps its weights in other files. {remedy}")
    if (stated := metadata(model).get(CHECKSUM)) and stated != json.dumps(weights_checksum(model)):
        raise InputError(f"{path} is damaged: its checksum does not match. Copy or export it again.")
    return model


def weights_checksum(model: Graph) -> int:
    return reduce(lambda so_far, tensor: zlib.crc32(tensor.raw_data, so_far), model.graph.initializer, 0)


def metadata(model: Graph) -> dict[str, str]:
    return {entry.key: entry.value for entry in model.metadata_props}
