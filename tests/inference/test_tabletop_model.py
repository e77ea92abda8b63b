import numpy as np

import evseg
from evseg.models.spec import find_model


def test_the_bundled_model_separates_objects_that_it_never_saw(tmp_path):
    conditions = {"objects": 6, "speed": 0.3, "trajectory": "general", "light": "normal", "height": 0.82}
    evseg.simulate("tabletop", tmp_path, scenes=0, unknown=1, captures=0, duration=0.4, **conditions)
    scores = evseg.evaluate(tmp_path, "tabletop", split="unknown")
    assert scores.matched_iou > 0.65
    assert scores.foreground_iou > 0.8
    assert find_model("tabletop").stat().st_size < 15e6


def test_a_camera_at_rest_shows_no_objects():
    rng, count = np.random.default_rng(0), 7000
    x, y, t, p = (rng.integers(limit, size=count) for limit in (346, 260, 260_000, 2))
    results = evseg.Segmenter("tabletop", size=(346, 260)).push(evseg.Events(x, y, np.sort(t), p))
    assert [result.objects for result in results] == [[]] * 5
    assert not any(result.mask.any() for result in results)
