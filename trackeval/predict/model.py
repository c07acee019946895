"""All that a predictor needs of a model that has been loaded."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import nn

from .errors import UsageError, blamed_on
from .quiet import quiet_transformers
from .runtime import Runtime
from .tokenizers import Tokenizer, live_tokenizer
from .towers import Tower

FORMER_PROCESSOR_KEYS = {
    "reduce_labels": "do_reduce_labels",
    "size_divisibility": "size_divisor",
    "do_flip_channels": "do_flip_channel_order",
}
"""Keys that earlier releases of transformers wrote and today's ignores, with their new names."""


@dataclass
class Model:
    """A module on its device, with the tokenizer or image processor that was saved beside it."""

    module: nn.Module
    path: Path | None
    """The checkpoint's folder or file. A model that was passed in memory has none."""
    runtime: Runtime
    user_task: Any = field(default=None, kw_only=True)
    """The object of a custom task whose `predict` is served."""
    _tokenizers: dict[tuple[Tower | None, int | None], Tokenizer] = field(
        default_factory=dict, init=False
    )

    @property
    def name(self) -> str:
        return str(self.path or "the live model")

    def tokenizer(self, max_length: int | None, tower: Tower | None = None) -> Tokenizer:
        """Return the model's tokenizer, or that of one of its towers. Each is read only once."""
        # Two towers may share one transformer and still tokenize differently.
        if (tower, max_length) not in self._tokenizers:
            found = self._read_tokenizer(max_length, tower).cached_in(self.runtime.disk)
            self._tokenizers |= {(tower, max_length): found, (tower, found.max_length): found}
        return self._tokenizers[tower, max_length]

    def image_processor(self) -> Any:
        """Return a copy of the checkpoint's transformers processor, for the caller to configure."""
        return copy.deepcopy(self._image_processor)

    def asked_for(self, method: Callable[..., Any]) -> dict[str, Any]:
        """Return the `tokenizer` or the `processor`, if a user's method requires it."""
        parameters, found = inspect.signature(method).parameters.values(), {}
        names = {each.name for each in parameters if each.default is each.empty}
        if "tokenizer" in names:
            found["tokenizer"] = self.tokenizer(None).inner
        if "processor" in names:
            found["processor"] = self._processor
        return found

    def _read_tokenizer(self, max_length: int | None, tower: Tower | None) -> Tokenizer:
        if tower and tower.tokenizer:
            return tower.tokenizer(max_length)
        if tower:
            return Tokenizer.of(tower.folder, tower.transformer, max_length)
        if self.path is None:
            return Tokenizer(live_tokenizer(self.module), self.module, max_length)
        return Tokenizer.of(self.path, self.module, max_length)

    @cached_property
    def _image_processor(self) -> Any:
        found = self._read("AutoImageProcessor")
        stored, _ = found.get_image_processor_dict(self.path)
        for former, name in FORMER_PROCESSOR_KEYS.items():
            if former in stored and name not in stored:
                setattr(found, name, stored[former])
        return found

    @cached_property
    def feature_extractor(self) -> Any:
        """The audio feature extractor: the checkpoint's, or for a live model its own attribute."""
        if self.path is not None:
            return self._read("AutoFeatureExtractor")
        origin = getattr(self.module.config, "name_or_path", "")
        remedy = "Set `model.feature_extractor`."
        with quiet_transformers() as library, blamed_on("Finding the feature extractor", remedy):
            own = getattr(self.module, "feature_extractor", None)
            return own or library.AutoFeatureExtractor.from_pretrained(
                origin, trust_remote_code=False, local_files_only=True
            )

    @cached_property
    def _processor(self) -> Any:
        return self._read("AutoProcessor")

    def _read(self, auto_class: str) -> Any:
        if self.path is None or not self.path.is_dir():
            raise UsageError(f"{self.name}: has no processor. Name a transformers folder.")
        with quiet_transformers() as library, blamed_on(f"Reading the processor in {self.path}"):
            return getattr(library, auto_class).from_pretrained(self.path, trust_remote_code=False)
