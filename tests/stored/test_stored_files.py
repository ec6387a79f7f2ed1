"""What users stored with an earlier release still opens. Each archive here was written by the commit that it names.

An archive holds 16 generated pictures and a space file; the finished search of `SEARCH`, with its supernet; that search
stopped at step 7 of its search stage and at step 8 of its training; an adapted and a pruned run of its model; a latency
table; and a calibrated device file. Reports, bundles and the checkpoints that a finished run never reads are left out.
Beside it lie the batch that the release draws for that step of training, as a seed now draws others, and the loss that
the release reports for it on resuming.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from scipy.linalg import block_diag

import hwnas
from hwnas.cli.run_summary import print_result
from hwnas.datasets.images import resize
from hwnas.datasets.loader import Batch, Loader
from hwnas.pipeline import prepare
from hwnas.runs.checkpoints import Checkpoints
from hwnas.runs.settings import Settings
from hwnas.tasks.detect.nms import suppress
from hwnas.training.loop import Training
from latency.simulator import simulate

SEARCH = {
    "data": "data",
    "device": "stm32n6",
    "space": "space.toml",
    "input_size": 32,
    "max_weights_kib": 5,
    "max_latency_ms": 1,
    "epochs": 10,
    "batch_size": 4,
}


@pytest.fixture(autouse=True, params=sorted(Path(__file__).parent.glob("*.tar.xz")), ids=lambda path: path.name)
def stored(request, tmp_path, monkeypatch):
    shutil.unpack_archive(request.param, tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return request.param


@pytest.fixture
def rules_of_then(monkeypatch):
    """The stored figures come from an antialiased resize on grey, and a scorer that counted every class of a box."""

    def every_class(boxes, probabilities, **options):
        return suppress(np.tile(boxes, (len(probabilities), 1)), block_diag(*probabilities), **options)

    monkeypatch.setattr("hwnas.datasets.letterbox.resize_bilinear", resize)
    monkeypatch.setattr("hwnas.tasks.detect.metrics.suppress", every_class)


def read(path):
    return json.loads(Path(path).read_bytes())


def holds(new, old):
    """Whether every key of `old` is in `new` with the same value, at any depth."""
    return all(key in new and holds(new[key], old[key]) for key in old) if isinstance(old, dict) else new == old


@pytest.mark.parametrize(
    ("folder", "repeat"),
    [
        ("finished", lambda **more: hwnas.search(**SEARCH, **more)),
        ("adapted", lambda **more: hwnas.adapt("finished/model.onnx", device="rk3588", **more)),
        (
            "pruned",
            lambda **more: hwnas.search(
                "data",
                from_model="finished/model.onnx",
                device="stm32n6",
                max_weights_kib=5,
                epochs=3,
                batch_size=4,
                **more,
            ),
        ),
    ],
)
def test_a_finished_run_opens_whole_and_is_not_done_again(folder, repeat):
    before, seen = read(f"{folder}/result.json"), []
    result = repeat(out=folder, on_progress=seen.append)
    assert holds(result.model_dump(mode="json") | {"format_version": 1}, before)
    assert (seen, read(f"{folder}/result.json")) == ([], before)
    assert Path(folder, "report.html").is_file()


def test_a_finished_run_is_exported_and_scored_as_it_was(rules_of_then):
    before, exported = read("finished/result.json"), hwnas.export("finished", out="exported")
    assert (exported.verified, exported.macs, exported.map50) == (True, before["macs"], pytest.approx(before["map50"]))
    assert exported.settings.worst_case is False
    assert read("exported/deploy/model.json")["head"]["strides"] == [16]
    assert hwnas.evaluate("finished/model.onnx", "data").map50 == pytest.approx(before["map50"])


def test_an_interrupted_training_continues_from_its_checkpoint(stored, monkeypatch):
    # The release's own loss, so that the next step's value shows whether every weight came back.
    monkeypatch.setattr("hwnas.tasks.detect.loss.CLASS_GAIN", 0.5)
    monkeypatch.setattr("hwnas.tasks.detect.assignment._OVERLAP_POWER", 6)
    with np.load(str(stored).replace(".tar.xz", ".batches.npz")) as arrays:
        *parts, loss = (arrays[f"train.{name}"] for name in ("images", "boxes", "labels", "loss"))
    batch, seen = Batch(*parts), []
    monkeypatch.setattr("hwnas.training.trainer.compute_type", lambda: np.float32)
    monkeypatch.setattr(Loader, "batch", lambda *_: batch)
    monkeypatch.setattr("hwnas.datasets.loader._box_capacity", lambda *_: batch.labels.shape[1])
    result = hwnas.search(**SEARCH, out="stopped-in-train", on_progress=seen.append)
    assert (result.verified, seen[0].stage, seen[0].step) == (True, "train", 8)
    assert seen[0].loss == pytest.approx(loss, rel=1e-4)


def test_an_interrupted_search_continues_from_its_weights():
    kernel = Checkpoints(Path("stopped-in-search"), "search").arrays()["training:weights:backbone.stem.conv:kernel"]
    with mock.patch("hwnas.nas.supernet.Training", wraps=Training) as training:
        result = hwnas.search(**SEARCH, out="stopped-in-search", on_progress=(seen := []).append)
    assert (result.verified, seen[0].stage, seen[0].step) == (True, "search", 7)
    np.testing.assert_array_equal(training.call_args.args[1].layers["backbone.stem.conv"].kernel[...], kernel)


def test_a_space_file_with_a_base_is_still_the_one_with_which_its_run_began():
    Path("based.toml").write_text('base = "micro"\nkernels = [3]')
    settings = replace(Settings.of("search", **SEARCH | {"space": "based.toml", "max_weights_kib": 50}), revision=1)
    job = prepare(settings)
    assert job.settings.digests["space"] == "9b30647a904c3639"  # By commit 1fb4e34.
    assert {each.layout.block for each in job.strategy.candidates} >= {"repvgg"}


def test_a_supernet_is_derived_from_under_a_stored_table_and_device(capsys):
    arguments = {"supernet": "finished", "max_latency_ms": 10, "latency_table": "table.csv", "batch_size": 4}
    result = hwnas.search("data", device="stm32n6", **arguments, epochs=2, out="derived")
    assert (result.verified, result.table_share) == (True, pytest.approx(1))
    print_result(result)
    assert "simulated; from ST's measurement of one network" in capsys.readouterr().out
    profile = hwnas.profile("finished/model.npu.onnx", "chip.toml")
    assert profile.latency_low_ms <= profile.latency_ms <= profile.latency_high_ms


def test_a_pruned_run_that_kept_no_supernet_is_derived_from_its_winner():
    winner_ms = hwnas.profile("pruned/model.npu.onnx", "stm32n6").latency_ms
    options = {"supernet": "pruned", "device": "stm32n6", "max_latency_ms": 50, "measured_ms": 3 * winner_ms}
    job = prepare(Settings.of("search", data="data", **options))
    assert job.budgets.correction == pytest.approx(3)
    assert simulate(job.start.graph, job.budgets.device).macs == read("pruned/result.json")["macs"]
    assert "from_model" not in job.config and "supernet" in job.config


@pytest.mark.parametrize("folder", ["finished", "pruned"])
def test_an_architecture_gives_the_network_of_its_run(folder):
    job = prepare(Settings.of("train", architecture=f"{folder}/architecture.json", data="data", device="stm32n6"))
    assert simulate(job.start.graph, job.budgets.device).macs == read(f"{folder}/result.json")["macs"]
