"""Tiny transformers checkpoints with a real tokenizer."""

import torch
import transformers

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ":", *(f"w{n}" for n in range(60)), "q", "d"]
SIZES = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
}


def tokenizer(words=WORDS):
    return transformers.BertTokenizer(vocab={word: n for n, word in enumerate(words)})


def save(folder, kind="BertModel", seed=0, **config):
    torch.manual_seed(seed)
    kind = getattr(transformers, kind)
    settings = {"vocab_size": len(WORDS), "max_position_embeddings": 300, "initializer_range": 0.5}
    model = kind(kind.config_class(**(SIZES | settings | config))).eval()
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return model


def sentence(random, longest=12):
    return " ".join(f"w{n}" for n in random.integers(60, size=random.integers(1, longest)))
