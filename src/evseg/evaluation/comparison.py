"""Several models' scores on known and unknown objects, as in ESD's Tables 1 to 3 and Fig. 12."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from textwrap import fill
from typing import Any

from evseg.datasets.dataset import Dataset
from evseg.evaluation.protocol import MATCHING, choose_over
from evseg.evaluation.score import score
from evseg.models.base import Model
from evseg.rendering.plots import plot_conditions
from evseg.rendering.report import render_page
from evseg.rendering.tables import text_table

OBJECTS = {"test": "known", "unknown": "unknown"}
METRICS = {"accuracy": "accuracy", "miou": "class-id mIoU", "matched_iou": "matched IoU"}
NOTES = (
    "Class-id mIoU compares ids as they are, like the ESD paper; background counts, and absent classes do "
    "not. An unknown object scores only if it happens to get the id that its label has.",
    MATCHING,
)


@dataclass
class Entry:
    """One model. `scores[over][split]` is `evaluate`'s JSON. `steps` is None unless it was trained here."""

    settings: dict[str, Any]
    steps: int | None = None
    training_seconds: float | None = None
    parameters: int | None = None
    reads: list[str] = field(default_factory=list)
    class_agnostic: bool = False
    scores: dict[str, dict[str, Any]] = field(default_factory=dict)
    failure: str | None = None

    def pick(self, scores: Mapping[str, Any], metric: str) -> float | None:
        return None if self.class_agnostic and metric != "matched_iou" else scores[metric]


def score_entry(
    entry: Entry, model: Model, dataset: Dataset, splits: Sequence[str], device: str | None, progress: bool
) -> None:
    """Fills in the scores of `model`, over whichever of pixels and events have labels."""
    scores: dict[str, dict[str, Any]] = {}
    for split in splits:
        recordings = dataset.splits[split]
        unknown = split == "unknown"
        for over in dict.fromkeys(choose_over(None, recordings, events) for events in (False, True)):
            result = score(
                model, recordings, over=over, matched=True, unknown=unknown, device=device, progress=progress
            )
            scores.setdefault(over, {})[split] = result.to_dict() | {"split": split}
    entry.scores, entry.class_agnostic, entry.failure = scores, result.protocol.class_agnostic, None
    entry.parameters = sum(parameter.numel() for parameter in model.parameters())
    entry.reads = [kind for kind, need in (("frames", "frame"), ("events", "grid")) if need in model.needs]


@dataclass
class Comparison:
    dataset: str
    path: str
    recordings: dict[str, int]
    """By split."""
    recipe: dict[str, Any]
    models: dict[str, Entry] = field(default_factory=dict)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Comparison:
        stored["models"] = {name: Entry(**entry) for name, entry in stored["models"].items()}
        return cls(**stored)

    def describe(self) -> str:
        unit = next(unit for unit in ("steps", "epochs", "minutes") if self.recipe[unit] is not None)
        sizes = ", ".join(f"{count:,} {split}" for split, count in self.recordings.items())
        budget = f"trained for {self.recipe[unit]:,g} {unit}, with {self.recipe['batch_size']} clips a step."
        trained = [entry.steps is not None for entry in self.models.values() if entry.scores]
        origin = f"Each model{'' if all(trained) else ' without a *'} {budget}"
        origin = origin if any(trained) else "No model was trained here."
        return f"{origin} Recordings: {sizes}. Scores are percentages."

    @property
    def failures(self) -> dict[str, str]:
        return {name: entry.failure for name, entry in self.models.items() if entry.failure is not None}

    def table(self) -> str:
        """As Markdown."""
        parts = [text_table(f"over {over}", rows) for over, rows in self._tables().items()]
        failed = [f"Failed: {', '.join(self.failures)}."] if self.failures else []
        return (
            "\n\n".join([self.describe(), *parts, *failed, *(fill(note, 110) for note in self._notes())])
            + "\n"
        )

    def page(self) -> str:
        plots = {title: plot_conditions(bars, "%") for title, bars in self._by_condition().items()}
        content = {"comparison": self, "tables": self._tables(), "plots": plots, "notes": self._notes()}
        return render_page("benchmark.html", f"Benchmark on {self.dataset}", **content)

    def _notes(self) -> list[str]:
        scored, notes = [entry for entry in self.models.values() if entry.scores], list(NOTES)
        if any(entry.class_agnostic for entry in scored):
            notes.append("A model that names no objects has no accuracy or class-id mIoU.")
        if any(entry.steps is None for entry in scored):
            notes.append("A model marked * came already trained.")
        return notes

    def _results(self) -> Iterator[tuple[str, str, str, Entry, dict[str, Any]]]:
        """The model's label, pixels or events, known or unknown, its entry, and those scores."""
        for name, entry in self.models.items():
            for over, splits in entry.scores.items():
                for split, scores in splits.items():
                    yield name + " *" * (entry.steps is None), over, OBJECTS[split], entry, scores

    def _tables(self) -> dict[str, dict[str, dict[str, float | None]]]:
        tables: dict[str, dict[str, dict[str, float | None]]] = {}
        for name, over, objects, entry, scores in self._results():
            row = tables.setdefault(over, {}).setdefault(name, {})
            row |= {f"{objects} {title}": entry.pick(scores, metric) for metric, title in METRICS.items()}
        return tables

    def _by_condition(self) -> dict[str, dict[str, dict[str, dict[str, float | None]]]]:
        plots: dict[str, Any] = {}
        for name, over, objects, entry, scores in self._results():
            for metric, (condition, values) in product(("miou", "matched_iou"), scores["conditions"].items()):
                panels = plots.setdefault(f"{METRICS[metric]} of {objects} objects, over {over}", {})
                for value, own in values.items():
                    panels.setdefault(condition, {}).setdefault(value, {})[name] = entry.pick(own, metric)
        return plots
