"""Anyone's ONNX detector, run by ONNX Runtime behind one interface."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

from hardware.errors import InputError
from hardware.schema import Device
from hwnas.datasets import Sample
from hwnas.datasets.classes import Renaming, renumbering, respelling, stated_renaming
from hwnas.datasets.dataset import TRAINED_ON_KEY, stated_white_level
from hwnas.datasets.images import read_sample
from hwnas.datasets.letterbox import letterbox
from hwnas.models.cutting import cut_body
from hwnas.models.export import add_metadata, with_own_decoding
from hwnas.models.hints import NO_HINTS, Hints
from hwnas.models.inputs import InputForm, read_input
from hwnas.models.onnx_model import OnnxModel, import_model, load_with_weights
from hwnas.models.reader import CutDetector, interpret, is_end_to_end
from hwnas.models.splicing import has_nms, selects_boxes
from hwnas.tasks.detect.families import name_classes
from hwnas.tasks.detect.metrics import KEPT_PER_CLASS, MIN_SCORE, detections_in, renumbered
from hwnas.tasks.detect.nms import Detections
from hwnas.tasks.detect.outputs import OutputForm, guess_outputs, probe_outputs
from hwnas.tasks.task import Decoded, Task
from latency.graph.ir import Graph
from latency.graph.metadata import class_names, needs_nms
from latency.graph.onnx_reader import canonical_form, errors_naming
from latency.graph.onnx_runner import Values, evaluator, excerpt, runnable
from latency.graph.rewrites.editing import remove_dead_nodes

DEFAULT_SIZE = (640, 640)
"""For a model with a free input size that does not say at which it was trained."""
MAX_INPUT_VALUES = 2**28

ADAPTED = {"hwnas.adapted": "true"}
"""The metadata of a file that hwnas wrote, but whose weights are a user's."""


class Detector:
    """Maps one image (1, 3, H, W), RGB in 0..1, to (1, 4 + classes, N): centre, size, then probabilities.

    `model` is anyone's file, or a model that hwnas has just built. Its own decoding and NMS run wherever they give
    boxes. A file that was cut at its head gets ours.

    Attributes:
        input: how the file takes its image.
        nms: the boxes still need it.
        task: what its head means, if that is known. `detect` gives its keypoints or masks too.
        renaming: what `--classes` did to its training data.
        trained_here: hwnas trained it, so there is no doubt about what it means.
    """

    def __init__(self, model: str | Path | onnx.ModelProto, hints: Hints = NO_HINTS) -> None:
        self.label = "The model" if isinstance(model, onnx.ModelProto) else str(model)
        if not isinstance(model, onnx.ModelProto) and not Path(model).is_file():
            raise InputError(f"There is no model file at {model}. Pass an ONNX file, such as a run's model.onnx.")
        with errors_naming(Path(self.label)):
            model = model if isinstance(model, onnx.ModelProto) else load_with_weights(Path(model))
            source = import_model(copy.deepcopy(model), None, DEFAULT_SIZE)
            if math.prod(source.graph.input_shape) > MAX_INPUT_VALUES:
                raise InputError(f"it takes over {MAX_INPUT_VALUES} input values. Export it at a smaller size.")
            try:
                body = cut_body(source.graph)
            except InputError:
                body = None  # Its outputs may still have the usual shape.
            cut = None if body is None else interpret(source, body, hints)
            self.task = cut.task if cut else None
            if cut and self.task:
                self._open_known(model, cut)
            else:
                self._open_unknown(model, source, hints)
        metadata = source.graph.metadata
        self.white_level, self.trained_on = stated_white_level(metadata), metadata.get(TRAINED_ON_KEY)
        self.trained_here = "hwnas.device" in metadata and not ADAPTED.items() <= dict(metadata).items()
        self.names, self._about_names = name_classes(self._stated_names, self._classes, ())
        self.renaming = stated_renaming(metadata, self.names)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return self._decode(self._run(self._feed(pixels)))[0][:, : 4 + self._classes]

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What the file did not tell, and what was taken in its place."""
        return (*self._assumptions, *self._about_names)

    def detect(
        self, image: Image.Image, min_score: float, per_class: int, agnostic: bool = False, shapes: bool = True
    ) -> Detections:
        """What it finds in one RGB picture, by the rule of `suppress`. Without `shapes`, only the boxes."""
        boxed = letterbox(image, self.size, centred=self.input.centred)
        outputs, task = self._decode(self._run(self._feed(boxed.pixels))), self.task if shapes else None
        rule = {"min_score": min_score, "per_class": per_class, "nms": self.nms, "agnostic": agnostic}
        return detections_in(outputs, boxed, self._classes, task, **rule)

    def detect_all(
        self, samples: Sequence[Sample], classes: Sequence[str], agnostic: bool = False, shapes: bool = False
    ) -> list[Detections]:
        """Each sample's detections, numbered as in `classes`."""
        found = (self.detect(read_sample(sample), MIN_SCORE, KEPT_PER_CLASS, agnostic, shapes) for sample in samples)
        return renumbered(found, self.names, classes)

    def for_classes(self, known: Sequence[str]) -> "Detector":
        """A copy that takes the `known` classes of a dataset for its own, if it names none and has as many."""
        other = copy.copy(self)
        other.names, other._about_names = name_classes(self._stated_names, self._classes, known)
        return other

    def spelled_as(self, known: Sequence[str]) -> "Detector":
        """With the spelling of a dataset's `known` classes, where its own differ only in case or separators."""
        return self.renamed(changes) if (changes := respelling(self.names, known)) else self

    def renamed(self, renaming: Renaming) -> "Detector":
        """A copy whose classes are merged before NMS. A box whose best class is dropped scores zero."""
        other, end = copy.copy(self), 4 + len(self.names)
        other.names, numbers = renumbering(renaming, self.names)
        other._stated_names, other._classes = other.names, len(other.names)

        def decode(outputs: Values) -> Decoded:
            (rows,), *maps = self._decode(outputs)
            labels, anchors = numbers[rows[4:end].argmax(0)], np.arange(rows.shape[1])
            scores = np.zeros((len(other.names) + 1, len(anchors)), rows.dtype)  # The last row takes the dropped.
            scores[labels, anchors] = rows[4:end].max(0)
            return np.vstack([rows[:4], scores[:-1], rows[end:]])[None], *maps

        other._decode = decode
        return other

    def taking(self, form: InputForm) -> "Detector":
        """A copy that gives the file its images in another form."""
        other = copy.copy(self)
        other.input = form
        return other

    def _open_known(self, model: onnx.ModelProto, cut: CutDetector) -> None:
        body, task, source = cut.body, cut.task, cut.source
        assert task is not None
        self._set_input(body, cut.input)
        self._stated_names, self._classes, self._assumptions = cut.names, task.classes, cut.assumptions
        self.nms = needs_nms(body.metadata)
        is_standard = all(node.domain in ("", "ai.onnx") for node in cut.tail.graph.node)
        can_run = cut.decodes and is_standard and len(source.inputs) == 1
        if can_run and not task.shapes and (form := probe_outputs(body, task.classes, evaluator(cut.tail))):
            self.nms = self.nms and not has_nms(cut.tail)
            self._use_outputs(model, form)
            return
        self._decode: Callable[[Values], Decoded] = _own_decoding(task, body)
        if can_run and task.shapes and not selects_boxes(cut.tail) and _agree(self._decode, evaluator(cut.tail), body):
            self._use_outputs(model, None)
            self._decode = lambda outputs: list(outputs.values())
            return
        self._run = evaluator(excerpt(source.model, body.outputs, source.inputs), optimise=True)
        self._dtype: np.dtype | None = None

    def _open_unknown(self, model: onnx.ModelProto, source: OnnxModel, hints: Hints) -> None:
        graph = canonical_form(source.graph)
        if len(graph.inputs) != 1 or len(graph.input_shape) != 4:
            raise InputError("it does not take one batch of images. Give a detector that does.")
        form, about_input = read_input(graph, source.inputs[0], False, hints.colours, hints.top)
        self._set_input(graph, form)
        self._stated_names = names = hints.names or class_names(graph.metadata.get("names", ""))
        self._classes, self.nms = len(names), needs_nms(graph.metadata) and not is_end_to_end(graph)
        self._use_outputs(model, None)
        noise = np.random.default_rng(0).random((1, 3, *self.size), np.float32)
        outputs = _first_image(self._run(self._feed(noise)))
        # Final rows of six could pass for two classes.
        is_final = selects_boxes(model) and np.shape(next(iter(outputs.values())))[-1:] == (6,)
        if not names or is_final or not (guess := guess_outputs(outputs, len(names), self.size)):
            shapes = ", ".join("x".join(map(str, np.shape(values))) for values in list(outputs.values())[:6])
            classes = f"for {len(names)} classes" if names else "with no readable `names` metadata"
            raise InputError(
                f"it gives {shapes} {classes}, and its head is not that of a YOLO that hwnas knows. Give such a model "
                "(with --anchors, if it is cut at unusual strides), or one that gives 1x(4+classes)xN, with --names. "
                "A pose model needs its `kpt_shape` metadata, and YOLOv8's rule for keypoints."
            )
        self._decode = lambda outputs: [guess[0].convert(_first_image(outputs), len(names))]
        self._assumptions = (*about_input, *guess[1])

    def _set_input(self, network: Graph, form: InputForm) -> None:
        self.input, self.size = form, network.input_size
        self._image, (self._batch, self._channels, *_) = network.inputs[0], network.input_shape
        if unfit := form.unfit_for_pictures(self._channels):
            raise InputError(f"it takes {unfit}. Give a detector for RGB or grey pictures.")

    def _use_outputs(self, model: onnx.ModelProto, form: OutputForm | None) -> None:
        """Run the whole file as it is, in its own precision."""
        declared = next(value for value in model.graph.input if value.name == self._image)
        self._dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type)
        self._run = evaluator(model, optimise=True)
        if form is not None:
            self._decode = lambda outputs: [form.convert(outputs, self._classes)]

    def _feed(self, pixels: np.ndarray) -> Values:
        return {self._image: np.asarray(self.input.feed(pixels, self._channels).repeat(self._batch, 0), self._dtype)}


def _own_decoding(task: Task, body: Graph) -> Callable[[Values], Decoded]:
    """From the outputs of `body` to those that `model.onnx` would have."""
    decoding, learned = task.with_decoding(body), {node.name for node in body.nodes}
    nodes = tuple(node for node in decoding.nodes if node.name not in learned)
    run = evaluator(runnable(remove_dead_nodes(replace(decoding, nodes=nodes, inputs=body.outputs))))
    return lambda heads: list(run(heads).values())


def _agree(decode: Callable[[Values], Decoded], run_tail: Callable[[Values], Values], body: Graph) -> bool:
    """Whether a file's tail gives just the outputs of `decode` for a random head."""
    random = np.random.default_rng(0)
    heads = {name: random.standard_normal(body.shape(name), np.float32) for name in body.outputs}
    ours, theirs = decode(heads), list(run_tail(heads).values())
    alike = (
        a.shape == np.shape(b) and np.allclose(a, b, rtol=2e-3, atol=2e-2) for a, b in zip(ours, theirs, strict=True)
    )
    return len(ours) == len(theirs) and all(alike)


def _first_image(outputs: Values) -> Values:
    return {name: values[:1] if np.ndim(values) == 3 else values for name, values in outputs.items()}


def as_detector(network: Graph, device: Device, classes: Sequence[str]) -> Detector:
    """A graph with weights that ends at its raw head, as it would be exported."""
    return Detector(with_own_decoding(add_metadata(network, device, classes), device))
