"""What a verdict says about its own bounds: what they allow for, and what they may not."""

from trackeval.gating.pairing import Pair
from trackeval.stats.serial import Blocks


def selection_notes(candidates: int, swept: int) -> list[str]:
    notes = []
    if candidates > 1:
        notes.append(f"The bounds allow for the choice among {candidates:,} candidates.")
    if swept > candidates:
        notes.append(f"The policy has `candidates: {candidates}`, but the sweep tried {swept:,}.")
    return notes


def group_notes(paired: Pair, *regrouped: Pair) -> list[str]:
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
