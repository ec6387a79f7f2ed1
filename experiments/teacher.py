"""Measure what `--teacher` and `--unlabelled` gain on BCCD, over three seeds.

    python -m experiments.teacher ../shared [ARM...]

Takes about 9 CPU minutes, and continues if it was interrupted. It writes results/teacher.csv.

A user has labelled 16 of the 205 training pictures. The teacher is the COCO model YOLOv5n, fine-tuned on those alone.
In the `gaps` arms, all pictures are labelled, but a third of their objects were missed.
Every arm trains the same small network for about the same number of steps.
"""

import contextlib
import io
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import hwnas
from experiments.recording import record
from hwnas.datasets import load_dataset
from search_spaces.architecture import Architecture
from search_spaces.layout import Layout, Scale

RESULTS = Path(__file__).parent / "results" / "teacher.csv"
RUNS, SEEDS, LABELLED, IMAGES_SEEN, SIZE = Path("runs/teacher"), range(3), 16, 4000, (96, 128)
COMMON = {"device": "rk3588", "precision": "fp16", "batch_size": 8}
"""In floats, so that no time goes into quantising."""


def write_dataset(folder, dataset, train, missed=0.0):
    """In YOLO's form, without the share `missed` of the boxes."""
    random = np.random.default_rng(0)
    for split, samples in (("train", train), ("val", dataset.splits["val"][:4])):
        (folder / split).mkdir(parents=True, exist_ok=True)
        for sample in samples:
            near, far = np.hsplit(sample.boxes / ([sample.width, sample.height] * 2), 2)
            rows = np.column_stack([sample.labels, (near + far) / 2, far - near])[random.random(len(near)) >= missed]
            np.savetxt(Path(shutil.copy(sample.image, folder / split)).with_suffix(".txt"), rows, "%g")
    (folder / "data.yaml").write_text(f"train: train\nval: val\nnames: {list(dataset.classes)}\n")
    return folder


def few_labels(bccd):
    """A dataset with a few of the training split's labels, a folder with its other pictures, and one with gaps."""
    dataset, frames = load_dataset(bccd), RUNS / "frames"
    train = [dataset.splits["train"][i] for i in np.random.default_rng(0).permutation(len(dataset.splits["train"]))]
    frames.mkdir(parents=True, exist_ok=True)
    for sample in train[LABELLED:]:
        shutil.copy(sample.image, frames)
    few = write_dataset(RUNS / "data", dataset, train[:LABELLED])
    return few, frames, write_dataset(RUNS / "gaps", dataset, train, 1 / 3)


def student(name, widths):
    def offer(slot):
        return ("relu" if slot.kind == "activation" else 1 if slot.kind == "depth" else slot.stock,)

    layout, path = Layout(block="repvgg", neck="fpn", strides=(8, 16), pool_kernel=3), RUNS / f"{name}.json"
    path.write_text(Architecture.offered(offer, Scale(widths, (1, 1, 1, 1), 1), layout, SIZE, 3).model_dump_json())
    return path


def main(shared, *arms):
    datasets = Path(shared) / "datasets"
    data, frames, gaps = few_labels(datasets / "bccd")
    scorer = runpy.run_path(str(datasets / "score.py"))["score"]
    pictures, small = LABELLED + len(list(frames.iterdir())), student("small", (8, 16, 32, 48, 48))

    def train(model, out, epochs=IMAGES_SEEN // LABELLED, data=data, **options):
        return hwnas.train(model, data=data, epochs=epochs, out=out, **COMMON, **options)

    def teacher():
        return train(Path(shared) / "models/yolov5n.onnx", RUNS / "teacher", 100, input_size=(192, 256))

    def unlabelled(out, seed):
        return train(small, out, round(IMAGES_SEEN / pictures), seed=seed, teacher=teacher().model, unlabelled=frames)

    def with_gaps(out, seed, **options):
        return train(small, out, round(IMAGES_SEEN / pictures), gaps, seed=seed, **options)

    runs = {
        "teacher": lambda out, seed: teacher(),
        "labels": lambda out, seed: train(small, out, seed=seed),
        "taught": lambda out, seed: train(small, out, seed=seed, teacher=teacher().model),
        "unlabelled": unlabelled,
        "gaps": with_gaps,
        "gaps-taught": lambda out, seed: with_gaps(out, seed, teacher=teacher().model),
    }
    for arm in arms or runs:
        row = {"arm": arm} | {f"seed_{seed}": np.nan for seed in SEEDS}
        for seed in SEEDS[:1] if arm == "teacher" else SEEDS:
            result = runs[arm](RUNS / f"{arm}-{seed}", seed)
            with contextlib.redirect_stdout(io.StringIO()):
                row[f"seed_{seed}"] = scorer(result.model, datasets / "bccd-unseen.json")["map50_95"]
            print(row, flush=True)
        record(RESULTS, row | {"mean": pd.Series(row).filter(like="seed").mean()}, "arm")


if __name__ == "__main__":
    main(*sys.argv[1:])
