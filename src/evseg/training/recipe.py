"""Recipes: every setting of a training run, from a short TOML file and overrides."""

import json
import tomllib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from evseg.core.errors import InputError, unknown_name
from evseg.core.settings import Within, from_mapping

RECIPES = Path(__file__).parent / "recipes"
BUDGETS = ("steps", "epochs", "minutes")
DEFAULT_STEPS = 500

Count = Annotated[int, Within(1, 10**9)]
Amount = Annotated[float, Within(0, 1e9)]
Positive = Annotated[float, Within(1e-9, 1e9)]
Share = Annotated[float, Within(0, 1)]
Factor = Annotated[float, Within(0.1, 10)]
Side = Annotated[int, Within(1, 16_384)]
PointCount = Annotated[int, Within(1, 10**7)]


@dataclass(frozen=True)
class Recipe:
    """docs/train.md describes each key. None leaves the choice to the model, the data or the machine."""

    # Model
    arch: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    init: str | None = None
    pretrained: str | None = None
    freeze: tuple[str, ...] = ()

    # Data
    class_count: Annotated[int, Within(2, 255)] | None = None
    train_on: tuple[Literal["train", "val", "test"], ...] = ("train",)
    window_us: Count | None = None
    window_events: Count | None = None
    encoding: Literal["voxels", "statistics"] | None = None
    bins: Annotated[int, Within(1, 256)] | None = None

    # Optimisation
    steps: Count | None = None
    epochs: Positive | None = None
    minutes: Positive | None = None
    batch_size: Annotated[int, Within(1, 65_536)] = 4
    optimiser: Literal["adamw", "muon"] | None = None
    learning_rate: Positive | None = None
    weight_decay: Amount = 0.01
    warmup: Share = 0.03
    poly_power: Amount = 0.9
    gradient_clip: Amount = 1.0
    seed: Annotated[int, Within(0, 2**32)] = 0

    # Targets and loss
    targets: Literal["masks", "events", "both"] | None = None
    clip_segments: Annotated[int, Within(1, 1000)] | None = None
    event_points: PointCount = 4096
    mask_points: PointCount = 8192
    mask_weight: Amount = 1.0
    dice_weight: Amount = 1.0
    class_weights: tuple[Amount, ...] = ()

    # Augmentation
    crop: tuple[Side, Side] = (192, 160)
    scale: tuple[Factor, Factor] = (1.0, 1.0)
    horizontal_flip: bool = False
    vertical_flip: bool = False
    polarity_flip: bool = False
    time_stretch: tuple[Factor, Factor] = (1.0, 1.0)
    drop_events: Share = 0.0
    noise_hz: Annotated[float, Within(0, 1000)] = 0.0

    # Validation
    validate_on: Literal["val", "test"] = "val"
    validations: Annotated[int, Within(0, 10**6)] = 4
    validation_samples: Count = 200

    # Machine
    micro_batch: Count | None = None
    precision: Literal["bfloat16", "float32"] | None = None
    workers: Annotated[int, Within(0, 512)] | None = None
    in_memory: bool = False
    cuda_graphs: bool = True
    checkpoint_seconds: Amount = 60.0

    def to_toml(self) -> str:
        def lines(table: Mapping[str, Any]) -> str:
            known = {key: value for key, value in table.items() if value is not None}
            return "".join(
                f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in known.items()
            )

        return f"{lines({**asdict(self), 'options': None})}\n[options]\n{lines(self.options)}"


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
    bundled = {path.stem: path for path in RECIPES.glob("*.toml")}
    if isinstance(name, str) and name.lower() in bundled:
        return bundled[name.lower()]
    if (path := folder / name).is_file():
        return path
    if path.suffix or len(Path(name).parts) > 1:
        raise InputError(f"{path} is not a file. Name a TOML file or one of {', '.join(sorted(bundled))}.")
    raise unknown_name("recipe", str(name), bundled)


def _read(path: Path, heirs: tuple[Path, ...] = ()) -> dict[str, Any]:
    """The keys of a file, on top of those of the recipe that it names as its `base`."""
    if path.resolve() in heirs:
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
        {} if base is None else _read(_find(str(base), path.parent), (*heirs, path.resolve())), table
    )


def _merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    options = dict(base.get("options", {}))
    merged = {**base, "options": options}
    if any(changes.get(key) is not None for key in BUDGETS):
        merged |= dict.fromkeys(BUDGETS)
    if changes.get("window_us") is not None:
        merged["window_events"] = None
    for key, value in changes.items():
        if key == "options" and isinstance(value, Mapping):
            options |= value
        elif key.startswith("options."):
            options[key.removeprefix("options.")] = value
        else:
            merged[key] = value
    return merged
