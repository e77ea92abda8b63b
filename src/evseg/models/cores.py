"""Keeping torch to one core for work that is many small steps."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock

import torch

THREAD_SETTING = RLock()
"""Held while torch's thread count is changed, because new threads inherit whichever was set last."""


@contextmanager
def one_core() -> Iterator[None]:
    """On a busy machine each step that torch shares out waits for a core, and a model loads 10× slower."""
    with THREAD_SETTING:
        cores = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(cores)
