import runpy
from pathlib import Path

import pytest

import hwnas
from search_spaces.spaces import SPACES

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.mark.slow
def test_the_search_from_a_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Fewer layers, since compiling them is all the time that this takes.
    lighter = {
        "blocks": ("repvgg",),
        "stage_depths": (1, 1, 1, 1),
        "poolings": ("residual",),
        "necks": ("fpn",),
        "heads": ("coupled",),
        "strides": ((16,),),
        "box_bins": (16,),
    }
    monkeypatch.setitem(SPACES, "micro", SPACES["micro"].model_copy(update=lighter))
    best = runpy.run_path(str(EXAMPLES / "search_from_table.py"))["best"]
    assert best.verified
    assert best.table_share == pytest.approx(1)
    assert best.table_latency_ms == pytest.approx(best.latency_ms, rel=0.05)
    assert best.peak_memory_kib <= 256


@pytest.mark.slow
def test_a_block_of_ones_own_from_the_command_line(cli, tmp_path):
    scope = (
        "--device",
        EXAMPLES / "my_chip.toml",
        "--blocks",
        EXAMPLES / "ghost_block.py",
        "--space",
        EXAMPLES.parent / "tests" / "tiny_space.toml",
    )
    done = cli("search", *scope, "--input-size", 64, "--max-weights-kib", 30, "--epochs", 2, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Verified for my-chip" in done.stdout
    assert all(line.startswith(("search ", "train ", "warning: ")) for line in done.stderr.splitlines()), done.stderr
    with pytest.raises(hwnas.InputError, match=r"no block 'ghost'.*--blocks"):
        hwnas.train(tmp_path, device="stm32n6", out=tmp_path / "again")
