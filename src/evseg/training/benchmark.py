"""`benchmark`: train a list of architectures or recipes, score them alike, and make the tables."""

import json
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import msgspec

from evseg.core.errors import InputError, unknown_name, warn
from evseg.core.geometry.view import View
from evseg.core.runtime.output import Output, claim_folder
from evseg.core.settings import plain
from evseg.datasets.dataset import Dataset
from evseg.datasets.open import open_dataset
from evseg.evaluation.comparison import Comparison, Entry
from evseg.evaluation.cost import measure_cost
from evseg.evaluation.protocol import first_events
from evseg.inference.backends.pytorch import pick_device
from evseg.models.checkpoint import load_model
from evseg.models.plugins import class_name
from evseg.models.registry import ARCHITECTURES, architecture, is_architecture
from evseg.models.spec import BUNDLED, find_model, read_spec
from evseg.training.recipe import BUDGETS, RECIPES, Recipe, load_recipe, pop_reading_options
from evseg.training.run_folder import open_run
from evseg.training.train import train

ESD_MODELS = ("fcn", "unet", "deeplabv3plus", "evsegnet", "ess", "sagate", "cmx", "kwyaf")
_SAME_FOR_ALL = (*BUDGETS, "batch_size", "train_on", "arch", "class_count")
_RESULTS = "results.json"
_REPORTS = {
    "table.md": Comparison.table,
    "table.csv": Comparison.csv,
    "table.tex": Comparison.latex,
    "report.html": Comparison.page,
}


@dataclass(frozen=True)
class _Trial:
    """What to train, or with no `plan` a model that is only scored. `settings` are what sets it apart."""

    name: str
    plan: Recipe | None
    settings: dict[str, Any]

    def folder(self, out: Path, repeat: int) -> Path:
        stem = re.sub(r"[^\w.+-]", "-", Path(self.name).name.removesuffix(".toml"))
        return out / (f"{stem}-seed{self.plan.seed + repeat}" if self.plan and repeat else stem)

    def keys(self, repeat: int, scored: Sequence[str]) -> dict[str, Any]:
        """The recipe of one run. A split that is scored must not choose its checkpoint."""
        assert self.plan is not None
        validations = 0 if self.plan.validate_on in scored else self.plan.validations
        return asdict(replace(self.plan, seed=self.plan.seed + repeat, validations=validations))

    def own_code(self) -> str | None:
        return f"{self.plan.arch},{self.plan.encoding}" if self.plan else None

    def entry(self) -> Entry:
        if self.plan is None:
            return Entry({})
        unit = next(unit for unit in BUDGETS if getattr(self.plan, unit) is not None)
        length, batch = _amount(getattr(self.plan, unit), unit), _amount(self.plan.batch_size, "clips")
        return Entry(self.settings, f"{length}, with {batch} a step")


def benchmark(
    data: str | Path,
    out: str | Path,
    models: Sequence[str | Path | type] = ESD_MODELS,
    *,
    recipe: str | Path = "esd1",
    seeds: int = 1,
    splits: Sequence[str] = (),
    arch: str | None = None,
    device: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
    **overrides: Any,
) -> Comparison:
    """Train each of `models` with `seeds` seeds, and score it on `splits`: by default, those held out.

    An architecture trains by `recipe`, a recipe by itself, and a model file or bundled model is only scored.
    `overrides` are reading options or recipe keys; a key written "MODEL:key" holds for that model alone.
    A model that fails is recorded as such and the others go on. Repeating a call does what is left.
    """
    if seeds < 1:
        raise InputError(f"seeds is {seeds}. Ask for at least one.")
    reading = pop_reading_options(overrides)
    out, names = Path(out), list(dict.fromkeys(str(class_name(model)) for model in models))
    shared, own = _divide(overrides, names)
    common = load_recipe(recipe, **shared)
    rows = [_trial(name, recipe, common, shared, own[name], arch) for name in names]  # Typos fail here.
    plans = [row.plan for row in rows if row.plan] or [common]
    if any(plan.teacher for plan in plans):
        raise InputError(
            "A distilled model has no classes to score. Distil with `evseg train`, then give a row its "
            "result: --set ROW:init=RUN."
        )
    if len({plan.class_count for plan in plans}) > 1:
        raise InputError("The recipes differ in class_count. Set one for all: --set class_count=11.")
    dataset = open_dataset(data, class_count=plans[0].class_count, **reading)
    splits = _scored_splits(dataset, splits, {split for plan in plans for split in plan.train_on})
    runs = [(row, repeat) for repeat in range(seeds) for row in rows if row.plan or not repeat]
    if len(set(folders := [row.folder(out, repeat) for row, repeat in runs if row.plan])) < len(folders):
        raise InputError(f"Two rows would train in one folder of {out}. Give their recipe files other names.")

    inputs = [data, recipe, *(name for name in names if name.endswith(".toml"))]
    inputs += [find_model(row.name) for row in rows if not row.plan]
    options: dict[str, Any] = {"device": device, "progress": progress}
    with claim_folder(out, (*_REPORTS, _RESULTS), verb="benchmark", inputs=inputs) as output:
        for folder in folders if overwrite else ():
            with open_run(folder, overwrite, inputs):  # A run that may not be replaced is refused now.
                pass
        comparison = _begin(output, dataset, common, splits, rows, overwrite)
        for number, (row, repeat) in enumerate(runs, 1):
            entry, folder = comparison.models[row.name], row.folder(out, repeat)
            if len(entry.seeds) != repeat:  # It is done, or an earlier seed has failed.
                continue
            if progress:
                print(f"{row.name} ({number} of {len(runs)})", file=sys.stderr)
            try:
                if row.plan and folder.name not in entry.finished_runs:
                    keys = row.keys(repeat, splits)
                    run = train(dataset, folder, **options, export=False, overwrite=overwrite, **keys)
                    entry.steps, entry.training_seconds = run.steps, run.seconds
                    entry.finished_runs.append(folder.name)
                    _save(output, comparison)
                model = load_model(folder if row.plan else row.name, arch=row.own_code() or arch)
                if entry.cost is None:
                    view = View.of(dataset.splits[splits[0]][0], model.spec.inputs)
                    entry.cost = measure_cost(model, view.width, view.height, pick_device(device))
                entry.add(model, dataset, splits, **options)
            except (InputError, RuntimeError) as error:  # Torch's include running out of memory.
                entry.failure = str(error)
                warn(f"{row.name} failed: {error}")
            _save(output, comparison)
        for name, render in _REPORTS.items():
            output.write(name, render(comparison).encode())
    return comparison


def _amount(number: float, plural: str) -> str:
    return f"{number:,.12g} {plural.removesuffix('s') if number == 1 else plural}"


def _divide(overrides: Mapping[str, Any], names: Sequence[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The keys for all models, and each model's own."""
    shared: dict[str, Any] = {}
    own: dict[str, dict[str, Any]] = {name.replace("-", "_"): {} for name in names}
    for key, value in overrides.items():
        name, _, own_key = key.replace("-", "_").rpartition(":")
        if name and name not in own:
            raise unknown_name(f"model in the setting {key}:", name, names)
        if name and own_key in _SAME_FOR_ALL:
            raise InputError(f"{key} would give one model another budget. Set {own_key} for all of them.")
        (own[name] if name else shared)[own_key] = value
    return shared, {name: own[name.replace("-", "_")] for name in names}


def _trial(
    name: str,
    recipe: str | Path,
    common: Recipe,
    shared: dict[str, Any],
    own: dict[str, Any],
    arch: str | None,
) -> _Trial:
    recipes = {file.stem for file in RECIPES.rglob("*.toml")} - {file.stem for file in BUNDLED.iterdir()}
    if is_architecture(name):
        architecture(name)
        return _Trial(name, load_recipe(recipe, **shared | own | {"arch": name}), plain(own))
    if name.lower() in recipes or name.lower().endswith(".toml"):
        plan, usual = load_recipe(name, **shared | own), plain(common)
        return _Trial(name, plan, {key: value for key, value in plain(plan).items() if value != usual[key]})
    known = [*ARCHITECTURES, *recipes]
    if (
        re.fullmatch(r"[\w-]+", name)
        and not Path(name).exists()
        and get_close_matches(name.lower(), known, cutoff=0.7)
    ):
        raise unknown_name("architecture or recipe", name, known)
    read_spec(name).named_by_user(arch)
    return _Trial(name, None, {})


def _scored_splits(dataset: Dataset, requested: Sequence[str], trained_on: set[str]) -> list[str]:
    held_out = [split for split in dataset.splits if split not in trained_on]
    if not held_out:
        raise InputError(f"{dataset.path} has nothing held out to score. Put recordings in its test/.")
    for split in requested:
        if split.lower() not in held_out:
            raise InputError(
                f"{dataset.path} has no held-out split {split!r}. Choose from {', '.join(held_out)}."
            )
    usual: list[str] = [split for split in ("test", "unknown") if split in held_out]
    return list(dict.fromkeys(map(str.lower, requested))) or usual or held_out


def _begin(
    output: Output,
    dataset: Dataset,
    recipe: Recipe,
    splits: list[str],
    rows: Sequence[_Trial],
    overwrite: bool,
) -> Comparison:
    """What an earlier call with the same data and recipe left, if anything, with an entry for each row."""
    sizes, example = {split: len(own) for split, own in dataset.splits.items()}, dataset.splits[splits[0]][0]
    has_objects = (
        "unknown" in sizes or bool(example.instance_masks) or first_events(example).instance is not None
    )
    comparison = Comparison(
        dataset.name, str(dataset.path.resolve()), sizes, plain(recipe), splits, has_objects
    )
    if overwrite or not (results := output.folder / _RESULTS).exists():
        output.check(overwrite)
    else:
        try:
            earlier = msgspec.json.decode(results.read_bytes(), type=Comparison)
        except msgspec.DecodeError:
            earlier = None
        if earlier is None or replace(earlier, models={}) != comparison:
            raise output.refusal(f"{output.folder} holds other results than those of this data and recipe.")
        output.resume(results)
        comparison = earlier
    for row in rows:
        entry = comparison.models.get(row.name)
        if entry is None or not entry.finished_runs:  # A model file is scored again: it may have changed.
            comparison.models[row.name] = row.entry()
        elif entry.settings != row.settings:
            raise output.refusal(
                f"{row.folder(output.folder, 0)} holds other results than those of these settings."
            )
    return comparison


def _save(output: Output, comparison: Comparison) -> None:
    output.write(_RESULTS, json.dumps(asdict(comparison), indent=1).encode())
