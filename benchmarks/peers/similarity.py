"""Spearman's correlation with sentence-transformers: python similarity.py MODEL CSV"""

import sys

import pandas as pd
from scipy.stats import spearmanr
from sentence_transformers import SentenceTransformer

model, table = SentenceTransformer(sys.argv[1]), pd.read_csv(sys.argv[2])
first, second = (model.encode(table[name].tolist()) for name in ("sentence1", "sentence2"))
print(spearmanr(model.similarity_pairwise(first, second), table["score"]).statistic)
