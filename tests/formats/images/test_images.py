from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from evseg import InputError
from evseg.formats.images.files import read_ids, write_ids, write_mask
from evseg.formats.images.numbered import image_files


def test_pillow_reads_a_mask_as_ids_and_as_colours(tmp_path):
    mask = np.random.default_rng(0).choice(np.array([0, 1, 255], np.uint8), (7, 13))
    write_mask(tmp_path / "a.png", mask, [(0, 0, 0), (9, 8, 7)])
    np.testing.assert_array_equal(read_ids(tmp_path / "a.png"), mask)
    with Image.open(tmp_path / "a.png") as image:
        assert (np.array(image.convert("RGB"))[mask == 1] == (9, 8, 7)).all()


def test_pillow_reads_ids_of_16_bits(tmp_path):
    ids = np.random.default_rng(0).integers(1 << 16, size=(13, 7), dtype=np.uint16).T
    write_ids(tmp_path / "a.png", ids)
    np.testing.assert_array_equal(read_ids(tmp_path / "a.png"), ids)


def test_colours_are_not_ids(tmp_path):
    Image.new("RGB", (3, 2), (4, 4, 4)).save(tmp_path / "grey.png")
    Image.new("RGB", (3, 2), (4, 5, 6)).save(tmp_path / "colour.png")
    assert read_ids(tmp_path / "grey.png").tolist() == [[4] * 3] * 2
    with pytest.raises(InputError, match="colours, not ids"):
        read_ids(tmp_path / "colour.png")


def test_images_are_in_natural_order():
    names = ["a1.25.png", "A1.5.PNG", "a9.jpg", "a10.png", "b2.png"]
    files = [Path(name) for name in (*reversed(names), ".hidden.png", "notes.txt")]
    assert [file.name for file in image_files(files)] == names
