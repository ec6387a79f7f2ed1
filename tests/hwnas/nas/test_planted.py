"""Generated tasks whose best use of one budget is known. Each differs from a plain task in one thing."""

import numpy as np
import pytest
from PIL import Image

from hwnas.pipeline import prepare
from hwnas.runs.run import Run
from hwnas.runs.settings import Settings

SIDE, BUDGET = 96, {"device": "stm32n6", "max_latency_ms": 0.9, "worst_case": False}
COLOURS = np.uint8([[230, 60, 60], [60, 90, 230]])


def plain(picture, random, side=15):
    """A square's class is its own colour."""
    label = random.integers(2)
    return label, np.tile(COLOURS[label], (side, side, 1))


def tiny(picture, random):
    return plain(picture, random, side=4)


def context(picture, random):
    """All squares are alike. Their class is a pattern of five bands along the top, which only deep layers see."""
    colours = COLOURS[(label := random.integers(32)) >> np.arange(5) & 1]
    picture[:8] = colours[np.arange(SIDE) * 5 // SIDE]
    return label, np.full((15, 15, 3), 220)


def look_alike(picture, random):
    """A square's class is a pattern of five rows, each light or dark."""
    rows = 110 + 110 * ((label := random.integers(32)) >> np.arange(5) & 1)
    return label, np.tile(rows.repeat(3)[:, None, None], (1, 15, 3))


def job_for(task, folder, **arguments):
    random, classes = np.random.default_rng(0), 32 if task in (look_alike, context) else 2
    for kind in ("images", "labels"):
        (folder / kind).mkdir(parents=True)
    for index in range(320):
        picture = random.integers(20, 70, (SIDE // 8, SIDE // 8, 3), np.uint8).repeat(8, 0).repeat(8, 1)
        label, patch = task(picture, random)
        x, y, side = random.integers(8, 72), random.integers(52, 76), len(patch)
        picture[y : y + side, x : x + side] = patch
        Image.fromarray(picture).save(folder / "images" / f"{index}.png", compress_level=1)
        box = np.array([x + side / 2, y + side / 2, side, side]) / SIDE
        (folder / "labels" / f"{index}.txt").write_text(f"{label} {' '.join(map(str, box))}")
    (folder / "classes.txt").write_text("\n".join(f"kind {index}" for index in range(classes)))
    return prepare(Settings.of("search", data=folder, **BUDGET, **arguments))


def winner_of(task, folder):
    """Its choices, which the search stage settles. In a decoupled head, classes have a width of their own."""
    folder.mkdir(exist_ok=True)
    (space := folder / "space.toml").write_text(
        'base = "nano"\nactivations = ["relu"]\n'
        'layouts = [{block = "vgg", neck = "fpn", pooling = "residual", strides = [8, 16]}]'
    )
    job = job_for(task, folder / "data", space=space, input_size=SIDE, epochs=150, augment="none", batch_size=16)
    run = Run(folder, job.settings, job.budgets, job.classes, job.dataset)
    return job.stages[0](run, job.start).architecture.choices


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    return winner_of(plain, tmp_path_factory.mktemp("plain"))


@pytest.mark.slow
@pytest.mark.parametrize(("task", "stride"), [(plain, 8), (tiny, 4)])
def test_tiny_objects_get_a_fine_stride(task, stride, tmp_path):
    assert job_for(task, tmp_path, input_size=SIDE).strategy.candidate.layout.strides[0] == stride


@pytest.mark.slow
def test_context_gets_the_deep_layers(usual, tmp_path):
    def deep_channels(choices):
        stage = choices["backbone.down16.width"] * (1 + choices["backbone.stage16.depth"])
        return stage + choices.get("backbone.sppf.unit1.half", 0)

    found = winner_of(context, tmp_path)
    assert found["backbone.stage16.depth"] >= 1
    assert deep_channels(found) > deep_channels(usual)


@pytest.mark.slow
def test_many_look_alike_classes_get_a_wide_class_head(usual, tmp_path):
    def class_channels(choices):
        return sum(choices[f"head.stride{stride}.class.width"] for stride in (8, 16))

    found = winner_of(look_alike, tmp_path)
    assert class_channels(found) > 1.1 * class_channels(usual)
