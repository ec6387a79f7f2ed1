"""All that a search decides before any training."""

import re
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import hardware
import hwnas
from hardware.device_files import load_device
from hwnas.nas.candidates import candidate, member_at_budget
from hwnas.nas.stored import Outline, Parent
from hwnas.pipeline import prepare
from hwnas.runs.budgets import Budgets, CostKind
from hwnas.runs.settings import Settings
from latency.confidence import interval_ms
from latency.graph.builder import GraphBuilder
from latency.simulator import simulate
from search_spaces.architecture import Architecture
from search_spaces.blocks import BLOCKS, load_blocks
from search_spaces.layout import Layout
from search_spaces.spaces import SPACES, min_subnet, supernet_graph, with_blocks


def plan(**arguments):
    return prepare(
        Settings.of("search", **{"device": "stm32n6", "input_size": 192, "strategy": "gradient"} | arguments)
    )


def test_a_dry_run_prints_ranges_and_a_duration_and_writes_nothing(cli, tmp_path):
    done = cli("search", "--device", "mlu270", "--max-weights-kib", 3000, "--dry-run", "--out", tmp_path / "run")
    assert done.returncode == 0, done.stderr
    assert len(re.findall(r"(?:latency|peak memory|weights) +[\d.]+ to [\d.]+ (?:ms|KiB)", done.stdout)) == 3
    assert re.search(r"uncalibrated.*about \d+ min.*synthetic", done.stdout, re.DOTALL)
    assert not (tmp_path / "run").exists()


def test_an_unreachable_budget_exits_with_its_range_and_a_remedy(cli, tmp_path):
    done = cli("search", "--device", "stm32n6", "--max-latency-ms", 0.01, "--out", tmp_path / "run")
    assert done.returncode == 2
    assert re.fullmatch(r"error: No network .* ranges from [\d.]+ to [\d.]+\. Raise --max-latency-ms.*\n", done.stderr)


def test_budgets_that_are_reachable_only_apart_are_refused(tmp_path):
    # A fine head needs no deep stages and so few weights; a coarse one has few pixels and so is fast.
    path = tmp_path / "space.toml"
    path.write_text('base = "nano"\nnecks = ["fpn"]\nstrides = [[8], [32]]')
    latency, _, weights = plan(space=path, input_size=640, max_latency_ms=1e6).ranges
    limits = {"max_latency_ms": 1.001 * latency.low, "max_weights_kib": 1.001 * weights.low}
    for name, limit in limits.items():
        assert plan(space=path, input_size=640, **{name: limit}).strategy.workload
    with pytest.raises(hwnas.InputError, match="together"):
        plan(space=path, input_size=640, **limits)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs a budget"),
        ({"max_latency_ms": -1}, "max_latency_ms is -1"),
        ({"max_latency_ms": float("nan")}, "finite"),
        ({"max_latency_ms": 5, "space": "nanoo"}, "Did you mean 'nano'"),
        ({"max_latency_ms": 5, "strategy": "best"}, "'random' or 'scaled'"),
        ({"max_latency_ms": 5, "device": load_device("stm32n6")}, "name or its TOML file"),
        ({"max_latency_ms": 5, "input_size": 100}, "Use 96x96"),
        ({"max_latency_ms": 5, "measured_ms": 4}, "--supernet"),
        ({"max_latency_ms": 5, "supernet": "nowhere"}, "no trained supernet"),
        ({"max_latency_ms": 5, "device": "generic", "worst_case": True}, "uncalibrated"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(hwnas.InputError, match=message):
        plan(**arguments)


def test_the_space_follows_the_budget():
    assert [plan(max_weights_kib=kib).settings.space for kib in (200, 1500, 6000)] == ["micro", "nano", "small"]


def test_a_larger_space_is_taken_even_if_memory_allows_only_its_smaller_sizes(monkeypatch):
    for name, sizes in {"micro": ((128, 128),), "nano": ((128, 128), (640, 640))}.items():
        monkeypatch.setitem(
            SPACES, name, SPACES[name].model_copy(update={"input_sizes": sizes, "layouts": (Layout(),)})
        )
    job = plan(input_size=None, max_weights_kib=1500, max_memory_kib=400)
    assert (job.settings.space, job.strategy.candidate.size) == ("nano", (128, 128))


def test_a_random_network_draws_its_activations_whatever_the_budget():
    def activations(share):
        budgets = Budgets.of(Settings.of("search", device="stm32n6", max_latency_ms=share * whole.most[0]), device)
        selection = member_at_budget(whole, budgets, np.random.default_rng(0))
        return selection, [option for option in selection.values() if isinstance(option, str)]

    device = load_device("stm32n6")
    graph = supernet_graph(SPACES["nano"], device, Layout(), (64, 64), 3)
    whole = candidate(graph, Layout(), (64, 64), 3, Budgets.of(Settings.of("search", device="stm32n6"), device))
    (small, drawn), (large, again) = activations(0.4), activations(0.9)
    assert small != large
    assert drawn == again
    assert set(drawn) == set(SPACES["nano"].activations)


@pytest.mark.parametrize(("size", "spills"), [(228, False), (256, True)])
def test_on_chip_refuses_what_spills_and_not_what_the_banks_hold(size, spills):
    g, device = GraphBuilder(), load_device("stm32n6")
    network = g.build(g.conv(g.conv(g.conv(g.input(8, size, size), 24), 16), 8))
    budgets, planned = (
        Budgets.of(Settings.of("search", device="stm32n6", on_chip=True), device),
        simulate(network, device),
    )
    assert planned.peak_memory_kib > device.values["onchip_kib"]
    assert bool(budgets.overruns(budgets.simulate(network))) == bool(planned.offchip_kib) == spills


def test_frame_rate_and_worst_case_add_to_the_latency(tmp_path):
    (space := tmp_path / "one_head.toml").write_text('base = "nano"\nlayouts = [{}]')
    plain = plan(max_latency_ms=8, worst_case=False, space=space).ranges[0]
    worst, _, _, frame, live, on_chip = plan(min_fps=50, on_chip=True, space=space).ranges
    assert worst.low / plain.low > worst.high / plain.high > 1, "the smallest is the least like those timed"
    assert (frame.measure.limit, live.measure.limit, on_chip.measure.limit) == (20, 2400, 4 * 448 + 1024)
    assert frame.low - worst.low == pytest.approx(frame.high - worst.high)
    assert frame.low > worst.low


@pytest.mark.parametrize("space", [False, True])
def test_the_supernet_holds_the_guess_and_the_smallest_network_with_room_to_grow(space, tmp_path):
    (path := tmp_path / "space.toml").write_text('base = "nano"\nlayouts = [{block = "repvgg"}]')
    search = plan(space=path if space else None, max_latency_ms=3).strategy
    offered = {choice.name: choice.options for choice in search.candidate.graph.choices}
    for choice in search.space.choices:
        assert choice.options[0] == offered[choice.name][0]
        assert search.guess[choice.name] in choice.options
        if space and choice.name.endswith("width"):
            assert choice.options[-1] <= offered[choice.name][-1]
    largest, guess = (simulate(graph, search.budgets.device).macs for graph, _ in search.workload)
    assert 1.3 * guess < largest <= 2 * guess


@pytest.mark.parametrize(("strategy", "entrants"), [("uniform", 1), ("random", 4), ("scaled", 4)])
def test_a_baseline_knows_what_the_search_knows_and_trains_as_long(strategy, entrants, tmp_path):
    (space := tmp_path / "space.toml").write_text(
        'base = "nano"\nlayouts = [{block = "repvgg"}]\nstrides = [[8, 16], [16, 32]]'
    )
    baseline, search = (plan(space=space, max_latency_ms=5, epochs=300, strategy=name) for name in (strategy, None))
    start, entered = search.strategy.candidate, baseline.strategy.entrants
    assert len({repr(entrant) for entrant in entered}) == entrants
    assert {each.layout.block for each in entered} == {"c2f" if strategy == "scaled" else start.layout.block}
    assert {(each.input_size, each.layout.strides) for each in entered} == {(start.size, start.layout.strides)}
    assert all(4.5 <= baseline.budgets.judge(entrant.graph())[0] <= 5 for entrant in entered)
    assert [sum(steps for _, steps in job.strategy.workload) for job in (baseline, search)] == pytest.approx(
        [3600, 3600], abs=4
    )
    assert min(steps for _, steps in baseline.strategy.workload) >= 300


def test_yolov8_is_scaled_at_a_smaller_input_only_if_none_fits_at_that_of_the_search(tmp_path):
    (space := tmp_path / "space.toml").write_text(
        'base = "nano"\nlayouts = [{block = "vgg", neck = "fpn", head = "coupled", strides = [8, 16]}]\n'
        "input_sizes = [[256, 192], [160, 128], [96, 64]]"
    )
    case = {"space": space, "device": "rk3588", "max_latency_ms": 0.85, "worst_case": False, "input_size": None}
    with mock.patch("hwnas.nas.selection._merit", lambda member, *_: member.input_size[0]):
        assert plan(**case).strategy.candidate.size == (256, 192)
        job = plan(**case, strategy="scaled")
        roomy = plan(**case | {"max_latency_ms": None}, max_weights_kib=300, epochs=300, strategy="scaled")
    assert {each.input_size for each in roomy.strategy.entrants} == {(256, 192)}
    (entrant,) = job.strategy.entrants
    assert entrant.input_size == (160, 128)
    assert 0.9 <= job.budgets.usage(job.budgets.judge(entrant.graph())) <= 1
    with pytest.raises(hwnas.InputError, match="no network within the budgets"):
        plan(**case | {"input_size": (256, 192)}, strategy="scaled")


def test_under_a_memory_budget_alone_the_uniform_network_has_full_width_where_that_is_free():
    start = plan(max_memory_kib=230, space="nano", strategy="uniform").strategy.entrants[0]
    assert start.choices["backbone.stem.width"] < 16
    assert start.choices["backbone.down16.width"] == 128


def test_a_supernet_keeps_only_the_options_that_suit_another_device(tmp_path):
    graph = supernet_graph(SPACES["small"], load_device("stm32n6"), Layout(), (64, 64), 3)
    options = {choice.name: choice.options for choice in graph.choices}
    parent = Parent(None, tmp_path, Outline(layout=Layout(), input_size=(64, 64), classes=3, options=options))
    coarser = load_device("stm32n6").model_copy(update={"channel_alignment": 16})

    def stem_widths(device):
        return parent.graph_for(Budgets.of(Settings.of("search", device="stm32n6"), device)).choices[0].options

    assert (options["backbone.stem.width"], stem_widths(coarser)) == ((8, 16, 24, 32), (16, 32, 48, 64))
    assert stem_widths(load_device("mlu270")) == (64,)
    operators = coarser.operators.model_dump() | {"refused": ("Sigmoid",)}
    without_silu = coarser.model_copy(update={"operators": type(coarser.operators).model_validate(operators)})
    parent.outline.options["backbone.stem.activation"] = ("silu",)
    with pytest.raises(hwnas.InputError, match="none suits"):
        stem_widths(without_silu)


def test_the_worst_case_of_a_network_that_spills_is_its_own_wider_interval():
    job = plan(max_latency_ms=1e4, worst_case=True, space="small", input_size=640)
    network, device = job.strategy.workload[0][0], job.budgets.device
    simulated = simulate(network, device)
    assert simulated.offchip_kib > 0
    assert job.budgets.simulate(network)[0] == pytest.approx(interval_ms(device, simulated)[1])
    assert interval_ms(device, simulated)[1] > 1.4 * simulated.latency_ms


def test_an_energy_budget_needs_a_device_whose_energy_is_calibrated(tiny_search):
    with pytest.raises(hwnas.InputError, match="energy of rk3588 is uncalibrated"):
        plan(device="rk3588", max_energy_mj=1)
    with pytest.raises(hwnas.InputError, match="Raise --max-energy-mj"):
        plan(space=tiny_search["space"], max_energy_mj=1e-6)


@pytest.mark.slow
def test_a_slack_budget_and_an_unsuitable_table_are_said_before_training(tmp_path):
    table = hwnas.table("stm32n6", space="micro", input_size=32, out=tmp_path / "table.csv")
    slack, missing = plan(max_latency_ms=1e4, space="micro", input_size=640, latency_table=table.path).warnings
    assert "uses only" in slack
    assert "table supplies 0%" in missing
    assert not plan(max_latency_ms=8).warnings


def test_a_network_that_the_device_cannot_run_is_refused_before_training(tmp_path):
    text = (Path(hardware.__file__).parent / "devices" / "stm32n6.toml").read_text()
    operators = text.index("[operators]")
    (tmp_path / "chip.toml").write_text(text[:operators] + text[operators:].replace('"Concat",', ""))
    with pytest.raises(hwnas.InputError, match=r"cannot run .*concat"):
        hwnas.train("yolov8n", device=tmp_path / "chip.toml", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_mistake_in_a_file_of_blocks_names_its_line(tmp_path):
    (tmp_path / "blocks.py").write_text("import hwnas\nimport no_such_module")
    with pytest.raises(hwnas.InputError, match=r"blocks\.py:2: ModuleNotFoundError"):
        load_blocks(tmp_path / "blocks.py")


@pytest.fixture
def own_block(tmp_path):
    """Load a file whose one block, `mine`, has the given body."""

    def load(body):
        header = "import hwnas\n@hwnas.block\ndef mine(g, x, width, depth, residual):\n    "
        (tmp_path / "blocks.py").write_text(header + body)
        return load_blocks(tmp_path / "blocks.py")

    with mock.patch.dict(BLOCKS):
        yield load


@pytest.mark.parametrize(
    ("body", "message"),
    [("g.conv(x, 16)", "'mine' returns None"), ("return g.dwconv(x)", r"blocks\.py:4: AttributeError.*dwconv")],
)
def test_a_mistake_inside_a_block_is_bad_input(own_block, tmp_path, body, message):
    with pytest.raises(hwnas.InputError, match=message):
        hwnas.sample("stm32n6", count=1, out=tmp_path, blocks=own_block(body))


def test_own_blocks_replace_a_spaces_unless_it_names_one(own_block):
    names = own_block("return g.conv(x, g.width(width))")
    mixed = SPACES["micro"].model_copy(update={"blocks": ("mine", "c3")})
    assert {layout.block for layout in with_blocks(SPACES["micro"], names).each_layout()} == {"mine"}
    assert with_blocks(mixed, names) == mixed
    with pytest.raises(hwnas.InputError, match="no block 'mien'"):
        with_blocks(mixed, ["mien"])


def test_a_block_that_uses_its_width_without_a_choice_keeps_the_scale_of_its_space(own_block, tmp_path):
    (space := tmp_path / "space.toml").write_text('base = "micro"\nlayouts = [{}]')
    search = plan(blocks=own_block("return g.conv(x, width)"), space=space, max_weights_kib=150).strategy
    stored = Architecture.model_validate_json(search.candidate.architecture(min_subnet(search.space)).model_dump_json())
    for graph in (search.space.select(min_subnet(search.space)), stored.graph()):
        np.testing.assert_allclose(search.budgets.simulate(graph), search.candidate.least)


def test_a_continued_search_keeps_the_supernet_that_it_began_with(tmp_path):
    first, later = (Outline(layout=Layout(), input_size=(64, 64), classes=3, options={"a": (n,)}) for n in (8, 16))
    assert first.as_begun(tmp_path) == later.as_begun(tmp_path) == first


def test_a_file_without_blocks_is_refused(tmp_path):
    (tmp_path / "blocks.py").write_text("def mine(): ...")
    with pytest.raises(hwnas.InputError, match="defines no block"):
        load_blocks(tmp_path / "blocks.py")


@pytest.mark.parametrize(("device", "holds_upper_end"), [("stm32n6", True), ("generic", False)])
def test_by_default_a_search_holds_the_upper_end_where_there_is_an_interval(tiny_search, device, holds_upper_end):
    job = plan(device=device, space=tiny_search["space"], max_latency_ms=1e3)
    assert job.settings.worst_case == (job.budgets.measures[0].source == CostKind.LATENCY_HIGH) == holds_upper_end


def test_a_head_without_dfl_is_not_picked_for_a_few_more_macs():
    job = prepare(Settings.of("search", device="stm32n6", input_size=128, max_latency_ms=2, worst_case=False))
    assert any(each.layout.box_bins == 1 for each in job.strategy.candidates)
    assert job.strategy.candidate.layout.box_bins == 16
