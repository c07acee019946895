"""What the process of `warm.py` imports once, so that no uploader or load check has to."""

import gc
import importlib

from PIL import Image

MODULES = [
    *(
        f"trackeval.tracking.{name}"
        for name in ("uploader", "mlflow_database", "mlflow_tracker", "wandb_tracker")
    ),
    *(f"mlflow.store.{name}.sqlalchemy_store" for name in ("tracking", "model_registry")),
    *("trackeval.promotion.stored_model", "trackeval.tasks.example", "mlflow.pyfunc"),
    *("timm", "transformers.modeling_utils", "transformers.models.auto.modeling_auto"),
    *("transformers.models.auto.tokenization_auto", "transformers.models.bert.modeling_bert"),
]

gc.disable()
for name in MODULES:
    importlib.import_module(name)
Image.init()
gc.freeze()  # Or each fork's first collection would search, and so copy, all of that.
gc.enable()
