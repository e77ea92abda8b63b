import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from small_models import small_model
from torch.nn.functional import interpolate

from evseg import Events, InputError
from evseg.core.windows import Window
from evseg.inference.backends.pytorch import inference_dtype, open_backend, pick_device
from evseg.inference.backends.runners import ParallelRunner
from evseg.inference.masks import best_classes
from evseg.models.inputs import encode

HEIGHT, WIDTH = 61, 70
CPU = torch.device("cpu")
MODELS = {
    "kwyaf": {},
    "kwyaf-lite": {},
    "segformer": {"encoder": "resnet10t"},
    "ess": {},
    "cmx": {"encoder": "mit_b0"},
    "unet": {"encoder": "resnet18"},
}
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def segments(count=6):
    rng = np.random.default_rng(0)
    for _ in range(count):
        x, y, t, p = (rng.integers(0, stop, 2000) for stop in (WIDTH // 2, HEIGHT, 50_000, 2))
        yield Window(Events(x, y, np.sort(t), p), 0, 50_000), rng.integers(0, 256, (HEIGHT, WIDTH, 3), "u1")


@torch.no_grad()
def plain_logits(model, stream):
    state, logits = model.initial_state(1, HEIGHT, WIDTH), []
    for window, frame in stream:
        inputs = encode([window], model.spec.inputs, WIDTH, HEIGHT, CPU)
        image = torch.tensor(frame).permute(2, 0, 1)[None] / 255
        latest, state = model.step(inputs._replace(frame=image), state)
        logits.append(latest[0])
    return torch.stack(logits).numpy()


def submitted(backend, stream):
    """Each segment's future logits, and the state before it."""
    futures, states = [], [backend.start]
    for segment in stream:
        logits, state = backend.submit(*segment, states[-1])
        futures.append(logits)
        states.append(state)
    return futures, states


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("arch", MODELS)
def test_a_back_end_gives_the_plain_models_logits(arch, device):
    model, stream, device = small_model(arch, **MODELS[arch]), list(segments(5)), torch.device(device)
    expected = plain_logits(model, stream)
    native = inference_dtype(model, device)
    for dtype, int8 in {(torch.float32, False), (native, False), (native, device == CPU)}:
        backend = open_backend(model, device, WIDTH, HEIGHT, dtype=dtype, int8=int8)
        futures, states = submitted(backend, stream)
        logits = np.stack([future.result() for future in futures])
        rounded = 1e-3 if (device, dtype) == (CPU, torch.float32) else 0.03  # cuDNN rounds to TF32.
        tolerance = 0.05 if int8 else rounded
        assert np.linalg.norm(logits - expected) < tolerance * np.linalg.norm(expected)
        for index in (2, 0, 2):  # A stream may go on from any earlier state, more than once.
            assert np.array_equal(backend.submit(*stream[index], states[index])[0].result(), logits[index])
    assert np.array_equal(plain_logits(model, stream[:1]), expected[:1]), "the caller's model is untouched"


@pytest.fixture
def three_cores():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


def test_parallel_windows_equal_one_at_a_time_and_leave_torchs_threads_alone(three_cores):
    backend, seen = open_backend(small_model("kwyaf"), CPU, WIDTH, HEIGHT), []
    together, state = [future.result() for future in submitted(backend, segments(9))[0]], backend.start
    for segment, expected in zip(segments(9), together, strict=True):
        logits, state = backend.submit(*segment, state)
        assert np.array_equal(logits.result(), expected)
    thread = threading.Thread(target=lambda: seen.append(torch.get_num_threads()))
    thread.start()
    thread.join()
    assert seen == [torch.get_num_threads()] == [3]


def test_a_failing_window_is_reported_and_blocks_no_worker():
    with ThreadPoolExecutor(3) as pool:
        backend = ParallelRunner(lambda number, _: number, lambda number: 1 / number, sum, [1], pool, 3)
        futures, _ = submitted(backend, [(number, None) for number in (1, 0, 2, 4)])
    assert [type(future.exception()) for future in futures[1:3]] == [ZeroDivisionError] * 2
    assert (futures[0].result(), futures[3].result()) == (2, 0.75)


@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from([1, 2, 4, 8]), st.integers(1, 5))
def test_best_classes_equal_upsampling_then_argmax(height, width, stride, classes):
    torch.manual_seed(0)
    scores = torch.randn(2, classes, -(-height // stride), -(-width // stride))
    expected = interpolate(scores, scale_factor=stride, mode="bilinear")[..., :height, :width].argmax(1)
    np.testing.assert_array_equal(best_classes(scores.numpy(), stride, height, width), expected)


@pytest.mark.parametrize(("name", "cause"), [("gpu", "Choose cpu"), ("cuda:63", "has no device")])
def test_unusable_devices(name, cause):
    with pytest.raises(InputError, match=cause):
        pick_device(name)
