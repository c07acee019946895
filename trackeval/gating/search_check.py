"""`slice: auto`: the check that blocks on any slice that is proven worse than its margin."""

from collections.abc import Collection, Sequence

from trackeval.config.policy import Check
from trackeval.gating.comparison import Levels
from trackeval.gating.fallen_slices import find_fallen, strict_confidence
from trackeval.gating.margins import against_margin
from trackeval.gating.outcomes import Finding
from trackeval.gating.pairing import Pair
from trackeval.stats.metric import Metric


def search_finding(
    check: Check, metric: Metric, levels: Levels, paired: Pair, others: Sequence[Check]
) -> Finding:
    """Search all slices, and fail if one is proven worse by more than the margin.

    Seeds move classes far more than other slices. So a slice that names a class gets the margin of
    a per-class check among `others`, if that is wider.
    """
    if not paired.search.count:
        reason = "the data has no column or property to slice on"
        return Finding(verdict="skipped", searched=0, could_fail=False, reason=reason)
    of_classes = [c for c in others if c.has_margin and (c.per_class or c.each_column == ["label"])]

    def margin(columns: Collection[str], baseline: float) -> float:
        checks = [check, *(of_classes if "label" in columns else ())]
        return max(each.margin(baseline) for each in checks)

    strict, findings = Levels(levels.passing, strict_confidence(paired, levels.failing)), []
    for where, found, sampling in find_fallen(paired, metric, levels.failing, margin):
        findings.append(against_margin(check, found, metric.higher_is_better, strict, sampling))
        findings[-1].value = str(where)
    finding = Finding(verdict="pass")
    if findings:
        finding = findings[0].model_copy(update={"values": findings})
    finding.searched, finding.could_fail = paired.search.count, True
    return finding
