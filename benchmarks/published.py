"""The known answers that take too long for the tests, each at two batch sizes.

python -m benchmarks.published REFERENCE_DATA [NAME...] [--sizes 3 auto]
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

import pandas as pd

import trackeval

_SMALL = "data.preprocess={size: 480, max_size: 800}"
_GPT2, _DISTILGPT2 = "hf://openai-community/gpt2", "hf://distilbert/distilgpt2"
# The checkpoint, the data, overrides, the metric and its reference value.
CASES = {
    "detr": ("hf://facebook/detr-resnet-50", "coco/instances.json", [_SMALL], "map", 0.423160),
    "conll": ("hf://dslim/bert-base-NER", "conll2003/eng.testb", [], "f1", 0.912879),
    "stride-512": (_DISTILGPT2, "wikitext2/prefix.txt", [], "perplexity", 33.9273),
    "stride-1024": (
        _DISTILGPT2,
        "wikitext2/prefix.txt",
        ["data.preprocess.stride=1024"],
        "perplexity",
        38.6460,
    ),
    "lines": (_DISTILGPT2, "lines.jsonl", [], "perplexity", 75.3445),
    "gpt2": (_GPT2, "wikitext2/prefix.txt", [], "perplexity", 22.9494),
    "goemotions-a": ("head-a", "emotions.csv", [], "f1_micro", 0.233474),
    "goemotions-b": ("head-b", "emotions.csv", [], "f1_micro", 0.141188),
}


def prepare(tasks: Path, scratch: Path, with_heads: bool) -> None:
    lines = (tasks / "wikitext2/prefix.txt").read_text().splitlines(keepends=True)
    documents = (json.dumps({"text": line}) for line in lines if line.strip())
    (scratch / "lines.jsonl").write_text("\n".join(documents))
    table = pd.read_csv(
        tasks / "goemotions/test.tsv", sep="\t", names=["text", "labels", "id"], quoting=3
    )
    table.to_csv(scratch / "emotions.csv", index=False)
    for head in ("head-a", "head-b") if with_heads else ():
        _save_head(tasks / "goemotions", scratch / head)


def _save_head(folder: Path, out: Path) -> None:
    from safetensors.torch import load_file
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    base, names = (
        "sentence-transformers/all-MiniLM-L6-v2",
        (folder / "labels.txt").read_text().split(),
    )
    model = AutoModelForSequenceClassification.from_pretrained(
        base, id2label=dict(enumerate(names)), problem_type="multi_label_classification"
    )
    model.load_state_dict(load_file(folder / f"{out.name}.safetensors"), strict=False)
    model.save_pretrained(out)
    AutoTokenizer.from_pretrained(base).save_pretrained(out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", default=list(CASES))
    parser.add_argument("--sizes", nargs="+", default=["3", "auto"])
    options, scratch, wrong = parser.parse_args(), Path(tempfile.mkdtemp()), 0
    prepare(tasks := options.data / "tasks", scratch, "goemotions" in str(options.names))
    for name in options.names:
        checkpoint, data, overrides, metric, expected = CASES[name]
        for size in options.sizes:
            run = trackeval.run(
                None,
                [*overrides, f"evaluate.batch_size={size}", "track=none"],
                checkpoint=checkpoint if "://" in checkpoint else scratch / checkpoint,
                data=(tasks if "/" in data else scratch) / data,
                out=scratch / f"{name}-{size}",
            )
            value = run.metrics[metric]
            wrong += abs(value - expected) > 1e-5 * expected
            print(
                f"{name}, batches of {size}: {metric} {value:.6f}, reference {expected}", flush=True
            )
    shutil.rmtree(scratch)
    sys.exit(wrong)


if __name__ == "__main__":
    main()
