"""Tiled SME against the paper's dense equations at 640×440: alone, and within a whole training step."""

import sys
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from time import process_time

import torch
from torch.nn.functional import cross_entropy

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
from dense_sme import DenseAttention
from small_models import random_clip, small_model

WIDTH, HEIGHT, CLASSES = 640, 440, 11


def kwyaf(dense: bool, device: str) -> torch.nn.Module:
    model = small_model("kwyaf", CLASSES).train().to(device)
    if dense:
        model.sme.attention = DenseAttention(model.options.window)
    return model


def sme_pass(dense: bool) -> Callable[[], None]:
    """Forward and backward through the three SME steps of one clip."""
    sme, counts = kwyaf(dense, "cpu").sme, random_clip(4, HEIGHT, WIDTH).counts[0]
    features = [torch.randn(1, HEIGHT // 8, WIDTH // 8, 256, requires_grad=True) for _ in range(4)]

    def run() -> None:
        refined = sme([sme.prepare(segment, counts[[index]]) for index, segment in enumerate(features)])
        sum(part.sum() for part in refined).backward()

    return run


def training_step(
    dense: bool, device: str = "cpu", batch: int = 1, mixed: bool = False
) -> Callable[[], None]:
    model = kwyaf(dense, device)
    clip = random_clip(4, HEIGHT, WIDTH, batch).to(torch.empty(0, device=device))
    labels = torch.randint(CLASSES, (batch, HEIGHT, WIDTH), device=device)
    optimiser = torch.optim.AdamW(model.parameters(), fused=True, capturable=device == "cuda")

    def run() -> None:
        with torch.autocast(device, torch.bfloat16, enabled=mixed, cache_enabled=False):
            logits = model(clip)[:, 0, 0].float().contiguous()
        cross_entropy(model.upsample(logits, HEIGHT, WIDTH), labels).backward()
        optimiser.step()
        optimiser.zero_grad()

    return run


def seconds(run: Callable[[], None]) -> float:
    started = process_time()
    run()
    return process_time() - started


def peak_bytes(run: Callable[[], None]) -> int:
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as profile:
        run()
    changes = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate(event.nbytes() for event in sorted(changes, key=lambda event: event.start_ns())))


def main() -> None:
    torch.set_num_threads(1)  # CPU time on one core does not depend on what else runs
    torch.set_flush_denormal(True)  # or tiny softmax weights would slow the oracle down unfairly
    print(
        "| forward and backward, float32 | tiled | dense | share | tiled | dense | share |\n"
        + "|---" * 7
        + "|"
    )
    for name, make, repeats in (("SME", sme_pass, 3), ("whole training step", training_step, 2)):
        times, sizes = [], []
        for run in map(make, (False, True)):
            run()
            sizes.append(peak_bytes(run) / 1e6)
            times.append(1000 * min(seconds(run) for _ in range(repeats)))
        cells = (
            f"{a:.0f} {unit} | {b:.0f} {unit} | {a / b:.2f}"
            for (a, b), unit in ((times, "ms"), (sizes, "MB"))
        )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
