"""What a report says, before it has a form."""

import shlex
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trackeval.gating.comparison import compare_pair, moved_slices
from trackeval.gating.pairing import Pair, Scored, improvements
from trackeval.gating.results import Verdict
from trackeval.report import wording
from trackeval.report.samples import describe
from trackeval.support.numbers import number, span

SHOWN_SAMPLES = 96
SHOWN_SLICES = 10


@dataclass(frozen=True)
class Grid:
    header: tuple[str, ...]
    rows: list[list[str]]


@dataclass
class Content:
    run: Scored
    paired: Pair | None
    verdict: dict[str, Any] | None
    comparison: dict[str, Any] | None
    commands: list[str]
    samples: list[dict[str, Any]] = field(default_factory=list)
    """The newly broken samples, or for a single run its worst mistakes, each with its `row`."""
    wrong: Counter[str] = field(default_factory=Counter)
    """How many such samples each class has, shown or not."""

    @property
    def title(self) -> str:
        return f"{self.run.manifest['name']}: {self.run.manifest['model']['name']}"

    @property
    def notes(self) -> list[str]:
        partial = self.run.manifest["status"] == "partial"
        notes = ["Only a sample of the data was scored (data.limit)."] * partial
        notes += self.run.summary["warnings"] + (self.verdict or self.comparison or {}).get(
            "notes", []
        )
        return notes + (wording.warnings(self.verdict) if self.verdict else [])

    def metrics(self) -> Grid:
        if self.comparison:
            header = ("metric", "candidate", "baseline", "difference", "95% interval")
            return Grid(
                header, [[name, *_moved(e)] for name, e in self.comparison["metrics"].items()]
            )
        summary = self.run.summary
        rows = [
            [n, number(v), span(summary["intervals"].get(n))] for n, v in summary["metrics"].items()
        ]
        return Grid(("metric", "value", "95% interval"), rows)

    def worst_slices(self) -> Grid:
        if self.paired:
            header = (
                "slice",
                "samples",
                self.run.headline.name,
                "baseline",
                "difference",
                "95% interval",
            )
            rows = [
                [f"{each['column']} = {each['value']}", f"{each['samples']:,}", *_moved(each)]
                for each in moved_slices(self.paired, only_worse=True)
            ]
            return Grid(header, rows)
        return _weakest_slices(self.run)

    def provenance(self) -> Grid:
        sides = [self.run, *([self.paired.baseline] if self.paired else [])]
        facts = [_facts(side) for side in sides]
        names = dict.fromkeys(name for each in facts for name in each)
        header = ("", "candidate", "baseline") if self.paired else ("", "")
        return Grid(header, [[name, *(each.get(name, "") for each in facts)] for name in names])


def gather(
    run: Scored,
    paired: Pair | None = None,
    verdict: Verdict | None = None,
    command: str | None = None,
) -> Content:
    content = Content(
        run,
        paired,
        verdict.to_dict() if verdict is not None else None,
        compare_pair(paired).to_dict() if paired else None,
        [each for each in (shlex.join(run.manifest["command"]), command) if each],
    )
    severity = run.family.mistakes(run.records)
    if paired:
        change = improvements(paired)
        rows = np.flatnonzero(change < 0)
        rows = rows[np.lexsort((-severity[rows], change[rows]))]
    else:
        rows = np.argsort(-severity, kind="stable")[: np.count_nonzero(severity)]
    by_class = "classes" in run.manifest
    groups = run.records["label_name"][rows] if by_class else [""] * len(rows)
    # Each class's worst first, then each one's second worst, so that filtering finds some of each.
    turns = []
    for group in groups:
        turns.append(content.wrong[group])
        content.wrong[group] += 1
    chosen = rows[np.sort(np.argsort(turns, kind="stable")[:SHOWN_SAMPLES])]
    earlier = paired.aligned.select(chosen) if paired else []
    for index, row in enumerate(run.records.select(chosen)):
        sample = describe(run.family, row) | {
            "group": row["label_name"] if by_class else "",
            "row": row,
        }
        if paired:
            sample["before"] = paired.baseline.family.describe(earlier[index])["got"]
        content.samples.append(sample)
    return content


def _moved(entry: dict[str, Any]) -> list[str]:
    signed = number(entry["difference"], signed=True), span(entry["interval"], signed=True)
    return [number(entry["candidate"]), number(entry["baseline"]), *signed]


def _weakest_slices(run: Scored) -> Grid:
    metric, records = run.headline, run.records
    values, sign = metric.values(records), 1 if metric.higher_is_better else -1
    means = [
        (float(values[rows].mean()), len(rows), f"{name} = {value}")
        for name, column in run.slice_columns().items()
        for value, rows in records.groups(column).items()
    ]
    means.sort(key=lambda entry: (sign * entry[0], -entry[1], entry[2]))
    rows = [[name, f"{count:,}", number(mean)] for mean, count, name in means[:SHOWN_SLICES]]
    return Grid(("slice", "samples", metric.name), rows)


def _facts(side: Scored) -> dict[str, str]:
    manifest, summary = side.manifest, side.summary
    model, origin = manifest["model"], manifest["provenance"]
    facts = {
        "run": manifest["id"],
        "made": manifest["created"][:19].replace("T", " ") + " UTC",
        "checkpoint": model["source"],
        "model digest": model["digest"] or "none: imported predictions",
        "data": manifest["data"]["source"],
        "data digest": manifest["data"]["digest"],
        **{guess["name"]: guess["value"] for guess in manifest.get("guesses", [])},
        "throughput": summary.get("throughput") and f"{summary['throughput']:,.1f} samples/s",
        "commit": origin["commit"] and origin["commit"] + " with changes" * origin["dirty"],
        "versions": ", ".join(f"{name} {version}" for name, version in origin["versions"].items()),
    }
    return {name: value for name, value in facts.items() if value}
