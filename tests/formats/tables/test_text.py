import bz2
import gzip
import lzma
import re
from dataclasses import replace
from zipfile import ZIP_DEFLATED, ZipFile

import pytest
from event_files import assert_same, random_events, rows

from evseg import InputError, open_recording
from evseg.core.errors import InputWarning
from evseg.formats.open import find_recordings

EVENTS = random_events()
CLEAN = "".join(f"{t / 1e6:.6f} {x} {y} {p}\n" for x, y, t, p in rows(EVENTS))


def lines(template):
    return "".join(
        template.format(x=x, y=y, t=t, p=p, sign=2 * p - 1, on=bool(p), s=t / 1e6, ms=t / 1e3, ns=t * 1000)
        + "\n"
        for x, y, t, p in rows(EVENTS)
    )


def read(tmp_path, text, **options):
    (tmp_path / "events.txt").write_bytes(text.encode())
    return open_recording(tmp_path / "events.txt", **options).read()


FORMS = {
    "clean": CLEAN,
    "no last line end": CLEAN.strip(),
    "crlf and bom": "\ufeffT X Y P\r\n" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(" ", "\t"),
    "decimal commas": "t;x;y;p\n" + CLEAN.replace(" ", ";").replace(".", ","),
    "titles and empty rows": "Run 3, 2 May 2024\n\n,,,\n"
    + CLEAN.replace(" ", ",").replace("\n", "\n,,,\n", 5),
    "comments": "# camera 2\n% timestamp x y polarity\n" + CLEAN.replace("\n", " # note\n", 3),
    "size line": "346 260\n" + CLEAN,
    "metavision": "%geometry:346,260\n" + lines("{x},{y},{p},{t}"),
    "x y t p": lines("{x}, {y}, {t}, {sign}"),
    "quoted": '"Polarity","Y","X","Time (ms)"\n' + lines('"{on}","{y}","{x}","{ms}"'),
    "index and words": ",t_ns,x,y,p,note\n" + lines('7,{ns},{x},{y},{p},"a, b"'),
    "brackets": "t (us),y (pixel),x (pixel),Polarity (0/1)\n" + lines("{t},{y},{x},{p}"),
    "tuples": lines("({x}, {y}, {p}, {t})"),
    "on and off": "t,x,y,p\n" + lines("{t},{x},{y},{on}").replace("True", "ON").replace("False", "off"),
    "titles like signatures": "MATLAB 2024 export\n# 2024 05\n# packet size 16 32\n" + CLEAN,
    "v2e with noise labels": "# Format is time (float s), x, y, polarity (0=off, 1=on), signal/noise (1/0)\n"
    + lines("{s:.6f} {x} {y} {p} 1"),
    "prefixed": "dvs.y,dvs.x,dvs.t,dvs.p,imu.x\n" + lines("{y},{x},{t},{p},0.5"),
    "subpixel": "".join(f"{t} {x - 0.3} {y + 0.25} {p}\n" for x, y, t, p in rows(EVENTS)),
    "nanoseconds": lines("{ns} {x} {y} {p}"),
    "milliseconds": lines("{ms} {x} {y} {p}"),
    "exponents": lines("{s:.18e} {x:.18e} {y:.18e} {p:.18e}"),
}


@pytest.mark.parametrize("form", FORMS)
def test_text_as_people_save_it(tmp_path, form):
    assert_same(read(tmp_path, FORMS[form]), EVENTS)


@pytest.mark.parametrize(
    ("text", "flag", "option"),
    [
        (lines("{t}{y:03} {x} {y} {p}"), "--time-unit", {"time_unit": "ns"}),
        (lines("{p} {t} {x} {y} {p}"), "--columns", {"columns": "_,t,x,y,p"}),
        (lines("{t} {y} {x} {p}"), "--columns", {"columns": "tyxp"}),
    ],
    ids=["fine times", "five columns", "y first"],
)
def test_what_is_unclear_is_asked_for(tmp_path, text, flag, option):
    with pytest.raises(InputError, match=f"unclear.*{flag}"):
        read(tmp_path, text)
    assert_same(read(tmp_path, text, **option), EVENTS)


@pytest.mark.parametrize(
    ("heading", "time"),
    [("t", lambda t: t * 1000), ("t", lambda t: t + 17 * 10**11), ("t_us", lambda t: f"{t:,}")],
    ids=["a moment in ns", "a date in ms", "thousands separators"],
)
def test_a_unit_that_only_seems_plain(tmp_path, heading, time):
    events = random_events(span=4000)
    text = "".join(f"{time(t)};{x};{y};{p}\n" for x, y, t, p in rows(events))
    with pytest.raises(InputError, match=r"unclear.*--time-unit"):
        read(tmp_path, f"{heading};x;y;p\n{text}")


def test_row_numbers_are_not_taken_for_times(tmp_path):
    text = "".join(f"{row},{line}\n" for row, line in enumerate(lines("{t},{x},{y},{p}").split()))
    with pytest.raises(InputError, match="--columns _,t,x,y,p"):
        read(tmp_path, text)


def test_a_given_size_beats_a_title(tmp_path):
    assert_same(read(tmp_path, "260 346\n" + CLEAN, size="346x260"), EVENTS)


@pytest.mark.parametrize("bad", ["0.1 5 5", "0.1 five 5 1", "#N/A 5 5 1"])
@pytest.mark.parametrize("number", [2, 700])
def test_a_bad_line_is_named(tmp_path, bad, number):
    text = ["t x y p", *CLEAN.splitlines()]
    text[number - 1] = bad
    with pytest.raises(InputError, match=f"line {number}:"):
        read(tmp_path, "\n".join(text))


@pytest.mark.parametrize(("bad", "cause"), [("nan 5 5 1", "time"), ("0.3 5.5 5 1", "x")])
def test_a_bad_value_is_named(tmp_path, bad, cause):
    with pytest.raises(InputError, match=f"the {cause} of event 3,001"):
        read(tmp_path, f"{CLEAN}{bad}\n")


@pytest.mark.parametrize("text", [CLEAN[:-4], lines("{x},{y},{p},{t}")[:-3]], ids=["a column", "digits"])
def test_a_last_line_that_lost(tmp_path, text):
    with pytest.warns(InputWarning, match="cut short in line 3,000"):
        assert_same(read(tmp_path, text), EVENTS[:-1])


@pytest.mark.parametrize("count", [8, 30, 99])
@pytest.mark.parametrize("time", ["{ns}", "{ms}"])
def test_a_short_table_in_a_finer_unit_is_not_misread(tmp_path, count, time):
    text = "".join(lines(time + " {x} {y} {p}").splitlines(True)[:count])
    with pytest.raises(InputError, match=r"unclear.*--time-unit"):
        read(tmp_path, text, size="346x260")


def test_a_short_table_says_what_it_assumes(tmp_path):
    with pytest.warns(InputWarning, match="taken as s.*too few"):
        assert_same(read(tmp_path, "".join(CLEAN.splitlines(True)[:30]), size="346x260"), EVENTS[:30])


@pytest.mark.parametrize("heading", ["t", "t_us"])
@pytest.mark.parametrize(("time", "count"), [("1.63395E+15", 5), ("1633953691", 3000)])
def test_times_that_a_spreadsheet_rounded(tmp_path, heading, time, count):
    text = "".join(lines(time + ",{x},{y},{p}").splitlines(True)[:count])
    with pytest.raises(InputError, match="lost digits"):
        read(tmp_path, f"{heading},x,y,p\n{text}")


@pytest.mark.parametrize(
    "pack", [gzip.compress, bz2.compress, lzma.compress, lambda b: b.decode().encode("u16")]
)
def test_compressed_text_and_utf16(tmp_path, pack):
    (tmp_path / "a").write_bytes(pack(CLEAN.encode()))
    assert_same(open_recording(tmp_path / "a").read(), EVENTS)


def test_zipped_text_beside_other_tables(tmp_path):
    for name, members in {
        "a.zip": ["imu.txt", "run/events.txt"],
        "b.zip": ["README.txt", "imu.txt", "poses.txt"],
    }.items():
        with ZipFile(tmp_path / name, "w", ZIP_DEFLATED) as archive:
            for member in members:
                archive.writestr(member, CLEAN if "events" in member else "1 2 3 4 5 6 7")
    assert_same(open_recording(tmp_path / "a.zip").read(), EVENTS)
    assert find_recordings(tmp_path) == [tmp_path / "a.zip"]
    with pytest.raises(InputError, match="2 text tables"):
        open_recording(tmp_path / "b.zip")


def test_headings_that_state_the_size(tmp_path):
    (tmp_path / "a.csv").write_text("t,y@720,x@1280,on\n" + lines("{t},{y},{x},{p}"))
    recording = open_recording(tmp_path / "a.csv")
    assert (recording.width, recording.height) == (1280, 720)
    assert_same(recording.read(), EVENTS)


def test_a_simulators_steps_of_several_ms_are_not_taken_for_ns(tmp_path):
    events = replace(EVENTS, t=EVENTS.t // 5000 * 5000)
    assert_same(read(tmp_path, "".join(f"{t} {x} {y} {p}\n" for x, y, t, p in rows(events))), events)


def test_coordinates_scaled_to_one_are_not_rounded(tmp_path):
    with pytest.raises(InputError, match="not a whole pixel"):
        read(tmp_path, "t x y p\n" + "".join(f"{t} {x / 346} {y / 260} {p}\n" for x, y, t, p in rows(EVENTS)))


@pytest.mark.parametrize("template", ["{t},{x},{y},{sign}", "{t};{x};{y};{sign},0"])
def test_a_number_alone_in_brackets_is_negative_as_in_a_spreadsheet(tmp_path, template):
    (tmp_path / "a.csv").write_text(re.sub("-(.*)", r"(\1)", lines(template)))
    assert_same(open_recording(tmp_path / "a.csv").read(), EVENTS)
