"""Comparing masks on the model's device, so that only counts and previews come back from it."""

import torch
from torch import Tensor

from trackeval.data.dataset import Batch
from trackeval.predict.predictor import Pending, Predictions
from trackeval.tasks.segmentation.masks import VOID, Mask
from trackeval.tasks.segmentation.predictor import Segmenter
from trackeval.tasks.segmentation.scoring import counted_columns, thinned


def start_counting(batch: Batch, segmenter: Segmenter, of_outputs: Mask, classes: int) -> Pending:
    """Segment a batch, and count its pixels on the device. The result has the `records`.

    `of_outputs` has the masks' class for each of the model's.
    """
    runtime, prepared = segmenter.runtime, [sample.prepared for sample in batch.samples]
    outputs = segmenter.forward(segmenter.collate(prepared, batch.notes))
    renamed, *truths = runtime.move([torch.tensor(x) for x in (of_outputs, *batch.targets)])
    found = [renamed[mask] for mask in outputs.columns["mask"]]
    counts = [_counts(truth, said, classes) for truth, said in zip(truths, found, strict=True)]
    previews = [thinned(mask).contiguous() for mask in found]
    fetched = runtime.fetch(
        {"counts": torch.stack(counts, 1), "previews": previews, "peak": outputs.columns["peak"]}
    )

    def wait() -> Predictions:
        columns = fetched()
        shown = [each.numpy() for each in columns["previews"]]
        records = counted_columns(columns["counts"].numpy(), batch.targets, shown)
        return {"peak": columns["peak"], "records": records}

    return Pending(outputs.raw, wait)


def _counts(truth: Tensor, said: Tensor, classes: int) -> Tensor:
    """Count each class's hits, labelled pixels and predicted pixels, as `mask_columns` does.

    `bincount` and boolean indexing would wait for the device, since their sizes depend on values.
    """
    labels, answers = truth.flatten().long(), said.flatten().long()
    answers = answers.masked_fill(labels == VOID, VOID)
    places = torch.stack([labels.masked_fill(labels != answers, VOID), labels, answers]) - VOID
    counts = places.new_zeros(3, classes + 1)  # The first column takes what is void.
    return counts.scatter_add_(1, places, places.new_ones(()).expand_as(places))[:, 1:]
