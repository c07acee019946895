"""`policy`: writing a policy from stored runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trackeval.commands.init.schemas import FOLDER, modeline, write_schemas
from trackeval.errors import TrackevalError, UsageError
from trackeval.gating.equal_models import EqualModels
from trackeval.gating.loaded_run import LoadedSuite, SetName
from trackeval.gating.proposal import Proposal, propose
from trackeval.gating.seeds import paired_seeds
from trackeval.summary.groups import presumed_group
from trackeval.utils.files import write_text


def write_policy(suites: Sequence[LoadedSuite], path: Path) -> dict[str, Any]:
    """Propose a policy from one run, or from several seeds of one recipe, and write it."""
    if path.exists():
        raise TrackevalError(f"{path} already exists. Remove it, or choose another --out.")
    for run in (run for suite in suites for run in suite.runs.values()):
        if doubts := [doubt for doubt in run.summary.doubts if doubt.name == "class-order"]:
            raise TrackevalError(f"Nothing was written. {run.name}: {doubts[0].text}")
    is_suite = suites[0].is_suite
    sets = {name if is_suite else None: _equal_models(suites, name) for name in suites[0].runs}
    write_schemas(path.parent / FOLDER)
    return save_proposal(propose(sets), path, len(suites)) | {"runs": len(suites)}


def save_proposal(proposal: Proposal, path: Path, runs: int = 1) -> dict[str, Any]:
    write_text(path, f"{modeline('policy')}\n{proposal.text(runs)}")
    told = {"equal_passes": proposal.equal_passes, "catches": proposal.catches}
    return {"policy": str(path.absolute()), **told}


def _equal_models(suites: Sequence[LoadedSuite], name: SetName) -> EqualModels:
    run = suites[0].runs[name]
    if run.scoring.headline is None:
        raise UsageError(f"{run.name}: its metrics need their code, so write the policy by hand.")
    own, *others = paired_seeds(suites, name, run)
    paired = next(iter(others), own)
    if not others and not own.group_name:  # A run that is paired with itself shows no changes.
        paired = own.grouped_by(presumed_group(run.records, run.scoring.sample_score(run.records)))
    sampling = next(iter(paired.regrouped), paired).sampling
    return EqualModels(run, sampling, [each.aligned for each in others])
