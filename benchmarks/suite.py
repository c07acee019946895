"""Three small sets as one suite, beside three runs. Whole processes, tracking on.

python -m benchmarks.suite
"""

import shutil
import tempfile
from pathlib import Path

from benchmarks.timing import ours, race
from trackeval.commands.demo.project import claim_folder, train_models

SETS = ("val", "noisy", "again")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        claim_folder(project := Path(scratch, "project"))
        train_models(project)
        shutil.copytree(project / "val", project / "again")
        run = ("run", project / "digits.yaml", "track.mlflow.uri=sqlite:///mlflow.db")
        contenders = {
            "a suite": [ours(*run, *(f"sets.{name}.source={project / name}" for name in SETS))],
            "three runs": [ours(*run, "--data", project / name) for name in SETS],
        }
        suite, runs = race(contenders, 3, Path(scratch)).values()
    print(f"ratio {suite.time / runs.time:.2f}")


if __name__ == "__main__":
    main()
