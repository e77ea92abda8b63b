from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from event_files import assert_same, random_events
from hypothesis import given
from hypothesis import strategies as st

from evseg import Events, InputError
from evseg.core.streams import MemoryTable
from evseg.formats.validation.checks import Checks, checked
from evseg.formats.validation.jumps import split_at_jumps

CHECKS = Checks(Path("a"), 346, 260)
EVENTS = random_events(500)
CUTS = st.lists(st.integers(0, 500), max_size=30)


def cut(events, cuts):
    return [events[first:last] for first, last in pairwise([0, *sorted(cuts), None])]


def changed(name, rows, amount):
    column = EVENTS.columns()[name].copy()
    column[rows] += amount
    return replace(EVENTS, **{name: column})


@given(st.integers(0, 99), st.integers(1, 10_000), CUTS)
def test_slight_disorder_is_a_stable_sort_however_it_is_cut(seed, jitter, cuts):
    events = changed("t", slice(None), np.random.default_rng(seed).integers(0, jitter, 500))
    expected = events[np.argsort(events.t, kind="stable")]
    assert_same(Events.concatenate(list(CHECKS(cut(events, cuts)))), expected)
    table = checked(MemoryTable(events), Path("a"), 346, 260)
    assert_same(table.between(50_000, 60_000), expected.between(50_000, 60_000))


@pytest.mark.parametrize(
    ("events", "message"),
    [
        (changed("t", 300, 10**12), "at event 301 the clock leaps ahead"),
        (changed("x", 300, 346), "event 301 .* is outside the 346×260 sensor"),
    ],
)
@given(cuts=CUTS)
def test_a_fault_is_named_after_the_events_before_it(events, message, cuts):
    found = []
    with pytest.raises(InputError, match=message):
        found.extend(CHECKS(cut(events, cuts)))
    assert_same(Events.concatenate(found), EVENTS[:300])


@given(CUTS)
def test_a_stray_time_within_the_longest_pause_is_never_handed_on(cuts):
    found = []
    with pytest.raises(InputError, match="at event 302 the clock goes back"):
        found.extend(CHECKS(cut(changed("t", 300, 3600 * 10**6), cuts)))
    assert_same(Events.concatenate(found), EVENTS[:300])


def test_a_table_does_not_pass_a_stray_time_off_as_its_end():
    with pytest.raises(InputError, match="at event 500"):
        checked(MemoryTable(changed("t", 499, 10**12)), Path("a"), 346, 260).span()


@given(CUTS)
def test_parts_between_jumps(cuts):
    pieces = split_at_jumps(Path("a"), cut(changed("t", 300, 10**12), cuts))
    assert [part for part, events in pieces for _ in events.t] == [0] * 300 + [1] + [2] * 199
