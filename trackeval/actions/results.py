"""What became of each checkpoint of a job."""

from dataclasses import dataclass, field, replace
from typing import Any

from trackeval.actions.accounts import Account
from trackeval.errors import EXIT_CODES

GRAVITY = ("pass", "inconclusive", "fail", "error")
_ON_BASE = "On the base branch's data and metrics"


@dataclass
class JobResult:
    """What became of one checkpoint. It is filled in early, so that no error hides a promotion."""

    checkpoint: str
    verdict: str = "error"
    exit_code: int = 1
    reasons: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    metrics: dict[str, float | None] = field(default_factory=dict)
    version: str = ""
    promoted: bool = False
    run_url: str = ""
    run_folder: str = ""
    consequence: str = ""
    """What became of the alias, as a sentence."""
    reports: list[str] = field(default_factory=list)
    """The reports in Markdown, starting with the one whose verdict decides."""
    remarks: list[str] = field(default_factory=list)
    """Notices in Markdown, which are shown above the reports."""
    pending: str = ""
    """Its `Approval`, if the job that may write to the registry has something to do for it."""

    def conclude(self, own: Account, on_base: Account | None = None) -> None:
        """Record the verdict. If there is one on the base branch's data too, the worse decides."""
        accounts = [own, _labelled(on_base)] if on_base else [own]
        accounts.sort(key=lambda account: -GRAVITY.index(account.verdict))
        self.doubts = list(dict.fromkeys(doubt for each in accounts for doubt in each.doubts))
        self.reasons = list(dict.fromkeys([*self.doubts, *accounts[0].reasons]))
        self.reports = [each.report for each in accounts]
        self.verdict, self.exit_code = accounts[0].verdict, EXIT_CODES[accounts[0].verdict]

    def to_dict(self) -> dict[str, Any]:
        names = ("checkpoint", "verdict", "metrics", "version", "promoted", "run_url", "run_folder")
        return {name.replace("_", "-"): getattr(self, name) for name in names}


def _labelled(account: Account) -> Account:
    heading, _, rest = account.report.partition("\n\n")
    return replace(
        account,
        report=f"{heading} · {_ON_BASE}\n\n{rest}",
        reasons=[f"{_ON_BASE}:", *account.reasons],
    )
