import json
import threading
import time
from dataclasses import replace
from itertools import islice, repeat

import numpy as np
import pytest
from labelled_data import EventDetector
from random_events import SIZE, START, in_memory, random_events, save_events
from small_models import small_model
from unhurried import unhurried  # noqa: F401

import evseg
from evseg import Events, InputError, Segmenter
from evseg.core.errors import InputWarning
from evseg.core.recording import Timeline
from evseg.inference.live import loop, sources
from evseg.inference.live.loop import live
from evseg.inference.stream import Stream
from evseg.models.checkpoint import save_model

EVENTS = random_events()
CHUNKS = [EVENTS[first : first + 100] for first in range(0, len(EVENTS), 100)]


@pytest.fixture(scope="module")
def detector():
    return Segmenter(EventDetector())


def columns(events):
    return [getattr(events, name).tolist() for name in "xytp"]


def test_a_replay_gives_the_masks_of_the_file_and_none_before_its_time():
    segmenter, packets = Segmenter(small_model("kwyaf-lite", 2)), []
    results = list(live(in_memory(EVENTS), segmenter))
    for result, expected in zip(results, segmenter.run(in_memory(EVENTS)), strict=True):
        assert (result.t, result.skipped) == (expected.end, 0)
        assert np.array_equal(result.segmentation.masks, expected.masks)

    began = time.monotonic()
    with sources.open_source(in_memory(EVENTS), repeat=False) as (_, replay):
        for packet in replay:
            assert time.monotonic() - began >= (packet.until - START) / 1e6
            packets.append(packet.events)
    assert columns(Events.concatenate(packets)) == columns(EVENTS)


def test_a_replay_that_was_held_up_catches_up_at_once():
    with sources.open_source(in_memory(EVENTS), repeat=False) as (_, replay):
        first = next(replay)
        time.sleep(0.4)
        assert [len(packet.events) for packet in replay] in ([], [len(EVENTS) - len(first.events)])


def test_a_repeated_replay_runs_on_and_reports_the_files_own_times(detector):
    results = list(islice(live(in_memory(EVENTS), detector, repeat=True), 10))
    assert [one.segmentation.end for one in results] == [START + 50_000 * n for n in range(1, 11)]
    assert all(START < one.t < START + 350_000 for one in results)


def test_a_repeated_replay_shows_its_frames_again():
    frames = Timeline(START + 100_000 * np.arange(3), [np.full(SIZE[::-1], n, np.uint8) for n in range(3)])
    segmenter = Segmenter(small_model("unet", 2, encoder="resnet10t"))
    results = list(islice(live(replace(in_memory(EVENTS), frames=frames), segmenter, repeat=True), 12))
    assert [one.segmentation.frame.max() for one in results] == [
        max(frames.latest(one.t), 0) for one in results
    ]


@pytest.mark.parametrize("window", [{"window_events": 1000}, {"window_us": 700_000}])
def test_a_quiet_camera_closes_a_count_window_or_a_long_one(window, monkeypatch):
    monkeypatch.setattr(sources, "_PATIENCE_US", 0)

    def quiet():
        yield EVENTS[:20]
        yield from (time.sleep(0.005) for _ in range(1000))
        raise TimeoutError

    stream = live(quiet(), Segmenter(EventDetector(), **window), size=SIZE)
    assert len(next(stream).segmentation.events) == 20
    stream.close()


def test_a_quiet_camera_gets_its_last_window_and_a_few_more(detector, monkeypatch):
    monkeypatch.setattr(sources, "_PATIENCE_US", 0)
    quiet = (time.sleep(0.005) for _ in repeat(None))
    stream = live((chunk for part in ([EVENTS[:200]], quiet) for chunk in part), detector, size=SIZE)
    assert [len(one.segmentation.events) for one in islice(stream, 3)] == [200, 0, 0]
    stream.close()


def test_events_that_come_after_their_window_are_counted_and_recorded(detector, monkeypatch, tmp_path):
    monkeypatch.setattr(sources, "_PATIENCE_US", 0)

    def stalling():
        yield EVENTS[:100]
        yield time.sleep(0.7)
        yield EVENTS[100:]
        yield replace(EVENTS[:1], t=EVENTS.t[:1] + 700_000)

    *_, last = live(stalling(), detector, size=SIZE, record=tmp_path / "all.h5")
    assert last.late_events == len(EVENTS) - 100
    assert len(evseg.open_recording(tmp_path / "all.h5").read()) == len(EVENTS) + 1


@pytest.mark.parametrize("slow", ["network", "consumer"])
def test_what_falls_behind_skips_to_the_present_and_counts(detector, monkeypatch, tmp_path, slow):
    monkeypatch.setattr(loop, "_STALE_S", 0)
    busy, caught_up, close = threading.Event(), threading.Event(), loop._Handover.close
    queue, segment = {"network": 0, "consumer": 1}[slow], Stream.segment
    closed = []

    def closing(self):
        close(self)
        closed.append(self)
        if len(closed) > queue:
            caught_up.set()

    def stall():
        busy.set()
        assert caught_up.wait(60)

    def source():
        if slow == "network":
            monkeypatch.setattr(Stream, "segment", lambda *given: stall() or segment(*given))
        yield from CHUNKS[:6]
        assert busy.wait(60)
        yield from CHUNKS[6:]

    monkeypatch.setattr(loop._Handover, "close", closing)
    results = []
    for result in live(source(), detector, size=SIZE, record=tmp_path / "all.h5"):
        results.append(result)
        stall()
    assert [one.t - START for one in results] == [50_000, 350_000]
    assert results[-1].skipped == 5
    assert columns(evseg.open_recording(tmp_path / "all.h5").read()) == columns(EVENTS)


def test_a_clock_reset_does_not_end_the_stream(detector):
    with pytest.warns(InputWarning, match="clock jumps"):
        results = list(live([Events.concatenate([EVENTS, EVENTS[:50]]), EVENTS[50:]], detector, size=SIZE))
    assert sum(len(one.segmentation.events) for one in results) == 2 * len(EVENTS)
    assert 0 < results[-1].t - EVENTS.t[-1] <= 50_000


@pytest.mark.parametrize("ending", [KeyboardInterrupt, OSError])
def test_a_recording_is_kept_however_the_stream_ends(detector, tmp_path, ending):
    def source():
        yield from CHUNKS
        if ending is OSError:
            raise OSError
        yield from (time.sleep(0.005) for _ in repeat(None))

    stream = live(source(), detector, size=SIZE, record=tmp_path / "kept.h5")
    with pytest.raises(ending):
        for result in stream:
            if result.t == START + 300_000 and ending is KeyboardInterrupt:
                stream.throw(ending)
    kept = evseg.open_recording(tmp_path / "kept.h5").read()
    assert len(kept) > 2600 and columns(kept) == columns(EVENTS[: len(kept)])


def test_bad_input_is_refused_and_leaves_no_file(detector, tmp_path):
    replayed, out = save_events(tmp_path / "in.h5"), tmp_path / "out.h5"
    for source, options, cause in [
        (CHUNKS, {}, "size="),
        (CHUNKS, {"size": (5, 5), "record": out}, "outside"),
        (tmp_path / "missing.raw", {"record": out}, "does not exist"),
        (replayed, {"record": tmp_path / "out.raw"}, r"recorded as \.h5"),
        (replayed, {"record": replayed, "overwrite": True}, "input of this run"),
    ]:
        with pytest.raises(InputError, match=cause):
            list(live(source, detector, **options))
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["in.h5"]


def test_the_command_prints_json_lines_and_records(cli, tmp_path):
    save_model(small_model("kwyaf-lite", 2), model := tmp_path / "model.safetensors")
    run = cli(
        "live", save_events(tmp_path / "in.h5"), "--model", model, "--json", "--record", tmp_path / "out.h5"
    )
    lines = [json.loads(line) for line in run.out.splitlines()]
    assert [line["t"] for line in lines] == [START + 50_000 * n for n in range(1, 8)]
    assert (
        sum(line["events"] for line in lines) == len(evseg.open_recording(tmp_path / "out.h5").read()) == 3000
    )
    assert run.status == 0 and "http://127.0.0.1:" in run.err and "7 results" in run.err
