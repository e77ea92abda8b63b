import cv2
import numpy as np
import pytest
from scipy.spatial.distance import pdist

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
