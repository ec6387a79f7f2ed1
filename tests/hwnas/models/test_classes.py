import numpy as np
import pytest

import hwnas
from hwnas.datasets import load_dataset
from hwnas.datasets.classes import CLASSES_KEY, entries_of, renaming_for, renumbering, with_classes
from hwnas.models.detector import Detector
from hwnas.runs.settings import Settings, load_inputs

CAT, DOG = (16, 32, 16, 16), (48, 24, 32, 16)
NAMES = ["cat", "C++", "-5", "dog"]


@pytest.mark.parametrize(
    ("given", "classes", "numbers"),
    [
        ("dog, cat,", ("dog", "cat"), [1, -1, -1, 0]),
        ([3, "-5"], ("dog", "-5"), [-1, -1, 1, 0]),
        ("-cat,--5", ("C++", "dog"), [-1, 0, -1, 1]),
        ("pet = cat + dog,*", ("pet", "C++", "-5"), [0, 1, 2, 0]),
        ("thing=*,-cat", ("thing",), [-1, 0, 0, 0]),
        ({"cat": "C++"}, ("cat",), [0, 0, -1, -1]),
        ("cat=dog,dog=cat", ("cat", "dog"), [1, -1, -1, 0]),
    ],
)
def test_classes_are_kept_dropped_and_merged(given, classes, numbers):
    found = renumbering(renaming_for(entries_of(given), NAMES), NAMES)
    assert (found[0], found[1].tolist()) == (classes, numbers)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("Cat", "Did you mean 'cat'"),
        ("4", "no such"),
        ("a=cat,-cat", "twice"),
        (" ,", "no class"),
        ("=cat", "new name"),
    ],
)
def test_a_mistake_is_named(given, message):
    with pytest.raises(hwnas.InputError, match=message):
        renaming_for(entries_of(given), NAMES)


def test_a_run_trains_on_the_chosen_classes_and_its_warnings_follow(pets):
    (pets / "classes.txt").write_text("cat\ndog\neel\n")
    with (pets / "train/a.txt").open("a") as labels:
        labels.write("1 0.25 0.5 0.25 0.5\n")
    whole = load_dataset(pets)
    settings, merged, _ = load_inputs(Settings.of("train", data=pets, device="generic", classes="pet=cat+dog"))
    assert merged.classes == ("pet",) and merged.splits["train"][0].labels.tolist() == [0, 0]
    assert ("eel" in whole.warnings[0], merged.warnings) == (True, ())
    assert settings.digests["data"] != whole.digests["data"] and whole.metadata.items() < merged.metadata.items()
    np.testing.assert_array_equal(with_classes(whole, ["dog"]).splits["val"][0].boxes, [[64, 0, 128, 32]])
    assert hwnas.describe_dataset(pets, classes="-dog").splits["train"].boxes_per_class == {"cat": 1, "eel": 0}
    with pytest.raises(hwnas.InputError, match="train split has no box"):
        with_classes(whole, ["eel"])


def test_a_model_that_was_trained_on_merged_classes_is_scored_on_them(write_model, pets):
    stated = with_classes(load_dataset(pets), ["pet=cat+dog"]).metadata[CLASSES_KEY]
    model = write_model([(*CAT, 0.9), (*DOG, 0.8)], names="{0: 'pet'}", **{CLASSES_KEY: stated})
    for result in (hwnas.evaluate(model, pets), hwnas.evaluate(model, pets, classes="pet=cat+dog")):
        assert (result.map50, result.per_class["pet"].boxes) == (pytest.approx(1), 2)


def test_a_models_classes_merge_before_nms_and_a_dropped_one_takes_its_boxes_along(write_model, pets):
    rows = [(*CAT, 0.9, 0, 0), (*CAT, 0, 0.7, 0), (*DOG, 0.5, 0, 0.8)]
    model = write_model(rows, names="{0: 'lynx', 1: 'tiger', 2: 'dog'}")
    found = hwnas.Predictor(model, classes="cat=lynx+tiger")(pets / "val/a.png")
    assert [(each.name, each.score) for each in found] == [("cat", 0.9)]
    result = hwnas.evaluate(model, pets, classes="cat=lynx+tiger,dog")
    assert (result.precision, result.recall, result.warnings) == (1, 1, ())


def test_classes_that_the_model_spells_otherwise_are_merged_and_scored_alike(write_model, pets):
    model = write_model([(*CAT, 0.9, 0), (*DOG, 0, 0.8)], names="{0: 'CAT', 1: 'dog'}")
    for classes in ("pet=cat+dog", "cat", "own=cat,other=*", "pet=cat+CAT+dog"):
        assert hwnas.evaluate(model, pets, classes=classes).map50 == pytest.approx(1), classes
    dataset = load_dataset(pets)
    (found,) = Detector(model).detect_all(dataset.splits["val"], dataset.classes)
    assert sorted(found.labels) == [0, 1]
