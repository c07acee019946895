"""The architectures `megatron:vit` and `megatron:biencoder`."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from torch import nn

from ...documents import ResolvedSetting
from ...errors import UsageError, suggestion
from ...towers import DualEncoder, Tower
from ..preprocessing import IMAGENET
from .models import Biencoder, BiencoderConfig, MegatronVit, VitConfig
from .wordpiece import WordPiece


def build(name: str, args: Mapping[str, Any]) -> tuple[nn.Module, dict[str, Any]]:
    """Return the untrained model and its usual preprocessing."""
    try:
        if name == "vit":
            return MegatronVit(VitConfig.model_validate(args)), dict(IMAGENET)
        if name == "biencoder":
            return Biencoder(BiencoderConfig.model_validate(args)), {}
    except ValidationError as error:
        problem = error.errors()[0]
        raise UsageError(
            f"megatron:{name}, argument {problem['loc'][0]}: {problem['msg']}. Check load.args."
        ) from None
    raise UsageError(
        f"load.architecture: megatron:{name}. {suggestion(name, ['vit', 'biencoder'])}"
    )


def as_dual_encoder(model: Biencoder, folder: Path) -> tuple[DualEncoder, ResolvedSetting]:
    parts: list[Any] = list(model.values())
    towers = (
        Tower(
            folder,
            part.language_model,
            # What follows the pooling runs in fp32.
            nn.Sequential(*([part.projection_enc] if model.config.projection_dim else [])).float(),
            tokenizer=partial(WordPiece, folder, part.language_model, questions=questions),
        )
        for part, questions in ((parts[0], True), (parts[-1], False))
    )
    words = "WordPiece, " + ("lower case" if model.config.lower_case else "cased")
    if model.config.drop_question_mark:
        words += ", a question's last ? dropped"
    return DualEncoder(*towers), ResolvedSetting(
        "tokens", words, "vocab.txt, as in Megatron's ORQA task"
    )
