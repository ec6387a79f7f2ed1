"""Run the manual: each page's `hwnas` commands and Python blocks, in order, in a folder of its own.

In this short form every built-in space is the tiny one. With `--train`, a command that trains does so for one epoch on
small images. Without, it does all its checks and then finds the tests' finished search in its folder.
"""

import csv
import re
import shlex
import shutil
import tomllib
from pathlib import Path
from unittest import mock

import pytest

from hwnas.cli import application
from hwnas.runs import run
from hwnas.runs.settings import Settings
from search_spaces.blocks import BLOCKS
from search_spaces.spaces import SPACES, load_space

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page):
    return FENCED.findall(page.read_text("utf-8"))


def commands(script):
    lines = script.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("hwnas ")]


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


@pytest.fixture
def desk(page, finished, tiny_search, pytestconfig, tmp_path, monkeypatch):
    """A working folder with the files that the manual supposes its reader to have."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(finished.folder / "data", "cells")
    with Path("cells/data.yaml").open("a") as description:
        description.write("test: images/val\n")
    if not re.search(r'out[ =]"?runs/cells["\n]', page.read_text("utf-8")):
        copy_run(finished, "runs/cells")
    shutil.copytree(ROOT / "examples", "examples")
    for copy in ("yolov8n.onnx", "model.onnx"):
        shutil.copy(finished.model, copy)
    Path("photos").mkdir()
    for copy in ("picture.jpg", "photos/first.png"):
        shutil.copy("cells/images/val/0000.png", copy)

    def claim(folder, settings, real=run._claim):
        if settings.command == "adapt":
            real(folder, settings)
        else:
            copy_run(finished, folder)

    def shorten(command, real=Settings.of, **arguments):
        if command == "adapt" and not arguments.get("data"):
            return real(command, **arguments)
        given = command == "adapt" or arguments.get("model") or arguments.get("supernet")
        size = {} if given else {"input_size": tiny_search["input_size"]}
        return real(command, **arguments | size | {"epochs": 1, "batch_size": tiny_search["batch_size"]})

    if pytestconfig.getoption("train"):
        monkeypatch.setattr(Settings, "of", shorten)
    else:
        monkeypatch.setattr(run, "_claim", claim)
    monkeypatch.setattr("hwnas.cli.training.tune_for_training", lambda: None)
    with mock.patch.dict(SPACES, dict.fromkeys(SPACES, load_space(tiny_search["space"]))), mock.patch.dict(BLOCKS):
        yield


def copy_run(result, folder):
    shutil.copytree(result.folder, folder, ignore=shutil.ignore_patterns("data", ".lock"), dirs_exist_ok=True)


def time_on_a_board(samples):
    """The reader's part: fill in each latency, here a fifth over the predicted one."""
    rows = list(csv.DictReader(samples.read_text().splitlines()))
    with samples.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(row | {"latency_ms": 1.2 * float(row["predicted_ms"])} for row in rows)


@each([page for page in PAGES if any(kind == "python" or commands(text) for kind, text in blocks(page))])
def test_commands_and_code_run(page, desk):
    names = {}
    for kind, text in blocks(page):
        if kind == "python":
            exec(compile(text, page.name, "exec"), names)
        for words in commands(text) if kind == "sh" else ():
            if words[0] == "calibrate":
                time_on_a_board(Path(words[1]))
            assert not application()(words, standalone_mode=False), words


@each(PAGES)
def test_no_block_escapes_the_test(page):
    for kind, text in blocks(page):
        assert kind, f"Name this block's language, or call it text:\n{text}"
        if kind == "toml":
            tomllib.loads(text)


@each(PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCED.sub("", page.read_text("utf-8"))):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)$", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_each_figure_in_the_readme_is_in_the_table_that_it_cites():
    section = PAGES[0].read_text("utf-8").partition("## Figures")[2].partition("\n## ")[0]
    rows = [line.strip("|").split("|") for line in section.splitlines() if line.startswith("| ")][1:]
    assert rows
    for _, text, source in rows:
        assert re.search(r"\(experiments/\w+\.py\)", source)
        tables = " ".join((ROOT / path).read_text() for path in re.findall(r"experiments/results/\w+\.csv", source))
        values = [float(cell) for cell in re.findall(r"(?<![\w.-])-?\d+\.?\d*(?:e-?\d+)?(?=,|$)", tables, re.MULTILINE)]
        assert not re.search(r"(?<!\S)\d", text), f"Make each figure bold: {text}"
        for whole, decimals, percent in re.findall(r"\*\*(\d+)\.?(\d*)(%?)\*\*", text):
            figure, scale = float(f"{whole}.{decimals}0"), 100 if percent else 1
            assert any(abs(value * scale - figure) <= 0.501 * 10 ** -len(decimals) for value in values), figure
