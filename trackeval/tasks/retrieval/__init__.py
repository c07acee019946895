"""Retrieval with a dual encoder: over a whole corpus, or among each question's candidates."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from trackeval.errors import TrackevalError, UsageError
from trackeval.evaluation.dataset import Dataset
from trackeval.evaluation.interface import Interface
from trackeval.evaluation.predictor import Predictor
from trackeval.predict.card import ModelCard
from trackeval.tasks.retrieval.imported import read_rankings
from trackeval.tasks.retrieval.metrics import CandidateScoring, CorpusScoring
from trackeval.tasks.retrieval.options import RetrievalOptions
from trackeval.tasks.spec import Imported, Serving, TaskHints, TaskSpec

if TYPE_CHECKING:
    from trackeval.evaluation.device import Runtime
    from trackeval.loading.checkpoint import LoadedModel


class Retrieval(TaskSpec):
    """A folder is a corpus with its queries and judgments; a file is DPR's list of questions."""

    Options = RetrievalOptions
    scorings = {"retrieval": CorpusScoring, "candidates": CandidateScoring}
    auto_class = "AutoModel"
    import_keys = ("qrels",)

    def predictor(self, model: LoadedModel, options: Any, runtime: Runtime) -> Predictor:
        from trackeval.tasks.common.live_encoder import encoder_for

        return encoder_for(model, options.preprocess, runtime, symmetric=False)

    def dataset(self, options: Any, predictor: Any) -> Dataset:
        from trackeval.tasks.retrieval.candidates import CandidatePools
        from trackeval.tasks.retrieval.full_corpus import FullCorpus

        if not (source := Path(options.source)).exists():
            raise TrackevalError(f"{source}: no such folder or file. Check data.source or --data.")
        return (FullCorpus if source.is_dir() else CandidatePools)(options, predictor)

    def import_predictions(self, path: Path, options: Any) -> Imported:
        if options.qrels is None:
            raise UsageError("A TREC run needs its judgments. Name them with --qrels.")
        return read_rankings(path, Path(options.qrels))

    def recognises(self, hints: TaskHints) -> bool:
        is_retrieval_set = Path(hints.source).is_dir() or hints.source.endswith(
            (".json", ".json.gz")
        )
        return hints.is_sentence_encoder and is_retrieval_set

    def interface(self, card: ModelCard) -> Interface:
        return Interface(
            {"text": "string", "kind": "string", "title": "string"},
            {"embedding": "vector"},
            {"text": "A question?", "kind": "query"},
        )

    def serving(self) -> Serving:
        from trackeval.tasks.retrieval import serving

        return serving
