"""EVT3 and EVT2 decoding and voxel grids beside other libraries, on one thread and 20 M events.

The files repeat two real recordings with their clocks moved on. Peers that are not installed are left out.
Most are under the GPL, so install them apart:

    pip install --target peers --no-deps faery expelliarmus evutils tonic importRosbag pbr
    pip install --target peers requests
    PYTHONPATH=peers python benchmarks/decoding.py
"""

import sys
import time
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import evseg

EVENTS = 20_000_000
RECORDINGS = Path(__file__).parents[2] / "shared" / "data" / "recordings"
# The file, its word, and the position of a word's kind.
SOURCES = {"EVT3": ("street_evt3.raw", "<u2", 12), "EVT2": ("sparklers_evt2.raw", "<u4", 28)}
TIME_HIGH = 8


def lengthen(encoding, target):
    name, word, kind_shift = SOURCES[encoding]
    data = (RECORDINGS / name).read_bytes()
    header = b"".join(line for line in data[:400].splitlines(keepends=True) if line.startswith(b"% "))
    words = np.frombuffer(data, word, offset=len(header)).copy()
    is_high = words >> kind_shift == TIME_HIGH
    highs = words[is_high]
    with target.open("wb") as file:
        file.write(header)
        for repeat in range(-(-EVENTS // len(evseg.open_recording(RECORDINGS / name).read()))):
            words[is_high] = highs + repeat * (highs[-1] - highs[0] + 1)
            file.write(words.data)


def fields(events, names="xytp"):
    return [events[name] for name in names]


# Each reader yields chunks, as [x, y, t, p].
def evseg_whole(path, _):
    yield list(evseg.open_recording(path).read().columns().values())


def evseg_streamed(path, _):
    return (list(chunk.columns().values()) for chunk in evseg.open_recording(path))


def evt3_whole(path, _):
    import evt3

    events = evt3.decode_file(str(path))
    yield [events.x, events.y, events.timestamp, events.polarity]


def evt3_streamed(path, _):
    import evt3

    return ([e.x, e.y, e.timestamp, e.polarity] for e in evt3.decode_file_batches(str(path)))


def faery_streamed(path, _):
    import faery

    return (fields(chunk, ("x", "y", "t", "on")) for chunk in faery.events_stream_from_file(path))


def expelliarmus_whole(path, encoding):
    from expelliarmus import Wizard

    yield fields(Wizard(encoding.lower(), path).read())


def expelliarmus_streamed(path, encoding):
    from expelliarmus import Wizard

    return map(fields, Wizard(encoding.lower(), path, chunk_size=1 << 16).read_chunk())


def evutils_whole(path, _):
    from evutils.io import EventReader

    yield fields(EventReader(path).read_all())


def evutils_streamed(path, _):
    from evutils.io import EventReader

    return map(fields, EventReader(path, n_events=1 << 16))


READERS = {
    "evseg": (evseg_streamed, evseg_whole),
    "evt3": (evt3_streamed, evt3_whole),
    "faery": (faery_streamed, None),
    "expelliarmus": (expelliarmus_streamed, expelliarmus_whole),
    "evutils": (evutils_streamed, evutils_whole),
}


def best_rate(job, events, repeats=5):
    """Per second of processor time, so that neither extra threads nor a busy machine count."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        job()
        times.append(time.process_time() - start)
    return events / min(times) / 1e6


def agrees(chunks, expected):
    """Whether every event is the same. A clock that starts elsewhere is allowed."""
    position, shift = 0, None
    for x, y, t, p in filter(lambda chunk: len(chunk[0]), chunks):
        wanted = expected[position : position + len(x)]
        shift = int(t[0]) - int(wanted.t[0]) if shift is None else shift
        if not all(map(np.array_equal, (x, y, t.astype(np.int64) - shift, p), wanted.columns().values())):
            return False
        position += len(x)
    return position == len(expected)


def decoding_rows(encoding, path):
    expected = evseg.open_recording(path).read()
    for name, readers in READERS.items():
        if not find_spec(name) or (name == "evt3" and encoding != "EVT3"):
            continue
        cells = []
        for read in readers:
            if read is None:
                cells.append("")
                continue
            exact = agrees(read(path, encoding), expected)
            rate = best_rate(lambda read=read: sum(1 for _ in read(path, encoding)), len(expected))
            cells.append(f"{rate:.0f}" + ("" if exact else " (differs)"))
        print(f"| {encoding} | {name} | {' | '.join(cells)} |")


def voxel_rows(path):
    recording = evseg.open_recording(path)
    size = recording.width, recording.height
    windows = [window.events for window in recording.windows(count=500_000)]
    count = sum(map(len, windows))
    rate = best_rate(lambda: [evseg.voxelize(events, *size).shape for events in windows], count)
    print(f"| voxel grids | evseg | {rate:.0f} | |")
    if find_spec("tonic"):
        from tonic.functional import to_voxel_grid_numpy

        layout = [("x", "i2"), ("y", "i2"), ("t", "i8"), ("p", "i1")]
        tables = [np.rec.fromarrays(list(events.columns().values()), layout) for events in windows]
        rate = best_rate(lambda: [to_voxel_grid_numpy(t, (*size, 2), 3).shape for t in tables], count)
        print(f"| voxel grids | tonic | {rate:.0f} | |")


def main():
    if not RECORDINGS.is_dir():
        sys.exit("This needs the real recordings in ../shared/data/recordings.")
    print("| job | library | streamed, Mev/s | into one array, Mev/s |\n|---|---|---|---|")
    with TemporaryDirectory() as folder:
        for encoding in SOURCES:
            path = Path(folder) / f"{encoding}.raw"
            lengthen(encoding, path)
            decoding_rows(encoding, path)
        voxel_rows(path)


if __name__ == "__main__":
    main()
