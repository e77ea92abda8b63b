"""Keeping torch to one core for work that is many small steps."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def one_core() -> Iterator[None]:
    """On a busy machine each step that torch shares out waits for a core, and a model loads 10× slower."""
    cores = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(cores)
