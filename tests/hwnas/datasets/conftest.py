"""One small dataset, which each test writes in its own form and expects to read back the same."""

import json

import numpy as np
import pytest
from PIL import Image

WIDTH, HEIGHT = 80, 40
CLASSES = ("cat", "dog")
# Split, then image name, then (class, x1, y1, x2, y2).
SCENES = {
    "train": {"a": [(0, 8, 4, 40, 20), (1, 40, 10, 72, 38)], "b": [(1, 0, 0, 20, 40)], "c": []},
    "val": {"d": [(0, 10, 10, 30, 30)], "e": [(1, 50, 2, 80, 12)]},
}


class Twin:
    scenes = SCENES

    def __init__(self, root):
        self.root = root

    def write(self, name, text, encoding="utf-8"):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode(encoding))
        return path

    def image(self, name):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        noise = np.random.default_rng(list(path.stem.encode())).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
        Image.fromarray(noise).save(path)
        return path

    def yolo(self, images="images/{split}", labels="labels/{split}", *, val="val", suffix=".jpg", rewrite=str):
        for split, scenes in SCENES.items():
            split = val if split == "val" else split
            for name, boxes in scenes.items():
                self.image(f"{images.format(split=split)}/{name}{suffix}")
                text = "".join(
                    f"{c} {(x1 + x2) / 2 / WIDTH} {(y1 + y2) / 2 / HEIGHT} {(x2 - x1) / WIDTH} {(y2 - y1) / HEIGHT}\n"
                    for c, x1, y1, x2, y2 in boxes
                )
                self.write(f"{labels.format(split=split)}/{name}.txt", rewrite(text))
        return self.yaml()

    def yaml(self, paths="train: images/train\nval: images/val", names="names: [cat, dog]"):
        return self.write("data.yaml", f"{paths}\n{names}\n")

    def coco(self, file="{split}/_annotations.coco.json", images="{split}", *, ids=(1, 2), key=int, edit=None):
        for split, scenes in SCENES.items():
            document = {
                "images": [],
                "annotations": [],
                "categories": [{"id": key(i), "name": name} for i, name in zip(ids, CLASSES, strict=True)],
            }
            for number, (name, boxes) in enumerate(scenes.items()):
                self.image(f"{images.format(split=split)}/{name}.jpg")
                document["images"].append(
                    {"id": key(number), "file_name": f"{name}.jpg", "width": WIDTH, "height": HEIGHT}
                )
                document["annotations"] += [
                    {"image_id": key(number), "category_id": key(ids[c]), "bbox": [x1, y1, x2 - x1, y2 - y1]}
                    for c, x1, y1, x2, y2 in boxes
                ]
            if edit:
                edit(document)
            self.write(file.format(split=split), json.dumps(document))

    def voc(self, labels="Annotations", images="JPEGImages", *, lists="ImageSets/Main", rewrite=str):
        for split, scenes in SCENES.items():
            if lists:
                self.write(f"{lists}/{split}.txt", "\n".join(scenes))
            for name, boxes in scenes.items():
                self.image(f"{images.format(split=split)}/{name}.jpg")
                objects = "".join(
                    f"<object><name>{CLASSES[c]}</name><difficult>0</difficult><bndbox><xmin>{x1}</xmin>"
                    f"<ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
                    for c, x1, y1, x2, y2 in boxes
                )
                size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
                text = f"<annotation><filename>{name}.jpg</filename>{size}\n{objects}</annotation>"
                self.write(f"{labels.format(split=split)}/{name}.xml", rewrite(text))

    def check(self, dataset, *, warnings=(), classes=CLASSES):
        """The dataset is the clean one, with just these warnings, each given by how it starts."""
        assert dataset.classes == classes
        assert {split: self.scenes_of(samples) for split, samples in dataset.splits.items()} == SCENES
        assert len(dataset.warnings) == len(warnings), dataset.warnings
        assert all(map(str.startswith, dataset.warnings, warnings)), dataset.warnings

    @staticmethod
    def scenes_of(samples):
        return {
            sample.image.stem: [
                (label, *(round(side, 3) for side in box))
                for label, box in zip(sample.labels.tolist(), sample.boxes.tolist(), strict=True)
            ]
            for sample in samples
        }


@pytest.fixture
def twin(tmp_path):
    return Twin(tmp_path / "pets")
