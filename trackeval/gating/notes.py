"""What a verdict says about its own bounds: what they allow for, and what they may not."""

from collections.abc import Sequence

from trackeval.errors import listing
from trackeval.gating.outcomes import CheckResult
from trackeval.gating.pairing import Pair
from trackeval.stats.serial import Blocks


def selection_notes(candidates: int, swept: int, refused: int) -> list[str]:
    """Say for how many candidates the bounds allow, and whether more were tried."""
    notes = []
    if candidates > 1:
        counted = refused and candidates == swept + refused
        why = f", with {refused:,} refused since the last promotion" if counted else ""
        notes.append(f"The bounds allow for the choice among {candidates:,} candidates{why}.")
    if swept > candidates:
        notes.append(f"The policy has `candidates: {candidates}`, but the sweep tried {swept:,}.")
    return notes


def group_notes(paired: Pair, *regrouped: Pair) -> list[str]:
    """Say which samples count as groups, and which columns were taken for groups unasked."""
    notes, records, sampling = [], paired.candidate.records, paired.sampling
    if sampling.count and paired.group_name:
        notes.append(f"The samples count as {sampling.count:,} groups, by {paired.group_name}.")
    elif sampling.count and isinstance(sampling, Blocks):
        notes.append(f"Neighbouring samples are alike, so they count as {sampling.count:,} groups.")
    elif sampling.count:
        copies = records.rows - sampling.count
        notes.append(f"{copies:,} sample(s) are duplicates of others, and form groups with them.")
    for name in (each.group for each in regrouped):
        notes.append(
            f"{name} looks like a group, since the results are alike within it. Each check has the "
            f"more cautious of its verdicts with and without `group: {name}`. If the rows are "
            "independent, add `group: none` to the policy."
        )
    return notes


def tail_notes(checks: Sequence[CheckResult]) -> list[str]:
    """Note the passes on unbounded metrics, where one unseen sample could outweigh the rest."""
    passed = [c for c in checks if c.verdict == "pass" and c.is_unbounded and not c.values]
    if not passed:
        return []
    names = listing(dict.fromkeys(check.metric for check in passed))
    rare = max(1, min(check.samples or 1 for check in passed) // 3)
    return [
        f"One sample can move {names} without limit. The bounds assume that no unseen sample goes "
        f"much further wrong than the worst that was seen. A far larger error on fewer than one in "
        f"{rare:,} samples cannot be ruled out."
    ]
