"""Train networks of equal latency, to learn which traits matter and how much a search has to find.

    python -m experiments.equal_latency ../shared [NAME...]

Each network takes about 3 CPU minutes, and continues if it was interrupted. Its row goes to results/equal_latency.csv,
and the effect of each trait to results/traits.csv. All are for the STM32N6 at 2.5 ms, and train for 5 epochs on 85% of
the training split of datasets/defects. The other 15% scores them, so the validation split plays no part. Expect an
mAP50-95 of 0.04 to 0.09.
"""

import itertools
import json
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
from filelock import FileLock

import hwnas
from experiments.recording import record
from hwnas.datasets import load_dataset
from hwnas.nas import trials
from hwnas.runs.budgets import Budgets
from hwnas.runs.run import Run
from hwnas.runs.settings import Settings
from hwnas.training import loop, recipe
from latency.graph.builder import GraphBuilder
from latency.graph.metadata import HeadOutput, with_roles
from latency.simulator import simulate

RESULTS = Path(__file__).parent / "results" / "equal_latency.csv"
TRAITS = RESULTS.with_name("traits.csv")
RUNS = Path("runs/equal-latency")
(DEVICE,) = hwnas.devices("stm32n6")
BUDGET_MS, EPOCHS, CLASSES = 2.5, 5, 12
HELD_OUT_SHARE = 0.15
GOLDEN_RATIO = 0.618


class Shape(NamedTuple):
    """Traits, each on or off. One factor on all widths then brings the network to the budget."""

    head_at_16: int = 0
    stage_at_32: int = 0
    serial_pooling: int = 0
    silu: int = 0
    small_input: int = 0
    coupled_head: int = 0
    deep_at_8: int = 0
    branches_everywhere: int = 0
    wide_stem: int = 0
    wide_at_16: int = 0
    branches_in_stages: int = 1
    output_share: float = 1.0


VARIED = Shape._fields[:10]
# A fractional factorial design: each trait is on in half of the 16, and with each other trait in half of those.
SHAPES = {
    f"factorial-{index:02}": Shape(a, b, c, d, a ^ b ^ c, b ^ c ^ d, a ^ c ^ d, a ^ b ^ d, a ^ b ^ c ^ d, a ^ b)
    for index, (a, b, c, d) in enumerate(itertools.product((0, 1), repeat=4))
}
SMALL = Shape(head_at_16=1, small_input=1, coupled_head=1, wide_at_16=1)
LEAN = SMALL._replace(small_input=0, silu=1, branches_in_stages=0, output_share=0.15)
SHAPES |= {
    "small-relu": SMALL,
    "small-relu-plain-slow": SMALL._replace(branches_in_stages=0, output_share=0.2),
    "small-silu-plain": SMALL._replace(silu=1, branches_in_stages=0),
    "small-silu-slow": SMALL._replace(silu=1, output_share=0.2),
    "lean": LEAN,
    "lean-relu": LEAN._replace(silu=0),
    "lean-decoupled": LEAN._replace(coupled_head=0),
    "lean-pooled": LEAN._replace(serial_pooling=1),
    "lean-decoupled-pooled": LEAN._replace(coupled_head=0, serial_pooling=1),
}


def network(shape, factor):
    g, widths, smooth = GraphBuilder(), [], "silu" if shape.silu else "relu"

    def width(channels):
        """Each layer rounds up at another point, so that latency rises with `factor` in small steps."""
        steps = channels * factor / DEVICE.channel_alignment + 0.3 + 0.4 * (len(widths) * GOLDEN_RATIO % 1)
        widths.append(max(1, int(steps)) * DEVICE.channel_alignment)
        return widths[-1]

    def conv(x, channels, name, kernel=3, stride=1, activation=smooth, in_stage=False):
        branched = kernel > 1 and bool(shape.branches_everywhere or (in_stage and shape.branches_in_stages))
        return g.conv(x, channels, kernel=kernel, stride=stride, activation=activation, branched=branched, name=name)

    def stage(x, stride, channels, depth, activation=smooth):
        x = conv(x, width(channels), f"d{stride}", stride=2, activation=activation)
        for _ in range(depth):
            x = conv(x, x.shape[1], f"s{stride}", activation=activation, in_stage=True)
        return x

    def branch(x, channels, name):
        return conv(conv(x, width(channels), name), widths[-1], name)

    x = g.input(3, *((128, 224) if shape.small_input else (160, 256)))
    x = stage(conv(x, 16 if shape.wide_stem else 8, "stem", stride=2, activation="relu"), 4, 24, 1, "relu")
    features = {8: stage(x, 8, 56, 1 + shape.deep_at_8)}
    features[16] = stage(features[8], 16, 88 if shape.wide_at_16 else 52, 1)
    if shape.stage_at_32:
        features[32] = stage(features[16], 32, 64, 0)
    if shape.serial_pooling:
        pooled = [conv(features[max(features)], width(32), "red", kernel=1)]
        for _ in range(3):
            pooled.append(g.max_pool(pooled[-1], kernel=5))
        features[max(features)] = conv(g.concat(pooled), width(72), "merge", kernel=1)
    neck, merged, outputs = width(56), {}, {}
    for stride in sorted(features, reverse=True):
        merged[stride] = conv(features[stride], neck, f"lat{stride}", kernel=1)
        if 2 * stride in merged:
            total = g.add(merged[stride], g.upsample(merged[2 * stride]))
            merged[stride] = conv(total, neck, f"sm{stride}", kernel=3 if stride == 8 else 1)
    for stride, share in [(8, 1), (16, 0.6)][: 1 + shape.head_at_16]:
        x = merged[stride]
        boxes = branch(x, 60 * share, f"t{stride}") if shape.coupled_head else branch(x, 40 * share, f"b{stride}")
        classes = boxes if shape.coupled_head else branch(x, 52 * share, f"c{stride}")
        outputs["box", stride] = g.conv(boxes, 64, normalized=False, name=f"box{stride}")
        outputs["class", stride] = g.conv(classes, CLASSES, normalized=False, name=f"class{stride}")
    roles = (HeadOutput(output.name, role, stride) for (role, stride), output in outputs.items())
    return with_roles(g.build(*outputs.values()).select({}), roles)


def at_budget(shape):
    """The network of this shape that comes closest to the budget, from either side."""

    def excess_ms(factor):
        return simulate(network(shape, factor), DEVICE).latency_ms - BUDGET_MS

    low, high = 0.3, 3.0
    for _ in range(11):
        middle = (low + high) / 2
        low, high = (middle, high) if excess_ms(middle) <= 0 else (low, middle)
    return network(shape, min(low, high, key=lambda factor: abs(excess_ms(factor))))


def held_out_dataset(shared):
    """A COCO dataset of links, whose `train` and `valid` both come from the training split of `defects`."""
    source, folder = Path(shared).resolve() / "datasets/defects/train", RUNS / "data"
    with FileLock(RUNS / "data.lock"):
        if not (folder / "valid/_annotations.coco.json").exists():
            coco = json.loads((source / "_annotations.coco.json").read_bytes())
            order = np.random.default_rng(0).permutation(len(coco["images"]))
            cut = round(HELD_OUT_SHARE * len(order))
            for split, indices in {"train": order[cut:], "valid": order[:cut]}.items():
                images = {coco["images"][index]["id"]: coco["images"][index] for index in sorted(indices)}
                (folder / split).mkdir(parents=True)
                for image in images.values():
                    (folder / split / image["file_name"]).symlink_to(source / image["file_name"])
                boxes = [box for box in coco["annotations"] if box["image_id"] in images]
                part = coco | {"images": list(images.values()), "annotations": boxes}
                (folder / split / "_annotations.coco.json").write_text(json.dumps(part))
    return folder


def measure(name, data):
    shape, folder, log = SHAPES[name], RUNS / name, RUNS / name / "losses.csv"
    folder.mkdir(exist_ok=True)
    graph, settings = at_budget(shape), Settings.of("train", device=DEVICE.name, epochs=EPOCHS, batch_size=16)
    with log.open("a", buffering=1) as file, mock.patch.object(loop, "output_share", lambda _: shape.output_share):
        budgets = Budgets.of(settings, DEVICE)
        run = Run(folder, settings, budgets, data.classes, data, lambda p: print(p.step, p.loss, sep=",", file=file))
        trained = loop.fit(run, recipe.new_network(graph, settings.seed), recipe.Schedule("train", run.steps))
    with mock.patch.object(trials, "_MOST_SCORED", None):
        scores = trials.scores_of(run, trained.folded(), data.splits["val"])
    loss, plan = np.array(list(dict(np.loadtxt(log, delimiter=",")).values())), simulate(graph, DEVICE)
    return {
        "name": name,
        **shape._asdict(),
        "latency_ms": plan.latency_ms,
        "macs": plan.macs,
        "early_loss": loss[int(0.15 * len(loss)) : int(0.3 * len(loss))].mean(),
        "final_loss": loss[int(0.75 * len(loss)) :].mean(),
        "map50": scores.map50,
        "map50_95": scores.map50_95,
    }


def effects(table):
    """The factor by which each trait changes the mAP50-95, and its standard error, by least squares on logarithms."""
    table = table[table["name"].str.startswith("factorial")]
    terms = np.column_stack([np.ones(len(table)), table[list(VARIED)]])
    logs, (squares,), *_ = np.linalg.lstsq(terms, np.log(table["map50_95"]))
    variances = squares / (len(table) - len(logs)) * np.diag(np.linalg.inv(terms.T @ terms))
    return pd.DataFrame({"trait": VARIED, "factor": np.exp(logs[1:]), "standard_error": np.sqrt(variances[1:])})


def main(shared, *names):
    RUNS.mkdir(parents=True, exist_ok=True)
    data = load_dataset(held_out_dataset(shared))
    for name in names or SHAPES:
        table = record(RESULTS, measure(name, data), "name")
    effects(table).round(3).to_csv(TRAITS, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
