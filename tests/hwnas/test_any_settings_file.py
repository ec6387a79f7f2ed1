"""Whatever a device, space or timings file holds, reading it gives something usable or our own error."""

import contextlib
import math

import onnx
import pandas as pd
import pytest
import tomlkit
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hardware.device_files import device_text, load_device
from hardware.errors import InputError
from latency.calibration.timings import read_timings
from latency.graph.builder import GraphBuilder
from latency.graph.onnx_writer import to_onnx
from latency.simulator import simulate
from latency.tables.reading import read_table
from search_spaces.spaces import Space, load_space, min_subnet, supernet_graph

seeded = settings(
    derandomize=True, max_examples=40, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
words = st.sampled_from(["", "Conv", "int8", "array", "nano", "64x", "²", "x" * 300]) | st.text("a1 .\n\0", max_size=3)
scalars = st.booleans() | st.sampled_from([0, -1, 1, 3, 2**63, 0.5, 1e-320, 1e308, math.nan, math.inf]) | words
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=2))


def places(table):
    for key, value in table.items():
        yield table, key
        if isinstance(value, dict):
            yield from places(value)


def with_value(document, index, value):
    """`document` as TOML, with the value at its `index`th key replaced."""
    found = list(places(document))
    table, key = found[index % len(found)]
    kept, table[key] = table[key], value
    text = tomlkit.dumps(document)
    table[key] = kept
    return text


@pytest.mark.parametrize("name", ["generic", "stm32n6"])
def test_any_value_in_a_device_file(tmp_path, name):
    document = tomlkit.parse(device_text(name)).unwrap()
    g = GraphBuilder()
    network = g.build(g.max_pool(g.conv(g.input(3, 32, 32), 16, kernel=3, activation="relu"), kernel=3))

    @seeded
    @given(st.integers(0, 10_000), values)
    def check(index, value):
        (tmp_path / "chip.toml").write_text(with_value(document, index, value), "utf-8")
        with contextlib.suppress(InputError):
            assert 0 <= simulate(network, load_device(tmp_path / "chip.toml")).latency_ms < math.inf

    check()


def some(*options):
    return st.lists(st.sampled_from(options), min_size=1, max_size=2)


SPACE_VALUES = {
    "widths": st.lists(st.sampled_from([2, 3, 24, 4096]), min_size=5, max_size=5),
    "stage_depths": st.lists(st.integers(1, 3), min_size=4, max_size=4),
    "neck_depth": st.sampled_from([1, 16]),
    "kernels": some(1, 3, 5, 7),
    "activations": some("relu", "relu6", "leaky_relu", "hardswish", "silu"),
    "blocks": some("c2f", "grouped_c2f", "c3", "vgg", "repvgg", "fused_inverted", "inverted"),
    "necks": some("pan", "fpn", "fpn_transposed"),
    "strides": some([8], [32], [16, 32], [8, 16, 32]),
    "box_bins": some(1, 64),
    "nms": some(True, False),
    "channels": st.sampled_from([1, 3]),
    "input_sizes": some([32, 32], [64, 4096]),
    "long_sides": some(32, 4096),
}


def test_any_value_in_a_space_file(tmp_path):
    """Valid values are all accepted, and whatever is accepted means what it says and gives a network."""
    device, accepted = load_device("generic"), []

    @seeded
    @given(
        st.fixed_dictionaries({}, optional=SPACE_VALUES),
        st.just({}) | st.dictionaries(st.sampled_from(list(Space.model_fields)), values, max_size=1),
    )
    def check(valid, odd):
        (tmp_path / "space.toml").write_text(tomlkit.dumps({"base": "micro"} | valid | odd), "utf-8")
        try:
            space = load_space(tmp_path / "space.toml")
        except InputError as error:
            assert odd and "space.toml" in str(error)
            return
        accepted.append(space)
        kept = space.model_dump(mode="json")
        assert all(kept[key] == value for key, value in valid.items() if key not in odd)
        layout = space.each_layout()[-1]
        graph = supernet_graph(space, device, layout, (64, 64), 2)
        assert 0 < simulate(graph.select(min_subnet(graph)), device).latency_ms < math.inf
        assert len(graph.outputs) == 2 * len(layout.strides)

    check()
    assert len(accepted) >= seeded.max_examples / 3


@pytest.mark.parametrize("base", ["micro", "Micro", "MICRO"])
def test_a_built_in_space_is_named_in_any_case(tmp_path, base):
    (tmp_path / "space.toml").write_text(f'base = "{base}"')
    assert load_space(tmp_path / "space.toml").scale == load_space(base).scale == load_space("micro").scale


@pytest.mark.parametrize("load", [load_device, load_space])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name = " + "[" * 5000, "not valid TOML"),
        ("cores = " + "9" * 5000, "not valid TOML"),
        ("#" * 2**21, "limit of 1 MiB"),
    ],
    ids=["nesting", "digits", "size"],
)
def test_endless_toml_is_refused(tmp_path, load, text, message):
    (tmp_path / "file.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load(tmp_path / "file.toml")


TIMING_CELLS = {
    "graph": {"net.onnx": "net.onnx", " net.onnx ": "net.onnx", ".\\net.onnx": ".\\net.onnx"},
    "latency_ms": {"2": 2, "0.25": 0.25, "1.5E+01": 15, "\uff12": 2, "": None},
    "precision": {"": "int8", "int8": "int8", "INT8": "int8", "head=int8": "int8"},
    "device": {"": None, "generic": None, "Generic": None},
    "scored": {"": True, "Yes": True, "1": True, "no": False, "FALSE": False},
}
"""For each column, valid cells and what they mean."""


def test_any_cells_in_a_timings_file(tmp_path):
    """Valid rows give exactly their timings. One odd cell gives usable timings, or a message with the file's name."""
    g, device, path, compared = GraphBuilder(), load_device("generic"), tmp_path / "timings.csv", []
    onnx.save(to_onnx(g.build(g.conv(g.input(3, 8, 8), 8)), 13, 7), tmp_path / "net.onnx")
    row = st.fixed_dictionaries({column: st.sampled_from(list(cells)) for column, cells in TIMING_CELLS.items()})
    odd_cell = st.dictionaries(st.sampled_from(list(TIMING_CELLS)), scalars, max_size=1)

    @seeded
    @given(st.lists(row, min_size=1, max_size=3), st.just({}) | odd_cell)
    def check(rows, odd):
        pd.DataFrame([rows[0] | odd, *rows[1:]]).to_csv(path, index=False)
        try:
            timings, empty = read_timings(path, device)
        except InputError as error:
            assert odd and "timings.csv" in str(error)
            return
        assert all(0 < timing.measured_ms < math.inf and timing.plan.latency_ms > 0 for timing in timings)
        if not odd:
            meant = [{column: TIMING_CELLS[column][cell] for column, cell in row.items()} for row in rows]
            scored = [(row["graph"], row["latency_ms"], row["precision"]) for row in meant if row["scored"]]
            found = [(timing.graph, timing.measured_ms, timing.plan.precision) for timing in timings]
            assert (found, empty) == ([row for row in scored if row[1]], len(scored) - len(found))
            compared.append(rows)

    check()
    assert len(compared) >= seeded.max_examples / 3


def test_a_parquet_header_may_have_any_case_or_spacing(tmp_path):
    pd.DataFrame({"op": ["Conv"], "kernel": [3], "latency_ms": [0.5]}).to_parquet(tmp_path / "clean.parquet")
    pd.DataFrame({"Op": ["Conv"], " Kernel": [3], "Latency (ms)": [0.5]}).to_parquet(tmp_path / "odd.parquet")
    assert read_table(tmp_path / "odd.parquet").entries == read_table(tmp_path / "clean.parquet").entries
