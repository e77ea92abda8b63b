"""Inferring a table's schema where its file states none. A guess that may be wrong is an ambiguity."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, permutations, product
from pathlib import Path

import numpy as np

from evseg.core.errors import InputError, warn
from evseg.core.recording import Recording
from evseg.formats.sensors import KNOWN_SIZES, MAX_SIDE
from evseg.formats.source import Hints, Source, StrayRules, no_events
from evseg.formats.tables.columns import POLARITIES, Conventions
from evseg.formats.tables.time_units import are_rounded, guess_unit, is_unchecked

SAMPLE_EVENTS = 100_000
MOST_COLUMNS = 8
_UNUSUAL = 0.9  # The score of values that are possible in a role, but seldom seen in it.
_MIN_SCORE, _SCORE_MARGIN = 0.6, 0.05  # What the best order of columns must score, and lead the next by.

_UNITS = {
    "s": "s|secs?|seconds?",
    "ms": "ms|msecs?|millis(econds?)?",
    "us": "[uµμ]s(ecs?)?|micros(econds?)?",
    "ns": "ns|nsecs?|nanos(econds?)?",
}
_NAMES = {
    "x": "xs?|x(pos|coord|addr|px)|(pos|pixel)x|col(umn)?",
    "y": "ys?|y(pos|coord|addr|px)|(pos|pixel)y|row",
    "t": f"(t|ts|times?|timestamps?|stamp)({'|'.join(_UNITS.values())})?",
    "p": "ps?|pols?|polarity|polarities|on",
    "label": "labels?",
    "instance": "instances?",
    "depth": "depth",
}
_ANNOTATION = re.compile("mask|depth|disparity|label|seg|semantic|instance|class|image|frame", re.IGNORECASE)


def names_annotation(name: str) -> bool:
    """Whether it suggests labels, depth or images, which must not be left behind unsaid."""
    return bool(_ANNOTATION.search(name))


def column_name(heading: str) -> str | None:
    """Our name for a heading such as "X", "Polarity (0/1)" or "time_us"."""
    letters = _letters(re.split(r"(?<=.)[(\[@]", heading)[0]).removeprefix("events").removeprefix("event")
    return next((name for name, pattern in _NAMES.items() if re.fullmatch(pattern, letters)), None)


def unit_name(text: str) -> str | None:
    return next((unit for unit, pattern in _UNITS.items() if re.fullmatch(pattern, _letters(text))), None)


def names_events(headings: Sequence[str]) -> bool:
    return {column_name(heading) for heading in headings} >= set("xytp")


def event_columns(headings: Sequence[str]) -> dict[str, dict[int, str]]:
    """Each set of event columns, by the prefix that their headings share, as in left_x and left_y.

    A set maps positions to headings without the prefix.
    """
    matches = (re.fullmatch(r"(.*[_./ ])xs?", heading, re.IGNORECASE) for heading in headings)
    sets = {}
    for prefix in [""] if names_events(headings) else [match[1] for match in matches if match]:
        rests = {i: name.removeprefix(prefix) for i, name in enumerate(headings) if name.startswith(prefix)}
        if names_events(list(rests.values())):
            sets[prefix] = {i: rest for i, rest in rests.items() if column_name(rest)}
    return sets


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text.lower())


def _heading_unit(heading: str) -> str | None:
    """A unit must stand apart, as in "t_s", "time (s)" or "timeUs": the s of "ts" is none."""
    words = re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", heading.strip(" )]"))
    return unit_name(words[-1]) if len(words) > 1 else None


@dataclass
class Schema:
    """`positions` says which of the file's columns holds each of ours."""

    positions: dict[str, int] = field(default_factory=dict)
    conventions: Conventions = field(default_factory=Conventions)
    inferred: list[str] = field(default_factory=list)
    ambiguities: list[str] = field(default_factory=list)
    undistorted: bool = False

    def source(self, recording: Recording) -> Source:
        recording = replace(recording, inferred=tuple(self.inferred))
        return Source(recording, tuple(self.ambiguities), StrayRules(self.undistorted))


@np.errstate(all="ignore")  # A damaged file holds any number.
def infer_schema(
    path: Path, sample: Sequence[np.ndarray], headings: Sequence[str], hints: Hints, unit: str | None = None
) -> Schema:
    """From the start of each column, the file's headings if any, and the time `unit` if it states one."""
    if not len(sample[0]):
        raise no_events(path)
    schema = Schema()
    if hints.columns:
        headings = _given_headings(path, hints.columns, len(sample))
    elif named := next(iter(event_columns(headings).values()), None):
        headings = [named.get(position, "_") for position in range(len(headings))]
    else:
        headings = _guess_order(sample, schema)
    for position, heading in enumerate(headings):
        if name := column_name(heading):
            schema.positions.setdefault(name, position)
    x, y, t, p = (sample[schema.positions[name]] for name in "xytp")
    stated = unit or _heading_unit(headings[schema.positions["t"]])
    pixels = float(x.max()) * float(y.max())
    unit = hints.time_unit or _infer_unit(path, t[np.isfinite(t)], pixels, stated, schema)
    schema.conventions = Conventions(
        unit, origin=_guess_origin(x, y, schema), subpixel=_is_subpixel(x, y, schema), on=on_polarity(p)
    )
    # A size that is taller than wide is most likely height by width, which must not pass for a lens's doing.
    is_transposed = hints.size is not None and hints.size[0] < hints.size[1]
    schema.undistorted = not is_transposed and (schema.conventions.subpixel or _runs_below_zero(x, y))
    return schema


def _given_headings(path: Path, columns: str, count: int) -> Sequence[str]:
    headings = re.split(r"[,;\s]+", columns.strip())
    headings = list(headings[0]) if len(headings) == 1 else headings
    known = all(heading == "_" or column_name(heading) for heading in headings)
    if not (known and names_events(headings)) or len(headings) > count:
        raise InputError(
            f"--columns {columns} does not fit {path}, which has {count} columns. Name x, y, t and p in the "
            "file's order, such as t,x,y,p; label, instance and depth may be named too, and _ skips a column."
        )
    return headings


def _guess_order(sample: Sequence[np.ndarray], schema: Schema) -> Sequence[str]:
    """x is taken to come before y. Most values must fit, so that a bad one is reported in its place later."""
    fits = [_role_scores(column.astype(float)) for column in sample[:MOST_COLUMNS]]
    scores = {
        order: min(fit[name] for fit, name in zip(fits, order, strict=True) if name != "_")
        for order in _orders(len(fits))
    }
    best = max(scores, key=scores.__getitem__)
    close = [order for order in scores if scores[order] >= scores[best] - _SCORE_MARGIN]
    schema.inferred.append(f"The columns are taken as {', '.join(best)}.")
    extent = tuple(sample[best.index(axis)].max().item() + 1 for axis in "yx")
    transposed = extent in KNOWN_SIZES and extent[0] != extent[1]
    if scores[best] < _MIN_SCORE or len(close) > 1 or len(sample) > 4 or transposed:
        schema.ambiguities.append(
            f"The order of its columns is unclear. Give it, such as --columns {','.join(best)}."
        )
    return list(best)


def _orders(columns: int) -> Iterator[str]:
    """Every way to place x, y, t and p among the columns, with the usual ones first."""
    others = ("".join(order) for order in permutations("xytp") if order.index("x") < order.index("y"))
    for order, places in product(["txyp", "xytp", "xypt", "tpxy", *others], combinations(range(columns), 4)):
        yield "".join(order[places.index(place)] if place in places else "_" for place in range(columns))


def _role_scores(values: np.ndarray) -> dict[str, float]:
    """The share of a column's values that suit each role."""
    whole = np.where(values == np.floor(values), 1.0, _UNUSUAL)
    lowest = -max(1, np.median(values))  # Undistorted coordinates run on below 0.
    pixel = np.mean(whole * ((values > lowest) & (values < MAX_SIDE)))
    polarity = np.isin(values, POLARITIES).mean()
    lag = max(1, len(values) // 20)  # Looking this far ahead sees past slight disorder.
    rising = np.mean(values[lag:] >= values[:-lag]) if len(values) > 1 else 1.0
    row_numbers = (values - np.arange(len(values)) == values[0]).all()
    varied = _UNUSUAL if (polarity == 1 or row_numbers) and len(values) > 2 else 1.0
    return {"x": varied * pixel, "y": varied * pixel, "t": varied * rising, "p": polarity}


def _infer_unit(path: Path, t: np.ndarray, pixels: float, stated: str | None, schema: Schema) -> str:
    if are_rounded(t):
        schema.ambiguities.append(
            f"Its times seem to have lost digits, as in a spreadsheet or a float32: {np.sum(t == t[0]):,} "
            f"events are at {t[0]:g}. Export them in full, or give --time-unit to read them as they are."
        )
    if stated is None:
        unit, certain = guess_unit(t, pixels)
        schema.inferred.append(f"Times are taken as {unit.replace('u', 'µ')}.")
        if not certain:
            schema.ambiguities.append(
                "The unit of its times is unclear. Give it with --time-unit s, ms, us or ns."
            )
        elif is_unchecked(t):
            message = f"{schema.inferred[-1]} It has too few events to check that; --time-unit gives another."
            warn(f"{path}: {message}")
        return unit
    if stated in ("us", "ns") and len(t) > 100 and (t % 1).any() and np.ptp(t) < len(t) / 100:
        schema.ambiguities.append(
            f"The unit of its times is unclear: they are marked as {stated}, but are fractions too close "
            "together for that. Remove any thousands separators, or give the unit with --time-unit."
        )
    return stated


def _guess_origin(x: np.ndarray, y: np.ndarray, schema: Schema) -> int:
    if min(x.min(), y.min()) >= 1 and (x.max().item(), y.max().item()) in KNOWN_SIZES:
        schema.inferred.append("Pixels are taken to count from 1.")
        return 1
    return 0


def _is_subpixel(x: np.ndarray, y: np.ndarray, schema: Schema) -> bool:
    """Undistorted coordinates are. A lone fraction is a fault, and so are coordinates scaled to about 1."""
    if x.dtype.kind != "f" and y.dtype.kind != "f":
        return False
    if subpixel := bool(np.mean((x % 1 > 0) | (y % 1 > 0)) > 0.1 and max(x.max(), y.max()) > 4):
        schema.inferred.append("Coordinates are rounded to whole pixels.")
    return subpixel


def _runs_below_zero(x: np.ndarray, y: np.ndarray) -> bool:
    """Undistorted coordinates that were rounded run on below 0, where a marker such as -1 has one value."""
    return any(np.isin((-1, -2, -3), axis).all() and -axis.min() < np.median(axis) for axis in (x, y))


def on_polarity(p: np.ndarray) -> int:
    """Beside 0, 255 is ON, as in an image. Beside 1, it is -1 in an unsigned byte."""
    return 255 if np.count_nonzero(p == 1) < min(np.count_nonzero(p == 0), np.count_nonzero(p == 255)) else 1
