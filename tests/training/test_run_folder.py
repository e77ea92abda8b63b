import json

import pytest
import torch
from folders import names
from small_models import small_model

from evseg import InputError
from evseg.core.runtime.manifest import MANIFEST
from evseg.training.recipe import Recipe
from evseg.training.run_folder import Progress, open_run


@pytest.fixture
def parts():
    model = small_model("kwyaf-lite", widths=(8, 8, 8, 8, 32))
    return model, torch.optim.AdamW(model.parameters())


def job(**keys):
    return json.dumps([keys, ["a", "b"], 8, 6000])


def interrupt_a_run(path, parts):
    with open_run(path, False, ()) as folder:
        folder.begin(*parts, Progress(job(steps=6), micro_batch=1, step=3), Recipe())
        with folder.open_log(4) as log:
            log.add_scalar("train/loss", 1.0, 4)


def test_a_run_of_the_first_release_resumes(tmp_path, parts):
    interrupt_a_run(tmp_path, parts)
    (tmp_path / MANIFEST).unlink()
    with open_run(tmp_path, False, ()) as folder:
        with pytest.raises(InputError, match="another recipe") as refusal:
            folder.resume(*parts, job(steps=6, seed=Recipe().seed + 1))
        assert "--overwrite" not in str(refusal.value)
        progress = folder.resume(*parts, job(steps=6, seed=Recipe().seed))
        folder.begin(*parts, progress, Recipe())
        folder.finish(parts[0], validated=False)
    assert progress.step == 3 and names(tmp_path) == ["model.safetensors", "recipe.toml", "tensorboard"]


def test_overwriting_clears_an_unfinished_runs_log_but_not_one_that_the_user_added(tmp_path, parts):
    interrupt_a_run(tmp_path, parts)
    (added := tmp_path / "tensorboard/events.out.tfevents.1.other").write_text("to compare with")
    with pytest.raises(InputError, match=added.name), open_run(tmp_path, True, ()):
        pass
    added.unlink()
    with open_run(tmp_path, True, ()) as folder:
        folder.begin(*parts, Progress(job(steps=1), micro_batch=1), Recipe())
    assert names(tmp_path) == ["recipe.toml", "resume.safetensors"]


def test_a_second_run_cannot_resume_a_live_one(tmp_path):
    with open_run(tmp_path, False, ()), pytest.raises(InputError, match="Another run"):
        open_run(tmp_path, False, ()).__enter__()
