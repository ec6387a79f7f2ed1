import re
import shutil

import pytest

from hardware.errors import InputError
from hwnas.datasets import load_dataset


def test_folder_and_yaml_file_load_alike(twin):
    yaml = twin.yolo()
    twin.check(load_dataset(yaml))
    twin.check(load_dataset(str(twin.root)))
    assert load_dataset(twin.root).format == "yolo"


@pytest.mark.parametrize(
    "names",
    [
        "names:\n  - cat\n  - dog",
        "names:\n  1: dog\n  0: cat",
        "nc: 2\nnames: {'0': cat, '1': dog}\ntest:\ndownload: exit 1",
        "names: pets.names",
    ],
)
def test_names(twin, names):
    twin.yolo()
    twin.write("pets.names", "cat\ndog\n")
    twin.check(load_dataset(twin.yaml(names=names)))


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        ("names: [no, 007]", ("no", "007")),
        ("names: [猫, чёрный пёс]", ("猫", "чёрный пёс")),
        ("nc: 2", ("class0", "class1")),
    ],
)
def test_names_stay_as_written(twin, names, classes):
    twin.yolo()
    twin.check(load_dataset(twin.yaml(names=names)), classes=classes)


def test_names_numbered_with_gaps(twin):
    twin.yolo(rewrite=lambda text: re.sub("(?m)^1 ", "5 ", text))
    twin.check(load_dataset(twin.yaml(names="names: {0: cat, 5: dog}")))


def test_a_repeated_name_is_one_class(twin):
    twin.yolo(rewrite=lambda text: re.sub("(?m)^1 ", "2 ", text))
    twin.check(load_dataset(twin.yaml(names="names: [cat, dog, dog]")), warnings=["1 repeated class name"])


@pytest.mark.parametrize(
    "paths",
    [
        "train: train/images\nval: valid/images",
        "train: ../train/images\nval: ../valid/images",
        "train: train/images\nvalid: valid/images",
        "train: train\nval: valid",
        "train: [train/images]\nval:\n  - valid/images/d.jpg\n  - valid/images/e.jpg",
        "path: .\ntrain: train/images\nval: valid/images",
        "path: ../datasets/pets\ntrain: train/images\nval: valid/images",
        "path: /nowhere/datasets/old\ntrain: train/images\nval: valid/images",
        "train: /nowhere/pets/train/images\nval: /nowhere/pets/valid/images/",
        "train: C:\\Users\\me\\pets\\train\\images\nval: valid\\images",
    ],
)
def test_paths(twin, paths):
    twin.yolo("{split}/images", "{split}/labels", val="valid")
    twin.check(load_dataset(twin.yaml(paths)))


@pytest.mark.parametrize("path", ["my files/データ", "{root}/my files/データ", "/nowhere/my files/データ"])
def test_path_key_leads_to_a_folder_in_any_script(twin, path):
    twin.yolo("my files/データ/images/{split}", "my files/データ/labels/{split}")
    twin.check(load_dataset(twin.yaml(f"path: {path.format(root=twin.root)}\ntrain: images/train\nval: images/val")))


def test_roboflows_paths_mean_the_folders_beside_the_yaml(twin):
    twin.yolo("{split}/images", "{split}/labels")
    twin.image("../train/images/stranger.jpg")
    dataset = load_dataset(twin.yaml("train: ../train/images\nval: ../val/images\ntest: ../test/images"))
    twin.check(dataset, warnings=["1 missing test folder"])


def test_a_missing_split_is_not_mistaken_for_another_folder(twin):
    twin.yolo()
    with pytest.raises(InputError, match="`val: valid/images` was not found"):
        load_dataset(twin.yaml("train: images/train\nval: valid/images"))


@pytest.mark.parametrize("prefix", ["./images/", "images/", "/nowhere/pets/images/"])
def test_splits_as_text_files(twin, prefix):
    twin.yolo("images", "labels")
    for split, scenes in twin.scenes.items():
        twin.write(f"{split}.txt", "".join(f"{prefix}{name}.jpg\r\n" for name in scenes))
    twin.check(load_dataset(twin.yaml("train: train.txt\nval: val.txt")))


@pytest.mark.parametrize(
    ("images", "labels", "classes"),
    [
        ("images/{split}", "labels/{split}", "classes.txt"),
        ("{split}/Images", "{split}/Labels", "train/Labels/classes.txt"),
        ("{split}", "{split}", "train/classes.txt"),
        ("{split}", "labels/{split}", "classes.txt"),
        ("obj_{split}_data", "obj_{split}_data", "obj.names"),
    ],
)
def test_class_file_without_yaml(twin, images, labels, classes):
    twin.yolo(images, labels, val="valid").unlink()
    twin.write(classes, "\ufeffcat\r\ndog\r\n\r\n")
    twin.image("preview.jpg")
    twin.check(load_dataset(twin.root))


def test_class_file_with_lists(twin):
    twin.yolo("obj", "obj").unlink()
    twin.write("obj.names", "cat\ndog")
    for split, scenes in twin.scenes.items():
        twin.write(f"{split}.txt", "".join(f"data/obj/{name}.jpg\n" for name in scenes))
    twin.check(load_dataset(twin.root))


def as_polygons(text):
    rows = [map(float, line.split()) for line in text.splitlines()]
    return "".join(
        f"{c:.0f} {x - w / 2} {y} {x} {y - h / 2} {x + w / 2} {y} {x} {y + h / 2}\n" for c, x, y, w, h in rows
    )


@pytest.mark.parametrize(
    "rewrite",
    [
        as_polygons,
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace("\n", " \r\n"),
        lambda text: "\ufeff" + text,
        lambda text: "\n" + text.replace("\n", "\n  \n"),
        lambda text: re.sub(r"(?m)^(\d) ", r"\1.0 ", text),
        str.rstrip,
    ],
    ids=["polygons", "tabs", "crlf", "bom", "blank lines", "decimal class", "no last newline"],
)
def test_label_spellings(twin, rewrite):
    twin.check(load_dataset(twin.yolo(rewrite=rewrite)))


def test_utf16(twin):
    yaml = twin.yolo()
    for path in (yaml, twin.root / "labels/train/a.txt"):
        path.write_text(path.read_text(), "utf-16")
    twin.check(load_dataset(yaml))


@pytest.mark.parametrize("suffix", [".JPG", ".jpeg", ".Png", ".bmp", ".WEBP", ".tif", ".TIFF"])
def test_image_suffixes(twin, suffix):
    twin.check(load_dataset(twin.yolo(suffix=suffix)))


def test_litter_is_ignored(twin):
    yaml = twin.yolo()
    for name in ("images/train/._a.jpg", "labels/train/._a.txt", "labels/train/README.txt", "images/train/Thumbs.db"):
        twin.write(name, "litter")
    (twin.root / "images/train/loop").symlink_to(twin.root / "images/train")
    twin.check(load_dataset(yaml))


def test_accents_match_however_they_are_composed(twin):
    yaml = twin.yolo()
    (twin.root / "images/train/b.jpg").rename(twin.root / "images/train/caf\u00e9 1.jpg")
    (twin.root / "labels/train/b.txt").rename(twin.root / "labels/train/cafe\u0301 1.txt")
    assert twin.scenes_of(load_dataset(yaml).splits["train"])["caf\u00e9 1"] == twin.scenes["train"]["b"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2 0.5 0.5 0.1 0.1", "class 2 is not in the list"),
        ("-1 0.5 0.5 0.1 0.1", "class -1 is not in the list"),
        ("0.5 0.5 0.5 0.1 0.1", "class 0.5 is not in the list"),
        ("0 24 12 32 16", "32 is not a fraction.*pixels"),
        ("0 0.5 0.5 0.1", "4 values"),
        ("0 0.5 0.5 0.1 0.1 0.9", "6 values"),
        ("0 0,5 0,5 0,1 0,1", "'0,5' is not a usable number"),
        ("0 nan 0.5 0.1 0.1", "'nan' is not a usable number"),
    ],
)
def test_bad_rows_are_refused_by_file_and_line(twin, row, message):
    yaml = twin.yolo()
    twin.write("labels/val/e.txt", f"0 0.5 0.5 0.1 0.1\n\n{row}\n")
    with pytest.raises(InputError, match=rf"e\.txt, line 3: {message}"):
        load_dataset(yaml)


def test_labels_without_an_image_are_refused(twin):
    yaml = twin.yolo()
    (twin.root / "images/train/b.jpg").unlink()
    with pytest.raises(InputError, match=r"b\.txt, line 1: these labels match no image"):
        load_dataset(yaml)


def test_a_listed_image_that_is_missing_is_refused(twin):
    twin.yolo()
    twin.write("train.txt", "images/train/a.jpg\nimages/train/gone.jpg\n")
    with pytest.raises(InputError, match=r"train\.txt, line 2: there is no image"):
        load_dataset(twin.yaml("train: train.txt"))


def test_a_split_without_any_labels_is_refused(twin):
    yaml = twin.yolo()
    shutil.rmtree(twin.root / "labels/train")
    with pytest.raises(InputError, match=r"train split has no usable box\. 3 images without a label file"):
        load_dataset(yaml)


@pytest.mark.parametrize(
    ("names", "message"),
    [("nc: 3\nnames: [cat, dog]", "`nc` is 3"), ("", "no list of class names"), ("names: {a: cat}", "entry 'a'")],
)
def test_bad_names_are_refused(twin, names, message):
    twin.yolo()
    with pytest.raises(InputError, match=message):
        load_dataset(twin.yaml(names=names))


def test_labels_without_class_names_are_refused(twin):
    twin.yolo().unlink()
    with pytest.raises(InputError, match=r"Add a classes\.txt"):
        load_dataset(twin.root)
