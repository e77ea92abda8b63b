import threading

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from small_models import random_clip, small_model
from torch.nn.functional import interpolate

from evseg import InputError
from evseg.inference.backends.pytorch import Backend, pick_device
from evseg.inference.masks import best_classes

HEIGHT, WIDTH = 61, 70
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
    clip = random_clip(count, HEIGHT, WIDTH)._replace(frame=torch.rand(1, count, 3, HEIGHT, WIDTH))
    return [clip.segment(index) for index in range(count)]


@torch.no_grad()
def plain_logits(model, stream):
    state, logits = model.initial_state(1, HEIGHT, WIDTH), []
    for inputs in stream:
        latest, state = model.step(inputs, state)
        logits.append(latest)
    return torch.stack(logits)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("arch", MODELS)
def test_a_back_end_gives_the_plain_models_logits(arch, device):
    model, stream = small_model(arch, **MODELS[arch]), segments(5)
    expected = plain_logits(model, stream)
    for dtype in (torch.float32, None):
        backend = Backend(model, WIDTH, HEIGHT, device, dtype)
        logits = torch.stack(list(backend.stream(stream))).cpu()
        exact = 1e-4 if device == "cpu" else 0.03  # cuDNN rounds to TF32
        tolerance = 0.03 if backend.dtype == torch.bfloat16 else exact
        assert (logits - expected).norm() < tolerance * expected.norm()
        backend.reset()
        last = backend.step(stream[0])
        assert torch.equal(last.cpu(), logits[0])
        best = model.upsample(last[0].cpu(), HEIGHT, WIDTH).argmax(1).numpy()
        assert (backend.class_masks(last) == best).mean() > 0.999
    assert torch.equal(plain_logits(model, stream[:1]), expected[:1]), "the caller's model is untouched"


@pytest.fixture
def three_cores():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


def test_parallel_windows_equal_one_at_a_time_and_leave_torchs_threads_alone(three_cores):
    backend, stream, seen = Backend(small_model("kwyaf"), WIDTH, HEIGHT, "cpu"), segments(9), []
    together = list(backend.stream(stream))
    backend.reset()
    assert all(
        torch.equal(backend.step(inputs), logits) for inputs, logits in zip(stream, together, strict=True)
    )
    thread = threading.Thread(target=lambda: seen.append(torch.get_num_threads()))
    thread.start()
    thread.join()
    assert seen == [torch.get_num_threads()] == [3]


def test_a_failing_window_is_reported_and_blocks_no_worker(three_cores):
    backend, stream = Backend(small_model("kwyaf-lite"), WIDTH, HEIGHT, "cpu"), segments()
    stream[1] = stream[1]._replace(grid=torch.zeros(1, 3, 5, 5))
    with pytest.raises(RuntimeError):
        list(backend.stream(stream))
    backend.reset()
    assert backend.step(stream[0]).isfinite().all()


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
