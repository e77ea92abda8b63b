import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from folders import contents, names

from evseg import InputError
from evseg.core.runtime.manifest import MANIFEST
from evseg.core.runtime.output import claim_folder, new_file, new_folder

PRODUCTS = ("masks", "extra.h5", "summary.json")


def write_file(path, text="old", overwrite=False, verb="convert", inputs=()):
    with new_file(path, overwrite, verb=verb, inputs=inputs) as staged:
        staged.write_text(text)
    return path


def write_folder(path, text="old", overwrite=False, verb="segment", inputs=(), masks=2):
    with new_folder(path, PRODUCTS, overwrite, verb=verb, inputs=inputs) as staged:
        (staged / "masks").mkdir()
        for name in (*(f"masks/{number}.png" for number in range(masks)), "summary.json"):
            (staged / name).write_text(text)
    return path


def assert_refused(root, write, path, cause, **options):
    """With the flag or without, and without advice to pass it."""
    before = contents(root)
    for overwrite in (False, True):
        with pytest.raises(InputError, match=cause) as refusal:
            write(path, "new", overwrite, **options)
        assert "--overwrite" not in str(refusal.value) and contents(root) == before


def test_an_interrupted_job_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), new_file(tmp_path / "a/b.h5", False, verb="v", inputs=()) as file:
        file.write_text("half")
        raise KeyboardInterrupt
    output = new_folder(tmp_path / "a/out", PRODUCTS, False, verb="v", inputs=())
    with pytest.raises(KeyboardInterrupt), output as staged:
        (staged / "summary.json").write_text("half")
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["a.csv", "run [1]*.mp4", "é \n.png", "x" * 250 + ".npz"])
def test_a_file_is_replaced_only_when_asked(tmp_path, name):
    path = write_file(tmp_path / name)
    with pytest.raises(InputError, match="--overwrite"):
        write_file(path, "new")
    assert path.read_text() == "old" and write_file(path, "new", True).read_text() == "new"
    assert {entry.name for entry in tmp_path.iterdir()} == {name, MANIFEST}
    assert len((tmp_path / MANIFEST).read_text().splitlines()) == 1


def test_overwriting_replaces_all_old_products_and_nothing_else(tmp_path):
    write_folder(tmp_path, masks=3)
    (tmp_path / "thesis.tex").write_text("mine")
    (tmp_path / "masks/.DS_Store").write_text("Finder was here")
    (tmp_path / "masks/1.png").unlink()
    write_folder(tmp_path, "new", True, masks=1)
    assert names(tmp_path) == ["masks", "summary.json", "thesis.tex"]
    assert contents(tmp_path / "masks") == {"0.png": b"new"}


def edit_and_keep_size_and_date(path):
    status = path.stat()
    path.write_text("odd")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def turn_into_a_link(path):
    path.symlink_to(path.rename(path.parent.parent / "elsewhere"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda out: (out / "masks/mine.png").write_text("mine"), r"mine\.png .* no record"),
        (lambda out: (out / "masks/.notes").write_text("mine"), r"\.notes .* no record"),
        (lambda out: (out / "extra.h5").write_text("mine"), r"extra\.h5 .* no record"),
        (lambda out: (out / "extra.h5").symlink_to("gone"), r"extra\.h5 .* no record"),
        (lambda out: edit_and_keep_size_and_date(out / "masks/1.png"), r"1\.png .* has changed"),
        (lambda out: turn_into_a_link(out / "summary.json"), "has changed"),
        (lambda out: turn_into_a_link(out / "masks"), "no record"),
        (lambda out: (out / MANIFEST).unlink(), "move away masks, summary.json"),
        (lambda out: (out / MANIFEST).write_bytes(b"\xff[3"), "no record"),
    ],
)
def test_what_the_user_added_or_changed_is_never_replaced(tmp_path, change, cause):
    change(out := write_folder(tmp_path / "out"))
    assert_refused(tmp_path, write_folder, out, cause)


def test_another_verbs_output_is_never_replaced(tmp_path):
    assert_refused(tmp_path, write_file, write_file(tmp_path / "a.h5"), "`evseg convert`", verb="label")


def test_an_edit_made_during_the_run_is_kept(tmp_path):
    path = write_file(tmp_path / "a.csv")
    with pytest.raises(InputError, match="changed"), new_file(path, True, verb="convert", inputs=()) as file:
        file.write_text("new")
        path.write_text("mine")
    assert path.read_text() == "mine"


def test_a_moved_or_copied_folder_is_still_recognised(tmp_path):
    moved = write_folder(tmp_path / "out").rename(tmp_path / "moved")
    copied = shutil.copytree(moved, tmp_path / "copied", copy_function=shutil.copyfile)
    for folder in (moved, copied):
        assert (write_folder(folder, "new", True) / "masks/0.png").read_text() == "new"


@pytest.mark.parametrize("route", ["itself", "dots", "symbolic", "hard", "in a folder", "linked folder"])
def test_an_input_is_never_replaced_however_it_is_reached(tmp_path, route):
    out, data = write_folder(tmp_path / "out"), tmp_path / "data"
    (data / "deep").mkdir(parents=True)
    (data / "deep/loop").symlink_to(data)
    mask, link = out / "masks/1.png", data / "deep/link"
    if route == "hard":
        link.hardlink_to(mask)
    elif route not in ("itself", "dots"):
        link.symlink_to(out if route == "linked folder" else mask)
    given = {"itself": mask, "dots": data / "../out/masks", "symbolic": link}.get(route, data)
    assert_refused(tmp_path, write_folder, out, "is an input", inputs=[None, str(given)])


@pytest.mark.parametrize("linked", [False, True])
def test_output_that_lies_in_an_input_folder_is_not_input(tmp_path, linked):
    (data := tmp_path / "data").mkdir()
    if linked:
        (data / "out").symlink_to(write_folder(tmp_path / "big disk"))
    else:
        write_folder(data / "out")
    assert (write_folder(data / "out", "new", True, inputs=[data]) / "summary.json").read_text() == "new"


def test_a_move_that_fails_brings_the_earlier_output_back(tmp_path, monkeypatch):
    def replace(source, target, replace=Path.replace):
        if source.parent.name == "new" and source.name == "summary.json":
            raise PermissionError("Windows has it open in another program")
        return replace(source, target)

    write_folder(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(PermissionError):
        patch.setattr(Path, "replace", replace)
        write_folder(tmp_path, "new", True)
    assert (tmp_path / "summary.json").read_text() == (tmp_path / "masks/0.png").read_text() == "old"
    write_folder(tmp_path, "new", True)


def test_runs_with_different_outputs_share_a_folder(tmp_path):
    paths = [tmp_path / f"{number}.h5" for number in range(8)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_file, paths))
    assert all(write_file(path, "new", True).read_text() == "new" for path in paths)


def test_a_second_run_fails_while_the_first_lives_and_clears_up_after_its_death(tmp_path):
    program = """
import pathlib, sys
from evseg.core.runtime.output import new_file
with new_file(pathlib.Path(sys.argv[1]), False, verb="convert", inputs=()) as staged:
    staged.write_text("half")
    print(flush=True)
    input()
"""
    path, pipes = tmp_path / "a.h5", {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, path], **pipes) as first:
        first.stdout.readline()
        assert_refused(tmp_path, write_file, path, "Another run is writing")
        write_file(tmp_path / "b.h5")
        assert b"half" in contents(tmp_path).values()
        first.kill()
    write_file(tmp_path / "c.h5")
    assert {entry.name for entry in tmp_path.iterdir()} == {"b.h5", "c.h5", MANIFEST}


def test_a_job_resumes_from_unlisted_state_but_not_over_a_changed_file(tmp_path):
    state, extra = tmp_path / "summary.json", tmp_path / "extra.h5"
    state.write_text("by the first release")
    extra.write_text("by the first release")
    with claim_folder(tmp_path, PRODUCTS, verb="train", inputs=()) as output:
        assert "--overwrite" not in str(output.refusal("Another job."))
        output.resume(state, extra)
        assert "--overwrite" in str(output.refusal("Another job."))
        extra.write_text("mine")
        with pytest.raises(InputError, match="has changed"):
            output.resume(state, extra)
