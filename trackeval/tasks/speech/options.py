"""The keys of `data` that speech recognition takes."""

from typing import Annotated, Any

from pydantic import Field

from trackeval.config.pipeline import ColumnNames, DataOptions, NonEmpty
from trackeval.data.languages import Language
from trackeval.data.normalizers import NormalizerName
from trackeval.predict.documents import ResolvedSetting, Section


class AudioPreprocess(Section):
    """The rate at which `load.predictor`'s function gets its clips. A checkpoint has its own."""

    sampling_rate: Annotated[int, Field(ge=1000, le=192_000)] | None = None


class SpeechOptions(DataOptions):
    """The data of a recognizer. `audio` is the folder that a table's paths start from."""

    path_keys = ("audio",)

    audio: NonEmpty | None = None
    columns: ColumnNames = ColumnNames()
    preprocess: AudioPreprocess = AudioPreprocess()
    language: Language | None = None
    normalize: NormalizerName = "basic"

    def protocol(self) -> dict[str, Any]:
        return self.model_dump(include={"normalize", "language"}, exclude_none=True)

    def shown_normalizer(self) -> ResolvedSetting:
        source = "data.normalize" if "normalize" in self.model_fields_set else "the default"
        return ResolvedSetting("normalizer", self.normalize, source)
