"""A predictor takes raw inputs and needs no data set."""

import pytest
import timm
import torch
from PIL import Image

from tests.kit import transformers as tiny
from tests.kit.config import read_pipeline
from trackeval.commands.job import Job
from trackeval.commands.stages import load
from trackeval.distributed.group import ProcessGroup
from trackeval.utils.progress import Progress

TEXTS = ["w1 w2 w3 w4", "w5"]


def predictor(*settings):
    config = read_pipeline(None, [*settings, "data.source=absent", "evaluate.device=cpu"])
    return load(Job(config), ProcessGroup(), Progress())


def test_an_image_classifier_takes_files_and_images_as_timm_does():
    model = timm.create_model("test_resnet", num_classes=3).eval()
    torch.nn.init.normal_(model.fc.weight)
    timm.models._hub.save_for_hf(model, "model", safe_serialization=True)
    image = Image.effect_mandelbrot((200, 170), (-2, -1, 1, 1), 50).convert("RGB")
    image.save("image.png")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    expected = model(transform(image)[None]).detach().expand(2, 3)

    predictions = predictor("load.checkpoint=model").predict(["image.png", image])

    assert predictions.columns["logits"] == pytest.approx(expected, abs=1e-5)


def test_a_text_classifier_takes_texts_as_transformers_does():
    model = tiny.save("model", "BertForSequenceClassification")
    expected = model(**tiny.tokenizer()(TEXTS, padding=True, return_tensors="pt")).logits.detach()

    predictions = predictor("load.checkpoint=model", "task=text-classification").predict(TEXTS)

    assert predictions.columns["logits"] == pytest.approx(expected, abs=1e-5)


def test_an_encoder_takes_texts_as_sentence_transformers_does():
    from sentence_transformers import SentenceTransformer

    tiny.save("bert")
    reference = SentenceTransformer("bert", device="cpu")
    reference.save("model")
    expected = reference.encode(TEXTS, convert_to_tensor=True, normalize_embeddings=True)

    predictions = predictor("load.checkpoint=model", "task=retrieval").predict(TEXTS)

    assert predictions.columns["embedding"] == pytest.approx(expected, abs=1e-5)
