"""The private parts of registries and promotion, to act between two steps of a command."""

from trackeval.promotion import attempt
from trackeval.promotion.carried_code import package_for
from trackeval.promotion.vacancy import is_slip
from trackeval.registry import moves
from trackeval.registry.entries import Grounds
from trackeval.registry.history import read_history
from trackeval.registry.mlflow_registry import MlflowRegistry
from trackeval.registry.stores import MlflowUris, open_registry
from trackeval.registry.wandb_registry import WandbRegistry
from trackeval.tracking import mlflow_store
from trackeval.tracking.wandb_session import require_login

__all__ = [
    "Grounds",
    "MlflowRegistry",
    "MlflowUris",
    "WandbRegistry",
    "attempt",
    "is_slip",
    "mlflow_store",
    "moves",
    "open_registry",
    "package_for",
    "read_history",
    "require_login",
]
