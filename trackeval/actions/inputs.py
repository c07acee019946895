"""Reading and checking the action's inputs. GitHub enforces neither `required` nor types."""

import os
from dataclasses import dataclass
from pathlib import Path

from trackeval.actions.repository import is_change, proposed_base
from trackeval.errors import UsageError
from trackeval.registry.references import Reference, parse_alias
from trackeval.runs.provenance import github_event


@dataclass(frozen=True)
class Inputs:
    """What the workflow has set under `with:`."""

    pipeline: Path
    policy: Path
    champion: Reference
    checkpoint: str
    changed: list[str]
    overrides: list[str]
    promote: bool
    reevaluate: bool
    same_recipe: bool = False
    allow_no_baseline: bool = False
    stop_early: bool = False
    read_only: bool = False


def read_inputs() -> Inputs:
    inputs = Inputs(
        Path(required("pipeline")),
        Path(required("policy")),
        parse_alias(required("champion")),
        optional("checkpoint"),
        _lines("changed"),
        _lines("overrides"),
        switch("promote"),
        switch("reevaluate"),
        *(
            bool(optional(n)) and switch(n)
            for n in ("same-recipe", "allow-no-baseline", "stop-early", "read-only")
        ),
    )
    # These two are read later, but a mistake should show before anything is promoted.
    switch("comment")
    shows_samples()
    if not (inputs.checkpoint or inputs.changed or is_change()):
        required("checkpoint")
    if inputs.promote and proposed_base():
        raise UsageError(
            "A pull request may not promote. Set `promote` only in the job of the main branch."
        )
    if inputs.promote and inputs.read_only:
        raise UsageError("A job cannot have both `promote` and `read-only`. Remove one of them.")
    return inputs


def shows_samples() -> bool:
    """Tell whether anything that may quote the data is allowed to leave the runner."""
    return switch("show-samples") if optional("show-samples") else is_private()


def is_private() -> bool:
    """Tell whether the repository is private. It counts as public unless the event says so."""
    return (github_event().get("repository") or {}).get("private") is True


def pull_request() -> int | None:
    request = github_event().get("pull_request")
    return int(request["number"]) if request else None


def optional(name: str) -> str:
    return os.environ.get(f"INPUT_{name.upper().replace('-', '_')}", "").strip()


def required(name: str) -> str:
    if not (value := optional(name)):
        raise UsageError(
            f"The action's input `{name}` is missing or empty. Set it under `with:`, and check "
            "the variable or the workflow input behind it."
        )
    return value


def switch(name: str) -> bool:
    if (value := required(name).lower()) not in ("true", "false"):
        raise UsageError(f"The action's input `{name}` is {value!r}. Write true or false.")
    return value == "true"


def _lines(name: str) -> list[str]:
    return [line.strip() for line in optional(name).split("\n") if line.strip()]
