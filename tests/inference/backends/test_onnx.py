import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from small_models import small_model

import evseg
from evseg import Events, InputError, Segmenter
from evseg.core.windows import Window
from evseg.inference.backends import load
from evseg.inference.backends.load import exported_from, load_network
from evseg.inference.backends.onnx import backend, tiles
from evseg.inference.backends.onnx.graphs import constant, declared, node
from evseg.inference.backends.onnx.int8 import quantised
from evseg.inference.backends.onnx.session import Session
from evseg.inference.export.calibration import Int8Agreement, sample_clips
from evseg.models.checkpoint import save_model
from evseg.models.onnx_file import proto
from evseg.models.spec import BUNDLED

RELEASED = Path(__file__).parents[2] / "released"


@pytest.fixture(autouse=True)
def torch_in_float32(monkeypatch):
    monkeypatch.setattr("evseg.inference.backends.pytorch.pick_dtype", lambda _: torch.float32)
    monkeypatch.setattr("evseg.inference.backends.pytorch._has_kernels", lambda *_: False)


def logits_of(model, width, height, windows=5):
    """For stripes that cross the image."""
    opened, rng, futures = load_network(model, "cpu").open(width, height), np.random.default_rng(0), []
    state = opened.start
    for index in range(windows):
        x, y, t = (rng.integers(stop, size=width * height // 2) for stop in (width, height, 50_000))
        window = Window(Events(x, y, np.sort(t), (x + 2 * index) // 4 % 2), 0, 50_000)
        logits, state = opened.submit(window, None, state)
        futures.append(logits)
    return np.stack([future.result() for future in futures])


def is_onnx(network):
    return network.open.func is backend.open_backend


def graph(nodes, inputs, outputs, **weights):
    parts = {
        "node": nodes,
        "input": [declared(*item) for item in inputs.items()],
        "output": [{"name": name} for name in outputs],
        "initializer": [constant(*item) for item in weights.items()],
    }
    return proto.ModelProto(ir_version=9, opset_import=[{"version": 20}], graph={"name": "test", **parts})


@pytest.fixture(scope="module")
def run_folder(tmp_path_factory):
    """A trained model with its export beside it."""
    folder = tmp_path_factory.mktemp("run")
    shutil.copy(RELEASED / "semantic.safetensors", folder / "model.safetensors")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            Int8Agreement, "suffices", lambda *_: True
        )  # Eight channels leave little to average errors over.
        assert evseg.export(folder, folder / "model.onnx", data=RELEASED / "recording.h5").int8
    return folder


@pytest.mark.parametrize(
    ("arch", "options"), [("kwyaf-lite", {"widths": (8, 8, 8, 8, 32), "stride": 2}), ("ess", {"width": 2})]
)
def test_an_exported_file_gives_torchs_logits_at_any_size(arch, options, tmp_path, monkeypatch):
    monkeypatch.setattr(Int8Agreement, "suffices", lambda *_: False)
    model = small_model(arch, **options)
    done = evseg.export(model, tmp_path / "m.onnx", size=(40, 32), data=RELEASED / "recording.h5")
    assert done.any_size and not done.int8
    for size in (40, 32), (97, 17), (33, 130):
        np.testing.assert_allclose(logits_of(done.path, *size), logits_of(model, *size), atol=2e-3)


def test_a_file_of_the_first_release_gives_its_masks_and_runs_at_other_sizes():
    results = Segmenter(RELEASED / "semantic.onnx").run(RELEASED / "recording.h5")
    masks = np.stack([result.mask for result in results])
    assert (masks == np.load(RELEASED / "expected.npz")["semantic/masks"]).mean() > 0.999
    for size in (50, 41), (150, 70):
        tiled, whole = (logits_of(RELEASED / f"semantic.{kind}", *size) for kind in ("onnx", "safetensors"))
        assert np.corrcoef(tiled.ravel(), whole.ravel())[0, 1] > 0.95


@given(st.integers(1, 60), st.integers(1, 60), st.integers(1, 20), st.sampled_from([1, 2, 4]))
def test_tiles_put_every_logit_in_its_place(width, height, tile, stride):
    """The network keeps each cell's first pixel, and adds what it kept before."""
    side = max(tile, stride)
    cells = -(-side // stride)
    nodes = [
        node("Slice", ["grid", "first", "last", "axes", "steps"], "kept"),
        node("Add", ["kept", "state_0"], "logits"),
        node("Identity", ["logits"], "next_state_0"),
    ]
    settings = {"first": [0, 0], "last": [side, side], "axes": [2, 3], "steps": [stride, stride]}
    shapes = {"grid": (1, 1, side, side), "state_0": (1, 1, cells, cells)}
    network = graph(
        nodes, shapes, ["logits", "next_state_0"], **{k: np.int64(v) for k, v in settings.items()}
    )
    step, image = tiles.TiledStep(network, 1, stride, width, height), np.arange(width * height, dtype="f4")
    inputs = {"grid": image.reshape(1, 1, height, width)}
    logits, _ = step(inputs, step(inputs, step.start)[1])
    np.testing.assert_array_equal(logits, 2 * inputs["grid"][0, :, ::stride, ::stride])


@pytest.mark.parametrize("sign", [1, -1])
def test_int8_does_not_saturate_at_the_largest_weights_and_inputs(sign):
    weights = {"weight": np.full((16, 64, 1, 1), sign, "f4"), "bias": np.ones(16, "f4")}
    network = graph([node("Conv", ["x", "weight", "bias"], "y")], {"x": (1, 64, 8, 8)}, ["y"], **weights)
    rounded = quantised(network, {"x": (0, 1), "y": (-65, 65)})
    assert "weight" not in [tensor.name for tensor in rounded.graph.initializer]
    [found] = Session(rounded, 1)({"x": np.ones((1, 64, 8, 8), "f4")})
    np.testing.assert_allclose(found, 64 * sign + 1, atol=130 / 255)


def test_int8_is_refused_if_it_loses_a_rare_class_or_the_clips_show_too_few():
    exact = np.zeros((100, 100), np.uint8)
    exact[:40], exact[90, :20] = 1, 2
    moved, lost = exact.copy(), exact % 2
    moved[39, :50] = 0
    ious = 5980 / 6030, 3950 / 4000, 1
    assert Int8Agreement.of(exact, moved) == pytest.approx((0.995, np.mean(ious), min(ious), 3))
    assert Int8Agreement.of(exact, moved).suffices(3) and not Int8Agreement.of(exact, moved).suffices(4)
    assert Int8Agreement.of(exact, lost).pixels > 0.99 and not Int8Agreement.of(exact, lost).suffices(2)
    assert not Int8Agreement.of(0 * exact, 0 * exact).suffices(2)


@pytest.mark.parametrize("recordings", [1, 4, 12, 120])
def test_no_calibration_clip_is_the_empty_start_of_a_recording(recordings):
    recording = evseg.open_recording(RELEASED / "recording.h5")
    clips = list(sample_clips(small_model("kwyaf-lite"), [recording] * recordings, 6, (64, 48)))
    assert len(clips) == 6 and all(clip[-1]["counts"].sum() > 20 for clip in clips)


def test_a_model_runs_in_int8_while_its_export_is_beside_it_and_current(run_folder, tmp_path):
    assert is_onnx(load_network(run_folder, "cpu"))
    rounded, exact = logits_of(run_folder, 64, 48), logits_of(evseg.load_model(run_folder), 64, 48)
    assert (
        not np.allclose(rounded, exact, atol=1e-3)
        and np.corrcoef(rounded.ravel(), exact.ravel())[0, 1] > 0.95
    )
    shutil.copy(run_folder / "model.onnx", tmp_path)
    save_model(small_model("kwyaf-lite", widths=(8, 8, 8, 8, 32)), tmp_path / "model.safetensors")
    assert not is_onnx(load_network(tmp_path, "cpu"))


def test_torch_uses_int8_only_for_a_model_whose_export_passed(run_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(load, "_beats_torch", lambda *_: False)
    shutil.copy(run_folder / "model.safetensors", tmp_path)
    assert [load_network(one, "cpu").open.keywords["int8"] for one in (run_folder, tmp_path)] == [True, False]


def test_without_torch_a_model_needs_its_export(run_folder, monkeypatch):
    monkeypatch.setattr(load, "find_spec", lambda _: None)
    assert is_onnx(load_network(run_folder))
    with pytest.raises(InputError, match=r"instance\.onnx is not beside it.*evseg\[train\]"):
        load_network(RELEASED / "instance.safetensors")


def with_metadata(content, **values):
    model = proto.ModelProto.FromString(content)
    for entry in model.metadata_props:
        entry.value = values.get(entry.key, entry.value)
    return model.SerializeToString()


def with_a_changed_weight(content):
    largest = max((one.raw_data for one in proto.ModelProto.FromString(content).graph.initializer), key=len)
    return content.replace(largest, largest[::-1])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda content: b"", "is empty"),
        (lambda content: content[: len(content) // 2], "not a whole ONNX file"),
        (lambda content: graph([], {}, []).SerializeToString(), "lacks an evseg model's settings"),
        (lambda content: with_metadata(content, stride="0"), "settings are damaged"),
        (lambda content: with_metadata(content, format_version="9"), "Upgrade evseg"),
        (lambda content: with_metadata(content, inputs='{"encoding": "os:Popen"}'), "never causes an import"),
        (with_a_changed_weight, "checksum"),
    ],
)
def test_a_bad_file_is_refused(run_folder, tmp_path, change, cause):
    (tmp_path / "bad.onnx").write_bytes(change((run_folder / "model.onnx").read_bytes()))
    with pytest.raises(InputError, match=rf"bad\.onnx.*{cause}"):
        Segmenter(tmp_path / "bad.onnx")


def test_an_exported_file_is_for_running_on_the_cpu(run_folder):
    with pytest.raises(InputError, match="runs on the CPU"):
        Segmenter(run_folder / "model.onnx", device="cuda")
    with pytest.raises(InputError, match="can only be run"):
        evseg.load_model(run_folder / "model.onnx")
    assert evseg.info(run_folder / "model.onnx")["classes"] == evseg.info(run_folder)["classes"]


@pytest.mark.parametrize("weights", sorted(BUNDLED.glob("*.safetensors")), ids=lambda path: path.stem)
def test_a_bundled_models_two_forms_agree(weights, tmp_path):
    assert exported_from(weights), "The weights have changed. Run `make bundled`."
    simulator = {"tabletop": {"duration": 0.3, "unknown": 0, "captures": 0}}.get(weights.stem)
    kind, options = ("tabletop", simulator) if simulator else ("motion", {"seconds": 0.3})
    scene = evseg.open_recording(
        next(evseg.simulate(kind, tmp_path, scenes=1, seed=99, **options).glob("*/*.h5"))
    )
    exported, plain = (
        load_network(model, "cpu") for model in (weights.with_suffix(".onnx"), evseg.load_model(weights))
    )
    assert replace(exported, open=None) == replace(plain, open=None)
    found = []
    for network in exported, plain:
        opened = network.open(scene.width, scene.height)
        state, futures = opened.start, []
        for window in scene.windows(plain.spec.inputs.window_us):
            logits, state = opened.submit(window, None, state)
            futures.append(logits)
        found.append(np.concatenate([future.result() for future in futures]))
    assert np.linalg.norm(found[0] - found[1]) < 0.1 * np.linalg.norm(found[1])
    best = [logits[:, : len(plain.spec.classes)].argmax(1) for logits in found]
    assert (best[0] == best[1]).mean() > 0.99
