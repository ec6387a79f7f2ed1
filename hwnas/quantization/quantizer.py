"""A network, calibrated once and then quantised in any precisions."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx

from hardware.schema import Device
from hwnas.deploy.export import own_host
from hwnas.deploy.splicing import Host
from hwnas.inference.frames import pixels_of
from hwnas.quantization.biases import bias_shifts, shift_quantized
from hwnas.quantization.fidelity import drift
from hwnas.quantization.qdq import VERSIONS, sealed, to_qdq
from hwnas.quantization.ranges import observe
from latency.graph.ir import Graph
from latency.graph.marks import is_paired
from latency.graph.onnx_runner import runner
from latency.graph.onnx_writer import to_onnx
from latency.precision import Precisions

_IMAGES_FOR_DRIFT = 32


class Quantizer:
    """`network` is an NPU graph with its weights, as `hwnas.deploy.export.described` gives it.

    Attributes:
        score_outputs: the indices of the outputs that are known to be class logits.
        observed: the activations of `float_model`, over `images`.
    """

    def __init__(self, network: Graph, device: Device, images: Sequence[Path]) -> None:
        self.network, self.device, self.images = network, device, images
        opset, ir_version = map(max, VERSIONS, (device.operators.export_opset, device.operators.export_ir_version))
        self.float_model = to_onnx(network, opset, ir_version)
        self.score_outputs = range(1, len(network.outputs), 2) if is_paired(network.metadata) else range(0)
        logits = [network.outputs[index] for index in self.score_outputs]
        self.observed = observe(network, self.float_model, self.feeds(), logits, device.quantization)

    def feeds(self) -> Iterator[np.ndarray]:
        """Each image as the NPU graph takes it."""
        return (pixels_of(image, self.network.shape(self.network.inputs[0])) for image in self.images)

    def quantize(self, precisions: Precisions) -> onnx.ModelProto:
        """The NPU graph in QDQ form."""
        model = to_qdq(self.float_model, self.network, self.observed, precisions, self.device.quantization)
        shift_quantized(model, bias_shifts(self.network, model, self.observed.means))
        return model

    def drift(self, model: onnx.ModelProto) -> float:
        """How far the detections of another form of the NPU graph are from those of the float one."""
        return drift(self._expected, self._detections(model))

    @cached_property
    def _expected(self) -> list[np.ndarray]:
        return self._detections(self.float_model)

    @cached_property
    def _host(self) -> Host:
        return own_host(self.network, self.device)

    def _detections(self, model: onnx.ModelProto) -> list[np.ndarray]:
        _, _, height, width = self.network.shape(self.network.inputs[0])
        run = runner(self._host(sealed(model)))
        return [run(pixels_of(image, (1, 3, height, width)))[0] for image in self.images[:_IMAGES_FOR_DRIFT]]
