"""After a class is added: comparing on the classes that both know, and floors for the new one."""

from collections.abc import Sequence
from dataclasses import replace

from trackeval.config.policy import Check
from trackeval.data.class_lists import loose
from trackeval.errors import NotComparableError, OtherClassesError, listing
from trackeval.gating.data_changes import same_samples
from trackeval.gating.loaded_run import LoadedRun
from trackeval.gating.pairing import Pair, pair
from trackeval.gating.scopes import OTHER_METRICS
from trackeval.gating.shared import part_of
from trackeval.predict.doubts import Doubt
from trackeval.runs.records import Records, data_digest

_REMEDY = (
    "To compare them, evaluate the candidate on the data as the baseline was scored on it, with "
    "the names that it had then, and gate or promote that run. To go by the policy's floors "
    "alone, gate this run with --allow-no-baseline and no --baseline, or promote it with --force."
)


def pair_on_known_classes(baseline: LoadedRun, candidate: LoadedRun) -> Pair:
    """Pair two runs as they are or, if the candidate adds classes, without those."""
    try:
        return pair(baseline, candidate)
    except NotComparableError:
        if baseline.manifest.kind != candidate.manifest.kind:
            raise
        added = _added_classes(baseline.manifest.classes, candidate)
        if (part := _known_part(baseline, candidate)) is None:
            _refuse_unknown_classes(baseline, candidate)
            raise
    try:
        paired = pair(baseline, part)
    except NotComparableError:
        if not candidate.scoring.labels_to_ignore(candidate.records, added):
            _refuse_unknown_classes(baseline, candidate)
        raise
    note = (
        f"Classes added: {listing(added)}. The two models are compared on the classes that both "
        f"know, in {part.records.rows:,} of the {candidate.records.rows:,} samples."
    )
    return replace(paired, new_classes=tuple(added), remarks=(note,))


def _added_classes(known: Sequence[str], candidate: LoadedRun) -> list[str]:
    """Return the classes beyond the `known`. A candidate that lacks any of those adds none."""
    own = candidate.manifest.classes
    return _beyond(own, known) if known and not _beyond(known, own) else []


def _known_part(baseline: LoadedRun, candidate: LoadedRun) -> LoadedRun | None:
    """Return the candidate without the classes that it adds, if its task can leave any out."""
    added = _added_classes(baseline.manifest.classes, candidate)
    found = added and candidate.scoring.without_classes(candidate.records, added, baseline.records)
    if not found or not len(found[1]):
        return None
    manifest, table = found
    digest = data_digest(Records(table), manifest.data.context)
    data = manifest.data.model_copy(update={"digest": digest})
    return replace(part_of(candidate, table), manifest=manifest.model_copy(update={"data": data}))


def labels_to_ignore(known: Sequence[str], candidate: LoadedRun) -> list[str]:
    """Return the `data.ignore` with which a model of these classes reads the candidate's data."""
    added = _added_classes(known, candidate)
    return candidate.scoring.labels_to_ignore(candidate.records, added) if added else []


def doubt_new_classes(stored: LoadedRun, candidate: LoadedRun) -> list[Doubt]:
    """Doubt a new class that took its samples from an old one, by a split or a renaming.

    Those samples leave the comparison, and may be the hardest. `stored` is the baseline's result
    from before the data changed.
    """
    if not (new := set(labels_to_ignore(stored.manifest.classes, candidate))):
        return []
    kept = same_samples(stored.records, candidate.records)
    moved = [old.label for old, now in kept if now.label in new and old.label not in new]
    emptied = _beyond(*(run.scoring.labelled_classes(run.records) for run in (stored, candidate)))
    if moved:
        seen = f"{len(moved):,} sample(s) of {listing(dict.fromkeys(moved))} now have a new class"
    elif emptied:
        seen = f"No sample is of {listing(emptied)} any more, while classes were added"
    else:
        return []
    remedy = "If that is meant, add `allow: {doubts: [new-class]}` to the policy for this change."
    return [Doubt("new-class", f"{seen}, so the comparison leaves those samples out. {remedy}")]


def new_class_floors(
    checks: Sequence[Check], candidate: LoadedRun, paired: Pair
) -> tuple[list[Check], list[Doubt]]:
    """Repeat the limits on the whole data for each new class, unless it has a limit of its own.

    A class that no blocking limit covers would go unchecked, which is a doubt.
    """
    if not paired.new_classes:
        return [], []
    scoring, floors, unchecked = candidate.scoring, list[Check](), []
    limits = [c for c in checks if not c.has_margin and c.metric not in OTHER_METRICS]
    blocking = [check for check in limits if check.level == "block"]
    covers_all = any(c.per_class is True or c.each_column == ["label"] for c in blocking)
    labelled = scoring.labelled_classes(candidate.records)
    for name in (name for name in paired.new_classes if name in labelled):
        if any(name in _named_classes(check, candidate) for check in blocking):
            continue
        own = [
            check.model_copy(update=keys | {"set": candidate.manifest.set_name})
            for check in limits
            if not (check.slice or check.per_class)
            if (keys := scoring.class_check(check.metric, name))
        ]
        floors += own
        if not covers_all and not any(check.level == "block" for check in own):
            unchecked.append(name)
    text = (
        f"Nothing checks the new class(es) {listing(unchecked)}, which the baseline does not know. "
        f"Add a floor to the policy, such as {{metric: {scoring.metrics()[0].name}, min: 0.8}}."
    )
    return floors, [Doubt("new-class", text)] if unchecked else []


def _named_classes(check: Check, candidate: LoadedRun) -> list[str]:
    if check.named_slice.keys() - {"label"}:  # It covers only a part of the class.
        return []
    listed = check.per_class if isinstance(check.per_class, list) else []
    names = [*listed, *check.named_slice.values()]
    return [candidate.scoring.class_named(name, candidate.records) for name in names]


def _refuse_unknown_classes(baseline: LoadedRun, candidate: LoadedRun) -> None:
    """Refuse labels that the baseline cannot predict, since scoring it again would not help."""
    before, now = baseline.manifest, candidate.manifest
    if not (known := baseline.scoring.model_classes()):
        return
    labelled = candidate.scoring.labelled_classes(candidate.records)
    # The labels may be the outputs' numbers, and then the classes' names do not matter.
    read = set(baseline.records["label_name"]) if labelled else set()
    unknown = [
        name
        for name in _beyond(labelled, [*known, *before.classes])
        if read.isdisjoint(candidate.scoring.labels_to_ignore(candidate.records, [name]))
    ]
    if unknown and len(_beyond(known, now.classes)) < len(known):
        lost = _beyond(before.classes, now.classes)
        lacks = f", and the candidate lacks {listing(lost)}" if lost else ""
        raise OtherClassesError(
            f"{baseline.name} and {candidate.name} are not comparable: the baseline does not know "
            f"the class(es) {listing(unknown)}{lacks}. {_REMEDY}"
        ) from None


def _beyond(names: Sequence[str], others: Sequence[str]) -> list[str]:
    known = set(map(loose, others))
    return [name for name in names if loose(name) not in known]
