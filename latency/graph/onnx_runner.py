"""Run a model that is in memory: ONNX Runtime on the CPU, without its noise."""

from collections.abc import Callable

import numpy as np
import onnx
import onnxruntime

from latency.graph.ir import Graph
from latency.graph.onnx_writer import to_onnx


def runnable(graph: Graph) -> onnx.ModelProto:
    """`graph` at an opset late enough for whatever a file may hold."""
    return to_onnx(graph, 20, 9)


def runner(model: onnx.ModelProto) -> Callable[[np.ndarray], list[np.ndarray]]:
    """A function from the model's one input to its outputs."""
    session = open_session(model)
    return lambda pixels: session.run(None, {session.get_inputs()[0].name: pixels})


def open_session(model: onnx.ModelProto, *, optimise: bool = True) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # Idle threads would otherwise spin while the next image is decoded.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def reason(error: Exception) -> str:
    """The part of an error of the runtime's that means something to a user. They share no base but `Exception`."""
    return " ".join(str(error).rpartition(" : ")[2].split())[-300:].rstrip(".")
