"""The load check: generating a few of a run's answers again."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

from trackeval.data.conversations import conversation_columns
from trackeval.data.texts import text_columns
from trackeval.predict.errors import UnreadableSampleError
from trackeval.predict.predictor import Predictor
from trackeval.runs.run import StoredRun
from trackeval.tasks.reproduction import SAMPLES, Reproduction, Row, records_to_try
from trackeval.tasks.text_generation.predictor import Generator
from trackeval.tasks.text_generation.prompts import Prompt, recorded_prompt
from trackeval.tasks.text_generation.same_weights import LARGEST_GAP

_GAP_PER_TOLERANCE = 5  # Of logits: 0.01 in fp32, and 0.5 in half precision.


def reproduce(predictor: Predictor, run: StoredRun, tolerance: float) -> Reproduction:
    """Generate a few answers again, and report those that differ by more than rounding.

    Another machine may round a tie the other way, after which a text goes its own way. So a greedy
    answer that differs must be within rounding of the model's choice at each token. Of answers that
    cannot be followed so, such as sampled ones, most must be equal.
    """
    settings = predictor.recipe.generate or {}
    largest_gap = _GAP_PER_TOLERANCE * tolerance
    if run.manifest.pipeline.get("load", {}).get("endpoint"):
        largest_gap = LARGEST_GAP
        if "do_sample" in settings:  # A server draws by its own random numbers.
            return Reproduction()
    found = list(islice(_at_hand(run), SAMPLES))
    texts = predictor.predict([prompt for _, prompt in found])["text"] if found else []
    is_greedy = not settings.keys() & {"do_sample", "num_beams"}
    differences = []
    for (record, prompt), text in zip(found, texts, strict=True):
        if text.strip() == (then := record["prediction"]).strip():
            continue
        if is_greedy and isinstance(predictor, Generator):
            has_ended = not (record["truncated"] or prompt.settings.get("stop"))
            (steps,) = predictor.follow([prompt], [then], [has_ended], largest_gap)
            if steps is not None:
                continue
        differences.append(
            f"sample {record['id']} is answered {text!r:.80}, but the run has {then!r:.80}"
        )
    were_followed = is_greedy and isinstance(predictor, Generator)
    are_proof = were_followed or 2 * len(differences) > len(found)
    return Reproduction(len(found), differences if are_proof else [])


def _at_hand(run: StoredRun) -> Iterator[tuple[Row, Prompt]]:
    """Yield the records that still have their whole prompt, with no secret masked in it."""
    for record in records_to_try(run):
        try:
            prompt = recorded_prompt(record, run.manifest.model.limits)
        except (UnreadableSampleError, json.JSONDecodeError):
            continue
        content: Any = prompt.content
        columns = text_columns if isinstance(content, str) else conversation_columns
        if columns(content)["hash"] == record["hash"]:
            yield record, prompt
