import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import small_capture as small
from labelled_data import write_png, write_recording
from PIL import Image

from evseg import InputError, convert, open_dataset, open_recording
from evseg.formats.stored import RecordingWriter


def write_davis(path, events=None):
    with RecordingWriter(path, small.WIDTH, small.HEIGHT) as writer:
        writer.add_events(events or small.events())
        for frame, t in enumerate(small.TIMES):
            writer.add_frame(t, small.colour(frame))
    return path


def test_masks_drawn_on_exported_frames_come_back_at_their_times(cli, tmp_path):
    source, frames = write_davis(tmp_path / "davis.h5"), tmp_path / "frames"
    assert "Wrote 2 frames" in cli("convert", source, frames, "--start", 0.05).out
    assert sorted(file.name for file in frames.glob("*.png")) == ["000002.png", "000003.png"]
    assert np.array_equal(Image.open(frames / "000002.png"), small.colour(2))
    assert np.loadtxt(frames / "timestamps.txt", int).tolist() == small.TIMES[2:].tolist()

    with pytest.raises(InputError, match="holds the frames themselves"):
        convert(source, tmp_path / "out.h5", masks=frames)
    write_png(frames / "masks/000002.png", small.mask(2))
    assert cli("convert", source, frames, "--overwrite").status == 0
    assert (
        cli("convert", source, tmp_path / "out.h5", "--masks", frames, "--classes", "table,box,mug").status
        == 0
    )
    (recording,) = open_dataset(tmp_path / "out.h5").splits["train"]
    assert (recording.classes, recording.masks.t.tolist()) == (("table", "box", "mug"), [small.TIMES[2]])
    assert np.array_equal(recording.masks[0], small.mask(2))
    assert (len(recording.frames), len(recording.events)) == (4, 500)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", ["file", "folder", "zip"])
def test_two_tracked_instances_of_a_label_are_one_class(tmp_path, form):
    boxes = [{"bbox": [left, 0, 4, 4], "attributes": {"track_id": left}} for left in (0, 20)]
    document = {
        "categories": [{"id": 1, "name": "car"}],
        "images": [{"id": 1, "file_name": "000001.png", "width": small.WIDTH, "height": small.HEIGHT}],
        "annotations": [box | {"image_id": 1, "category_id": 1} for box in boxes],
    }
    (folder := tmp_path / "export").mkdir()
    (folder / "cars.json").write_text(json.dumps(document))
    masks = {
        "file": folder / "cars.json",
        "folder": folder,
        "zip": shutil.make_archive(folder, "zip", folder),
    }
    convert(write_davis(tmp_path / "davis.h5"), tmp_path / "out.h5", masks=masks[form])
    recording = open_recording(tmp_path / "out.h5")
    assert (recording.classes, np.bincount(recording.masks[0].ravel())[1:].tolist()) == (
        ("background", "car"),
        [32],
    )


def test_a_numbered_name_is_a_second_object_of_its_class(tmp_path):
    mask = np.resize(np.uint8([0, 1, 2, 255]), (small.HEIGHT, small.WIDTH))
    write_png(tmp_path / "drawn/000001.png", mask)
    source = write_davis(tmp_path / "davis.h5")
    convert(source, tmp_path / "out.h5", masks=tmp_path / "drawn", classes="table,cup,cup #2")
    recording = open_recording(tmp_path / "out.h5")
    assert recording.classes == ("table", "cup")
    assert recording.masks[0].ravel()[:4].tolist() == [0, 1, 1, 255]
    assert recording.instance_masks[0].ravel()[:4].tolist() == [0, 1, 2, 0]


def test_earlier_labels_make_way_for_the_drawn_ones(tmp_path):
    source = write_davis(tmp_path / "davis.h5", replace(small.events(), label=np.full(500, 7)))
    write_png(tmp_path / "drawn/frame_1.png", small.mask(1))
    with pytest.warns(UserWarning, match="takes the place of the labels"):
        convert(source, tmp_path / "out.h5", masks=tmp_path / "drawn")
    assert open_recording(tmp_path / "out.h5").read().label is None


@pytest.mark.parametrize(
    ("name", "mask", "options", "cause"),
    [
        ("9.png", small.mask(0), {}, "no frame in the recording matches"),
        ("0.png", small.mask(0)[::2], {}, "64×24, but the frames' resolution"),
        ("0.png", small.mask(0), {"classes": "a,b"}, "frame 0 has the id 2"),
        ("0.bmp", small.mask(0), {}, "holds no masks"),
    ],
)
def test_masks_that_do_not_fit_stop_with_the_cause(tmp_path, name, mask, options, cause):
    write_png(tmp_path / "drawn" / name, mask)
    with pytest.raises(InputError, match=cause):
        convert(write_davis(tmp_path / "davis.h5"), tmp_path / "out.h5", masks=tmp_path / "drawn", **options)
    assert not (tmp_path / "out.h5").exists()


def test_a_recording_without_frames_has_none_to_export(tmp_path):
    with pytest.raises(InputError, match="has no frames"):
        convert(write_recording(tmp_path / "a.h5"), tmp_path / "frames")
