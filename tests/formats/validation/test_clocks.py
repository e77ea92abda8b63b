from dataclasses import replace

import numpy as np
import pytest
import small_capture as small
from event_files import evt3_words, random_events

from evseg import InputError, convert, open_dataset
from evseg.formats.capture.folder import open_capture
from evseg.formats.stored import RecordingWriter


def labelled(path, start, mask_times):
    with RecordingWriter(path, 346, 260, ("a", "b")) as writer:
        writer.add_events(random_events(start=start, span=3 * 10**6))
        for t in mask_times:
            writer.add_mask(t, np.zeros((260, 346)))
    return open_dataset(path).splits["train"][0]


@pytest.mark.parametrize("start", [400_000, 913_716_224])
def test_masks_on_metavisions_clock_are_caught_even_where_they_overlap(tmp_path, start):
    with pytest.raises(InputError, match="--clock metavision"):
        labelled(tmp_path / "a.h5", start, [50_000, 1_500_000, 3_000_000])


def test_masks_of_a_scene_that_is_still_at_first_are_kept(tmp_path):
    assert len(labelled(tmp_path / "a.h5", 400_000, [50_000, 1_500_000, 3_400_000]).masks) == 3


@pytest.mark.filterwarnings("ignore::evseg.core.errors.InputWarning")
def test_a_captures_frames_on_metavisions_clock_and_the_remedy(tmp_path):
    folder = small.write_capture(tmp_path / "capture")
    raw, stored = folder / "events/cam1.raw", folder / "events/cam1.h5"
    events = random_events(start=0, span=200_000, size=(40, 30))
    (folder / "timestamps.txt").write_text("10000\n50000\n90000\n130000")
    for name in ("poses.txt", "events/cam2.h5"):
        (folder / name).unlink()
    stored.unlink()
    raw.write_bytes(b"% evt 3.0\n% geometry 40x30\n" + evt3_words(replace(events, t=events.t + 4096 * 2000)))
    with pytest.raises(InputError, match="--clock metavision"):
        open_capture(folder)
    convert(raw, stored, clock="metavision")
    raw.unlink()
    assert open_capture(folder).event_cameras[0].recording.read().t[0] < 10_000
