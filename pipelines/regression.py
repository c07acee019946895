"""A task of your own: regression on scikit-learn's diabetes data. Run this file to train."""

import numpy as np
import torch
from sklearn.datasets import load_diabetes

from trackeval import Metric

INPUTS, TARGETS = (torch.tensor(a, dtype=torch.float32) for a in load_diabetes(return_X_y=True))


def root_mean_square(records, weights):
    return np.sqrt(np.average(records["mae"] ** 2, weights=weights))


rmse = Metric("rmse", ["mae"], compute=root_mean_square, higher_is_better=False)


class Regression:
    metrics = (Metric.mean("mae", higher_is_better=False, bounds=(0, np.inf)), rmse)

    def score(self, model, batch):
        prediction = model(batch["x"])[:, 0]
        return {"prediction": prediction, "mae": (prediction - batch["y"]).abs()}


def build():
    return torch.nn.Linear(10, 1)


def held_out():
    pairs = zip(INPUTS[250:], TARGETS[250:], strict=True)
    return [{"x": x, "y": y, "age": "older" if x[0] > 0 else "younger"} for x, y in pairs]


if __name__ == "__main__":
    design = torch.cat([INPUTS[:250], torch.ones(250, 1)], dim=1)
    fit = torch.linalg.lstsq(design, TARGETS[:250, None]).solution
    torch.save({"weight": fit[:10].T, "bias": fit[10]}, "regression.pt")
