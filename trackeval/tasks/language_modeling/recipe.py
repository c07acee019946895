"""A language model's recipe: the windows that it sees."""

from trackeval.data.schema import DataSchema
from trackeval.errors import UsageError
from trackeval.predict.chat import ChatTemplate, Conversation
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.recipe import Recipe
from trackeval.predict.tokenizers import positions
from trackeval.recipes.causality import checked_for_causality
from trackeval.recipes.draft import first_draft
from trackeval.recipes.job_model import JobModel
from trackeval.tasks.language_modeling.documents import TextsSchema
from trackeval.tasks.language_modeling.options import LanguageOptions
from trackeval.tasks.language_modeling.predictor import LanguageModel

_USUAL_LENGTH = 1024


def resolve_recipe(model: JobModel, options: LanguageOptions, schema: DataSchema) -> Recipe:
    if getattr(getattr(model.module, "config", None), "is_encoder_decoder", False):
        raise UsageError(f"{model.name}: is an encoder-decoder. Set task=text-generation.")
    stated = options.preprocess.model_dump(exclude_none=True)
    stored = model.checkpoint.preprocess
    if "max_length" in stated or "stride" not in stored:  # Another task's recipe has no windows.
        stored = {}
    settings, limit = stored | stated, positions(model.module)
    length = int(settings.get("max_length") or min(limit, _USUAL_LENGTH))
    bos = stated.get("bos", _usual_bos(model, length, schema.takes))
    draft = first_draft(model).changed(preprocess={"max_length": length, "stride": 1, "bos": bos})
    longest = _longest(LanguageModel(model, draft), schema)
    has_prompts = isinstance(schema, TextsSchema) and schema.has_prompts
    if has_prompts and longest > length >= _USUAL_LENGTH and "max_length" not in stated:
        # A power of two, so that models with other tokenizers mostly get the same protocol.
        length, settings = min(limit, 1 << (longest - 1).bit_length()), stated
    stride = int(settings.get("stride") or length // 2)
    if length < 2 or not stride <= length <= limit:
        raise UsageError(
            f"data.preprocess needs stride ({stride}) ≤ max_length ({length}) ≤ the "
            f"model's {limit} positions, and max_length ≥ 2. Correct them."
        )
    is_cut = longest > length or schema.takes == "windows"
    if is_cut and "bos" not in stated and _expects_bos(model, length, schema):
        bos = "each"
    shown = f"{length} tokens every {stride}, {_worded(bos, is_cut=is_cut)}"
    setting = ResolvedSetting("windows", shown, "data.preprocess" if stated else "defaults")
    recipe = draft.changed(setting, preprocess={"max_length": length, "stride": stride, "bos": bos})
    if has_prompts and longest > length:
        recipe = recipe.remarking(
            f"The longest row has {longest:,} tokens, and a window has {length:,}, so some "
            "answers were scored after only the end of their prompts."
        )
    return checked_for_causality(model, recipe)


def _longest(draft: LanguageModel, schema: DataSchema) -> int:
    """Count the tokens of the longest row, if that may not fit into a window."""
    if not isinstance(schema, TextsSchema):
        return 0
    # A token stands for at least a byte, apart from a BOS token and a space put first.
    rows = (
        row
        for row in schema.rows
        if isinstance(row, Conversation) or len("".join(row).encode()) + 2 > draft.length
    )
    longest = 0
    for row in rows:
        longest = max(longest, len(draft.tokenized(row).tokens))
        if longest > draft.length and not schema.has_prompts:
            break  # That documents are cut is all there is to know of them.
    return longest


def _usual_bos(model: JobModel, length: int, samples: str) -> bool:
    """Whether to add a BOS token by default: to documents, and to windows as the tokenizer does."""
    return samples == "documents" or (samples == "windows" and _adds_bos(model, length))


def _expects_bos(model: JobModel, length: int, schema: DataSchema) -> bool:
    """Whether the model's inputs usually start with a BOS token, so that each window needs one."""
    if isinstance(schema, TextsSchema) and isinstance(first := schema.rows[0], Conversation):
        inner = model.tokenizer(length).inner
        return bool(inner.bos_token) and ChatTemplate(inner).render(first).startswith(
            inner.bos_token
        )
    return _adds_bos(model, length)


def _adds_bos(model: JobModel, length: int) -> bool:
    tokenizer = model.tokenizer(length)
    return bool(tokenizer.encode("a")["input_ids"][:1] == [tokenizer.inner.bos_token_id])


def _worded(bos: bool | str, *, is_cut: bool) -> str:
    if bos == "each":
        return "a BOS token first in each"
    if bos:
        return "a BOS token in a text's first only" if is_cut else "a BOS token first"
    return "no BOS token added"
