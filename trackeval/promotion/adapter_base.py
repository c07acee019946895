"""Keeping an adapter's base out of its versions: on the Hub, or once in the registry."""

import re
import shutil
from pathlib import Path

from trackeval.predict.bases import ASIDE, SET_ASIDE
from trackeval.predict.building.names import ADAPTER_CONFIG, ADAPTER_FILES
from trackeval.predict.card import BaseWeights
from trackeval.predict.digests import json_digest
from trackeval.predict.text_files import read_json
from trackeval.promotion.package import ModelFiles, copy_checked
from trackeval.registry.base import Registry
from trackeval.registry.entries import Contents
from trackeval.registry.moves import model_lock
from trackeval.runs.run import StoredRun
from trackeval.tasks import TASKS
from trackeval.tracking.sync import deliver_to_store
from trackeval.utils.cache import scratch
from trackeval.utils.files import write_json
from trackeval.utils.progress import log

_ON_HUB = re.compile(r"hf://([\w./-]+)@(\w+)")
_WEIGHTS = re.compile(r"[^/]+\.(safetensors|bin)")


def store_base(registry: Registry, run: StoredRun, files: ModelFiles) -> BaseWeights | None:
    """Keep the base's weights outside the version and say where, or return None to pack them."""
    card, stated = files.card, run.manifest.pipeline.get("load", {}).get("upload_base")
    generates = run.task in TASKS and TASKS[run.task].generates
    uploads_base = not generates if stated is None else stated
    if not card.base or uploads_base:
        return None
    if (bases := registry.beside(f"{registry.model.name}-base")) is None:
        log.warning(f"The version holds its base too, since {registry.store} needs all its files.")
        return None
    names = [name for name in card.files if _WEIGHTS.fullmatch(name) and name not in ADAPTER_FILES]
    source = card.base if _ON_HUB.fullmatch(card.base) else _registered(bases, run, files, names)
    log.warning(f"The version holds the adapter, and is loaded with its base from {source}.")
    return BaseWeights(source=source, files=names)


def name_base(folder: Path, evaluated: str) -> None:
    """Lay the version out as an adapter whose settings name the base that it was evaluated on."""
    settings = read_json(folder / ADAPTER_CONFIG)
    (folder / ASIDE).mkdir()
    for name in SET_ASIDE:
        shutil.move(folder / name, folder / ASIDE / name)
    if on_hub := _ON_HUB.fullmatch(evaluated):
        settings |= {"base_model_name_or_path": on_hub[1], "revision": on_hub[2]}
    elif Path(evaluated).is_absolute():
        settings |= {"base_model_name_or_path": evaluated, "revision": None}
    write_json(folder / ADAPTER_CONFIG, settings)


def _registered(bases: Registry, run: StoredRun, files: ModelFiles, names: list[str]) -> str:
    """Find the version that has these weights, or make one that transformers can load."""
    hashes = files.card.files
    digest = json_digest({name: hashes[name] for name in names})
    with model_lock(bases):
        for version in bases.versions():
            if version.contents and version.contents.digest == digest:
                return str(version.reference)
        if bases.run_store and bases.lacks_run(run):
            deliver_to_store(run, bases.run_store)
        with scratch("register") as folder:
            for name in (*names, "config.json", *(n for n in hashes if n.endswith(".index.json"))):
                copy_checked(files.checkpoint[name], folder / name, hashes[name])
            contents = Contents(digest=digest, not_loadable="it is only the base of adapters")
            return str(bases.create(folder, contents, run).reference)
