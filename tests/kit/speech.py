"""A tiny CTC model that turns noise into words, and clips of noise for it."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
import torch
import transformers

RATE = 16_000
TOKENS = ["<pad>", "<unk>", "<s>", "</s>", "|", "a", "b", "c"]


def save_ctc(folder, seed=0):
    """Its group norm is over the whole clip, so padding changes its answers, as wav2vec2-base's."""
    torch.manual_seed(seed)
    config = transformers.Wav2Vec2Config(
        vocab_size=len(TOKENS),
        hidden_size=16,
        intermediate_size=16,
        num_attention_heads=2,
        num_hidden_layers=1,
        conv_dim=[8, 8],
        conv_kernel=[40, 20],
        conv_stride=[20, 16],
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
        initializer_range=0.5,
    )
    model = transformers.Wav2Vec2ForCTC(config).eval()
    with torch.no_grad():
        model.lm_head.bias -= model(torch.randn(1, RATE)).logits[0].mean(0)
        model.lm_head.bias[1:4] = -100
    model.save_pretrained(folder)
    (vocabulary := Path(folder, "vocab.json")).write_text(
        json.dumps({token: n for n, token in enumerate(TOKENS)})
    )
    transformers.Wav2Vec2CTCTokenizer(str(vocabulary)).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return model


def noise(seconds, seed=0, rate=RATE):
    """Its values survive being stored in 16 bits."""
    values = np.random.default_rng(seed).integers(-8000, 8000, round(seconds * rate))
    return (values / 32768).astype(np.float32)


def write_clips(folder, rows):
    """Save a clip for each row, with a text unless the row has one, and their metadata.csv."""
    Path(folder).mkdir()
    random, table = np.random.default_rng(0), []
    for number, row in enumerate(rows):
        soundfile.write(Path(folder, f"{number}.wav"), noise(0.3 + number / 50, number), RATE)
        text = " ".join(random.choice(["a", "b", "c", "ab", "ca"], 4))
        table.append({"file_name": f"{number}.wav", "text": text} | row)
    pd.DataFrame(table).to_csv(Path(folder, "metadata.csv"), index=False)
    return pd.DataFrame(table)
