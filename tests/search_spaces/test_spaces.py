import numpy as np
import pytest

from hardware.device_files import load_device, shipped_names
from hardware.errors import InputError
from latency.graph.metadata import head_outputs
from latency.graph.onnx_reader import read_onnx
from latency.placement import runs_on_npu
from latency.simulator import simulate
from search_spaces.architecture import Architecture, load_architecture
from search_spaces.blocks import BLOCKS
from search_spaces.layout import STRIDE_SETS, HeadBranch, Layout
from search_spaces.spaces import LEAN, SPACES, load_space, max_subnet, min_subnet, supernet_graph, supernets

STM32N6 = load_device("stm32n6")


def random_selection(graph, random):
    return {choice.name: choice.options[random.integers(len(choice.options))] for choice in graph.choices}


@pytest.mark.parametrize("name", shipped_names())
def test_networks_are_aligned_and_stay_off_the_cpu(name):
    device, random = load_device(name), np.random.default_rng(list(name.encode()))
    for space in SPACES.values():
        layouts = (space.layouts[0], space.layouts[random.integers(1, len(space.layouts))])
        *_, graph = supernets(space.model_copy(update={"layouts": layouts}), device, (128, 160), 3).values()
        network = graph.select(random_selection(graph, random))
        hidden = [node.outputs[0] for node in network.nodes if node.normalized]
        assert all(network.shape(output)[1] % device.channel_alignment == 0 for output in hidden)
        assert runs_on_npu(network, device)


def test_an_activation_that_the_device_refuses_is_not_offered():
    operators = STM32N6.operators.model_dump()
    operators["accelerator"] = [op for op in operators["accelerator"] if op not in ("Sigmoid", "Swish")]
    device = STM32N6.model_copy(update={"operators": type(STM32N6.operators).model_validate(operators)})

    def offered(device):
        graph = supernet_graph(SPACES["nano"], device, Layout(), (64, 64), 3)
        return {option for choice in graph.choices for option in choice.options}

    assert offered(STM32N6) - offered(device) == {"silu"}


@pytest.mark.parametrize("strides", STRIDE_SETS)
@pytest.mark.parametrize("neck", ["pan", "fpn", "fpn_transposed"])
def test_every_layout_has_a_box_and_a_class_map_for_each_stride(neck, strides):
    for block in list(BLOCKS):
        layout = Layout(block=block, neck=neck, strides=strides)
        graph = supernet_graph(SPACES["micro"], STM32N6, layout, (64, 96), 5)
        network = graph.select(min_subnet(graph))
        expected = [(1, channels, 64 // stride, 96 // stride) for stride in strides for channels in (64, 5)]
        assert [network.shape(name) for name in network.outputs] == expected
        read = {name for node in network.nodes for name in node.inputs} | set(network.outputs)
        assert all(name in read for node in network.nodes for name in node.outputs)


@pytest.mark.parametrize(
    ("name", "million_weights", "gigaflops"),
    # Published for 80 classes at 640: https://docs.ultralytics.com/models/yolov8
    [
        ("yolov8n", 3.2, 8.7),
        ("yolov8s", 11.2, 28.6),
        ("yolov8m", 25.9, 78.9),
        ("yolov8l", 43.7, 165.2),
        ("yolov8x", 68.2, 257.8),
    ],
)
def test_reference_networks_have_their_published_size(name, million_weights, gigaflops):
    graph = Architecture.reference(name, (640, 640), 80).graph()
    weights = sum(np.prod(tensor.shape) for tensor in graph.tensors.values() if tensor.constant)
    assert weights / 1e6 == pytest.approx(million_weights, abs=0.06)
    assert 2 * simulate(graph, STM32N6).macs / 1e9 == pytest.approx(gigaflops, abs=0.06)


def test_yolov8n_has_the_convolutions_of_an_independent_export(shared):
    def kernels(graph):
        return sorted(graph.shape(node.inputs[1]) for node in graph.nodes if node.op == "Conv")

    theirs = read_onnx(shared / "datasets" / "yolov8n-bccd-raw.onnx")
    assert kernels(Architecture.reference("yolov8n", (192, 192), 3).graph()) == kernels(theirs)


def test_a_stored_architecture_rebuilds_the_selected_network(tmp_path):
    layout = Layout(block="repvgg", neck="fpn")
    graph = supernet_graph(SPACES["nano"], STM32N6, layout, (64, 64), 3)
    selection = random_selection(graph, np.random.default_rng(1))
    (tmp_path / "architecture.json").write_text(Architecture.selected(selection, layout, (64, 64), 3).model_dump_json())
    assert load_architecture(tmp_path, None, (256, 256), 3).graph() == graph.select(selection)
    refitted = load_architecture(tmp_path, (96, 128), (256, 256), 7).graph()
    assert refitted.shape(refitted.outputs[1]) == (1, 7, 12, 16)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version":1', '"format_version":9', "Upgrade hwnas"),
        ('"c2f"', '"c2ff"', "Did you mean 'c2f'"),
        ('"backbone.stem.width":16', '"backbone.stem.width":-3', "backbone.stem.width is -3"),
        ('"backbone.stem.width"', '"stem"', "'backbone.stem.width' is missing"),
        ('"silu"', '"sillu"', "Did you mean 'silu'"),
        ("}}", "", "is not JSON"),
    ],
)
def test_a_bad_architecture_file_is_refused_by_name(tmp_path, old, new, message):
    path = tmp_path / "architecture.json"
    path.write_text(Architecture.reference("yolov8n", (64, 64), 3).model_dump_json().replace(old, new))
    with pytest.raises(InputError, match=message):
        Architecture.read(path)


def test_a_coupled_head_reads_boxes_and_classes_from_one_map_and_keypoints_from_another():
    layout = LEAN.model_copy(update={"strides": (16,), "branches": (HeadBranch(role="keypoints", shape=(2, 3)),)})
    graph = supernet_graph(SPACES["nano"], STM32N6, layout, (64, 64), 3)
    box, classes, keypoints = (node.inputs[0] for node in graph.nodes if node.outputs[0] in graph.outputs)
    assert box == classes != keypoints


def test_only_residual_pooling_can_be_left_out():
    def pools(layout):
        graph = supernet_graph(SPACES["nano"], STM32N6, layout, (64, 64), 3)
        return [sum(n.op == "MaxPool" for n in graph.select(end(graph)).nodes) for end in (min_subnet, max_subnet)]

    assert (pools(LEAN), pools(Layout())) == ([0, 3], [3, 3])


def test_a_size_off_the_grid_is_refused_with_the_nearest():
    with pytest.raises(InputError, match="Use 192x256"):
        supernets(SPACES["nano"], STM32N6, (200, 250), 3)


def test_a_space_file_changes_its_base(tmp_path):
    path = tmp_path / "space.toml"
    path.write_text(
        'base = "micro"\nblocks = ["c3", "repvgg"]\nnecks = ["fpn"]\nstrides = [[8, 16]]\n'
        'box_bins = [16]\npoolings = ["serial"]\nheads = ["coupled"]\nactivations = ["relu6"]'
    )
    space = load_space(path)
    assert space.widths == SPACES["micro"].widths
    assert [str(layout) for layout in supernets(space, STM32N6, (64, 64), 3)] == [
        "c3, fpn, strides 8/16, coupled head",
        "repvgg, fpn, strides 8/16, coupled head",
    ]
    choices = supernet_graph(space, STM32N6, Layout(), (64, 64), 3).choices
    assert {choice.options for choice in choices if choice.name.endswith("activation")} == {("relu6",)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('base = "micro"\nblokcs = ["c3"]', "Did you mean 'blocks'"),
        ('base = "nanno"', "Did you mean 'nano'"),
        ('base = "micro"\nblocks = ["repvg"]', "Did you mean 'repvgg'"),
        ('base = "micro"\nstrides = [[8, 32]]', "neighbours"),
        ('base = "micro"\nneck_depth = -1', "neck_depth"),
        ('base = "micro"\ninput_sizes = ["big"]', "not an input size"),
        ('format_version = 2\nbase = "micro"', "Upgrade hwnas"),
    ],
)
def test_a_bad_space_file_is_refused_by_name(tmp_path, text, message):
    (tmp_path / "space.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_space(tmp_path / "space.toml")


def test_a_branch_adds_an_output_at_each_stride_and_states_its_shape():
    branches = (HeadBranch(role="kpt", shape=(17, 3)),)
    graph = load_architecture("yolov8n", None, (64, 96), 1, branches=branches).graph()
    shapes = [graph.shape(output.name) for output in head_outputs(graph, "kpt")]
    assert shapes == [(1, 51, 8, 12), (1, 51, 4, 6), (1, 51, 2, 3)]
    assert graph.metadata["kpt_shape"] == "[17, 3]"


@pytest.mark.parametrize("stride", [4, 8])
@pytest.mark.parametrize("strides", [(4,), (4, 8, 16), (8, 16), (16, 32)])
def test_the_count_and_the_stride_of_prototypes_are_searched(strides, stride):
    layout = Layout(strides=strides, branches=(HeadBranch(role="coefficient", shape=(32,), prototype_stride=stride),))
    space = supernet_graph(SPACES["nano"], load_device("stm32n6"), layout, (64, 96), 2)
    counts = []
    for selection, chosen in ((min_subnet(space), 8), (max_subnet(space), stride)):
        graph = Architecture.selected(selection, layout, (64, 96), 2).graph()
        (prototypes,) = head_outputs(graph, "prototype")
        counts.append(graph.shape(prototypes.name)[1])
        assert graph.shape(prototypes.name)[2:] == (64 // chosen, 96 // chosen) and prototypes.stride == chosen
        assert head_outputs(space.select(selection)) == head_outputs(graph)
        assert {graph.shape(output.name)[1] for output in head_outputs(graph, "coefficient")} == {counts[-1]}
    assert counts[0] < counts[1]
