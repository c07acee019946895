"""How long an accuracy gate takes, as a whole process, beside the script that one would write.

    python benchmarks/gate_speed.py

The script reads both runs with pandas, joins them by id and counts; it has no statistics.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

SCRIPT = """
import pandas as pd
old, new = (pd.read_parquet(f"{name}/records") for name in ("old", "new"))
both = old.merge(new, on="id")
print((both.label_y == both.prediction_y).mean() - (both.label_x == both.prediction_x).mean())
"""
TRACKEVAL = [sys.executable, "-m", "trackeval"]


def seconds(command: list[str], folder: Path) -> float:
    started = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - started


def make_runs(folder: Path, samples: int) -> None:
    """Two runs of 1,000 classes whose rows are in different orders."""
    random = np.random.default_rng(0)
    for name in ("old", "new"):
        rows = random.permutation(samples)
        predictions = np.where(random.random(samples) < 0.8, rows, rows + 1) % 1000
        lines = (
            f"{r % 1000}/{r:08d}.jpg,{r % 1000},{p}" for r, p in zip(rows, predictions, strict=True)
        )
        (folder / "table.csv").write_text("id,label,prediction\n" + "\n".join(lines))
        seconds(
            [*TRACKEVAL, "import", "table.csv", "summarize.metrics=accuracy", "--out", name], folder
        )
    (folder / "policy.yaml").write_text("checks: [{metric: accuracy, max_regression: 0.02}]")


def main() -> None:
    gate = [*TRACKEVAL, "gate", "new", "--baseline", "old", "--policy", "policy.yaml"]
    for samples in (50_000, 1_000_000):
        with tempfile.TemporaryDirectory() as scratch:
            make_runs(folder := Path(scratch), samples)
            pairs = [
                [seconds(c, folder) for c in (gate, [sys.executable, "-c", SCRIPT])]
                for _ in range(5)
            ]
        ours, script = map(statistics.median, zip(*pairs, strict=True))
        times = f"gate {ours:.2f} s, script {script:.2f} s"
        print(f"{samples:,} samples: {times}, ratio {ours / script:.2f}")


if __name__ == "__main__":
    main()
