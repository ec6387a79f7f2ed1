"""Rewrite the part of docs/operators.md that comes from the device files and the rules.

    python experiments/operator_page.py

Takes a second. A test fails when the page is out of date.
"""

import textwrap
from collections.abc import Iterator
from pathlib import Path

from hardware.load import load_device, shipped_names
from hardware.operators import Operators
from hardware.rules import MEASURES, is_condition, wording

PAGE = Path(__file__).resolve().parents[1] / "docs/operators.md"
MARK = "<!-- experiments/operator_page.py writes the rest of this page. -->"
WORDS = {"accelerator": "Accelerator", "vector": "Vector unit", "cpu": "CPU", "refused": "Refused"}


def device_section(names: list[str], operators: Operators) -> Iterator[str]:
    yield f"## {', '.join(names)}"
    opsets = (
        f"{operators.min_opset} to {operators.max_opset}" if operators.max_opset else f"{operators.min_opset} and later"
    )
    yield (
        f"Takes opsets {opsets}. Exports use opset {operators.export_opset} and IR version "
        f"{operators.export_ir_version}." + f" [Source]({operators.source})." * bool(operators.source)
    )
    lists = {word: getattr(operators, place) for place, word in WORDS.items()}
    bullets = [
        f"- {word}: " + ", ".join(f"**{op}**" if op in operators.tested else op for op in ops) + "."
        for word, ops in lists.items()
        if ops
    ]
    seen = ", ".join(f"**{op}**" for op in operators.tested if op not in operators.places)
    bullets.append(f"- Any other operator{f', such as {seen}' * bool(seen)}: {WORDS[operators.default_place]}.")
    yield "\n".join(textwrap.fill(bullet, 120, subsequent_indent="  ") for bullet in bullets)
    if operators.limits:
        rows = [f"| {', '.join(x.ops)} | {x.describe()} | {WORDS[x.otherwise]} | {x.basis} |" for x in operators.limits]
        yield "\n".join(["| Operator | If | Then | Basis |", "|---|---|---|---|", *rows])


def updated() -> str:
    measures = [f"| `{name}` | {'whether it' if is_condition(name) else 'the'} {wording(name)} |" for name in MEASURES]
    parts = [PAGE.read_text().partition(MARK)[0] + MARK, "\n".join(["| Measure | Meaning |", "|---|---|", *measures])]
    by_rules: dict[str, list[str]] = {}
    for name in shipped_names():
        by_rules.setdefault(load_device(name).operators.model_dump_json(), []).append(name)
    for names in by_rules.values():
        parts += device_section(names, load_device(names[0]).operators)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(updated())
