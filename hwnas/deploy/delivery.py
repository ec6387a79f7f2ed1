"""Export a trained network, and judge the files as a stranger's would be judged."""

import numpy as np

from hwnas.datasets.images import read_image
from hwnas.deploy.checks import output_mismatches
from hwnas.deploy.export import export
from hwnas.inference import evaluate
from hwnas.inference.letterbox import letterbox
from hwnas.nas.budgets import Budgets
from hwnas.profiling import profile
from hwnas.runs.files import write_record
from hwnas.runs.result import Result
from hwnas.runs.run import Run
from hwnas.training.fitting import Trained
from latency.confidence import outside_range
from latency.differentiable import cost_model
from latency.graph.onnx_reader import read_onnx
from latency.simulator import simulate
from latency.tables import table_latency
from search_spaces.architecture import Architecture
from search_spaces.supernet.extract import fold


def deliver(run: Run, architecture: Architecture, trained: Trained, budgets: Budgets) -> Result:
    """Write the run's ONNX files. Every figure in the result but the prediction comes from reading them back."""
    device, dataset = run.device, run.dataset
    write_record(run.folder / "architecture.json", architecture)
    raw, decoded = export(fold(*trained), device, dataset.classes, run.folder)
    graph, report, scores = read_onnx(raw), profile(raw, device), evaluate(decoded, dataset)
    pixels = letterbox(read_image(dataset.splits["train"][0].image), architecture.input_size).pixels

    failures = budgets.overruns(budgets.simulate(graph)) + output_mismatches(raw, *trained, pixels)
    if not report.deployable:
        failures.append(f"{device.name}'s compiler would refuse it; `hwnas profile {raw}` says why")
    failures += [f"{finding.node}: {finding.message}" for finding in report.findings if finding.rule == "cpu-fallback"]
    if run.settings.on_chip and report.offchip_kib:
        failures.append(f"{report.offchip_kib:.0f} KiB of activations leave the chip")
    warnings = [f"the latency is extrapolated: {why}" for why in outside_range(device, simulate(graph, device))]
    by_table = None if budgets.table is None else table_latency(graph, device, budgets.table)
    return Result(
        device=device.name,
        calibrated=device.calibrated,
        verified=not failures,
        failures=tuple(failures),
        warnings=(*dataset.warnings, *warnings),
        latency_ms=report.latency_ms,
        latency_low_ms=report.latency_low_ms,
        latency_high_ms=report.latency_high_ms,
        predicted_latency_ms=float(
            cost_model(trained.network.graph, device).discrete(np.zeros(0, np.int32)).latency_ms
        ),
        table_latency_ms=None if by_table is None else by_table.latency_ms,
        table_share=None if by_table is None else by_table.table_share,
        corrected_latency_ms=None if budgets.correction == 1 else report.latency_ms * budgets.correction,
        host_ms=None if report.host is None else report.host.decode_ms + report.host.nms_ms,
        peak_memory_kib=report.peak_memory_kib,
        weights_kib=report.weights_kib,
        macs=report.macs,
        map50=scores.map50,
        map50_95=scores.map50_95,
        synthetic=dataset.synthetic,
        classes=dataset.classes,
        input_size=architecture.input_size,
        settings=run.settings,
    )
