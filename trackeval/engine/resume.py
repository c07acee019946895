"""Finding the run to resume, and checking that nothing which decides its result has changed."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from trackeval.engine.evaluation import Evaluation
from trackeval.errors import ChangedError, TrackevalError, listing
from trackeval.predict.building.architectures import is_library
from trackeval.predict.digests import file_sha256, json_digest
from trackeval.predict.identity import CONFIGURATION, PRECISION, RECIPE, WEIGHTS, ModelIdentity
from trackeval.runs.listing import RUNS
from trackeval.runs.manifest import DATA, Manifest
from trackeval.runs.masking import Originals
from trackeval.runs.records import Records, data_digest, joined
from trackeval.runs.run import StoredRun, runs_in
from trackeval.runs.writer import ResumingWriter, is_vacant
from trackeval.usercode.dependencies import source_files
from trackeval.usercode.references import is_code_reference

_DESCRIPTIONS = (".json", ".txt", ".model")
_OPTIONAL_KEYS = ("ignore", "group", "positive")  # The earliest runs have none of them.
_IDENTIFYING = ("id", "label_name", "hash")


def identity_of(evaluation: Evaluation) -> dict[str, str]:
    """Digests of all that decides a run's result, under the names that an error gives them."""
    pipeline, manifest = evaluation.config.settings, evaluation.manifest
    metrics = pipeline.summarize.metrics or []
    named = (pipeline.task, pipeline.load.architecture, pipeline.data.source, *metrics)
    code = [file for name in named if name and _is_code(name) for file in source_files(name)]
    files = evaluation.model.checkpoint.files
    described = [p for p in files if p.suffix in _DESCRIPTIONS and not p.match("*.index.json")]
    facts = {
        WEIGHTS: manifest.model.digest,
        RECIPE: manifest.model.recipe_digest,
        CONFIGURATION: sorted(map(file_sha256, described)),
        "your code": sorted(map(file_sha256, code)),
        DATA: str(evaluation.data.fingerprint()),
        "the task": [manifest.task, manifest.protocol_without_code],
        "data.limit": pipeline.data.limit,
        "data.on_error": pipeline.data.on_error,
        PRECISION: evaluation.model.runtime.precision,
        "evaluate.gpu_decode": pipeline.evaluate.gpu_decode,
        "summarize.metrics": [name.rpartition(":")[2] for name in metrics],
        "summarize.slices": pipeline.summarize.slices,
    }
    optional = {f"data.{key}": getattr(pipeline.data, key, None) for key in _OPTIONAL_KEYS}
    optional |= {"evaluate.latency": pipeline.evaluate.latency}
    optional |= {"evaluate.threshold": manifest.threshold and manifest.threshold.target}
    if endpoint := pipeline.load.endpoint:  # Checked weights may answer at another address.
        address = endpoint.url if pipeline.load.is_endpoint_alone else None
        optional["load.endpoint"] = [endpoint.model, address]
    facts |= {name: value for name, value in optional.items() if value}
    return {name: json_digest(value)[3:19] for name, value in facts.items()}


def _is_code(name: str) -> bool:
    return is_code_reference(name) and not is_library(name) and not name.startswith("python:")


def changes_since(run: StoredRun, manifest: Manifest) -> list[str]:
    """Name what keeps a stored run from being resumed, or reused, as this one."""
    before, now = run.manifest.identity, manifest.identity
    settings = [name for name in now | before if name not in (WEIGHTS, RECIPE, CONFIGURATION)]
    changed = [name for name in settings if before.get(name) != now.get(name)]
    of_model = _model_at_start(run.manifest).difference(_model_at_start(manifest))
    return [of_model, *changed] if of_model and of_model not in changed else changed


def _model_at_start(manifest: Manifest) -> ModelIdentity:
    """Return the model's identity as it was when the run began, before a threshold was fitted.

    The precision is left out. It is compared as a setting, which every release has recorded.
    """
    recipe = {"recipe_digest": manifest.identity.get(RECIPE), "precision": None}
    return ModelIdentity.of(manifest.model).model_copy(update=recipe)


def find_resumable(out: Path | None, manifest: Manifest, *, asked: bool) -> StoredRun | None:
    """Find the run to resume: the one in `out`, or the pipeline's latest unfinished one.

    None means that a new one starts. If the user `asked` to resume, a run that has changed may be
    returned, so that they are told why it cannot be resumed.
    """
    if out:
        return None if is_vacant(out) else StoredRun(out)
    runs = runs_in(RUNS)
    unfinished = [run for run in runs if not run.finished and run.manifest.name == manifest.name]
    if matching := [run for run in unfinished if not changes_since(run, manifest)]:
        return matching[-1]
    return unfinished[-1] if unfinished and asked else None


def check_settings_unchanged(run: StoredRun, evaluation: Evaluation) -> None:
    """Refuse to resume with other settings. A batch size of `auto` keeps the run's own."""
    if not run.manifest.identity or not run.manifest.evaluate:
        raise TrackevalError(
            f"{run.path}: was not made by `run` of a version that can resume. Choose another --out."
        )
    changed = changes_since(run, evaluation.manifest)
    asked = evaluation.config.settings.evaluate.batch_size
    if asked not in ("auto", run.manifest.evaluate.batch_size):
        changed.append("evaluate.batch_size")
    if changed:
        raise _refusal(run.path, changed)


def check_samples_unchanged(writer: ResumingWriter, evaluation: Evaluation) -> None:
    """Compare the samples that were scored with those that are there now."""
    stored = writer.manifest
    assert stored.evaluate is not None
    scored = Records(StoredRun(writer.path).records()) if writer.finished else writer.records
    if scored is None:
        return
    parts = None if writer.finished else writer.position["tally"]["parts"]
    columns = [name for name in _IDENTIFYING if name in scored]
    now = present_digest(evaluation, stored.evaluate.batch_size, parts, columns, writer.originals)
    if now != writer.originals.data_digest(scored, stored.data.context):
        raise _refusal(writer.path, [DATA])


def present_digest(
    evaluation: Evaluation,
    batch_size: int,
    parts: int | None = None,
    columns: Sequence[str] = _IDENTIFYING,
    originals: Originals | None = None,
) -> str:
    """The data digest that the first `parts` batches, or all, would have now. No model runs."""
    tables = [
        pa.table({name: [row[name] for row in rows] for name in columns if name in rows[0]})
        for rows in evaluation.data.scan(batch_size, parts)
        if rows
    ]
    if originals and tables:
        originals.note(joined(tables))
    return data_digest(Records(joined(tables)), evaluation.manifest.data.context) if tables else ""


def _refusal(folder: Path, changed: list[str]) -> ChangedError:
    return ChangedError(
        f"{folder}: cannot be resumed, since these have changed: {listing(changed, 12)}. "
        "Restore them, or start afresh with another --out."
    )
