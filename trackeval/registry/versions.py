"""Finding a version and fetching its files."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from trackeval.errors import TrackevalError, UsageError, listing
from trackeval.predict.bases import ASIDE, add_base, fetch_base
from trackeval.predict.card import VersionCard
from trackeval.registry.base import Registry, Version
from trackeval.registry.references import Reference, parse
from trackeval.utils.cache import cached
from trackeval.utils.progress import Progress


def resolve(registry: Registry, reference: Reference) -> Version:
    if not reference.names_a_version:
        raise UsageError(f"{reference}: names no version. Add one, as in {reference.at('latest')}.")
    if version := registry.find(reference):
        return version
    raise TrackevalError(f"{reference} does not exist. {holdings(registry)} Check the reference.")


def holdings(registry: Registry, versions: list[Version] | None = None) -> str:
    """Say what the store does hold, so that a wrong store or a misspelt alias shows."""
    versions = registry.versions() if versions is None else versions
    if not versions:
        return f"{registry.store} has no version of {registry.model}."
    aliases = [f"{alias} ({each.number})" for each in versions for alias in each.aliases]
    return f"In {registry.store}, {registry.model} has {len(versions)} version(s) and " + (
        f"the aliases {listing(aliases, 20)}." if aliases else "no aliases."
    )


def download_version(registry: Registry, version: Version, progress: Progress) -> Path:
    return cached(
        str(version.reference),
        version.fingerprint and [registry.store, version.fingerprint],
        lambda folder: download_whole(registry, version, folder, progress),
        progress,
    )


def download_whole(registry: Registry, version: Version, folder: Path, progress: Progress) -> None:
    """Fetch the version's files and, for an adapter that only names its base, the base's."""
    registry.download(version, folder)
    card = VersionCard.find(folder) if (folder / ASIDE).is_dir() else None
    if card is None or card.base_weights is None:
        return

    def from_registry(source: str) -> Path:
        if (bases := registry.beside((named := parse(source)).name)) is None:
            raise TrackevalError(f"{version.reference}: its base is {source}, in another registry.")
        stored = resolve(bases, named)
        fingerprint = stored.fingerprint and [bases.store, stored.fingerprint]
        return cached(source, fingerprint, partial(bases.download, stored), progress)

    add_base(folder, card.base_weights, fetch_base(card.base_weights, from_registry))


def is_loadable(registry: Registry, version: Version) -> bool | None:
    """Whether the version was made to be loaded as it is. None if the registry cannot tell."""
    if version.contents and (version.contents.card or version.contents.not_loadable):
        return not version.contents.not_loadable
    return registry.has_mlmodel(version)


def staged_holder(alias: Reference, versions: Iterable[Version]) -> Version | None:
    """Find the version that a new alias takes over from: in its stage, or else in Production."""
    by_stage = {version.stage: version for version in versions}
    return by_stage.get(str(alias.alias).title()) or by_stage.get("Production")
