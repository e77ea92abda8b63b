import cv2
import numpy as np
import pytest
from labelled_scenes import TINY, write_scene
from PIL import Image
from scipy.spatial.distance import pdist

import evseg
from evseg.core.errors import InputError
from evseg.core.palette import default_colours, recoloured


@pytest.mark.parametrize(("count", "least"), [(11, 30), (19, 20), (255, 1)])
def test_colours_are_far_apart_in_cielab(count, least):
    lab = cv2.cvtColor(np.float32([default_colours(count)]) / 255, cv2.COLOR_RGB2Lab)[0]
    assert pdist(lab).min() > least


def test_colours_are_chosen_by_class_name():
    classes, black = ("road", "Traffic-Sign", "car"), [(0, 0, 0)] * 3
    assert recoloured(classes, black, {"traffic_sign": "#ff8000", "car": "navy"}) == (
        (0, 0, 0),
        (255, 128, 0),
        (0, 0, 128),
    )
    for chosen, cause in [
        ({"rod": "red"}, "'road'"),
        ({"car": "reddish"}, "not a colour"),
        ({"car": (1, 2, 300)}, "not a colour"),
    ]:
        with pytest.raises(InputError, match=cause):
            recoloured(classes, black, chosen)


def test_chosen_colours_reach_the_model_its_masks_and_a_view(tmp_path, cli):
    scene, teal = write_scene(tmp_path / "a.h5"), (1, 130, 131)
    model = evseg.train(scene, tmp_path / "run", steps=1, **TINY, **{"colours.box": "#018283"}).model
    assert (
        cli(
            "segment", scene, "--model", model, "--colour", "field=red", "--no-video", "-o", tmp_path / "out"
        ).status
        == 0
    )
    assert Image.open(next(tmp_path.glob("out/masks/*.png"))).getpalette()[:6] == [255, 0, 0, *teal]
    assert (
        cli("view", scene, "--show", "labels", "--colour", "box=#018283", "-o", tmp_path / "a.png").status
        == 0
    )
    assert (np.array(Image.open(tmp_path / "a.png"))[..., :3] == teal).all(-1).sum() > 100
