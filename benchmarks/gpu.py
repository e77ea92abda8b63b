"""KWYAF at 640×440 on a GPU: the time of a streamed mask, and the training rate beside the dense oracle's."""

import sys
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import numpy as np
import torch

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
from small_models import small_model
from sme import CLASSES, HEIGHT, WIDTH, training_step

from evseg import Events
from evseg.core.windows import Window
from evseg.inference.backends.load import load_network
from evseg.inference.masks import best_classes

BATCH = 8


def seconds(run: Callable[[], object], repeats: int) -> float:
    for _ in range(2):
        run()
    torch.cuda.synchronize()
    started = perf_counter()
    for _ in range(repeats):
        run()
    torch.cuda.synchronize()
    return (perf_counter() - started) / repeats


def graphed(run: Callable[[], None]) -> Callable[[], None]:
    """As `evseg train` replays its passes."""
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        run()
    with torch.cuda.graph(graph, stream=side):
        run()
    return lambda keep_alive=run: graph.replay()


def streaming() -> None:
    network = load_network(small_model("kwyaf", CLASSES), "cuda")
    backend, rng = network.open(WIDTH, HEIGHT), np.random.default_rng(0)
    x, y, t, p = (rng.integers(0, stop, WIDTH * HEIGHT // 2) for stop in (WIDTH, HEIGHT, 50_000, 2))
    window = Window(Events(x, y, np.sort(t), p), 0, 50_000)

    def logits() -> np.ndarray:
        return backend.submit(window, None, backend.start)[0].result()

    print("| streaming | ms a mask |\n|---|---|")
    print(f"| from events to logits on the host | {1000 * seconds(logits, 200):.2f} |")
    whole = seconds(lambda: best_classes(logits(), network.stride, HEIGHT, WIDTH), 200)
    print(f"| from events to a mask | {1000 * whole:.2f} |\n")


def training() -> None:
    print(f"| training, batches of {BATCH} | clips a second | peak GB |\n|---|---|---|")
    for dense, mixed in ((False, True), (True, True), (True, False)):
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        step = training_step(dense, "cuda", BATCH, mixed)
        rate = BATCH / seconds(graphed(step) if mixed else step, 15)
        name = f"{'dense' if dense else 'tiled'}, {'bfloat16 and CUDA graph' if mixed else 'plain float32'}"
        print(f"| {name} | {rate:.0f} | {torch.cuda.max_memory_allocated() / 1e9:.1f} |", flush=True)


if __name__ == "__main__":
    if torch.cuda.is_available():
        print(torch.cuda.get_device_name(), end="\n\n")
        streaming()
        training()
    else:
        print("This benchmark needs a CUDA GPU.")
