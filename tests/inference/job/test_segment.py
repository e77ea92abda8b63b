import csv
import errno
import json
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import av
import h5py
import numpy as np
import pytest
from folders import names
from labelled_data import EventDetector
from PIL import Image
from random_events import SIZE, START, in_memory, random_events, save_events
from small_models import small_model

import evseg
from evseg.core.recording import Recording, Timeline
from evseg.core.streams import SequentialStream
from evseg.inference import postprocessing, segmenter
from evseg.inference.job import outputs, pipeline
from evseg.inference.tracking.objects import TrackedObject
from evseg.models.checkpoint import save_model
from evseg.models.registry import ARCHITECTURES, architecture, build_model
from evseg.models.spec import ModelSpec

PRODUCTS = ["masks", "overlay.mp4", "summary.json", "timestamps.txt"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    save_model(small_model("kwyaf-lite"), path)
    return path


@pytest.fixture
def recording(tmp_path):
    return save_events(tmp_path / "in" / "a.h5")


def test_the_files_hold_what_the_segmenter_yields(cli, tmp_path, model, recording):
    out = tmp_path / "out"
    run = cli("segment", recording, "--model", model, "--events", "-o", out)
    results = list(evseg.Segmenter(model).run(recording))
    assert run.status == 0 and "× real time" in run.out and "network" in run.out and str(out) in run.out
    assert names(out) == ["events.h5", *PRODUCTS]
    assert names(out / "masks") == [f"{number:06d}.png" for number in range(7)]
    assert np.loadtxt(out / "timestamps.txt", int).tolist() == [START + 50_000 * n for n in range(1, 8)]
    for name, result in zip(names(out / "masks"), results, strict=True):
        with Image.open(out / "masks" / name) as image:
            assert image.mode == "P" and np.array_equal(image, result.mask)
    with h5py.File(out / "events.h5") as file:
        assert np.array_equal(file["events/t"][()] + file["t_offset"][()], random_events().t)
        assert np.array_equal(file["events/label"], np.concatenate([one.events.label for one in results]))
    with av.open(str(out / "overlay.mp4")) as video:
        assert sum(1 for _ in video.decode()) == 7
    summary = json.loads((out / "summary.json").read_text())
    assert (summary["windows"], summary["events"], summary["width"], summary["height"]) == (7, 3000, *SIZE)


def test_an_instance_model_also_writes_its_objects(tmp_path, recording, monkeypatch):
    class Square:
        def __init__(self, *_):
            pass

        def update(self, logits, start, end):
            ids = np.zeros((len(logits), *SIZE[::-1]), np.uint16)
            ids[:, 4:8, 10:20] = 300
            return ids, [TrackedObject.measure(300, ids[-1] > 0, (20, -3.5), 0.75)]

    monkeypatch.setattr(postprocessing, "Tracker", Square)
    save_model(small_model("kwyaf-lite", 2, instances=True), tmp_path / "model.safetensors")
    evseg.segment(recording, tmp_path / "out", model=tmp_path, events=True)
    events = evseg.open_recording(tmp_path / "out/events.h5").read()
    assert np.array_equal(events.instance, 300 * ((events.x // 10 == 1) & (events.y // 4 == 1)))
    assert np.array(Image.open(tmp_path / "out/instances/000006.png"))[5, 15] == 300
    rows = list(csv.DictReader((tmp_path / "out/objects.csv").read_text().splitlines()))
    assert len(rows) == 7
    assert ",".join(rows[1]) == "window,t,instance,x,y,area,left,top,width,height,vx,vy,confidence"
    assert ",".join(rows[1].values()) == f"1,{START + 100_000},300,14.5,5.5,40,10,4,10,4,20.0,-3.5,0.75"


@pytest.mark.parametrize("arch", [name for name in ARCHITECTURES if name != "picture"])
def test_every_architecture_streams(arch):
    encoders = dict.fromkeys(("fcn", "unet", "deeplabv3plus", "sagate"), "resnet10t") | {"cmx": "mit_b0"}
    small = {"encoder": encoders[arch]} if arch in encoders else {}
    spec = ModelSpec(arch, ("a", "b"), ((0, 0, 0), (9, 9, 9)), architecture(arch).default_inputs, small)
    frames = Timeline(np.array([START]), np.zeros((1, *SIZE[::-1]), np.uint8))
    results = list(
        evseg.Segmenter(build_model(spec)).run(in_memory(random_events(300, 90_000), frames=frames))
    )
    assert [one.picture().shape for one in results] == [(*SIZE[::-1], 3)] * 2
    assert sum((one.events.label < 2).sum() for one in results) == 300


def test_with_no_argument_a_scene_is_simulated(cli, tmp_path, model, monkeypatch):
    from evseg.simulation.motion import simulate

    monkeypatch.setattr(simulate, "demo_recording", lambda: in_memory(random_events()))
    monkeypatch.chdir(tmp_path)
    assert cli("segment", "--model", model).status == 0
    assert names(tmp_path / "segmented/demo") == PRODUCTS


@pytest.mark.parametrize("content", [None, b"", b"\x00\x01 neither events nor weights"])
@pytest.mark.parametrize("role", ["recording", "model"])
def test_a_bad_file_gets_one_message(cli, tmp_path, model, recording, role, content):
    bad = tmp_path / "bad.bin"
    if content is not None:
        bad.write_bytes(content)
    files = {"recording": recording, "model": model, role: bad}
    run = cli("segment", files["recording"], "--model", files["model"], "-o", tmp_path / "out")
    assert run.status == 2 and run.err.count("\n") == 1 and "bad.bin" in run.err
    assert not (tmp_path / "out").exists()


def test_earlier_work_is_replaced_only_when_asked_and_then_wholly(cli, tmp_path, model, recording):
    command = ("segment", recording, "--model", model, "-o", tmp_path / "out")
    cli(*command, "--events", "--window-ms", 20)
    (tmp_path / "out/notes.txt").write_text("mine")
    refused = cli(*command)
    assert refused.status == 2 and "--overwrite" in refused.err and len(names(tmp_path / "out/masks")) == 17
    own_input = cli("segment", tmp_path / "out/events.h5", *command[2:], "--overwrite")
    assert own_input.status == 2 and "would replace" in own_input.err
    assert cli(*command, "--overwrite", "--no-video").status == 0
    assert names(tmp_path / "out") == ["masks", "notes.txt", "summary.json", "timestamps.txt"]
    assert len(names(tmp_path / "out/masks")) == 7


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize("whole_folder", [False, True])
def test_a_full_disk_or_ctrl_c_leaves_nothing(
    cli, tmp_path, model, recording, monkeypatch, fault, whole_folder
):
    def write_mask(path, *_):
        path.touch()
        if path.name == "000005.png":
            raise fault

    monkeypatch.setattr(outputs, "write_mask", write_mask)
    source = recording.parent if whole_folder else recording
    run = cli("segment", source, "--model", model, "--events", "-o", tmp_path / "out")
    assert run.status == (2 if isinstance(fault, OSError) else 130) and "Traceback" not in run.err
    assert not list((tmp_path / "out").rglob("*"))


def test_a_folder_carries_on_past_a_bad_file_and_skips_what_is_done(cli, model, recording, monkeypatch):
    loads, load = [], segmenter.load_network
    monkeypatch.setattr(segmenter, "load_network", lambda *named: loads.append(named[0]) or load(*named))
    folder = recording.parent
    save_events(folder / "day 2/a.h5", size=(64, 48))
    (folder / "broken.h5").write_bytes(recording.read_bytes()[:2000])
    command = ("segment", folder, "--model", model, "--events", "-o", folder / "out")
    run = cli(*command)
    assert run.status == 2 and "broken.h5" in run.err and "2 segmented" in run.out and len(loads) == 1
    assert names(folder / "out") == ["a", "day 2"] and (folder / "out/day 2/a/summary.json").exists()
    save_events(folder / "broken.h5")
    run = cli(*command)
    assert run.status == 0 and "1 segmented, 2 skipped" in run.out
    save_events(recording, random_events(seed=5))
    changed = cli(*command)
    assert changed.status == 2 and "2 skipped" in changed.out and "a.h5" in changed.err
    other = cli(*command, "--window-ms", 10)
    assert other.status == 2 and "0 skipped" in other.out and "--overwrite" in other.err


def test_a_folder_run_names_the_files_that_it_passes_over(cli, model, recording):
    folder = recording.parent
    (folder / "rgb").mkdir()
    for name in ("notes.txt", "take2.bin", *(f"rgb/{number}.png" for number in range(21))):
        (folder / name).write_text("not events")
    for _ in range(2):  # The second run finds the first one's results in the folder.
        run = cli("segment", folder, "--model", model, "-o", folder / "out")
        named = [Path(line.split(": ")[0]).name for line in run.out.splitlines() if "passed over" in line]
        assert run.status == 0 and named == ["notes.txt", "*.png (21 files)", "take2.bin"]


def test_no_fault_of_one_file_ends_a_folder_run(tmp_path, model, recording, monkeypatch):
    def open_recording(path):
        return 1 / 0 if path.name == "0.h5" else evseg.open_recording(path)

    monkeypatch.setattr("evseg.inference.job.pipeline.open_recording", open_recording)
    save_events(recording.with_name("0.h5"))
    recording.with_name("1.h5").symlink_to("1.h5")
    recording.with_name("2.h5").symlink_to("gone.h5")
    summary = evseg.segment(recording.parent, tmp_path / "out", model=model, video=False)
    assert list(summary.done) == [recording] and names(tmp_path / "out") == ["a"]
    assert [path.name for path in summary.failed] == ["0.h5", "1.h5", "2.h5"]


def test_recordings_that_differ_only_in_suffix_get_their_own_folders(tmp_path, model, recording):
    np.savez(recording.with_suffix(".npz"), **random_events().columns())
    evseg.segment(recording.parent, tmp_path / "out", model=model, size=SIZE, time_unit="us", video=False)
    assert names(tmp_path / "out") == ["a.h5", "a.npz"]


def test_memory_does_not_grow_with_the_recording(tmp_path, model, monkeypatch):
    load = segmenter.load_network
    monkeypatch.setattr(segmenter, "load_network", lambda *_: load(EventDetector(), None, None))
    chunk = random_events(20_000, 50_000)

    def peak(windows):
        def decode():
            return (evseg.Events(chunk.x, chunk.y, chunk.t + 50_000 * n, chunk.p) for n in range(windows))

        tracemalloc.start()
        source = Recording(Path("endless"), *SIZE, SequentialStream(decode))
        evseg.segment(source, tmp_path / str(windows), model=model, events=True)
        return (tracemalloc.get_traced_memory()[1], tracemalloc.stop())[0]

    evseg.segment(in_memory(chunk), tmp_path / "warm", model=model, events=True)
    assert peak(100) < peak(10) + 4e6


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("sparklers_evt2.raw", (640, 480)),
        ("street_evt3.raw", (1280, 720)),
        ("room_davis346.aedat4", (346, 260)),
    ],
)
def test_camera_files_segment_at_their_sensor_size(real_data, tmp_path, model, name, size):
    evseg.segment(real_data / "recordings" / name, tmp_path, model=model)
    assert Image.open(tmp_path / "masks/000000.png").size == size


def test_python_callers_may_pass_a_loaded_model_and_floats(tmp_path, recording):
    model, out = small_model("kwyaf-lite"), tmp_path / "out"
    first = evseg.segment(recording.parent, out, model=model, window_us=2e5)
    assert first.done[recording].windows == 2
    assert evseg.segment(recording.parent, out, model=model, window_us=2e5).skipped == [recording]
    next(model.parameters()).data += 1
    assert recording in evseg.segment(recording.parent, out, model=model, window_us=2e5).failed


def test_a_gap_of_millions_of_windows_is_refused_at_once(cli, tmp_path, model):
    path = save_events(tmp_path / "a.h5", evseg.Events([1, 2, 3], [1, 1, 1], [5, 9, 7 * 10**9], [0, 1, 1]))
    for command in (
        ["segment", "--model", model, "-o", tmp_path / "out"],
        ["view", "-o", tmp_path / "a.mp4"],
    ):
        run = cli(*command, path, "--window-ms", 1)
        assert run.status == 2 and "no events from 9 to 7000000000 µs" in run.err
    assert names(tmp_path) == ["a.h5"]


def test_a_slow_file_is_opened_where_ctrl_c_reaches_while_the_model_loads(
    tmp_path, model, recording, monkeypatch
):
    loaded = threading.Event()

    def open_slowly(path):
        assert threading.current_thread() is threading.main_thread() and loaded.wait(60)
        raise KeyboardInterrupt

    monkeypatch.setattr(pipeline, "open_recording", open_slowly)
    monkeypatch.setattr(segmenter, "load_network", lambda *_: loaded.set())
    with pytest.raises(KeyboardInterrupt):
        evseg.segment(recording, tmp_path / "out", model=model)


def test_a_reader_may_import_numba_while_the_job_loads_beside_it(tmp_path):
    """In a new process, the import is held up until the other thread has surely begun."""
    script = """
import sys, time
from evseg.inference.job import pipeline

def open_recording(path):
    import evseg.formats.cameras.evt
    sys.exit()

sys.addaudithook(lambda event, args: event == "import" and args[0] == "numba.core.errors" and time.sleep(0.2))
pipeline.open_recording = open_recording
pipeline.segment("a.raw", "out")
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
