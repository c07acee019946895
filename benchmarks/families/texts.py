"""transformers' text models. The library gets one text at a time, and trackeval a padded batch."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch.nn.functional import cross_entropy

from benchmarks.families.tiny import (
    Check,
    DiffersError,
    at_least,
    build,
    families_of,
    same_losses,
    score,
)

_WORDS = ["<s>", "<pad>", "</s>", "<unk>", *"abcdefghijklmn", *(f"##{c}" for c in "abcdefghijklmn")]
_TEXTS = ["a bc d efg h i jk l m n", "n ml k", "c a fe b d ji h"]
_TAGS = ["O", "B-x", "B-y", "B-z"]
_TOKENS = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2, "pad_index": 1}


def _tokenizer(template: str) -> Any:
    inner = Tokenizer(models.WordPiece({w: n for n, w in enumerate(_WORDS)}, unk_token="<unk>"))
    inner.pre_tokenizer = pre_tokenizers.Whitespace()
    inner.post_processor = processors.TemplateProcessing(template, None, [("<s>", 0), ("</s>", 2)])
    names = dict(zip(("bos_token", "pad_token", "eos_token", "unk_token"), _WORDS, strict=False))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, **names)


def _built(head: str, family: str, template: str, **settings: Any) -> tuple[Any, Any]:
    tokenizer = _tokenizer(template)
    sizes = dict.fromkeys(("vocab_size", "vocab_size_per_layer_input"), len(_WORDS))

    def run(model: Any) -> None:
        for text in _TEXTS:
            model(**tokenizer(text, return_tensors="pt"))

    model = build(f"AutoModelFor{head}", family, run, **sizes, **_TOKENS, **settings)
    tokenizer.save_pretrained("model")
    # For a few families, transformers makes a tokenizer of the family's own from the vocabulary.
    (tokenizer := transformers.AutoTokenizer.from_pretrained("model")).save_pretrained("model")
    return model.requires_grad_(False), tokenizer


def _write(rows: list[dict[str, Any]]) -> str:
    lines = (json.dumps({"id": str(n), **row}) for n, row in enumerate(rows))
    Path("val.jsonl").write_text("\n".join(lines))
    return "val.jsonl"


def classifier(family: str) -> Iterator[Check]:
    names = dict(enumerate("xyz"))
    model, tokenizer = _built("SequenceClassification", family, "<s> $A </s>", id2label=names)
    logits = (model(**tokenizer(text, return_tensors="pt")).logits for text in _TEXTS)
    losses = [float(cross_entropy(each, torch.tensor([0]))) for each in logits]
    data = _write([{"text": text, "label": "x"} for text in _TEXTS])
    yield "default", same_losses(losses, partial(score, "text-classification", data))


RERANKERS = """albert bert camembert deberta-v2 distilbert electra gemma2 gte llama modernbert mpnet
qwen2 qwen3 roberta xlm-roberta xlnet"""


def reranker(family: str) -> Iterator[Check]:
    """The library is sentence-transformers, which gets one pair at a time."""
    from sentence_transformers import CrossEncoder

    _built("SequenceClassification", family, "<s> $A </s>", id2label={0: "x"})
    library = CrossEncoder("model", device="cpu")
    expected = [float(library.predict([(_TEXTS[1], text)])[0]) for text in _TEXTS]
    if not (spread := max(expected) - min(expected)) > 1e-3:
        raise ValueError(f"the tiny model's scores hardly depend on its input: {expected}")
    data = _write([{"query": _TEXTS[1], "positive": _TEXTS[:1], "negative": _TEXTS[1:]}])

    def check() -> None:
        (record,) = score("reranking", data).records().to_pylist()
        found = [
            each for _, each in sorted(zip(record["documents"], record["scores"], strict=True))
        ]
        if any(abs(a - b) > spread / 100 for a, b in zip(found, expected, strict=True)):
            raise DiffersError(f"scores {found}, not {expected}")

    yield "default", check


def tagger(family: str) -> Iterator[Check]:
    """The true tags are the library's own answers."""
    names = dict(enumerate(_TAGS))
    model, tokenizer = _built("TokenClassification", family, "<s> $A </s>", id2label=names)
    rows, first = [], tokenizer(_TEXTS[0], return_tensors="pt")
    if (bias := getattr(getattr(model, "classifier", None), "bias", None)) is not None:
        bias -= model(**first).logits[0].mean(0)  # So that no tag always wins.
        model.save_pretrained("model")
    for words in map(str.split, _TEXTS):
        tokens = tokenizer(words, is_split_into_words=True, return_tensors="pt")
        best, owners = model(**tokens).logits[0].argmax(1), tokens.word_ids()
        tags = [_TAGS[best[owners.index(n)]] for n in range(len(words))]
        rows.append({"tokens": words, "tags": tags})
    if len({tag for row in rows for tag in row["tags"]}) < 2:
        raise ValueError("the tiny model gives every word one tag")
    run = partial(score, "token-classification", _write(rows))
    yield "default", at_least(1, "token_accuracy", run)


def language_model(family: str, *overrides: str) -> Iterator[Check]:
    """The library runs as in training, with no cache."""
    settings = {"is_decoder": True, "causal": True, "use_cache": False, "unpadded_vocab_size": 32}
    model, tokenizer = _built("CausalLM", family, "<s> $A", **settings)
    losses = []
    for text in _TEXTS:
        tokens = tokenizer(text, return_tensors="pt")
        losses.append(float(cross_entropy(model(**tokens).logits[0, :-1], tokens.input_ids[0, 1:])))
    data = _write([{"text": text} for text in _TEXTS])
    yield "default", same_losses(losses, partial(score, "language-modeling", data, *overrides))


def split_language_model(family: str) -> Iterator[Check]:
    return language_model(family, "evaluate.parallel={processes: 2, tensor: 2}")


def planned_families() -> list[str]:
    """The causal models that transformers has a tensor-parallel plan for."""
    configurations = transformers.CONFIG_MAPPING
    return [each for each in families_of("CAUSAL_LM") if configurations[each].base_model_tp_plan]
