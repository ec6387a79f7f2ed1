"""Take an export of each family of detectors through `predict`, `adapt` and one epoch of `search --from`.

    python -m experiments.families ../shared runs/families/models [NAME...]

export_families.py writes the models. Each takes one or two CPU minutes, most of it compiling, and gets a row in
results/families.csv. The detectors are untrained, so this shows that the commands work, and nothing about accuracy.

YOLOv7-tiny is the graph that was rebuilt for its published timings, cut as Rockchip cuts it, with random weights.
"""

import math
import os
import sys
from pathlib import Path

import numpy as np
import onnx

import hwnas
from experiments.recording import record
from hwnas.models.reader import read_detector
from hwnas.pipeline import prepare
from hwnas.runs.settings import Settings

RESULTS = Path(__file__).parent / "results" / "families.csv"
RUNS, DEVICE, SIZE = Path("runs/families"), "rk3588", 64
CLASSIFIERS = ("resnet18", "mobilenetv3")
LOOSE_MS = 10
PRUNED = ("yolo26",)
"""The others get a budget that they fit, since pruning takes three times as much compiling."""


def with_random_weights(source, path):
    """A graph of the timings stores only the shapes of its weights."""
    model, random = onnx.load(source), np.random.default_rng(0)
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in [node for node in model.graph.node if node.op_type == "ConstantOfShape"]:
        shape = onnx.numpy_helper.to_array(tensors[node.input[0]])
        values = random.normal(0, math.prod(shape[1:]) ** -0.5 if len(shape) > 1 else 0.1, shape).astype(np.float32)
        tensors[node.input[0]].CopyFrom(onnx.numpy_helper.from_array(values, node.output[0]))
        model.graph.node.remove(node)
    onnx.save(model, path)


def cut(model, path):
    """Up to the last convolutions, and without metadata, as `onnx.utils.extract_model` leaves a file."""
    detector = read_detector(model)
    onnx.utils.extract_model(model, path, [each.name for each in detector.source.inputs], list(detector.body.outputs))
    return path


def read_and_adapt(model, picture, form):
    (found,) = hwnas.predict(model, picture, min_score=1e-4).images
    adapted = hwnas.adapt(model, device=DEVICE, out=RUNS / f"{model.stem}-adapted")
    hwnas.predict(adapted.model, picture)
    nms = read_detector(adapted.npu_model).task.bundle_facts(())["nms"]
    return {f"{form}_boxes": len(found.detections), f"{form}_adapted": adapted.verified, f"{form}_nms": nms}


def search_from(model, data):
    """For a budget that the whole model fits, or else half way between that and its smallest part."""
    options = {"from_model": model, "data": data, "device": DEVICE, "input_size": SIZE, "worst_case": False}
    budget_ms = LOOSE_MS
    if model.stem in PRUNED:
        latency = prepare(Settings.of("search", **options, max_latency_ms=LOOSE_MS)).ranges[0]
        budget_ms = round((latency.low + latency.high) / 2, 3)
    result = hwnas.search(**options, max_latency_ms=budget_ms, epochs=1, out=RUNS / f"{model.stem}-pruned")
    print(*result.warnings, *result.failures, sep="\n")
    return {"budget_ms": budget_ms, "latency_ms": result.latency_ms, "from_verified": result.verified}


def main(shared, models, *names):
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")  # These runs are mostly compiling.
    data, models = Path(shared) / "datasets/aquarium", Path(models)
    picture = min(data.glob("train/images/*.jpg"))
    RUNS.mkdir(parents=True, exist_ok=True)
    with_random_weights(Path(shared) / "silicon/graphs/lux_yolov7tiny_coco_416x416.onnx", models / "yolov7.onnx")
    for name in names or sorted(path.stem for path in models.glob("*.onnx")):
        model, row = models / f"{name}.onnx", {"name": name}
        if name not in CLASSIFIERS:
            row |= read_and_adapt(model, picture, "whole")
            row |= read_and_adapt(cut(model, RUNS / f"{name}-cut.onnx"), picture, "cut")
        row |= search_from(model, data)
        print(row, flush=True)
        record(RESULTS, row, "name")


if __name__ == "__main__":
    main(*sys.argv[1:])
