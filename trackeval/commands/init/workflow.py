"""`init --github`: the workflow template, filled in for the user's own pipeline."""

import glob
import json
import re
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from trackeval.commands.init.requirements import needed_libraries
from trackeval.config.reader import ADDRESS
from trackeval.config.yaml import read_document
from trackeval.errors import TrackevalError, UsageError
from trackeval.registry import references
from trackeval.registry.references import Reference, parse_alias
from trackeval.utils.files import write_text
from trackeval.utils.git import ask_git
from trackeval.utils.progress import log
from trackeval.utils.secrets import ENV_REFERENCE, is_secret_name

PLACEHOLDER = "OWNER/trackeval@" + "0" * 40
_ACTION = re.compile(r"\./[\w./-]*|[\w.-]+/[\w./-]+@[\w./-]+")
_USUAL_PLACE = "checkpoints/*"


@dataclass(frozen=True)
class Workflow:
    """A workflow that is about to be written."""

    root: Path
    pipeline: Path
    action: str | None
    champion: Reference | None

    @property
    def path(self) -> Path:
        stem = re.sub(r"[^\w-]", "-", self.pipeline.stem)
        name = "trackeval" if stem == "pipeline" else f"trackeval-{stem}"
        return self.root / ".github/workflows" / f"{name}.yml"

    def write(self) -> dict[str, Any]:
        document = read_document(self.pipeline)  # As written: the environment may be CI's alone.
        tree = document.tree
        if not (policy := self.pipeline.with_name("policy.yaml")).is_file():
            log.warning(f"The workflow names {policy}, which does not exist. Write that policy.")
        if not self.action:
            log.warning(f"Replace {PLACEHOLDER} in the workflow with your copy of trackeval.")
        self._check_data(document.text(("data", "source")))
        checkpoint = document.text(("load", "checkpoint"))
        stored = self._registered_model(checkpoint)
        known = self.champion or self._known_alias(document.text(("register", "model")), stored)
        champion = known or self._guessed_alias(tree)
        inputs = {
            "pipeline": self.pipeline.relative_to(self.root).as_posix(),
            "policy": policy.relative_to(self.root).as_posix(),
            "changed": "" if ADDRESS.match(checkpoint) else self._pattern(checkpoint),
            "champion": str(champion),
        }
        if requirements := self._write_requirements(tree, policy):
            inputs["requirements"] = requirements.relative_to(self.root).as_posix()
        text = self._filled(inputs, ENV_REFERENCE.findall(json.dumps(tree)))
        if not known:
            log.warning(
                f"The workflow guards {champion}, which is a guess. Check it, or use --champion."
            )
            text = re.sub(
                r"(?m)^ +champion: .*", r"\g<0> # GUESS: after the pipeline's name.", text
            )
        write_text(self.path, _with_schedule(text, stored) if stored == champion.model else text)
        written = {"requirements": str(requirements)} if requirements else {}
        return {"workflow": str(self.path), **written, "action_inputs": inputs}

    def _write_requirements(self, tree: dict[str, Any], policy: Path) -> Path | None:
        """Write the requirements file and return its path, or None if nothing more is needed."""
        path = self.root / ".github" / f"{self.path.stem}-requirements.txt"
        if path.exists():  # The user may have added to it.
            log.warning(f"{path} already exists and was left as it is.")
            return path
        trees = [tree, read_document(policy).tree] if policy.is_file() else [tree]
        if not (libraries := needed_libraries(trees, self.root, self.pipeline.parent)):
            return None
        heading = "# What the pipeline needs besides trackeval. The workflow installs it."
        write_text(path, "\n".join([heading, *libraries, ""]))
        return path

    def _filled(self, inputs: dict[str, str], variables: list[str]) -> str:
        text = resources.files(__package__).joinpath("workflow.yml").read_text(encoding="utf-8")
        text = text.replace(f"uses: {PLACEHOLDER}", f"uses: {self.action or PLACEHOLDER}")
        if self.action:
            text = re.sub(r"# Replace OWNER.*\n", "", text)
        branch = self._main_branch()
        text = text.replace("[main]", f"[{json.dumps(branch)}]").replace("/main'", f"/{branch}'")
        lines = []
        for line in text.splitlines():
            indent, key = line[: len(line) - len(line.lstrip())], line.strip().partition(":")[0]
            if inputs.get(key) != "":
                lines.append(f"{indent}{key}: {_literal(inputs[key])}" if key in inputs else line)
            if key == "checkpoint" and "${{" in line and "requirements" in inputs:
                lines.append(f"{indent}requirements: {_literal(inputs['requirements'])}")
            if key == "env":
                lines += [
                    f"{indent}  {name}: ${{{{ {_store_of(name)}.{name} }}}}"
                    for name in sorted(set(variables))
                    if f" {name}: " not in text and not name.startswith(("GITHUB_", "RUNNER_"))
                ]
        return "\n".join(lines) + "\n"

    def _main_branch(self) -> str:
        """Name the remote's default branch; else `main`, unless there is only a `master`."""
        remote = ask_git("symbolic-ref", "refs/remotes/origin/HEAD", folder=self.root) or ""
        if re.fullmatch(r"refs/remotes/origin/[\w./-]+", remote):
            return remote.removeprefix("refs/remotes/origin/")
        local = ask_git("branch", "--format=%(refname:short)", folder=self.root)
        names = (local or ask_git("branch", "--show-current", folder=self.root) or "").split()
        return "master" if "master" in names and "main" not in names else "main"

    def _pattern(self, checkpoint: str) -> str:
        """Return a glob for the checkpoint and its siblings of the same kind."""
        path = self._in_repository(checkpoint)
        if path is None:
            log.warning(
                f"Git would not carry the pipeline's checkpoint, so the workflow watches "
                f"{_USUAL_PLACE}. Edit `changed`, or start the workflow by hand with an address."
            )
            return _USUAL_PLACE
        name = f"*{path.suffix}" if path.suffix and (self.root / path).is_file() else "*"
        if name == "*" and path.parent == Path():  # That would be everything in the repository.
            name = glob.escape(path.name)
        return Path(glob.escape(str(path.parent)), name).as_posix()

    def _check_data(self, source: str) -> None:
        if ":" not in source and self._in_repository(source) is None:
            log.warning(
                "Git would not carry the pipeline's data. Add a step that fetches it to each of "
                "the workflow's jobs."
            )

    def _in_repository(self, written: str) -> Path | None:
        path = (self.pipeline.parent / written).resolve()
        if not written or not path.exists() or not path.is_relative_to(self.root):
            return None
        ignored = ask_git("check-ignore", str(path), folder=self.root)
        return None if ignored else path.relative_to(self.root)

    def _registered_model(self, checkpoint: str) -> Reference | None:
        is_version = references.is_reference(checkpoint) and "${env:" not in checkpoint
        if not is_version or references.is_logged_model(checkpoint):
            return None
        return references.parse(checkpoint).model

    def _known_alias(self, registered: str, stored: Reference | None) -> Reference | None:
        model = self._registered_model(registered) or stored
        return model and Reference(model.registry, model.name, alias="champion")

    def _guessed_alias(self, tree: dict[str, Any]) -> Reference:
        name = re.sub(r"[^A-Za-z0-9_.-]", "-", str(tree.get("name") or self.pipeline.stem))
        track = tree.get("track") or ()
        if "wandb" in track and "mlflow" not in track:
            return Reference("wandb", f"wandb-registry-model/{name}", alias="champion")
        return Reference("mlflow", name, alias="champion")


def plan_workflow(pipeline: Path, action: str | None, champion: str | None) -> Workflow:
    """Check that the workflow can be written, before `init` writes any other file."""
    if action and not _ACTION.fullmatch(action):
        raise UsageError(f"--action: {action!r} is neither OWNER/REPO@COMMIT nor ./FOLDER.")
    root = Path(ask_git("rev-parse", "--show-toplevel") or Path.cwd()).resolve()
    if not pipeline.resolve().is_relative_to(root):
        raise UsageError(f"{pipeline} is outside the repository {root}. Choose another --out.")
    workflow = Workflow(
        root, pipeline.resolve(), action, parse_alias(champion) if champion else None
    )
    if workflow.path.exists():
        raise TrackevalError(f"{workflow.path} already exists. Remove it to have it written anew.")
    return workflow


def _with_schedule(text: str, model: Reference | None) -> str:
    """Add a schedule on which the workflow evaluates the versions that have no results yet."""
    name = _literal(str(model))[1:-1].replace("'", "''")
    source = f"inputs.checkpoint || (github.event.schedule && '{name}') || ''"
    text = text.replace("${{ inputs.checkpoint }}", f"${{{{ {source} }}}}")
    return text.replace(
        "  workflow_dispatch:", '  schedule:\n    - cron: "17 */6 * * *"\n  workflow_dispatch:'
    )


def _store_of(variable: str) -> str:
    return "secrets" if is_secret_name(variable) else "vars"


def _literal(text: str) -> str:
    if "${{" in text:
        raise UsageError(f"{text}: GitHub would read this name as an expression. Rename it.")
    return json.dumps(text, ensure_ascii=False)
