"""Audio as a data set's inputs: files, clips inside shards, or the user's own samples."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np

from trackeval.data.composed import SampleInputs
from trackeval.data.content import sample_hash
from trackeval.data.dataset import Batch, DataInfo, Sample
from trackeval.data.file_inputs import FileInputs, recorded_name, stored_size
from trackeval.data.image_files import file_of, read_image
from trackeval.data.sources import ItemSource
from trackeval.predict.audio import Sound, as_sound, decode_audio, read_audio
from trackeval.predict.digests import content_hash
from trackeval.predict.errors import UnreadableSampleError, blamed_on
from trackeval.predict.predictor import Predictor

_MOST_CLIPS, _MOST_SECONDS = 16, 480  # In one step.


class Clips(SampleInputs, ABC):
    """Gives each clip as a `Sound`, and records its hash and its `duration` in seconds."""

    takes = "audio"

    @contextmanager
    def trial(self, predictor: Predictor) -> Iterator[list[Any]]:
        self.load(batch := Batch(self._some()))
        with blamed_on("Running the model on a clip"):
            yield list(map(predictor.preprocess, sorted(batch.inputs, key=lambda x: x.seconds)))

    def load(self, batch: Batch) -> None:
        batch.complete(self._decode)

    @abstractmethod
    def _some(self) -> list[Sample]:
        """Two clips to try a model on."""

    @abstractmethod
    def _decode(self, sample: Sample) -> None: ...


class AudioFiles(FileInputs, Clips):
    """Audio files as inputs. The largest come first, so that like lengths share a step."""

    def begin(self, predictor: Predictor, info: DataInfo) -> None:
        self._source.put_longest_first(self._sizes)
        # The first step's last clip: only a few are longer, however long those may be.
        rows = np.argsort(self._sizes)[-_MOST_CLIPS:][:1].tolist()
        self.load(batch := Batch(self._source.samples(rows)))
        seconds = max((each.seconds for each in batch.inputs), default=1)
        info.batch_size = int(np.clip(_MOST_SECONDS // seconds, 1, _MOST_CLIPS))
        info.light, info.audio_root = False, self._source.listing.root

    def unload(self, sample: Sample) -> None:
        sample.input = _content(sample.origin)

    def hash_unloaded(self, batch: Batch) -> bool:
        """Hash the files without decoding them, unless unreadable ones are to be skipped."""
        for sample in () if self._skips else batch.samples:
            sample.row["hash"] = ""
            with suppress(UnreadableSampleError):
                sample.row["hash"] = content_hash(_content(self._path(sample.input)))
        return not self._skips

    def facts(self) -> Iterable[int]:
        return self._sizes

    @cached_property
    def _sizes(self) -> list[int]:
        return list(map(stored_size, self._paths()))

    def _some(self) -> list[Sample]:
        order = np.argsort(self._sizes)
        return self._source.samples(order[[len(order) // 10, len(order) // 2]].tolist())

    def _decode(self, sample: Sample) -> None:
        sample.origin = self._path(sample.input)
        shown = recorded_name(sample.input)
        try:
            sample.input = decode_audio(content := _content(sample.origin))
        except UnreadableSampleError as error:
            raise UnreadableSampleError(f"{sample.origin}: {error}") from None
        sample.row |= {"audio": shown, "hash": content_hash(content)}
        sample.row["duration"] = sample.input.seconds


class AudioItems(Clips):
    """The user's own samples. Their audio is a path, bytes, or an array with its rate."""

    def __init__(self, source: ItemSource, key: str | int) -> None:
        """`key` finds the audio in a sample."""
        self._source, self._items, self._key = source, source.items, key

    def begin(self, predictor: Predictor, info: DataInfo) -> None:
        info.batch_size, info.light = self._items.batch_size or _MOST_CLIPS, False

    def _some(self) -> list[Sample]:
        return self._source.samples(
            list(enumerate([self._items.first, *self._items.neighbours[:1]]))
        )

    def _decode(self, sample: Sample) -> None:
        sample.origin = sample.input
        try:
            sample.input, digest = _sound_in(sample.origin[self._key])
        except UnreadableSampleError as error:
            raise UnreadableSampleError(f"Sample {sample.id}: {error}") from None
        sample.row |= {"hash": digest, "duration": sample.input.seconds}


def _content(path: str) -> bytes:
    return read_audio(path) if file_of(path) == path else read_image(path)


def _sound_in(audio: Any) -> tuple[Sound, str]:
    """Return a sample's audio as a sound, with its hash."""
    if isinstance(audio, Mapping) and "array" not in audio:
        audio = audio.get("bytes") or audio.get("path")
    if isinstance(audio, str | os.PathLike | bytes):
        try:
            content = audio if isinstance(audio, bytes) else read_audio(os.fspath(audio))
            return decode_audio(content), content_hash(content)
        except UnreadableSampleError as error:
            name = "its audio" if isinstance(audio, bytes) else f"{audio}:"
            raise UnreadableSampleError(f"{name} {error}") from None
    try:
        array, rate = np.atleast_2d(audio["array"]), int(audio["sampling_rate"])
    except (TypeError, KeyError, IndexError, ValueError):
        array, rate = np.empty(0), 0
    if (
        array.ndim != 2
        or array.dtype.kind != "f"
        or rate < 1
        or len(array) > max(1, array.shape[1])
    ):
        raise UnreadableSampleError(
            "its audio must be a path, a file's bytes, or a mapping with a `sampling_rate` and an "
            "`array` of floats, channels first"
        )
    sound = as_sound(array, rate)
    return sound, sample_hash(sound)
