"""Clips with their true texts."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from trackeval.data.audio_inputs import AudioFiles, AudioItems, Clips
from trackeval.data.clips import AUDIO_HEADERS, list_clips
from trackeval.data.composed import ComposedDataset, Targets
from trackeval.data.dataset import Batch, DataInfo, Sample
from trackeval.data.items import Items
from trackeval.data.samples import TableReading
from trackeval.data.schema import OpenedData
from trackeval.data.sources import ItemSource, ListedSource, Source
from trackeval.errors import TrackevalError, UsageError, listing
from trackeval.predict.doubts import Remark
from trackeval.predict.errors import UnreadableSampleError
from trackeval.predict.predictor import Predictions
from trackeval.tasks.speech.options import SpeechOptions
from trackeval.tasks.speech.references import TEXT_HEADERS, read_references, remarks_on
from trackeval.tasks.speech.scoring import KIND, error_columns


def open_data(options: SpeechOptions, items: Items | None, most_tokens: int | None) -> OpenedData:
    protocol = options.protocol() | ({"max_new_tokens": most_tokens} if most_tokens else {})
    source: Source
    inputs: Clips
    if items:
        if items.collate or options.audio:
            raise UsageError("Give each sample its own audio: remove data.audio or the collate_fn.")
        audio = _key(items.first, options.columns.input, AUDIO_HEADERS, 0)
        text = _key(items.first, options.columns.label, TEXT_HEADERS, 1)
        source = ItemSource(items, [str(audio), str(text)])
        inputs, targets = AudioItems(source, audio), Transcripts(options, protocol, [], text)
    else:
        labels = partial(read_references, options=options)
        reading = TableReading(options.columns, (), False, labels, TEXT_HEADERS)
        source = ListedSource(
            list_clips(Path(options.source), reading, options.audio), options.limit
        )
        remarks = remarks_on(source.listing.column("label_name"), options)
        inputs, targets = AudioFiles(source, options), Transcripts(options, protocol, remarks)
    return OpenedData(inputs.schema(), partial(ComposedDataset, source, inputs, targets))


def _key(item: Any, named: object, usual: Sequence[str], place: int) -> str | int:
    if isinstance(item, tuple | list) and len(item) == 2:
        return place
    present = list(item) if isinstance(item, Mapping) else []
    for name in [str(named)] if named else usual:
        if name in present:
            return name
    raise TrackevalError(
        f"The first sample has {listing(present, 12) or 'no keys'}. Give (audio, text), or a "
        "mapping with those keys or with the ones that data.columns names."
    )


class Transcripts(Targets):
    """What is said in each clip. `key` finds the text in one of the user's own samples."""

    kind = KIND

    def __init__(
        self,
        options: SpeechOptions,
        protocol: dict[str, Any],
        remarks: list[Remark],
        key: str | int | None = None,
    ) -> None:
        self._options, self._protocol, self._remarks, self._key = options, protocol, remarks, key

    def describe(self, info: DataInfo) -> None:
        info.protocol |= self._protocol
        info.settings.append(self._options.shown_normalizer())
        info.warnings += self._remarks

    def read(self, sample: Sample) -> None:
        if self._key is not None:
            if not isinstance(text := sample.origin[self._key], str):
                raise UnreadableSampleError(f"Sample {sample.id}: its text is {text!r:.60}")
            sample.row["label_name"] = text.strip()

    def score(self, batch: Batch, predictions: Predictions) -> Mapping[str, Any]:
        references = [row["label_name"] for row in batch.rows]
        return error_columns(references, predictions["text"], self._options.normalize)
