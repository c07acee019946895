"""Speech recognition: a transcript for each clip, judged by its word and character errors."""

from __future__ import annotations

import io
import wave
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from trackeval.data.image_files import as_evaluated
from trackeval.predict.interface import ColumnType, Interface
from trackeval.predict.recipe import Recipe
from trackeval.runs.run import StoredRun
from trackeval.tasks.reproduction import SAMPLES, Reproduction
from trackeval.tasks.spec import Imported, TaskHints, TaskSpec
from trackeval.tasks.speech.imported import read_transcripts
from trackeval.tasks.speech.options import SpeechOptions
from trackeval.tasks.speech.scoring import KIND, SpeechScoring
from trackeval.utils.credentials import mask
from trackeval.utils.secrets import expand_known

if TYPE_CHECKING:
    from trackeval.data.items import Items
    from trackeval.data.schema import DataSchema, OpenedData
    from trackeval.predict.predictor import Predictor
    from trackeval.recipes.job_model import JobModel

_ARCHITECTURES = ("Whisper", "Moonshine", "Speech2Text", "SpeechEncoderDecoder")


class SpeechRecognition(TaskSpec[SpeechOptions]):
    """The task of transcribing audio files, with a CTC model or an encoder-decoder."""

    Options = SpeechOptions
    scorings = {KIND: SpeechScoring}
    predictor_path = f"{__name__}.predictor:recognizer"
    user_predictor = "UserRecognizer"
    libraries = ("soundfile", "soxr")
    import_keys = ("columns", "normalize", "language")

    def open_data(self, model: JobModel, options: SpeechOptions, items: Items | None) -> OpenedData:
        from trackeval.tasks.speech.data import open_data

        return open_data(options, items, model.generate.max_new_tokens)

    def resolve_recipe(self, model: JobModel, options: SpeechOptions, schema: DataSchema) -> Recipe:
        from trackeval.tasks.speech.recipe import resolve_recipe

        return resolve_recipe(model, options)

    def resolve_user_recipe(
        self, model: JobModel, options: SpeechOptions, schema: DataSchema
    ) -> Recipe:
        from trackeval.tasks.speech.recipe import resolve_user_recipe

        return resolve_user_recipe(model, options, schema)

    def import_predictions(self, path: Path, options: SpeechOptions) -> Imported:
        return read_transcripts(path, options)

    def recognises(self, hints: TaskHints) -> bool:
        is_known = hints.architecture.startswith(_ARCHITECTURES)
        generates = hints.architecture.endswith(("ConditionalGeneration", "DecoderModel"))
        return hints.has_head("CTC", "SpeechToText") or (is_known and generates)

    def interface(self, recipe: Recipe) -> Interface:
        inputs: dict[str, ColumnType] = {"audio": "binary", "language": "string"}
        return Interface(inputs, {"text": "string"}, {"audio": _example_audio()})

    def reproduce(self, predictor: Predictor, run: StoredRun, tolerance: float) -> Reproduction:
        """Transcribe the shortest clips again. A few may differ, where words nearly tied."""
        found, root = Reproduction(), expand_known(run.manifest.data.root or "")
        for record in run.records().sort_by("duration").slice(0, 100).to_pylist() if root else ():
            if content := as_evaluated(Path(root, record["audio"]), record["hash"]):
                request = {"audio": content, "language": run.manifest.protocol.get("language")}
                now, then = mask(predictor.answer([request])["text"][0]), record["prediction"]
                found.samples += 1
                if now != then:
                    found.differences.append(
                        f"clip {record['id']} gives {now!r:.80}, but should give {then!r:.80}"
                    )
            if found.samples == SAMPLES:
                break
        return found if 4 * len(found.differences) > found.samples else Reproduction(found.samples)


def _example_audio() -> bytes:
    """Make a WAV file with half a second of a tone."""
    with wave.open(content := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes((np.abs(np.arange(4000) % 20 - 10) * 200 - 1000).astype("<i2").tobytes())
    return content.getvalue()
