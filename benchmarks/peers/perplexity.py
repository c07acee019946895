"""Strided perplexity with transformers, four windows at a time: python perplexity.py MODEL TEXT"""

import math
import sys
from pathlib import Path

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, AutoTokenizer

LENGTH, STRIDE, BATCH = 1024, 512, 4

model = AutoModelForCausalLM.from_pretrained(sys.argv[1]).eval()
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
tokens = torch.tensor(tokenizer(Path(sys.argv[2]).read_text())["input_ids"])
starts = range(0, len(tokens) - (LENGTH - STRIDE), STRIDE)
total = count = 0
with torch.inference_mode():
    for first in range(0, len(starts), BATCH):
        own = starts[first : first + BATCH]
        labels = pad_sequence([tokens[start : start + LENGTH] for start in own], True, -100)
        inputs = labels.clamp(min=0)
        for row, start in enumerate(own):
            labels[row, : LENGTH - STRIDE if start else 1] = -100
        scored = int((labels >= 0).sum())
        total += model(inputs, labels=labels, use_cache=False).loss.item() * scored
        count += scored
print(math.exp(total / count))
