import torch
from labelled_scenes import TINY, write_scene

from evseg.datasets.open import open_dataset
from evseg.training.preparation import initial_model
from evseg.training.recipe import load_recipe


def test_ids_that_no_label_has_are_not_predicted(tmp_path):
    dataset = open_dataset(write_scene(tmp_path / "one.h5", classes=(), box_id=7))
    for keys in (TINY | {"options.instances": True}, {"arch": "kwyaf"}, {"arch": "ess"}):
        model = initial_model(load_recipe(**keys), dataset).eval()
        with torch.no_grad():
            logits, _ = model.step(model.empty_inputs(1, 32, 32), model.initial_state(1, 32, 32))
        assert logits[:, :, :8].softmax(dim=2)[:, :, 1:7].max() < 1e-3
