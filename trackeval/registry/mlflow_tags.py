"""A version's entries and plain values, as MLflow's tags."""

import json
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trackeval.errors import TrackevalError
from trackeval.predict.digests import file_sha256
from trackeval.registry import mlflow_artifacts
from trackeval.registry.base import CONTENTS, StoredEntry
from trackeval.registry.references import Reference
from trackeval.tracking.mlflow_store import experiment_id
from trackeval.utils.cache import cached
from trackeval.utils.files import write_json
from trackeval.utils.progress import Progress

_PLAIN = "trackeval_"
_ENTRY = "trackevalrecord_"  # Sorts after the plain tags on the version's page.
_PART = "trackevalrecordpart_"
_ARCHIVE = "trackevalrecords"


class Tags:
    """Stores each entry of a version, and each plain value, in a tag of its own."""

    def __init__(self, client: Any, model: Reference) -> None:
        self._client, self._model = client, model

    def of_new_version(self, contents: StoredEntry) -> dict[str, str]:
        return {_ENTRY + CONTENTS: json.dumps(contents)}

    def entries(self, native: Any) -> dict[str, StoredEntry]:
        try:
            return self._read(native.tags)
        except (KeyError, TypeError, ValueError):
            raise TrackevalError(
                f"{self._model.at(str(native.version))}: a {_ENTRY}… tag is not the JSON that was "
                "written. Restore it."
            ) from None

    def add_entry(self, number: str, key: str, entry: StoredEntry) -> None:
        self._set(number, _ENTRY + key, json.dumps(entry))

    def show(self, native: Any, fields: Mapping[str, Any], outdated: set[str]) -> None:
        """Set the plain values, and remove those of `outdated` that are not among them."""
        number, tags = str(native.version), self._plain(fields)
        for name in self._plain(dict.fromkeys(outdated), every=True).keys() - tags.keys():
            if name in native.tags:
                self._delete(number, name)
        for name, value in tags.items():
            if native.tags.get(name) != value:
                self._set(number, name, value)

    def _read(self, tags: Mapping[str, str]) -> dict[str, StoredEntry]:
        return {
            name.removeprefix(_ENTRY): dict(json.loads(value))
            for name, value in tags.items()
            if name.startswith(_ENTRY)
        }

    def _plain(self, fields: Mapping[str, Any], *, every: bool = False) -> dict[str, str]:
        return {_PLAIN + name: str(value) for name, value in fields.items()}

    def _set(self, number: str, name: str, value: str) -> None:
        self._client.set_model_version_tag(self._model.name, number, name, value)

    def _delete(self, number: str, name: str) -> None:
        self._client.delete_model_version_tag(self._model.name, number, name)


class UnityCatalogTags(Tags):
    """Stores entries within Unity Catalog's limits of 50 tags with 1,000 characters each.

    A long entry is cut into parts. When the tags run out, the entries move into one file in the
    tracking store, which a tag names with its hash.
    """

    MAX_TAGS, MAX_LENGTH, MAX_PLAIN = 50, 1000, 16

    def __init__(self, client: Any, model: Reference, tracking_uri: str) -> None:
        super().__init__(client, model)
        self._tracking_uri = tracking_uri

    def add_entry(self, number: str, key: str, entry: StoredEntry) -> None:
        present = self._client.get_model_version(self._model.name, number).tags
        taken = sum(not name.startswith(_PLAIN) for name in present) + self.MAX_PLAIN
        if len(json.dumps(entry)) <= self.MAX_LENGTH:
            tags = {_ENTRY + key: json.dumps(entry)}
        else:
            text, size = _without_spaces(entry), self.MAX_LENGTH
            parts = [text[start : start + size] for start in range(0, len(text), size)]
            tags = {f"{_PART}{key}_{n}": part for n, part in enumerate(parts)}
            tags[_ENTRY + key] = json.dumps({"parts": len(parts)})  # Last: it makes them count.
        if taken + len(tags) >= self.MAX_TAGS:
            self._archive(number, present, {key: entry})
            return
        for name, value in tags.items():
            self._set(number, name, value)

    def _read(self, tags: Mapping[str, str]) -> dict[str, StoredEntry]:
        entries = self._archived(json.loads(tags[_ARCHIVE])) if _ARCHIVE in tags else {}
        for key, entry in super()._read(tags).items():
            if entry.keys() == {"parts"}:
                parts = (tags[f"{_PART}{key}_{n}"] for n in range(entry["parts"]))
                entry = dict(json.loads("".join(parts)))
            entries[key] = entry
        return entries

    def _plain(self, fields: Mapping[str, Any], *, every: bool = False) -> dict[str, str]:
        """Turn the fields into tags. If there are too many, the last metrics are dropped."""
        names = sorted(fields, key=lambda name: isinstance(fields[name], float))
        return {
            _PLAIN + re.sub(r"\W", "_", name): str(fields[name])[: self.MAX_LENGTH].strip()
            for name in (names if every else names[: self.MAX_PLAIN])
        }

    def _archive(
        self, number: str, present: Mapping[str, str], new: dict[str, StoredEntry]
    ) -> None:
        experiment = experiment_id(self._client, self._tracking_uri, "trackeval")
        name = f"records of {self._model.at(number)}"
        run_id = self._client.create_run(experiment, run_name=name).info.run_id
        with tempfile.TemporaryDirectory() as folder:
            write_json(file := Path(folder, "entries.json"), self._read(present) | new)
            self._client.log_artifact(run_id, str(file))
            self._client.set_terminated(run_id)
            self._set(number, _ARCHIVE, json.dumps({"run": run_id, "sha256": file_sha256(file)}))
        for prefix in (_ENTRY, _PART):
            for tag in present:
                if tag.startswith(prefix) and tag != _ENTRY + CONTENTS:
                    self._delete(number, tag)

    def _archived(self, where: Mapping[str, str]) -> dict[str, StoredEntry]:
        source = f"runs:/{where['run']}/entries.json"

        def fetch(folder: Path) -> None:
            if re.fullmatch(r"\w+", where["run"]):
                mlflow_artifacts.download(source, self._tracking_uri, folder)
            file = folder / "entries.json"
            if not file.is_file() or file_sha256(file) != where["sha256"]:
                raise TrackevalError(f"{source}: has records of {self._model}, but was changed.")

        folder = cached(source, where["sha256"], fetch, Progress())
        return dict(json.loads((folder / "entries.json").read_bytes()))


def _without_spaces(entry: StoredEntry) -> str:
    """Write an entry as JSON with no spaces, since a tag may not begin or end with one."""
    return json.dumps(entry, separators=(",", ":")).replace(" ", r"\u0020")
