"""What a verdict says about its own bounds: what they allow for, and what they may not."""

from trackeval.config.policy import Policy
from trackeval.gating.pairing import Pair
from trackeval.summary.groups import likely_group


def selection_notes(policy: Policy, candidates: int, swept: int) -> list[str]:
    notes = []
    if candidates > 1:
        notes.append(f"The bounds allow for the choice among {candidates:,} candidates.")
    if swept > 1 and "candidates" not in policy.model_fields_set:
        notes.append(
            f"The run is one of a sweep of {swept:,}. If it was chosen for its score on this data, "
            "it passes too easily: add `candidates: auto` to the policy."
        )
    elif policy.candidates != "auto" and swept > candidates:
        notes.append(f"The policy has `candidates: {candidates}`, but the sweep tried {swept:,}.")
    return notes


def group_notes(paired: Pair) -> list[str]:
    notes, records, sampling = [], paired.candidate.records, paired.sampling
    if sampling.count and paired.group_name:
        notes.append(f"The samples count as {sampling.count:,} groups, by {paired.group_name}.")
    elif sampling.count:
        copies = records.rows - sampling.count
        notes.append(f"{copies:,} sample(s) are duplicates of others, and form groups with them.")
    if found := likely_group(records, paired.improvements, sampling):
        name, effect = found
        notes.append(
            f"{name} looks like a group: the differences are correlated within it, so the bounds "
            f"may be {effect**0.5:.1f} times too narrow. If its rows belong together, add "
            f"`group: {name}` to the policy."
        )
    return notes
