"""`summarize`: other metrics or slices from a stored run's records, as a new run."""

from collections.abc import Sequence
from pathlib import Path

from trackeval.config.reader import document_of, resolve_config
from trackeval.engine.from_records import SummarySettings, write_derived
from trackeval.engine.suite import write_suite_report
from trackeval.errors import UsageError
from trackeval.runs.manifest import SuitePlace
from trackeval.runs.suite import StoredSuite, read_suite
from trackeval.runs.suite_writer import open_suite


def resummarize(stored: StoredSuite, overrides: Sequence[str], out: Path | None) -> StoredSuite:
    stored.require_finished("summarize")
    settings = _read_settings(overrides)
    if not stored.is_suite:
        return StoredSuite.of([write_derived(stored.first, settings, overrides, out)])
    with open_suite(out, stored.manifest.name, list(stored.sets)) as suite:
        for name, run in stored.sets.items():
            place = SuitePlace(id=suite.id, set=name, sets=suite.manifest.sets)
            write_derived(run, settings, overrides, suite.path / name, place)
        write_suite_report(read_suite(suite.path))
    return read_suite(suite.path)


def _read_settings(overrides: Sequence[str]) -> SummarySettings:
    keys = ("summarize.", "summarize=", "data.group=", "data.positive=")
    if others := [text.partition("=")[0] for text in overrides if not text.startswith(keys)]:
        raise UsageError(
            "`summarize` takes only summarize.metrics, summarize.slices, data.group and "
            f"data.positive, not {others[0]}."
        )
    return resolve_config(document_of(overrides), SummarySettings).settings
