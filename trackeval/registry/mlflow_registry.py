"""The MLflow Model Registry.

Entries and the latest results are version tags. A version holds no files of its own, so the
evidence is an artifact of the evaluation's run, on the registry's own server.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities import Dataset, DatasetInput, LoggedModelInput, Metric
from mlflow.exceptions import MlflowException

from trackeval.errors import TrackevalError
from trackeval.registry import mlflow_artifacts
from trackeval.registry.base import IDENTITY, Entry, Version
from trackeval.registry.references import Reference
from trackeval.runs.journal import JournalReader
from trackeval.runs.run import StoredRun
from trackeval.runs.sync_state import SyncState
from trackeval.tracking import payloads
from trackeval.tracking.destinations import states_in_store
from trackeval.tracking.mlflow_store import connect, unless_absent
from trackeval.utils.secrets import without_credentials

_PLAIN = "trackeval_"
_ENTRY = "trackevalrecord_"  # Sorts after the plain tags on the version's page.


class MlflowRegistry:
    """One registered model in MLflow."""

    def __init__(self, model: Reference, uri: str) -> None:
        self.model, self.store = model, without_credentials(uri)
        self.uri, self._name = uri, model.name
        self._client = connect(uri)

    def versions(self) -> list[Version]:
        if (aliases := self._aliases()) is None:
            return []
        quote = '"' if "'" in self._name else "'"
        if quote in self._name:
            raise TrackevalError(f"{self.model}: MLflow cannot search a name with both quotes.")
        found, token = [], None
        while True:
            query = f"name = {quote}{self._name}{quote}"
            page = self._client.search_model_versions(query, 1000, page_token=token)
            found += [self._version(native, aliases) for native in page]
            if not (token := page.token):
                return sorted(found, key=lambda version: int(version.number))

    def find(self, reference: Reference) -> Version | None:
        if reference.version == "latest":
            return next(reversed(self.versions()), None)
        # An unset alias raises an error code that other mistakes share, so ask the model instead.
        aliases = self._aliases() or {}
        if not (number := reference.version or aliases.get(str(reference.alias))):
            return None
        native = unless_absent(self._client.get_model_version, self._name, number)
        return native and self._version(native, aliases)

    def lacks_run(self, run: StoredRun) -> bool:
        return self._delivered(run) is None

    def create(self, folder: Path, identity: Entry, run: StoredRun) -> Version:
        run_id = str(self._tracked(run).run_id)
        source, model_id = self._upload(folder, run_id)
        try:
            self._client.create_registered_model(self._name)
        except MlflowException:
            if self._aliases() is None:
                raise
        try:
            with _process_wide(self.uri):
                native = self._client.create_model_version(
                    self._name,
                    source,
                    run_id,
                    {_ENTRY + IDENTITY: json.dumps(identity)},
                    description=payloads.description(run),
                    model_id=model_id,
                )
        except MlflowException:
            if made := [each for each in self.versions() if each.native.source == source]:
                return made[0]  # Only the reply was lost.
            raise
        return self._version(native, {})

    def download(self, version: Version, folder: Path) -> None:
        mlflow_artifacts.download(self._client, self.uri, self._source(version), folder)

    def add_entry(self, version: Version, key: str, entry: Entry) -> None:
        self._tag(version, _ENTRY + key, json.dumps(entry))

    def show_result(self, version: Version, headline: Mapping[str, Any]) -> None:
        tags = {_PLAIN + name: str(value) for name, value in headline.items()}
        present = version.native.tags
        for name, value in tags.items():
            if present.get(name) != value:
                self._tag(version, name, value)
        earlier = {_PLAIN + name for each in version.of_kind("result") for name in each["metrics"]}
        for name in earlier.intersection(present).difference(tags):
            self._client.delete_model_version_tag(self._name, version.number, name)

    def store_evidence(self, version: Version, run: StoredRun, archive: Path) -> Entry:
        state = self._tracked(run)
        self._client.log_artifact(state.run_id, str(archive), "evidence")
        if (source := self._source(version)).startswith("models:/m-"):
            self._log_to_model(source.split("/")[1], str(state.run_id), run)
        location = f"runs:/{state.run_id}/evidence/{archive.name}"
        return {"location": location, "link": state.url or f"runs:/{state.run_id}"}

    def fetch_evidence(self, location: str, folder: Path) -> None:
        if re.fullmatch(r"runs:/\w+/evidence/[\w.]+", location):  # No other address is followed.
            mlflow_artifacts.download(self._client, self.uri, location, folder)

    def set_alias(self, version: Version, alias: str) -> None:
        self._client.set_registered_model_alias(self._name, alias, version.number)

    def _aliases(self) -> dict[str, str] | None:
        model = unless_absent(self._client.get_registered_model, self._name)
        return model and {alias: str(number) for alias, number in model.aliases.items()}

    def _version(self, native: Any, aliases: Mapping[str, str]) -> Version:
        reference = self.model.at(str(native.version))
        try:
            entries = {
                name.removeprefix(_ENTRY): dict(json.loads(value))
                for name, value in native.tags.items()
                if name.startswith(_ENTRY)
            }
        except (TypeError, ValueError):
            raise TrackevalError(
                f"{reference}: a {_ENTRY}… tag is not the JSON that was written. Restore it."
            ) from None
        return Version(
            reference,
            sorted(alias for alias, number in aliases.items() if number == reference.version),
            entries,
            native.source if native.source.startswith("models:/m-") else None,
            native=native,
        )

    def _source(self, version: Version) -> str:
        """Follow a copied version to the one that has the files."""
        source = str(version.native.source)
        for _ in range(20):
            if not (copied := re.fullmatch(r"models:/([^/]+)/(\d+)", source)):
                break
            source = self._client.get_model_version(*copied.groups()).source
        return source

    def _tag(self, version: Version, name: str, value: str) -> None:
        self._client.set_model_version_tag(self._name, version.number, name, value)

    def _delivered(self, run: StoredRun) -> SyncState | None:
        for state in reversed(states_in_store(run.path, self.uri)):
            remote = state.synced and unless_absent(self._client.get_run, state.run_id)
            if remote and remote.info.lifecycle_stage == "active":
                return state
        return None

    def _tracked(self, run: StoredRun) -> SyncState:
        if (state := self._delivered(run)) is None:
            raise TrackevalError(f"{self.store} no longer has run {run.id}. Repeat the command.")
        return state

    def _upload(self, folder: Path, run_id: str) -> tuple[str, str | None]:
        experiment = self._client.get_run(run_id).info.experiment_id
        name = re.sub(r"[^\w-]", "_", self._name)
        try:
            model = self._client.create_logged_model(experiment, name, source_run_id=run_id)
        except MlflowException as error:
            if error.error_code != "ENDPOINT_NOT_FOUND":
                raise
            self._client.log_artifacts(run_id, str(folder), "checkpoint")  # A 2.x server.
            return f"runs:/{run_id}/checkpoint", None
        self._client.log_model_artifacts(model.model_id, str(folder))
        self._client.finalize_logged_model(model.model_id, "READY")
        return f"models:/{model.model_id}", model.model_id

    def _log_to_model(self, model_id: str, run_id: str, run: StoredRun) -> None:
        data = run.manifest.data
        name, digest = Path(data.source).name[:200] or "data", str(data.digest)[3:35]
        dataset = DatasetInput(Dataset(name, digest, "trackeval", "{}"))
        self._client.log_inputs(run_id, [dataset], models=[LoggedModelInput(model_id)])
        ended = JournalReader(run.path).read()[-1]["time"]
        where = {"model_id": model_id, "dataset_name": name, "dataset_digest": digest}
        finals = payloads.finals(run).items()
        points = [Metric(key, value, ended, 0, **where) for key, value in finals]
        self._client.log_batch(run_id, points, synchronous=True)


@contextmanager
def _process_wide(uri: str) -> Iterator[None]:
    """An SQL store looks a logged model up through the process-wide address, not the client's."""
    former = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
    variable = os.environ.get("MLFLOW_TRACKING_URI")
    mlflow.set_tracking_uri(uri)
    try:
        yield
    finally:
        mlflow.set_tracking_uri(None if former == variable else former)
        with suppress(KeyError):
            del os.environ["MLFLOW_TRACKING_URI"]
        if variable is not None:
            os.environ["MLFLOW_TRACKING_URI"] = variable
