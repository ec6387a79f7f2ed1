"""The page of `hwnas profile --html`, whose sections a run's report shares."""

import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

from hwnas.profiling import Profile
from hwnas.reports.diagram import diagram
from hwnas.reports.page import Chapter, Section, Values, page, sections
from hwnas.reports.timeline import memory, timeline
from latency.fusion import CONVERT
from latency.graph.ir import Node


def profile_page(profiles: Sequence[Profile], devices: Sequence[str], flags: Sequence[str] = ()) -> bytes:
    """A chapter for each profile, after a table of all if there are several.

    `devices` has each one's name or file, and `flags` the further options that a command on the same model must repeat.
    """
    chapters = [_chapter(profile, device, flags) for profile, device in zip(profiles, devices, strict=True)]
    if len(chapters) == 1:
        return page(chapters[0].title, chapters)
    table = sections(("Comparison", "comparison.html", lambda: {"profiles": profiles}))
    return page("Simulated costs", [Chapter("Simulated costs", table), *chapters])


def network_section(profile: Profile, layout: Callable[[], str] = str) -> list[Section]:
    return sections(("Network", "diagram.html", lambda: {"layout": layout(), "diagram": diagram(profile)}))


def cost_sections(profile: Profile, memory_budget_kib: float | None = None) -> list[Section]:
    """Where the time and the memory go."""
    return sections(
        ("Timeline", "timeline.html", lambda: timeline(profile)),
        ("Memory", "memory.html", lambda: memory(profile, memory_budget_kib)),
        ("Findings", "findings.html", lambda: {"profile": profile} if profile.findings else None),
        ("Layers", "layers.html", lambda: _layers(profile)),
    )


def _chapter(profile: Profile, device: str, flags: Sequence[str]) -> Chapter:
    verdict = sections(("Verdict", "profile.html", lambda: {"profile": profile, "device": profile._plan.device}))
    ending = sections(("Next", "next.html", lambda: {"steps": _next_steps(profile, device, flags)}))
    title = f"{Path(profile.model).name} on {profile.device}"
    return Chapter(title, [*verdict, *network_section(profile), *cost_sections(profile), *ending])


def _layers(profile: Profile) -> Values:
    plan, graph = profile._plan, profile._graph
    outputs = [_written(group[-1]) if group else name for name, group in zip(plan.names, plan.groups, strict=True)]
    shapes = [graph.shape(name)[1:] for name in outputs]
    columns = (profile.layers, shapes, plan.layers.macs.tolist(), plan.layers.weight_bytes.tolist())
    return {"profile": profile, "rows": list(zip(*columns, strict=True))}


def _written(node: Node) -> str:
    """A tensor of the file with the shape of `node`'s output. A change of precision is the simulator's own node."""
    return node.inputs[0] if node.op == CONVERT else node.outputs[0]


def _next_steps(profile: Profile, device: str, flags: Sequence[str]) -> dict[str, str]:
    steps, target = {}, f"--device {shlex.quote(device)}"
    if profile.host:
        model = shlex.join([profile.model, *flags])
        steps["Fit this detector to the chip, keeping what it computes."] = (
            f"hwnas adapt {model} {target} --out runs/adapted"
        )
        steps["Or shrink it, here to half of the time above, starting from its weights. DATA is its dataset."] = (
            f"hwnas search --from {model} --data DATA {target} --max-latency-ms {profile.latency_ms / 2:.3g} "
            "--out runs/smaller"
        )
    steps["Write networks to time on your board, and so calibrate these figures for it."] = (
        f"hwnas sample {target} --count 12 --out probes"
    )
    return steps
