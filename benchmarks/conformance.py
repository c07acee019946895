"""Whether trackeval runs each family of models as the family's own library does.

    python -m benchmarks.conformance [TASK …] [--only FAMILY …] [--again OUTCOME …] [--table]

A tiny model of each family is saved by its library and scored through `trackeval.run`. Each outcome
is appended to `--results`, and a family that is already there is not run again. Set
`HF_HUB_OFFLINE=1`, since a few default configurations look for something on the Hub.
"""

import argparse
import contextlib
import gc
import json
import signal
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
import transformers

from benchmarks.families import geometry, images, speech, texts
from benchmarks.families.tiny import Check, families_of
from trackeval import TrackevalError

OUTCOMES = ("agrees", "refused", "differs", "not built")
_CPU_SECONDS = 10

Builder = Callable[[str], Iterator[Check]]
"""Saves a family's model in the current folder, and yields a check for each of its settings."""

TASKS: dict[str, tuple[Callable[[], list[str]], Builder]] = {
    "object-detection": (partial(families_of, "OBJECT_DETECTION"), geometry.detector),
    "segmentation": (
        partial(families_of, "SEMANTIC_SEGMENTATION", "UNIVERSAL_SEGMENTATION"),
        geometry.segmenter,
    ),
    "instance-segmentation": (
        partial(families_of, "INSTANCE_SEGMENTATION", "UNIVERSAL_SEGMENTATION"),
        geometry.instance_segmenter,
    ),
    "keypoints": (partial(families_of, "POSE_ESTIMATION"), geometry.pose_estimator),
    "torchvision": (images.TORCHVISION.split, images.of_torchvision),
    "timm": (images.TIMM.split, images.of_timm),
    "image-classification": (partial(families_of, "IMAGE_CLASSIFICATION"), images.classifier),
    "text-classification": (partial(families_of, "SEQUENCE_CLASSIFICATION"), texts.classifier),
    "token-classification": (partial(families_of, "TOKEN_CLASSIFICATION"), texts.tagger),
    "reranking": (texts.RERANKERS.split, texts.reranker),
    "speech-recognition": (partial(families_of, "CTC", "SPEECH_SEQ_2_SEQ"), speech.recognizer),
    "language-modeling": (partial(families_of, "CAUSAL_LM"), texts.language_model),
    "split": (texts.planned_families, texts.split_language_model),
}


def conform(task: str, family: str) -> tuple[str, str]:
    """Return a family's outcome, with the settings that were tried or with what went wrong."""
    tried = []
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        torch.manual_seed(0)
        try:
            for name, check in TASKS[task][1](family):
                try:
                    check()
                except TrackevalError as error:
                    return "refused", f"{name}: {error}"
                except Exception as error:  # A crash is no refusal.
                    return "differs", f"{name}: {error!r}"
                tried.append(name)
        except (TooSlowError, Exception) as error:  # The library itself cannot run the tiny model.
            return "not built", repr(error)
    return "agrees", ", ".join(tried)


class TooSlowError(BaseException):
    """A family has used up its time."""


def _stop(*_: object) -> None:
    raise TooSlowError


def _read(path: Path) -> dict[tuple[str, str], dict[str, str]]:
    rows = map(json.loads, path.read_text().splitlines() if path.exists() else ())
    return {(row["task"], row["family"]): row for row in rows}


def print_table(results: dict[tuple[str, str], dict[str, str]]) -> None:
    print(f"| Task or library | {' | '.join(OUTCOMES)} |\n|---|---|---|---|---|")
    for task in TASKS:
        counts = Counter(row["outcome"] for row in results.values() if row["task"] == task)
        print(f"| {task} | {' | '.join(str(counts[each]) for each in OUTCOMES)} |")
    for task in TASKS:
        print(f"\n### {task}\n")
        for outcome in OUTCOMES:
            rows = (row for row in results.values() if row["task"] == task)
            if names := sorted(row["family"] for row in rows if row["outcome"] == outcome):
                print(f"- **{outcome.capitalize()}:** {', '.join(names)}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--only", nargs="+", help="run these families, even if they have run")
    parser.add_argument("--again", nargs="+", default=[], choices=OUTCOMES)
    parser.add_argument("--results", type=Path, default=Path(".conformance_cache/results.jsonl"))
    parser.add_argument("--table", action="store_true", help="print the results and run nothing")
    options = parser.parse_args()
    path = options.results.absolute()
    path.parent.mkdir(exist_ok=True)
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    signal.signal(signal.SIGPROF, _stop)
    known = _read(path)
    gc.freeze()  # Collections would otherwise walk through all the libraries, again and again.
    for task in () if options.table else options.tasks:
        for family in TASKS[task][0]():
            is_due = known.get((task, family), {}).get("outcome") in (None, *options.again)
            if not (family in options.only if options.only else is_due):
                continue
            start = time.process_time()
            signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)
            outcome, detail = conform(task, family)
            signal.setitimer(signal.ITIMER_PROF, 0)
            row = {"task": task, "family": family, "outcome": outcome, "detail": detail[:400]}
            with path.open("a") as file:
                print(json.dumps(row), file=file)
            seconds = time.process_time() - start
            print(f"{task} {family} ({seconds:.1f} s): {outcome}: {detail[:400]!r}", flush=True)
    print_table(results := _read(path))
    raise SystemExit(any(row["outcome"] == "differs" for row in results.values()))


if __name__ == "__main__":
    main()
