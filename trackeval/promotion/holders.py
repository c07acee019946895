"""Adding an alias's former holders to a comparison, for `against: best`."""

from collections.abc import Callable
from dataclasses import replace

from trackeval.config.policy import Check
from trackeval.errors import NotComparableError, OtherClassesError, TrackevalError, brief, listing
from trackeval.gating.loaded_run import LoadedRun, SetName
from trackeval.gating.pairing import Pair
from trackeval.predict.doubts import Doubt
from trackeval.registry import references
from trackeval.registry.base import Version
from trackeval.registry.entries import RecordedCheck, Result
from trackeval.registry.history import History
from trackeval.registry.results import result_key, results_to_compare
from trackeval.summary.scoring import find_metric


def with_former_holders(
    paired: Pair,
    set_name: SetName,
    checks: list[Check],
    history: History,
    pair_with: Callable[[Version], Pair],
) -> Pair:
    """Add the former holders that may be the best on this data, and doubt any that are missing.

    `checks` are those against the best holder, and `pair_with` may score a version first.
    """
    earlier, unscored, outgrown = [], {}, []
    for version in _contenders(history, checks, paired.candidate):
        try:
            earlier.append(pair_with(version))
        except OtherClassesError:
            outgrown.append(version.number)
        except TrackevalError as error:
            unscored[version.number] = brief(error)
    gaps = []
    if unscored:
        gaps.append(
            f"`against: best` lacks the former holder(s) {listing(unscored)} of "
            f"{history.alias}. {next(iter(unscored.values()))}. --reevaluate PIPELINE scores "
            "former holders on this data (in the action, `reevaluate: true`)."
        )
    if deleted := _deleted_contenders(history, set_name, paired.candidate):
        gaps.append(
            f"`against: best` lacks the former holder(s) {listing(deleted)} of "
            f"{history.alias}, deleted although no later holder is known to be as good. Promote "
            "once with --force; the promotions after that go by the holders that are left."
        )
    # A former holder was served as it was scored, and replacing it has answered its doubts.
    doubted = (
        f"The former holder {each.baseline.name} has the doubt {doubt.name}, and counts as it is."
        for each in earlier
        for doubt in each.baseline.summary.doubts
    )
    paired = replace(paired, earlier=tuple(earlier), remarks=(*paired.remarks, *doubted))
    if outgrown:
        note = f"The former holder(s) {listing(outgrown)} cannot answer this data's classes."
        paired = replace(paired, remarks=(*paired.remarks, f"{note} They are left out."))
    if all(check.level != "block" for check in checks):
        return replace(paired, remarks=(*paired.remarks, *gaps))
    doubts = (Doubt("former-holders", text) for text in gaps)
    return replace(paired, baseline_doubts=(*paired.baseline_doubts, *doubts))


def require_metrics(paired: Pair, checks: list[Check]) -> Pair:
    """Refuse a former holder whose records lack a check's metric, lest it be passed over."""
    candidate, former = paired.candidate, paired.baseline
    unscored = candidate.summary.metrics.keys() - former.summary.metrics.keys()
    for name in unscored & {check.metric for check in checks}:
        is_own = name in candidate.manifest.own_metrics
        if is_own or not find_metric(candidate.scoring, name).applies_to(paired.aligned):
            raise NotComparableError(f"{former.name} has no values of {name}.")
    return paired


def _contenders(history: History, checks: list[Check], candidate: LoadedRun) -> list[Version]:
    """List the former holders that may be the best. Those known to be worse need no download."""
    numbers, key = history.former_holders(), result_key(candidate.manifest)
    versions = [history.versions[number] for number in numbers if number in history.versions]
    scored: dict[str, Result] = {}
    for version in versions:
        results = results_to_compare(version, candidate.manifest)
        if results and results[0].key == key:
            scored[version.number] = results[0]
    outdone = set(scored)
    for check in checks:
        values = {n: v for n, r in scored.items() if (v := r.metrics.get(check.metric)) is not None}
        higher = candidate.summary.higher_is_better.get(check.metric)
        if check.slice or check.per_class or higher is None or len(values) < len(scored):
            return versions
        outdone -= set(sorted(values, key=values.__getitem__, reverse=higher)[:1])
    return [version for version in versions if version.number not in outdone]


def _deleted_contenders(history: History, set_name: SetName, candidate: LoadedRun) -> list[str]:
    """Return the deleted holders that may have been the best.

    Their results went with them, but the present holder's promotion recorded who was best then.
    """
    promotions = [e for e in history.events if e.version == history.holder_number and e.checks]
    checks = promotions[-1].checks if promotions else []
    recorded = [check for check in checks if check.best and check.set == set_name]
    if recorded:
        unbeaten = (str(check.best) for check in recorded if not _was_outdone(check, candidate))
        numbers = [str(references.parse(best).version) for best in dict.fromkeys(unbeaten)]
    else:
        numbers = history.former_holders()
    return [number for number in numbers if number not in history.versions]


def _was_outdone(check: RecordedCheck, candidate: LoadedRun) -> bool:
    higher = candidate.summary.higher_is_better.get(check.metric)
    if check.value or higher is None or check.candidate is None or check.baseline is None:
        return False
    return check.candidate >= check.baseline if higher else check.candidate <= check.baseline
