"""`benchmark`: train a list of models at one budget, score them alike, and make the table."""

import json
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

from evseg.core.errors import InputError, InputWarning, unknown_name
from evseg.core.runtime.output import Output, claim_folder
from evseg.core.settings import plain
from evseg.datasets.dataset import Dataset
from evseg.datasets.open import open_dataset
from evseg.evaluation.comparison import Comparison, Entry, score_entry
from evseg.models.checkpoint import load_model
from evseg.models.registry import ARCHITECTURES
from evseg.models.spec import find_model, read_spec
from evseg.training.recipe import BUDGETS, Recipe, load_recipe
from evseg.training.run_folder import open_run
from evseg.training.train import train

ESD_MODELS = ("fcn", "unet", "deeplabv3plus", "evsegnet", "ess", "sagate", "cmx", "kwyaf")
_SAME_FOR_ALL = (*BUDGETS, "batch_size", "train_on", "arch")
_RESULTS, _TABLE, _REPORT = "results.json", "table.md", "report.html"


def benchmark(
    data: str | Path,
    out: str | Path,
    models: Sequence[str] = ESD_MODELS,
    *,
    recipe: str | Path = "esd1",
    device: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
    **overrides: Any,
) -> Comparison:
    """Train each architecture in `models` and score it. A model file or bundled model is only scored.

    `overrides` are recipe keys; one written "MODEL:key" holds for that model alone. A model that fails is
    recorded as such and the others go on. Repeating a call does what is left, and may add models.
    """
    out, (shared, own) = Path(out), _divide(overrides, models)
    plan = load_recipe(recipe, **shared)
    for name in models:  # Typos are refused now, not hours later.
        _check(name, recipe, shared | own[name])
    dataset = open_dataset(data, class_count=plan.class_count)
    splits = [
        split for split in ("test", "unknown") if split in dataset.splits and split not in plan.train_on
    ]
    if not splits:
        raise InputError(f"{data} has nothing held out to score. Put recordings in its test/ or unknown/.")

    train_on_data = partial(train, data, recipe=recipe, device=device, overwrite=overwrite, progress=progress)
    inputs = [data, recipe, *(find_model(name) for name in models if name not in ARCHITECTURES)]
    with claim_folder(out, (_TABLE, _REPORT, _RESULTS), verb="benchmark", inputs=inputs) as output:
        for name in ARCHITECTURES.keys() & models if overwrite else ():
            with open_run(out / name, overwrite, inputs):  # A run that may not be replaced is refused now.
                pass
        comparison = _begin(output, dataset, plan, overwrite)
        for name in models:
            earlier, settings = comparison.models.get(name), plain(own[name])
            if earlier is None or earlier.steps is None:  # A model file is scored again: it may have changed.
                comparison.models[name] = Entry(settings)
            elif earlier.settings != settings:
                raise output.refusal(f"{out / name} holds other results than those of these settings.")
        for name in models:
            if (entry := comparison.models[name]).scores:
                continue
            if progress:
                print(f"{name} ({models.index(name) + 1} of {len(models)})", file=sys.stderr)
            try:
                if name in ARCHITECTURES and entry.steps is None:
                    run = train_on_data(out / name, **shared | own[name] | {"arch": name})
                    entry.steps, entry.training_seconds = run.steps, run.seconds
                    _save(output, comparison)
                model = load_model(out / name / "model.safetensors" if name in ARCHITECTURES else name)
                score_entry(entry, model, dataset, splits, device, progress)
            except (InputError, RuntimeError) as error:  # Torch's include running out of memory.
                entry.failure = str(error)
                warnings.warn(f"{name} failed: {error}", InputWarning, stacklevel=2)
            _save(output, comparison)
        _write(output, _TABLE, comparison.table())
        _write(output, _REPORT, comparison.page())
    return comparison


def _divide(overrides: Mapping[str, Any], models: Sequence[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The keys for all models, and each model's own."""
    shared: dict[str, Any] = {}
    own: dict[str, dict[str, Any]] = {name: {} for name in models}
    for key, value in overrides.items():
        name, _, own_key = key.rpartition(":")
        name = name.replace("_", "-")
        if name and name not in own:
            raise unknown_name(f"model in the setting {key}:", name, models)
        if name and own_key in _SAME_FOR_ALL:
            raise InputError(f"{key} would give one model another budget. Set {own_key} for all of them.")
        (own[name] if name else shared)[own_key] = value
    return shared, own


def _check(name: str, recipe: str | Path, overrides: Mapping[str, Any]) -> None:
    if name in ARCHITECTURES:
        load_recipe(recipe, **overrides)
    elif name.isalnum() and get_close_matches(name.lower(), ARCHITECTURES, cutoff=0.7):
        raise unknown_name("architecture", name, ARCHITECTURES)
    else:
        read_spec(name)


def _begin(output: Output, dataset: Dataset, plan: Recipe, overwrite: bool) -> Comparison:
    """What an earlier call with the same data and recipe left in `out`, or else a fresh start."""
    sizes = {split: len(recordings) for split, recordings in dataset.splits.items()}
    fresh = Comparison(dataset.name, str(dataset.path.resolve()), sizes, plain(plan))
    results = output.folder / _RESULTS
    if overwrite or not results.exists():
        output.check(overwrite)
        return fresh
    try:
        earlier = Comparison.from_dict(json.loads(results.read_bytes()))
    except (ValueError, TypeError, KeyError):
        earlier = None
    if earlier is None or replace(earlier, models={}) != fresh:
        raise output.refusal(f"{output.folder} holds other results than those of this data and recipe.")
    output.resume(results)
    return earlier


def _save(output: Output, comparison: Comparison) -> None:
    _write(output, _RESULTS, json.dumps(asdict(comparison), indent=1))


def _write(output: Output, name: str, text: str) -> None:
    with output.update() as staged:
        (staged / name).write_text(text, "utf-8")
