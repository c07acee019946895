"""A digest of the files beside a model's weights that decide its answers."""

import re
from collections.abc import Mapping
from pathlib import Path

from trackeval.predict.digests import json_digest
from trackeval.predict.text_files import read_json_value

_DESCRIPTION = re.compile(r".*\.(json|txt|model|jinja)")
_IRRELEVANT = re.compile(r"(.*/)?(.*\.index\.json|.*_results?\.\w+|generation_config\.json)")
_SETTINGS = ("config.json", "adapter_config.json", "config_sentence_transformers.json")
_VOLATILE = {
    *("transformers_version", "peft_version", "__version__", "use_cache", "inference_mode"),
    *("_name_or_path", "base_model_name_or_path", "dtype", "torch_dtype"),
}


def describing_files(files: Mapping[str, str], format_name: str | None) -> dict[str, str]:
    """Pick out the hashes of a checkpoint's configuration and tokenizer files."""
    if format_name in ("timm", "ModelScope"):  # All that their files say is in the recipe.
        return {}
    return {
        name: sha
        for name, sha in files.items()
        if _DESCRIPTION.fullmatch(name) and not _IRRELEVANT.fullmatch(name)
    }


def configuration_digest(root: Path, files: Mapping[str, str], format_name: str) -> str | None:
    """Hash a model's configuration, ignoring where and by which release it was saved."""
    contents: dict[str, object] = dict(describing_files(files, format_name))
    for name in contents:
        if Path(name).name in _SETTINGS and isinstance(read := read_json_value(root / name), dict):
            if isinstance(read.get("target_modules"), list):  # peft writes a set.
                read["target_modules"].sort()
            contents[name] = {key: value for key, value in read.items() if key not in _VOLATILE}
    return json_digest(contents) if contents else None
