"""The default model on real clips, with default settings: as they are, enlarged, slowed down and sped up.

python benchmarks/accuracy/real_motion.py [MODEL] [--sheet FILE.png] [--variants plain enlarged slow fast]

Each folder of clips has its own figure, over the scored events of a clip, averaged over clips.
"""

import argparse
import math
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

import evseg
from evseg.core.streams import MemoryTable

FIGURES = {
    "mixed": "IoU",
    "fixed": "share found",
    "still": "share called moving",
    "noise": "share called moving",
}
VARIANTS = {"plain": (1, 1), "enlarged": (3, 1), "slow": (1, 1 / 3), "fast": (1, 3)}
TILE, TILES = (300, 225), 5


def varied(recording, zoom, speed):
    """Enlarging moves each event to a random one of its pixel's new pixels."""
    events, rng = recording.read(), np.random.default_rng(0)
    x, y = (zoom * column + rng.integers(zoom, size=len(events)) for column in (events.x, events.y))
    events = replace(events, x=x, y=y, t=np.round((events.t - events.t[0]) / speed))
    return replace(
        recording, width=zoom * recording.width, height=zoom * recording.height, events=MemoryTable(events)
    )


def score(kind, results):
    truth = np.concatenate([result.window.events.label for result in results])
    called = np.concatenate([result.events.label for result in results])[truth != 255] == 1
    moving = truth[truth != 255] == 1
    return (called & moving).sum() / (called | moving).sum() if kind == "mixed" else called.mean()


def strip(name, results):
    """Pictures spread over the clip's events."""
    seen = np.cumsum([len(result.window.events) for result in results])
    chosen = np.searchsorted(seen, (np.arange(TILES) + 0.5) / TILES * seen[-1])
    row = np.hstack([cv2.resize(results[i].picture(), TILE, interpolation=cv2.INTER_AREA) for i in chosen])
    return cv2.putText(row, name, (4, 14), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (0, 160, 0))


def count_objects(results):
    return len({found.instance for result in results for found in result.objects})


def velocity_errors(results):
    """In each window of a clip with one moving thing: against the slope of its labelled events over time."""
    for result in results:
        events = result.window.events[result.window.events.label == 1]
        truth = np.polyfit((events.t - result.start) / 1e6, np.column_stack([events.x, events.y]), 1)[0]
        found = max(result.objects, key=lambda found: found.area, default=None)
        yield math.dist(truth, (found.vx, found.vy) if found else (0, 0)) / math.hypot(*truth)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="motion")
    parser.add_argument("--clips", type=Path, default=Path(__file__).parents[3] / "shared/data/real-motion")
    parser.add_argument("--sheet", type=Path, default=Path("out/real-motion.png"))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    given = parser.parse_args()

    segmenter, strips = evseg.Segmenter(given.model), []
    print(f"| clip | {' | '.join(given.variants)} | objects |\n|---|{'---|' * (len(given.variants) + 1)}")
    for kind, figure in FIGURES.items():
        scores = []
        for path in sorted((given.clips / kind).glob("*.h5")):
            clip, row = evseg.open_recording(path), []
            for variant in given.variants:
                results = list(segmenter.run(varied(clip, *VARIANTS[variant])))
                row.append(score(kind, results))
                if variant == given.variants[0]:
                    objects = count_objects(results)
                    strips.append(strip(f"{kind}/{path.stem} {row[0]:.3f}", results))
            scores.append(row)
            print(f"| {path.stem} | {' | '.join(f'{value:.3f}' for value in row)} | {objects} |", flush=True)
        print(f"| **{kind}, {figure}** | {' | '.join(f'**{v:.3f}**' for v in np.mean(scores, 0))} | |")

    for path in sorted((given.clips / "mixed").glob("*ball*.h5")):
        results = list(segmenter.run(path))
        errors = ", ".join(f"{error:.0%}" for error in velocity_errors(results))
        print(f"{path.stem} gives {count_objects(results)} ids. By window, its velocity is off by {errors}.")
    tabletop = evseg.Segmenter("tabletop")
    for path in sorted((given.clips / "noise").glob("*.h5")):
        print(f"`tabletop` finds {count_objects(tabletop.run(path))} objects in noise/{path.stem}.")
    half = -(-len(strips) // 2)
    strips += [np.zeros_like(strips[0])] * (len(strips) % 2)
    given.sheet.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(given.sheet, np.hstack([np.vstack(strips[:half]), np.vstack(strips[half:])])[..., ::-1])
    print(f"Wrote {given.sheet}")


if __name__ == "__main__":
    main()
