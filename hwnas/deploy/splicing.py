"""Put another form of an NPU graph between the nodes that a detector leaves to the host."""

from collections.abc import Callable

import onnx
import onnx.version_converter
from onnx import helper
from onnxruntime.quantization.onnx_model import ONNXModel

from hardware.errors import InputError
from latency.graph.ir import Graph
from latency.graph.reading.file import opsets

Host = Callable[[onnx.ModelProto], onnx.ModelProto]
"""From a model that ends at the raw head to the whole detector."""


def host_of(detector: onnx.ModelProto, network: Graph) -> Host:
    """What `detector` does before and after `network`, whose nodes it has under the same names."""
    first = next(node for node in network.nodes if network.inputs[0] in node.inputs)
    twin = next((node for node in detector.graph.node if node.name == first.name), None)
    if twin is None or not {name for node in detector.graph.node for name in node.output} >= set(network.outputs):
        raise InputError("it does not hold the network of model.npu.onnx. Restore the files of the run.")
    feed = twin.input[first.inputs.index(network.inputs[0])]

    def around(inner: onnx.ModelProto) -> onnx.ModelProto:
        opset, ir_version = max(opsets(detector)[""], opsets(inner)[""]), max(detector.ir_version, inner.ir_version)
        whole, inner = at_opset(detector, opset, ir_version), at_opset(inner, opset, ir_version)
        for node in inner.graph.node:
            node.input[:] = [feed if name == network.inputs[0] else name for name in node.input]
        _remove_between(whole.graph, feed, network.outputs)
        tidy(whole)
        whole.graph.node.extend(inner.graph.node)
        whole.graph.initializer.extend(inner.graph.initializer)
        own = {entry.key: entry.value for entry in inner.metadata_props if entry.key.startswith("hwnas.")}
        helper.set_model_props(whole, {entry.key: entry.value for entry in whole.metadata_props} | own)
        ONNXModel(whole).topological_sort()
        return whole

    return around


def at_opset(model: onnx.ModelProto, opset: int, ir_version: int) -> onnx.ModelProto:
    """A copy of `model`, at that opset and IR version unless its own are later."""
    if opsets(model)[""] < opset:
        try:
            model = onnx.version_converter.convert_version(model, opset)
        except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
            cause = f"The model does not convert to opset {opset} ({str(error).splitlines()[0][-200:]})"
            raise InputError(f"{cause}. Export it at that opset.") from None
    else:
        model = onnx.ModelProto.FromString(model.SerializeToString())
    model.ir_version = max(model.ir_version, ir_version)
    return model


def tidy(model: onnx.ModelProto) -> None:
    """Drop the constants that nothing reads, and the shapes that were inferred before an edit."""
    ONNXModel(model).clean_initializers()
    model.graph.ClearField("value_info")


def _remove_between(graph: onnx.GraphProto, start: str, ends: tuple[str, ...]) -> None:
    needed = set(ends)
    for index in reversed(range(len(graph.node))):
        if not needed.isdisjoint(graph.node[index].output):
            needed.update(name for name in graph.node[index].input if name not in (start, ""))
            del graph.node[index]
