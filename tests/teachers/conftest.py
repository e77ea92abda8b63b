from functools import cache

import pytest
from tiny_teachers import save_sam, save_teacher, write_square


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny "sam", "semantic", "panoptic" or "detector" model."""

    @cache
    def folder(kind):
        path = tmp_path_factory.mktemp(kind)
        return save_sam(path) if kind == "sam" else save_teacher(path, kind)

    return folder


@pytest.fixture
def square(tmp_path):
    return write_square(tmp_path / "square.h5")
