"""Telling a user who lacks an optional package which extra installs it."""

from collections.abc import Iterator
from contextlib import contextmanager

from evseg.core.errors import InputError

EXTRAS = {
    "train": (
        "huggingface_hub",
        "lightning_fabric",
        "matplotlib",
        "onnxscript",
        "segmentation_models_pytorch",
        "tensorboard",
        "timm",
        "torch",
        "torchvision",
    ),
    "teachers": ("transformers",),
    "formats": ("arro3", "hdf5plugin"),
    "cameras": ("dv_processing", "neuromorphic_drivers"),
}
"""The modules that each extra in pyproject.toml adds."""


class MissingExtra(InputError, ImportError):
    """The message has the line that installs it."""


def install_line(extra: str) -> str:
    return f"pip install 'evseg[{extra}]'"


@contextmanager
def naming_extra(extra: str | None = None) -> Iterator[None]:
    """Turns the failed import of an optional package into `MissingExtra`. It also works as a decorator.

    Every verb and public name loads under it. Code that needs more than the first missing package names
    its `extra`, so that one install is enough.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if not (owner := next((name for name, modules in EXTRAS.items() if package in modules), None)):
            raise
        message = (
            f"This needs {package}, which a plain install leaves out. Run: {install_line(extra or owner)}"
        )
        raise MissingExtra(message) from error
