"""`trackeval.evaluate` on a model in memory."""

import random
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils import data

import trackeval
from tests.kit import transformers as tiny
from tests.kit.backends import only
from tests.kit.project import cli, cli_json, weights
from tests.kit.servers import free_port
from trackeval import TrackevalError

pytestmark = pytest.mark.filterwarnings("ignore")

INPUTS = torch.randn(23, 4, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(23) % 3
PAIRS = data.TensorDataset(INPUTS, LABELS)
LOGITS = INPUTS[:, :3] * 2
LOSSES = pytest.approx(
    nn.functional.cross_entropy(LOGITS, LABELS, reduction="none").tolist(), abs=1e-6
)
ACCURACY = (LOGITS.argmax(1) == LABELS).sum().item() / 23


def evaluate(model, samples=PAIRS, **options):
    return trackeval.evaluate(model, samples, **({"track": None} | options))


def model_of(forward):
    return type("Model", (nn.Module,), {"forward": forward})()


PLAIN = model_of(lambda self, x: x[:, :3] * 2)


class Stream(data.IterableDataset):
    def __iter__(self):
        return iter(PAIRS)


def hugging_face():
    import datasets

    return datasets.Dataset.from_dict({"features": INPUTS.tolist(), "label": LABELS.tolist()})


def collate(items):
    return {"x": torch.stack([x for x, _ in items]), "labels": torch.tensor([y for _, y in items])}


@pytest.mark.parametrize(
    "samples",
    [
        lambda: PAIRS,
        lambda: list(zip(INPUTS.numpy(), LABELS.tolist(), strict=True)),
        lambda: [{"x": x, "target": y, "site": "a", "weight": 1.5} for x, y in PAIRS],
        lambda: iter(PAIRS),
        lambda: data.DataLoader(Stream(), batch_size=4, num_workers=2),
        lambda: data.DataLoader(PAIRS, batch_size=5, shuffle=True, drop_last=True),
        lambda: data.DataLoader(PAIRS, batch_size=5, num_workers=1, collate_fn=collate),
        lambda: data.DataLoader(PAIRS, sampler=data.DistributedSampler(PAIRS, 4, 1)),
        hugging_face,
        lambda: hugging_face().to_iterable_dataset(),
    ],
)
def test_every_kind_of_data_counts_each_sample_once(samples):
    run = evaluate(PLAIN, samples())
    assert run.records()["loss"].to_pylist() == LOSSES
    assert (run.status, run.metrics["accuracy"]) == ("complete", ACCURACY)


def test_a_samplers_subset_is_respected_and_a_limit_is_partial():
    loader = data.DataLoader(PAIRS, batch_size=2, sampler=data.SubsetRandomSampler([7, 3, 20]))
    assert evaluate(PLAIN, loader).records()["id"].to_pylist() == ["3", "7", "20"]
    assert evaluate(PLAIN, overrides={"data.limit": 5}).status == "partial"


def loss_of(x, y):
    return nn.functional.cross_entropy(x[:, :3] * 2, y)


def accuracy_of(x, y):
    return (x[:, :3].argmax(1) == y).float().mean()


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, x, labels: (loss_of(x, labels), x[:, :3] * 2),
        lambda self, x, answers: {"loss": loss_of(x, answers), "logits": x[:, :3] * 2},
        lambda self, x, labels=None: {"logits": x[:, :3] * 2},
        lambda self, x, y: (loss_of(x, y), accuracy_of(x, y)),
        lambda self, x, y: {"loss": loss_of(x, y), "accuracy": 100 * accuracy_of(x, y).item()},
    ],
)
def test_every_kind_of_model_gives_exact_records(forward):
    run = evaluate(
        model_of(forward), data.DataLoader(PAIRS, batch_size=10), classes=["a", "b", "c"]
    )
    assert run.records()["loss"].to_pylist() == LOSSES
    assert run.metrics["accuracy"] == ACCURACY


def test_a_transformers_model_with_a_padding_collator():
    from transformers import DataCollatorWithPadding

    model, generator = tiny.save("model", "BertForSequenceClassification"), np.random.default_rng(0)
    samples = [{**tiny.tokenizer()(tiny.sentence(generator)), "label": n % 2} for n in range(9)]
    with torch.no_grad():
        expected = [
            model(torch.tensor([s["input_ids"]]), labels=torch.tensor([s["label"]])).loss.item()
            for s in samples
        ]

    for given in (
        samples,
        data.DataLoader(samples, 4, collate_fn=DataCollatorWithPadding(tiny.tokenizer())),
    ):
        assert evaluate(model, given).records()["loss"].to_pylist() == pytest.approx(
            expected, abs=1e-4
        )


@pytest.mark.slow
def test_an_image_folder_is_matched_by_name_and_the_saved_model_can_be_registered(
    project, sqlite_uri
):
    from torchvision import datasets, transforms

    model = model_of(lambda self, x: self.head(x.mean((2, 3))))
    model.head = nn.Linear(3, 3)
    model.load_state_dict(weights())
    classes, pixels = ["red", "green", "blue"], {"data.preprocess.resize": "none"}
    runs = [
        evaluate(model, datasets.ImageFolder("val", transforms.ToTensor()), classes=classes),
        evaluate(model, datasets.ImageFolder("val"), classes=classes, overrides=pixels),
        evaluate(model, "val", classes=classes, overrides=pixels),
    ]
    assert [run.metrics for run in runs] == [project.run().metrics] * 3

    arguments = ("register", runs[0].path, "--model", "models:/m", "--registry-uri", sqlite_uri)
    cli(*arguments, code=2)
    cli(*arguments, "--checkpoint", project.save(weights(3), "later.pt"), code=1)
    assert cli_json(*arguments, "--checkpoint", project.save({"model": model.state_dict()}))[
        "created"
    ]


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ([], "no samples"),
        ([(INPUTS[:4], LABELS[:4])], "single samples, not batches"),
        ([(INPUTS[0], 0), (INPUTS[1], -100)], "-100"),
        ([(INPUTS[0], "cat")], "`classes=`"),
        ([(INPUTS[0], 3)], "match no single class"),
        ([{"id": "a", "x": INPUTS[0], "label": 0}] * 2, "Two samples have the id 'a'"),
    ],
)
def test_bad_samples_are_named(samples, message):
    with pytest.raises(TrackevalError, match=message):
        evaluate(PLAIN, samples)


class Restless(nn.Module):
    """Draws random numbers and writes to its buffers and weights, even in eval mode."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.BatchNorm1d(8), nn.Linear(8, 3)
        )
        self.table = nn.Embedding(2, 4, max_norm=0.5)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls = self.calls + 1
        noise = torch.rand(()) + random.random() + np.random.rand() + self.calls / 100
        return self.body(x + self.table(torch.tensor(1)) + noise)


def train(between_epochs, wrap=lambda model: model):
    torch.manual_seed(0), random.seed(0), np.random.seed(0)
    model = wrap(inner := Restless())
    inner.body[3].eval()  # A frozen layer stays frozen.
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    loader = data.DataLoader(PAIRS, batch_size=8, shuffle=True)
    for epoch in range(3):
        for x, y in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
        between_epochs(model, loader, epoch)
    return inner.state_dict()


@pytest.fixture
def process_group():
    torch.distributed.init_process_group(
        "gloo", f"tcp://127.0.0.1:{free_port()}", rank=0, world_size=1
    )
    yield
    torch.distributed.destroy_process_group()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["plain", "failing", "ddp", "compiled"])
def test_training_ends_with_identical_weights(kind, request):
    wrappers = {
        "ddp": nn.parallel.DistributedDataParallel,
        "compiled": lambda m: torch.compile(m, backend="eager"),
    }
    wrap, statuses = wrappers.get(kind, lambda model: model), []
    if kind == "ddp":
        request.getfixturevalue("process_group")

    def evaluating(model, loader, epoch):
        if kind != "failing":
            statuses.append(evaluate(model, loader, step=epoch).status)
            return
        with pytest.raises(TrackevalError, match="ZeroDivisionError"):
            evaluate(model, loader, callbacks=[lambda step: 1 / (1 - step.index)])

    expected, found = train(lambda *_: None, wrap), train(evaluating, wrap)
    assert all(torch.equal(found[name], expected[name]) for name in expected)
    assert statuses == ["complete"] * 3 * (kind != "failing")


@only("mlflow-server")
def test_an_open_mlflow_run_gets_only_the_finals_and_its_errors_only_warn(
    backend, monkeypatch, caplog
):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", backend.uri)
    with mlflow.start_run(experiment_id=backend.client.create_experiment(backend.name)) as training:
        for step in (100, 200):
            run = trackeval.evaluate(PLAIN, PAIRS, name="dev", step=step, metrics=["accuracy"])
        backend.proxy.fault = lambda _: 403
        assert trackeval.evaluate(PLAIN, PAIRS, step=300).status == "complete"
        backend.proxy.heal()
        assert mlflow.active_run() is training and backend.succeeded(training.info.run_id) is None

    assert "did not reach the open mlflow run" in caplog.text
    assert set(backend.finals(training.info.run_id)) == {"dev/accuracy", "dev/samples"}
    assert [(s, v) for s, _, v in backend.history(training.info.run_id, "dev/accuracy")] == [
        (100, ACCURACY),
        (200, ACCURACY),
    ]
    assert len(backend.runs()) == 1 and run.to_dict()["trackers"] == {}


@pytest.mark.slow
def test_an_open_wandb_run_keeps_its_own_step(wandb_server):
    import wandb

    with wandb.init(project="p", id="training") as training:
        for epoch in range(2):
            training.log({"train/loss": 1.0})
            trackeval.evaluate(PLAIN, PAIRS, step=100 * (epoch + 1))
        training.log({"train/loss": 0.5})

    rows = wandb_server.history("training")
    assert [(row["_step"], row["train/loss"], row.get("val/step")) for row in rows] == [
        (0, 1, None),
        (1, 1, 100),
        (2, 0.5, 200),
    ]
    assert rows[1]["val/accuracy"] == ACCURACY and list(wandb_server.runs) == ["training"]


def test_without_an_open_run_it_is_tracked_as_its_own(sqlite_uri, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", sqlite_uri)
    assert trackeval.evaluate(PLAIN, PAIRS, out="out").to_dict()["trackers"]["mlflow"]["synced"]
    assert Path("out/report.html").is_file()


def sorting(items):
    items.sort(key=lambda item: -item[0][0])
    return data.default_collate(items)


def test_a_collate_function_that_sorts_keeps_each_result_with_its_sample():
    class Task:
        metrics = (trackeval.Metric.mean("first", higher_is_better=True),)

        def score(self, model, batch):
            return {"first": batch[0][:, 0]}

    loader = data.DataLoader(PAIRS, batch_size=8, collate_fn=sorting)
    assert evaluate(PLAIN, loader).records()["loss"].to_pylist() == LOSSES
    assert (
        evaluate(PLAIN, loader, task=Task).records()["first"].to_pylist() == INPUTS[:, 0].tolist()
    )


def test_a_collate_function_that_keeps_the_order_keeps_its_batches():
    shapes = []
    loader = data.DataLoader(PAIRS, batch_size=8, collate_fn=collate)
    evaluate(PLAIN, loader, step=np.int64(3), callbacks=[lambda s: shapes.append(s.outputs.shape)])
    assert shapes == [(8, 3), (8, 3), (7, 3)]


def test_features_beside_the_logits_are_not_guessed_at():
    with pytest.raises(TrackevalError, match="several outputs"):
        evaluate(model_of(lambda self, x: (x, x[:, :3])))


def test_a_last_sigmoid_gives_the_scores_of_the_logit_before_it():
    pairs = data.TensorDataset(INPUTS, (INPUTS[:, 0] > 0).float())
    squashed = evaluate(model_of(lambda self, x: x[:, :1].sigmoid()), pairs)
    logits = evaluate(model_of(lambda self, x: x[:, :1]), pairs)
    assert (logits.metrics["accuracy"], logits.to_dict()["warnings"]) == (1, [])
    assert squashed.metrics == pytest.approx(logits.metrics, abs=1e-5)


def test_a_metric_that_ignores_its_weights_is_refused():
    def middle(records, weights):
        return np.median(records["loss"])

    median = trackeval.Metric("median", ["loss"], compute=middle, higher_is_better=False)
    with pytest.raises(TrackevalError, match="ignores its weights"):
        evaluate(PLAIN, metrics=[median])
