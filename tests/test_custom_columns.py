"""A custom task's vector and ragged columns, functions of sums, and images."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from sklearn.metrics import f1_score
from timm.data import create_transform

import trackeval
from tests.kit.project import cli, cli_json, journal_steps, write_policy
from trackeval import Metric, TrackevalError


class Shift(torch.nn.Module):
    def __init__(self, by):
        super().__init__()
        self.register_buffer("by", torch.tensor(by))


def perplexity(sums):
    return np.exp(sums["nll"] / sums["tokens"])


class Documents:
    """No mean. The model's shift is added to the loss of each token of every other document."""

    metrics = [
        Metric.from_sums("perplexity", ["nll", "tokens"], perplexity, higher_is_better=False)
    ]

    def score(self, model, batch):
        nll = batch["tokens"] * (batch["loss"] + model.by * (batch["id"] % 2))
        return {"nll": nll, "tokens": batch["tokens"]}


def documents(count=300):
    random = np.random.default_rng(0)
    return [
        {
            "id": n,
            "tokens": int(random.integers(5, 50)),
            "loss": random.gamma(9, 0.3),
            "site": n % 3,
        }
        for n in range(count)
    ]


def columns(rows, shift):
    tokens = np.array([row["tokens"] for row in rows], float)
    return tokens * [row["loss"] + shift * (row["id"] % 2) for row in rows], tokens


def ratio(nll, tokens):
    return math.exp(nll.sum() / tokens.sum())


def evaluate(data, task, shift=0.0, **options):
    return trackeval.evaluate(Shift(shift), data, task=task, track=None, **options)


def test_a_ratio_of_sums_is_streamed_sliced_and_has_scipys_interval():
    rows = documents()
    run = evaluate(rows, Documents, overrides={"summarize.slices": "site"})

    assert run.metrics["perplexity"] == pytest.approx(ratio(*columns(rows, 0)))
    running = [step["metrics"]["running_perplexity"] for step in journal_steps(run.path)]
    assert running == pytest.approx([ratio(*columns(rows[:n], 0)) for n in range(32, 330, 32)])
    site = run.to_dict()["slices"]["site"]["1"]
    assert site["metrics"]["perplexity"] == pytest.approx(ratio(*columns(rows[1::3], 0)))
    assert site["intervals"]["perplexity"][0] < site["metrics"]["perplexity"]
    error = stats.bootstrap(columns(rows, 0), ratio, paired=True, random_state=0).standard_error
    low, high = run.intervals["perplexity"]
    assert (high - low) / 2 == pytest.approx(1.96 * error, rel=0.15)
    assert f"{low:.4f} to {high:.4f}" in cli("show", run.path).stdout


def test_it_is_compared_and_gated_without_its_code_whatever_the_order():
    rows = documents()
    old, new = evaluate(rows, Documents, out="old"), evaluate(rows[::-1], Documents, 0.2, out="new")

    comparison = trackeval.compare(old, new)

    def change(before, after, tokens):
        return ratio(after, tokens) - ratio(before, tokens)

    samples = (columns(rows, 0)[0], *columns(rows, 0.2))
    wanted = stats.bootstrap(samples, change, paired=True, random_state=0).confidence_interval
    found = comparison.metrics["perplexity"]
    assert found["difference"] == pytest.approx(change(*samples))
    # Ours allows for one more sample than it has seen, so it is somewhat wider.
    assert found["interval"][0] < wanted.low < wanted.high < found["interval"][1]
    assert np.ptp(found["interval"]) < 5 * (wanted.high - wanted.low)
    assert (comparison.fixed, comparison.broken) == (0, 150)
    for margin, code in ((0.3, 3), (4, 0)):
        policy = write_policy({"metric": "perplexity", "max_regression": margin})
        cli("gate", "new", "--baseline", "old", "--policy", policy, code=code)
    policy = write_policy({"metric": "perplexity", "slice": "site", "max_regression": 1})
    error = cli_json("gate", "new", "--baseline", "old", "--policy", policy, code=2)["error"]
    assert "needs its code" in error


def test_draws_with_other_weights_give_no_interval_and_no_pass():
    for name in ("old", "new"):
        evaluate(documents(), Documents, out=name)
    summary = json.loads(Path("old/summary.json").read_text())
    summary["draws"]["perplexity"]["weights"] = "other"
    Path("old/summary.json").write_text(json.dumps(summary))

    assert trackeval.compare("old", "new").metrics["perplexity"]["interval"] is None
    policy = write_policy({"metric": "perplexity", "max_regression": 100})
    cli("gate", "new", "--baseline", "old", "--policy", policy, code=2)


def macro_f1(sums):
    return np.mean(2 * sums["hits"] / (sums["wanted"] + sums["given"]))


class Labels:
    metrics = [
        Metric.from_sums("f1", ["hits", "wanted", "given"], macro_f1, higher_is_better=True),
        Metric(
            "most",
            ["chosen"],
            compute=lambda r, w: np.average(list(map(len, r["chosen"])), weights=w),
            higher_is_better=False,
        ),
    ]

    def score(self, model, batch):
        given, wanted = batch
        chosen = [row.nonzero()[:, 0] for row in given]
        return {"hits": given & wanted, "wanted": wanted, "given": given, "chosen": chosen}


@pytest.mark.parametrize("batch_size", [1, 7])
def test_vector_and_ragged_columns_are_kept_and_resampled(batch_size):
    given, wanted = torch.rand(2, 60, 4, generator=torch.Generator().manual_seed(0)) < 0.4
    data = torch.utils.data.TensorDataset(given, wanted)

    run = evaluate(data, Labels, overrides={"evaluate.batch_size": batch_size})

    assert run.metrics["f1"] == pytest.approx(f1_score(wanted, given, average="macro"))
    assert run.metrics["most"] == pytest.approx(given.sum().item() / 60)
    assert run.intervals.keys() == run.metrics.keys()
    records = run.records().to_pydict()
    assert records["given"] == given.tolist()
    assert records["chosen"] == [np.flatnonzero(row).tolist() for row in given]
    assert all(each["interval"] for each in trackeval.compare(run, run).metrics.values())


class Returning:
    def __init__(self, make, metric=None):
        self.make, self.metrics = make, [metric or Metric.mean("x", higher_is_better=True)]

    def score(self, model, batch):
        return self.make(batch.double())


def test_lists_of_one_number_still_make_a_mean():
    task = Returning(lambda batch: {"x": batch[:, None].tolist()})
    assert evaluate(list(torch.arange(5)), task).metrics == {"x": 2}


def test_a_task_whose_metrics_rank_no_samples_says_so():
    most = Metric("most", ["x"], compute=lambda r, w: r["x"][w > 0].max(), higher_is_better=True)
    run = evaluate(list(torch.arange(50)), Returning(lambda batch: {"x": batch}, most))
    assert (run.metrics, run.to_dict()["mistakes"]) == ({"most": 49}, [])
    assert "none counts as fixed or broken" in trackeval.compare(run, run).notes[-1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda b: {"x": b, "y": [[1 / (n - 33)] for n in b]}, "not finite.*sample 33 "),
        (lambda b: {"x": b, "y": (1 / (b - 33))[:, None].expand(-1, 2)}, "not finite.*sample 33 "),
        (lambda b: {"x": b, "y": b if len(b) == 32 else ["a"] * 8}, "type differs between batches"),
        (lambda b: {"x": b, "y": [[1], [2]]}, r"'y' the shape \[2\] for 32 samples"),
    ],
)
def test_a_bad_column_is_named(make, message):
    with pytest.raises(TrackevalError, match=message):
        evaluate(list(torch.arange(40)), Returning(make))


BRIGHTNESS = """
from trackeval import Metric

class Brightness:
    metrics = [Metric.mean("error", higher_is_better=False)]

    def score(self, model, batch):
        prediction = batch["image"].mean((1, 2, 3))
        site = batch.get("site", batch["id"])
        return {"prediction": prediction, "error": prediction.abs(), "site": site}

def opened():
    from pathlib import Path
    from PIL import Image
    return [{"id": p.name, "image": Image.open(p)} for p in sorted(Path("photos/all").iterdir())]
"""


@pytest.mark.parametrize("source", ["photos", "photos/list.csv", "task.py:opened"])
def test_a_custom_task_gets_timms_pixels(project, source):
    Path("photos/all").mkdir(parents=True)
    paths = [Path(f"photos/all/{n}.png") for n in range(5)]
    for n, path in enumerate(paths):
        pixels = np.random.default_rng(n).integers(256, size=(20 + n, 30, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(path)
    Path("photos/list.csv").write_text(
        "path,site\n" + "".join(f"all/{n}.png,s{n}\n" for n in range(5))
    )
    Path("task.py").write_text(BRIGHTNESS)
    preprocess = "data.preprocess={size: 16, crop_pct: 0.9, mean: 0.4, std: 0.2}"

    run = project.run("task=task.py:Brightness", "data.classes=null", preprocess, data=source)

    transform = create_transform(16, crop_pct=0.9, mean=(0.4,) * 3, std=(0.2,) * 3)
    wanted = [transform(Image.open(path)).mean().item() for path in paths]
    records = run.records().to_pydict()
    assert records["prediction"] == pytest.approx(wanted, abs=1e-6)
    assert run.to_dict()["model"]["recipe"]["preprocess"]["size"] == [16, 16]
    if source.endswith(".csv"):
        assert records["site"] == records["data.site"] == [f"s{n}" for n in range(5)]
        assert len(set(records["hash"])) == 5
        assert (run.path / run.to_dict()["mistakes"][0]["thumbnail"]).is_file()
