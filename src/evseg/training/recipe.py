"""Recipes: every setting of a training run, from a short TOML file and overrides."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import tomli_w
from msgspec import Meta

from evseg.core.errors import InputError, unknown_name
from evseg.core.settings import Count, from_mapping, plain
from evseg.formats.source import Hints
from evseg.models.plugins import class_name

RECIPES = Path(__file__).parent / "recipes"
BUDGETS = ("steps", "epochs", "minutes")
DEFAULT_STEPS = 500
AUGMENTATION = (
    "scale", "horizontal_flip", "vertical_flip", "polarity_flip", "time_stretch", "drop_events", "noise_hz",
)  # fmt: skip
_TABLES = ("options", "loss_options", "colours")

Amount = Annotated[float, Meta(ge=0, le=1e9)]
Positive = Annotated[float, Meta(ge=1e-9, le=1e9)]
Share = Annotated[float, Meta(ge=0, le=1)]
Factor = Annotated[float, Meta(ge=0.1, le=10)]
Side = Annotated[int, Meta(ge=1, le=16_384)]
PointCount = Annotated[int, Meta(ge=1, le=10**7)]


@dataclass(frozen=True)
class Recipe:
    """docs/train.md describes each key. None leaves the choice to the model, the data or the machine."""

    # Model
    arch: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    init: str | None = None
    pretrained: str | None = None
    freeze: tuple[str, ...] = ()

    # Distillation
    teacher: str | None = None
    teach_from: Literal["frames", "pictures"] | None = None
    teacher_images: Count = 1000
    teacher_features: Annotated[int, Meta(ge=3, le=255)] = 64

    # Data
    class_count: Annotated[int, Meta(ge=2, le=255)] | None = None
    colours: dict[str, str | tuple[int, int, int]] = field(default_factory=dict)
    class_agnostic: bool | None = None
    train_on: tuple[Literal["train", "val", "test"], ...] = ("train",)
    window_us: Count | None = None
    window_events: Count | None = None
    encoding: str | None = None
    bins: Annotated[int, Meta(ge=1, le=256)] | None = None
    follow_motion: bool | None = None
    denoise: bool | None = None
    pictures: bool | None = None
    sensor: tuple[int, int] | None = None
    distinct_clips: Count | None = None

    # Optimisation
    steps: Count | None = None
    epochs: Positive | None = None
    minutes: Positive | None = None
    batch_size: Annotated[int, Meta(ge=1, le=65_536)] = 4
    optimiser: Literal["adamw", "muon"] | None = None
    learning_rate: Positive | None = None
    encoder_learning_rate: Amount | None = None
    weight_decay: Amount = 0.01
    warmup: Share = 0.03
    poly_power: Amount = 0.9
    gradient_clip: Amount = 1.0
    seed: Annotated[int, Meta(ge=0, le=2**32)] = 0

    # Targets and loss
    targets: Literal["masks", "events", "both"] | None = None
    clip_segments: Annotated[int, Meta(ge=1, le=1000)] | None = None
    event_points: PointCount = 4096
    mask_points: PointCount = 8192
    mask_weight: Amount = 1.0
    instance_weight: Amount = 1.0
    loss: str = "cross-entropy+dice"
    loss_options: dict[str, Any] = field(default_factory=dict)
    dice_weight: Amount = 1.0
    class_weights: tuple[Amount, ...] = ()
    class_balance: Share = 0.0
    rare_class_draws: Annotated[int, Meta(ge=1, le=100)] = 1

    # Augmentation
    crop: tuple[Side, Side] = (192, 160)
    scale: tuple[Factor, Factor] = (1.0, 1.0)
    horizontal_flip: bool = False
    vertical_flip: bool = False
    polarity_flip: bool = False
    time_stretch: tuple[Factor, Factor] = (1.0, 1.0)
    drop_events: Share = 0.0
    noise_hz: Annotated[float, Meta(ge=0, le=1000)] = 0.0

    # Validation
    validate_on: Literal["val", "test"] = "val"
    validations: Annotated[int, Meta(ge=0, le=10**6)] = 4
    validation_samples: Count = 200

    # Machine
    micro_batch: Count | None = None
    precision: Literal["bfloat16", "float32"] | None = None
    workers: Annotated[int, Meta(ge=0, le=512)] | None = None
    in_memory: bool = False
    cuda_graphs: bool = True
    checkpoint_seconds: Amount = 60.0

    def to_toml(self) -> str:
        return tomli_w.dumps(_without_none(plain(self)))


def load_recipe(name: str | Path | None = None, /, **overrides: Any) -> Recipe:
    """A bundled recipe or a TOML file, with `overrides` on top. `options.NAME` overrides one option."""
    table = _merge({} if name is None else _read(_find(name, Path())), overrides)
    if len(budgets := [key for key in BUDGETS if table.get(key) is not None]) > 1:
        raise InputError(f"The recipe sets both {budgets[0]} and {budgets[1]}. Keep one of them.")
    if not budgets:
        table["steps"] = DEFAULT_STEPS
    if table.get("init") and table.get("pretrained"):
        raise InputError("init names a whole model, and pretrained its encoder. Keep one of them.")
    return from_mapping(Recipe, table, "recipe key")


def pop_reading_options(keys: dict[str, Any]) -> dict[str, Any]:
    """Takes the options of `open_recording` out from among recipe keys."""
    return {name: keys.pop(name) for name in Hints.__dataclass_fields__ if name in keys}


def parse_setting(setting: str) -> tuple[str, Any]:
    """`key=value`, where the value is TOML or else plain text. A list needs no brackets."""
    key, equals, text = (part.strip() for part in setting.partition("="))
    if not equals:
        raise InputError(f"Cannot read the setting {setting!r}. Write it as key=value.")
    return key.replace("-", "_"), _parse_value(text)


def _parse_value(text: str) -> Any:
    words = {"true": True, "false": False}
    if text.lower() in words:
        return words[text.lower()]
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        items = text.strip("[]").split(",")
        return [_parse_value(item.strip()) for item in items] if items != [text] else text


def _find(name: str | Path, folder: Path) -> Path:
    bundled = {path.stem: path for path in RECIPES.rglob("*.toml")}
    if isinstance(name, str) and name.lower() in bundled:
        return bundled[name.lower()]
    if (path := folder / name).is_file():
        return path
    if path.suffix or len(Path(name).parts) > 1:
        raise InputError(f"{path} is not a file. Name a TOML file or one of {', '.join(sorted(bundled))}.")
    raise unknown_name("recipe", str(name), bundled)


def _read(path: Path, derived: tuple[Path, ...] = ()) -> dict[str, Any]:
    """The keys of a file, on top of those of the recipe that it names as its `base`."""
    if path.resolve() in derived:
        raise InputError(f"{path} is its own base. Remove one of the base lines.")
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        base = table.pop("base", None)
        from_mapping(Recipe, table, "recipe key")
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}. Write lines such as steps = 1000.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return _merge(
        {} if base is None else _read(_find(str(base), path.parent), (*derived, path.resolve())), table
    )


def _merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    if any(changes.get(key) is not None for key in BUDGETS):
        merged |= dict.fromkeys(BUDGETS)
    if changes.get("window_us") is not None:
        merged["window_events"] = None
    if changes.get("init") or changes.get("pretrained"):
        merged |= {"init": None, "pretrained": None}
    for key, value in changes.items():
        table, _, entry = key.partition(".")
        if table in _TABLES and (entry or isinstance(value, Mapping)):
            merged[table] = {**merged.get(table, {}), **({entry: value} if entry else value)}
        elif isinstance(value, Path):
            merged[key] = str(value.expanduser().absolute())  # As text, ./motion would become a bundled name.
        else:
            merged[key] = class_name(value)
    if "/" in str(
        _options(merged).get("encoder")
    ):  # A repository or a folder: weights, which tell the encoder.
        merged["pretrained"] = str(merged["options"].pop("encoder"))
    return merged


def _options(table: Mapping[str, Any]) -> Mapping[str, Any]:
    return options if isinstance(options := table.get("options"), Mapping) else {}


def _without_none(table: dict[str, Any]) -> dict[str, Any]:
    """TOML has no null."""
    return {k: _without_none(v) if isinstance(v, dict) else v for k, v in table.items() if v is not None}
