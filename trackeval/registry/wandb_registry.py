"""The W&B Registry.

All that we record is under one `trackeval` key of a version's metadata. A committed artifact
takes no more files, so the evidence is an artifact of its own.
"""

import os
import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import wandb

from trackeval.errors import TrackevalError
from trackeval.registry.base import IDENTITY, Entry, Version
from trackeval.registry.references import Reference
from trackeval.runs.run import FORMAT, StoredRun
from trackeval.runs.sync_state import latest_sync_states
from trackeval.tracking import payloads, wandb_session
from trackeval.tracking.destinations import remembered
from trackeval.utils.secrets import without_credentials

_KEY = "trackeval"
_UPLOAD_SECONDS = 1800
_MAX_METADATA_KEYS = 100


class WandbRegistry:
    """One collection in the W&B Registry."""

    uri: str | None = None

    def __init__(self, model: Reference) -> None:
        self.model = model
        self._api = wandb.Api(timeout=wandb_session.REQUEST_SECONDS)
        self.store = without_credentials(self._api.settings["base_url"])

    def versions(self) -> list[Version]:
        if (latest := self._artifact("latest")) is None:
            return []
        found = map(self._version, self._api.artifacts(latest.type, self.model.name))
        return sorted(found, key=lambda version: int(version.number[1:]))

    def find(self, reference: Reference) -> Version | None:
        artifact = self._artifact(str(reference.version or reference.alias))
        return None if artifact is None else self._version(artifact)

    def lacks_run(self, run: StoredRun) -> bool:
        return False

    def create(self, folder: Path, identity: Entry, run: StoredRun) -> Version:
        name = self.model.name.rpartition("/")[2]
        metadata = {_KEY: {"format": FORMAT, "entries": {IDENTITY: identity}}}
        artifact = wandb.Artifact(
            f"{name}-checkpoint", "model", payloads.description(run), metadata
        )
        artifact.add_dir(str(folder), skip_cache=True, policy="immutable")
        with self._uploading(run) as remote:
            logged = remote.log_artifact(artifact).wait(_UPLOAD_SECONDS)
            linked = remote.link_artifact(logged, self.model.name)
        return self._version(self._existing(linked.version))

    def download(self, version: Version, folder: Path) -> None:
        self._existing(version.number).download(str(folder), skip_cache=True)

    def add_entry(self, version: Version, key: str, entry: Entry) -> None:
        self._edit(version, lambda ours: ours | {"entries": {key: entry} | ours["entries"]})

    def show_result(self, version: Version, headline: Mapping[str, Any]) -> None:
        self._edit(version, lambda ours: {**headline, "format": FORMAT, "entries": ours["entries"]})

    def store_evidence(self, version: Version, run: StoredRun, archive: Path) -> Entry:
        artifact = wandb.Artifact(f"trackeval-{run.id}", "evaluation")
        artifact.add_file(str(archive), skip_cache=True, policy="immutable")
        with self._uploading(run) as remote:
            remote.use_artifact(self._existing(version.number))
            logged = remote.log_artifact(artifact).wait(_UPLOAD_SECONDS)
            state = latest_sync_states(run.path).get("wandb")
            link = (state and state.url) or without_credentials(remote.url)
        return {"location": logged.source_qualified_name, "link": link}

    def fetch_evidence(self, location: str, folder: Path) -> None:
        if re.fullmatch(r"[^/:]+/[^/:]+/trackeval-[\w-]+:v\d+", location):
            self._api.artifact(location).download(str(folder), skip_cache=True)

    def set_alias(self, version: Version, alias: str) -> None:
        artifact = self._existing(version.number)
        artifact.aliases.append(alias)
        artifact.save()

    def _artifact(self, selector: str) -> Any:
        try:
            return self._api.artifact(f"{self.model.name}:{selector}")
        except wandb.errors.CommError as error:
            # Only the wording tells an absent version from a refusal or a hidden registry.
            if re.match(r"artifact membership .* not found", str(error)):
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

    def _edit(self, version: Version, change: Callable[[Entry], Entry]) -> None:
        """`save` sends the whole metadata, so fetch, edit and save in one breath."""
        artifact = self._existing(version.number)
        if len(artifact.metadata.keys() | {_KEY}) > _MAX_METADATA_KEYS:
            raise TrackevalError(f"{version.reference}: its metadata is full. Remove one key.")
        if (changed := change(_ours(artifact))) != artifact.metadata.get(_KEY):
            artifact.metadata[_KEY] = changed
            artifact.save()

    @contextmanager
    def _uploading(self, run: StoredRun) -> Iterator[Any]:
        """Artifacts need a run. It is a new one, so that a kill cannot mark the evaluation's."""
        state = latest_sync_states(run.path).get("wandb")
        settings = remembered(state).settings if state else {}
        remote = wandb_session.start_run(
            f"{run.id}-{secrets.token_hex(2)}",
            project=settings.get("project") or os.environ.get("WANDB_PROJECT") or "trackeval",
            entity=settings.get("entity"),
            name=f"register {run.manifest.model.name}",
            job_type="register",
            config={"evaluation": run.id},
        )
        with remote:
            yield remote


def _ours(artifact: Any) -> Entry:
    return {"format": FORMAT, "entries": {}} | dict(artifact.metadata.get(_KEY) or {})
