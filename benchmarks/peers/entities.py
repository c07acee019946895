"""Entity F1 with transformers and seqeval, in sorted batches: python entities.py MODEL JSONL"""

import json
import sys
from pathlib import Path

import torch
from seqeval.metrics import f1_score
from transformers import AutoModelForTokenClassification, AutoTokenizer

BATCH = 32

model = AutoModelForTokenClassification.from_pretrained(sys.argv[1]).eval()
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
rows = list(map(json.loads, Path(sys.argv[2]).read_text().splitlines()))
rows.sort(key=lambda row: len(tokenizer(row["tokens"], is_split_into_words=True)["input_ids"]))
predicted = []
with torch.inference_mode():
    for start in range(0, len(rows), BATCH):
        words = [row["tokens"] for row in rows[start : start + BATCH]]
        batch = tokenizer(words, is_split_into_words=True, padding=True, return_tensors="pt")
        for row, best in enumerate(model(**batch).logits.argmax(2).tolist()):
            firsts = map(batch.word_ids(row).index, range(len(words[row])))
            predicted.append([model.config.id2label[best[place]] for place in firsts])
print(f1_score([row["tags"] for row in rows], predicted))
