"""`register`: making a version of a run's model, or putting its results on an existing one."""

from pathlib import Path
from typing import Any

from trackeval.promotion.model_files import ModelSources
from trackeval.promotion.register import one_model, register_runs
from trackeval.registry.references import Reference
from trackeval.registry.stores import MlflowUris, open_registry
from trackeval.runs.suite import StoredSuite
from trackeval.utils.progress import Progress


def register(
    stored: StoredSuite,
    target: Reference,
    uris: MlflowUris,
    progress: Progress,
    checkpoint: Path | None = None,
) -> dict[str, Any]:
    sources = ModelSources(one_model(stored, "register"), checkpoint, uris, progress)
    with open_registry(target, uris, create=True) as registry:
        done = register_runs(registry, sources, stored.runs, target)
    return {
        "reference": str(done.version.reference),
        "model": done.version.reference.name,
        "version": done.version.number,
        "created": done.created,
        "store": registry.store,
        "run": stored.id,
        "uploaded_code": done.uploaded_code,
    }
