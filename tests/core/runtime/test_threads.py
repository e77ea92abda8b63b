from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice
from threading import Event

import pytest

from evseg.core.runtime import stopwatch
from evseg.core.runtime.threads import ordered_map, read_ahead, usable_cores, write_behind


def test_results_keep_their_order_when_later_work_ends_first():
    second_done, source = Event(), count()

    def square(number):
        assert number or second_done.wait(60)
        second_done.set()
        return number**2

    with ThreadPoolExecutor(2) as pool:
        assert list(islice(ordered_map(pool, square, source, ahead=3), 5)) == [0, 1, 4, 9, 16]
    assert next(source) == 5 + 3


def test_reading_keeps_order_and_stays_a_few_items_ahead():
    source = count()
    early = read_ahead(source)
    assert list(islice(early, 50)) == list(range(50))
    early.close()
    assert next(source) < 56


def test_a_readers_error_comes_after_the_items_before_it():
    early = read_ahead(6 // n for n in (3, 2, 0))
    assert [next(early), next(early)] == [2, 3]
    with pytest.raises(ZeroDivisionError):
        next(early)


def test_the_last_writes_error_is_not_lost():
    written = []
    with pytest.raises(ZeroDivisionError), write_behind(lambda n: written.append(12 // n)) as write:
        for n in (1, 2, 3, 4, 6, 0):
            write(n)
    assert written == [12, 6, 4, 3, 2]


def test_a_stage_does_not_count_the_stages_inside_it(monkeypatch):
    monkeypatch.setattr(stopwatch, "perf_counter", iter([0, 1, 4, 10]).__next__)
    watch = stopwatch.Stopwatch()
    with watch.stage("outer"), watch.stage("inner"):
        pass
    assert watch.seconds == {"inner": 3, "outer": 7}


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 6),
        ({"cpu.max": "max 100000\n"}, 6),
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 6),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
    ],
)
def test_a_containers_quota_limits_the_cores(files, cores, tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(6), raising=False)
    monkeypatch.setattr("os.cpu_count", lambda: 6)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == cores
