"""Search and train on real data, and score each model on images that no step of its run has used.

    python -m experiments.detectors ../shared [NAME...]

A search takes 1 to 20 CPU minutes, and YOLOv8n up to 50. Each continues if it was interrupted.
Its row goes to results/detectors.csv, and each strategy's mean over seeds to results/strategies.csv.
Expect an mAP50 over 0.8 on BCCD.

The folder holds the datasets and an independent scorer: datasets/{bccd,aquarium,defects}, the first two's validation
and test images as datasets/*-unseen.json, and datasets/score.py. The models to start from are
models/{yolov5n,yolox_nano}.onnx and datasets/yolov8n-bccd-192.onnx.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import hwnas
from experiments.recording import record

RESULTS = Path(__file__).parent / "results" / "detectors.csv"
STRATEGIES = RESULTS.with_name("strategies.csv")
CASES = {
    "bccd": "--data bccd --device stm32n6 --max-latency-ms 2",
    "defects": "--data defects --device stm32n6 --max-latency-ms 2.5 --epochs 12",
    "aquarium": "--data aquarium --device rk3588 --max-latency-ms 0.834",
    "aquarium256": "--data aquarium --device rk3588 --max-latency-ms 1.7 --input-size 256",
    "brief": "--data bccd --device stm32n6 --max-latency-ms 2 --input-size 128 --epochs 30",
    "shrunk": "--from yolov8n-bccd-192.onnx --data bccd --device stm32n6 --max-latency-ms 2 --input-size 128 "
    "--epochs 10",
}
BLIND = "blind"
"""The gradient strategy, without its loss gradient."""
ARMS = {name: f"--strategy {name}" for name in ("gradient", "uniform", "random", "scaled")} | {
    BLIND: "--strategy gradient",
    "silu": "--strategy uniform --space experiments/silu.toml",
    "distil": "--distil",
    "yolov5n": "--from yolov5n.onnx",
    "yolox_nano": "--from yolox_nano.onnx",
}
COMPARED = {
    "bccd": ("gradient",),
    "defects": ("gradient", "uniform", "random", "scaled", BLIND, "silu"),
    "aquarium": ("gradient", "uniform", "random", "scaled", "yolov5n"),
    "aquarium256": ("yolox_nano",),
    "brief": ("gradient", "distil"),
    "shrunk": ("gradient", "distil"),
}
RUNS = {
    "bccd-default": f"search {CASES['bccd']}",
    "bccd-yolov8n": "train yolov8n --data bccd --device stm32n6 --input-size 192 --epochs 100",
    "aquarium-yolov8n": "train yolov8n --data aquarium --device rk3588 --input-size 256 --epochs 80",
} | {
    f"{case}-{arm}-{seed}": f"search {CASES[case]} --no-worst-case {ARMS[arm]} --seed {seed}"
    for seed in range(3)
    for case, arms in COMPARED.items()
    for arm in arms
}


def effort(module, arguments, out):
    """What the command takes, if it does the whole run. Wall time means little where other work shares the cores."""
    fresh, began = not out.exists(), time.monotonic()
    _, status, usage = os.wait4(subprocess.Popen([sys.executable, "-m", module, *arguments, "--out", out]).pid, 0)
    if status:
        sys.exit(f"{out} failed")
    minutes, cpu_minutes = (time.monotonic() - began) / 60, (usage.ru_utime + usage.ru_stime) / 60
    figures = {"minutes": minutes, "cpu_minutes": cpu_minutes, "peak_gb": usage.ru_maxrss * 1024 / 1e9}
    return {key: round(value, 1) for key, value in figures.items() if fresh}


def measure(name, shared):
    words, out, datasets = RUNS[name].split(), Path("runs") / name, shared / "datasets"
    paths = {path.name: str(path) for path in (*datasets.iterdir(), *shared.glob("models/*"))}
    data, device = (words[words.index(flag) + 1] for flag in ("--data", "--device"))
    module = "experiments.without_loss_gradient" if BLIND in name else "hwnas"
    taken = effort(module, [paths.get(word, word) for word in words], out)
    labels = "defects/valid/_annotations.coco.json" if data == "defects" else f"{data}-unseen.json"
    scores, in_int8 = (
        json.loads(subprocess.check_output([sys.executable, datasets / "score.py", out / model, datasets / labels]))
        for model in ("model.onnx", "model.int8.onnx")
    )
    report, network = hwnas.profile(out / "model.npu.onnx", device), json.loads((out / "architecture.json").read_text())
    layout = network.get("layout")
    return {
        "name": name,
        "command": f"{module} {RUNS[name]}",
        "commit": subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], text=True).strip(),
        **taken,
        "layout": layout and f"{layout['block']} {layout['neck']} {'/'.join(map(str, layout['strides']))}",
        "input_size": "x".join(map(str, network["input_size"])),
        "latency_ms": report.latency_ms,
        "deployable": report.deployable,
        "weights_kib": round(report.weights_kib),
        **scores,
        "int8_map50_95": in_int8["map50_95"],
    }


def over_seeds(table):
    table = table.join(table["name"].str.extract(r"^(?P<data>\w+)-(?P<strategy>\w+)-\d$"))
    groups = table.groupby(["data", "strategy"])
    return groups["map50_95"].agg(["count", "mean", "std", "min", "max"]).join(groups["cpu_minutes"].mean())


def main(shared, *names):
    for name in names or RUNS:
        table = record(RESULTS, measure(name, Path(shared)), "name")
    summary = over_seeds(table)
    summary.round(4).to_csv(STRATEGIES)
    print(summary)


if __name__ == "__main__":
    main(*sys.argv[1:])
