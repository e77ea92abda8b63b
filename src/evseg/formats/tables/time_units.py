"""What a column of times says about its own unit."""

import numpy as np

from evseg.formats.tables.columns import NANOSECONDS

# Events a second. A sensor's noise alone gives about the slowest, and few scenes sustain the fastest.
_SLOWEST_RATE, _FASTEST_RATE, _FASTEST_PIXEL_RATE = 1e3, 1.2e7, 150
_SPARSEST_RATE = 10  # A filtered recording may be this sparse.
_DATE_IN_S, _DATES_IN_MS, _DATE_IN_NS = 1e9, (1.1e12, 2.2e12), 1e17
_SHOWN_ROUNDED = 1e11  # A spreadsheet shows numbers from here on with an exponent.
_FEW_EVENTS, _FEWEST_TO_JUDGE, _ENOUGH_TICKS = 100, 8, 1000
_SHORT_EVENTS, _SHORT_SECONDS = 10_000, 5  # Less is too short to be sure of anything but the convention.
_JUMP = 100  # A step of this many times the 90th percentile is a jump, and not time that passed.
_TICK_TOLERANCE = 0.0025


def are_rounded(t: np.ndarray) -> bool:
    """Whether large times are all alike, or all of the six digits that a spreadsheet shows."""
    if len(t) < 2 or t.min() < _DATE_IN_S or len(distinct := np.unique(t)) > len(t) / 2:
        return False
    if len(distinct) == 1 and len(t) >= _FEW_EVENTS:
        return True
    return bool(t.min() >= _SHOWN_ROUNDED) and all(float(f"{time:.5e}") == time for time in distinct.tolist())


def guess_unit(t: np.ndarray, pixels: float) -> tuple[str, bool]:
    """The likeliest unit, and whether it is certain.

    By convention whole numbers are µs and fractions are seconds. That holds if the event rate is credible.
    """
    unit, finer, tick = ("us", "ns", 1000) if (t == np.floor(t)).all() else ("s", "ms", 0.001)
    typical = np.median(t.astype(float)) if len(t) else 0
    if typical > _DATE_IN_NS:
        return "ns", True
    if _DATES_IN_MS[0] < typical < _DATES_IN_MS[1] and (t % 1000).any():  # Or two weeks on a clock in µs.
        return "ms", unit == "s"
    steps = np.diff(np.sort(t).astype(float))
    if not steps.any():
        return unit, True
    seconds = np.minimum(steps, _JUMP * np.percentile(steps[steps > 0], 90)).sum() * NANOSECONDS[unit] / 1e9
    rate = len(t) / seconds
    can_judge = len(t) >= _FEWEST_TO_JUDGE
    if can_judge and unit == "us" and rate > max(_FASTEST_RATE, _FASTEST_PIXEL_RATE * pixels):
        return "ms", False
    # A sensor ticks once a µs, which in the finer unit is `tick`.
    ticks = np.rint(steps / tick)
    whole_ticks = bool((np.abs(steps / tick - ticks) < _TICK_TOLERANCE).all())
    ticks_fit = whole_ticks and bool((ticks == 1).any())
    if len(t) < _SHORT_EVENTS and seconds <= _SHORT_SECONDS:
        # A simulator's steps of several ms are no sensor's ticks, if they give a credible rate as they are.
        stepped = rate >= _SLOWEST_RATE and np.gcd.reduce(ticks.astype(np.int64)) > 1
        unclear = can_judge and whole_ticks and np.ptp(ticks) and not stepped
        return (finer, False) if unclear else (unit, True)
    if rate >= _SLOWEST_RATE and not ticks_fit:
        return unit, True
    certain = ticks_fit and len(t) >= _ENOUGH_TICKS and _SPARSEST_RATE <= rate < _SLOWEST_RATE
    return finer if ticks_fit or rate >= _SPARSEST_RATE else unit, certain


def is_unchecked(t: np.ndarray) -> bool:
    """Whether so few times leave the unit to convention, and it makes a difference."""
    return bool(1 < len(t) < _FEW_EVENTS and np.ptp(t) and t.max() < _DATE_IN_NS)
