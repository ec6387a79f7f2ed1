"""Images a second while training YOLOv8n at 256x256, beside Ultralytics on the same cores or GPU.

    python experiments/training_speed.py ../shared/datasets/aquarium PYTHON > experiments/results/training_speed.csv
    CUDA_VISIBLE_DEVICES=0 python experiments/training_speed.py ../shared/datasets/defects PYTHON --batch 16 64
    CUDA_VISIBLE_DEVICES=0 python experiments/training_speed.py ../shared/datasets/defects PYTHON --batch 16 64 \\
        --epochs 12 --variants default cpu

PYTHON is that of a separate environment with Ultralytics. The first command takes about 2 minutes on 2 idle cores;
expect a ratio near 2. The others are for a GPU, and have not run on one. The last trains to the end, on the GPU and on
the CPU, and adds each mAP.

Both sides load and augment, keep decoded images in memory, update at every batch, and use the GPU if JAX finds one.
Ultralytics then has its mixed precision and its loading processes. The second epoch is timed, by the clock and by the
main process's CPU time. Only the latter means anything where other work shares the cores.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from hwnas.datasets import load_dataset

VARIANTS = {
    "default": {},
    "float32": {"HWNAS_KERNELS": "float32"},
    "xla": {"HWNAS_KERNELS": "xla"},
    "cpu": {"JAX_PLATFORMS": "cpu"},
}
LONG_RUN_EPOCHS = 80

PRELUDE = """
import json, os, sys, time
job, marks = json.loads(sys.argv[1]), []

def mark():
    marks.append((time.perf_counter(), time.process_time()))

def report(images, **more):
    wall, cpu = (images / (end - start) for start, end in zip(*marks))
    print(json.dumps({"images_per_s": wall, "images_per_cpu_s": cpu, **more}), flush=True)
    sys.exit()
"""

OURS = """
from hwnas.cli.process import tune_for_training
tune_for_training()
import hwnas, jax

images, backend = job["steps"] * job["batch"], jax.default_backend()

def on_progress(progress):
    if progress.step in (job["steps"], 2 * job["steps"]):
        mark()
    if len(marks) == 2 and not job["finish"]:
        report(images, on=backend)

result = hwnas.train("yolov8n", "data", device="rk3588", input_size="256x256", epochs=job["epochs"],
                     batch_size=job["batch"], out=job["out"], on_progress=on_progress,
                     augment="mosaic=1,scale=0.5,saturation=0.7,value=0.4")  # As theirs, however short the run.
report(images, on=backend, map50_95=result.map50_95)
"""

THEIRS = """
import torch
from ultralytics import YOLO
from ultralytics.engine import trainer

trainer.check_amp = lambda model: True  # The check downloads a model.

def start(trainer):
    if job["gpu"]:
        torch.cuda.synchronize()
    else:
        torch.set_num_threads(job["cores"])  # By itself it leaves one core free.
    if trainer.epoch == 1:
        mark()

def end(trainer):
    if trainer.epoch == 1:
        start(trainer)
        report(len(trainer.train_loader.dataset), on="gpu" if job["gpu"] else "cpu")

model = YOLO("yolov8n.yaml")
model.add_callback("on_train_epoch_start", start)
model.add_callback("on_train_epoch_end", end)
model.train(data="data/data.yaml", imgsz=256, batch=job["batch"], nbs=job["batch"], epochs=job["epochs"], cache="ram",
            device=0 if job["gpu"] else "cpu", amp=job["gpu"], val=False, plots=False, save=False, project=os.getcwd())
"""


def link_as_yolo(dataset, folder):
    """Both trainers read this one folder, whatever the dataset's format."""
    for split in ("train", "val"):
        images, labels = folder / split / "images", folder / split / "labels"
        images.mkdir(parents=True), labels.mkdir()
        for index, sample in enumerate(dataset.splits[split]):
            (images / f"{index}{sample.image.suffix}").symlink_to(sample.image.resolve())
            low, high = (corner / (sample.width, sample.height) for corner in np.hsplit(sample.boxes, 2))
            rows = np.column_stack([sample.labels, (low + high) / 2, high - low])
            np.savetxt(labels / f"{index}.txt", rows, "%d %.6f %.6f %.6f %.6f")
    described = {"train": "train/images", "val": "val/images", "names": dataset.classes}
    (folder / "data.yaml").write_text(json.dumps(described))


def measure(python, program, folder, job, variables):
    command = [python, "-c", PRELUDE + program, json.dumps(job)]
    printed = subprocess.check_output(command, cwd=folder, env=os.environ | variables, text=True)
    return json.loads(printed.splitlines()[-1])


def has_gpu():
    """Asked in another process, since JAX keeps most of a GPU's memory."""
    return subprocess.check_output([sys.executable, "-c", "import jax; print(jax.default_backend())"]).strip() == b"gpu"


def main(data, python, batches, variants, epochs):
    dataset, cores = load_dataset(data), len(os.sched_getaffinity(0))
    common = {"gpu": has_gpu(), "cores": cores, "epochs": epochs or LONG_RUN_EPOCHS, "finish": bool(epochs)}
    with tempfile.TemporaryDirectory() as name:
        link_as_yolo(dataset, (folder := Path(name)) / "data")
        # With a file of that name in its settings folder, Ultralytics fetches no font.
        (folder / "Ultralytics").mkdir()
        (folder / "Ultralytics" / "Arial.ttf").touch()
        offline = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": name}
        threads = {} if common["gpu"] else {"OMP_NUM_THREADS": str(cores)}
        print("trainer,on,cores,batch,images_per_s,over_ultralytics,images_per_cpu_s,cpu_over_ultralytics,map50_95")
        for batch in batches:
            job = common | {"batch": batch, "steps": math.ceil(len(dataset.splits["train"]) / batch)}
            rows = {"ultralytics": measure(python.absolute(), THEIRS, folder, job, offline | threads)}
            for variant in variants:
                own = job | {"out": f"{variant}-{batch}"}
                rows[f"hwnas {variant}"] = measure(sys.executable, OURS, folder, own, VARIANTS[variant])
            for trainer, row in rows.items():
                rates = [(row[key], rows["ultralytics"][key]) for key in ("images_per_s", "images_per_cpu_s")]
                speeds = ",".join(f"{rate:.1f},{rate / theirs:.2f}" for rate, theirs in rates)
                score = f"{row['map50_95']:.3f}" if "map50_95" in row else ""
                print(trainer, row["on"], cores, batch, speeds, score, sep=",", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("python", type=Path)
    parser.add_argument("--batch", dest="batches", type=int, nargs="+", default=[16])
    parser.add_argument("--variants", choices=VARIANTS, nargs="+", default=["default"], help="of hwnas")
    parser.add_argument("--epochs", type=int, help="let hwnas train to the end of this many, at least 3")
    main(**vars(parser.parse_args()))
