"""Checksums of safetensors files, which have none of their own."""

import json
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path

from safetensors import deserialize, safe_open

from evseg.core.errors import InputError

KEY = "checksum"


def checksum(content: bytes, metadata: Mapping[str, str]) -> str:
    """Of the tensors in a file's `content` and of its other metadata, whatever their order."""
    digest = sha256(
        json.dumps({key: text for key, text in metadata.items() if key != KEY}, sort_keys=True).encode()
    )
    for name, tensor in sorted(deserialize(content), key=lambda item: item[0]):
        digest.update(json.dumps([name, tensor["dtype"], tensor["shape"]]).encode())
        digest.update(tensor["data"])
    return f"sha256:{digest.hexdigest()}"


def verify(path: Path) -> None:
    """A file without a checksum passes."""
    with safe_open(path, "numpy") as file:
        metadata = file.metadata() or {}
    if KEY in metadata and metadata[KEY] != checksum(path.read_bytes(), metadata):
        raise InputError(f"{path} is damaged: its checksum does not match. Copy or train it again.")
