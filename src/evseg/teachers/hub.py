"""Loading a `transformers` model by its Hugging Face name or from a folder, as data alone."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import constants, snapshot_download

from evseg.core.errors import InputError, printable

_DATA_FILES = ["*.json", "*.safetensors", "merges.txt"]
_PYTORCH_ATTENTION = (None, "eager", "sdpa")


def model_folder(name: str | Path) -> Path:
    """A folder that `transformers` can load without unpickling, importing or fetching anything.

    It never gets the name itself, with which it would ask a service of the hub to convert pickles.
    """
    constants.HF_HUB_DISABLE_TELEMETRY = True
    folder = Path(name).expanduser()
    if not folder.is_dir():
        folder = _download(str(name))
    if not (folder / "config.json").is_file():
        raise InputError(f"{name} has no config.json. Name a folder that `save_pretrained` wrote.")
    with loading(name):
        index = folder / "model.safetensors.index.json"
        shards = json.loads(index.read_bytes())["weight_map"].values() if index.exists() else ()
        risks = list(_risky_settings(json.loads((folder / "config.json").read_bytes())))
        has_safetensors = {Path(shard).suffix for shard in shards} == {".safetensors"}
    if not has_safetensors and not (folder / "model.safetensors").is_file():
        raise InputError(
            f"{name} has no model.safetensors, and evseg reads no pickles. If you trust its weights, load "
            "them in transformers, call `save_pretrained(FOLDER)`, and name that folder."
        )
    if (folder / "adapter_config.json").exists():
        raise InputError(f"{name} is an adapter to another model. Merge the two, and save them in a folder.")
    if risks:
        raise InputError(
            f"{name}: its config.json sets {printable(risks[0])}, which can load code or other files. "
            "Choose another model, or remove that setting."
        )
    return folder


def load_network(kind: Any, folder: Path, config: Any, device: torch.device) -> Any:
    """`kind` is a model class. Call it under `loading`."""
    network, found = kind.from_pretrained(
        folder,
        config=config,
        dtype=torch.float32,
        output_loading_info=True,
        use_safetensors=True,
        use_kernels=False,
        local_files_only=True,
    )
    if missing := sorted(found["missing_keys"]):
        raise ValueError(f"it has no weights for {missing[0]}, which would be random")
    return network.to(device).eval()


@contextmanager
def loading(name: str | Path) -> Iterator[None]:
    """Turns what `transformers` raises for a bad model into an `InputError`."""
    try:
        with quiet():
            yield
    except (InputError, ModuleNotFoundError):
        raise
    except Exception as error:  # A damaged file can make it raise anything.
        cause = printable(str(error).strip().partition("\n")[0].rstrip("."))
        raise InputError(f"{name} cannot be loaded: {cause}. Fetch it again, or choose another.") from error


@contextmanager
def quiet() -> Iterator[None]:
    """Hides the advice of `transformers`, which is meant for programmers."""
    logging = transformers.utils.logging
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)


def _download(name: str) -> Path:
    if name.count("/") != 1 or name[0] in "./~" or Path(name).exists():
        raise InputError(
            f"{name} is not a folder. Name a model's folder, or a model on Hugging Face as OWNER/NAME."
        )
    try:
        return Path(snapshot_download(name, allow_patterns=_DATA_FILES))
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{name} is no folder, and Hugging Face did not give it ({cause}). "
            "Check the name and the connection, or name a folder with the model."
        ) from error


def _risky_settings(settings: Any) -> Iterator[str]:
    """At any depth, since a backbone has a configuration of its own."""
    for key, value in settings.items() if isinstance(settings, dict) else ():
        names_kernel = "_implementation" in key and "autoset" not in key and value not in _PYTORCH_ATTENTION
        names_files = key in ("quantization_config", "transformers_weights") and value
        names_hub = key in ("backbone", "architecture") and ":" in str(value)  # such as timm's hf-hub:NAME
        if names_kernel or names_files or names_hub:
            yield key
        yield from _risky_settings(value)
