"""The unit of speed: the time of one float32 2048×2048 `torch.matmul` on all cores."""

import subprocess
import sys
from collections.abc import Callable
from statistics import median
from timeit import repeat
from typing import TypeVar

Result = TypeVar("Result")
RUNS = 3


def yardstick() -> float:
    """In seconds. It runs in a process of its own, since a job would inherit this one's peak memory."""
    return float(subprocess.check_output([sys.executable, __file__]))


def median_run(job: Callable[[], Result], seconds: Callable[[Result], float]) -> tuple[Result, float]:
    """The middle of a few runs, and the yardstick around it. A shared host's speed changes by the minute."""
    runs, before = [], yardstick()
    for _ in range(RUNS):
        result, after = job(), yardstick()
        runs.append((result, (before + after) / 2))
        before = after
    return sorted(runs, key=lambda run: seconds(run[0]) / run[1])[RUNS // 2]


if __name__ == "__main__":
    import torch

    matrix = torch.randn(2048, 2048)
    print(median(repeat(lambda: matrix @ matrix, number=1, repeat=9)))
