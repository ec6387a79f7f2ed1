"""Keep a result table up to date, one measured row at a time."""

from pathlib import Path

import pandas as pd
from filelock import FileLock


def record(path, row, key):
    """Add `row`, in place of any with the same `key`, and return the table. Several processes may do so at once."""
    Path("runs").mkdir(exist_ok=True)
    with FileLock(Path("runs") / f"{path.stem}.lock"):
        table = pd.concat([pd.read_csv(path), pd.DataFrame([row])]) if path.exists() else pd.DataFrame([row])
        table = table.drop_duplicates(key, keep="last").sort_values(key, ignore_index=True)
        table.round(4).to_csv(path, index=False)
    return table
