"""A predictor takes raw inputs, needs no data set, and can be shared by threads."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pydantic
import pytest
import timm
import torch
from PIL import Image

import trackeval
from tests.kit import transformers as tiny
from tests.kit.predictors import TASKS, Model, Recipe, Runtime

TEXTS = ["w1 w2 w3 w4", "w5"]


def predictor(task, module, **recipe):
    model = Model(module, Path("model"), Runtime(torch.device("cpu")))
    return TASKS[task].predictor(model, Recipe(**recipe))


def test_a_recipe_cannot_be_changed():
    with pytest.raises(pydantic.ValidationError, match="frozen"):
        Recipe(classes=["a", "b"]).classes = ["b", "a"]


def test_an_image_classifier_takes_files_and_images_as_timm_does():
    model = timm.create_model("test_resnet", num_classes=3).eval()
    torch.nn.init.normal_(model.fc.weight)
    image = Image.effect_mandelbrot((200, 170), (-2, -1, 1, 1), 50).convert("RGB")
    image.save("image.png")
    config = timm.data.resolve_model_data_config(model)
    expected = model(timm.data.create_transform(**config)(image)[None]).detach().expand(2, 3)
    steps = {name: config[name] for name in ("crop_pct", "interpolation", "mean", "std")}
    steps["size"] = config["input_size"][1:]

    classifier = predictor("image-classification", model, classes=list("abc"), preprocess=steps)
    predictions = classifier.predict(["image.png", image])

    assert predictions["logits"] == pytest.approx(expected, abs=1e-5)
    assert predictions["label"] == ["abc"[expected[0].argmax()]] * 2


def test_a_text_classifier_takes_texts_as_transformers_does():
    model = tiny.save("model", "BertForSequenceClassification")
    expected = model(**tiny.tokenizer()(TEXTS, padding=True, return_tensors="pt")).logits.detach()
    recipe = {"classes": list(model.config.label2id), "preprocess": {"max_length": 16}}

    predictions = predictor("text-classification", model, **recipe).predict(TEXTS)

    assert predictions["logits"] == pytest.approx(expected, abs=1e-5)


def test_an_encoder_takes_texts_as_sentence_transformers_does():
    from sentence_transformers import SentenceTransformer

    tiny.save("bert")
    reference = SentenceTransformer("bert", device="cpu")
    reference.save("model")
    expected = reference.encode(TEXTS, convert_to_tensor=True, normalize_embeddings=True)
    passages = {"positive_ctxs": [{"text": "w2"}], "negative_ctxs": [{"text": "w3"}]}
    Path("questions.json").write_text(json.dumps([{"question": "w1", **passages}]))
    run = trackeval.run(None, ["track=none"], checkpoint="model", data="questions.json")

    answers = trackeval.load(run.path).predict(TEXTS)

    assert torch.tensor([each["embedding"] for each in answers]) == pytest.approx(
        expected, abs=1e-5
    )


def test_two_threads_are_inside_a_language_model_at_once_and_each_gets_its_own_loss():
    model = tiny.save("model", "GPT2LMHeadModel")
    texts = ["w1 w2 w3 w4 w5 w6", "w7 w8 w9"]
    tokens = [tiny.tokenizer()(t, add_special_tokens=False, return_tensors="pt") for t in texts]
    expected = [model(each.input_ids, labels=each.input_ids).loss.item() for each in tokens]
    windows = {"max_length": 16, "stride": 8, "bos": False}
    scorer = predictor("language-modeling", model, preprocess=windows)
    both = threading.Barrier(2, timeout=30)

    def meet(*_):
        both.wait()

    model.transformer.register_forward_hook(meet)

    with ThreadPoolExecutor(2) as pool:
        losses = list(pool.map(lambda text: scorer.predict([text])["loss"][0], texts))

    assert losses == pytest.approx(expected, abs=1e-5)
