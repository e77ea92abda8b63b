"""The manual's examples run, its commands parse, and what it names exists. test_walks.py runs the walks."""

import pkgutil
import re
import shlex
import shutil
from pathlib import Path

import pytest
from typer.main import get_command

import evseg
from evseg.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
WALKS = list((ROOT / "docs/start").glob("*.md"))
NOT_PYTHON = {"evseg.architectures", "evseg.representations", "evseg.losses"}  # Entry point groups.


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language) and page not in WALKS]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    scenes = evseg.simulate(
        "motion", tmp_path_factory.mktemp("docs"), scenes=1, seconds=0.3, width=96, height=64
    )
    return next(scenes.glob("train/*.h5"))


@pages_with("python")
def test_python_examples_run(page, recording, tmp_path, monkeypatch):
    shutil.copy(recording, tmp_path / "recording.h5")
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in blocks(page, "python"):
        exec(compile(example, page.name, "exec"), names)


@pages_with("sh")
def test_commands_parse(page):
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        if line.startswith("evseg "):
            command, (_, *words) = get_command(app), shlex.split(line, comments=True)
            while words and words[0] in getattr(command, "commands", ()):
                command = command.commands[words.pop(0)]
            assert command.make_context("evseg", words).args == [], line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_source_files_and_scripts_that_are_named_exist(page):
    known = [
        f"/{file.relative_to(ROOT).as_posix()}"
        for folder in ("src", "benchmarks", "tests", "ros")
        for file in (ROOT / folder).rglob("*.py")
    ]
    names = set(re.findall(r"\w[\w/.]*\.py\b", page.read_text("utf-8"))) - {"my_nets.py"}
    missing = [name for name in names if not any(file.endswith(f"/{name}") for file in known)]
    assert [name for name in missing if "NAME" not in name] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_python_names_exist(page):
    for name in set(re.findall(r"(?<![\w/.\"-])evseg(?:\.\w+)+", page.read_text("utf-8"))) - NOT_PYTHON:
        pkgutil.resolve_name(name)


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT).as_posix()}" not in readme] == []


def test_the_version(cli):
    version = re.search(r'^version = "(.*)"', (ROOT / "pyproject.toml").read_text("utf-8"), re.MULTILINE)[1]
    assert cli("--version").out == f"evseg {version}\n"
