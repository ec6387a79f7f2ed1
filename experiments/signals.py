"""Which cheap signals tell the better of two networks of equal latency?

    python -m experiments.signals ../shared

It takes seconds, and writes results/signals.csv. The networks are YOLOBench's, with their published timings and mAP on
Pascal VOC, and those that equal_latency.py trained. A signal that is a coin's toss ranks half of the pairs rightly.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from hwnas.nas.selection import CAPACITY_POWER

RESULTS = Path(__file__).parent / "results" / "signals.csv"
OURS = RESULTS.with_name("equal_latency.csv")
BOARDS = {"vim3": "vim3_npu_int16_ms", "orangepi5": "orangepi5_npu_fp16_ms"}
EQUAL_LATENCY = 1.1
OBJECT_SHARES = (0.1, 0.3)
"""Of the picture's side. The merit needs the objects' size, which YOLOBench does not give."""


def signals(table):
    capacity = table["macs"] / table["input_size"] ** 2
    found = {name: table[name] for name in ("macs", "weights", "activations", "input_size", "depth", "width")}
    for share in OBJECT_SHARES:
        pixels = share * table["input_size"]
        found[f"merit for objects of {share:.0%}"] = pixels / (pixels + 8) * capacity**CAPACITY_POWER
    return found


def share_ranked(signal, score, pairs):
    """A tie in the signal counts half."""
    signs = [np.sign(np.subtract.outer(*[np.asarray(values)] * 2))[pairs] for values in (signal, score)]
    return (1 + np.mean(signs[0] * signs[1])) / 2


def main(shared):
    table, columns = pd.read_csv(Path(shared) / "silicon/yolobench.csv"), {}
    score = table["voc_scratch_map50_95"]
    for board, column in BOARDS.items():
        logs = np.log(table[column].to_numpy())
        pairs = np.triu(np.abs(logs[:, None] - logs) <= np.log(EQUAL_LATENCY), 1)
        columns[board] = {"pairs": pairs.sum()} | {k: share_ranked(x, score, pairs) for k, x in signals(table).items()}
    ours = pd.read_csv(OURS).query("name.str.startswith('factorial')")
    pairs = np.triu(np.ones((len(ours), len(ours)), bool), 1)
    found = {"macs": ours["macs"], "input_size": -ours["small_input"], **-ours.filter(like="loss")}
    columns["ours"] = {"pairs": pairs.sum()} | {k: share_ranked(x, ours["map50_95"], pairs) for k, x in found.items()}
    terms = np.log([np.full(len(table), np.e), table["input_size"], table["macs"] / table["input_size"] ** 2])
    _, of_size, of_capacity = np.linalg.lstsq(terms.T, np.log(score))[0]
    columns["fitted_power"] = {"input_size": of_size, "macs_per_pixel": of_capacity}
    result = pd.DataFrame(columns).round(3).rename_axis("signal")
    result.to_csv(RESULTS)
    print(result)


if __name__ == "__main__":
    main(*sys.argv[1:])
