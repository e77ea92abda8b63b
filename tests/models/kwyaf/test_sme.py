import pytest
import torch
from dense_sme import DenseAttention
from hypothesis import given
from hypothesis import strategies as st

from evseg import InputError
from evseg.models.kwyaf.sme import SequentialMotionEncoding
from evseg.models.layers.attention import LocalAttention


@given(
    height=st.integers(1, 19),
    width=st.integers(1, 19),
    window=st.sampled_from([0, 1, 3, 7, 11]),
    density=st.sampled_from([0, 0.02, 0.5, 1]),
)
def test_tiled_attention_equals_the_dense_equations_in_outputs_and_gradients(height, width, window, density):
    torch.manual_seed(0)
    *maps, direction = torch.randn(4, 2, height, width, 5, dtype=torch.float64).unbind()
    maps = [part.requires_grad_() for part in maps]
    usable = (torch.rand(2, height, width, 1) < density).double()
    tiled, dense = (kind(window)(*maps, usable) for kind in (LocalAttention, DenseAttention))
    torch.testing.assert_close(tiled, dense)
    torch.testing.assert_close(*(torch.autograd.grad(out, maps, direction) for out in (tiled, dense)))


def test_a_query_with_no_key_gets_zero():
    usable = torch.zeros(1, 9, 9, 1)
    usable[0, 0, 0] = 1
    attended = LocalAttention(7)(*torch.ones(3, 1, 9, 9, 4), usable)
    assert (attended[0, :4, :4] == 1).all()
    assert attended.sum() == 4 * 4 * 4


def by_the_paper(sme, features, counts):
    def refine(own, other, keys):
        histogram = torch.nn.functional.pad(counts[own] + counts[other], (0, 3, 0, 7))
        has_events = histogram.reshape(-1, 5, 8, 6, 8).sum((2, 4))[..., None] != 0
        usable = has_events | (not sme.reliable)
        motion = DenseAttention(sme.attention.window)(features[own], keys, sme.value(features[own]), usable)
        motion = motion + sme.residual * features[own]
        weight = torch.cat([sme.fuse_motion.weight, sme.fuse_features.weight], 1)
        return motion, torch.cat([motion, features[own]], -1) @ weight.T + sme.fuse_features.bias

    if sme.design == "previous":
        return [*(refine(i, i + 1, features[i + 1])[1] for i in range(3)), features[3]]
    prior, refined = features[0], [features[0]]
    for i in range(1, 4):
        prior, fused = refine(i, i - 1, prior if sme.design == "chain" else features[i - 1])
        refined.append(fused)
    return refined


@pytest.mark.parametrize("design", ["chain", "next", "previous"])
@pytest.mark.parametrize(
    ("window", "reliable", "residual"),
    [(7, True, True), (3, True, False), (11, False, True), (0, False, True)],
)
def test_sme_follows_the_paper(design, window, reliable, residual):
    torch.manual_seed(0)
    sme = SequentialMotionEncoding(6, window, reliable, residual, design)
    features, counts = torch.randn(4, 2, 5, 6, 6), (torch.rand(4, 2, 1, 33, 45) < 0.003).float()
    refined = sme([sme.prepare(*segment) for segment in zip(features, counts, strict=True)])
    torch.testing.assert_close(refined, by_the_paper(sme, features, counts))


@pytest.mark.parametrize("window", [-1, 4])
def test_a_window_needs_a_centre(window):
    with pytest.raises(InputError, match="odd"):
        SequentialMotionEncoding(8, window)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("window", [0, 7])
def test_cuda_attention_without_triton_equals_the_dense_equations(window, monkeypatch):
    monkeypatch.setattr("evseg.models.layers.attention.on_triton", lambda _: False)
    torch.manual_seed(0)
    *maps, direction = torch.randn(4, 2, 19, 22, 96).bfloat16().float().unbind()
    maps, usable = [part.requires_grad_() for part in maps], (torch.rand(2, 19, 22, 1) < 0.3).float()
    ours = LocalAttention(window)(*(part.to("cuda", torch.bfloat16) for part in (*maps, usable)))
    both = (ours.float().cpu(), DenseAttention(window)(*maps, usable))
    results = ([out, *torch.autograd.grad(out, maps, direction)] for out in both)
    torch.testing.assert_close(*results, atol=0.04, rtol=2**-6)
