from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from event_files import assert_same, random_events
from hypothesis import assume, given
from hypothesis import strategies as st

from evseg import Events, InputError, convert, info, open_recording
from evseg.core.errors import InputWarning
from evseg.core.streams import MemoryTable
from evseg.formats.source import StrayRules
from evseg.formats.validation.checks import Checks, checked
from evseg.formats.validation.jumps import split_at_jumps

CHECKS = Checks(Path("a"), 346, 260, StrayRules())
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
    table = checked(MemoryTable(events), Path("a"), 346, 260, StrayRules())
    assert_same(table.between(50_000, 60_000), expected.between(50_000, 60_000))


@pytest.mark.parametrize(
    ("events", "message"),
    [
        (changed("t", slice(300, None), 10**12), "at event 301 the clock leaps ahead"),
        (changed("x", slice(300, None), 346), "event 301 .* is outside the 346×260 sensor"),
    ],
)
@given(cuts=st.lists(st.integers(0, 300), max_size=30))
def test_a_fault_is_named_after_the_events_before_it(events, message, cuts):
    found = []
    with pytest.raises(InputError, match=message):
        found.extend(CHECKS(cut(events, cuts)))
    assert_same(Events.concatenate(found), EVENTS[:300])


@given(CUTS)
def test_a_run_of_late_times_is_never_handed_on(cuts):
    found = []
    with pytest.raises(InputError, match="at event 313 the clock goes back"):
        found.extend(CHECKS(cut(changed("t", slice(300, 312), 3600 * 10**6), cuts)))
    assert Events.concatenate(found).t.max() == EVENTS.t[299]


@pytest.mark.parametrize(
    ("name", "amount", "places"),
    [
        ("x", 346, (0, 499)),
        ("y", 9000, (0, 499)),
        ("t", -(10**6), (1, 499)),
        ("t", 10**6, (0, 498)),
        ("t", 10**12, (0, 499)),
        ("t", -(10**12), (0, 499)),
    ],
)
@given(data=st.data(), cuts=CUTS)
def test_lone_strays_are_dropped_and_counted_however_it_is_cut(name, amount, places, data, cuts):
    """Only a step out of order shows that the first event is not early, or the last not late."""
    strays = sorted(data.draw(st.sets(st.integers(*places), min_size=1, max_size=4)))
    assume(name != "t" or min(np.diff(strays), default=9) > 4)
    with pytest.warns(InputWarning, match=f"dropped {len(strays)} stray event"):
        found = Events.concatenate(
            list(replace(CHECKS, length=500)(cut(changed(name, strays, amount), cuts)))
        )
    assert_same(found, EVENTS[np.delete(np.arange(500), strays)])


@pytest.mark.parametrize("first", [0, 200, 495])
def test_a_short_run_of_strays_is_dropped(first):
    strays = np.arange(first, first + 5)
    with pytest.warns(InputWarning, match="dropped 5 stray events"):
        found = Events.concatenate(list(CHECKS([changed("t", strays, 10**13)])))
    assert_same(found, EVENTS[np.delete(np.arange(500), strays)])


@pytest.mark.parametrize(("name", "amount"), [("x", 346), ("t", -(10**6))])
def test_many_strays_stop(name, amount):
    with pytest.raises(InputError, match="too many"):
        list(CHECKS([changed(name, slice(10, None, 40), amount)]))


@pytest.mark.filterwarnings("ignore:.*dropped")
def test_a_tables_slices_and_span_pass_over_strays(tmp_path):
    events = random_events(100_000, start=10**7, span=10**8)
    strays = np.array([1, 16384, 32768, 49152, 65536, 99_999])  # Where a bisection looks.
    t = events.t.copy()
    t[strays] = [0, 10**12, 0, 0, 10**9, 10**12]
    np.save(tmp_path / "a.npy", np.column_stack([t, events.x, events.y, events.p]))
    recording = open_recording(tmp_path / "a.npy", time_unit="us")
    kept = events[np.delete(np.arange(100_000), strays)]
    assert recording.events.span() == (kept.t[0], kept.t[-1])
    for start in range(10**7, 11 * 10**7, 7 * 10**6):
        assert_same(recording.read(start, start + 7 * 10**6), kept.between(start, start + 7 * 10**6))


@pytest.mark.parametrize("x", [-3, 400, 70_000])
def test_a_stray_does_not_set_the_size_and_info_counts_it(tmp_path, x):
    events = random_events()
    table = np.column_stack([events.t, events.x, events.y, events.p])
    table[7, 1] = x
    np.save(tmp_path / "a.npy", table)
    with pytest.warns(InputWarning, match="dropped 1 stray event outside the 346×260"):
        facts = info(tmp_path / "a.npy")
    assert (facts["events"], facts["dropped_events"], facts["events_outside"]) == (2999, 1, 1)


@pytest.mark.filterwarnings("ignore::evseg.core.errors.InputWarning")
def test_the_remedies_keep_what_they_promise(tmp_path):
    outside = changed("x", slice(300, None), 346)
    np.savez(tmp_path / "a.npz", **outside.columns(), width=346, height=260, time_unit="us")
    assert convert(tmp_path / "a.npz", tmp_path / "a.h5", end=(EVENTS.t[299] - EVENTS.t[0]) / 1e6) == 299

    reset = Events.concatenate([changed("t", 100, -(10**6)), EVENTS[:200]])
    np.savez(tmp_path / "b.npz", **reset.columns(), width=346, height=260, time_unit="us")
    assert [part["events"] for part in info(tmp_path / "b.npz")["parts"]] == [499, 200]
    assert convert(tmp_path / "b.npz", tmp_path / "b.h5", part=2) == 200


@given(CUTS)
def test_parts_between_jumps(cuts):
    pieces = split_at_jumps(Path("a"), cut(changed("t", 300, 10**12), cuts))
    assert [part for part, events in pieces for _ in events.t] == [0] * 300 + [1] + [2] * 199
