"""The bases of the typed documents and settings that trackeval reads, stores and prints."""

from dataclasses import dataclass
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from .errors import TrackevalError


class JsonModel(BaseModel):
    """A JSON object. It writes the fields that it was given, unknown ones included."""

    model_config = ConfigDict(extra="allow", defer_build=True, protected_namespaces=())

    @classmethod
    def parse(cls, document: object, place: object) -> Self:
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            problem = error.errors()[0]
            name = ".".join(map(str, problem["loc"]))
            fault = "missing" if problem["type"] == "missing" else "not valid"
            raise TrackevalError(
                f"{place}: damaged, {name!r} is {fault}. Restore the file."
            ) from None

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)

    def extra(self, name: str) -> Any:
        """Return a field that the model does not declare, such as one task's, or None."""
        return (self.model_extra or {}).get(name)


class Section(BaseModel):
    """A part of a document: unknown keys and non-finite numbers are errors."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )


@dataclass(frozen=True)
class ResolvedSetting:
    """A value that a run used, in words, and where it came from."""

    name: str
    value: str
    source: str
    guessed: bool = False
    """True where nothing recorded the value, so that the user should check it."""
