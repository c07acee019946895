"""The names of the parts of a Hugging Face folder. Nothing here needs torch."""

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_FILES = ("adapter_model.safetensors", "adapter_model.bin")
TOWER_FOLDERS = (
    ("query_encoder", "passage_encoder"),
    ("question_encoder", "ctx_encoder"),
    ("query_model", "passage_model"),
)
ADAPTER_GROUP = "peft_adapter"
"""The prefix of an adapter's weights among those of its base model."""
