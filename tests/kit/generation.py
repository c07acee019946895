"""Tiny models that generate, and transformers' own answers for one prompt at a time."""

import json
from pathlib import Path

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import trackeval
from tests.kit import transformers as tiny

WORDS = ["<s>", "</s>", "<pad>", "system:", "user:", "assistant:", *(f"w{n}" for n in range(14))]
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }} </s> {% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def save(folder="model", kind="LlamaForCausalLM", seed=0, template=TEMPLATE, **config):
    tokens = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 2, "tie_word_embeddings": False}
    sizes = {"vocab_size": len(WORDS), "num_key_value_heads": 2, "num_hidden_layers": 2}
    model = tiny.save(folder, kind, seed, **sizes | tokens | config)
    inner = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "w0"))
    inner.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    inner.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    special = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, chat_template=template, **special
    ).save_pretrained(folder)
    return model


def prompts(count=12, start=""):
    random = np.random.default_rng(0)
    lengths = random.integers(1, 9, count)
    return [start + " ".join(f"w{n}" for n in random.integers(14, size=each)) for each in lengths]


def own_answer(model, text, most=12, **settings):
    """The text after `<s>`, as the model's own `generate` answers it."""
    tokens = torch.tensor([[0, *map(WORDS.index, text.split())]])
    start = 1 if model.config.is_encoder_decoder else tokens.shape[1]
    found = model.generate(
        input_ids=tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=most, **settings
    )
    return " ".join(WORDS[n] for n in found[0, start:].tolist() if n > 2)


def write(rows, name="val.jsonl"):
    rows = [{"prompt": row, "completion": "w1"} if isinstance(row, str) else row for row in rows]
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def evaluate(rows, *overrides, checkpoint="model", **options):
    settings = ["track=none", "task=text-generation", "data.max_new_tokens=12"]
    settings += ["summarize.metrics=[exact_match,truncated]", *overrides]  # BLEU takes longer.
    data = rows if isinstance(rows, str) else write(rows)
    return trackeval.run(None, settings, checkpoint=checkpoint, data=data, **options)


def column(run, name="prediction"):
    """In the order of the file, whose rows have their numbers as ids."""
    return [row[name] for row in sorted(run.records().to_pylist(), key=lambda r: int(r["id"]))]


def chat(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]
