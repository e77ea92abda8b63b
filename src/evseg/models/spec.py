"""All that a model file says about its model besides the weights. Reading it needs no torch."""

import json
import shlex
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from safetensors import SafetensorError, safe_open

from evseg.core.errors import InputError, warn
from evseg.core.events import UNKNOWN
from evseg.core.palette import Colour
from evseg.core.settings import from_mapping
from evseg.models.plugins import class_name

if TYPE_CHECKING:
    from evseg.models.representations import Representation

Output = Literal["classes", "instances", "picture", "features"]

FORMAT_VERSION = "1"
MAX_BINS = 1000
_REQUIRED = ("arch", "classes", "colours", "inputs", "options", "notes")
_BUFFERS = ("running_mean", "running_var", "num_batches_tracked")
BUNDLED = Path(__file__).with_name("bundled")


@dataclass(frozen=True)
class InputSettings:
    """How a recording becomes the model's input."""

    window_us: int = 50_000
    window_events: int | None = None
    """If set, windows hold this many events instead of lasting `window_us`."""
    encoding: str = "voxels"
    """The name of an event representation, or its `module:Class`."""
    bins: int = 3
    follow_motion: bool = False
    """Let the length of segments follow the scene's pace. Results still come once a window."""
    denoise: bool = False
    """Drop the events of hot pixels and flickering lamps."""
    pictures: bool = False
    """The model's frames are pictures reconstructed from the events, even where a recording has true ones."""
    sensor: tuple[int, int] | None = None
    """The width and height that were learnt. Much larger sensors are binned."""
    rectify: bool = False
    """Undistort events first, where the camera is known."""
    crop_height: int | None = None
    """The top rows that the training data's masks covered. Recordings with such masks are cut to them."""

    def __post_init__(self) -> None:
        for name in ("window_us", "window_events", "bins", "crop_height"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise InputError(f"The input setting {name} must be at least 1, not {value}.")
        if self.sensor and min(self.sensor) < 1:
            raise InputError(f"The input setting sensor must be at least 1×1, not {self.sensor}.")
        if self.follow_motion and self.window_events:
            raise InputError("Windows of a count already follow the motion. Set follow_motion = false.")
        if self.bins > MAX_BINS:
            raise InputError(f"The input setting bins must be at most {MAX_BINS}, not {self.bins}.")

    @cached_property
    def representation(self) -> "Representation":
        from evseg.models.representations import representation  # Reading a spec does not wait for Numba.

        return representation(self.encoding, self.bins)

    @property
    def channels(self) -> int:
        return self.representation.channels


@dataclass(frozen=True)
class ModelSpec:
    arch: str
    classes: tuple[str, ...]
    colours: tuple[Colour, ...]
    inputs: InputSettings = InputSettings()
    options: dict[str, Any] = field(default_factory=dict)
    """The fields of the architecture's `Options`."""
    notes: dict[str, Any] = field(default_factory=dict)
    """Where the model came from, such as its recipe."""
    output: Output = "classes"
    """What the logits become, in `inference/postprocessing.py`. The architecture decides it.

    The exception is a distilled model, which gives its teacher's "features" until it is fine-tuned.
    """

    def __post_init__(self) -> None:
        if not 0 < len(self.classes) <= UNKNOWN:
            raise InputError(f"A model has 1 to {UNKNOWN} classes, not {len(self.classes)}.")
        if len(self.colours) != len(self.classes) or not all(
            0 <= c <= 255 for rgb in self.colours for c in rgb
        ):
            raise InputError("A model needs one colour for each class, as three numbers from 0 to 255.")

    def require_trained_head(self) -> None:
        if self.output == "features":
            raise InputError(
                "This model was distilled, and knows no classes yet. Fine-tune it on labelled data: "
                "`evseg train DATA --init MODEL`."
            )

    def require_masks(self) -> None:
        self.require_trained_head()
        if self.output == "picture":
            raise InputError(
                "This model makes pictures, not masks. Run it with `evseg reconstruct RECORDING -o OUT.mp4`, "
                "or choose a model that segments, such as motion."
            )

    def require_pictures(self) -> None:
        self.require_trained_head()
        if self.output != "picture":
            raise InputError(
                "This model makes masks, not pictures. Run it with `evseg segment`, or leave --model out."
            )

    def named_by_user(self, arch: str | type | None) -> "ModelSpec":
        """A spec from a file, made safe to build: it may import only what the user names in `arch`.

        That is one `module:Class`, or several with commas. A class may have moved to another module, and a
        representation needs no naming if it shares a module with what is named.
        """
        named = [name.strip() for name in (class_name(arch) or "").split(",") if ":" in name]
        by_class = {name.partition(":")[2]: name for name in named}
        network, encoding = (
            name if name in named else by_class.get(name.partition(":")[2], name)
            for name in (self.arch, self.inputs.encoding)
        )
        module, _, own_class = encoding.partition(":")
        beside_named = own_class.isidentifier() and any(name.startswith(f"{module}:") for name in named)
        outside = [name for name in (network, encoding) if ":" in name]
        if any(name not in named for name in (outside[:-1] if beside_named else outside)):
            raise InputError(
                f"This model needs code from outside evseg, and a model file alone never causes an import. "
                f"If you trust that code, name it: --arch {shlex.quote(','.join(outside))}"
            )
        return replace(self, arch=network, inputs=replace(self.inputs, encoding=encoding))

    def to_metadata(self) -> dict[str, str]:
        """As text, for a safetensors or an ONNX file: every value is JSON."""
        fields = {name: json.dumps(value, default=str) for name, value in asdict(self).items()}
        return {"format_version": FORMAT_VERSION, **fields}


def find_model(name_or_path: str | Path) -> Path:
    """The file of a bundled model, of a training run's folder, or the file itself."""
    bundled = {file.stem: file for file in sorted(BUNDLED.glob("*.safetensors"))}
    path = Path(name_or_path).expanduser()
    file = path / "model.safetensors" if path.is_dir() else path
    if name_or_path in bundled:  # Only a bare name: ./motion and Path("motion") are the user's.
        if file.is_file():
            warn(f"{path} is the bundled model. For your own {file}, write ./{path}.")
        return bundled[str(name_or_path)]
    if file.is_file():
        return file
    if not path.exists() and (name := str(name_or_path).lower()) in bundled:
        return bundled[name]
    raise InputError(
        f"{file}: no such model. Name a file written by `evseg train` or `evseg export`, "
        f"or a bundled model: {', '.join(bundled)}."
    )


def read_spec(name_or_path: str | Path) -> ModelSpec:
    path = find_model(name_or_path)
    if not is_onnx(path):
        return spec_from_metadata(path, _read_metadata(path))
    from evseg.models.onnx_file import metadata, read_onnx

    return spec_from_metadata(path, metadata(read_onnx(path)))


def is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def spec_from_metadata(path: Path, metadata: dict[str, str]) -> ModelSpec:
    if metadata["format_version"] != FORMAT_VERSION:
        raise InputError(
            f"{path} has model format {metadata['format_version']!r}, and this evseg reads format "
            f"{FORMAT_VERSION}. Upgrade evseg."
        )
    try:
        values = {name: json.loads(metadata[name]) for name in _REQUIRED}
        # The first release's files tell their output by their options, and their sensor in their notes.
        values["inputs"].setdefault("sensor", values["notes"].get("sensor"))
        implied = '"instances"' if values["options"].get("instances") else '"classes"'
        values["output"] = json.loads(metadata.get("output", implied))
        return from_mapping(ModelSpec, values, "model setting")
    except (AttributeError, KeyError, ValueError, InputError) as error:
        raise InputError(f"{path}: its settings are damaged ({error}). Copy or train it again.") from error


def count_parameters(path: Path) -> int:
    """From the shapes in the file, less batch norm's statistics, so no network is built."""
    with safe_open(path, "numpy") as file:
        names = [name for name in file.keys() if not name.endswith(_BUFFERS)]  # noqa: SIM118
        return sum(prod(file.get_slice(name).get_shape()) for name in names)


def _read_metadata(path: Path) -> dict[str, str]:
    remedy = "Name a .safetensors file written by `evseg train`."
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
    except (SafetensorError, OSError) as error:
        cause = "is empty" if path.stat().st_size == 0 else f"is not a whole safetensors file ({error})"
        raise InputError(f"{path} {cause}. {remedy}") from error
    if not {"format_version", "arch"} <= metadata.keys():
        raise InputError(f"{path} holds weights, but not an evseg model's settings. {remedy}")
    return metadata
