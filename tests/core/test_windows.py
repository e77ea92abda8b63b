import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from evseg import Events
from evseg.core.streams import MemoryTable
from evseg.core.windows import clip_before, cut_windows

times = st.lists(st.integers(-100, 400), min_size=1, max_size=60).map(sorted)
cuts = st.lists(st.integers(0, 60), max_size=6).map(sorted)


def at(t):
    return Events(np.arange(len(t)), np.zeros(len(t)), t, np.zeros(len(t)))


def chunked(events, cuts):
    return [events[a:b] for a, b in zip([0, *cuts], [*cuts, len(events)], strict=True)]


@given(times, cuts, st.integers(1, 90))
def test_time_windows_tile_the_recording_however_it_is_chunked(t, cuts, duration):
    starts = range(t[0], t[-1] + 1, duration)
    expected = [(s, s + duration, [time for time in t if s <= time < s + duration]) for s in starts]
    windows = cut_windows(chunked(at(t), cuts), duration)
    assert [(w.start, w.end, w.events.t.tolist()) for w in windows] == expected


@given(times, cuts, st.integers(1, 20))
def test_count_windows_hold_that_many_events(t, cuts, count):
    windows = cut_windows(chunked(at(t), cuts), 0, count)
    assert [w.events.t.tolist() for w in windows] == [t[i : i + count] for i in range(0, len(t), count)]


@given(times, st.integers(-150, 450), st.integers(1, 20))
def test_a_clip_holds_the_latest_events_before_its_end(t, end, size):
    table, past = MemoryTable(at(t)), [time for time in t if time < end]
    by_time, by_count = clip_before(table, end, 3, size), clip_before(table, end, 3, 0, size)
    assert [time for w in by_time for time in w.events.t] == [time for time in past if time >= end - 3 * size]
    assert [time for w in by_count for time in w.events.t] == past[-3 * size :]
    assert by_count[-1].events.t.tolist() == past[-size:]
