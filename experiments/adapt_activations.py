"""Adapt a trained YOLOv8n to the Myriad X with its dataset, so that its slow activations are replaced.

    python experiments/adapt_activations.py ../shared/datasets

Takes about 10 CPU minutes, and writes results/adapt_activations.csv. Expect over a third less simulated latency, and a
loss of about 0.01 mAP50-95.

The folder holds yolov8n-bccd-192.onnx, bccd, its validation and test images as bccd-unseen.json, and an independent
scorer, score.py.
"""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd

RESULTS = Path(__file__).parent / "results" / "adapt_activations.csv"
OUT, DEVICE = Path("runs/bccd-adapted"), "myriadx"


def main(datasets: Path) -> None:
    model = datasets / "yolov8n-bccd-192.onnx"
    options = ["--data", datasets / "bccd", "--device", DEVICE, "--out", OUT]
    subprocess.run([sys.executable, "-m", "hwnas", "adapt", model, *options], check=True)
    result = json.loads((OUT / "result.json").read_text())

    def row(name: str, path: Path, latency_ms: float) -> dict:
        scores = subprocess.check_output([sys.executable, datasets / "score.py", path, datasets / "bccd-unseen.json"])
        return {"name": name, "latency_ms": latency_ms, **json.loads(scores)}

    rewrites = "; ".join(f"{each['title']} ({each['places']})" for each in result["rewrites"])
    adapted = row("adapted", OUT / "model.onnx", result["latency_ms"]) | {"rewrites": rewrites}
    table = pd.DataFrame([row("original", model, result["original"]["latency_ms"]), adapted])
    table.round(4).to_csv(RESULTS, index=False)
    print(table.to_string(index=False))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
