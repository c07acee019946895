"""The private functions that find and hide secrets, for properties of any text."""

from trackeval.utils.credentials import mask
from trackeval.utils.secret_scan import secrets_in_file
from trackeval.utils.secrets import redact, redact_tree, redacted_error, without_credentials

__all__ = [
    "mask",
    "redact",
    "redact_tree",
    "redacted_error",
    "secrets_in_file",
    "without_credentials",
]
