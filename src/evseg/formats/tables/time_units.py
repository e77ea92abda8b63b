"""What a column of times says about its own unit."""

import numpy as np

from evseg.formats.tables.columns import NANOSECONDS

# Events a second. A sensor's noise alone gives about the slowest, and few scenes sustain the fastest.
_SLOWEST_RATE, _FASTEST_RATE, _FASTEST_PIXEL_RATE = 1e3, 1.2e7, 150
_DATE_IN_NS = 1e17
_FEW_EVENTS, _FEWEST_TO_JUDGE = 100, 8


def are_rounded(t: np.ndarray) -> bool:
    """Whether large times are all alike, or all of the six digits that a spreadsheet shows."""
    if len(t) < 2 or t.min() < 1e9 or len(distinct := np.unique(t)) > len(t) / 2:
        return False
    if len(distinct) == 1 and len(t) >= _FEW_EVENTS:
        return True
    return bool(t.min() >= 1e11) and all(float(f"{time:.5e}") == time for time in distinct.tolist())


def guess_unit(t: np.ndarray, pixels: float) -> tuple[str, bool]:
    """The likeliest unit, and whether it is certain.

    By convention whole numbers are µs and fractions are seconds. That holds if the event rate is credible.
    """
    unit, finer, tick = ("us", "ns", 1000) if (t == np.floor(t)).all() else ("s", "ms", 0.001)
    typical = np.median(t.astype(float)) if len(t) else 0
    if typical > _DATE_IN_NS:
        return "ns", True
    if 1.1e12 < typical < 2.2e12 and (t % 1000).any():  # A date in ms, or two weeks on a clock in µs.
        return "ms", unit == "s"
    steps = np.diff(np.sort(t).astype(float))
    if not steps.any():
        return unit, True
    # A jump of the clock must not count as time that passed.
    seconds = np.minimum(steps, 100 * np.percentile(steps[steps > 0], 90)).sum() * NANOSECONDS[unit] / 1e9
    rate = len(t) / seconds
    can_judge = len(t) >= _FEWEST_TO_JUDGE
    if can_judge and unit == "us" and rate > max(_FASTEST_RATE, _FASTEST_PIXEL_RATE * pixels):
        return "ms", False
    # A sensor ticks once a µs, which in the finer unit is `tick`.
    ticks = np.rint(steps / tick)
    whole_ticks = bool((np.abs(steps / tick - ticks) < 0.0025).all())
    ticks_fit = whole_ticks and bool((ticks == 1).any())
    if len(t) < 10_000 and seconds <= 5:  # Too short to be sure of anything but the convention.
        # A simulator's steps of several ms are no sensor's ticks, if they give a credible rate as they are.
        stepped = rate >= _SLOWEST_RATE and np.gcd.reduce(ticks.astype(np.int64)) > 1
        unclear = can_judge and whole_ticks and np.ptp(ticks) and not stepped
        return (finer, False) if unclear else (unit, True)
    if rate >= _SLOWEST_RATE and not ticks_fit:
        return unit, True
    certain = ticks_fit and len(t) >= 1000 and _SLOWEST_RATE / 100 <= rate < _SLOWEST_RATE
    return finer if ticks_fit or rate >= _SLOWEST_RATE / 100 else unit, certain


def is_unchecked(t: np.ndarray) -> bool:
    """Whether so few times leave the unit to convention, and it makes a difference."""
    return bool(1 < len(t) < _FEW_EVENTS and np.ptp(t) and t.max() < _DATE_IN_NS)
