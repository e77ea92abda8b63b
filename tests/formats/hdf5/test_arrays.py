import h5py
import numpy as np
import pytest

from evseg.formats.hdf5.arrays import Hdf5Array


@pytest.mark.parametrize("dtype", ["u1", "<u2", ">i4", "<f8"])
@pytest.mark.parametrize("written", [0, 25, 47])
@pytest.mark.parametrize("chunk", [1, 2, 10])
def test_slices_equal_hdf5s_own_however_much_was_written(tmp_path, dtype, written, chunk):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        filters = {"shuffle": True, "compression": "gzip"}
        dataset = file.create_dataset("a", (47,), dtype, chunks=(chunk,), fillvalue=7, **filters)
        dataset[:written] = 5 * np.arange(written)
        array, expected = Hdf5Array.of(dataset), dataset[()]
    for rows in (slice(None), slice(3, 3), slice(9, 4), slice(9, 21), slice(40, 99), -1):
        np.testing.assert_array_equal(array[rows], expected[rows], strict=True)
