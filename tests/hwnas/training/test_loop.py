"""The loop stays ahead of the device, on either data path."""

import threading
from dataclasses import replace

import jax
import numpy as np
import pytest

from hardware.errors import InputError
from hwnas.datasets import synthetic_dataset
from hwnas.datasets.augmentation import Augmentation
from hwnas.datasets.loader import Loader
from hwnas.runs import checkpoints
from hwnas.runs.checkpoints import Checkpoints
from hwnas.runs.run import Run
from hwnas.runs.settings import Settings
from hwnas.training import memory, resident
from hwnas.training.loop import STEPS_AHEAD, begin_early, fit
from hwnas.training.recipe import Schedule, new_network
from hwnas.training.trainer import StepInputs, Trainer
from latency.graph.builder import GraphBuilder

pytestmark = pytest.mark.slow

SCHEDULE = Schedule("train", 12)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    made = synthetic_dataset(tmp_path_factory.mktemp("data"))
    return replace(made, splits={"train": made.splits["train"][:20]})


def small_network(is_supernet=False):
    g = GraphBuilder()
    width = g.choice("width", (4, 8)) if is_supernet else 8
    x = g.conv(g.input(3, 32, 32), width, kernel=3, stride=8, activation="relu", name="a")
    return new_network(g.build(*(g.conv(x, count, normalized=False, name=f"out{count}") for count in (4, 3))), 0)


@pytest.fixture(scope="module")
def network():
    return small_network()


@pytest.fixture
def run_in(dataset, tmp_path):
    settings = Settings.of("train", device="generic", batch_size=4)
    return lambda name, on_progress: Run(tmp_path / name, settings, None, dataset.classes, dataset, on_progress)


@pytest.fixture
def roomy_device(monkeypatch):
    monkeypatch.setattr(memory, "gpu_capacity", lambda: 2**30)


@pytest.mark.parametrize("is_supernet", [False, True])
def test_a_step_paints_its_frames_and_moves_nothing_to_the_host(dataset, is_supernet, monkeypatch):
    network = small_network(is_supernet)
    monkeypatch.setattr("hwnas.training.accelerators.compiled", jax.jit)  # With XLA's options it cannot be nested.
    loader, trainer = Loader(dataset.splits["train"], (32, 32), 4, seed=0), Trainer(network, 4)
    pictures = resident.upload(loader, trainer.placement)
    inputs = StepInputs(*np.float32([0.01, 0.5, 0, 0.1, 0.1, 1]))
    plan, state = loader.plan(0, Augmentation()), trainer.place(trainer.start())
    # The guard lets a CPU's arrays be read. A traced array cannot be, and a callback would be an effect.
    assert not jax.make_jaxpr(lambda x, y: trainer.step(x, plan, inputs, y))(state, pictures).effects
    trainer.compile_ahead(plan, inputs, resident.shapes_of(loader))
    with jax.transfer_guard("disallow"), jax.transfer_guard_device_to_host("disallow_explicit"):
        state, loss = trainer.step(state, plan, inputs, pictures)
        checkpoints.snapshot(state)
    start = trainer.start()
    gates = start.gating and start.gating.gates
    on_host = jax.jit(trainer.loss)(start.weights, gates, None, loader.batch(0, Augmentation()), 0.0)
    assert float(loss) == pytest.approx(float(on_host), rel=1e-3)
    assert not is_supernet or np.asarray(state.gating.sensitivity).sum() == pytest.approx(0.1)


def test_a_resumed_stage_ends_as_an_undisturbed_one(run_in, network, roomy_device, monkeypatch):
    painted, batch, whole, resumed = [], Loader.batch, [], []
    monkeypatch.setattr(Loader, "batch", lambda self, step, how: painted.append(step) or batch(self, step, how))
    expected = fit(run_in("whole", whole.append), network, SCHEDULE)
    assert min(painted) == SCHEDULE.steps  # Only for the statistics.

    def interrupt(progress):
        if progress.step == 6:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "PERIOD_S", 0)
    with pytest.raises(KeyboardInterrupt):
        fit(run_in("stopped", interrupt), network, SCHEDULE)
    found = fit(run_in("stopped", resumed.append), network, SCHEDULE)
    assert resumed == whole[5:]
    jax.tree.map(np.testing.assert_array_equal, found[:2], expected[:2])


def test_losses_are_read_behind_the_steps_and_a_bad_one_keeps_the_last_good_checkpoint(run_in, network, monkeypatch):
    given, lags, step = [], [], Trainer.step

    def spoiled(self, *arguments):
        given.append(step(self, *arguments))
        return given[-1][0], given[-1][1] * (np.nan if len(given) == 7 else 1)

    monkeypatch.setattr(Trainer, "step", spoiled)
    monkeypatch.setattr(checkpoints, "PERIOD_S", 0)
    run = run_in("run", lambda progress: lags.append(len(given) - progress.step))
    with pytest.raises(InputError, match="finite at step 6"):
        fit(run, network, SCHEDULE)
    assert (lags, Checkpoints(run.folder, "train").step) == ([STEPS_AHEAD] * 6, 6)


def test_a_stage_compiles_in_the_background_and_takes_its_weights_later(run_in, network, monkeypatch):
    threads, traced, loss, early, late = [], threading.Event(), Trainer.loss, [], []

    def watched(*arguments):
        threads.append(threading.current_thread())
        traced.set()
        return loss(*arguments)

    monkeypatch.setattr(Trainer, "loss", watched)
    begin_early(run := run_in("early", early.append), new_network(network.graph, 1), SCHEDULE)
    assert traced.wait(600)
    fit(run, network, SCHEDULE)
    assert len(threads) == 1 and threads[0] is not threading.current_thread()
    fit(run_in("late", late.append), network, SCHEDULE)
    assert early == late
