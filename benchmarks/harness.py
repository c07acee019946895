"""Multiple choice and generation beside lm-evaluation-harness: time, memory and every answer.

python -m benchmarks.harness REFERENCE_DATA [CASE...] --python ENV/bin/python [--samples N]

`ENV` has `lm_eval`, and the same torch and transformers. Whole processes are timed in fp32 on the
CPU, with no tracker and no network. The case `piqa` needs no harness: it checks all of PIQA against
the reference likelihoods.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from huggingface_hub import snapshot_download

import trackeval
from benchmarks.timing import ours, race

Row = dict[str, Any]
GPT2, SMOL = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
NEW_TOKENS = 64
CHOICE_TASK = {
    "output_type": "multiple_choice",
    "doc_to_text": "question",
    "doc_to_choice": "choices",
    "doc_to_target": "answer",
    "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
}
GENERATION_TASK = {
    "output_type": "generate_until",
    "doc_to_text": "{{messages[0].content}}",
    "doc_to_target": "{{messages[1].content}}",
    "generation_kwargs": {"until": [], "do_sample": False, "max_gen_toks": NEW_TOKENS},
    # Its BLEU and chrF would add a bootstrap of minutes, which is no part of generating.
    "metric_list": [{"metric": "exact_match"}],
}


def choice(options: argparse.Namespace, scratch: Path, *, chat: bool = False) -> None:
    lines = (options.data / "piqa/questions.jsonl").read_text().splitlines()
    rows = list(map(json.loads, lines[: options.samples]))
    keys = ["task=multiple-choice", f"data.preprocess.chat={chat}"]
    pairs = compete(options, scratch, SMOL if chat else GPT2, rows, CHOICE_TASK, keys, chat=chat)
    same, gap = 0, 0.0
    for own, other in pairs:
        scores = np.array([float(each[0]) for each in other["filtered_resps"]])
        gap = max(gap, abs(scores - own["scores"]).max())
        is_right_norm = own["prediction_norm"] == own["label"]
        same += own["prediction"] == scores.argmax() and is_right_norm == other["acc_norm"]
    print(f"  {same} of {len(rows)} answers are the same; log-likelihoods differ by {gap:.1e}")


def generation(options: argparse.Namespace, scratch: Path) -> None:
    english, german = (
        (options.data / "wmt22" / name).read_text().splitlines()[: options.samples]
        for name in ("source.en-de.en", "ref.A.de")
    )
    rows = [
        {
            "id": str(number),
            "messages": [
                {"role": "user", "content": f"Translate into German: {source}"},
                {"role": "assistant", "content": reference},
            ],
        }
        for number, (source, reference) in enumerate(zip(english, german, strict=True))
    ]
    keys = ["task=text-generation", f"data.max_new_tokens={NEW_TOKENS}"]
    pairs = compete(options, scratch, SMOL, rows, GENERATION_TASK, keys, chat=True)
    same = sum(own["prediction"].strip() == other["resps"][0][0].strip() for own, other in pairs)
    print(f"  {same} of {len(rows)} texts are the same")


def compete(
    options: argparse.Namespace,
    scratch: Path,
    model: str,
    rows: list[Row],
    task: Row,
    keys: list[str],
    *,
    chat: bool,
) -> list[tuple[Row, Row]]:
    """Race the harness at each batch size, and pair our records with its fastest run's samples."""
    folder, data = downloaded(model), scratch / "rows.jsonl"
    data.write_text("".join(json.dumps(row) + "\n" for row in rows))
    source = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(data)}}}
    (tasks := scratch / "tasks").mkdir()
    (tasks / "own.yaml").write_text(
        json.dumps({"task": "own", "test_split": "test"} | source | task)
    )
    theirs = [
        *("env", "HF_HUB_OFFLINE=1", f"HF_DATASETS_CACHE={scratch}/datasets", options.python),
        *("-m", "lm_eval", "--model", "hf", "--model_args", f"pretrained={folder},dtype=float32"),
        *("--device", "cpu", "--tasks", tasks / "own.yaml", "--log_samples"),
        *("--output_path", "out", *["--apply_chat_template"] * chat),
    ]
    keys = [*keys, "track=none", "evaluate.device=cpu", "evaluate.precision=fp32"]
    contenders = {
        "trackeval": [ours("run", *keys, "--checkpoint", folder, "--data", data, "--out", "out")],
        **{f"harness at {n}": [[*theirs, "--batch_size", n]] for n in options.batch_sizes},
    }
    timings = race(contenders, options.rounds, scratch)
    own = timings.pop("trackeval")
    name, best = min(timings.items(), key=lambda each: each[1].time)
    print(f"  {best.time / own.time:.2f} times as fast as the {name}")
    print(f"  memory {own.largest / best.largest:.2f} of its {best.largest / 1e6:,.0f} MB")
    records = {
        row["id"]: row for row in trackeval.open_run(own.folder / "out").records().to_pylist()
    }
    lines = next(best.folder.rglob("samples_*.jsonl")).read_text().split("\n")
    return [(records[each["doc"]["id"]], each) for each in map(json.loads, filter(None, lines))]


def piqa(options: argparse.Namespace, scratch: Path) -> None:
    expected = pd.read_csv(options.data / "piqa/gpt2.csv", index_col="id")
    for size in options.batch_sizes:
        keys = ["task=multiple-choice", "track=none", f"evaluate.batch_size={size}"]
        keys += [f"data.limit={options.samples}"] if options.samples else []
        data, out = options.data / "piqa/questions.jsonl", scratch / str(size)
        run = trackeval.run(None, keys, checkpoint=downloaded(GPT2), data=data, out=out)
        records = run.records().to_pydict()
        gap = abs(expected.loc[[*map(int, records["id"])]].to_numpy() - records["scores"]).max()
        right = [round(value * run.samples) for value in run.metrics.values() if value is not None]
        print(f"  batches of {size}: {right} of {run.samples}; log-likelihoods differ by {gap:.1e}")


def downloaded(model: str) -> str:
    patterns = ["*.json", "*.txt", "model.safetensors"]
    return snapshot_download(model, allow_patterns=patterns, ignore_patterns="onnx/*")


CASES = {
    "choice": choice,
    "chat-choice": lambda options, scratch: choice(options, scratch, chat=True),
    "generation": generation,
    "piqa": piqa,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda text: Path(text, "more-tasks").absolute())
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--python", type=os.path.abspath, default=sys.executable)
    parser.add_argument("--samples", type=int)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1, 8, 32, 64])
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    for case in options.cases:
        print(case, flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            CASES[case](options, Path(scratch))


if __name__ == "__main__":
    main()
