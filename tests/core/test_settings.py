from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

import numpy as np
import pytest

from evseg.core.errors import InputError
from evseg.core.settings import from_mapping, plain


class Norm(Enum):
    BATCH = "batch"


@dataclass
class Stage:
    depth: int = 1


@dataclass
class Options:
    widths: list[int] = field(default_factory=list)
    heads: int | str = "auto"
    pair: tuple[int, str] = (1, "a")
    rates: dict[int, float] | None = None
    norm: Norm = Norm.BATCH
    file: Path | None = None
    stage: Stage = field(default_factory=Stage)


@pytest.mark.parametrize("heads", [4, "4"])
def test_ordinary_types_survive_being_stored(heads):
    options = Options([1, 2], heads, (2, "b"), {1: 0.5}, Norm.BATCH, Path("a/b"), Stage(3))
    assert from_mapping(Options, plain(options), "option") == options


def test_a_numpy_number_is_a_list_of_one():
    assert from_mapping(Options, {"widths": np.int64(3)}, "option").widths == [3]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"heads": 1.5}, "heads is 1.5, but takes a whole number or text"),
        ({"widths": [1, "a"]}, "a list, each item a whole number"),
        ({"norm": "layer"}, "norm is 'layer'"),
        ({"stage": {"dept": 2}}, "Did you mean 'depth'"),
    ],
)
def test_faults_are_named(values, message):
    with pytest.raises(InputError, match=message):
        from_mapping(Options, values, "option")
