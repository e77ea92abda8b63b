import pytest

from evseg import InputError
from evseg.core.runtime.output import new_file, new_folder

PRODUCTS = ("masks", "extra.h5", "summary.json")


def names(folder):
    return sorted(entry.name for entry in folder.iterdir())


def test_an_interrupted_job_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), new_file(tmp_path / "a.h5") as staged:
        staged.write_text("half")
        raise KeyboardInterrupt
    with pytest.raises(KeyboardInterrupt), new_folder(tmp_path / "out", PRODUCTS) as staged:
        (staged / "summary.json").write_text("half")
        raise KeyboardInterrupt
    assert names(tmp_path) == []


def test_earlier_work_is_kept_unless_asked(tmp_path):
    (tmp_path / "summary.json").write_text("old")
    for output in (new_file(tmp_path / "summary.json"), new_folder(tmp_path, PRODUCTS)):
        with pytest.raises(InputError, match="--overwrite"), output:
            pass
    assert (tmp_path / "summary.json").read_text() == "old"


def test_overwriting_replaces_all_old_products_and_nothing_else(tmp_path):
    for name in ("summary.json", "extra.h5", "thesis.tex"):
        (tmp_path / name).write_text("old")
    with new_folder(tmp_path, PRODUCTS, overwrite=True) as staged:
        (staged / "summary.json").write_text("new")
    assert names(tmp_path) == ["summary.json", "thesis.tex"]
    assert (tmp_path / "summary.json").read_text() == "new"
