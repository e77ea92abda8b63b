import json
import pickle
import shutil
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path as Outline
from PIL import Image
from small_capture import HEIGHT, WIDTH, mask

from evseg.core.errors import InputError, InputWarning
from evseg.formats.annotations import read_annotations
from evseg.formats.annotations.shapes import Polygon

FRAMES = [Path(f"{frame:06d}.png") for frame in range(4)]
COLOURS = np.array([(0, 0, 0), (10, 200, 30), (240, 20, 90)], np.uint8)
LABELMAP = "# label:color_rgb:parts:actions\r\nbox:10,200,30::\r\nbackground:9,9,9::\r\nmug:240,20,90::\r\n"
MUG_BY_PYCOCOTOOLS = "jf1>R10000000000000000000000000000000000000V;"
XML_LABELS = (
    "<meta><job><labels><label><name>box</name></label><label><name>mug</name></label></labels></job></meta>"
)


def read(folder):
    return pickle.loads(pickle.dumps(read_annotations(folder, FRAMES, (WIDTH, HEIGHT))))


def save(folder, image_of, frames=range(4), name="masks/{:06d}.png"):
    for frame in frames:
        path, image = folder / name.format(frame), image_of(mask(frame))
        path.parent.mkdir(parents=True, exist_ok=True)
        (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path)


def assert_masks(annotations, frames=(0, 1, 2, 3)):
    assert annotations.frames == frames
    for frame in frames:
        np.testing.assert_array_equal(annotations.masks[frame], mask(frame), strict=True)


def with_palette(ids, colours=COLOURS):
    image = Image.fromarray(ids)
    image.putpalette(colours.tobytes())
    return image


def runs(inside):
    return [0] * bool(inside[0]) + [len(list(run)) for _, run in groupby(inside)]


@pytest.mark.parametrize(
    "image_of",
    [
        lambda ids: ids,
        lambda ids: ids.astype(np.uint16),
        lambda ids: np.dstack([ids] * 3),
        with_palette,
        lambda ids: with_palette(ids, 255 - COLOURS),
        lambda ids: COLOURS[ids],
        lambda ids: Image.fromarray(COLOURS[ids]).quantize(),
        lambda ids: np.array([(255, 255, 255, 0), (10, 200, 30, 255), (240, 20, 90, 128)], np.uint8)[ids],
        lambda ids: np.array([(0, 0, 0), (128, 0, 0), (0, 128, 0)], np.uint8)[ids],
        lambda ids: np.array([(0, 0, 0), (240, 120, 240), (42, 125, 209)], np.uint8)[ids],
    ],
    ids=[
        "ids",
        "16 bits",
        "grey",
        "palette",
        "on white",
        "colours",
        "own palettes",
        "transparent",
        "VOC",
        "ESD-2",
    ],
)
def test_pngs_give_ids_that_last_when_an_object_leaves(tmp_path, image_of):
    save(tmp_path, image_of)
    assert_masks(read(tmp_path))


def test_colours_of_no_known_palette_name_their_ids(tmp_path):
    save(tmp_path, lambda ids: COLOURS[ids])
    assert read(tmp_path).classes == ("background", "#0ac81e", "#f0145a")


def test_black_and_white_masks_are_one_object(tmp_path):
    save(tmp_path, lambda ids: np.uint8(255) * (ids > 0), [1])
    with pytest.warns(InputWarning, match="white as object 1"):
        assert np.array_equal(read(tmp_path).masks[1], mask(1) > 0)


def test_the_real_esd_mask_keeps_all_ten_objects(tmp_path, real_data):
    (tmp_path / "masks").mkdir()
    shutil.copy(real_data / "esd-frame" / "Mask.png", tmp_path / "masks" / "000000.png")
    areas = np.bincount(read_annotations(tmp_path, FRAMES, (640, 480)).masks[0].ravel())
    assert len(areas) == 11 and areas.all() and (areas[1], areas[10]) == (14_073, 979)


@pytest.mark.parametrize("archive", [None, "masks", "masks/job_7", "task_export"])
def test_cvat_segmentation_masks_leave_out_untouched_frames(tmp_path, archive):
    export, colours = tmp_path / "masks", np.array([(9, 9, 9), *COLOURS[1:]], np.uint8)
    save(export, lambda ids: colours[ids], [0, 3], "SegmentationClass/rgb/frame_{:06d}.png")
    save(export, lambda ids: colours[0 * ids], [1, 2], "SegmentationClass/frame_{:06d}.png")
    save(export, lambda ids: 255 - colours[ids], range(4), "SegmentationObject/frame_{:06d}.png")
    (export / "labelmap.txt").write_text(LABELMAP, "utf-8-sig")
    if archive:
        export.rename(tmp_path / "unzipped")
        shutil.make_archive(str(tmp_path / archive), "zip", tmp_path / "unzipped")
    assert_masks(annotations := read(tmp_path), (0, 3))
    assert annotations.classes == ("background", "box", "mug")


def test_one_channel_masks_index_the_lines_of_the_labelmap(tmp_path):
    save(tmp_path, lambda ids: np.array([1, 0, 2], np.uint8)[ids])
    (tmp_path / "masks" / "labelmap.txt").write_text(LABELMAP)
    assert_masks(read(tmp_path))


@pytest.mark.parametrize(
    ("colours", "labelmap", "size"),
    [(COLOURS, LABELMAP, 8), (COLOURS, None, 1), ([(0, 0, 0), (51, 221, 255), (250, 50, 83)], None, 8)],
    ids=["not in the label map", "a stray pixel", "not one of ESD's"],
)
def test_an_unknown_colour_is_named_with_its_file(tmp_path, colours, labelmap, size):
    def stained(ids):
        image = np.array(colours, np.uint8)[ids]
        image[:size, :size] = 1, 2, 3
        return image

    save(tmp_path, lambda ids: np.array(colours, np.uint8)[ids])
    save(tmp_path, stained, [2])
    if labelmap:
        (tmp_path / "masks" / "labelmap.txt").write_text(labelmap)
    with pytest.raises(InputError, match=r"000002.png has the unknown colour \(1, 2, 3\)"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("image_of", "name", "cause"),
    [
        (lambda ids: ids[::2], "masks/{}.png", "64×24, but the calibration"),
        (lambda ids: ids, "masks/9{}.png", "no frame in rgb/ matches '90.png'"),
        (lambda ids: ids * np.uint16(1000), "masks/{}.png", "holds the id 2000"),
        (lambda ids: cv2.GaussianBlur(np.uint8(255) * (ids > 0), (5, 5), 1), "masks/{}.png", "smoothing"),
    ],
)
def test_masks_that_do_not_fit_stop_with_the_cause(tmp_path, image_of, name, cause):
    save(tmp_path, image_of, [0], name)
    with pytest.raises(InputError, match=cause):
        read(tmp_path)


def cvat_images(*shapes):
    images = (
        f'<image name="rgb/{i:06d}.png" width="64" height="48">{s}</image>' for i, s in enumerate(shapes)
    )
    return f"<annotations>{XML_LABELS}{''.join(images)}</annotations>"


@pytest.mark.filterwarnings("ignore:.*merge into one")
def test_cvat_xml_shapes(tmp_path):
    rle = ", ".join(map(str, runs((mask(3)[20:44, 30:60] == 2).ravel())))
    (tmp_path / "annotations.xml").write_text(
        cvat_images(
            '<polygon label="mug" points="36,26;56,26;56,40;36,40" z_order="1"/>'
            '<polygon label="box" points="40,30;50,30;50,35" z_order="0"/>'
            '<polyline label="box" points="10.0,8.0;26.0,8.0;26.0,24.0;10.0,24.0"/>',
            '<tag label="box"/>',
            '<box label="box" xtl="12" ytl="8" xbr="28" ybr="24"/>'
            '<box label="mug" xtl="39" ytl="23" xbr="53" ybr="43" rotation="90"/>',
            f'<mask label="mug" rle="{rle}" left="30" top="20" width="30" height="24"/>',
        )
    )
    assert_masks(read(tmp_path), (0, 2, 3))


def test_a_cvat_ellipse_turns_clockwise(tmp_path):
    ellipse = '<ellipse label="box" cx="30" cy="24" rx="20" ry="5" rotation="45"/>'
    (tmp_path / "annotations.xml").write_text(cvat_images(ellipse))
    ids = read(tmp_path).masks[0]
    assert ids.sum() == pytest.approx(np.pi * 100, rel=0.03) and ids[34, 40] and not ids[14, 40]


def test_tracks_of_one_label_keep_their_own_ids(tmp_path):
    box = '<box frame="{}" outside="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'.format
    first = "".join(box(frame, int(frame == 3), 10 + frame, 8, 26 + frame, 24) for frame in range(4))
    second = "".join(box(frame, 0, 36, 26, 56, 40) for frame in range(4))
    tracks = f'<track id="0" label="part">{first}</track><track id="1" label="part">{second}</track>'
    (tmp_path / "annotations.xml").write_text(f"<annotations>{tracks}</annotations>")
    assert_masks(annotations := read(tmp_path))
    assert annotations.classes == ("background", "part", "part 2")


def test_coco_polygons_and_run_lengths(tmp_path):
    def rle(frame, object_id):
        return {"size": [HEIGHT, WIDTH], "counts": runs((mask(frame) == object_id).T.ravel())}

    shapes = [(10, 7, [[36, 26, 56, 26, 56, 40, 36, 40]]), (10, 3, rle(0, 1))]
    shapes.append((13, 7, {"size": [HEIGHT, WIDTH], "counts": MUG_BY_PYCOCOTOOLS}))
    document = {
        "categories": [{"id": 7, "name": "mug"}, {"id": 3, "name": "box"}],
        "images": [{"id": 10 + i, "file_name": str(FRAMES[i]), "width": 64, "height": 48} for i in range(4)],
        "annotations": [{"image_id": i, "category_id": c, "segmentation": s} for i, c, s in shapes],
    }
    (tmp_path / "annotations").mkdir()
    (tmp_path / "annotations" / "instances_default.json").write_text(json.dumps(document))
    assert_masks(read(tmp_path), (0, 3))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("annotations.xml", "<annotations><image", "not a whole CVAT export"),
        ("annotations.xml", cvat_images('<polygon label="box"/>'), "no 'points'"),
        (
            "annotations.xml",
            cvat_images('<mask label="a" rle="3" left="0" top="0" width="2" height="2"/>'),
            "runs",
        ),
        ("instances.json", "[]", "not a whole COCO export"),
        ("masks.zip", "PK", "cannot be unzipped"),
    ],
)
def test_broken_exports_stop_with_the_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        read(tmp_path)


@given(st.integers(0, 2**32), st.integers(3, 12))
def test_polygons_cover_the_pixel_centres_that_matplotlib_finds_inside(seed, corners):
    outline = np.random.default_rng(seed).uniform(-10, 40, (corners, 2))
    rows, inside = Polygon(outline).covers(30, 20)
    painted = np.zeros((20, 30), bool)
    painted[rows] = inside
    centres = np.indices((20, 30))[::-1].reshape(2, -1).T + 0.5
    assert np.array_equal(painted.ravel(), Outline(outline).contains_points(centres))


def cvat_video(folder, tracks, stop=3, kind="task", mode="annotation", step=""):
    """`tracks` list the frames and the left edge of a box. CVAT ends each with one that is outside."""
    box = '<box frame="{}" outside="{}" xtl="{}" ytl="8" xbr="{}" ybr="24"/>'.format
    body = ""
    for number, (frames, left) in enumerate(tracks):
        boxes = [box(frame, int(frame not in frames), left, left + 9) for frame in (*frames, frames[-1] + 1)]
        body += f'<track id="{number}" label="cup">{"".join(boxes)}</track>'
    meta = f"<mode>{mode}</mode><stop_frame>{stop}</stop_frame><frame_filter>{step}</frame_filter>"
    (folder / "annotations.xml").write_text(
        f"<annotations><meta><{kind}>{meta}</{kind}></meta>{body}</annotations>"
    )
    return folder


@pytest.mark.parametrize("kind", ["task", "job"])
@pytest.mark.parametrize("stop", [2, 4])
def test_frame_numbers_of_a_task_of_other_frames_are_refused(tmp_path, kind, stop):
    with pytest.raises(InputError, match=f"size is {stop + 1} frames, but there are 4.*CVAT for images"):
        read(cvat_video(tmp_path, [([0, 1], 2)], stop, kind))


def test_a_task_with_a_frame_step_keeps_the_numbers_of_all_frames(tmp_path):
    assert read(cvat_video(tmp_path, [([0, 2], 2)], stop=2, step="step=2")).frames == (0, 2)


def test_frame_numbers_are_refused_if_cvat_may_have_sorted_the_names_otherwise(tmp_path):
    frames = [Path(f"{number}.png") for number in (8, 9, 10, 11)]
    with pytest.raises(InputError, match="sorted their names as text"):
        read_annotations(cvat_video(tmp_path, [([1], 2)]), frames, (WIDTH, HEIGHT))
    video = cvat_video(tmp_path, [([1], 2)], mode="interpolation")
    assert read_annotations(video, frames, (WIDTH, HEIGHT)).frames == (1,)


def test_plain_shapes_in_a_video_export_keep_their_labels_id(tmp_path):
    with pytest.warns(InputWarning, match=r"\(cup\) .* merge into one object"):
        annotations = read(cvat_video(tmp_path, [([0], 2), ([1], 2), ([1], 30), ([3], 9)]))
    assert annotations.classes == ("background", "cup")
    assert [annotations.masks[frame].sum() for frame in annotations.frames] == [144, 288, 144]


@pytest.mark.filterwarnings("error")
def test_a_rotated_coco_box_is_turned_and_the_parts_of_one_object_give_no_warning(tmp_path):
    turned = {"image_id": 0, "segmentation": [], "bbox": [12, 22, 40, 4], "attributes": {"rotation": 90.0}}
    parts = {"image_id": 1, "segmentation": [[0, 0, 4, 0, 4, 4], [9, 9, 14, 9, 14, 14]]}
    document = {
        "categories": [{"id": 1, "name": "pen"}],
        "images": [{"id": i, "file_name": str(FRAMES[i]), "width": 64, "height": 48} for i in range(2)],
        "annotations": [shape | {"category_id": 1} for shape in (turned, parts)],
    }
    (tmp_path / "instances.json").write_text(json.dumps(document))
    expected = np.zeros((HEIGHT, WIDTH))
    expected[4:44, 30:34] = 1
    assert np.array_equal(read(tmp_path).masks[0], expected)


def test_labels_named_by_number_keep_their_numbers(tmp_path):
    save(tmp_path, lambda ids: COLOURS[ids], [0])
    (tmp_path / "masks/labelmap.txt").write_text(
        "1:1,1,1::\n10:10,200,30::\n2:240,20,90::\nbackground:0,0,0::"
    )
    annotations = read(tmp_path)
    assert np.array_equal(annotations.masks[0], np.array([0, 10, 2])[mask(0)])
    assert annotations.classes == ("background", *map(str, range(1, 11)))
