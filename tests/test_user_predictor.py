"""`load.predictor`: a model in the user's own runtime is scored, gated and served."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, log_loss
from sklearn.pipeline import make_pipeline

import trackeval
from tests.kit import warm
from tests.kit.backends import only
from tests.kit.project import PIPELINES, cli, cli_json, start, write_policy, wrong_usage
from tests.kit.tasks import EXAMPLES
from trackeval import TrackevalError

HEADER = """
import functools, numpy as np, torch, transformers

@functools.cache
def hub(checkpoint, kind):
    model = getattr(transformers, kind).from_pretrained(checkpoint).eval()
    return model, transformers.AutoTokenizer.from_pretrained(checkpoint)

def own(checkpoint, name):
    import nets
    (model := getattr(nets, name)()).load_state_dict(torch.load(checkpoint))
    return model

def pixels(image):
    return torch.tensor(np.array(image)).permute(2, 0, 1) / 255

def load(checkpoint):
    return lambda inputs: [answer(checkpoint, each) for each in inputs]

def answer(checkpoint, given):
"""
# Each runs the task's example checkpoint with its library alone.
ANSWERS = {
    "object-detection": """
    (found,) = own(checkpoint, "Detector")([pixels(given)])
    return found | {"labels": ["box"]}
""",
    "segmentation": """
    scores = own(checkpoint, "Segmenter")((pixels(given)[None] - 0.5) / 0.1)[0]
    return {"mask": scores.argmax(0), "labels": ["0", "1", "2"]}
""",
    "regression": """
    model, tokenizer = hub(checkpoint, "AutoModelForSequenceClassification")
    return {"prediction": model(**tokenizer(given, return_tensors="pt")).logits[0, 0]}
""",
    "multi-label": """
    model, tokenizer = hub(checkpoint, "AutoModelForSequenceClassification")
    chances = model(**tokenizer(given, return_tensors="pt")).logits[0].sigmoid()
    return {"probabilities": dict(zip("cab", chances))}
""",
    "token-classification": """
    model, tokenizer = hub(checkpoint, "AutoModelForTokenClassification")
    tokens = tokenizer(given, is_split_into_words=True, return_tensors="pt")
    places = [tokens.word_ids().index(word) for word in range(len(given))]
    confidences, numbers = model(**tokens).logits[0, places].softmax(1).max(1)
    tags = [model.config.id2label[number] for number in numbers.tolist()]
    return {"tags": tags, "confidences": confidences}
""",
    "language-modeling": """
    model, tokenizer = hub(checkpoint, "AutoModelForCausalLM")
    tokens = tokenizer(given, add_special_tokens=False, return_tensors="pt").input_ids
    return {"loss": model(tokens, labels=tokens).loss, "tokens": tokens.shape[1] - 1}
""",
    "similarity": """
    model, tokenizer = hub(checkpoint, "AutoModel")
    a, b = (model(**tokenizer(text, return_tensors="pt"))[0][0].mean(0) for text in given)
    return {"similarity": torch.cosine_similarity(a, b, 0)}
""",
}
COLOURS = """
import json
import numpy as np

def load(checkpoint, power=1):
    names = json.loads((checkpoint / "names.json").read_text())

    def predict(images):
        shares = [np.array(image).mean((0, 1)) ** power + 1 for image in images]
        return [{"probabilities": dict(zip(names, each / each.sum()))} for each in shares]

    return predict
"""


def run(task, data, *overrides, checkpoint="old", **load):
    pipeline = {"task": task, "load": load, "data": data, "track": "none"}
    return trackeval.run(pipeline, overrides, checkpoint=checkpoint)


def function(body):
    Path("own.py").write_text(f"def load(checkpoint):\n    return lambda inputs: {body}\n")
    return "load.predictor=own.py:load", "load.architecture=null", "data.preprocess={}"


@pytest.mark.parametrize("task", ANSWERS)
def test_it_gets_the_scores_and_the_answers_of_the_same_model_run_by_us(task):
    example = EXAMPLES[task]()
    if task == "language-modeling":
        example.data["preprocess"] = {"bos": False}
    ours = run(task, example.data, architecture=example.architecture)
    Path("own.py").write_text(HEADER + ANSWERS[task].lstrip("\n"))
    data = {
        key: value for key, value in example.data.items() if key not in ("preprocess", "classes")
    }

    data |= {"classes": list("abc")} if task == "multi-label" else {}  # They name its columns.

    theirs = run(task, data, predictor="own.py:load")

    expected = dict(ours.metrics)
    if task == "language-modeling":
        del expected["accuracy"]
    assert theirs.metrics == pytest.approx(expected, abs=1e-4, nan_ok=True)
    assert theirs.to_dict()["data"]["digest"] == ours.to_dict()["data"]["digest"]
    (answer,), (wanted,) = (
        trackeval.load(each.path, allow_code=True).predict([example.request])
        for each in (theirs, ours)
    )
    assert answer.keys() == wanted.keys()
    for name, value in wanted.items():
        is_exact = np.asarray(value).dtype.kind != "f"
        assert answer[name] == (value if is_exact else pytest.approx(np.array(value), abs=1e-4))


def test_a_detectors_name_that_the_annotations_lack_is_a_doubt_until_its_classes_are_listed():
    source = {"source": EXAMPLES["object-detection"]().data["source"]}
    found = '{"boxes": [[4, 4, 20, 20]] * 2, "labels": ["box", "crate"], "scores": [0.9, 0.8]}'
    function(f"[{found}]")

    def doubts(**data):
        done = run("object-detection", source | data, predictor="own.py:load")
        assert done.metrics["map"] == pytest.approx(1)
        return [doubt["name"] for doubt in done.to_dict()["doubts"]]

    assert doubts() == ["class-names"]
    assert doubts(classes=["box", "crate"]) == []
    with pytest.raises(TrackevalError, match=r"'crate', which data\.classes lacks"):
        doubts(classes=["box"])


def test_an_encoder_is_told_queries_from_passages():
    passages = {"positive_ctxs": [{"title": "t", "text": "aa"}], "negative_ctxs": [{"text": "b"}]}
    questions = [{"question": text, **passages} for text in ("a", "a?", "b")]
    Path("questions.json").write_text(json.dumps(questions))
    Path("old").touch()
    vector = '[x["text"].count("a"), x["text"].count("b") * (1 + (x["kind"] == "query"))]'
    function(f'[{{"embedding": {vector}}} for x in inputs]')

    done = run("retrieval", {"source": "questions.json"}, predictor="own.py:load")

    records = done.records().to_pydict()
    assert records["rank"] == [1, 1, 2]
    assert records["loss"] == pytest.approx(np.log1p(np.exp([-2, -2, 2])))


def reviews(seed, count=120):
    random = np.random.default_rng(seed)
    labels = random.choice(["good", "bad", "so-so"], count)
    words = [*np.unique(labels), "film", "plot"]
    texts = [f"w{n} {label} {' '.join(random.choice(words, 3))}" for n, label in enumerate(labels)]
    return pd.DataFrame({"text": texts, "label": labels})


@only("mlflow-sqlite")
@pytest.mark.slow
def test_a_scikit_learn_model_goes_from_its_file_to_a_served_champion(backend):
    import mlflow.pyfunc

    training, held_out = reviews(0), reviews(1)
    held_out.to_csv("reviews.csv", index=False)
    models = {}
    for name, strength in (("first.joblib", 0.5), ("second.joblib", 1)):
        model = make_pipeline(CountVectorizer(), LogisticRegression(C=strength))
        joblib.dump(models.setdefault(name, model.fit(training.text, training.label)), name)
    pipeline, champion = PIPELINES / "scikit_learn.yaml", backend.alias("champion")
    checks = ({"metric": "accuracy", "max_regression": 0.2}, {"metric": "accuracy", "min": 0.4})
    policy = ("--policy", write_policy(*checks))

    first = trackeval.run(pipeline, ["track=none"], checkpoint="first.joblib", data="reviews.csv")

    chances = models["first.joblib"].predict_proba(held_out.text)
    said = models["first.joblib"].predict(held_out.text)
    assert first.metrics["accuracy"] == pytest.approx(accuracy_score(held_out.label, said))
    assert first.metrics["loss"] == pytest.approx(log_loss(held_out.label, chances))
    outcome = cli_json("promote", first.path, "--to", champion, *policy)
    assert outcome["load_check"] == {"result": "reproduced", "reason": "", "samples": 8}
    assert "scikit-learn==" in Path(backend.download(0), "requirements.txt").read_text()
    served = mlflow.pyfunc.load_model(champion).predict(held_out[["text"]])
    assert list(served.label) == list(said)
    assert list(served.confidence) == pytest.approx(chances.max(1))

    # On other data, the champion is scored again from the files that its version holds.
    Path("first.joblib").unlink()
    reviews(2).to_csv("reviews.csv", index=False)
    second = trackeval.run(pipeline, ["track=none"], checkpoint="second.joblib", data="reviews.csv")
    again = ("--reevaluate", pipeline, "data.source=reviews.csv", "track=none")
    verdict = cli_json("gate", second.path, "--baseline", champion, *policy, *again)
    expected = models["first.joblib"].score(reviews(2).text, reviews(2).label)
    assert verdict["checks"][0]["baseline"] == pytest.approx(expected)


def test_a_folder_is_hashed_whole_and_served_with_its_arguments(project):
    Path("own.py").write_text(COLOURS)
    Path("model").mkdir()
    Path("model/names.json").write_text('["red", "green", "blue"]')
    Path("model/config.json").write_text("not JSON, and never read")
    options = {"checkpoint": "model", "predictor": "own.py:load", "args": {"power": 2}}

    first = run("image-classification", {"source": "val"}, **options)

    assert first.metrics["accuracy"] == 0.9
    with pytest.raises(TrackevalError, match="allow_code=True"):
        trackeval.load(first.path)
    (answer,) = trackeval.load(first.path, allow_code=True).predict(["val/green/0.png"])
    assert answer == {"label": "green", "confidence": pytest.approx(65026 / 65028)}
    Path("model/config.json").rename("model/other.json")
    second = run("image-classification", {"source": "val"}, **options)
    assert second.to_dict()["model"]["digest"] != first.to_dict()["model"]["digest"]


@pytest.mark.slow
@pytest.mark.usefixtures("no_gpu")
def test_it_shares_a_run_between_processes_and_resumes_only_with_the_same_code(project):
    Path("own.py").write_text(COLOURS)
    Path("model").mkdir()
    Path("model/names.json").write_text('["red", "green", "blue"]')
    settings = ["load.predictor=own.py:load", "data.source=val", "evaluate.batch_size=2"]
    arguments = ("run", *settings, "track=none", "--checkpoint", "model", "--out", "out")

    shown = cli_json(*arguments, "evaluate.parallel.processes=2", "evaluate.latency=true")

    assert shown["metrics"]["accuracy"] == 0.9 and shown["metrics"]["latency_p95_ms"] > 0
    size = write_policy({"metric": "parameters", "max": 10})
    cli("gate", "out", "--policy", size, "--allow-no-baseline", code=3)  # They are not known.
    Path("own.py").write_text(COLOURS.replace("power=1", "power=2"))
    refusal = cli_json(*arguments, "evaluate.latency=true", "--resume", code=1)
    assert "your code" in refusal["error"]


def test_arrays_reach_the_function_as_arrays():
    Path("rows.py").write_text(
        "import numpy as np\nrows = [(np.array([n, 2.5]), int(n > 2.5)) for n in range(6)]\n"
    )
    Path("old").touch()
    function('[{"probabilities": np.eye(2)[int(x[0] > x[1] + 1)]} for x in inputs]')
    Path("own.py").write_text("import numpy as np\n" + Path("own.py").read_text())

    done = run("classification", {"source": "rows.py:rows"}, predictor="own.py:load")

    assert done.metrics["accuracy"] == pytest.approx(5 / 6)
    served = trackeval.load(done.path, allow_code=True)
    assert served.predict([np.array([9, 1.0])])[0]["label"] == "1"


def test_a_function_whose_answers_depend_on_the_batch_gets_one_input_at_a_time(project):
    body = '[{"probabilities": [1 / len(inputs), 1 - 1 / len(inputs), 0]}] * len(inputs)'

    done = project.run(*function(body))

    assert set(done.records()["prediction"].to_pylist()) == {0}
    assert "one at a time" in done.to_dict()["warnings"][0]


@pytest.mark.parametrize(
    ("body", "told"),
    [
        ("[{'probabilities': [1, 0, 0]}]", "one mapping for each"),
        ("[{'label': 'red'} for _ in inputs]", "needs `probabilities`"),
        ("[{'probabilities': [3, -1, -1]} for _ in inputs]", "apply the softmax"),
        ("[{'probabilities': [0.5, 0.2, 0.1]} for _ in inputs]", "do not sum to 1"),
        ("[{'probabilities': 'red'} for _ in inputs]", "Give numbers"),
        ("[{'probabilities': [float('nan')] * 3} for _ in inputs]", "not finite .* sample blue/0"),
        ("[{'probabilities': [0.5, 0.5]} for _ in inputs]", "2 outputs, but data.classes names 3"),
        ("1 / 0", r"own\.py, line 2: ZeroDivisionError"),
    ],
)
def test_a_wrong_answer_is_explained(project, body, told):
    with pytest.raises(TrackevalError, match=told):
        project.run(*function(body))


@pytest.mark.parametrize(
    ("setting", "told"),
    [
        ("load.architecture=net.py:Net", "remove architecture"),
        ("data.preprocess.size=8", "data.preprocess.size would have no effect"),
        ("evaluate.precision=bf16", "its own device and precision"),
    ],
)
def test_a_setting_that_the_function_decides_is_refused(project, setting, told):
    with wrong_usage(told):
        project.run(*function("[{'probabilities': [1, 0, 0]} for _ in inputs]"), setting)


TRAIN = """
import json, sys
from ultralytics import YOLO, settings

settings.update(sync=False, mlflow=False, tensorboard=False)
options = dict(imgsz=64, epochs=25, batch=8, nbs=8, workers=0, mosaic=0, warmup_epochs=0)
quiet = dict(amp=False, plots=False, val=False, device="cpu", project=sys.argv[1], name="trained")
YOLO("yolov8n.yaml").train(data="shapes.yaml", **options, **quiet)
model, found = YOLO(f"{sys.argv[1]}/trained/weights/best.pt"), []
for image in json.load(open("val.json"))["images"]:
    (result,) = model.predict(f"images/val/{image['file_name']}", conf=0.001, verbose=False)
    for x1, y1, x2, y2, score, number in result.boxes.data.tolist():
        box = {"bbox": [x1, y1, x2 - x1, y2 - y1], "score": score}
        found.append({"image_id": image["id"], "category_id": int(number) + 1, **box})
json.dump(found, open("found.json", "w"))
"""
SERVE = """
import sys, mlflow.pyfunc, pandas as pd
image = open("images/val/0.png", "rb").read()
answers = mlflow.pyfunc.load_model(sys.argv[1]).predict(pd.DataFrame({"image": [image]}))
answers.to_json("served.json", orient="records")
"""


def draw_shapes(split, count):
    """Write YOLO's labels for training, and COCO's for scoring."""
    random, names = np.random.default_rng(count), ["square", "disc"]
    categories = [{"id": n + 1, "name": name} for n, name in enumerate(names)]
    coco = {"images": [], "annotations": [], "categories": categories}
    for folder in ("images", "labels"):
        Path(folder, split).mkdir(parents=True)
    for n in range(count):
        x, y, side = (int(each) for each in random.integers([2, 2, 20], [30, 30, 32]))
        draw = ImageDraw.Draw(image := Image.new("RGB", (64, 64)))
        (draw.rectangle, draw.ellipse)[n % 2]([x, y, x + side, y + side], ("red", "lime")[n % 2])
        image.save(f"images/{split}/{n}.png")
        centre = f"{(x + side / 2) / 64} {(y + side / 2) / 64}"
        Path(f"labels/{split}/{n}.txt").write_text(f"{n % 2} {centre} {side / 64} {side / 64}")
        coco["images"].append({"id": n, "file_name": f"{n}.png", "width": 64, "height": 64})
        box = {"bbox": [x, y, side, side], "area": side**2, "iscrowd": 0}
        coco["annotations"].append({"id": n + 1, "image_id": n, "category_id": n % 2 + 1, **box})
    Path(f"{split}.json").write_text(json.dumps(coco))
    splits = {"path": str(Path.cwd()), "train": "images/train", "val": "images/val"}
    Path("shapes.yaml").write_text(json.dumps(splits | {"names": names}))


@only("mlflow-sqlite")
@pytest.mark.slow
@pytest.mark.skipif(not find_spec("ultralytics"), reason="needs Ultralytics")
def test_a_yolo_model_goes_from_best_pt_to_a_served_champion(backend, monkeypatch, tmp_path):
    """Ultralytics changes torch and Pillow when it is imported, so it stays in other processes."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    Path("settings/Ultralytics").mkdir(parents=True)
    Path("settings/Ultralytics/Arial.ttf").touch()  # Or it would be downloaded.
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path / "settings"))
    monkeypatch.setenv("YOLO_OFFLINE", "true")
    monkeypatch.setenv("YOLO_AUTOINSTALL", "false")
    draw_shapes("train", 32)
    draw_shapes("val", 12)
    warm.run([sys.executable, "-c", TRAIN, tmp_path], check=True)
    truth = COCO("val.json")
    reference = COCOeval(truth, truth.loadRes("found.json"), "bbox")
    for step in (reference.evaluate, reference.accumulate, reference.summarize):
        step()

    data = ("--data", "val.json", "data.images=images/val", "track=none", "--out", "run")
    process = start(
        "run", PIPELINES / "yolo.yaml", "--checkpoint", "trained/weights/best.pt", *data
    )
    errors = process.communicate()[1]

    assert process.returncode == 0, errors
    assert reference.stats[0] > 0.05
    assert trackeval.open_run("run").metrics["map"] == pytest.approx(reference.stats[0], abs=1e-6)
    policy, champion = write_policy({"metric": "map", "min": 0.01}), backend.alias("champion")
    outcome = cli_json("promote", "run", "--to", champion, "--policy", policy)
    assert outcome["load_check"] == {"result": "reproduced", "reason": "", "samples": 8}
    shutil.rmtree("trained")
    environment = os.environ | {"MLFLOW_TRACKING_URI": backend.uri}
    subprocess.run([sys.executable, "-c", SERVE, champion], check=True, env=environment)
    (served,) = json.loads(Path("served.json").read_text())
    own = [each for each in json.loads(Path("found.json").read_text()) if each["image_id"] == 0]
    assert served["scores"] == pytest.approx([each["score"] for each in own], abs=1e-6)
    assert served["labels"][0] == ["square", "disc"][own[0]["category_id"] - 1]
