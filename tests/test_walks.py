"""The manual's three walks, run from their own pages in an empty folder.

Downloads are stood in for by folders of the same names, and `cut` adds flags that shorten the long commands.
"""

import csv
import json
import re
import shlex
from pathlib import Path

import pytest

import evseg
from evseg.core.runtime.extras import EXTRAS

WALKS = Path(__file__).parents[1] / "docs/start"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def walk(cli):
    def run(page, cut=None):
        """Returns what each verb last printed. Of two values for one flag, the later counts."""
        text, printed = (WALKS / page).read_text("utf-8"), {}
        for language, block in re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
            if language == "python":
                exec(compile(block, page, "exec"), {})
                continue
            for line in block.splitlines():
                if extra := re.fullmatch(r"pip install 'evseg\[(\w+)]'", line):
                    assert extra[1] in EXTRAS
                    continue
                program, verb, *words = shlex.split(line, comments=True)
                assert program == "evseg"
                done = cli(verb, *words, *(cut or {}).get(verb, "").split())
                assert done.status == 0, f"{line}\n{done.err}"
                printed[verb] = done.out
        # A walk's tables name the files that the reader should now find.
        for folder, rows in re.findall(r"^\| In `(.*)` \|.*\n((?:\|.*\n)+)", text, re.MULTILINE):
            for name in re.findall("`(.*?)`", "".join(row.split("|")[1] for row in rows.splitlines())):
                assert Path(folder, name).exists()
        return printed

    return run


def read_rows(path):
    return list(csv.DictReader(Path(path).read_text("utf-8").splitlines()))


def test_find_moving_things(walk):
    """Nothing is stood in for. `make test-plain` also runs this, on a wheel without torch."""
    printed = walk("moving-things.md")

    objects = read_rows("demo/objects.csv")
    assert len({row["window"] for row in objects}) > 30  # Of the scene's 40.
    assert read_rows("mine/objects.csv") == objects
    assert "objects" in json.loads(printed["live"].splitlines()[-1])


def test_name_things(walk):
    from tiny_teachers import save_sam, save_teacher

    save_teacher("facebook/detr-resnet-50", "detector")  # It sees one car in any picture.
    save_sam("facebook/sam2.1-hiera-tiny")
    walk("name-things.md", cut={"simulate": "--width 96 --height 64 --workers 1", "train": "--steps 2"})

    classes = ["background", "person", "vehicle"]
    assert list(evseg.open_dataset("labelled").classes) == classes
    assert json.loads(Path("named/000000/summary.json").read_bytes())["classes"] == classes
    assert Path("labelled/report.html").exists() and Path("run/model.onnx").exists()


@pytest.mark.filterwarnings("ignore:.* of the standard split")
def test_reproduce_a_paper(walk):
    import torch
    from labelled_data import write_dsec
    from transformers import SegformerConfig, SegformerForImageClassification

    torch.manual_seed(0)
    encoder = SegformerForImageClassification(SegformerConfig())
    for weight in encoder.state_dict().values():  # With a new network's zero biases, gradients overflow.
        weight += 0.05 * torch.randn_like(weight)
    encoder.save_pretrained("nvidia/mit-b0")
    write_dsec(Path("DSEC"), "train", "zurich_city_00_a", labels=8)
    write_dsec(Path("DSEC"), "test", "zurich_city_13_a", labels=7)
    # A model that is taken to have learnt a small sensor sees DSEC binned, in a sixteenth of the time.
    shortest = "--steps 1 --seeds 1 --set batch_size=1 --set crop=64,64 --set sensor=160,120"
    walk("reproduce-a-paper.md", cut={"simulate": "--scenes 2 --workers 1", "benchmark": shortest})

    for table in ("rehearsal/table.csv", "table3/table.csv"):
        assert {row["model"] for row in read_rows(table)} == {"dsec-segformer", "dsec-sme", "dsec"}
    assert "sidewalk" in Path("table3/table.md").read_text("utf-8")
