"""The runs that `--reevaluate` has made on this machine, so that a model is scored only once."""

from contextlib import suppress
from pathlib import Path

from trackeval.errors import TrackevalError
from trackeval.predict.digests import json_digest
from trackeval.predict.identity import PRECISION, ModelIdentity
from trackeval.registry.results import result_key
from trackeval.runs.manifest import Manifest
from trackeval.runs.run import StoredRun
from trackeval.utils.cache import cache_root
from trackeval.utils.files import write_text


def keep(run: StoredRun, candidate: Manifest) -> None:
    """Remember the run that scored a baseline on this candidate's data."""
    with suppress(OSError, UnicodeError):
        write_text(_note(ModelIdentity.of(run.manifest.model), candidate), str(run.path))


def find_kept(model: ModelIdentity, candidate: Manifest) -> StoredRun | None:
    """Return the run that `keep` remembered, unless it was removed, replaced or damaged."""
    with suppress(OSError, TrackevalError):
        run = StoredRun(Path(_note(model, candidate).read_text("utf-8")))
        difference = model.difference(ModelIdentity.of(run.manifest.model))
        if run.finished and difference in (None, PRECISION):
            run.records()
            return run
    return None


def _note(model: ModelIdentity, candidate: Manifest) -> Path:
    """Return the note's path. It is in the cache, where a pull request cannot supply one."""
    metrics = {name: each.code for name, each in sorted(candidate.own_metrics.items())}
    key = [model.digest, model.recipe_digest, model.code, result_key(candidate), metrics]
    key.append(candidate.model.precision)
    return cache_root() / "rescored" / json_digest(key)[3:35]
