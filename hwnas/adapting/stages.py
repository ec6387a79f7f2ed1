"""Distil, rewrite and deliver a detector, and judge the files beside the original."""

import onnx

from hwnas.adapting.comparison import TOLERANCE, largest_differences, output_error, probe_images
from hwnas.adapting.optimising import optimised
from hwnas.adapting.plan import Plan
from hwnas.adapting.record import Adaptation
from hwnas.deploy.delivery import deliver_graph
from hwnas.deploy.export import for_compiler
from hwnas.deploy.order import Order
from hwnas.deploy.scoring import as_detector
from hwnas.deploy.verdict import NOTABLE_LOSS
from hwnas.inference.detector import Detector
from hwnas.inference.evaluation import Evaluation, evaluate_on
from hwnas.profiling import profile
from hwnas.runs.result import Original
from latency.graph.ir import Graph


def carry_through(plan: Plan, order: Order) -> Adaptation:
    detector, device, precision = plan.detector, order.device, order.budgets.precision
    retrained = None if plan.student is None else _distilled(order, plan.body, plan.student)
    network, rewrites = optimised(retrained or plan.body, device, precision)
    result = deliver_graph(order, network, host=plan.host)

    size = result.input_size if detector.source.open_size else None
    before = profile(str(order.settings.model), device, precision=precision, input_size=size)
    scores_before = None if result.map50 is None else _scores_before(plan, order)
    raw, whole = onnx.load(result.npu_model), onnx.load(result.model) if plan.keeps_outputs else None
    images = probe_images(detector, order.dataset)
    error = output_error(detector, retrained, raw, whole, images)

    failures, warnings = list(result.failures), [*plan.warnings, *result.warnings]
    if error > TOLERANCE:
        failures.append(f"its outputs differ from the {'distilled' if retrained else 'original'} ones by {error:.2g}")
    if retrained and scores_before and (loss := scores_before.map50_95 - (result.map50_95 or 0)) > NOTABLE_LOSS:
        warnings.append(f"the new activations cost {loss:.3f} of mAP50-95; give more --epochs, or --keep-activations")
    original = Original(
        latency_ms=before.latency_ms,
        peak_memory_kib=before.peak_memory_kib,
        weights_kib=before.weights_kib,
        map50=scores_before.map50 if scores_before else None,
        map50_95=scores_before.map50_95 if scores_before else None,
    )
    judged = {"verified": not failures, "failures": failures, "warnings": warnings, "original": original}
    return Adaptation(
        **dict(result.model_copy(update=judged)),
        original_deployable=before.deployable,
        deployable=profile(result.npu_model, device).deployable,
        rewrites=(*plan.rewrites, *rewrites),
        retrained=retrained is not None,
        output_error=error,
        differences=largest_differences(plan.body, raw, images),
    )


def _distilled(order: Order, original: Graph, student: Graph) -> Graph:
    from hwnas.inheritance.distillation import distil  # It imports JAX, which only training needs.

    run = order.as_run()
    return distil(run, original, student, run.steps)


def _scores_before(plan: Plan, order: Order) -> Evaluation:
    """Of the original, decoded as the adapted network was."""
    assert order.dataset is not None
    if plan.host is None or plan.detector.paired:
        return evaluate_on(as_detector(plan.body, order.device, order.classes), order.dataset)
    return evaluate_on(Detector(plan.host(for_compiler(plan.body, order.device))), order.dataset)
