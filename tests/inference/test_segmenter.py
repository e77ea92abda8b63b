import itertools
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from labelled_data import EventDetector
from light import film
from random_events import SIZE, START, in_memory, random_events
from small_models import small_model

from evseg import Events, InputError, Segmenter
from evseg.core.geometry.view import View
from evseg.core.recording import Timeline
from evseg.core.windows import Window
from evseg.inference.backends.load import load_network
from evseg.inference.masks import best_classes
from evseg.inference.segmentation import Segmentation
from evseg.models.inputs import encode

WIDTH, HEIGHT = SIZE


@pytest.fixture(scope="module")
def lite():
    """Balanced on random events, so that its masks show both classes and depend on the input."""
    model = small_model("kwyaf-lite", classes=2)
    window = next(in_memory(random_events()).windows())
    with torch.no_grad():
        model.train()
        for _ in range(30):
            inputs = encode([window, window], model.spec.inputs, *SIZE, torch.device("cpu"))
            model.step(inputs, model.initial_state(2, HEIGHT, WIDTH))
    return model.eval()


@pytest.fixture(scope="module")
def live(lite):
    return Segmenter(lite, size=SIZE)


def same(first, second):
    assert [(one.start, one.end) for one in first] == [(one.start, one.end) for one in second]
    return all(np.array_equal(a.masks, b.masks) for a, b in zip(first, second, strict=True))


def with_a_pause(pause=500_000):
    events = random_events()
    return replace(events, t=events.t + pause * (np.arange(len(events)) >= 1500))


def test_every_window_gets_a_mask_and_every_event_a_label():
    events = with_a_pause()
    results = list(Segmenter(EventDetector()).run(in_memory(events)))
    assert [one.end for one in results] == list(range(START + 50_000, events.t[-1] + 50_001, 50_000))
    for result in results:
        inside = events.between(result.start, result.end)
        expected = np.zeros((HEIGHT, WIDTH), np.uint8)
        expected[inside.y, inside.x] = 1
        assert np.array_equal(result.mask, expected)
    labelled = Events.concatenate([one.events for one in results])
    assert all(np.array_equal(labelled.columns()[name], values) for name, values in events.columns().items())
    assert (labelled.label == 1).all()


def test_skipping_a_silence_gives_what_stepping_through_it_gives(lite):
    recording, backend = in_memory(with_a_pause()), load_network(lite, "cpu").open(*SIZE)
    state = backend.start
    results = list(Segmenter(lite, device="cpu").run(recording))
    for window, result in zip(recording.windows(), results, strict=True):
        logits, state = backend.submit(window, None, state)
        assert np.array_equal(result.masks, best_classes(logits.result(), lite.stride, HEIGHT, WIDTH))
    assert len({one.masks.tobytes() for one in results}) > 8
    assert sum(a.view_masks is b.view_masks for a, b in itertools.pairwise(results)) >= 4


@settings(max_examples=8)
@given(cuts=st.lists(st.integers(0, 3000), max_size=12))
def test_chunks_can_be_cut_anywhere(live, cuts):
    events, edges = with_a_pause(), [0, *sorted(cuts), 3000]
    pushed = [one for a, b in itertools.pairwise(edges) for one in live.push(events[a:b])]
    assert same(pushed + live.flush(), list(live.run(in_memory(events))))


def test_a_driver_may_reuse_its_buffer(live):
    events, results = random_events(), []
    buffer = np.zeros(100, [("timestamp", "i8"), ("x", "u2"), ("y", "u2"), ("polarity", "u1")])
    for first in range(0, len(events), 100):
        chunk = events[first : first + 100]
        buffer["timestamp"], buffer["x"], buffer["y"], buffer["polarity"] = chunk.t, chunk.x, chunk.y, chunk.p
        results += live.push(buffer)
    assert same(results + live.flush(), list(live.run(in_memory(events))))


def test_two_runs_of_one_segmenter_do_not_share_state(live):
    first, second = in_memory(random_events(seed=1)), in_memory(random_events(seed=2))
    alone = list(live.run(first))
    assert same([one for one, _ in zip(live.run(first), live.run(second), strict=True)], alone)


def test_late_events_are_kept_and_a_refused_chunk_changes_nothing():
    segmenter = Segmenter(EventDetector(), size=SIZE)
    segmenter.push(Events([1, 2], [1, 2], [1_000_000, 1_000_100], [1, 1]))
    segmenter.push(Events([3], [3], [1_000_090], [0]))
    for x, t, cause in [(0, 5, "clock jumps"), (0, 10**12, "clock jumps"), (WIDTH, 1_000_200, "outside")]:
        with pytest.raises(InputError, match=cause):
            segmenter.push(Events([x], [0], [t], [1]))
    (result,) = segmenter.flush()
    assert result.events.x.tolist() == [1, 2, 3] and result.events.t[-1] == 1_000_100
    assert segmenter.push(Events([0], [0], [5], [1])) == []


def test_advance_closes_the_windows_that_events_would_have_closed(live):
    events, results = with_a_pause(), []
    assert live.advance(START) == []
    for t in range(START, int(events.t[-1]) + 70_000, 20_000):
        results += live.push(events.between(t - 20_000, t)) + live.advance(t)
        assert not results or t - 50_000 < results[-1].end <= t
    assert live.flush() == []
    assert same(results, list(live.run(in_memory(events))))


@pytest.mark.parametrize("ticks", [0, 1, 1000])
def test_a_long_silence_gives_a_few_results_and_changes_none_after_it(live, ticks):
    hour, short = with_a_pause(3_600_000_000), list(live.run(in_memory(with_a_pause())))
    results = live.push(hour[:1500])
    for t in np.linspace(hour.t[1500], hour.t[1499], ticks)[::-1]:
        results += live.advance(t)
    results += live.push(hour[1500:]) + live.flush()
    assert sum(not len(one.window.events) for one in results) == 10
    assert [one.masks.tobytes() for one in results[-4:]] == [one.masks.tobytes() for one in short[-4:]]
    assert (results[-1].end - START) % 50_000 == 0


def test_advance_refuses_another_clock_and_then_the_events_that_it_ruled_out():
    segmenter = Segmenter(EventDetector(), size=SIZE)
    segmenter.push(Events([1], [1], [0], [1]))
    with pytest.raises(InputError, match="events' own clock"):
        segmenter.advance(1_700_000_000 * 10**6)
    assert [one.end for one in segmenter.advance(130_000)] == [50_000, 100_000]
    with pytest.raises(InputError, match="advance"):
        segmenter.push(Events([1], [1], [60_000], [1]))
    segmenter.push(Events([2, 3], [1, 1], [99_000, 110_000], [1, 1]))
    assert segmenter.flush()[0].events.t.tolist() == [100_000, 110_000]


def test_a_silence_closes_a_count_window():
    segmenter = Segmenter(EventDetector(window_events=3), size=SIZE)
    assert len(segmenter.push(Events([1] * 5, [1] * 5, [0, 10, 20, 30, 40], [1] * 5))) == 1
    assert segmenter.advance(50_039) == []
    assert [one.events.t.tolist() for one in segmenter.advance(50_040)] == [[30, 40]]
    assert segmenter.advance(200_000) == segmenter.flush() == []


def test_pushing_needs_a_size_and_events():
    with pytest.raises(InputError, match="size="):
        Segmenter(EventDetector()).push(random_events())
    with pytest.raises(InputError, match="structured array"):
        Segmenter(EventDetector(), size=SIZE).push(np.zeros((5, 4)))


def test_a_sensor_that_would_exhaust_memory_is_refused():
    with pytest.raises(InputError, match="8000×8000 sensor has more pixels"):
        Segmenter(EventDetector(), size="8000x8000")


def test_count_windows():
    results = Segmenter(EventDetector(window_events=700)).run(in_memory(random_events()))
    assert [len(one.events) for one in results] == [700, 700, 700, 700, 200]
    by_time = Segmenter(EventDetector(window_events=700), window_us=110_000).run(in_memory(random_events()))
    assert len(list(by_time)) == 3


def test_a_rectifying_model_sees_the_whole_sensor_and_answers_in_its_pixels():
    events, model = random_events(), EventDetector(rectify=True, crop_height=30)
    shifted = np.dstack(np.indices((HEIGHT, WIDTH), np.float32)[::-1]) + np.float32([2.5, 0.5])
    results = list(Segmenter(model).run(in_memory(events, rectify_map=shifted)))
    labelled = Events.concatenate([one.events for one in results])
    assert results[0].mask.shape == (HEIGHT, WIDTH) and (results[0].mask[:, -2:] == 255).all()
    assert (results[0].mask[results[0].events.y, results[0].events.x] > 0).all()
    assert np.array_equal(labelled.x, events.x) and np.array_equal(labelled.t, events.t)
    assert np.array_equal(labelled.label, np.where(events.x < WIDTH - 2, 1, 255))
    assert all((one.events.label == 1).all() for one in Segmenter(model).run(in_memory(events)))


def test_a_large_sensor_gets_the_masks_of_a_small_one_in_its_own_pixels(lite):
    events, model = random_events(), deepcopy(lite)
    model.spec = replace(model.spec, inputs=replace(model.spec.inputs, sensor=SIZE))
    enlarged = replace(events, x=3 * events.x + events.t % 3, y=3 * events.y + 1)
    large = replace(in_memory(enlarged), width=3 * WIDTH, height=3 * HEIGHT)
    segmenter = Segmenter(model, device="cpu")
    for small, big in zip(list(segmenter.run(in_memory(events))), segmenter.run(large), strict=True):
        assert np.array_equal(big.masks, small.masks.repeat(3, 1).repeat(3, 2))
        assert np.array_equal(big.events.label, small.events.label)


@pytest.mark.parametrize("speed", [20, 600])
def test_a_paced_stream_gives_the_same_masks_however_it_is_cut(lite, speed):
    model = deepcopy(lite)
    model.spec = replace(model.spec, inputs=replace(model.spec.inputs, follow_motion=True, denoise=True))
    events = film(WIDTH, HEIGHT, min(0.4, 20 / speed), disc_speed=speed, noise_hz=1)
    whole = list(Segmenter(model, device="cpu").run(in_memory(events)))
    live = Segmenter(model, size=SIZE, device="cpu")
    pieces = [one for first in range(0, len(events), 37) for one in live.push(events[first : first + 37])]
    assert [one.masks.tobytes() for one in [*pieces, *live.flush()]] == [one.masks.tobytes() for one in whole]
    assert {one.end - one.start for one in whole} == {50_000}
    assert (len(whole[-1].masks) > lite.slices) if speed > 100 else (len(whole[-1].masks) < lite.slices)


class Brightness(EventDetector):
    needs = ("frame",)

    def step(self, inputs, state):
        return super().step(inputs._replace(counts=inputs.frame[:, :1]), state)


def test_a_frame_model_sees_the_latest_frame_in_a_file_and_live():
    events, images = random_events(), np.zeros((2, HEIGHT, WIDTH), np.uint8)
    images[1] = 200
    frames, segmenter = (
        Timeline(np.array([START, START + 120_000]), images),
        Segmenter(Brightness(), size=SIZE),
    )
    results = list(segmenter.run(in_memory(events, frames=frames)))
    assert [one.mask.mean() for one in results] == [0, 0, 1, 1, 1, 1, 1]
    for t, image in zip(frames.t, images, strict=True):
        segmenter.push_frame(t, image)
    assert same(segmenter.push(events) + segmenter.flush(), results)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((2 * HEIGHT, WIDTH), "u1"), ((HEIGHT, 9), "u1"), ((HEIGHT, WIDTH, 4), "u1"), ((HEIGHT, WIDTH), "u2")],
)
def test_frames_that_a_model_would_misread_are_refused(shape, dtype):
    frames = Timeline(np.array([START]), np.zeros((1, *shape), dtype))
    with pytest.raises(InputError, match="its frames are"):
        next(Segmenter(Brightness()).run(in_memory(random_events(), frames=frames)))


@given(slices=st.integers(1, 7), duration=st.integers(1, 40))
def test_each_event_reads_the_slice_of_its_own_time(slices, duration):
    t = np.arange(duration)
    window = Window(Events(t * 0, t * 0, 1000 + t, t * 0), 1000, 1000 + duration)
    masks = np.arange(slices, dtype=np.uint8).reshape(-1, 1, 1)
    result = Segmentation(window, View(1, 1), (), masks, 300 + masks.astype(np.uint16))
    assert result.events.label.tolist() == [time * slices // duration for time in range(duration)]
    assert np.array_equal(result.events.instance - 300, result.events.label)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_agrees_with_the_cpu(lite):
    on_cpu, on_gpu = (Segmenter(lite, device=name).run(in_memory(with_a_pause())) for name in ("cpu", "cuda"))
    assert np.mean([a.masks == b.masks for a, b in zip(on_cpu, on_gpu, strict=True)]) > 0.97
