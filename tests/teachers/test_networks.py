"""Each kind of teacher through `transformers`, with tiny networks whose heads give known answers."""

import json
import shutil

import numpy as np
import pytest
from tiny_teachers import picture_at, write_square

import evseg
from evseg.rendering.pictures import as_rgb
from evseg.teachers.classes import ClassMap, read_choice
from evseg.teachers.hub import model_folder
from evseg.teachers.networks import Teacher
from evseg.teachers.sam import Sam

IMAGE = as_rgb(picture_at(0))


def teacher(tiny, kind, classes=None):
    return Teacher(tiny(kind), read_choice(classes), 0.8, tiny("sam"), "cpu")


def test_merged_classes_add_their_probabilities(tiny):
    assert (teacher(tiny, "semantic")(IMAGE).label == 255).all()
    merged = teacher(tiny, "semantic", "person,Vehicle=car+BUS")
    assert merged.classes.names == ("background", "person", "Vehicle")
    assert np.array_equal(merged(IMAGE).label, np.full(IMAGE.shape[:2], 2))


def test_a_panoptic_network_gives_classes_and_objects(tiny):
    found = teacher(tiny, "panoptic")(IMAGE)
    assert (found.label == 1).all()
    assert (found.classes.tolist(), found.masks.shape) == ([1], (1, *IMAGE.shape[:2]))


def test_a_detectors_boxes_become_masks(tiny):
    found = teacher(tiny, "detector")(IMAGE)
    assert (found.classes.tolist(), found.masks.shape) == ([2], (1, *IMAGE.shape[:2]))
    assert 0 < found.masks.mean() < 0.6  # SAM's random mask is cut to the box.
    assert not len(teacher(tiny, "detector", "person")(IMAGE).masks)


def test_a_pictures_mirrored_views_give_boxes_in_its_own_pixels(tiny):
    detector = teacher(tiny, "detector")
    head = detector._network.bbox_predictor.layers[-1]
    head.weight.data.zero_()
    head.bias.data[:] = head.bias.new_tensor([0.25, 0.5, 0.25, 0.5]).logit()
    assert detector._detect(IMAGE, 64, mirrored=False).boxes[0] == pytest.approx([16, 24, 48, 72], abs=0.01)
    assert detector._detect(IMAGE, 64, mirrored=True).boxes[0] == pytest.approx([80, 24, 112, 72], abs=0.01)
    assert set(detector(IMAGE, is_picture=True).classes.tolist()) == {2}


@pytest.mark.parametrize("kind", ["semantic", "panoptic", "detector"])
def test_the_command_writes_what_trains(cli, tiny, tmp_path, kind):
    source = write_square(tmp_path / "street.h5", 4)
    models = ["--teacher", tiny(kind), "--sam", tiny("sam")]
    result = cli("label", source, *models, "--classes", "vehicle=car+bus", "-o", tmp_path / "out")
    assert (result.status, "% vehicle" in result.out) == (0, True)
    assert str(tiny(kind).parent) not in str(evseg.open_recording(tmp_path / "out/street.h5").conditions)
    assert evseg.open_dataset(tmp_path / "out").classes == ("background", "vehicle")
    assert len(evseg.ClipDataset(tmp_path / "out"))


@pytest.mark.parametrize(
    "prompt",
    [{"box": (10, 30, 40, 60)}, {"points": [(20, 40)]}, {"box": (1, 1, 9, 9), "points": [(5, 5, 0)]}],
)
def test_sam_takes_boxes_and_points(tiny, prompt):
    sam = Sam(tiny("sam"), "cpu")
    mask = sam.segment(sam.encode(IMAGE), **prompt)
    assert (mask.dtype, mask.shape) == (bool, IMAGE.shape[:2])


def test_class_choices():
    known = ["N/A", "traffic light", "car, auto", "N/A", "bus"]
    assert ClassMap.of(known, None, False).names == ("background", "traffic light", "car, auto", "bus")
    chosen = ClassMap.of(known, read_choice({"vehicle": ["Car", "bus"], "light": "traffic_light"}), False)
    assert (chosen.names, chosen.ids.tolist()) == (("background", "vehicle", "light"), [0, 2, 1, 0, 1])
    assert ClassMap.of(["a", "b"], ["b", "a"], False).ids.tolist() == [1, 0]
    for choice, message in [(["buss"], "Did you mean 'bus'"), (["bus", "x=bus"], "twice")]:
        with pytest.raises(evseg.InputError, match=message):
            ClassMap.of(known, choice, False)


@pytest.fixture
def folder(tiny, tmp_path):
    return shutil.copytree(tiny("semantic"), tmp_path / "model")


def configure(folder, **settings):
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))


def test_pickles_are_refused(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(evseg.InputError, match="no pickles"):
        model_folder(folder)
    (folder / "model.safetensors.index.json").write_text('{"weight_map": {"a": "pytorch_model.bin"}}')
    with pytest.raises(evseg.InputError, match="no pickles"):
        model_folder(folder)


@pytest.mark.parametrize(
    "settings",
    [{"backbone_config": {"_attn_implementation": "some/kernel"}}, {"transformers_weights": "a.bin"}],
)
def test_settings_that_load_more_are_refused(folder, settings):
    configure(folder, **settings)
    with pytest.raises(evseg.InputError, match="can load code"):
        model_folder(folder)


def test_a_models_own_code_is_not_run(folder):
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    configure(folder, model_type="own", auto_map={"AutoConfig": "own.Config"})
    with pytest.raises(evseg.InputError, match="custom code"):
        Teacher(folder, None, 0.8, "", "cpu")
    assert not (folder / "ran").exists()


def test_other_models_are_named(tiny, folder, tmp_path):
    with pytest.raises(evseg.InputError, match="is a Sam2Model"):
        teacher(tiny, "sam")
    with pytest.raises(evseg.InputError, match="not SAM 2"):
        Sam(folder)
    with pytest.raises(evseg.InputError, match="not a folder"):
        model_folder(tmp_path / "missing")
    (folder / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(evseg.InputError, match="cannot be loaded"):
        Teacher(folder, None, 0.8, "", "cpu")
