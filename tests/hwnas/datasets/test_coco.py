import pytest

from hardware.errors import InputError
from hwnas.datasets import load_dataset
from hwnas.datasets.reading import load_split


@pytest.mark.parametrize(
    ("file", "images"),
    [
        ("annotations/instances_{split}2017.json", "{split}2017"),
        ("annotations/instances_{split}2017.json", "images/{split}2017"),
        ("annotations/{split}.json", "images"),
        ("{split}/_annotations.coco.json", "{split}"),
        ("{split}/labels.json", "{split}/data"),
        ("{split}.json", "{split}/images"),
    ],
)
def test_layouts(twin, file, images):
    twin.coco(file, images)
    dataset = load_dataset(twin.root)
    twin.check(dataset)
    assert dataset.format == "coco"


def test_the_official_downloads_other_files_are_skipped(twin):
    for task in ("instances", "person_keypoints", "captions"):
        twin.coco(f"annotations/{task}_{{split}}2017.json", "{split}2017")
    twin.check(load_dataset(twin.root))


@pytest.mark.parametrize("key", [int, str, float, "id-{}".format])
@pytest.mark.parametrize("ids", [(0, 1), (9, 90), (9, 10)])
def test_ids(twin, ids, key):
    twin.coco(ids=ids, key=key)
    twin.check(load_dataset(twin.root))


def test_files_may_number_their_categories_differently(twin):
    def renumber_val(document):
        if len(document["images"]) == 2:
            for category in document["categories"]:
                category["id"] = 3 - category["id"]
            for annotation in document["annotations"]:
                annotation["category_id"] = 3 - annotation["category_id"]

    twin.coco(edit=renumber_val)
    twin.check(load_dataset(twin.root))


@pytest.mark.parametrize("parent", ["pets", "dog"])
def test_an_unused_parent_category_is_no_class(twin, parent):
    def add_parent(document):
        for category in document["categories"]:
            category["supercategory"] = parent
        document["categories"].insert(0, {"id": 0, "name": parent, "supercategory": "none"})

    twin.coco(edit=add_parent)
    twin.check(load_dataset(twin.root))


def test_an_unused_category_that_is_no_parent_stays(twin):
    twin.coco(edit=lambda document: document["categories"].append({"id": 3, "name": "eel", "supercategory": "eel"}))
    twin.check(load_dataset(twin.root), classes=("cat", "dog", "eel"))


def test_crowd_boxes_are_set_apart(twin):
    crowd = {"image_id": 0, "category_id": 2, "bbox": [0, 0, 50, 30], "iscrowd": 1, "segmentation": {"counts": "x"}}
    twin.coco(edit=lambda document: document["annotations"].append(crowd))
    dataset = load_dataset(twin.root)
    twin.check(dataset, warnings=["2 crowd boxes"])
    first = dataset.splits["val"][0]
    assert (first.crowd_boxes.tolist(), first.crowd_labels.tolist()) == ([[0, 0, 50, 30]], [1])


def test_an_outline_stands_in_for_a_missing_box(twin):
    def to_outlines(document):
        for annotation in document["annotations"]:
            x, y, width, height = annotation.pop("bbox")
            annotation["segmentation"] = [[x, y, x + width, y, x, y + 1], [x, y + height, x + 1, y, x, y]]

    twin.coco(edit=to_outlines)
    twin.check(load_dataset(twin.root))


def test_a_missing_image_without_boxes_is_dropped(twin):
    twin.coco(edit=lambda document: document["images"].append({"id": 99, "file_name": "gone.jpg"}))
    twin.check(load_dataset(twin.root), warnings=["2 missing images"])


def test_a_lone_file_is_split_for_training_and_whole_for_scoring(twin):
    twin.coco("annotations/instances_{split}2017.json", "{split}2017")
    file = twin.root / "annotations/instances_train2017.json"
    assert {name: len(samples) for name, samples in load_dataset(file).splits.items()} == {"train": 2, "val": 1}
    assert twin.scenes_of(load_split(file, None).splits["all"]) == twin.scenes["train"]


def to_fractions(document):
    for annotation in document["annotations"]:
        annotation["bbox"] = [value / 80 for value in annotation["bbox"]]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda d: d["annotations"][1].update(category_id=7), r"annotations\[1\]: category_id 7 is not in"),
        (lambda d: d["annotations"][1].update(image_id=7), r"annotations\[1\]: image_id 7 matches no image"),
        (lambda d: d["annotations"][1].update(bbox=[1, 2, 3]), r"annotations\[1\]: `bbox`"),
        (lambda d: d["images"][1].update(file_name="gone.jpg"), r"images\[1\]: the labels for 'gone.jpg' match no"),
        (lambda d: d["images"][1].update(id=0), r"images\[1\]: id 0 is used twice"),
        (lambda d: d["images"][1].pop("file_name"), r"images\[1\]: `file_name` is missing"),
        (to_fractions, "fractions where pixels belong"),
    ],
)
def test_bad_files_are_refused_by_place(twin, edit, message):
    twin.coco(edit=edit)
    with pytest.raises(InputError, match=rf"_annotations\.coco\.json.*{message}"):
        load_dataset(twin.root)


def test_several_files_that_name_no_split_are_refused(twin):
    twin.coco("one{split}x.json", "images")
    with pytest.raises(InputError, match="several COCO files"):
        load_dataset(twin.root)
