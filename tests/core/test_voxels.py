import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evseg import Events, InputError, voxelize

event = st.tuples(st.integers(0, 1000), st.integers(0, 4), st.integers(0, 2), st.integers(0, 1))


@given(st.lists(event, min_size=1, max_size=50).map(sorted), st.integers(1, 7), st.booleans())
def test_the_grid_is_the_triangle_kernel_written_out(rows, bins, edges_given):
    t, x, y, p = np.array(rows).T
    start, end = (0, 1000) if edges_given else (t[0], t[-1])
    expected = np.zeros((bins, 3, 5))
    for b in range(bins):
        weight = np.maximum(0, 1 - abs(b - (bins - 1) * (t - start) / max(end - start, 1)))
        np.add.at(expected[b], (y, x), (2 * p - 1) * weight)
    edges = (10**15, 10**15 + 1000) if edges_given else ()
    np.testing.assert_allclose(voxelize(Events(x, y, t + 10**15, p), 5, 3, bins, *edges), expected, atol=1e-5)


def test_an_event_outside_the_sensor_is_named():
    with pytest.raises(InputError, match="x=5, y=0"):
        voxelize(Events([5], [0], [0], [1]), 5, 3)
