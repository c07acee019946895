"""nDCG@10 with sentence-transformers and pytrec_eval: python reranking.py MODEL JSONL"""

import json
import sys
from pathlib import Path

import pytrec_eval
from sentence_transformers import CrossEncoder

rows = [json.loads(line) for line in Path(sys.argv[2]).read_text().splitlines()]
pairs = [(row["query"], text) for row in rows for text in row["positive"] + row["negative"]]
scores = iter(CrossEncoder(sys.argv[1]).predict(pairs).tolist())
qrels, run = {}, {}
for number, row in enumerate(rows):
    qrels[str(number)] = {str(n): 1 for n in range(len(row["positive"]))}
    run[str(number)] = {str(n): next(scores) for n in range(len(row["positive"] + row["negative"]))}
each = pytrec_eval.RelevanceEvaluator(qrels, {"ndcg_cut.10"}).evaluate(run).values()
print(sum(query["ndcg_cut_10"] for query in each) / len(rows))
