import csv
import json

import numpy as np
import pytest
import torch
from labelled_data import EventDetector, write_recording
from small_models import small_model

from evseg import InputError, evaluate, info
from evseg.evaluation.comparison import Comparison, Entry
from evseg.evaluation.cost import count_flops
from evseg.models.checkpoint import save_model
from evseg.training.benchmark import benchmark
from evseg.training.recipe import load_recipe

QUICK = ("--steps", 1, "--set", "batch_size=1", "--device", "cpu")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("benchmark")
    write_recording(folder / "train/0.h5", classes=())
    for seed, light in enumerate(["low", "good"]):
        write_recording(folder / f"test/{seed}.h5", 1 + seed, (), conditions={"light": light})
    write_recording(folder / "unknown/0.h5", 3, ("table", "cup", "can", "box"), labels=(0, 1, 3))
    return folder


def test_models_are_trained_scored_and_tabled_though_one_fails(data, tmp_path, cli):
    needs_frames = ("fcn", "--set", "fcn:options.encoder=resnet10t")
    run = cli("benchmark", data, *needs_frames, "kwyaf-lite", *QUICK, "-o", tmp_path)
    models = json.loads((tmp_path / "results.json").read_text())["models"]

    assert run.status == 1
    assert "trained for 1 step, with 1 clip a step" in run.out
    assert "no frames" in models["fcn"]["failure"]
    for over in ("pixels", "events"):
        alone = evaluate(
            data, tmp_path / "kwyaf-lite/model.safetensors", split="unknown", over=over, device="cpu"
        )
        assert models["kwyaf-lite"]["scores"][over]["unknown"] == alone.to_dict()
        assert f"{100 * alone.matched_iou:.2f} |" in run.out
    assert "matched IoU of known objects, over events" in (tmp_path / "report.html").read_text("utf-8")


def test_a_repeated_call_adds_models_but_keeps_the_budget(data, tmp_path, cli):
    files = [str(tmp_path / f"{name}.safetensors") for name in "ab"]
    for file in files:
        save_model(small_model("kwyaf-lite"), file)
        comparison = benchmark(data, tmp_path / "out", [file], steps=1)

    assert list(comparison.models) == files
    assert "trained for" not in comparison.table()
    assert "other results" in cli("benchmark", data, files[0], "--steps", 2, "-o", tmp_path / "out").err


def test_a_repeated_call_scores_a_changed_file_again_but_keeps_a_trained_model(data, tmp_path):
    file, quick = str(tmp_path / "a.safetensors"), {"steps": 1, "batch_size": 1}
    for slices in (1, 2):
        save_model(model := small_model("kwyaf-lite", slices=slices), file)
        comparison = benchmark(data, tmp_path / "out", [file, "kwyaf-lite"], **quick)
    assert comparison.models[file].parameters == sum(weight.numel() for weight in model.parameters())
    with pytest.raises(InputError, match="other results than those of these settings"):
        benchmark(data, tmp_path / "out", ["kwyaf-lite"], **quick, **{"kwyaf-lite:seed": 5})


def test_known_objects_are_not_scored_after_training_on_all_of_them(data, tmp_path):
    comparison = benchmark(data, tmp_path, ["kwyaf-lite"], recipe="esd2", steps=1, batch_size=1)
    assert list(comparison.models["kwyaf-lite"].scores["events"]) == ["unknown"]
    assert evaluate(data, tmp_path / "kwyaf-lite/model.safetensors").split == "unknown"


def test_recipes_are_rows_and_seeds_give_a_mean_and_a_deviation(tmp_path, cli):
    for seed, split in enumerate(["train", "val"]):
        write_recording(tmp_path / f"data/{split}/a.h5", seed, ("road", "=car", "50%_pole"))
    (recipe := tmp_path / "tiny.toml").write_text(
        "steps = 1\nbatch_size = 2\noptions.widths = [4, 4, 4, 4, 32]"
    )
    out = tmp_path / "out"
    benchmark(tmp_path / "data", out, [recipe], device="cpu")
    first = (out / "tiny/model.safetensors").stat().st_mtime_ns
    assert cli("benchmark", tmp_path / "data", recipe, "--seeds", 2, "-o", out, "--device", "cpu").status == 0
    assert (out / "tiny/model.safetensors").stat().st_mtime_ns == first

    runs = [evaluate(tmp_path / "data", out / run, over="pixels") for run in ("tiny", "tiny-seed1")]
    mean, deviation = np.mean(scores := [run.miou for run in runs]), np.std(scores, ddof=1)
    assert deviation > 0 and f"{100 * mean:.2f} ± {100 * deviation:.2f}" in (out / "table.md").read_text(
        "utf-8"
    )
    row = next(csv.DictReader((out / "table.csv").read_text("utf-8").splitlines()))
    assert (row["split"], float(row["miou_std"])) == ("val", pytest.approx(deviation))
    assert float(row["iou_=car"]) == pytest.approx(np.mean([run.iou["=car"] for run in runs]))
    assert int(row["parameters"]) == info(out / "tiny")["parameters"]
    assert r"road & =car & 50\%\_pole \\" in (out / "table.tex").read_text("utf-8")
    assert load_recipe(out / "tiny/recipe.toml").validations == 0  # The scored split chose no checkpoint.


def test_the_tables_name_the_rows_that_read_frames_or_start_from_trained_weights():
    sheet = {"pixels": {"val": {"miou": 0.5, "classes": [], "trained_on": 0}}}
    rows = {
        "plain": Entry({"pretrained": None}, "1 step", reads=["events"], scores=sheet),
        "fused": Entry({}, "1 step", reads=["frames", "events"], scores=sheet),
        "seeing": Entry({"pretrained": None, "init": "run"}, "1 step", reads=["pictures"], scores=sheet),
    }
    comparison = Comparison("data", "", {"val": 1}, {"pretrained": "mit"}, ["val"], False, rows)
    for text in (comparison.table(), comparison.latex().replace("\n%", "")):
        assert "not events alone: fused." in text and "costs leave out: seeing." in text
        assert "the budget leaves out: fused, seeing." in text
    reads = [row["reads"] for row in csv.DictReader(comparison.csv().splitlines())]
    assert reads == ["events", "frames and events", "pictures"]


def test_flops_are_two_for_each_multiply_add_attention_included():
    class Small(EventDetector):
        def step(self, inputs, state):
            tokens = torch.conv2d(inputs.grid, torch.ones(8, 3, 3, 3), padding=1).flatten(2).mT[:, None]
            return torch.nn.functional.scaled_dot_product_attention(tokens, tokens, tokens), state

    assert count_flops(Small(), 5, 4) == 2 * (20 * 8 * 27 + 2 * 20 * 20 * 8)


def test_unknown_objects_are_compared_by_id_alone(data):
    result = evaluate(data, EventDetector(), split="unknown")
    assert (result.classes, len(result.matches)) == (("table", "cup", "can", "box"), 2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("cmx", "unit"), "Did you mean 'unet'"),
        (("dsec-smee",), "Did you mean 'dsec-sme'"),
        (("cmx", "--split", "train"), "no held-out split"),
        (("cmx", "--set", "cmx:steps=9"), "another budget"),
        (("cmx", "--set", "cmz:seed=9"), "Did you mean 'cmx'"),
        (("cmx", "--set", "cmx:sed=9"), "Did you mean 'seed'"),
    ],
)
def test_mistakes_are_refused_before_any_training(data, tmp_path, cli, arguments, cause):
    run = cli("benchmark", data, *arguments, "-o", tmp_path / "out")
    assert (run.status, cause in run.err, (tmp_path / "out").exists()) == (2, True, False)
