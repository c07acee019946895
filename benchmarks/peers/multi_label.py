"""Micro F1 with transformers and scikit-learn, in sorted batches: multi_label.py MODEL CSV"""

import sys

import pandas as pd
import torch
from sklearn.metrics import f1_score
from transformers import AutoModelForSequenceClassification, AutoTokenizer

BATCH = 32

model = AutoModelForSequenceClassification.from_pretrained(sys.argv[1]).eval()
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
table = pd.read_csv(sys.argv[2], dtype=str).sort_values("text", key=lambda texts: texts.str.len())
found = []
with torch.inference_mode():
    for start in range(0, len(table), BATCH):
        texts = table["text"].iloc[start : start + BATCH].tolist()
        batch = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        found += (model(**batch).logits > 0).tolist()
truth = [[str(n) in cell.split(",") for n in range(len(found[0]))] for cell in table["labels"]]
print(f1_score(truth, found, average="micro"))
