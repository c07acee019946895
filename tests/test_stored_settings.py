"""What a checkpoint says of itself is followed, as by its writer's own loader, or refused."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image

import trackeval
from tests.kit import generation
from tests.kit import transformers as tiny
from tests.kit.backends import only
from tests.kit.project import paint, used
from tests.kit.tasks import EXAMPLES
from trackeval import TrackevalError

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.slow]
TEXTS = ["W3 w4", "w1", "w5 w6 w7 w8 w9 w10 w11 w12 w13 w14", "w20 w21 w22 w23"]
CLASSIFIER = "BertForSequenceClassification"


def edit(path, **changes):
    stored = json.loads(Path(path).read_text()) if Path(path).exists() else {}
    Path(path).write_text(json.dumps(stored | changes))


def classify(checkpoint="model", *overrides):
    pd.DataFrame({"text": TEXTS, "label": 0}).to_csv("dev.csv", index=False)
    settings = ["task=text-classification", "track=none", *overrides]
    return trackeval.run(None, settings, checkpoint=checkpoint, data="dev.csv")


def assert_losses(run, logits):
    wanted = -torch.cat(list(logits)).log_softmax(1)[:, 0]
    assert run.records().sort_by("id")["loss"].to_pylist() == pytest.approx(
        wanted.tolist(), abs=1e-4
    )


def each_alone(model, folder="model"):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return [
        model.eval()(**tokenizer(t, truncation=True, return_tensors="pt")).logits for t in TEXTS
    ]


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("config.json", {"hidden_act": "relu"}),
        ("config.json", {"layer_norm_eps": 0.5}),
        ("config.json", {"is_decoder": True}),
        ("config.json", {"problem_type": "single_label_classification"}),
        ("config.json", {"return_dict": True, "output_hidden_states": True}),
        ("tokenizer_config.json", {"do_lower_case": False}),
        ("tokenizer_config.json", {"model_max_length": 5}),
        ("tokenizer_config.json", {"model_max_length": 5, "truncation_side": "left"}),
        ("tokenizer_config.json", {"padding_side": "left"}),
    ],
)
def test_transformers_settings(file, change):
    tiny.save("model", CLASSIFIER)
    edit(f"model/{file}", **change)
    assert_losses(
        classify(),
        each_alone(transformers.AutoModelForSequenceClassification.from_pretrained("model")),
    )


def test_a_configuration_may_name_its_weights():
    named = tiny.save("other", CLASSIFIER, seed=1)
    tiny.save("model", CLASSIFIER)
    Path("other/model.safetensors").rename("model/tuned.safetensors")
    edit("model/config.json", transformers_weights="tuned.safetensors")
    assert_losses(classify(), each_alone(named))


def test_a_head_for_another_task_is_refused_though_its_weights_fit():
    tiny.save("model", CLASSIFIER)
    edit("model/config.json", architectures=["BertForMultipleChoice"])
    with pytest.raises(TrackevalError, match="saved as BertForMultipleChoice"):
        classify()


ADAPTERS = {
    "plain": ("LoraConfig", {}),
    "scaled": ("LoraConfig", {"use_rslora": True, "lora_alpha": 3, "alpha_pattern": {"value": 9}}),
    "dora": ("LoraConfig", {"use_dora": True}),
    "ranks": ("LoraConfig", {"rank_pattern": {"query": 2}, "bias": "all"}),
    "embeddings": ("LoraConfig", {"target_modules": ["word_embeddings", "query"]}),
    "pissa": ("LoraConfig", {"init_lora_weights": "pissa", "r": 2}),
    "saved pooler": ("LoraConfig", {"modules_to_save": ["pooler"]}),
    "ia3": ("IA3Config", {}),
    "prompt": ("PromptTuningConfig", {"num_virtual_tokens": 3}),
}


def save_adapter(kind, settings):
    import peft

    config = getattr(peft, kind)(task_type="SEQ_CLS", **settings)
    adapted = peft.get_peft_model(tiny.save("base", CLASSIFIER), config)
    with torch.no_grad():
        for parameter in adapted.parameters():
            parameter += parameter.requires_grad * 0.3 * torch.randn_like(parameter)
    adapted.save_pretrained("adapter")
    base = transformers.AutoModelForSequenceClassification.from_pretrained("base")
    return peft.PeftModel.from_pretrained(base, "adapter")


@pytest.mark.parametrize("name", ADAPTERS)
def test_peft_settings(name):
    theirs = save_adapter(*ADAPTERS[name])
    assert_losses(classify("adapter", "load.base=base"), each_alone(theirs, "base"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"from_a_newer_peft": 2}, "from_a_newer_peft=2"),
        ({"megatron_config": {"a": 1}}, "megatron_config"),
        ({"target_modules": ["key"]}, "does not fit"),
    ],
)
def test_peft_settings_that_are_refused(change, message):
    save_adapter("LoraConfig", {})
    edit("adapter/adapter_config.json", **change)
    with pytest.raises(TrackevalError, match=message):
        classify("adapter", "load.base=base")


def save_sentence_model(pooling="mean", **options):
    from sentence_transformers import SentenceTransformer, models

    tiny.save("bert")
    modules = [models.Transformer("bert"), models.Pooling(16, pooling), models.Dense(16, 8)]
    SentenceTransformer(modules=modules, device="cpu", **options).save(
        "model", create_model_card=False
    )


def embed():
    pool = {"question": "w1", "positive_ctxs": [{"text": "w2"}], "negative_ctxs": [{"text": "w3"}]}
    Path("dev.json").write_text(json.dumps([pool]))
    run = trackeval.run(None, ["task=retrieval", "track=none"], checkpoint="model", data="dev.json")
    return np.array([each["embedding"] for each in trackeval.load(run).predict(TEXTS)])


MODEL, TEXT = "config_sentence_transformers.json", "sentence_bert_config.json"


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {MODEL: {"truncate_dim": 4}},
        {MODEL: {"prompts": {"query": "q : "}}},
        {MODEL: {"prompts": {"query": "q : "}}, "1_Pooling/config.json": {"include_prompt": False}},
        {TEXT: {"max_seq_length": 4}},
        {TEXT: {"do_lower_case": True}, "tokenizer_config.json": {"do_lower_case": False}},
        {"2_Dense/config.json": {"activation_function": "torch.nn.modules.activation.ReLU"}},
        *(
            {"1_Pooling/config.json": {"pooling_mode": mode}}
            for mode in ("cls", "max", "lasttoken")
        ),
    ],
    ids=str,
)
def test_sentence_transformers_settings(changes):
    from sentence_transformers import SentenceTransformer

    save_sentence_model(similarity_fn_name="dot")
    for file, change in changes.items():
        edit(f"model/{file}", **change)
    theirs = SentenceTransformer("model", device="cpu").encode_query(TEXTS, batch_size=1)
    assert embed() == pytest.approx(theirs, abs=1e-4)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        (MODEL, {"model_type": "SparseEncoder"}, "SparseEncoder"),
        (MODEL, {"similarity_fn_name": "manhattan"}, "manhattan"),
        (TEXT, {"processing_kwargs": {"text": {"max_length": 3}}}, "processing_kwargs"),
        ("1_Pooling/config.json", {"pooling_mode": "weightedmean"}, "weightedmean"),
        ("2_Dense/config.json", {"use_residual": True}, "use_residual"),
        ("2_Dense/config.json", {"activation_function": "mine.Tanh"}, "mine.Tanh"),
    ],
)
def test_sentence_transformers_settings_that_are_refused(file, change, message):
    save_sentence_model()
    edit(f"model/{file}", **change)
    with pytest.raises(TrackevalError, match=message):
        embed()


@pytest.fixture
def photos():
    Path("photos/0").mkdir(parents=True)
    for number in range(3):
        pixels = np.random.default_rng(number).integers(0, 256, (50, 70, 3), np.uint8)
        Image.fromarray(pixels).save(f"photos/0/{number}.png")
    return [Image.open(path) for path in sorted(Path("photos/0").iterdir())]


def classify_photos(checkpoint, *overrides):
    settings = ["track=none", "data.classes=[0, 1, 2]", *overrides]
    return trackeval.run(None, settings, checkpoint=checkpoint, data="photos")


@pytest.mark.parametrize(
    "change",
    [
        {"crop_mode": "squash", "crop_pct": 0.7},
        {"interpolation": "nearest", "input_size": [3, 40, 56]},
        {"mean": [0.1, 0.2, 0.3], "std": [2, 3, 4]},
        {"test_input_size": [3, 96, 96], "test_crop_pct": 0.5},
    ],
    ids=str,
)
def test_timm_settings(photos, change):
    import timm
    from timm.models._hub import save_for_hf

    model = timm.create_model("test_resnet", num_classes=3, global_pool="max")
    model.pretrained_cfg |= change
    save_for_hf(model, "hub", model_args={"global_pool": "max"}, safe_serialization=True)
    theirs = timm.create_model("local-dir:hub", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))
    assert_losses(classify_photos("hub"), [theirs(transform(each)[None]) for each in photos])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input_img_mode": "YCbCr"}, "input_img_mode"),
        ({"naflex_loader": True}, "naflex_loader"),
        ({"dataset": "hfds/org/name"}, "order of its classes from its dataset"),
    ],
)
def test_timm_settings_that_are_refused(change, message):
    import timm

    weights = timm.create_model("test_resnet", num_classes=2).state_dict()
    torch.save({"arch": "test_resnet", "version": 2, "state_dict": weights, "args": change}, "c.pt")
    paint(Path("val/a/0.png"), "red")
    paint(Path("val/b/0.png"), "blue")
    with pytest.raises(TrackevalError, match=message):
        trackeval.run(None, ["track=none"], checkpoint="c.pt", data="val")


@pytest.mark.parametrize(
    "change",
    [{"do_normalize": False}, {"resample": 0}, {"rescale_factor": 0.01}, {"image_mean": [0, 1, 2]}],
    ids=str,
)
def test_an_image_processors_settings(photos, change):
    config = transformers.ViTConfig(
        image_size=32, num_labels=3, initializer_range=0.5, **tiny.SIZES
    )
    model = transformers.ViTForImageClassification(config).eval()
    model.save_pretrained("model")
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}, **change).save_pretrained(
        "model"
    )
    theirs = transformers.AutoImageProcessor.from_pretrained("model")
    assert_losses(classify_photos("model"), [model(**theirs(photos, return_tensors="pt")).logits])


LIGHTNING = """
import lightning, torch

class Lit(lightning.LightningModule):
    def __init__(self, temperature=1.0, activation=None):
        super().__init__()
        self.save_hyperparameters()
        self.head, self.shift = torch.nn.Linear(3, 3), 0

    def forward(self, images):
        return self.head(images.mean((2, 3)) + self.shift) / self.hparams.temperature

    def on_save_checkpoint(self, checkpoint):
        checkpoint["shift"] = self.shift

    def on_load_checkpoint(self, checkpoint):
        self.shift = checkpoint["shift"]
"""


def save_lightning(path, shift=0, **arguments):
    import runpy

    import lightning

    Path("lit.py").write_text(LIGHTNING)
    torch.manual_seed(0)
    model = runpy.run_path("lit.py")["Lit"](**arguments)
    model.shift = shift
    trainer = lightning.Trainer(logger=False, accelerator="cpu")
    trainer.strategy.connect(model)
    trainer.save_checkpoint(path)
    return type(model)


LIT = ("load.architecture=lit.py:Lit", "data.preprocess={resize: none}")


def test_lightnings_hyperparameters_and_its_hook(photos):
    theirs = save_lightning("lit.ckpt", shift=3, temperature=0.25).load_from_checkpoint("lit.ckpt")
    pixels = torch.tensor(np.stack(photos)).permute(0, 3, 1, 2) / 255
    run = classify_photos("lit.ckpt", *LIT)
    assert_losses(run, [theirs(pixels)])
    assert used(run)["hyperparameters"] == "temperature"
    served = trackeval.load(run, allow_code=True).predict(photos)
    assert [each["confidence"] for each in served] == pytest.approx(
        run.records()["confidence"].to_pylist()
    )


def test_a_hyperparameter_that_is_an_object_is_refused(photos):
    save_lightning("lit.ckpt", activation=torch.nn.Tanh())
    with pytest.raises(TrackevalError, match="hyperparameter activation is an object"):
        classify_photos("lit.ckpt", *LIT)


@only("mlflow-sqlite")
def test_the_stored_arguments_of_mlflows_pipeline(backend):
    import mlflow

    parts = {"model": tiny.save("model", CLASSIFIER), "tokenizer": tiny.tokenizer()}
    common = {"task": "text-classification", "pip_requirements": []}
    for name, config in (
        ("cut", {"max_length": 4, "truncation": True}),
        ("other", {"function_to_apply": "sigmoid"}),
    ):
        mlflow.transformers.save_model(parts, name, model_config=config, **common)

    theirs = mlflow.pyfunc.load_model("cut").predict(TEXTS)
    ours = classify("cut").records().sort_by("id")["confidence"].to_pylist()
    assert ours == pytest.approx(list(theirs["score"]), abs=1e-4)
    with pytest.raises(TrackevalError, match="function_to_apply='sigmoid'"):
        classify("other")


@pytest.mark.parametrize(
    ("task", "pipeline"),
    [
        ("text-generation", "text-generation"),
        ("token-classification", "ner"),
        ("speech-recognition", "automatic-speech-recognition"),
    ],
)
def test_mlflows_flavor_is_scored_as_the_folder_that_it_was_saved_from(task, pipeline, monkeypatch):
    import mlflow

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)  # MLflow seeks a card.
    data = EXAMPLES[task]().data
    theirs = transformers.pipeline(pipeline, "old", device="cpu")
    mlflow.transformers.save_model(theirs, "flavor", pip_requirements=[])

    settings = {"task": task, "data": data, "track": "none"}
    plain, flavor = (trackeval.run(settings, checkpoint=name) for name in ("old", "flavor"))
    said = "tags" if pipeline == "ner" else "prediction"
    assert flavor.records()[said] == plain.records()[said]
    assert flavor.doubts == plain.doubts


@pytest.mark.parametrize(
    ("stored", "named"),
    [
        ({"model_config": {"max_length": 9}}, "max_length=9"),
        ({"prompt_template": "q : {prompt}"}, "prompt_template="),
    ],
)
def test_what_mlflow_adds_to_a_generator_is_refused(stored, named):
    import mlflow

    parts = {"model": tiny.save("model", "GPT2LMHeadModel"), "tokenizer": tiny.tokenizer()}
    mlflow.transformers.save_model(
        parts, "flavor", task="text-generation", pip_requirements=[], **stored
    )
    with pytest.raises(TrackevalError, match=named):
        generation.evaluate(["w1"], checkpoint="flavor")
