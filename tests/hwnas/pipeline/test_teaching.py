"""The teacher here is a hand-made network that finds red and blue squares, so what it should label is known."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import hwnas
from hwnas.datasets import Sample
from hwnas.pipeline import prepare
from hwnas.runs.settings import Settings, total_steps
from hwnas.tasks.detect.nms import Detections
from hwnas.tasks.detect.pseudo_labels import refined_by, typical_hit
from hwnas.training.loop import loader_for
from tests.onnx_models import model, save

NAMES = ("red", "blue")


def square_finder(folder, names=NAMES, gain=20):
    """A cell of 16 pixels is an object if it is red or blue. Its head has one stride, and anchors."""
    weight, bias = np.zeros((3, 7, 3, 16, 16), "float32"), np.zeros((3, 7), "float32")
    weight[0, 4:] = gain / 256 * np.reshape([[1, -2, 1], [1, 0, -1], [-1, 0, 1]], (3, 3, 1, 1))
    bias[:, 4] = -10
    constants = {"w": weight.reshape(21, 3, 16, 16), "b": bias.ravel()}
    proto = model("y = Conv<strides=[16, 16]>(x, w, b)", "float[1, 3, 64, 64] x", **constants)
    del proto.opset_import[1:]
    proto.metadata_props.add(key="names", value=repr(dict(enumerate(names))))
    proto.metadata_props.add(key="anchors", value="16,16 40,40 50,50")
    return save(proto, folder, "teacher.onnx")


def draw(path, number):
    """A picture of 128x128 pixels with one square, which each number up to 31 has in another place or colour."""
    label, (row, column) = number % 2, divmod(number // 2, 4)
    pixels = np.full((128, 128, 3), 40, np.uint8)
    pixels[32 * row : 32 * row + 32, 32 * column : 32 * column + 32, 2 * label] = 255
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return label, [32 * column, 32 * row, 32 * column + 32, 32 * row + 32]


@pytest.fixture
def options(tmp_path):
    for split, numbers in (("train", (0, 3)), ("val", (4, 7))):
        for number in numbers:
            label, (left, top, *_) = draw(tmp_path / f"set/images/{split}/{number}.png", number)
            (folder := tmp_path / f"set/labels/{split}").mkdir(parents=True, exist_ok=True)
            (folder / f"{number}.txt").write_text(f"{label} {(left + 16) / 128} {(top + 16) / 128} 0.25 0.25")
    (tmp_path / "set/data.yaml").write_text("train: images/train\nval: images/val\nnames: [red, blue]")
    for number in (4, *range(8, 32, 3)):
        draw(tmp_path / f"more/{number:02}.png", number)
    common = {"architecture": "yolov8n", "input_size": 64, "device": "generic", "epochs": 4, "batch_size": 2}
    return common | {"data": tmp_path / "set", "teacher": square_finder(tmp_path), "unlabelled": tmp_path / "more"}


def prepared(options, **changes):
    return prepare(Settings.of("train", **options | changes))


def test_unlabelled_pictures_get_the_teachers_boxes_once_and_validation_stays_unseen(options, tmp_path):
    job, seen = prepared(options), []
    assert any("1 unlabelled image also found in the dataset" in text and "04.png" in text for text in job.warnings)
    assert total_steps(job.settings, job.dataset) == 4 * (2 + 8) // 2
    train = job.dataset.splits["train"]
    samples = job.teacher.teach(tmp_path, job.dataset, seen.append)(train)
    assert [progress[:3] for progress in seen] == [("label", step, 10) for step in range(1, 11)]
    assert [sample.image.stem for sample in samples[:4]] == ["0", "3"] * 2, "a quarter of the pictures, or more"
    for sample in samples:
        label, box = draw(tmp_path / "again.png", int(sample.image.stem))
        assert (sample.labels.tolist(), sample.boxes.tolist()) == ([label], [pytest.approx(box, abs=0.01)])

    assert len(json.loads((tmp_path / "teacher.json").read_text())["found"]) == 10
    again = replace(job.teacher, detector=None).teach(tmp_path, job.dataset, None)(train[:1])
    assert [sample.image for sample in again] == [sample.image for sample in samples if sample.image.stem != "3"]


def test_training_draws_the_taught_pictures(options, tmp_path, monkeypatch):
    def first_stage(schedule, run, model):
        raise LookupError({s.image.parent.name for s in loader_for(run, model.graph, run.training_samples, 0).samples})

    monkeypatch.setattr("hwnas.pipeline.train.train_stage", first_stage)
    with pytest.raises(LookupError) as stopped:
        hwnas.train(**options, out=tmp_path / "run")
    assert stopped.value.args == ({"train", "more"},)
    draw(tmp_path / "more/new.png", 30)
    with pytest.raises(hwnas.InputError, match="the unlabelled folder was another"):
        hwnas.train(**options, out=tmp_path / "run")


def test_classes_match_by_name_after_renaming(options, tmp_path):
    job = prepared(options, classes="square=red+blue")
    samples = job.teacher.teach(tmp_path, job.dataset, None)(job.dataset.splits["train"])
    assert {tuple(sample.labels) for sample in samples} == {(0,)}
    assert prepared(options, classes="square=red+blue", names="Red,BLUE").teacher.detector.names == ("square",)
    partial = square_finder(tmp_path, ("red", "cat"))
    assert any("does not know 'blue'" in text for text in prepared(options, teacher=partial, unlabelled=None).warnings)
    assert prepared(options, teacher=partial, names="red,blue").teacher.detector.names == NAMES


@pytest.mark.parametrize(
    ("teacher", "changes", "message"),
    [
        ({"names": ("cat", "dog")}, {}, "can teach nothing.*hwnas train"),
        ({"names": ("red", "dog")}, {}, "not 'blue', so it would teach that those are background"),
        ({"names": ("blue", "red")}, {}, "cannot teach: .*--colours bgr"),
        ({"gain": 0}, {}, "cannot teach"),
        ({}, {"teacher": None}, "Give --teacher too"),
        ({}, {"data": None}, "Give --data too"),
        ({}, {"unlabelled": "absent"}, "no folder with"),
        ({}, {"unlabelled": "set"}, "no new picture"),
    ],
)
def test_what_would_teach_wrongly_is_refused(teacher, changes, message, options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    square_finder(tmp_path, **teacher)
    with pytest.raises(hwnas.InputError, match=message):
        prepared(options, **changes)


def test_labels_stay_and_move_and_only_sure_new_objects_are_added():
    boxes, crowd = np.float32([[0, 0, 10, 10], [20, 0, 30, 10]]), np.float32([[0, 50, 40, 90]])
    sample = Sample("a", 100, 100, 0, boxes, np.int32([0, 1]), np.zeros(2, bool), crowd, np.int32([0]))
    rows = np.array([
        [60, 0, 70, 10, 0.95, 1],  # new
        [20, 0, 30, 10, 0.9, 0],  # a labelled object of another class
        [5, 55, 15, 65, 0.9, 1],  # in a crowd
        [1, 0, 11, 10, 0.8, 0],  # a hit
        [80, 0, 90, 10, 0.7, 1],  # new, but less sure than a typical hit
    ])  # fmt: skip
    found = Detections(rows[:, :4], rows[:, 4], rows[:, 5].astype(int))
    assert math.isclose(typical_hit([found], [sample]), 0.8)
    refined = refined_by(found, sample, sure=0.8)
    np.testing.assert_allclose(refined.boxes, [[0.4, 0, 10.4, 10], [20, 0, 30, 10], [60, 0, 70, 10]], atol=1e-6)
    assert (refined.labels.tolist(), refined.difficult.tolist()) == ([0, 1, 1], [False] * 3)
