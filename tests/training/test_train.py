import errno
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from folders import names
from labelled_data import write_ddd17, write_dsec
from labelled_scenes import TINY, write_scene
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from evseg import InputError, evaluate, load_model, open_recording, train
from evseg.core.errors import InputWarning
from evseg.inference.backends.load import exported_from
from evseg.models.spec import InputSettings
from evseg.training.data.batches import BatchSource
from evseg.training.data.recordings import IndexedRecording
from evseg.training.data.targets import LABEL
from evseg.training.recipe import load_recipe
from evseg.training.trainer import Trainer, learning_rate

QUICK = {**TINY, "device": "cpu", "batch_size": 2, "validations": 0}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for seed, name in enumerate(["train/a", "train/b", "train/c", "val/d", "test/e"]):
        write_scene(folder / f"{name}.h5", seed, top=(2, 10, 18, 6, 14)[seed])
    return folder


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    keys = QUICK | {"steps": 50, "learning_rate": 1e-2, "validations": 2}
    return train(data, tmp_path_factory.mktemp("run"), **keys)


def fail_at(monkeypatch, step, failure):
    original = Trainer._step

    def failing(self, *arguments):
        if self._progress.step == step:
            failure(self)
        return original(self, *arguments)

    monkeypatch.setattr(Trainer, "_step", failing)


def interrupt(_):
    raise KeyboardInterrupt


def test_it_learns_and_keeps_the_best_model_of_the_validation_split(data, trained):
    assert evaluate(data, trained.model).miou > 0.8
    assert evaluate(data, trained.model, split="val").miou == pytest.approx(trained.validation_miou)


def test_a_short_run_predicts_as_it_did_in_training(data, tmp_path):
    assert evaluate(data, train(data, tmp_path, steps=15, learning_rate=2e-2, **QUICK).model).miou > 0.7


def test_a_finished_run_has_its_model_recipe_and_logs(trained):
    run = trained.model.parent
    assert set(names(run)) == {"model.safetensors", "model.onnx", "recipe.toml", "tensorboard"}
    assert exported_from(trained.model)
    assert load_recipe(run / "recipe.toml").options["slices"] == 2
    log = EventAccumulator(str(run / "tensorboard")).Reload()
    assert (len(log.Scalars("train/loss")), len(log.Images("train/sample"))) == (50, 2)


def test_a_source_supplies_the_clips(data, tmp_path):
    class Inverted(BatchSource):
        def clip(self, number):
            scene = IndexedRecording.of(open_recording(data / "train/a.h5"), InputSettings())
            clip = self.sampler.draw(scene, 0, np.random.default_rng(number))
            clip.points[..., LABEL] = np.where(
                clip.points[..., LABEL] == 255, 255, 1 - clip.points[..., LABEL]
            )
            return clip

    model = train(data, tmp_path, source=Inverted, steps=15, learning_rate=2e-2, **QUICK).model
    assert evaluate(data, model).accuracy < 0.3


def test_evaluate_knows_the_training_data_under_any_name(data, trained, tmp_path):
    shutil.copy(data / "train/b.h5", tmp_path / "renamed.h5")
    shutil.copy(data / "test/e.h5", tmp_path / "fresh.h5")
    with pytest.warns(InputWarning, match="own training data includes 1 of"):
        assert evaluate(tmp_path, trained.model).to_dict()["trained_on"] == 1
    assert evaluate(data, trained.model).to_dict()["trained_on"] == 0


@pytest.mark.filterwarnings("ignore:.*without naming them")
@pytest.mark.parametrize("labels", ["instances of events", "instance masks", "a class for each object"])
def test_objects_without_a_common_class_train_and_fine_tune_instance_models(labels, tmp_path, monkeypatch):
    classes = ("table", "can", "cup") if "class" in labels else ()
    scene = write_scene(
        tmp_path / "a.h5", masks="masks" in labels, labels="masks" not in labels, classes=classes, box_id=2
    )
    with h5py.File(scene, "r+") as file:
        for group in ("events", "masks"):
            if not classes and f"{group}/label" in file:
                file.move(f"{group}/label", f"{group}/instance")
    targets, on_device = [], BatchSource.on_device
    monkeypatch.setattr(BatchSource, "on_device", lambda *a: targets.append(a[1].points) or on_device(*a))
    first = train(scene, tmp_path / "first", recipe="tabletop", steps=1, **QUICK).model
    model = load_model(train(scene, tmp_path / "tuned", init=first, steps=1, **QUICK).model)
    assert model.instances and model.spec.classes == ("background", "object")
    _, y, _, label, instance = targets[-1][targets[-1][..., LABEL] != 255].T
    assert torch.equal(instance, 2 * label) and set(y[label == 1].tolist()) == set(range(4, 16))


def test_tasks_that_slurm_reserved_are_not_processes_of_the_run(data, tmp_path, monkeypatch):
    for name, value in {"NTASKS": "4", "JOB_NAME": "train", "PROCID": "0", "LOCALID": "0"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert train(data, tmp_path, steps=1, **QUICK).model.exists()


def test_reading_options_reach_the_reader(tmp_path):
    np.savez(tmp_path / "a.npz", x=[0, 1, 2], y=[0, 1, 2], t=[0, 1, 2], p=[0, 1, 0], label=[0, 1, 0])
    model = train(tmp_path / "a.npz", tmp_path / "run", size="64x48", time_unit="ms", steps=1, **QUICK).model
    assert load_model(model).spec.inputs.sensor == (64, 48)


def test_the_test_split_chooses_nothing(tmp_path):
    write_scene(tmp_path / "train/a.h5")
    write_scene(tmp_path / "test/b.h5")
    assert train(tmp_path, tmp_path / "run", steps=1, **QUICK | {"validations": 1}).validation_miou is None


@pytest.mark.parametrize(("arch", "optimiser"), [("kwyaf-lite", "muon"), ("segformer", "adamw")])
def test_an_interrupted_run_resumes_to_the_weights_of_an_unbroken_one(
    arch, optimiser, data, tmp_path, monkeypatch
):
    keys = QUICK | {
        "arch": arch,
        "optimiser": optimiser,
        "steps": 4,
        "micro_batch": 1,
        "checkpoint_seconds": 0,
    }
    keys |= {"options": {}} if arch == "segformer" else {}  # It has dropout.
    unbroken = load_file(train(data, tmp_path / "unbroken", **keys).model)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        fail_at(patch, 2, interrupt)
        train(data, tmp_path / "run", **keys)
    assert not (tmp_path / "run/model.safetensors").exists()
    with pytest.raises(InputError, match="another recipe"):
        train(data, tmp_path / "run", **keys | {"steps": 5})
    fail_at(monkeypatch, 0, interrupt)
    torch.testing.assert_close(
        load_file(train(data, tmp_path / "run", **keys).model), unbroken, rtol=0, atol=0
    )


def test_a_run_does_not_resume_from_a_flipped_bit(data, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        fail_at(patch, 0, interrupt)
        train(data, tmp_path, steps=1, **QUICK)
    state = bytearray((tmp_path / "resume.safetensors").read_bytes())
    state[-4] ^= 1
    (tmp_path / "resume.safetensors").write_bytes(state)
    with pytest.raises(InputError, match="checksum does not match"):
        train(data, tmp_path, steps=1, **QUICK)


def test_two_processes_end_where_accumulation_in_one_does(data, tmp_path):
    recipe = tmp_path / "recipe.toml"
    recipe.write_text(load_recipe(**TINY, steps=3, batch_size=4, micro_batch=1, validations=1).to_toml())
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    job = ["-m", "evseg", "train", data, "--recipe", recipe, "--device", "cpu", "-o", tmp_path / "two"]
    subprocess.run([*launcher, "--nproc-per-node=2", *job], check=True, timeout=300)
    two = dict(load_model(tmp_path / "two/model.safetensors").named_parameters())
    one = dict(
        load_model(train(data, tmp_path / "one", recipe=recipe, device="cpu").model).named_parameters()
    )
    differences = torch.cat([(one[name] - two[name]).abs().flatten() for name in one])
    assert differences.quantile(0.99) < 1e-5  # A step moves a weight by about 1e-3.


def test_divergence_stops_the_run_and_keeps_the_last_good_weights(data, tmp_path, monkeypatch):
    fail_at(monkeypatch, 2, lambda trainer: trainer._model.head.bias.data.fill_(torch.nan))
    with pytest.raises(InputError, match=r"NaN or infinite by step 3.*last\.safetensors"):
        train(data, tmp_path, steps=5, checkpoint_seconds=0, **QUICK)
    assert load_model(tmp_path / "last.safetensors").head.bias.isfinite().all()
    assert not (tmp_path / "model.safetensors").exists()


def test_a_full_disk_leaves_no_model(data, tmp_path, monkeypatch):
    def write_half(path, content):
        with path.open("wb") as file:
            file.write(content[: len(content) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    fail_at(monkeypatch, 0, lambda _: monkeypatch.setattr(Path, "write_bytes", write_half))
    with pytest.raises(OSError, match="No space"):
        train(data, tmp_path, steps=1, **QUICK)
    assert set(names(tmp_path)) == {"resume.safetensors", "recipe.toml", "tensorboard"}


@pytest.mark.parametrize(("targets", "holder"), [("masks", "mask"), ("events", "an event")])
def test_a_label_outside_the_classes_is_named_even_from_a_worker(targets, holder, tmp_path, monkeypatch):
    monkeypatch.setattr("evseg.training.data.labels._CHECKED_AT_START", 0)
    write_scene(tmp_path / "data/a.h5")
    write_scene(tmp_path / "data/b.h5", box_id=7)
    with pytest.raises(InputError, match=rf"^\S+b\.h5: {holder}.* label 7, but there are 2 classes"):
        train(tmp_path / "data", tmp_path / "run", epochs=1, targets=targets, workers=1, **QUICK)


@pytest.mark.parametrize(
    ("name", "where", "value", "message"),
    [
        ("events/label", 5, 9, "an event has the label 9"),
        ("masks/label", (3, 0, 0), 0.5, "mask 3 has the label 0.5"),
        ("masks/label", (3, 0, 0), float("nan"), "mask 3 has the label nan"),
        ("masks/label", ..., 255, "no label but 255"),
    ],
)
def test_bad_labels_are_found_before_training(name, where, value, message, tmp_path):
    with h5py.File(scene := write_scene(tmp_path / "one.h5", labels=name == "events/label"), "r+") as file:
        file[name] = file.pop(name)[:].astype(">f2")
        file[name][where] = value
    with pytest.raises(InputError, match=message):
        train(scene, tmp_path / "run", steps=1, **QUICK)
    assert not (tmp_path / "run").exists()


def test_a_validation_split_without_labels_is_found_before_training(tmp_path):
    write_scene(tmp_path / "train/a.h5")
    write_scene(tmp_path / "val/b.h5", masks=False, labels=False)
    with pytest.raises(InputError, match=r"b\.h5 has no labels"):
        train(tmp_path, tmp_path / "run", **QUICK | {"validations": 1})
    assert not (tmp_path / "run").exists()


def test_a_batch_too_small_for_its_statistics_is_named(data, tmp_path):
    with pytest.raises(InputError, match="batch statistics"):
        train(data, tmp_path, targets="masks", crop=(16, 16), **QUICK | {"batch_size": 1})


def test_fine_tuning_to_new_classes_leaves_frozen_parts_alone(trained, tmp_path):
    scene = write_scene(tmp_path / "new.h5", classes=("field", "ball", "box"), box_id=2)
    with pytest.warns(InputWarning, match="the class ball"):
        result = train(scene, tmp_path / "run", init=trained.model, freeze=["encoder"], steps=2, device="cpu")
    before, after = load_model(trained.model), load_model(result.model)
    assert after.spec.classes == ("field", "ball", "box") and after.options == before.options
    torch.testing.assert_close(after.encoder.state_dict(), before.encoder.state_dict(), rtol=0, atol=0)
    assert not torch.equal(after.recall.weight, before.recall.weight)


def test_the_rate_warms_up_then_decays_polynomially():
    recipe = load_recipe(learning_rate=2, warmup=0.1, poly_power=2)
    assert [learning_rate(recipe, *step) for step in ((0, 0.05), (0.5, 0.55))] == pytest.approx([1, 0.5])


def test_a_budget_in_minutes_ends_by_the_clock(data, tmp_path, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("evseg.training.trainer.monotonic", lambda: clock[0])
    for step, seconds in enumerate([20.0, 40.0, 61.0]):
        fail_at(monkeypatch, step, lambda _, seconds=seconds: clock.insert(0, seconds))
    train(data, tmp_path, minutes=1, learning_rate=1, poly_power=1, **QUICK)
    rates = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("train/learning_rate")
    assert [rate.value for rate in rates] == [0, 0, 0.5]  # The slow first step leaves the warm-up whole.


@pytest.mark.parametrize("arch", ["kwyaf", "kwyaf-lite"])
def test_the_command_trains_on_one_recording_and_keeps_its_result(arch, cli, tmp_path):
    scene = write_scene(tmp_path / "one.h5", masks=False, classes=())
    command = "train", scene, "--arch", arch, "--steps", 1, "--set", "batch_size=2", "-o", tmp_path / "run"
    assert cli(*command).status == 0
    assert load_model(tmp_path / "run/model.safetensors").spec.classes == ("0", "1")
    again = cli(*command)
    assert again.status == 2 and "--overwrite" in again.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "stpes=3"], "Did you mean 'steps'"),
        (["--set", "options.slice=3"], "Did you mean 'slices'"),
        (["--set", "targets=masks"], "has no masks"),
        (["--set", "class_weights=1,2,3"], "2 classes"),
        (["--set", "clip_segments=2"], "at least 4"),
        (["--set", "options.widths=a,b"], "a whole number"),
        (["--set", "train_on=val"], "none of the splits"),
        (["--freeze", "encodr"], "Did you mean 'encoder'"),
        (["--arch", "unet"], "has no frames"),
        (["--init", "absent.safetensors"], "absent.safetensors"),
    ],
)
def test_bad_input_gives_one_message_and_writes_nothing(arguments, message, cli, tmp_path):
    result = cli("train", write_scene(tmp_path / "one.h5", masks=False), "-o", tmp_path / "run", *arguments)
    assert result.status == 2 and message in result.err
    assert not (tmp_path / "run").exists()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("instances", [False, True])
def test_cuda_graphs_train_as_eager_passes_do(instances, data, tmp_path, monkeypatch):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    keys = QUICK | {"device": "cuda", "steps": 8, "batch_size": 4, "micro_batch": 2, "workers": 1}
    keys |= {"options.instances": instances}
    graphed, eager = (train(data, tmp_path / str(on), cuda_graphs=on, **keys) for on in (True, False))
    assert len(replays) == 14
    assert graphed.loss == pytest.approx(eager.loss, rel=0.02)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_training_learns_across_a_validation_and_a_resume(data, tmp_path, monkeypatch):
    keys = {"options": TINY["options"], "steps": 80, "learning_rate": 1e-2, "validations": 2, "workers": 1}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        fail_at(patch, 4, interrupt)
        train(data, tmp_path, checkpoint_seconds=0, **keys)
    assert evaluate(data, train(data, tmp_path, **keys).model).miou > 0.8


@pytest.mark.filterwarnings("ignore:.* of the standard split")
@pytest.mark.parametrize(("recipe", "view"), [("dsec", (True, 440, 11)), ("ddd17-count", (False, 200, 6))])
def test_the_papers_recipes_train_on_a_download_smaller_than_a_batch(recipe, view, tmp_path):
    if recipe == "dsec":
        write_dsec(tmp_path / "data", "train", "zurich_city_00_a", labels=7)
    else:
        write_ddd17(tmp_path / "data/dir0")
    result = train(
        tmp_path / "data", tmp_path / "run", recipe=recipe, epochs=1, crop=(32, 32), micro_batch=16
    )
    spec = load_model(result.model).spec
    assert (spec.inputs.rectify, spec.inputs.crop_height, len(spec.classes)) == view
    assert (spec.arch, result.steps, result.recipe.batch_size) == ("kwyaf", 1, 32)


def test_a_run_never_replaces_the_model_that_it_starts_from(data, trained):
    for init in (trained.model, trained.model.parent):
        with pytest.raises(InputError, match="is an input of this run"):
            train(data, trained.model.parent, init=init, overwrite=True)
    assert trained.model.exists()


def test_masks_on_another_clock_are_refused(tmp_path):
    with h5py.File(scene := write_scene(tmp_path / "one.h5"), "r+") as file:
        file["t_offset"][()] = 10**9
    with pytest.raises(InputError, match="one clock"):
        train(scene, tmp_path / "run", **QUICK)
