"""JSON Schemas of the pipeline and the policy, for editors. Run as a module, it writes them."""

import json
import sys
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from trackeval.config.policy import Policy
from trackeval.engine.pipeline_file import pipeline_schema
from trackeval.utils.files import write_text

FOLDER = ".schemas"
_FROM_ENVIRONMENT = {"type": "string", "pattern": r"\$\{env:[A-Za-z_][A-Za-z0-9_]*\}"}
_TRACKERS = ("mlflow", "wandb")

JsonSchema = dict[str, Any]


def modeline(name: str) -> str:
    """The comment by which the YAML language server finds a schema beside the file."""
    return f"# yaml-language-server: $schema={FOLDER}/trackeval-{name}.json"


def write_schemas(folder: Path) -> list[Path]:
    paths = {name: folder / f"trackeval-{name}.json" for name in ("pipeline", "policy")}
    for name, path in paths.items():
        write_text(path, json.dumps(_schema(name), indent=2, sort_keys=True) + "\n")
    return list(paths.values())


def _schema(name: str) -> JsonSchema:
    model = pipeline_schema() if name == "pipeline" else Policy
    schema = model.model_json_schema(schema_generator=_AsWritten)
    if name == "pipeline":
        # --checkpoint and --data may supply the required keys, and a heading may be empty.
        for section in (schema, *(schema["$defs"][name] for name in ("Load", "Data", "Set"))):
            del section["required"]
        for key, value in schema["properties"].items():
            schema["properties"][key] = _either(value, {"type": "null"})
    return schema | {"$schema": _AsWritten.schema_dialect, "title": f"trackeval {name}"}


def _either(*schemas: JsonSchema) -> JsonSchema:
    members = [member for each in schemas for member in each.get("anyOf", [each])]
    return {"anyOf": [each for index, each in enumerate(members) if each not in members[:index]]}


class _AsWritten(GenerateJsonSchema):
    """Generates the schema of what a file may say, with shorthands and `${env:NAME}`."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def encode_default(self, dft: Any) -> Any:
        return {} if isinstance(dft, BaseModel) else super().encode_default(dft)

    def model_schema(self, schema: Any) -> JsonSchema:
        """Describe a section. If it has shorthands, only the full form restricts its keys."""
        found = super().model_schema(schema)
        found.pop("description", None)
        if "anyOf" in found:
            found["anyOf"][0]["additionalProperties"] = found.pop("additionalProperties")
        return found

    def str_schema(self, schema: Any) -> JsonSchema:
        """Accept numbers and booleans as text, as our reader does for a class named `7`."""
        return super().str_schema(schema) | {"type": ["string", "number", "boolean"]}

    def int_schema(self, schema: Any) -> JsonSchema:
        return _either(super().int_schema(schema), _FROM_ENVIRONMENT)

    def float_schema(self, schema: Any) -> JsonSchema:
        return _either(super().float_schema(schema), _FROM_ENVIRONMENT)

    def bool_schema(self, schema: Any) -> JsonSchema:
        return _either(super().bool_schema(schema), _FROM_ENVIRONMENT)

    def literal_schema(self, schema: Any) -> JsonSchema:
        return _either({"enum": list(schema["expected"])}, _FROM_ENVIRONMENT)

    def function_before_schema(self, schema: Any) -> JsonSchema:
        """Add the shorthands that the validators of `config.pipeline` expand."""
        full = super().function_before_schema(schema)
        match schema["function"]["function"].__name__:
            case "_names":
                return _either(full, {"type": "string"})
            case "listed":
                return _either(full, _either(full)["anyOf"][0]["items"])
            case "_auto_is_on":
                return _either({"enum": ["auto", "off"]}, full)
            case "_shorthands":
                for name in _TRACKERS:
                    full["properties"][name] = _either(full["properties"][name], {"enum": ["none"]})
                return _either(
                    full,
                    {"enum": ["auto", "none", "off", False, *_TRACKERS]},
                    {"type": "string", "pattern": r"^(mlflow|wandb) *, *(mlflow|wandb)$"},
                    {"type": "array", "items": {"enum": list(_TRACKERS)}},
                    _FROM_ENVIRONMENT,
                )
        return full


if __name__ == "__main__":
    write_schemas(Path(sys.argv[1]))
