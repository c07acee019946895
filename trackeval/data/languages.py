"""`data.language`, which may be a language's code or its English name."""

from typing import Annotated

from pydantic import AfterValidator

from trackeval.config.pipeline import NonEmpty


def language_code(language: str) -> str:
    """Turn `English` or `EN` into `en`. A code with a region, such as `pt-BR`, stays as it is."""
    if len(language) <= 3:
        return language.lower()
    if not language.replace(" ", "").isalpha():
        return language
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    return str(TO_LANGUAGE_CODE.get(language.lower(), language))


Language = Annotated[NonEmpty, AfterValidator(language_code)]
