"""A small project for each task, with two checkpoints and 24 samples in 12 groups."""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers
from PIL import Image

from tests.kit import speech
from tests.kit import transformers as tiny
from tests.kit.processes import corpus_project, noise_project

SAMPLES = 24
MODELS = ("old", "new")
NETS = """
import torch

class Segmenter(torch.nn.Conv2d):
    def __init__(self):
        super().__init__(3, 3, 1)

class Detector(torch.nn.Linear):
    def __init__(self):
        super().__init__(3, 4)

    def forward(self, images):
        found = [super(Detector, self).forward(image[:, 0, 0] - 0.5) for image in images]
        one = torch.ones(1, device=images[0].device)
        box, labels = torch.stack([4 * one, 4 * one, 20 * one, 20 * one], 1), one.long()
        return [{"boxes": box + 8 * x, "labels": labels, "scores": x[:1].sigmoid()} for x in found]

class Masker(Detector):
    def forward(self, images):
        found, places = super().forward(images), torch.arange(32, device=images[0].device)
        for each in found:
            x, y, right, bottom = each["boxes"][0]
            rows, columns = (places >= y) & (places < bottom), (places >= x) & (places < right)
            each["masks"] = (rows[:24, None] & columns)[None, None].float()
        return found

class Poser(Detector):
    def forward(self, images):
        return [x | {"keypoints": x["boxes"].view(1, 2, 2)} for x in super().forward(images)]
"""


@dataclass
class Example:
    data: dict
    request: dict
    """What a served model can be asked."""
    architecture: str | None = None


def _random():
    return np.random.default_rng(0)


def _site(number):
    """Each sample's folder, which is its group."""
    return f"s{number % 12}"


def _images(name):
    namespace, random = {}, _random()
    Path("nets.py").write_text(NETS)
    exec(NETS, namespace)
    for seed, model in enumerate(MODELS):
        torch.manual_seed(seed)
        torch.save(namespace[name]().state_dict(), model)
    files = [f"{_site(n)}/{n}.png" for n in range(SAMPLES)]
    for file in files:
        pixels = random.integers(256, size=(24, 32, 3), dtype=np.uint8)
        for folder, values in (("images", pixels), ("masks", pixels.argmax(2).astype(np.uint8))):
            Path(folder, file).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(values).save(Path(folder, file))
    return files, {"image": str(Path("images", files[0]).absolute())}


def _texts(kind, columns, **config):
    for seed, model in enumerate(MODELS):
        tiny.save(model, kind, seed, **config)
    random = _random()
    texts = [f"w{n} {tiny.sentence(random)}" for n in range(SAMPLES)]
    table = pd.DataFrame({"folder": list(map(_site, range(SAMPLES)))} | columns(texts, random))
    table.to_json("val.jsonl", orient="records", lines=True)
    return Example({"source": "val.jsonl"}, {"text": texts[0]})


def detection(net="Detector", **data):
    files, request = _images(net)
    shapes = {"segmentation": [[4, 4, 20, 4, 20, 20, 4, 20]], "keypoints": [4, 4, 2, 20, 20, 2]}
    size, box = {"width": 32, "height": 24}, {"category_id": 1, "bbox": [4, 4, 16, 16]} | shapes
    truth = {
        "images": [
            {"id": n, "file_name": f, "folder": _site(n)} | size for n, f in enumerate(files)
        ],
        "annotations": [{"image_id": n} | box for n in range(SAMPLES)],
        "categories": [{"id": 1, "name": "box"}],
    }
    Path("val.json").write_text(json.dumps(truth))
    return Example(
        {"source": "val.json", "classes": ["none", "box"]} | data, request, f"nets.py:{net}"
    )


def segmentation():
    data = {"source": "images", "masks": "masks", "preprocess": {"mean": 0.5, "std": 0.1}}
    return Example(data, _images("Segmenter")[1], "nets.py:Segmenter")


def regression():
    def columns(texts, random):
        return {"text": texts, "label": random.normal(size=SAMPLES)}

    return _texts("BertForSequenceClassification", columns, num_labels=1)


def multi_label():
    def columns(texts, random):
        return {"text": texts} | {name: random.integers(2, size=SAMPLES) for name in "cab"}

    return _texts("BertForSequenceClassification", columns, id2label=dict(enumerate("cab")))


def token_classification():
    tags = ["O", "B-X", "I-X"]

    def columns(texts, random):
        words = [text.split() for text in texts]
        return {"tokens": words, "tags": [random.choice(tags, len(each)) for each in words]}

    return _texts("BertForTokenClassification", columns, id2label=dict(enumerate(tags)))


def language_modeling():
    example = _texts("LlamaForCausalLM", lambda texts, _: {"text": texts}, num_key_value_heads=2)
    example.data["preprocess"] = {"max_length": 8, "bos": False}
    return example


def multiple_choice():
    def columns(texts, random):
        choices = [[f"w{n} {tiny.sentence(random, 4)}" for n in range(3)] for _ in texts]
        return {"question": texts, "choices": choices, "answer": random.integers(3, size=SAMPLES)}

    example = _texts("LlamaForCausalLM", columns, num_key_value_heads=2)
    example.request = {"question": "w1 w2", "choices": ["w3", "w4 w5"]}
    return example


def text_generation():
    example = _texts("LlamaForCausalLM", lambda texts, _: {"prompt": texts}, num_key_value_heads=2)
    table = pd.read_json("val.jsonl", lines=True)
    model, tokenizer = transformers.LlamaForCausalLM.from_pretrained("old"), tiny.tokenizer()

    def answer(prompt):
        """The old model's own, so that the new one breaks it."""
        tokens = torch.tensor([tokenizer(prompt)["input_ids"][:-1]])
        said = model.generate(tokens, max_new_tokens=3)[0, tokens.shape[1] :]
        return tokenizer.decode(said, skip_special_tokens=True) or "w1"

    table["completion"] = table["prompt"].map(answer)
    table.to_json("val.jsonl", orient="records", lines=True)
    return Example(example.data | {"max_new_tokens": 3}, {"prompt": table["prompt"][0]})


def similarity():
    def columns(texts, random):
        return {"text": texts, "text_pair": texts[::-1], "score": random.random(SAMPLES)}

    example = _texts("BertModel", columns)
    example.data["preprocess"] = {"pooling": "mean", "similarity": "cosine"}
    example.request["text_pair"] = "w1"
    return example


def reranking():
    def columns(texts, random):
        negatives = [[tiny.sentence(random) + " d" for _ in range(4)] for _ in texts]
        return {"query": texts, "positive": texts[::-1], "negative": negatives}

    example = _texts("BertForSequenceClassification", columns, num_labels=1)
    example.request = {"query": "w1 w2", "passage": "w3"}
    return example


def speech_recognition():
    for seed, model in enumerate(MODELS):
        speech.save_ctc(model, seed)
    rows = [{"folder": _site(n)} for n in range(SAMPLES)]
    speech.write_clips("clips", rows)
    return Example({"source": "clips"}, {"audio": str(Path("clips/0.wav").absolute())})


EXAMPLES = {
    "object-detection": detection,
    "instance-segmentation": partial(detection, "Masker"),
    "keypoints": partial(detection, "Poser", sigmas=[0.1, 0.2]),
    "segmentation": segmentation,
    "regression": regression,
    "multi-label": multi_label,
    "token-classification": token_classification,
    "language-modeling": language_modeling,
    "multiple-choice": multiple_choice,
    "text-generation": text_generation,
    "similarity": similarity,
    "reranking": reranking,
    "speech-recognition": speech_recognition,
}
TASKS = ["image-classification", "text-classification", "retrieval", *EXAMPLES]


def pipeline_for(task):
    """Write a small project for the task, and name its pipeline."""
    if task == "image-classification":
        noise_project(samples=24)
        return "noise.yaml"
    if task == "retrieval":
        corpus_project(30)
        return "corpus.yaml"
    data, architecture = {"source": "a.csv"}, None
    if task == "text-classification":
        tiny.save("old", "BertForSequenceClassification")
        random = np.random.default_rng(0)
        rows = (f"{tiny.sentence(random)},{n % 2}\n" for n in range(24))
        Path("a.csv").write_text("text,label\n" + "".join(rows))
    else:
        example = EXAMPLES[task]()
        data, architecture = example.data, example.architecture
    load = {"checkpoint": "old", "architecture": architecture}
    settings = {"task": task, "load": load, "data": data, "evaluate": {"batch_size": 8}}
    Path("task.yaml").write_text(json.dumps(settings | {"track": "none"}))
    return "task.yaml"
