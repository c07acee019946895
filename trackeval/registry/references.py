"""Parsing references to registered models.

They are `models:/name[/3|@alias|/Production]` for MLflow, and
`wandb://[org/]project/collection[:v3|:alias]` for W&B.
"""

import re
from dataclasses import dataclass

from trackeval.errors import UsageError

_MLFLOW = re.compile(r"models:/([^/:@\x00-\x1f]+)(?:/([0-9]{1,18}|latest)|@([\w-]+))?/?")
_STAGE = re.compile(r"models:/([^/:@\x00-\x1f]+)/(?i:(staging|production|archived|none))/?")
_WANDB = re.compile(r"wandb://((?:[^/:@]+/){1,2}[A-Za-z0-9_.-]{1,110})(?:[:@]([^/:@]+))?")


@dataclass(frozen=True)
class Reference:
    """A registered model, or one of its versions or aliases."""

    registry: str
    name: str
    version: str | None = None
    """The version as the registry writes it (`3`, `v3`), or `latest`."""
    alias: str | None = None
    is_stage: bool = False
    """Whether `alias` is one of MLflow's legacy stages, which are held and moved alike."""

    @property
    def model(self) -> "Reference":
        return Reference(self.registry, self.name)

    @property
    def names_a_version(self) -> bool:
        return bool(self.version or self.alias)

    @property
    def alias_key(self) -> str | None:
        """The alias as a move records it, told apart from a stage of the same name."""
        return f"stage {self.alias}" if self.is_stage else self.alias

    def at(self, version: str) -> "Reference":
        return Reference(self.registry, self.name, version)

    def __str__(self) -> str:
        if self.registry == "wandb":
            selector = self.version or self.alias
            return f"wandb://{self.name}:{selector}" if selector else f"wandb://{self.name}"
        if self.is_stage:
            return f"models:/{self.name}/{self.alias}"
        selector = f"/{self.version}" if self.version else f"@{self.alias}" if self.alias else ""
        return f"models:/{self.name}{selector}"


def is_reference(text: str) -> bool:
    return text.startswith(("models:", "wandb:"))


def is_logged_model(text: str) -> bool:
    """Tell whether this is `models:/m-ID`, which names files and no registered model."""
    return bool(re.fullmatch(r"models:/m-[0-9a-f]{32}/?", text))


def is_whole_model(text: str) -> bool:
    return is_reference(text) and not is_logged_model(text) and not parse(text).names_a_version


def parse(text: str) -> Reference:
    if match := _MLFLOW.fullmatch(text):
        name, version, alias = match.groups()
        if alias and re.fullmatch(r"latest|v\d+", alias, re.IGNORECASE):
            raise UsageError(f"{text}: MLflow reserves that alias. Write models:/{name}/NUMBER.")
        return Reference("mlflow", name, version and (version.lstrip("0") or "0"), alias)
    if match := _STAGE.fullmatch(text):
        return Reference("mlflow", match[1], alias=match[2].title(), is_stage=True)
    if match := _WANDB.fullmatch(text):
        name, selector = match.groups()
        if selector and re.fullmatch(r"v[0-9]+|latest", selector):
            return Reference("wandb", name, selector)
        return Reference("wandb", name, alias=selector)
    raise UsageError(
        f"{text!r} is not a model reference. Write models:/NAME, models:/NAME/3 or "
        "models:/NAME@ALIAS for MLflow, and wandb://wandb-registry-model/NAME[:v3|:ALIAS] for W&B."
    )


def parse_alias(text: str) -> Reference:
    reference = parse(text)
    if not reference.alias:
        example = Reference(reference.registry, reference.name, alias="champion")
        raise UsageError(f"{text} names no alias. Write one, as in {example}.")
    if reference.is_stage and reference.alias not in ("Staging", "Production"):
        raise UsageError(f"{text}: of the stages, only Staging and Production have one holder.")
    return reference
