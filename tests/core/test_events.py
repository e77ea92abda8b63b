import numpy as np
import pytest

from evseg import Events, InputError


@pytest.mark.parametrize("polarity", [[0, 1], [-1, 1], [False, True], [-1.0, 1.0], np.uint8([0, 1])])
def test_every_spelling_of_polarity_means_the_same(polarity):
    assert Events([1, 2], [3, 4], [5, 6], polarity).p.tolist() == [0, 1]


@pytest.mark.parametrize("polarity", [[0, 2], [1, -2], [0.5, 1], np.uint8([1, 3]), np.uint8([1, 255])])
def test_any_other_polarity_is_refused(polarity):
    with pytest.raises(InputError, match="column p holds"):
        Events([1, 2], [3, 4], [5, 6], polarity)


@pytest.mark.parametrize("column, values", [("x", [-1]), ("y", [70_000]), ("t", [0.25]), ("t", [np.nan])])
def test_a_value_that_would_change_is_refused(column, values):
    with pytest.raises(InputError, match=f"column {column}"):
        Events(**{"x": [0], "y": [0], "t": [0], "p": [0], column: values})


def test_columns_must_be_equally_long():
    with pytest.raises(InputError, match="equally long"):
        Events([0, 1], [0], [0, 1], [0, 1])


def test_slicing_and_joining_keep_the_optional_columns():
    events = Events([0, 1, 2], [0, 0, 0], [10, 20, 30], [1, 0, 1], label=[7, 8, 9])
    joined = Events.concatenate([Events.empty(), events.between(None, 20), events.between(30, None)])
    assert joined.label.tolist() == [7, 9]
