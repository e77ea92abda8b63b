"""The annotation page, driven by mouse and keys in Chromium."""

import re
import shutil

import numpy as np
import pytest
from tiny_teachers import FRAME_US, HEIGHT, WIDTH, BrightSam, picture_at, square_at

from evseg.formats.annotations.editable import edit_masks
from evseg.formats.images.files import read_ids, write_image
from evseg.teachers.annotation.editor import Editor
from evseg.teachers.annotation.subject import open_subject
from evseg.web.annotate import AnnotationPage
from evseg.web.server import serve


class User:
    """Each gesture waits until the page has shown its result."""

    def __init__(self, page, folder):
        self.page, self.folder = page, folder
        self.settle()

    def settle(self):
        self.page.locator("body[aria-busy=false]").wait_for()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
        self.settle()

    def drag(self, start, end=None, button="left"):
        box, mouse = self.page.locator("canvas").bounding_box(), self.page.mouse
        for (x, y), action in ((start, mouse.down), (end or start, mouse.up)):
            mouse.move(box["x"] + x * box["width"] / WIDTH, box["y"] + y * box["height"] / HEIGHT)
            action(button=button)
        self.settle()

    @property
    def status(self):
        return self.page.locator("#status").inner_text()

    @property
    def frame(self):
        return int(re.search(r"\d+", self.status)[0])

    @property
    def saved(self):
        return read_ids(self.folder / f"masks/{self.frame}.png")


@pytest.fixture
def user(tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    (tmp_path / "rgb").mkdir()
    for frame in range(9):
        write_image(tmp_path / f"rgb/{frame}.png", picture_at(frame * FRAME_US))
    with (
        open_subject(tmp_path, None, None, False) as subject,
        edit_masks(tmp_path, subject.names, subject.size) as masks,
        serve("annotate", AnnotationPage(Editor(subject, masks, BrightSam())).routes) as address,
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium) as browser,
    ):
        page, faults = browser.new_page(viewport={"width": 900, "height": 700}), []
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(address)
        yield User(page, tmp_path)
        assert not faults


def test_annotating_from_start_to_finish(user):
    first = user.frame
    square, left = square_at(first * FRAME_US), 10 + 4 * first
    assert 2 <= first <= 6
    user.drag((left - 4, 25), (left + 35, 65))
    assert np.array_equal(user.saved, square)

    user.drag((left + 15, 45), button="right")
    assert (user.saved[45, left + 15], user.saved[32, left + 2]) == (0, 1)
    user.press("Control+z")
    assert np.array_equal(user.saved, square)

    user.press("r", *"<b>cup", "Enter")
    assert user.page.locator("#objects button").all_inner_texts() == ["<b>cup"]
    assert (user.folder / "masks/labelmap.txt").read_text().splitlines()[1].startswith("<b>cup:")
    user.press("r", ":", "Enter")
    assert "cannot be a label" in user.page.locator("#error").inner_text()

    user.press("ArrowRight", "ArrowRight")
    assert (user.frame, user.status.endswith(f"carried from frame {first}")) == (first + 2, True)
    assert not (user.folder / f"masks/{first + 2}.png").exists()
    user.press("Enter")
    carried, truth = user.saved > 0, square_at(user.frame * FRAME_US)
    assert (carried & truth).sum() / (carried | truth).sum() > 0.85

    user.press("n", "b")
    user.drag((100, 80), (120, 80))
    user.press("r", *"<b>cup", "Enter")
    assert user.page.locator("#objects button").all_inner_texts() == ["<b>cup", "<b>cup #2"]
    user.press("e")
    user.drag((120, 80))
    assert (user.saved[80, 100], user.saved[80, 120], user.saved[45, left + 23]) == (2, 0, 1)
    user.press("Delete")
    assert user.saved.max() == 1

    user.press("ArrowUp")
    assert user.frame == first
    user.page.click("#finish")
    user.settle()
    assert user.status.startswith("All is saved")
