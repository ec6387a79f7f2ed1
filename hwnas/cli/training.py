"""What the commands that train do alike, from their arguments to their result."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from hwnas.cli.bars import progress_bars
from hwnas.cli.cluster import join, leaving_if_alone
from hwnas.cli.process import tune_for_training
from hwnas.cli.run_summary import print_result
from hwnas.runs.progress import OnProgress
from hwnas.runs.result import Result
from hwnas.runs.settings import Settings
from search_spaces.blocks import load_blocks


class Job(Protocol):
    @property
    def settings(self) -> Settings: ...

    @property
    def warnings(self) -> Sequence[str]: ...

    def run(self, out: Path, on_progress: OnProgress) -> Result: ...


def start(command: str, arguments: Mapping[str, Any]) -> Settings:
    """Ready the process, and pick the run's settings from a command's arguments."""
    tune_for_training()
    join(arguments.get("hosts", 1), arguments.get("rank"), arguments.get("coordinator"))
    blocks = load_blocks(arguments.get("blocks"))
    given = {name: value for name, value in arguments.items() if name in Settings.model_fields}
    # An architecture or a trained supernet names its own block.
    chooses_blocks = command == "search" and not given.get("supernet")
    return Settings.of(command, **given | {"blocks": blocks if blocks and chooses_blocks else None})


def run_and_report(job: Job, out: Path) -> None:
    with leaving_if_alone(), progress_bars(job.settings.max_latency_ms) as on_progress:
        result = job.run(out, on_progress)
    print_result(result, job.warnings)
