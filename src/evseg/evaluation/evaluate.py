"""The `evaluate` job: open the data, score it, and write the report."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evseg.core.errors import InputError, unknown_name, warn
from evseg.core.palette import Colour, recoloured
from evseg.core.recording import Recording
from evseg.core.runtime.output import new_file
from evseg.datasets.dataset import Dataset
from evseg.datasets.open import open_dataset
from evseg.evaluation.predictions import score_predictions
from evseg.evaluation.ranks import is_first_rank, torchrun_group
from evseg.evaluation.report import SHOWN, evaluation_csv, evaluation_page
from evseg.evaluation.scores import Evaluation
from evseg.models.spec import ModelSpec, read_spec

if TYPE_CHECKING:
    from evseg.models.base import Model

_REPORT_SUFFIXES = (".html", ".htm", ".csv", ".json")


def evaluate(
    data: str | Path | Dataset,
    model: str | Path | Model | None = None,
    *,
    arch: str | type | None = None,
    predictions: str | Path | None = None,
    split: str | None = None,
    over: str | None = None,
    matched: bool = False,
    flip: bool = False,
    scales: Sequence[float] | str = (1.0,),
    class_count: int | None = None,
    colours: Mapping[str, str | Colour] | None = None,
    report: str | Path | None = None,
    overwrite: bool = False,
    device: str | None = None,
    progress: bool = False,
    **reading: Any,
) -> Evaluation:
    """Score a `model`, or a folder of `predictions`, on a `split` of `data`: by default test, else val.

    `over` is "pixels" or "events". `matched` adds the IoU of objects matched one to one, which instance
    models and datasets with unknown objects always get. `flip` and `scales` average the model over
    mirrored and scaled inputs. `report` names an .html, .csv or .json file.
    `arch` goes to `load_model`, and `class_count` and `reading` to `open_dataset`.
    """
    if (model is None) == (predictions is None):
        raise InputError("Say what to score: either --model NAME|FILE or --predictions FOLDER.")
    if (suffix := Path(report).suffix.lower() if report else None) not in (None, *_REPORT_SUFFIXES):
        raise InputError(f"{report} names no kind of report. End it in .html, .csv or .json.")
    scales = _parse_scales(scales)
    if model is None and (flip or scales != (1,)):
        raise InputError("Only a model can see its input flipped or scaled. Leave out --flip and --scales.")
    spec = None if model is None else read_spec(model) if isinstance(model, str | Path) else model.spec
    if spec:
        spec.require_masks()
    if not isinstance(data, Dataset):
        data = open_dataset(data, class_count=class_count or (len(spec.classes) if spec else None), **reading)
    data = replace(data, colours=recoloured(data.classes, data.colours, colours or {}))
    trained_on = _splits_trained_on(spec, data)
    split = choose_split(data, split, trained_on)
    if spec and split in trained_on and "recordings" not in spec.notes:  # Only the data's name is on record.
        warn(f"The model was trained on data named {data.name}: this may be its own training data.")
    recordings, matched = data.splits[split], matched or "unknown" in data.splits
    options: dict[str, Any] = {
        "over": over,
        "matched": matched,
        "unknown": split == "unknown",
        "keep": SHOWN if suffix in (".html", ".htm") else 0,
        "progress": progress,
    }

    output: AbstractContextManager[Path | None] = nullcontext()
    if report and is_first_rank():
        output = new_file(Path(report), overwrite, verb="evaluate", inputs=[data.path, model, predictions])
    with output as page, torchrun_group(device) as device:
        if model is not None:
            result = _score_model(model, arch, recordings, device=device, flip=flip, scales=scales, **options)
        elif predictions is not None:
            result = score_predictions(Path(predictions), recordings, data.classes, **options)
        result = replace(result, split=split if data.divided else None)
        if page is not None:
            name = (model or predictions) if isinstance(model, str | Path | None) else model.spec.arch
            page.write_text(_report(result, suffix, f"{name} on {data.name}", data), "utf-8", newline="")
    return result


def _parse_scales(scales: Sequence[float] | str) -> tuple[float, ...]:
    try:
        listed = scales.replace(",", " ").split() if isinstance(scales, str) else scales
        return tuple(dict.fromkeys(map(float, listed))) or (1.0,)
    except ValueError:
        raise InputError(f"{scales!r} is not a list of scales. Write it like 0.75,1,1.25.") from None


def _report(result: Evaluation, suffix: str | None, title: str, data: Dataset) -> str:
    if suffix == ".json":
        return json.dumps(result.to_dict(), indent=2)
    return evaluation_csv(result) if suffix == ".csv" else evaluation_page(result, title, data.colours)


def choose_split(data: Dataset, requested: str | None, trained_on: Sequence[str]) -> str:
    if requested is not None:
        if not data.divided:
            raise InputError(f"{data.path} has no splits. Leave out --split to score all of it.")
        if requested.lower() not in data.splits:
            raise InputError(f"{data.path}: {unknown_name('split', requested, data.splits)}")
        return requested.lower()
    present = [split for split in ("test", "val", "unknown", "train") if split in data.splits]
    if not present:
        raise InputError(f"{data.path} has no recordings to score. Add them in test/.")
    split = min(present, key=lambda split: split in ("train", *trained_on))
    if data.divided and split in ("train", *trained_on):
        warn(f"{data.path} has nothing held out, so its {split} split is scored.")
    return split


def _splits_trained_on(spec: ModelSpec | None, data: Dataset) -> Sequence[str]:
    """None, unless the model's notes name this dataset."""
    recipe = spec.notes.get("recipe") if spec and spec.notes.get("dataset") == data.name else None
    return recipe.get("train_on", ()) if isinstance(recipe, dict) else ()


def _score_model(
    model: str | Path | Model, arch: str | type | None, recordings: Sequence[Recording], **options: Any
) -> Evaluation:
    """Torch loads only here, so scoring files and refusing bad input never wait for it."""
    from evseg.evaluation.score import score
    from evseg.models.checkpoint import load_model

    loaded = load_model(model, arch=arch) if isinstance(model, str | Path) else model
    return score(loaded, recordings, **options)
