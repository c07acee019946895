"""Opening the runs of several trainings, and `compare --seeds`."""

import glob
from pathlib import Path

from trackeval.commands.open_run import open_any
from trackeval.errors import UsageError
from trackeval.gating.loaded_run import LoadedSuite
from trackeval.gating.outcomes import RecipeComparison
from trackeval.gating.seeds import FEWEST_SEEDS, compare_recipes
from trackeval.runs.run import MANIFEST
from trackeval.runs.suite import SUITE
from trackeval.utils.files import natural_key
from trackeval.utils.progress import Progress


def open_seeds(reference: str, registry_uri: str | None, progress: Progress) -> list[LoadedSuite]:
    """Open one run, or all that a pattern matches, or all in a folder such as a sweep's."""
    found = []
    if not _is_run(path := Path(reference)):
        pattern = f"{glob.escape(reference)}/*" if path.is_dir() else reference
        found = [each for each in glob.glob(pattern) if _is_run(Path(each))]  # noqa: PTH207
    names = sorted(found, key=natural_key) or [reference]
    return [LoadedSuite.of(open_any(name, registry_uri, progress), "compare") for name in names]


def compare_seeds(
    baseline: str, candidate: str, registry_uri: str | None, progress: Progress
) -> RecipeComparison:
    sides = [open_seeds(reference, registry_uri, progress) for reference in (baseline, candidate)]
    for reference, runs in zip((baseline, candidate), sides, strict=True):
        if len(runs) < FEWEST_SEEDS:
            raise UsageError(
                f"{reference} names {len(runs)} run(s), and --seeds needs {FEWEST_SEEDS} or more "
                "of each recipe. Give a sweep's folder, or a quoted pattern such as 'runs/new-*'."
            )
    return compare_recipes(*sides)


def _is_run(folder: Path) -> bool:
    return (folder / MANIFEST).is_file() or (folder / SUITE).is_file()
