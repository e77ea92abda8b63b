import cv2
import numpy as np
import pytest
from PIL import Image

import evseg
from evseg.formats.annotations.class_names import read_class_names
from evseg.formats.images.footage import find_footage
from evseg.rendering.video import video_writer
from evseg.simulation.footage_labels import ClassMap
from evseg.simulation.interpolation import exposures_between
from evseg.simulation.sensor import Exposure

WIDTH, HEIGHT, STEP = 96, 64, 4


def texture(seed, width=WIDTH):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).random((HEIGHT, width)), (0, 0), 2)
    return cv2.normalize(noise, None, 30, 250, cv2.NORM_MINMAX).astype(np.uint8)


def pan(frames):
    """A camera that pans over a scene whose class changes at column 60."""
    scene = texture(0, WIDTH + STEP * frames)
    label = np.broadcast_to(np.arange(scene.shape[1]) >= 60, scene.shape).astype(np.uint8)
    return [(scene[:, STEP * n :][:, :WIDTH], label[:, STEP * n :][:, :WIDTH]) for n in range(frames)]


def still(seed=0, ids=(0, 1)):
    """Only the right half has texture."""
    image, label = texture(seed), np.full((HEIGHT, WIDTH), ids[0], np.uint8)
    image[:, : WIDTH // 2 + 4], label[:, WIDTH // 2 :] = 128, ids[1]
    return image, label


def save(folder, pairs, images="images", masks="masks", ending=".png"):
    for number, pair in enumerate(pairs, 8):
        for array, path in zip(pair, (f"{images}/f{number}.png", f"{masks}/f{number}{ending}"), strict=True):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            if array is not None:
                Image.fromarray(array).save(folder / path)
    return folder


def simulate(source, **options):
    out = evseg.simulate(
        "frames", source.with_name("out"), source=source, workers=1, overwrite=True, **options
    )
    return [evseg.open_recording(path) for path in sorted(out.rglob("*.h5"))]


def test_interpolation_recovers_a_known_pan():
    scene = (texture(0, WIDTH + 8) / 255).astype(np.float32)
    label = np.tile((np.arange(WIDTH + 8) >= 50).astype(np.uint8), (HEIGHT, 1))
    first, last = (
        Exposure(1000 * x, scene[:, x:][:, :WIDTH].copy(), None, label[:, x:][:, :WIDTH].copy())
        for x in (0, 8)
    )
    between = list(exposures_between(first, last))
    assert len(between) in (7, 8)
    for exposure in between:
        truth = cv2.warpAffine(scene, np.array([[1, 0, -exposure.t / 1000], [0, 1, 0]]), (WIDTH, HEIGHT))
        assert np.abs(exposure.intensity - truth)[:, 10:-10].mean() < 0.01
        assert abs((exposure.label[HEIGHT // 2] == 0).sum() - (50 - exposure.t / 1000)) <= 1


def test_a_video_is_recognised_and_its_events_are_labelled_where_the_edge_was(tmp_path):
    pairs = pan(5)
    pairs[2] = (pairs[2][0], None)
    (recording,) = simulate(save(tmp_path / "in", pairs), fps=20)
    assert recording.masks.t.tolist() == [50_000, 150_000, 200_000]
    assert np.array_equal(recording.masks[1], pairs[3][1])
    assert recording.frames.t.tolist() == list(range(0, 200_001, 50_000))
    assert np.array_equal(recording.frames[2], np.dstack([pairs[2][0]] * 3))
    events = recording.read()
    known = events[events.label != 255]
    assert len(known) > 0.9 * len(events) > 5000
    assert np.mean(known.label == (known.x + STEP * known.t / 50_000 >= 59.5)) > 0.99


def test_a_video_file_with_masks_by_frame_number(tmp_path):
    (tmp_path / "masks").mkdir()
    with video_writer(tmp_path / "clip.mp4", 40_000) as append:
        for number, (image, label) in enumerate(pan(4)):
            append(np.dstack([image] * 3))
            Image.fromarray(label).save(tmp_path / f"masks/frame_{number:03d}.png")
    (recording,) = simulate(tmp_path / "clip.mp4", masks=tmp_path / "masks")
    assert recording.masks.t.tolist() == [40_000, 80_000, 120_000] and len(recording.read()) > 1000


def test_stills_keep_their_split_and_their_masks_move_with_their_events(tmp_path):
    save(tmp_path / "in/train", [still(0), still(1), still(2)])
    save(tmp_path / "in/Validation", [still(3)])
    recordings = simulate(tmp_path / "in", takes=2, threshold=0.15, classes="wall, poster")
    assert [one.path.parent.name for one in recordings] == ["train"] * 6 + ["val"]
    assert len({len(one.events) for one in recordings}) == 7
    for recording in recordings:
        assert recording.classes == ("wall", "poster")
        assert recording.masks.t.tolist() == list(range(200_000, 400_001, 50_000))
        latest = recording.read(380_000)
        assert recording.masks[4][latest.y, latest.x].mean() > 0.8 and latest.label.mean() > 0.8
    counts = [len(one.events) for one in recordings]
    assert [len(one.events) for one in simulate(tmp_path / "in", takes=2, threshold=0.15)] == counts


@pytest.mark.parametrize(
    ("images", "masks", "ending"),
    [
        ("val/Images", "val/Labels", ".PNG"),
        ("images/validation", "annotations/validation", "_mask.png"),
        ("val", "valannot", ".png"),
        ("val", "val_labels", "_L.png"),
        ("val", "val", "_mask.png"),
        ("val_images", "val_masks", ".png"),
        ("day1/ValSet/images", "day1/ValSet/masks", ".png"),
    ],
)
def test_common_layouts(tmp_path, images, masks, ending):
    save(tmp_path, [still()] * 3, images, masks, ending)
    (tmp_path / images / "._f8.png").touch()
    (footage,) = find_footage(tmp_path)
    assert footage.split == "val" and [image.stem for image in footage.images] == ["f8", "f9", "f10"]
    assert footage.masks == {n: tmp_path / masks / f"f{n + 8}{ending}" for n in range(3)}


@pytest.mark.parametrize(
    ("ids", "options", "classes", "values"),
    [
        ((1, 2), {"void": 2}, ("0", "1"), [1, 255]),
        ((0, 255), {}, ("0", "1"), [0, 1]),
        ((1, 255), {}, ("0", "1"), [1, 255]),
        ((0, 2), {"classes": "names.txt"}, ("sky", "tall tree", "road"), [0, 2]),
    ],
)
def test_what_mask_values_mean(tmp_path, monkeypatch, ids, options, classes, values):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "names.txt").write_bytes(b"\xef\xbb\xbfsky\r\ntall tree\r\n\r\nroad\r\n")
    (recording,) = simulate(save(tmp_path / "in", [still(ids=ids)]), duration=0.05, size="48x48", **options)
    assert recording.classes == classes and np.unique(recording.masks[0]).tolist() == values
    assert recording.masks[0].shape == (48, 48)


def test_a_stills_frames_keep_its_colours_and_move_with_its_masks(tmp_path):
    _, label = still()
    (recording,) = simulate(save(tmp_path / "in", [(np.uint8([(200, 0, 0), (0, 0, 200)])[label], label)]))
    assert recording.frames.t.tolist() == recording.masks.t.tolist()
    assert not np.array_equal(recording.masks[0], recording.masks[4])
    for index in range(5):
        red, _, blue = recording.frames[index].transpose(2, 0, 1)
        assert np.mean((blue > red) == recording.masks[index]) > 0.998


def test_colour_masks_with_a_label_map(tmp_path):
    image, label = still()
    source = save(
        tmp_path / "in",
        [(image, np.uint8([(0, 0, 0), (9, 200, 3)])[label])],
        "JPEGImages",
        "SegmentationClass",
    )
    (source / "labelmap.txt").write_text("background:0,0,0::\ncup:1,1,1::\nposter:9,200,3::\n")
    (recording,) = simulate(source, duration=0.05)
    assert recording.classes[2] == "poster" and np.unique(recording.masks[0]).tolist() == [0, 2]


@pytest.mark.parametrize(
    "text",
    [
        "floor\nred box\n\n",
        "\ufefffloor; red box;\r\n",
        "# id name\n0 floor\n1 red box",
        'ID,Name\r\n1,"red box"\r\n0,floor\r\n,\r\n',
        "floor\t0\nred box\t1",
        "0: floor\n1: red box",
        "name\nfloor\nred box",
        "Classes of run 3\n\nClass Name\nfloor\nred box",
        "name,r,g,b\nfloor,0,0,0\nred box,9,9,9",
        'Our classes;;\nnote;label;class_id;pixels\n"big; flat";red box;1;5\nlow;floor;0;7\nrest;void;255;1',
        "0,floor,#000000,flat\n1,red box,#ff0000,small",
        "1 red box 9 9 9\n0 floor 0 0 0",
        "0 0 0\tfloor\n9 9 9\tred box",
        "id,category,name\n0,flat,floor\n1,thing,red box",
        "class_label\nfloor\nred box",
        "path: data\nnames:\n  1: red box\n  0: floor",
        "names:\n- floor\n- red box",
        '["floor", "red box"]',
        '{\n\t"red box": 1,\n\t"floor": 0\n}',
        "sep=,\nname\nfloor\nred box",
        "```csv\nname\nfloor\nred box\n```",
        'id,name,note\n0,floor,flat; grey\n1,red box,"small,\nand light"',
    ],
)
def test_class_names_as_people_save_them(tmp_path, text):
    (tmp_path / "names.txt").write_bytes(text.encode())
    masks = [save(tmp_path, [still()]) / "masks/f8.png"]
    assert ClassMap.from_masks(masks, tmp_path / "names.txt", None).classes == ("floor", "red box")


@pytest.mark.parametrize(
    "text",
    [
        "id,name\n0,floor\n2,box",
        "1 floor\n2 box",
        "id,name\n0,floor\n1,",
        "sky\nroad\npole, post",
        '[{"a": 1}]',
        "[a",
    ],
)
def test_class_lists_that_leave_ids_in_doubt_are_refused(tmp_path, text):
    (tmp_path / "names.txt").write_text(text)
    with pytest.raises(evseg.InputError, match="one name a line"):
        ClassMap.from_masks([save(tmp_path, [still()]) / "masks/f8.png"], tmp_path / "names.txt", None)


@pytest.mark.parametrize(
    "names", [("wall", "label"), ("background", "part 1", "part 2"), ("sky", "cup 1", "box 1"), ("0", "1")]
)
def test_names_that_look_like_headings_or_ids_stay_names(tmp_path, names):
    (tmp_path / "names.txt").write_text("\n".join(names))
    assert read_class_names(tmp_path / "names.txt") == names


def test_images_without_masks_are_not_dropped_silently(tmp_path):
    save(tmp_path / "train", [still()])
    save(tmp_path / "val", [(texture(1), None)])
    with pytest.warns(UserWarning, match="val.images has no masks"):
        assert [footage.split for footage in find_footage(tmp_path)] == ["train"]


SMOOTHED = cv2.GaussianBlur(still(ids=(0, 255))[1], (0, 0), 1)
TEN_BITS = texture(0).astype(np.uint16) * 4


@pytest.mark.parametrize(
    ("spoil", "flags", "cause"),
    [
        (lambda source: None, ["--classes", "one"], "--void 1"),
        (lambda source: None, ["--kind", "still"], "'stills'"),
        (lambda source: (source / "images/f9.png").unlink(), [], "f9.png has no image"),
        (lambda source: (source / "images/f9.png").write_bytes(b""), [], "f9.png cannot be read"),
        (lambda source: Image.new("L", (5, 4)).save(source / "masks/f9.png"), [], "f9.png is 5×4"),
        (lambda source: Image.fromarray(SMOOTHED).save(source / "masks/f9.png"), [], "f9.png has smoothed"),
        (lambda source: Image.fromarray(TEN_BITS).save(source / "images/f9.png"), [], "f9.png is uint16"),
        (lambda source: None, ["--classes", "floor,,box"], "one for each id"),
        (lambda source: None, ["--classes", "names.txt"], "names.txt does not exist"),
        (lambda source: (source / "images").rename(source / "other"), [], "no images of its own"),
        (lambda source: (source / "masks").rename(source / "other"), [], "--masks"),
    ],
)
def test_bad_footage_is_named_and_nothing_is_written(cli, tmp_path, spoil, flags, cause):
    spoil(source := save(tmp_path / "in", [still(0), still(1)]))
    run = cli(
        "simulate", "frames", source, "-o", tmp_path / "out", "--workers", 1, "--duration", 0.05, *flags
    )
    assert run.status == 2 and cause in run.err and not (tmp_path / "out").exists()


def test_the_footage_is_never_replaced(cli, tmp_path):
    save(tmp_path / "train", [still()])
    run = cli("simulate", "frames", tmp_path, "-o", tmp_path, "--overwrite")
    assert run.status == 2 and (tmp_path / "train/images/f8.png").exists()


def test_camvid_is_read_as_it_lies(real_data):
    found = find_footage(real_data / "camvid")
    assert [(one.split, len(one.masks)) for one in found] == [("train", 367), ("val", 101)]
