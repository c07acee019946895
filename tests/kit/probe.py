"""A custom task that scores nothing, and shows a test the model and the samples of a run."""

import torch

import trackeval

ONE_SAMPLE = [{"id": "only"}]


class Probe:
    metrics = [trackeval.Metric.mean("zero", higher_is_better=True)]
    model = None

    def score(self, model, batch):
        Probe.model = model
        first = next(iter(batch.values()))
        return {"zero": [0.0] * len(first)}


def loaded(checkpoint, **settings):
    """Return a run of the checkpoint, and the model that it loaded. `settings` are `load` keys."""
    pipeline = {"task": f"{__name__}:Probe", "load": settings, "track": "none"}
    pipeline["evaluate"] = {"device": "cpu"}  # Tests call the model with tensors of their own.
    run = trackeval.run(pipeline, checkpoint=checkpoint, data=f"{__name__}:ONE_SAMPLE")
    return run, Probe.model


def samples_of(data):
    """Return each row of a table as a task gets it."""
    samples = []
    trackeval.evaluate(
        torch.nn.Identity(),
        data,
        task=Probe(),
        track=None,
        callbacks=[lambda step: samples.extend(step.inputs)],
    )
    return samples
