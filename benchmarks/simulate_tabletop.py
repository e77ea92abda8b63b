"""The tabletop simulator's speed on one core."""

from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import cv2
import numpy as np

import evseg
from evseg.simulation.tabletop.render import render
from evseg.simulation.tabletop.setups import esd_setup, spread_conditions


def frames_per_second() -> float:
    setups = [esd_setup(spread_conditions(i, {}), False, np.random.default_rng(i)) for i in range(10)]
    views = [(setup.scene(), setup.camera, setup.pose(0), 0) for setup in setups]
    for view in views:
        render(*view)
    start = process_time()
    for view in views * 100:
        render(*view)
    return 100 * len(views) / (process_time() - start)


def seconds(**options) -> float:
    with TemporaryDirectory() as folder:
        start = process_time()
        evseg.simulate("tabletop", Path(folder), workers=1, unknown=0, **options)
        return process_time() - start


if __name__ == "__main__":
    cv2.setNumThreads(1)
    seconds(scenes=1, duration=0.05)
    print("| On one core | |\n|---|---|")
    print(f"| Rendering at 346×260 | {frames_per_second():,.0f} frames/s |")
    print(f"| A labelled recording of 1 s | {seconds(scenes=9, captures=0) / 9:.2f} s |")
    print(
        f"| A `--varied` recording of 0.35 s | {seconds(scenes=40, varied=True, duration=0.35) / 40:.2f} s |"
    )
    print(f"| A capture of 1 s | {seconds(scenes=0, captures=3) / 3:.1f} s |")
