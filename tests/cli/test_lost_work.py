"""Every verb's --overwrite, as a user meets it. tests/core/runtime/test_output.py has the finer cases."""

import shutil

import pytest
from folders import contents
from labelled_data import write_dsec
from labelled_scenes import write_scene
from small_capture import write_capture
from small_models import small_model

from evseg.core.runtime.manifest import MANIFEST
from evseg.models.checkpoint import save_model

pytestmark = pytest.mark.filterwarnings("ignore::evseg.core.errors.InputWarning")
SIMULATE = "simulate motion --scenes 1 --seconds 0.1 --width 32 --height 32 -o"
LABEL = "label C --method icp -o"
TRAIN = "train e.h5 --steps 1 --set batch_size=1 --set options.widths=8,8,8,8,32 --set validations=0 -o"


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_capture(tmp_path / "C")
    write_scene(tmp_path / "e.h5", classes=("class 0", "class 1"))
    save_model(small_model("kwyaf-lite", classes=2, widths=(8, 8, 8, 8, 32)), tmp_path / "m.safetensors")
    return lambda command: cli(*command.split())


@pytest.fixture
def refuse(run, tmp_path):
    def refuse(command, cause):
        before = contents(tmp_path)
        for flag in ("", " --overwrite"):
            result = run(command + flag)
            assert result.status == 2 and cause in result.err and "--overwrite" not in result.err
            assert contents(tmp_path) == before

    return refuse


def test_segment_keeps_a_captures_masks_and_timestamps(refuse):
    refuse("segment C/events/cam1.h5 --model m.safetensors -o C", "move away masks, timestamps.txt")


def test_convert_keeps_a_captures_events(run, refuse):
    assert run(f"{LABEL} labelled").status == 0
    refuse("convert C C --esd labelled", "events")


def test_convert_keeps_the_events_of_the_sequence_that_it_reads(run, refuse, tmp_path):
    write_dsec(tmp_path, "train", "zurich_city_00_a", labels=1)
    (tmp_path / (events := "zurich_city_00_a/events/left/events.h5")).rename("first.h5")
    assert run(f"convert first.h5 {events} --size 640x480").status == 0
    refuse(f"convert zurich_city_00_a {events}", "is an input")


def test_evaluate_keeps_the_recording(refuse, tmp_path):
    refuse("evaluate e.h5 --model m.safetensors -o e.h5", "e.h5")
    (tmp_path / "e.html").hardlink_to(tmp_path / "e.h5")
    refuse("evaluate e.h5 --model m.safetensors -o e.html", "is an input")


def test_simulate_keeps_the_users_recordings(refuse, tmp_path):
    for split in ("train", "test"):
        write_scene(tmp_path / "own" / split / "000000.h5")
    refuse(f"{SIMULATE} own", "move away train, test")


@pytest.mark.parametrize("labelled_before", [False, True])
def test_label_keeps_originals_that_the_capture_links_to(run, refuse, tmp_path, labelled_before):
    if labelled_before:
        assert run(f"{LABEL} originals").status == 0
    else:
        shutil.copytree(tmp_path / "C/events", tmp_path / "originals")
    (tmp_path / "C/events/cam1.h5").unlink()
    (tmp_path / "C/events/cam1.h5").symlink_to("../../originals/cam1.h5")
    refuse(f"{LABEL} originals", "is an input")


def test_train_keeps_the_model_and_the_recipe_that_it_starts_from(run, refuse):
    assert run(f"{TRAIN} run").status == 0
    refuse(f"{TRAIN} run --init run", "is an input")
    refuse(f"{TRAIN} run --recipe run/recipe.toml", "is an input")


def test_a_folder_run_keeps_a_result_that_one_of_its_recordings_links_to(run, tmp_path):
    write_scene(tmp_path / "in/a.h5")
    command = "segment in --model m.safetensors --no-video -o out"
    assert run(f"{command} --events").status == 0
    (tmp_path / "in/b.h5").symlink_to("../out/a/events.h5")
    result = run(f"{command} --overwrite")
    assert result.status == 2 and "is an input" in result.err and (tmp_path / "in/b.h5").exists()


@pytest.mark.parametrize(
    ("command", "file"),
    [
        *((f"convert e.h5 out/a.{suffix}", f"a.{suffix}") for suffix in ("h5", "csv", "raw", "npz")),
        *((f"view e.h5 -o out/a.{suffix}", f"a.{suffix}") for suffix in ("mp4", "png")),
        ("evaluate e.h5 --model m.safetensors -o out/a.html", "a.html"),
        ("segment e.h5 --model m.safetensors -o out", "masks/000001.png"),
        (f"{SIMULATE} out", "train/000000.h5"),
        (f"{LABEL} out", "cam1.h5"),
        (f"{TRAIN} out", "recipe.toml"),
    ],
)
def test_a_verb_replaces_its_own_output_until_the_user_changes_it(run, refuse, tmp_path, command, file):
    assert run(command).status == 0
    again = run(command)
    assert again.status == 2 and "--overwrite" in again.err
    assert run(f"{command} --overwrite").status == 0
    assert [path.name for path in (tmp_path / "out").rglob(".*")] == [MANIFEST]
    with (tmp_path / "out" / file).open("ab") as changed:
        changed.write(b"\n")
    refuse(command, "has changed")
