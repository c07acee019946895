"""What sentence-transformers stores with a CrossEncoder, in any of its releases."""

from collections.abc import Mapping
from typing import Any

from trackeval.errors import TrackevalError
from trackeval.loading.checkpoint import Checkpoint
from trackeval.predict.building import sentence_transformers
from trackeval.predict.text_files import read_json

_SETTINGS = "config_sentence_transformers.json"


def describe(checkpoint: Checkpoint, config: Mapping[str, Any]) -> None:
    """Add a CrossEncoder's activation and length. `config` is the content of its config.json."""
    folder = checkpoint.path
    own = read_json(folder / _SETTINGS) if (folder / _SETTINGS).is_file() else {}
    earlier = config.get("sentence_transformers") or {}
    earliest = config.get("sbert_ce_default_activation_function")
    is_classifier = "ForSequenceClassification" in str(config.get("architectures"))
    if not (own.get("model_type") == "CrossEncoder" or (is_classifier and (earlier or earliest))):
        return
    named = own.get("activation_fn") or earlier.get("activation_fn") or earliest
    checkpoint.activation = str(named or "torch.nn.Sigmoid")
    text = sentence_transformers.cross_encoder_text_settings(folder)
    unsupported = [f"the module {kind}" for kind, _ in sentence_transformers.later_modules(folder)]
    if (own.get("prompts") or {}).get(own.get("default_prompt_name")):
        unsupported.append("a default_prompt_name")
    if text["lower_case"]:
        unsupported.append("do_lower_case")
    if unsupported:
        raise TrackevalError(
            f"{folder}: this CrossEncoder has {unsupported[0]}, which is not supported. Call its "
            "`predict` in a function of yours, and name that in load.predictor."
        )
    if text["max_length"]:
        checkpoint.preprocess["max_length"] = text["max_length"]
