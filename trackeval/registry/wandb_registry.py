"""The W&B Registry.

All that we record is under one `trackeval` key of a version's metadata. A committed artifact
takes no more files, so the evidence is an artifact of its own.
"""

import os
import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import wandb

from trackeval.errors import TrackevalError
from trackeval.registry.base import CONTENTS, StoredEntry, Version, stored_form
from trackeval.registry.entries import Contents, Evidence, Link
from trackeval.registry.errors import http_status
from trackeval.registry.page import Page
from trackeval.registry.references import Reference
from trackeval.runs.migrations import FORMAT
from trackeval.runs.run import StoredRun
from trackeval.runs.sync_state import latest_sync_states
from trackeval.tracking import wandb_session
from trackeval.tracking.destinations import remembered
from trackeval.utils.secrets import without_credentials

_KEY = "trackeval"
_UPLOAD_SECONDS = 1800
_MAX_METADATA_KEYS = 100


class WandbRegistry:
    """One collection in the W&B Registry."""

    uri: str | None = None
    run_store: str | None = None

    def __init__(self, model: Reference) -> None:
        self.model = model
        self._api = wandb.Api(timeout=wandb_session.REQUEST_SECONDS)
        self.store = without_credentials(self._api.settings["base_url"])

    def versions(self) -> list[Version]:
        latest = self._artifact("latest")  # A collection may have versions without that alias.
        try:
            found = list(self._api.artifacts(latest.type if latest else "model", self.model.name))
        except ValueError as error:
            if latest or "Unable to parse" not in str(error):  # Its words for no such collection.
                raise
            return []
        return sorted(map(self._version, found), key=lambda version: int(version.number[1:]))

    def find(self, reference: Reference) -> Version | None:
        artifact = self._artifact(str(reference.version or reference.alias))
        if artifact is None and reference.version == "latest":
            return next(reversed(self.versions()), None)
        return None if artifact is None else self._version(artifact)

    def beside(self, name: str) -> None:
        """Open no other model, since a version in W&B holds all its files."""

    def lacks_run(self, run: StoredRun) -> bool:
        return False

    def create(self, folder: Path, contents: Contents, run: StoredRun) -> Version:
        name = self.model.name.rpartition("/")[2]
        metadata = {_KEY: {"format": FORMAT, "entries": {CONTENTS: stored_form(contents)}}}
        # Under one name, W&B is not sent a file that it already has, such as an adapter's base.
        artifact = wandb.Artifact(f"{name}-checkpoint", "model", metadata=metadata)
        artifact.add_dir(str(folder), skip_cache=True, policy="immutable")
        with self._uploading(run) as remote:
            logged = remote.log_artifact(artifact).wait(_UPLOAD_SECONDS)
            linked = remote.link_artifact(logged, self.model.name)
        return self._version(self._existing(linked.version))

    def download(self, version: Version, folder: Path) -> None:
        self._existing(version.number).download(str(folder), skip_cache=True)

    def has_mlmodel(self, version: Version) -> bool | None:
        return None

    def why_out_of_reach(self, version: Version) -> str | None:
        return None

    def add_entry(self, version: Version, key: str, entry: StoredEntry) -> None:
        self._edit(version, lambda ours: ours | {"entries": {key: entry} | ours["entries"]})

    def show_result(self, version: Version, page: Page) -> None:
        fields = page.fields | {"format": FORMAT}
        self._edit(version, lambda ours: fields | {"entries": ours["entries"]}, page)

    def store_evidence(self, version: Version, run: StoredRun, archive: Path) -> Evidence:
        artifact = wandb.Artifact(f"trackeval-{run.id}", "evaluation")
        artifact.ttl = None  # Or the team's default would expire it, as it is in no registry.
        artifact.add_file(str(archive), skip_cache=True, policy="immutable")
        with self._uploading(run) as remote:
            remote.use_artifact(self._existing(version.number))
            logged = remote.log_artifact(artifact).wait(_UPLOAD_SECONDS)
            state = latest_sync_states(run.path).get("wandb")
            link = (state and state.url) or without_credentials(remote.url)
        return Evidence(location=logged.source_qualified_name, link=link)

    def has_evidence(self, location: str) -> bool:
        is_ours = re.fullmatch(r"[^/:]+/[^/:]+/trackeval-[\w-]+:v\d+", location)
        artifact = self._unless_absent(location) if is_ours else None
        return artifact is not None and artifact.state != "DELETED"

    def fetch_evidence(self, location: str, folder: Path) -> None:
        self._api.artifact(location).download(str(folder), skip_cache=True)

    def store_report(self, version: Version, run: StoredRun, report: Path) -> Link:
        with self._uploading(run, "promote") as remote:
            remote.use_artifact(self._existing(version.number))
            remote.log({"report": wandb.Html(str(report), inject=False)})
            return Link(link=without_credentials(remote.url), page=None)

    def set_alias(self, version: Version, alias: Reference) -> None:
        artifact = self._existing(version.number)
        artifact.aliases.append(alias.alias)
        try:
            artifact.save()
        except Exception as error:
            if http_status(error) != 403 and not re.search("(?i)permission|protected", str(error)):
                raise
            raise TrackevalError(
                f"{alias}: W&B does not let your login move this alias. A protected alias needs a "
                "user or service account with the registry's Admin role."
            ) from None

    def note_holder(self, version: Version, alias: Reference) -> None:
        """Do nothing, since a collection has no place to record it."""

    def last_holder(self, alias: Reference) -> str | None:
        return None

    def model_names(self) -> list[str]:
        project = self.model.name.rpartition("/")[0]
        collections = self._api.artifact_collections(project, "model")
        return [f"{project}/{each.name}" for each in collections]

    def _artifact(self, selector: str) -> Any:
        return self._unless_absent(f"{self.model.name}:{selector}")

    def _unless_absent(self, name: str) -> Any:
        try:
            return self._api.artifact(name)
        except (wandb.errors.CommError, ValueError) as error:  # The second with WANDB_DEBUG.
            # Only the wording tells an absent version from a refusal or a hidden registry.
            if re.match(r"artifact (membership )?'.* not found", str(error)):
                return None
            raise

    def _existing(self, number: str) -> Any:
        if (artifact := self._artifact(number)) is None:
            raise TrackevalError(f"{self.model.at(number)} was deleted. Repeat the command.")
        return artifact

    def _version(self, artifact: Any) -> Version:
        return Version(
            self.model.at(artifact.version),
            sorted(alias for alias in artifact.aliases if alias != "latest"),
            _ours(artifact)["entries"],
            f"{artifact.id} {artifact.digest}",
        )

    def _edit(
        self,
        version: Version,
        change: Callable[[StoredEntry], StoredEntry],
        page: Page | None = None,
    ) -> None:
        """Change our metadata. It is fetched just before, since `save` overwrites all of it."""
        artifact = self._existing(version.number)
        if len(artifact.metadata.keys() | {_KEY}) > _MAX_METADATA_KEYS:
            raise TrackevalError(f"{version.reference}: its metadata is full. Remove one key.")
        changed = change(_ours(artifact))
        description = page.description(artifact.description) if page else artifact.description
        if (changed, description) != (artifact.metadata.get(_KEY), artifact.description):
            artifact.metadata[_KEY], artifact.description = changed, description
            artifact.save()

    @contextmanager
    def _uploading(self, run: StoredRun, job: str = "register") -> Iterator[Any]:
        """Start a separate W&B run for uploads, so that a kill cannot fail the evaluation's."""
        state = latest_sync_states(run.path).get("wandb")
        settings = remembered(state).settings if state else {}
        remote = wandb_session.start_run(
            f"{run.id}-{secrets.token_hex(2)}",
            project=settings.get("project") or os.environ.get("WANDB_PROJECT") or "trackeval",
            entity=settings.get("entity"),
            name=f"{job} {run.manifest.model.name}",
            job_type=job,
            config={"evaluation": run.id},
        )
        with remote:
            yield remote


def _ours(artifact: Any) -> StoredEntry:
    return {"format": FORMAT, "entries": {}} | dict(artifact.metadata.get(_KEY) or {})
