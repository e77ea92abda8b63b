import json
from dataclasses import replace

import numpy as np
from event_files import evt3_file, random_events, rows
from small_models import small_model

from evseg import Events, info
from evseg.formats.stored import RecordingWriter
from evseg.formats.validation.survey import hot_pixels
from evseg.models.checkpoint import save_model

EVENTS = random_events()


def facts(cli, path):
    assert cli("info", path).status == 0
    printed = json.loads(cli("info", path, "--json").out)
    assert printed == json.loads(json.dumps(info(str(path))))
    return printed


def test_a_recording(cli, tmp_path):
    events = replace(EVENTS, x=np.where(EVENTS.y < 26, 7, EVENTS.x), y=np.where(EVENTS.y < 26, 9, EVENTS.y))
    (tmp_path / "a.raw").write_bytes(evt3_file(events))
    expected = {
        "events": 3000,
        "on_events": events.p.sum(),
        "width": 346,
        "height": 260,
        "start_us": events.t[0],
        "end_us": events.t[-1],
        "events_per_second": 3e9 / np.ptp(events.t),
        "hot_pixels": [{"x": 7, "y": 9, "events": np.sum(EVENTS.y < 26)}],
    }
    assert facts(cli, tmp_path / "a.raw").items() >= expected.items()


def test_it_goes_on_across_jumps_and_stray_events(cli, tmp_path):
    (tmp_path / "a.raw").write_bytes(evt3_file(Events.concatenate([EVENTS, replace(EVENTS, y=EVENTS.y + 9)])))
    found = facts(cli, tmp_path / "a.raw")
    assert [part["events"] for part in found["parts"]] == [3000, 3000]
    assert found["events_outside"] == np.sum(EVENTS.y > 250)


def test_it_shows_guesses(cli, tmp_path):
    (tmp_path / "a.txt").write_text(
        "".join(f"{t // 10_000} {x // 4} {y} {p}\n" for x, y, t, p in rows(EVENTS))
    )
    found = facts(cli, tmp_path / "a.txt")
    assert found["end_us"] == EVENTS.t[-1] // 10_000 * 1000
    assert "Times are taken as ms." in found["inferred"]
    assert all(flag in " ".join(found["unclear"]) for flag in ("--time-unit", "--size"))


def test_a_busy_edge_is_not_hot():
    counts = np.ones((20, 20), int)
    counts[:, 5] = counts[12, 12] = 500
    assert hot_pixels(counts).tolist() == [[12, 12]]


def test_a_dataset_whose_names_hold_control_codes(cli, tmp_path):
    (tmp_path / "train").mkdir()
    with RecordingWriter(tmp_path / "train/a.h5", 346, 260, ("a", "\x1b[2J")) as writer:
        writer.add_events(EVENTS)
    assert facts(cli, tmp_path)["splits"]["train"]["events"] == 3000
    assert "\x1b" not in cli("info", tmp_path).out


def test_a_model(cli, tmp_path):
    save_model(small_model("segformer"), tmp_path / "model.safetensors")
    assert facts(cli, tmp_path)["arch"] == "segformer"


def test_a_missing_path(cli, tmp_path):
    result = cli("info", tmp_path / "absent.raw")
    assert (result.status, result.out) == (2, "")
    assert "absent.raw does not exist" in result.err
