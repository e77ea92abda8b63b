"""Damage that the HDF5 library does not survive. The command runs in a process of its own, with a limit."""

import subprocess
import sys

from event_files import assert_same, random_events

from evseg import open_recording
from evseg.formats.stored import RecordingWriter

OPEN_EACH = """
import sys, evseg
for path in sys.argv[1:]:
    try:
        print(len(evseg.open_recording(path).read()))
    except evseg.InputError as error:
        print(error)
"""


def test_a_hang_and_a_crash_are_refused_and_later_files_are_read(tmp_path):
    with RecordingWriter(tmp_path / "sound.h5", 346, 260, ("background", "cup")) as writer:
        writer.add_events(random_events())
    data = (tmp_path / "sound.h5").read_bytes()
    text_length = data.index(b"background") - 8
    text_type = data.index(b"\x19\x01\x01\x00", data.index(b"classes"))
    for name, position, byte in [("hang", text_length, 26), ("crash", text_type + 1, 0xFE)]:
        (tmp_path / f"{name}.h5").write_bytes(data[:position] + bytes([byte]) + data[position + 1 :])

    paths = [tmp_path / f"{name}.h5" for name in ("hang", "sound", "crash", "sound")]
    run = subprocess.run(
        [sys.executable, "-c", OPEN_EACH, *paths], capture_output=True, text=True, timeout=200
    )
    hang, first, crash, second = run.stdout.splitlines()
    assert first == second == "3000"
    assert hang.startswith(f"{paths[0]} is damaged") and crash.startswith(f"{paths[2]} is damaged")
    assert_same(open_recording(paths[1]).read(), random_events())
