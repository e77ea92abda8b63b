"""How `evseg live` keeps up: latency, the age of results with a slow consumer, and memory over time.

python benchmarks/live.py [RECORDING] [--model motion] [--seconds 30] [--minutes 60]

The recording, by default the demo's 346×260 scene, repeats at its own pace for the first table. For
the second, it is shrunk to a fifth and its windows come as fast as they are taken, so that an hour is short.
"""

import argparse
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import count, islice
from threading import Semaphore

import numpy as np
import psutil

import evseg
from evseg.core.geometry.view import View
from evseg.simulation.motion.simulate import demo_recording

SLOW_CONSUMER_S = 0.08
SHRINK = 5


def paced(recording: evseg.Recording, segmenter: evseg.Segmenter, seconds: float, consumer_s: float) -> str:
    ages, began = [], None
    with closing(evseg.live(recording, segmenter, repeat=True)) as results:
        for result in results:
            ages.append(1000 * result.latency)
            began = began or time.monotonic()
            if time.monotonic() - began > seconds:
                break
            time.sleep(consumer_s)
    median, p99, most = np.percentile(ages, (50, 99, 100))
    return f"{len(ages)} | {result.skipped} | {median:.1f} ms | {p99:.1f} ms | {most:.1f} ms"


def memory(recording: evseg.Recording, segmenter: evseg.Segmenter, minutes: float) -> None:
    window_us, room, skipped = segmenter.settings.window_us, Semaphore(2), 0
    view, total = View(recording.width, recording.height, binning=SHRINK), round(minutes * 60e6 / window_us)
    windows, objects = [view.apply(window) for window in recording.windows(window_us)], 0

    def chunks() -> Iterator[evseg.Events]:
        for repetition in count():
            for events in (window.events for window in windows if len(window.events)):
                room.acquire(timeout=1)
                yield evseg.Events(
                    events.x, events.y, events.t + repetition * len(windows) * window_us, events.p
                )

    print("\n| Minutes of stream | Resident memory | Objects reported | Skipped |\n|---|---|---|---|")
    with closing(evseg.live(chunks(), segmenter, size=(view.width, view.height))) as results:
        for done, result in enumerate(islice(results, total), 1):
            room.release(1 + result.skipped - skipped)
            skipped, objects = result.skipped, objects + len(result.segmentation.objects)
            if done % max(total // 6, 1) == 0:
                megabytes, elapsed = psutil.Process().memory_info().rss / 1e6, done * window_us / 60e6
                print(f"| {elapsed:.1f} | {megabytes:.0f} MB | {objects} | {skipped} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", nargs="?")
    parser.add_argument("--model", default="motion")
    parser.add_argument("--seconds", type=float, default=30, help="for each of the paced rows")
    parser.add_argument("--minutes", type=float, default=60, help="of stream, for memory")
    options = parser.parse_args()
    recording = evseg.open_recording(options.recording) if options.recording else demo_recording()
    segmenter = evseg.Segmenter(options.model)

    if options.seconds:
        print("| Consumer | Results | Skipped | Median age | 99th percentile | Oldest |\n" + "|---" * 6 + "|")
        for name, seconds in (("instant", 0), (f"{1000 * SLOW_CONSUMER_S:.0f} ms a result", SLOW_CONSUMER_S)):
            print(f"| {name} | {paced(recording, segmenter, options.seconds, seconds)} |", flush=True)
    if options.minutes:
        memory(recording, segmenter, options.minutes)


if __name__ == "__main__":
    main()
