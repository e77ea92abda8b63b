"""Segment an iniVation camera live, or replay an AEDAT 4 file as if it were one.

pip install dv-processing
python live_dv.py [FILE.aedat4] [--model MODEL]
"""

import argparse
from collections.abc import Iterator

import dv_processing as dv

import evseg


def segment_live(camera: dv.io.InputBase, model: str) -> Iterator:
    segmenter = evseg.Segmenter(model, size=camera.getEventResolution())
    while camera.isRunning("events"):
        if (batch := camera.getNextEventBatch()) is not None:
            yield from segmenter.push(batch.numpy())
    yield from segmenter.flush()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", help="by default, the first camera that is plugged in")
    parser.add_argument("--model", default="motion")
    arguments = parser.parse_args()
    source = dv.io.MonoCameraRecording(arguments.file) if arguments.file else dv.io.camera.open()
    for result in segment_live(source, arguments.model):
        print(f"{result.end} µs: {(result.events.label > 0).sum()} of {len(result.events)} events on objects")
