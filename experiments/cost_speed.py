"""How fast is the differentiable model, beside Vela compiling YOLOv8n in the same run?

    python experiments/cost_speed.py --vela JUDGES/vela/bin/python --judge ../shared/judges/judge_vela.py

About a minute on an idle machine. Expected: a network of the `nano` space, whose largest is YOLOv8n, costs under
1/100,000 of Vela's time in a batch, and a table takes a few seconds. Writes results/cost_speed.csv.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pandas as pd

import hwnas
from latency.graph.onnx_writer import to_onnx
from search_spaces.architecture import Architecture

DEVICES = ("ax650n", "stm32n6", "myriadx")
"""One of each kind of machine."""
SIZE, BATCH = 640, 8192


def seconds(function: Callable[[], object], repeats: int = 1) -> float:
    """The median wall time."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        jax.block_until_ready(function())
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def vela_seconds(python: Path, judge: Path, folder: Path) -> float:
    """The best of three runs on a converted file, so that the conversion from ONNX does not count."""

    def run(*arguments: object) -> float:
        command = [python.absolute(), judge.absolute(), *map(str, arguments)]
        return json.loads(subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout)["wall_s"]

    network = Architecture.reference("yolov8n", (SIZE, SIZE), 80).graph()
    onnx.save(to_onnx(network, 13, 7, seed=0), folder / "yolov8n.onnx")
    run("yolov8n.onnx", "--keep", folder / "kept")
    return min(run(next((folder / "kept").glob("*.tflite"))) for _ in range(3))


def measure(device: str, folder: Path) -> dict[str, float]:
    start = time.perf_counter()
    model = hwnas.cost_model("nano", device, input_size=SIZE)
    build_s, counts = time.perf_counter() - start, model.option_mask.sum(axis=1)
    indices = jnp.asarray(np.random.default_rng(0).integers(counts, size=(BATCH, len(counts))))
    one_hot = jax.nn.one_hot(indices[0], counts.max())
    batched, gradient = jax.jit(jax.vmap(model.discrete)), jax.jit(jax.value_and_grad(lambda p: model(p).latency_ms))
    return {
        "build_s": build_s,
        "compile_batch_s": seconds(lambda: batched(indices)),
        "network_us": seconds(lambda: batched(indices), 9) / BATCH * 1e6,
        "compile_gradient_s": seconds(lambda: gradient(one_hot)),
        "gradient_ms": seconds(lambda: gradient(one_hot), 25) * 1e3,
        "soft_gradient_ms": seconds(lambda: gradient(model.probabilities(0 * one_hot)), 9) * 1e3,
        "table_s": seconds(lambda: hwnas.table(device, space="small", input_size=SIZE, out=folder / f"{device}.csv")),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vela", type=Path, required=True, help="the Python of an environment with ethos-u-vela")
    parser.add_argument("--judge", type=Path, required=True, help="the script that runs Vela on an ONNX file")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        vela_s = vela_seconds(arguments.vela, arguments.judge, Path(folder))
        frame = pd.DataFrame([{"device": device} | measure(device, Path(folder)) for device in DEVICES])
    frame = frame.assign(vela_s=vela_s, times_faster=(vela_s * 1e6 / frame["network_us"]).astype(int))
    frame.to_csv(Path(__file__).parent / "results" / "cost_speed.csv", index=False, float_format="%.3g")
    print(frame.set_index("device").T.round(2).to_string())


if __name__ == "__main__":
    main()
