"""Giving a baseline's records the candidate's numbers for the classes."""

import numpy as np
import pyarrow as pa

from trackeval.runs.records import Records


def renumbered(old: Records, new: Records, before: list[str], after: list[str]) -> pa.Table:
    """Return the baseline's records with the candidate's numbers for the classes.

    A class is known by its samples, or else by its name. Any other gets a new number.
    """
    by_name = {name: index for index, name in enumerate(after)}
    numbers = np.array([by_name.get(name, len(after) + n) for n, name in enumerate(before)])
    if "label" in new:
        by_samples = np.full(len(before), -1)
        by_samples[old["label"]] = new["label"]
        if not np.array_equal(by_samples[old["label"]], new["label"]):
            return old.table  # One run tells apart what the other takes for one class.
        taken = np.isin(numbers, by_samples)
        numbers = np.where(taken, len(after) + np.arange(len(before)), numbers)
        numbers = np.where(by_samples >= 0, by_samples, numbers)
    if np.array_equal(numbers, np.arange(len(before))):
        return old.table
    columns = {name: numbers[old[name]] for name in ("label", "prediction")}
    if "score" in old and (numbers[0] == 1 or numbers[1] == 0):
        columns["score"] = -old["score"]
    return old.replaced(columns)
