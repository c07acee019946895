"""The MLflow Model Registry, Unity Catalog included.

Entries and the latest results are version tags. The version's files, the evidence and the reports
belong to the evaluation's run, in `run_store`.
"""

import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from mlflow.entities import LoggedModelInput, Metric
from mlflow.exceptions import MlflowException

from trackeval.errors import TrackevalError, UsageError
from trackeval.predict.card import MLMODEL
from trackeval.registry import mlflow_artifacts
from trackeval.registry.base import StoredEntry, Version, stored_form
from trackeval.registry.entries import Contents, Evidence, Link
from trackeval.registry.mlflow_tags import Tags, UnityCatalogTags
from trackeval.registry.page import Page
from trackeval.registry.references import Reference
from trackeval.runs.journal import JournalReader
from trackeval.runs.run import StoredRun
from trackeval.runs.sync_state import SyncState
from trackeval.tracking import payloads
from trackeval.tracking.destinations import states_in_store
from trackeval.tracking.mlflow_store import (
    connect,
    is_databricks,
    is_unity_catalog,
    patient_transfers,
    process_wide,
    unless_absent,
)
from trackeval.tracking.mlflow_tracker import dataset_of
from trackeval.utils.secrets import without_credentials

_MOST_MODELS = 10_000
_EVIDENCE = re.compile(r"runs:/\w+/evidence/[\w.]+")  # No other address is followed.


class MlflowRegistry:
    """One registered model in MLflow. `tracking_uri` is where others' versions have their files."""

    def __init__(self, model: Reference, uri: str, run_store: str, tracking_uri: str) -> None:
        self.model, self.store = model, without_credentials(uri)
        self.uri, self.run_store, self._name = uri, run_store, model.name
        self._stores = list(dict.fromkeys([run_store, tracking_uri]))
        # Databricks copies a version's files, takes only MLflow models, and serves that copy alone.
        self._keeps_copy = is_databricks(uri) or is_unity_catalog(uri)
        self._client = connect(run_store, uri)
        self._tags = Tags(self._client, model)
        if is_unity_catalog(uri):
            self._tags = UnityCatalogTags(self._client, model, run_store)
            if self._name.count(".") != 2:
                raise UsageError(f"{model}: Unity Catalog needs models:/CATALOG.SCHEMA.NAME.")

    def versions(self) -> list[Version]:
        if (aliases := self._aliases()) is None:
            return []
        found, token, unity = [], None, is_unity_catalog(self.uri)
        while True:
            page = self._client.search_model_versions(self._query(), 1000, page_token=token)
            found += [each for each in page if each.name == self._name or unity]
            if not (token := page.token):
                break
        if unity:  # Its search leaves the tags out.
            found = [self._client.get_model_version(self._name, each.version) for each in found]
        ready = [self._version(each, aliases) for each in found if each.status == "READY"]
        return sorted(ready, key=lambda version: int(version.number))

    def find(self, reference: Reference) -> Version | None:
        if reference.is_stage:
            if is_unity_catalog(self.uri):
                raise UsageError(f"{reference}: Unity Catalog has no stages. Name an alias.")
            staged = [each for each in self.versions() if each.stage == reference.alias]
            return next(reversed(staged), None)
        if reference.version == "latest":
            return next(reversed(self.versions()), None)
        if reference.alias and is_databricks(self.uri):
            raise UsageError(
                f"{reference}: {self.store} is Databricks' workspace registry, which has no "
                f"aliases. Use Unity Catalog (databricks-uc), or a stage: {self.model}/Production."
            )
        # An unset alias raises an error code that other mistakes share, so ask the model instead.
        aliases = self._aliases() or {}
        alias = str(reference.alias).lower() if is_unity_catalog(self.uri) else reference.alias
        if not (number := reference.version or aliases.get(str(alias))):
            return None
        native = unless_absent(self._client.get_model_version, self._name, number)
        return native and self._version(native, aliases)

    def beside(self, name: str) -> "MlflowRegistry | None":
        if self._keeps_copy:
            return None
        return MlflowRegistry(Reference("mlflow", name), self.uri, self.run_store, self._stores[-1])

    def lacks_run(self, run: StoredRun) -> bool:
        return self._delivered(run) is None

    def create(self, folder: Path, contents: Contents, run: StoredRun) -> Version:
        if is_unity_catalog(self.uri) and not (folder / MLMODEL).is_file():
            raise TrackevalError(
                f"{self.model}: Unity Catalog takes only models that can be served, and this one "
                f"cannot: {contents.not_loadable}."
            )
        run_id = str(self._tracked(run).run_id)
        if why := mlflow_artifacts.why_out_of_reach(f"runs:/{run_id}", self.run_store):
            raise TrackevalError(
                f"No version of {self.model} was made: {why}. Create an experiment whose files "
                "production can read (`mlflow experiments create -n NAME -l s3://…`, or on a "
                "server that serves artifacts), deliver the run to it with `trackeval sync "
                f"{run.path} track.mlflow.uri=URI track.mlflow.experiment=NAME`, and repeat."
            )
        source, model_id = self._upload(folder, run_id)
        try:
            self._client.create_registered_model(self._name)
        except MlflowException:
            if self._aliases() is None:
                raise
        try:
            with process_wide(self.run_store), patient_transfers():
                native = self._client.create_model_version(
                    self._name,
                    source,
                    run_id,
                    self._tags.of_new_version(stored_form(contents)),
                    model_id=model_id,
                )
        except MlflowException:
            if made := [each for each in self.versions() if each.native.source == source]:
                return made[0]  # Only the reply was lost.
            raise
        return self._version(native, {})

    def download(self, version: Version, folder: Path) -> None:
        with process_wide(self.run_store):
            source, uri = self._files_of(version)
            mlflow_artifacts.download(source, uri, folder, self.uri)

    def has_mlmodel(self, version: Version) -> bool | None:
        if self._keeps_copy:
            return True
        with process_wide(self.run_store):
            names = unless_absent(mlflow_artifacts.names_in, *self._files_of(version))
        return MLMODEL in (names or ())

    def why_out_of_reach(self, version: Version) -> str | None:
        source, run_id = self._source(version), version.native.run_id
        if self._keeps_copy:
            return None
        if not source.startswith(("models:", "runs:")):
            source = f"runs:/{run_id}" if run_id and mlflow_artifacts.is_local(source) else source
        found = mlflow_artifacts.locate(source, run_id, self._stores)
        return mlflow_artifacts.why_out_of_reach(source, found[1]) if found else None

    def add_entry(self, version: Version, key: str, entry: StoredEntry) -> None:
        self._tags.add_entry(version.number, key, entry)

    def show_result(self, version: Version, page: Page) -> None:
        earlier = {name for each in version.results for name in each.metrics}
        sets = {each.set for each in version.results if each.set}
        earlier |= {f"{each}_{name}" for each in sets for name in earlier}
        self._tags.show(version.native, page.fields, earlier)
        if (text := page.description(version.native.description)) != version.native.description:
            self._client.update_model_version(self._name, version.number, text)

    def store_evidence(self, version: Version, run: StoredRun, archive: Path) -> Evidence:
        state = self._tracked(run)
        with patient_transfers():
            self._client.log_artifact(state.run_id, str(archive), "evidence")
        if (source := self._source(version)).startswith("models:/m-"):
            self._log_to_model(source.split("/")[1], str(state.run_id), run)
        location = f"runs:/{state.run_id}/evidence/{archive.name}"
        return Evidence(location=location, **self._link(state).to_dict())

    def has_evidence(self, location: str) -> bool:
        if not _EVIDENCE.fullmatch(location):
            return False
        folder, _, name = location.rpartition("/")
        found = mlflow_artifacts.locate(folder, None, self._stores)
        return found is not None and name in mlflow_artifacts.names_in(*found)

    def fetch_evidence(self, location: str, folder: Path) -> None:
        if found := mlflow_artifacts.locate(location, None, self._stores):
            mlflow_artifacts.download(*found, folder)

    def store_report(self, version: Version, run: StoredRun, report: Path) -> Link:
        state = self._tracked(run)
        with patient_transfers():
            self._client.log_artifact(state.run_id, str(report), "promotions")
        return self._link(state, f"promotions/{report.name}")

    def set_alias(self, version: Version, alias: Reference) -> None:
        if not alias.is_stage:
            self._client.set_registered_model_alias(self._name, alias.alias, version.number)
            return
        with warnings.catch_warnings(action="ignore"):  # That stages are deprecated.
            self._client.transition_model_version_stage(
                self._name, version.number, alias.alias, archive_existing_versions=True
            )

    def note_holder(self, version: Version, alias: Reference) -> None:
        self._client.set_registered_model_tag(self._name, _holder_tag(alias), version.number)

    def last_holder(self, alias: Reference) -> str | None:
        model = unless_absent(self._client.get_registered_model, self._name)
        return model.tags.get(_holder_tag(alias)) if model else None

    def model_names(self) -> list[str]:
        names, token = list[str](), None
        while len(names) < _MOST_MODELS:
            page = self._client.search_registered_models(max_results=1000, page_token=token)
            names += [model.name for model in page]
            if not (token := page.token):
                break
        return names

    def _query(self) -> str:
        """Return the search filter for this model. MLflow's filters cannot escape quotes."""
        if "'" not in self._name:
            return f"name = '{self._name}'"
        if '"' not in self._name:
            return f'name = "{self._name}"'
        return "name LIKE '{}'".format(re.sub(r"\W", "_", self._name))

    def _aliases(self) -> dict[str, str] | None:
        model = unless_absent(self._client.get_registered_model, self._name)
        return model and {alias: str(number) for alias, number in model.aliases.items()}

    def _version(self, native: Any, aliases: Mapping[str, str]) -> Version:
        reference = self.model.at(str(native.version))
        return Version(
            reference,
            sorted(alias for alias, number in aliases.items() if number == reference.version),
            self._tags.entries(native),
            native.source if native.source.startswith("models:/m-") else None,
            native.current_stage,
            native,
        )

    def _source(self, version: Version) -> str:
        """Follow a copied version to the one that has the files."""
        source = str(version.native.source)
        for _ in range(20):
            if not (copied := re.fullmatch(r"models:/([^/]+)/(\d+)", source)):
                break
            source = self._client.get_model_version(*copied.groups()).source
        return source

    def _files_of(self, version: Version) -> tuple[str, str]:
        """Return an address for MLflow's client, and the tracking store that it belongs to."""
        if self._keeps_copy:
            return str(version.reference), self.run_store
        source = self._source(version)
        if found := mlflow_artifacts.locate(source, version.native.run_id, self._stores):
            return found
        address = self._client.get_model_version_download_uri(self._name, version.number)
        servers = [uri for uri in self._stores if uri.startswith("http")]
        if address.startswith(("runs:", "models:")) or (_is_proxied(address) and not servers):
            searched = " or ".join(map(without_credentials, self._stores))
            raise TrackevalError(
                f"{version.reference}: its files belong to {source}, which is not in {searched}. "
                "If it was logged to another server, set MLFLOW_TRACKING_URI to that one."
            )
        return address, (servers or self._stores)[-1]

    def _link(self, state: SyncState, artifact: str = "") -> Link:
        within = f"/artifacts/{artifact}" if artifact else ""
        link = state.url + within if state.url else f"runs:/{state.run_id}/{artifact}".rstrip("/")
        if self.run_store != self.uri or is_databricks(self.uri):
            return Link(link=link, page=None)
        experiment = self._client.get_run(state.run_id).info.experiment_id
        return Link(link=link, page=f"#/experiments/{experiment}/runs/{state.run_id}{within}")

    def _delivered(self, run: StoredRun) -> SyncState | None:
        for state in reversed(states_in_store(run.path, self.run_store)):
            remote = state.synced and unless_absent(self._client.get_run, state.run_id)
            if remote and remote.info.lifecycle_stage == "active":
                return state
        return None

    def _tracked(self, run: StoredRun) -> SyncState:
        if (state := self._delivered(run)) is None:
            store = without_credentials(self.run_store)
            raise TrackevalError(f"{store} no longer has run {run.id}. Repeat the command.")
        return state

    def _upload(self, folder: Path, run_id: str) -> tuple[str, str | None]:
        info = self._client.get_run(run_id).info
        name = re.sub(r"[^\w-]", "_", self._name)
        try:
            model = self._client.create_logged_model(info.experiment_id, name, source_run_id=run_id)
        except MlflowException as error:
            if error.error_code != "ENDPOINT_NOT_FOUND":
                raise
            with patient_transfers():  # A 2.x server.
                self._client.log_artifacts(run_id, str(folder), "checkpoint")
            return f"runs:/{run_id}/checkpoint", None
        with patient_transfers():
            self._client.log_model_artifacts(model.model_id, str(folder))
        self._client.finalize_logged_model(model.model_id, "READY")
        return f"models:/{model.model_id}", model.model_id

    def _log_to_model(self, model_id: str, run_id: str, run: StoredRun) -> None:
        if unless_absent(self._client.get_logged_model, model_id) is None:
            return  # It is in another store.
        given = dataset_of(run)
        self._client.log_inputs(run_id, [given], models=[LoggedModelInput(model_id)])
        ended = JournalReader(run.path).read()[-1]["time"]
        where = {"dataset_name": given.dataset.name, "dataset_digest": given.dataset.digest}
        finals = payloads.finals(run).items()
        points = [Metric(key, value, ended, 0, model_id, **where) for key, value in finals]
        self._client.log_batch(run_id, points, synchronous=True)


def _holder_tag(alias: Reference) -> str:
    return "trackeval_holder_" + re.sub(r"\W", "_", str(alias.alias_key))


def _is_proxied(address: str) -> bool:
    return address.startswith("mlflow-artifacts:") and not urlsplit(address).netloc
