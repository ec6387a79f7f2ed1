"""The gradients of the loss and of the cost model, and the moves that follow them."""

import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from hardware.device_files import load_device
from hwnas.datasets import synthetic_dataset
from hwnas.nas.costs import SpaceCosts
from hwnas.nas.repair import pick
from hwnas.nas.supernet import Pruner, tempered, train_supernet
from hwnas.runs.budgets import Budgets
from hwnas.runs.run import Run
from hwnas.runs.settings import Settings
from hwnas.training.gating import Gating, step_gates
from hwnas.training.recipe import Schedule, new_network
from latency.confidence import interval_ms
from latency.graph.builder import GraphBuilder
from latency.simulator import simulate
from search_spaces.layout import HeadBranch, Layout
from search_spaces.spaces import SPACES, max_subnet, min_subnet, supernet_graph
from search_spaces.supernet.gates import Parts, resolutions

DEVICE = load_device("stm32n6")


def budgets(**limits):
    return Budgets.of(Settings.of("search", device="stm32n6", **limits), DEVICE)


def under(costs, **limits):
    """The same compiled costs under other limits."""
    costs.budgets = budgets(**limits)
    return costs


@pytest.fixture(scope="module")
def costs():
    layout = Layout(neck="fpn", strides=(8, 16))
    return SpaceCosts(supernet_graph(SPACES["nano"], DEVICE, layout, (128, 128), 3), budgets())


def between(costs, share):
    least, most = (costs.budgets.simulate(costs.space.select(end(costs.space))) for end in (min_subnet, max_subnet))
    return least + share * (most - least)


def pruned(costs, favoured=""):
    """The network after each cut, with random sensitivities that are greater where a choice's name has `favoured`."""
    pruner = Pruner(costs, 100, 50)
    gating = Gating.opened(pruner.parts.size)._replace(sensitivity=np.random.default_rng(0).random(pruner.parts.size))
    for name, places in pruner.parts.gates.items():
        gating.sensitivity[places] *= 100 if favoured in name else 1
    for step in pruner.cuts:
        gating = gating._replace(goal=pruner.cut(gating, step))
        yield pruner.parts.network(gating.goal)


def damage_of(costs):
    """Random, and the less the larger an option is."""
    steps = np.random.default_rng(0).random(costs.option_mask.shape) * costs.option_mask
    return np.cumsum(steps[:, ::-1], 1)[:, ::-1]


def test_each_cut_takes_about_an_equal_factor_off_until_the_budget_is_kept(costs):
    limit = between(costs, 0.3)[0]
    latencies = costs.predict(np.array([costs.largest, *pruned(under(costs, max_latency_ms=limit))]))[:, 0]
    np.testing.assert_allclose(latencies, np.geomspace(latencies[0], limit, len(latencies)), rtol=0.05)
    assert 0.97 * limit < latencies[-1] <= limit


@pytest.mark.parametrize(("favoured", "other"), [("head", "backbone"), ("backbone", "head")])
def test_latency_goes_to_the_sensitive_layers(costs, favoured, other):
    *_, network = pruned(under(costs, max_latency_ms=between(costs, 0.3)[0]), favoured)
    names = [choice.name for choice in costs.space.choices]
    shares = [(network / np.maximum(costs.largest, 1))[[part in name for name in names]] for part in (favoured, other)]
    assert shares[0].mean() > shares[1].mean() + 0.2


@pytest.mark.parametrize("sensitivity", [0.0, 1.0])
def test_only_the_loss_keeps_a_costlier_activation(sensitivity):
    g = GraphBuilder()
    x = g.conv(g.input(8, 32, 32), g.choice("width", (32, 64)), activation=g.choice("activation", ("relu", "silu")))
    costs = SpaceCosts(g.build(g.conv(x, 8)), budgets(max_latency_ms=1))
    under(costs, max_latency_ms=1.001 * costs.predict(np.array([[1, 0], [0, 1]]))[:, 0].max())
    pruner = Pruner(costs, 100, 50)
    gating = Gating.opened(pruner.parts.size)
    gating.sensitivity[pruner.parts.gates["activation"]] = sensitivity
    kept = costs.selection(pruner.parts.network(pruner.cut(gating, pruner.cuts[-1])))
    assert kept == ({"width": 32, "activation": "silu"} if sensitivity else {"width": 64, "activation": "relu"})


def test_tempering_takes_the_root_of_the_ratio_between_strides_and_keeps_that_within_one():
    g = GraphBuilder()
    x = g.input(3, 32, 32)
    for name, stride in {"fine": 1, "also_fine": 1, "coarse": 2}.items():
        x = g.conv(x, g.choice(name, (1, 2)), kernel=3, stride=stride)
    graph = g.build(x)
    heights = resolutions(graph)
    assert heights == {"fine": 32, "also_fine": 32, "coarse": 16}
    found = tempered(np.array([60.0, 90, 20, 30, 0.4, 0.6]), Parts(graph), heights)
    np.testing.assert_allclose(found, [6, 9, 2, 3, 0.4, 0.6])


def test_a_slack_budget_changes_nothing(costs):
    latency = between(costs, 0.4)[0]
    alone = list(pruned(under(costs, max_latency_ms=latency)))[:-1]
    np.testing.assert_array_equal(list(pruned(under(costs, max_latency_ms=latency, max_memory_kib=1e5)))[:-1], alone)


@pytest.mark.parametrize(
    "flags", [["max_latency_ms"], ["max_memory_kib"], ["max_latency_ms", "max_memory_kib", "max_weights_kib"]]
)
@pytest.mark.parametrize("share", [0.02, 0.5])
def test_repair_keeps_every_budget_and_uses_a_latency_budget(costs, flags, share):
    limits = dict(zip(["max_latency_ms", "max_memory_kib", "max_weights_kib"], between(costs, share), strict=True))
    under(costs, **{flag: limits[flag] for flag in flags})
    usage = costs.budgets.usage(costs.budgets.judge(costs.graph(pick(costs, costs.largest, damage_of(costs)))))
    assert (0.97 if "max_latency_ms" in flags else 0.5) < usage <= 1


@pytest.mark.slow
def test_pruning_keeps_an_energy_budget_and_the_upper_end_of_each_networks_own_interval(costs):
    middle = costs.graph(costs.largest // 2)
    limits = {"max_energy_mj": simulate(middle, DEVICE).energy_mj, "max_latency_ms": 1e3, "worst_case": True}
    held = SpaceCosts(costs.space, budgets(**limits))
    *_, network = pruned(held)
    plan = simulate(held.graph(network), DEVICE)
    assert 0.95 < plan.energy_mj / limits["max_energy_mj"] <= 1
    assert held.predict(network[None])[0, 0] == pytest.approx(interval_ms(DEVICE, plan)[1], rel=1e-4)


@pytest.mark.parametrize("bias", [0.8, 1.25])
def test_repair_believes_the_simulator_over_the_differentiable_model(costs, monkeypatch, bias):
    under(costs, max_latency_ms=between(costs, 0.5)[0])
    predict = costs.predict
    monkeypatch.setattr(costs, "predict", lambda networks: bias * predict(networks))
    assert (
        (0.95 if bias < 1 else 0.9)
        < costs.budgets.usage(costs.budgets.judge(costs.graph(pick(costs, costs.largest, damage_of(costs)))))
        <= 1
    )


def test_repair_climbs_back_to_a_cliff_that_only_the_simulator_sees(costs, monkeypatch):
    limit = between(costs, 0.6)[0]
    under(costs, max_latency_ms=limit)

    def judge(budgets, network):
        simulated = budgets.simulate(network)
        return simulated * (2 if simulated[0] > 0.96 * limit else 1)

    monkeypatch.setattr(Budgets, "judge", judge)
    assert 0.9 <= costs.budgets.simulate(costs.graph(pick(costs, costs.largest, damage_of(costs))))[0] / limit <= 0.96


def test_a_gate_fades_and_keeps_the_sensitivity_that_it_had_while_open():
    before = Gating(jnp.array([1.0, 1.0, 0.75]), jnp.array([1.0, 1.0, 0.0]), jnp.array([0.0, 1.0, 0.3]))
    gates, _, sensitivity = step_gates(before, jnp.array([3.0, -4.0, 100.0]), jnp.array(0.5))
    np.testing.assert_allclose(gates, [1, 1, 0.25])
    np.testing.assert_allclose(sensitivity, [0.36 / 2, (1 + 0.64) / 2, 0.3], rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("useful", ["first", "second"])
def test_the_loss_gradient_keeps_useful_channels_and_drops_planted_useless_ones_of_equal_cost(tmp_path, useful):
    g = GraphBuilder()
    image, widths = g.input(3, 64, 64), [g.choice(f"{name}.width", (8, 16)) for name in ("first", "second")]
    trunk = g.conv(g.conv(image, 8, kernel=3, stride=2, activation="relu"), 16, kernel=3, stride=2, activation="relu")
    paths = [g.conv(trunk, w, kernel=3, stride=2, activation="relu", name=w.name.split(".")[0]) for w in widths]
    x = g.conv(g.concat(paths), 16, kernel=3, activation="relu")
    graph = g.build(g.conv(x, 4, normalized=False, name="box"), g.conv(x, 3, normalized=False, name="class"))
    costs = SpaceCosts(graph, budgets(max_weights_kib=100))
    under(costs, max_weights_kib=1.001 * costs.predict(np.array([[0, 1]]))[0, 2])

    # Every other channel of one path is off for every input, so it neither passes anything on nor can learn to.
    supernet, useless = new_network(graph, 0), "second" if useful == "first" else "first"
    supernet.layers[useless].bias = nnx.Param(jnp.array([-100.0, 0.0] * 8))
    settings = Settings.of("search", device="stm32n6", batch_size=8)
    run = Run(tmp_path, settings, costs.budgets, (), synthetic_dataset(tmp_path / "data"))
    found = train_supernet(run, costs, supernet, Schedule("search", 40), 0.5)
    assert found.selection == {f"{useful}.width": 16, f"{useless}.width": 8}
    assert (found.supernet.layers[useless].bias[...] > -50).tolist() == [True] * 8 + [False] * 8


@pytest.mark.slow
def test_the_frame_time_follows_the_hosts_work_on_prototypes():
    masks = HeadBranch(role="mask", shape=(32,), prototype_stride=4)
    layout = Layout(block="repvgg", neck="fpn", strides=(8,), branches=(masks,))
    costs = SpaceCosts(supernet_graph(SPACES["micro"], DEVICE, layout, (64, 64), 3), budgets(min_fps=30))
    networks = np.array([0 * costs.largest, costs.largest])
    simulated = np.array([costs.budgets.simulate(costs.graph(network)) for network in networks])
    host_ms = simulated[:, 3] - simulated[:, 0]
    assert host_ms[1] > host_ms[0]
    np.testing.assert_allclose(costs.predict(networks), simulated, rtol=1e-3)
