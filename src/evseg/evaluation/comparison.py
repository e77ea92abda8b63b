"""Several models' scores side by side, as a paper's tables, and as ESD's Tables 1 to 3 and Fig. 12."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from statistics import fmean, stdev
from textwrap import fill
from typing import Any, NamedTuple

from evseg.datasets.dataset import Dataset
from evseg.evaluation.cost import Cost
from evseg.evaluation.protocol import MATCHING, choose_over
from evseg.evaluation.score import score
from evseg.models.base import Model
from evseg.rendering.plots import plot_conditions
from evseg.rendering.report import percent, render_page
from evseg.rendering.tables import Rows, csv_table, latex_table, text_table

ScoreSheet = dict[str, dict[str, Any]]
"""`sheet[over][split]` is `evaluate`'s JSON."""
SEMANTIC_METRICS = {"accuracy": "accuracy", "miou": "mIoU"}
OBJECT_METRICS = {"accuracy": "accuracy", "miou": "class-id mIoU", "matched_iou": "matched IoU"}
_CLASS_IDS = (
    "Class-id mIoU compares ids as they are, like the ESD paper; background counts, and absent classes do "
    "not. An unknown object scores only if it happens to get the id that its label has."
)


class Spread(NamedTuple):
    """A score's mean over seeds, and its sample standard deviation if there are several."""

    mean: float | None
    deviation: float | None

    @classmethod
    def of(cls, scores: Sequence[float | None]) -> Spread:
        known = [value for value in scores if value is not None]
        return cls(fmean(known) if known else None, stdev(known) if len(known) > 1 else None)

    def __str__(self) -> str:
        return percent(self.mean) + ("" if self.deviation is None else f" ± {percent(self.deviation)}")


@dataclass
class Entry:
    """One row. `scores` are those of the first seed. `budget` and `steps` are None unless it trains here."""

    settings: dict[str, Any]
    budget: str | None = None
    steps: int | None = None
    training_seconds: float | None = None
    finished_runs: list[str] = field(default_factory=list)
    parameters: int | None = None
    cost: Cost | None = None
    reads: list[str] = field(default_factory=list)
    class_agnostic: bool = False
    scores: ScoreSheet = field(default_factory=dict)
    further_seeds: list[ScoreSheet] = field(default_factory=list)
    failure: str | None = None

    @property
    def seeds(self) -> list[ScoreSheet]:
        return [self.scores, *self.further_seeds] if self.scores else []

    def add(self, model: Model, dataset: Dataset, splits: Sequence[str], **options: Any) -> None:
        """Scores one more seed, over whichever of pixels and events have labels."""
        sheet: ScoreSheet = {}
        for split in splits:
            recordings = dataset.splits[split]
            for over in dict.fromkeys(choose_over(None, recordings, events) for events in (False, True)):
                result = score(
                    model, recordings, over=over, matched=True, unknown=split == "unknown", **options
                )
                sheet.setdefault(over, {})[split] = result.to_dict() | {"split": split}
        self.scores, *self.further_seeds = (*self.seeds, sheet)
        self.class_agnostic, self.failure = result.protocol.class_agnostic, None
        self.parameters = sum(parameter.numel() for parameter in model.parameters())
        kinds = {"frame": "pictures" if model.spec.inputs.pictures else "frames", "grid": "events"}
        self.reads = [kind for need, kind in kinds.items() if need in model.needs]

    def spread(self, *keys: str) -> Spread:
        """Of the score that `keys` lead to in a sheet. A model that names no objects has only matched IoU."""
        scores: list[Any] = [] if self.class_agnostic and keys[-1] != "matched_iou" else self.seeds
        for key in keys:
            scores = [table.get(key) for table in scores]
        return Spread.of(scores)


@dataclass
class Comparison:
    dataset: str
    path: str
    recordings: dict[str, int]
    """By split."""
    recipe: dict[str, Any]
    splits: list[str]
    """Those that are scored."""
    has_objects: bool
    """Whether the labels are of single objects, which makes matched IoU worth showing."""
    models: dict[str, Entry] = field(default_factory=dict)

    @property
    def failures(self) -> dict[str, str]:
        return {name: entry.failure for name, entry in self.models.items() if entry.failure is not None}

    def describe(self) -> str:
        entries = self._scored()
        budgets = {name: entry.budget for name, entry in entries.items() if entry.budget}
        if not budgets:
            origin = "No model was trained here."
        elif len(same := set(budgets.values())) == 1:
            origin = f"Each model{' without a *' * (len(budgets) < len(entries))} trained for {same.pop()}."
        else:
            origin = f"Budgets differ. {'; '.join(f'{name}: {own}' for name, own in budgets.items())}."
        sizes = ", ".join(f"{count:,} {split}" for split, count in self.recordings.items())
        return f"{origin} Recordings: {sizes}. Scores are percentages."

    def table(self) -> str:
        """As Markdown."""
        tables = [text_table(corner, rows) for corner, rows in self._tables().items()]
        return "\n\n".join([self.describe(), *tables, *(fill(note, 110) for note in self._notes())]) + "\n"

    def latex(self) -> str:
        notes = fill(
            " ".join([self.describe(), *self._notes()]), 110, initial_indent="% ", subsequent_indent="% "
        )
        return "\n\n".join([notes, *(latex_table(*table) for table in self._tables().items())]) + "\n"

    def csv(self) -> str:
        """A row for each model, split and kind of sample, with scores from 0 to 1."""
        rows = []
        for name, entry, over, split in self._results():
            row = {
                "model": name,
                "reads": " and ".join(entry.reads),
                "split": split,
                "over": over,
                "seeds": len(entry.seeds),
                "steps": entry.steps,
            }
            row |= {"parameters": entry.parameters} | (vars(entry.cost) if entry.cost else {})
            columns: dict[str, tuple[str, ...]] = {metric: (metric,) for metric in self._metrics()}
            columns |= {f"iou_{one}": ("iou", one) for one in entry.scores[over][split]["classes"]}
            for column, keys in columns.items():
                row[column], row[f"{column}_std"] = entry.spread(over, split, *keys)
            rows.append(row)
        return csv_table(rows)

    def page(self) -> str:
        plots = {title: plot_conditions(bars, "%") for title, bars in self._by_condition().items()}
        content = {"comparison": self, "tables": self._tables(), "plots": plots, "notes": self._notes()}
        return render_page("benchmark.html", f"Benchmark on {self.dataset}", is_best=_is_best, **content)

    def _scored(self) -> dict[str, Entry]:
        return {name: entry for name, entry in self.models.items() if entry.scores}

    def _metrics(self) -> dict[str, str]:
        objects = self.has_objects or any(entry.class_agnostic for entry in self.models.values())
        return OBJECT_METRICS if objects else SEMANTIC_METRICS

    def _title(self, split: str) -> str:
        return "known" if split == "test" and self.has_objects else split

    def _results(self) -> Iterator[tuple[str, Entry, str, str]]:
        """Each model's name and entry, with pixels or events, and a split."""
        for name, entry in self.models.items():
            yield from (
                (name, entry, over, split) for over, splits in entry.scores.items() for split in splits
            )

    def _tables(self) -> dict[str, dict[str, dict[str, Any]]]:
        """The main scores, then the IoU of each class, then the costs."""
        main: dict[str, Any] = {}
        by_class: dict[str, Any] = {}
        costs: dict[str, Any] = {}
        for name, entry, over, split in self._results():
            label, title = name + " *" * (entry.budget is None), self._title(split)
            row = main.setdefault(f"over {over}", {}).setdefault(label, {})
            row |= {
                f"{title} {text}": entry.spread(over, split, key) for key, text in self._metrics().items()
            }
            if not entry.class_agnostic:
                iou = {
                    one: entry.spread(over, split, "iou", one) for one in entry.scores[over][split]["classes"]
                }
                by_class.setdefault(f"{title} IoU over {over}", {})[label] = iou
            if cost := entry.cost:
                costs.setdefault("cost", {})[label] = {
                    "seeds": len(entry.seeds),
                    "parameters": f"{entry.parameters:,}",
                    "GFLOPs": f"{cost.flops / 1e9:.3g}",
                    "latency (ms)": f"{cost.latency_ms:.1f}",
                }
        return main | by_class | costs

    def _notes(self) -> list[str]:
        entries = self._scored()
        places = "; ".join(dict.fromkeys(one.cost.measured_on for one in entries.values() if one.cost))
        seen = [name for name, one, over, split in self._results() if one.scores[over][split]["trained_on"]]
        on_frames, on_pictures = (
            ", ".join(name for name, one in entries.items() if kind in one.reads)
            for kind in ("frames", "pictures")
        )
        head_starts = ", ".join(
            name
            for name, one in entries.items()
            if one.budget and any(map((self.recipe | one.settings).get, ("init", "pretrained")))
        )
        notes = {
            f"Failed: {', '.join(self.failures)}.": self.failures,
            f"Scored on recordings that it trained on: {', '.join(dict.fromkeys(seen))}.": seen,
            f"Reads frames, and so not events alone: {on_frames}.": on_frames,
            f"Started from trained weights, which the budget leaves out: {head_starts}.": head_starts,
            "Scores are the mean ± the sample standard deviation over seeds.": any(
                one.further_seeds for one in entries.values()
            ),
            f"{_CLASS_IDS} {MATCHING}": self._metrics() is OBJECT_METRICS,
            "A model that names no objects has no accuracy or class-id mIoU.": any(
                one.class_agnostic for one in entries.values()
            ),
            "A model marked * came already trained.": not all(one.budget for one in entries.values()),
            "Costs are the network's, for one window of a stream. FLOPs count two for each multiply-add. "
            f"Latency is the median at a batch of one ({places}).": places,
            f"Reads pictures made from events, which the costs leave out: {on_pictures}.": on_pictures,
        }
        return [note for note, applies in notes.items() if applies]

    def _by_condition(self) -> dict[str, dict[str, dict[str, dict[str, float | None]]]]:
        plots: dict[str, Any] = {}
        metrics = {key: text for key, text in self._metrics().items() if key != "accuracy"}
        for name, entry, over, split in self._results():
            subject = f"{self._title(split)} {'objects' if self.has_objects else 'recordings'}, over {over}"
            for key, (condition, values) in product(metrics, entry.scores[over][split]["conditions"].items()):
                bars = plots.setdefault(f"{metrics[key]} of {subject}", {}).setdefault(condition, {})
                for value in values:
                    spread = entry.spread(over, split, "conditions", condition, value, key)
                    bars.setdefault(value, {})[name] = spread.mean
        return plots


def _is_best(rows: Rows, name: str, column: str) -> bool:
    means = {one: row[column].mean for one, row in rows.items() if isinstance(row.get(column), Spread)}
    return means.get(name) == max((mean for mean in means.values() if mean is not None), default=-1)
