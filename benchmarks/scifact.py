"""all-MiniLM-L6-v2 on the whole of SciFact, against the scores that MTEB publishes.

python benchmarks/scifact.py SCIFACT_FOLDER
"""

import sys
import tempfile
from pathlib import Path

import trackeval

PUBLISHED = {
    "ndcg_at_10": 0.64508,
    "recall_at_10": 0.78333,
    "recall_at_100": 0.92500,
    "mrr_at_10": 0.60472,
    "map_at_10": 0.59593,
}
TOLERANCE = 0.0005


def main() -> None:
    pipeline = Path(__file__).parents[1] / "pipelines/beir.yaml"
    with tempfile.TemporaryDirectory() as folder:
        metrics = trackeval.run(pipeline, ["track=none"], data=sys.argv[1], out=folder).metrics
    for name, published in PUBLISHED.items():
        print(f"{name}: {metrics[name]:.5f}, published {published:.5f}")
    sys.exit(any(abs(metrics[name] - value) > TOLERANCE for name, value in PUBLISHED.items()))


if __name__ == "__main__":
    main()
