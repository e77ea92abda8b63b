"""Scores tracking on simulated scenes of moving things: matched IoU and id switches.

python benchmarks/accuracy/tracking.py [--model motion] [--scenes 10] [--seed 100]
"""

import argparse
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

import evseg
from evseg.core.metrics import Overlaps
from evseg.simulation.motion.film import random_sensor
from evseg.simulation.motion.simulate import scene_recording

STYLES = ("resting", "hand-held")
MIN_EVENTS = 50
"""In a window, a true object counts if it fires this many events."""
MIN_IOU = 0.5


@dataclass
class Tally:
    ious: list[float] = field(default_factory=list)
    counts: Counter = field(default_factory=Counter)

    def add(self, windows: Iterable[tuple[np.ndarray, np.ndarray]]) -> None:
        """One scene, as each window's true and predicted id for every event.

        As in CLEAR MOT (Bernardin and Stiefelhagen, 2008), a switch is a match with another id than the last.
        """
        whole, last_id, counted, given = Overlaps.empty(), {}, set(), set()
        for truth, predicted in windows:
            whole += (overlaps := Overlaps.of(truth, predicted))
            given |= set(np.unique(predicted).tolist()) - {0}
            for match in overlaps.match():
                if np.count_nonzero(truth == match.true) >= MIN_EVENTS:
                    counted.add(match.true)
                    self.counts["visible"] += 1
                    if match.iou >= MIN_IOU:
                        self.counts["found"] += 1
                        self.counts["switches"] += last_id.get(match.true, match.predicted) != match.predicted
                        last_id[match.true] = match.predicted
        self.ious += [match.iou for match in whole.match() if match.true in counted]
        self.counts["ids"] += len(given)

    def __str__(self) -> str:
        counts = self.counts
        found = f"{counts['found']} of {counts['visible']}"
        return (
            f"{len(self.ious)} | {counts['ids']} | {np.mean(self.ious):.3f} | {found} | {counts['switches']}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="motion")
    parser.add_argument("--scenes", type=int, default=10, help="one-second scenes for each row")
    parser.add_argument("--seed", type=int, default=100)
    options = parser.parse_args()
    segmenter = evseg.Segmenter(options.model)

    print(
        "| Camera | Objects | Ids given | Matched IoU | Found, by window | Id switches |\n" + "|---" * 6 + "|"
    )
    for row, style in enumerate(STYLES):
        tally = Tally()
        for scene in range(options.scenes):
            rng = np.random.default_rng([options.seed, row, scene])
            recording = scene_recording(
                rng, 346, 260, 1.0, random_sensor(rng), style=style, movers=1 + scene % 3
            )
            tally.add((one.window.events.instance, one.events.instance) for one in segmenter.run(recording))
        print(f"| {style} | {tally} |", flush=True)


if __name__ == "__main__":
    main()
