import re

import pytest

from hardware.errors import InputError
from hwnas.datasets import load_dataset


@pytest.mark.parametrize(
    ("labels", "images", "lists"),
    [
        ("Annotations", "JPEGImages", "ImageSets/Main"),
        ("VOCdevkit/VOC2007/Annotations", "VOCdevkit/VOC2007/JPEGImages", "VOCdevkit/VOC2007/ImageSets/Main"),
        ("{split}", "{split}", None),
        ("{split}/annotations", "{split}/images", None),
        ("annotations/{split}", "images/{split}", None),
    ],
)
def test_layouts(twin, labels, images, lists):
    twin.voc(labels, images, lists=lists)
    dataset = load_dataset(twin.root)
    twin.check(dataset)
    assert dataset.format == "voc"


def test_without_image_sets_a_validation_split_is_made(twin):
    twin.voc(lists=None)
    dataset = load_dataset(twin.root)
    assert len(dataset.splits["val"]) == 1
    assert (
        twin.scenes_of([*dataset.splits["train"], *dataset.splits["val"]]) == twin.scenes["train"] | twin.scenes["val"]
    )


@pytest.mark.parametrize("absent", [None, "train", "val"])
def test_trainval_never_puts_validation_images_into_training(twin, absent):
    twin.voc()
    twin.write("ImageSets/Main/trainval.txt", "a\nb\nc\nd\ne\n")
    twin.write("ImageSets/Main/cat_train.txt", "d 1\n")
    twin.write("ImageSets/Segmentation/train.txt", "d\n")
    twin.image("SegmentationClass/a.png")
    if absent:
        (twin.root / f"ImageSets/Main/{absent}.txt").unlink()
    twin.check(load_dataset(twin.root))


def test_trainval_alone_is_the_training_data(twin):
    twin.voc(lists=None)
    twin.write("ImageSets/Main/trainval.txt", "a\nb\nc\nd\n")
    twin.write("ImageSets/Main/test.txt", "e\n")
    counts = {name: len(samples) for name, samples in load_dataset(twin.root).splits.items()}
    assert counts == {"train": 3, "val": 1, "test": 1}


PART = "<part><name>ear</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>"


@pytest.mark.parametrize(
    ("pattern", "replacement", "warnings"),
    [
        (r"(m..>\d+)<", r"\1.0<", []),
        (r"(<width>|<height>)\d+", r"\g<1>0", []),
        (r"<size>.*</size>", "", []),
        (r"<width>\d+", "<width>640", ["5 wrong recorded image sizes"]),
        (r"<filename>.", "<filename>a", []),
        (r"<difficult>", PART + "<difficult>", []),
        (r"<name>(\w+)", r"<name>\n  \1\n", []),
        (r"^", '\ufeff<?xml version="1.0" encoding="utf-8"?>\r\n', []),
    ],
    ids=["decimals", "zero size", "no size", "wrong size", "stale filename", "parts", "spaces", "bom"],
)
def test_spellings(twin, pattern, replacement, warnings):
    twin.voc(rewrite=lambda text: re.sub(pattern, replacement, text))
    twin.check(load_dataset(twin.root), warnings=warnings)


def test_difficult_boxes_are_kept_and_marked(twin):
    twin.voc(rewrite=lambda text: text.replace("dog</name><difficult>0", "dog</name><difficult>1"))
    dataset = load_dataset(twin.root)
    twin.check(dataset, warnings=["3 difficult boxes"])
    assert dataset.splits["train"][0].difficult.tolist() == [False, True]


def test_filename_finds_an_image_that_is_named_otherwise(twin):
    twin.voc()
    (twin.root / "Annotations/a.xml").rename(twin.root / "Annotations/first.xml")
    twin.check(load_dataset(twin.root))


def test_splits_may_reuse_names(twin):
    twin.voc("{split}/annotations", "{split}/images", lists=None)
    (twin.root / "val/images/d.jpg").rename(twin.root / "val/images/a.jpg")
    (twin.root / "val/annotations/d.xml").rename(twin.root / "val/annotations/a.xml")
    splits = load_dataset(twin.root).splits
    assert twin.scenes_of(splits["train"])["a"] == twin.scenes["train"]["a"]
    assert twin.scenes_of(splits["val"])["a"] == twin.scenes["val"]["d"]


def test_labels_without_an_image_are_refused(twin):
    twin.voc()
    (twin.root / "JPEGImages/b.jpg").unlink()
    with pytest.raises(InputError, match=r"b\.xml: these labels match no image"):
        load_dataset(twin.root)


def test_a_listed_image_that_is_missing_is_refused(twin):
    twin.voc()
    twin.write("ImageSets/Main/val.txt", "d\ngone\n")
    with pytest.raises(InputError, match=r"val\.txt, line 2: there is no image named 'gone'"):
        load_dataset(twin.root)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("<xmax>72</xmax>", "", r"a\.xml, object 2 needs"),
        (">72<", ">wide<", r"a\.xml, object 2: 'wide'"),
        ("72</xmax>", "72", r"a\.xml: not valid XML.*line 3"),
    ],
)
def test_bad_files_are_refused_by_place(twin, old, new, message):
    twin.voc(rewrite=lambda text: text.replace(old, new))
    with pytest.raises(InputError, match=message):
        load_dataset(twin.root)
