"""The stored results of an alias's holders, present and former, on a candidate's data."""

from dataclasses import replace

from trackeval.config.policy import Check, Policy
from trackeval.errors import NotComparableError, listing
from trackeval.gating.loaded_run import LoadedRun
from trackeval.gating.pairing import Pair, Pairs, only_pairs, pair
from trackeval.registry.base import Entry, Registry, Version
from trackeval.registry.errors import EvidenceGoneError
from trackeval.registry.history import History
from trackeval.registry.lookup import results_to_compare
from trackeval.registry.results import open_result, result_key
from trackeval.runs.records import Records, data_digest
from trackeval.runs.run import StoredRun
from trackeval.utils.progress import Progress


def stored_result(
    registry: Registry, version: Version, candidate: LoadedRun, progress: Progress
) -> StoredRun:
    """The version's result on the candidate's data, or else its latest."""
    gone = []
    for entry in results_to_compare(version, _keys(candidate), candidate.manifest.set_name):
        try:
            return open_result(registry, version, entry, progress)
        except EvidenceGoneError as error:
            gone.append(error)
    raise gone[0] if gone else NotComparableError(f"{version.reference} has no results.")


def with_former_holders(
    pairs: Pairs, registry: Registry, history: History, policy: Policy, progress: Progress
) -> Pairs:
    """For the sets on which the policy has checks against the best holder."""
    found = dict(pairs)
    for name, paired in only_pairs(pairs).items():
        if checks := [check for check in policy.checks_on(name) if check.against == "best"]:
            found[name] = _with_former(paired, registry, history, checks, progress)
    return found


def _with_former(
    paired: Pair, registry: Registry, history: History, checks: list[Check], progress: Progress
) -> Pair:
    """Add those that may be the best on this data. If the records of one are gone, none passes."""
    candidate, numbers = paired.candidate, history.former_holders()
    keys, earlier = _keys(candidate), []
    versions = [history.versions[number] for number in numbers if number in history.versions]
    results = {
        v.number: e[0]
        for v in versions
        if (e := results_to_compare(v, keys, candidate.manifest.set_name))
    }
    same_data = {number: entry for number, entry in results.items() if entry["key"] in keys}
    outdone = same_data.keys() - _contenders(same_data, checks, candidate)
    unknown = [number for number in numbers if number not in results]
    for number in (number for number in results if number not in outdone):
        try:
            stored = stored_result(registry, history.versions[number], candidate, progress)
            earlier.append(pair(LoadedRun.of(stored, "compare with"), candidate))
        except NotComparableError:
            if number in same_data:
                raise
            unknown.append(number)
    remarks = []
    if unknown:
        remarks.append(
            f"`against: best` leaves out the former holder(s) {listing(unknown)}: deleted, or "
            "without results on this data."
        )
    return replace(paired, earlier=tuple(earlier), remarks=tuple(remarks))


def _contenders(results: dict[str, Entry], checks: list[Check], candidate: LoadedRun) -> set[str]:
    """Where the entries tell which version is the best, only its records need be fetched."""
    best = set()
    for check in checks:
        values = {number: entry["metrics"].get(check.metric) for number, entry in results.items()}
        higher = candidate.summary.higher_is_better.get(check.metric)
        if check.slice or check.per_class or higher is None or None in values.values():
            return set(results)
        best |= set(sorted(values, key=values.__getitem__, reverse=higher)[:1])
    return best


def _keys(candidate: LoadedRun) -> list[str]:
    """Its own, and the one that release 0.1.0 gave the user's data set or task."""
    manifest, table = candidate.manifest, candidate.records.table
    unhashed = Records(table.select([n for n in ("id", "label_name") if n in table.column_names]))
    earlier = manifest.model_copy(update={"protocol": manifest.protocol_without_code})
    return [result_key(manifest), result_key(earlier, data_digest(unhashed))]
