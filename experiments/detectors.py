"""Search and train on real data, and score each model on images that no step of its run has used.

    python experiments/detectors.py ../shared [NAME...]

A BCCD run takes 15 to 20 minutes on 2 cores, and an Aquarium run longer. Each continues if it was interrupted.
Its row goes to experiments/results/detectors.csv. Expect an mAP50 over 0.8 on BCCD.

The folder holds the datasets and an independent scorer: datasets/{bccd,aquarium}, their validation and test images
as datasets/*-unseen.json, and datasets/score.py.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd

import hwnas

RESULTS = Path(__file__).parent / "results" / "detectors.csv"
RUNS = {
    "bccd-8ms": "search --data bccd --device stm32n6 --max-latency-ms 8 --input-size 192",
    "bccd-third": "search --data bccd --device stm32n6 --max-latency-ms {third} --input-size 192",
    "bccd-yolov8n": "train yolov8n --data bccd --device stm32n6 --input-size 192 --epochs 100",
    "aquarium-third": "search --data aquarium --device rk3588 --max-latency-ms {third} --input-size 256",
    "aquarium-yolov8n": "train yolov8n --data aquarium --device rk3588 --input-size 256 --epochs 80",
}


def measure(name, datasets):
    words, out = RUNS[name].split(), Path("runs") / name
    data, device = (words[words.index(flag) + 1] for flag in ("--data", "--device"))
    reference_ms = hwnas.profile(datasets / f"yolov8n-{data}-raw.onnx", device).latency_ms
    command = RUNS[name].format(third=int(reference_ms / 3 * 100) / 100)
    arguments = [str(datasets / word) if word == data else word for word in command.split()]
    fresh, began = not out.exists(), time.monotonic()
    subprocess.run([sys.executable, "-m", "hwnas", *arguments, "--out", out], check=True)
    minutes = (time.monotonic() - began) / 60
    model, unseen = out / "model.onnx", datasets / f"{data}-unseen.json"
    scores = json.loads(subprocess.check_output([sys.executable, datasets / "score.py", model, unseen]))
    report, own = hwnas.profile(out / "model.npu.onnx", device), hwnas.evaluate(model, unseen)
    return {
        "name": name,
        "command": f"hwnas {command}",
        "minutes": round(minutes, 1) if fresh else None,
        "latency_ms": report.latency_ms,
        "yolov8n_latency_ms": reference_ms,
        "deployable": report.deployable,
        "weights_kib": round(report.weights_kib),
        **scores,
        "evaluate_map50": own.map50,
        "evaluate_map50_95": own.map50_95,
    }


def main(shared, *names):
    for name in names or RUNS:
        row = pd.DataFrame([measure(name, Path(shared) / "datasets")])
        table = pd.concat([pd.read_csv(RESULTS), row]) if RESULTS.exists() else row
        table.drop_duplicates("name", keep="last").round(4).to_csv(RESULTS, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
