"""One decode step of a 28-layer language model of about 2 billion weights on the AX650N.

    python experiments/decode_step.py

Takes 5 s. Writes results/decode_step.csv. Expect nearly all the time to be bound by weights coming from DDR, and a rate
near the 10 to 12 tokens a second that a user measured for Qwen3-VL-2B with 8-bit weights.
"""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
from onnx import TensorProto, helper, numpy_helper

import hwnas

RESULT = Path(__file__).parent / "results" / "decode_step.csv"
LAYERS, HEAD, CACHED_HEADS, CONTEXT, VOCABULARY = 28, 128, 8, 256, 151936
WIDTHS = {"as the report states it": (2560, 6912), "narrower": (2048, 6144)}
"""Hidden and feed-forward widths."""


def decoder(hidden: int, inner: int) -> onnx.ModelProto:
    """Grouped-query attention over a cache, and a gated feed-forward block. Weights have shapes but no content."""
    nodes, constants = [], []
    inputs = [helper.make_tensor_value_info("token", TensorProto.FLOAT, [1, hidden])]

    def op(kind: str, *operands: str, **attributes: object) -> str:
        nodes.append(helper.make_node(kind, operands, [name := f"{kind}{len(nodes)}"], name, **attributes))
        return name

    def shape(*sides: int) -> str:
        constants.append(numpy_helper.from_array(np.array(sides, np.int64), f"shape{len(constants)}"))
        return constants[-1].name

    def cache(*sides: int) -> str:
        inputs.append(helper.make_tensor_value_info(f"cache{len(inputs)}", TensorProto.FLOAT, sides))
        return inputs[-1].name

    def linear(x: str, *sides: int) -> str:
        return op("MatMul", x, op("ConstantOfShape", shape(*sides)))

    def norm(x: str) -> str:
        return op("LayerNormalization", x, op("ConstantOfShape", shape(hidden)))

    x, outputs, group = "token", [], -(-hidden // HEAD // CACHED_HEADS)
    for _ in range(LAYERS):
        y, heads_width = norm(x), CACHED_HEADS * group * HEAD
        query = op("Reshape", linear(y, hidden, heads_width), shape(CACHED_HEADS, group, HEAD))
        outputs += [linear(y, hidden, CACHED_HEADS * HEAD) for _ in ("key", "value")]
        scores = op("Softmax", op("MatMul", query, cache(CACHED_HEADS, HEAD, CONTEXT)))
        mixed = op("Reshape", op("MatMul", scores, cache(CACHED_HEADS, CONTEXT, HEAD)), shape(1, heads_width))
        x = op("Add", x, linear(mixed, heads_width, hidden))
        y = norm(x)
        gate = linear(y, hidden, inner)
        gated = op("Mul", op("Mul", gate, op("Sigmoid", gate)), linear(y, hidden, inner))
        x = op("Add", x, linear(gated, inner, hidden))
    outputs.append(linear(norm(x), hidden, VOCABULARY))
    results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
    graph = helper.make_graph(nodes, "decoder", inputs, results, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def main() -> None:
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for name, widths in WIDTHS.items():
            onnx.save(decoder(*widths), path := Path(folder) / "decoder.onnx")
            for camera in (0, 3):
                step = hwnas.profile(path, "ax650n", camera_gb_per_s=camera)
                waiting_ms = sum(layer.latency_ms for layer in step.layers if layer.bound == "weights")
                results.append(
                    {
                        "widths": f"{name} {widths}",
                        "weights_gb": step.weights_kib * 1024 / 1e9,
                        "camera_gb_per_s": camera,
                        "tokens_per_s": 1000 / step.latency_ms,
                        "share_bound_by_ddr": waiting_ms / step.latency_ms,
                    }
                )
    table = pd.DataFrame(results).round(3)
    table.to_csv(RESULT, index=False)
    print(table.to_string(index=False))


if __name__ == "__main__":
    main()
