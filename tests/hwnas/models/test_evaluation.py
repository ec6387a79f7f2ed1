import json
import subprocess
import sys

import numpy as np
import pytest

from hardware.errors import InputError
from hwnas.datasets import load_dataset
from hwnas.models.detector import Detector
from hwnas.models.evaluation import evaluate
from hwnas.profiling import profile

CAT, DOG = (16, 32, 16, 16), (48, 24, 32, 16)
PERFECT = [(*CAT, 0.9, 0), (*DOG, 0, 0.8)]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"half": True},
        {"shape": (4, 3, 64, 64)},
        {"shape": ("batch", 3, "height", "width"), "imgsz": "[64, 64]"},
        {"names": '{"1": "dog", "0": "cat"}'},
        {"names": "['cat', 'dog']"},
        {"names": "['Cat', 'DOG']"},
    ],
    ids=["plain", "fp16", "fixed batch", "free size", "json names", "listed names", "capitals"],
)
def test_a_perfect_detector_scores_one(write_model, pets, options):
    result = evaluate(write_model(PERFECT, **options), pets)
    assert (result.map50, result.map50_95) == pytest.approx((1, 1))
    assert (result.split, result.images, result.synthetic, result.warnings) == ("val", 1, False, ())


def test_classes_match_by_name_not_by_number(write_model, pets):
    assert evaluate(write_model(PERFECT, names="{0: 'dog', 1: 'cat'}"), pets).map50 == 0
    rows = [(*CAT, 0, 0.5, 0.9), (*DOG, 0.8, 0, 0)]
    assert evaluate(write_model(rows, names="{0: 'dog', 1: 'eel', 2: 'cat'}"), pets).map50 == pytest.approx(1)


def test_a_box_counts_only_for_its_best_class(write_model, pets):
    assert evaluate(write_model([(*CAT, 0.8, 0.9), (*DOG, 0, 0.95)]), pets).map50 == pytest.approx(0.5)


def test_a_class_that_the_model_lacks_scores_zero_with_a_warning(write_model, pets):
    result = evaluate(write_model(PERFECT, names="{0: 'cat', 1: 'fox'}"), load_dataset(pets), split="train")
    assert (result.map50, result.split) == (pytest.approx(0.5), "train")
    assert "no class named 'dog'" in result.warnings[0]


def test_a_detector_that_finds_nothing_fails_unless_hwnas_trained_it(write_model, pets):
    result = evaluate(write_model([(*CAT, 0, 0)]), pets)
    assert result.map50_95 == 0 and "no other range or order of colours helps" in result.failure
    result = evaluate(write_model([(*CAT, 0, 0)], **{"hwnas.device": "generic"}), pets)
    assert result.failure is None and "train it for longer" in result.warnings[0]


def test_a_model_for_other_classes_is_refused(write_model, pets):
    with pytest.raises(InputError, match="Classes match by name"):
        evaluate(write_model(PERFECT, names="{0: 'car', 1: 'bus'}"), pets)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": np.zeros((1, 64, 8, 8), np.float32)}, "gives 1x64x8x8 for 2 classes"),
        ({"output": np.zeros((1, 300, 7), np.float32)}, "gives 1x300x7 for 2 classes"),
        ({"shape": (1, 5, 64, 64)}, "takes 5 channels"),
        ({"shape": (1, 3, 10**5, 10**5)}, "smaller size"),
        ({"names": None}, "no readable `names`"),
        ({"names": "list('ab')"}, "no readable `names`"),
    ],
)
def test_other_conventions_are_explained(write_model, options, message):
    with pytest.raises(InputError, match=message):
        Detector(write_model(PERFECT, **options))


def test_what_is_no_model_is_refused(pets):
    with pytest.raises(InputError, match="no model file"):
        Detector(pets / "gone.onnx")
    with pytest.raises(InputError, match="not an ONNX model"):
        Detector(pets / "classes.txt")


def test_command_labels_synthetic_scores_and_simulated_costs(write_model, pets, cli):
    (pets / "data.yaml").write_text("synthetic: true\ntrain: train\nval: val\nnames: [cat, dog]\n")
    done = cli("evaluate", write_model(PERFECT), "--data", pets, "--device", "stm32n6")
    assert "Simulated on stm32n6" in done.stdout
    assert "1 synthetic images" in done.stdout
    assert ["all", "2", *["1.000"] * 4] in [line.split() for line in done.stdout.splitlines()]


def test_command_agrees_with_the_independent_scorer_and_with_profile(shared, cli):
    model, labels, scorer = (
        shared / "datasets" / name for name in ("yolov8n-bccd-192.onnx", "bccd-unseen.json", "score.py")
    )
    theirs = json.loads(subprocess.check_output([sys.executable, scorer, model, labels]))
    ours = json.loads(cli("evaluate", model, "--data", labels, "--device", "stm32n6", "--json").stdout)
    assert {key: ours[key] for key in theirs} == pytest.approx(theirs, abs=1e-3)
    assert ours["latency_ms"] == pytest.approx(profile(model, "stm32n6").latency_ms)


def test_agnostic_nms_removes_the_second_class_of_one_object(write_model, pets):
    model = write_model([*PERFECT, (*CAT, 0, 0.85)])
    plain, agnostic = evaluate(model, pets), evaluate(model, pets, agnostic_nms=True)
    assert (plain.precision, plain.per_class["dog"].precision, plain.recall) == (0.75, 0.5, 1)
    assert (plain.confusion, agnostic.confusion[2]) == (((1, 0, 0), (0, 1, 0), (0, 1, 0)), (0, 0, 0))
    assert agnostic.precision == 1


def test_command_gives_the_figures_at_a_threshold_as_json_and_as_a_page(write_model, pets, cli, tmp_path):
    flags = ("--min-score", 0.85, "--device", "stm32n6", "--json", "--html", tmp_path / "page.html")
    found = json.loads(cli("evaluate", write_model(PERFECT), "--data", pets, *flags).stdout)
    assert [found[key] for key in ("precision", "recall", "best_min_score", "device_precision")] == [
        0.5,
        0.5,
        0.4,
        "int8",
    ]
    assert found["confusion"] == [[1, 0, 0], [0, 0, 1], [0, 0, 0]]
    page = (tmp_path / "page.html").read_text()
    assert page.count("<img") == 2 and 'class="matrix"' in page and "could not be drawn" not in page
