"""Correlations of similarities with scores."""

import numpy as np

from trackeval.runs.panels import Curve, Panel
from trackeval.stats.correlation import PEARSON, SPEARMAN, scattered
from trackeval.stats.metric import Columns, Floats, Metric
from trackeval.stats.sampling import Rows
from trackeval.summary.scoring import Scoring

KIND = "similarity"
_THIRDS = ("low", "middling", "high")


class SimilarityScoring(Scoring):
    """Records with people's score as `label`, and the model's similarity as `prediction`."""

    legend = "A pair is as wrong as its rank by similarity is far from its rank by score."

    def metrics(self) -> tuple[Metric, ...]:
        return SPEARMAN, PEARSON

    def metric(self, name: str) -> Metric | None:
        return _MEAN if name == _MEAN.name else super().metric(name)

    def streamed(self) -> list[str]:
        """Show the mean similarity at each step, since a correlation is known only at the end."""
        return [_MEAN.name]

    def undirected(self) -> list[str]:
        return [_MEAN.name]

    def sample_score(self, records: Columns) -> Floats:
        return -np.abs(_places(records["label"]) - _places(records["prediction"]))

    def shifts(self, baseline: Columns, own: Columns, rows: Rows) -> list[str]:
        """Say in which third of people's scores each pair is, and which way its rank moved."""
        thirds = (3 * _places(own["label"])).astype(int)
        has_risen = _places(own["prediction"]) > _places(baseline["prediction"])
        return [
            f"a pair with a {_THIRDS[third]} score was ranked as {'more' if up else 'less'} similar"
            for third, up in zip(thirds[rows], has_risen[rows], strict=True)
        ]

    def panels(self, records: Columns) -> list[Panel]:
        return [*self.curves(records)]

    def curves(self, records: Columns) -> list[Curve]:
        points, limits = scattered(records["label"], records["prediction"])
        cloud = Curve(
            name="similarities",
            title="Similarity by score",
            axes=("score", "similarity"),
            points=points,
            limits=limits,
            joined=False,
            diagonal=False,
        )
        return [cloud]


_MEAN = Metric.mean("mean_similarity", "prediction", higher_is_better=True)


def _places(values: Floats) -> Floats:
    """Mid-ranks, from 0 to 1."""
    _, level, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - counts / 2)[level] / len(values))
