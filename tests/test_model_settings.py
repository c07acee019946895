"""Settings that a model's own library follows, and the advice of the messages about them."""

import json
import re
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file

import trackeval
from tests.kit import transformers as tiny
from tests.kit.backends import only
from tests.kit.loading import installable, load_directly
from tests.kit.project import cli, used
from trackeval import TrackevalError

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def case(shared):
    """Copy an acceptance case here. Returns a function that runs it, and its right values."""

    def copy(name):
        source = shared / "cases" / name
        shutil.copytree(source, ".", dirs_exist_ok=True, copy_function=shutil.copyfile)
        stored = json.loads(Path("case.json").read_text())
        words = stored["args"]
        checkpoint, data = (words[words.index(flag) + 1] for flag in ("--checkpoint", "--data"))

        def run(*more):
            overrides = [word for word in words if "=" in word]
            return trackeval.run(None, [*overrides, *more], checkpoint=checkpoint, data=data)

        return run, {name: pytest.approx(x, abs=1e-4) for name, x in stored["expected"].items()}

    return copy


def edit(path, *removed, **changed):
    stored = json.loads(Path(path).read_text()) if Path(path).exists() else {}
    Path(path).write_text(
        json.dumps({k: v for k, v in stored.items() if k not in removed} | changed)
    )


def test_a_detector_without_names_numbers_its_classes_from_zero(case):
    run, right = case("detr-one-class")
    edit("model/config.json", id2label={0: "LABEL_0"}, label2id={"LABEL_0": 0})
    assert run().metrics["map"] == right["map"]


@pytest.mark.parametrize(
    "stored",
    [
        {"sbert_ce_default_activation_function": "torch.nn.modules.activation.Sigmoid"},
        {"sentence_transformers": {"activation_fn": "torch.nn.modules.activation.Sigmoid"}},
        {"sentence_transformers": {"version": "4.0.1"}},
    ],
)
def test_an_older_cross_encoder_has_its_activation_in_its_configuration(case, stored):
    run, right = case("cross-encoder-sigmoid")
    for name in ("modules", "config_sentence_transformers", "sentence_bert_config"):
        Path(f"model/{name}.json").unlink()
    edit("model/config.json", **stored)
    assert run().metrics["mae"] == right["mae"]


def test_an_unknown_activation_is_refused_until_the_logit_is_asked_for(case):
    run, _ = case("cross-encoder-sigmoid")
    edit("model/config_sentence_transformers.json", activation_fn="mine.Sigmoid")
    with pytest.raises(TrackevalError, match=r"mine\.Sigmoid.*load\.outputs=logits"):
        run()
    model = transformers.AutoModelForSequenceClassification.from_pretrained("model")
    rows = np.loadtxt("val.csv", str, delimiter=",", skiprows=1)
    tokens = transformers.AutoTokenizer.from_pretrained("model")(
        rows[:, 0].tolist(), rows[:, 1].tolist(), padding=True, return_tensors="pt"
    )
    errors = model(**tokens).logits[:, 0].detach().numpy() - rows[:, 2].astype(float)
    assert run("load.outputs=logits").metrics["mae"] == pytest.approx(abs(errors).mean(), abs=1e-4)


def test_a_tagger_gets_spaces_if_it_is_told_so(case):
    run, right = case("tagger-no-prefix-space")
    stated = run("data.preprocess.prefix_space=true").metrics["f1"]
    pieces = json.loads(Path("model/tokenizer.json").read_text())["pre_tokenizer"]
    edit("model/tokenizer.json", pre_tokenizer=pieces | {"add_prefix_space": True})
    edit("model/tokenizer_config.json", add_prefix_space=True)
    assert stated == run().metrics["f1"] != right["f1"]


def test_added_tokens_with_no_rows_in_the_output_layer_are_refused(case):
    run, _ = case("adapter-added-tokens")
    path = "adapter/adapter_model.safetensors"
    save_file({n: t.clone() for n, t in load_file(path).items() if "lm_head" not in n}, path)
    edit("adapter/adapter_config.json", modules_to_save=["embed_tokens"])
    with pytest.raises(TrackevalError, match="save_embedding_layers"):
        run()


def test_an_ssdlite_tells_its_number_of_classes(shared):
    path = shared / "cases/ssdlite-default-builder/model.pt"
    loaded = load_directly(path, architecture="torchvision:ssdlite320_mobilenet_v3_large")
    assert loaded.args == {"num_classes": 3, "reduced_tail": False}


def test_the_epsilon_of_frozen_batch_norms_is_a_guess_until_it_is_stated():
    from torchvision.models.detection import retinanet_resnet50_fpn
    from torchvision.ops import FrozenBatchNorm2d

    with torch.device("meta"):
        shapes = retinanet_resnet50_fpn(weights_backbone=None, num_classes=2).state_dict()
    small = torch.tensor(1e-5)
    torch.save({n: small.expand(t.shape) for n, t in shapes.items() if t.ndim}, "model.pt")
    settings = {"architecture": "torchvision:retinanet_resnet50_fpn", "digest": False}
    (guess,) = (each for each in load_directly("model.pt", **settings).settings if each.guessed)
    assert "load.args.norm_eps=0" in guess.source
    ours = load_directly("model.pt", args={"norm_eps": 0}, **settings).module.backbone.body.bn1
    trained, pixels = FrozenBatchNorm2d(64, eps=0.0), torch.rand(1, 64, 2, 2)
    trained.load_state_dict(ours.state_dict())
    torch.testing.assert_close(ours(pixels), trained(pixels))


@pytest.mark.parametrize(
    ("kind", "sizes", "advice"),
    [
        ("BertForQuestionAnswering", {}, "custom task.*task=scores"),
        ("T5ForConditionalGeneration", {"d_ff": 8, "d_kv": 8}, "task=text-generation"),
        ("BertForTokenClassification", {}, "task=token-classification"),
    ],
)
def test_a_model_of_another_task_is_told_how_to_be_scored(project, kind, sizes, advice):
    tiny.save("other", kind, **sizes)
    with pytest.raises(TrackevalError, match=f"is a {kind} model.*{advice}"):
        trackeval.run(
            None, ["track=none", "task=image-classification"], checkpoint="other", data="."
        )


@pytest.mark.parametrize(
    ("installed", "required"),
    [
        ("torch==2.8.0a0+5228986c39.nv25.5", "torch>=2.7,<=2.8.0"),
        ("torch==2.9.0.dev20250701+cu128", "torch>=2.8,<=2.9.0"),
        ("transformers==5.0.0.dev0", "transformers>=4,<=5.0.0"),
        ("transformers==5.0.0rc1", "transformers==5.0.0rc1"),
        ("torch==2.14.1+cpu", "torch==2.14.1"),
    ],
)
def test_a_version_requires_a_release_that_exists(installed, required):
    assert installable(installed) == required


def doubts_of(run):
    return " ".join(str(each) for each in run.doubts)


@pytest.mark.parametrize(
    ("file", "content", "named"),
    [
        ("config.json", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("config.json", {"new_gate": True, "transformers_version": "99.0.0"}, "new_gate"),
        ("tokenizer_config.json", {"auto_map": {"AutoTokenizer": ["a.B", None]}}, "auto_map"),
        ("config_sentence_transformers.json", {"whitening": True}, "whitening"),
        ("calibration.json", {"temperature": 2}, "calibration.json"),
        ("model_head.pkl", {}, "model_head.pkl"),
    ],
)
def test_what_nothing_reads_is_a_doubt_that_names_it(case, file, content, named):
    run, _ = case("cross-encoder-sigmoid")
    edit(f"model/{file}", **content)
    assert named in doubts_of(run())


def test_a_model_of_the_users_own_class_is_doubted_until_the_built_in_one_is_named(case):
    run, right = case("segformer-reduce-labels")
    edit("model/config.json", architectures=["SharpenedSegformer"])
    assert re.search("SharpenedSegformer.*=transformers:segformer", doubts_of(run()))
    named = run("load.architecture=transformers:segformer")
    assert (named.metrics["miou"], doubts_of(named)) == (right["miou"], "")


def test_a_key_that_the_processor_ignores_is_a_doubt(case):
    run, _ = case("segformer-reduce-labels")
    edit("model/preprocessor_config.json", do_equalize=True, do_sharpen=False)
    assert "has do_equalize, which Segformer" in doubts_of(run())


def test_a_trainers_files_and_a_users_notes_are_no_doubt(case):
    run, _ = case("cross-encoder-sigmoid")
    edit("model/config.json", owner="search team", position_embedding_type="absolute")
    edit("model/tokenizer_config.json", do_basic_tokenize=True, never_split=None, use_fast=True)
    for name in ("trainer_state.json", "test_metrics.json", "label2id.json", "data_config.json"):
        edit(f"model/{name}")
    for name in ("optimizer.pt", "training_args.bin", "train.yaml", "train.py", "README.md"):
        Path("model", name).write_text("")
    done = run()
    assert not done.doubts
    assert "owner" in str(used(done)["keys not read"])


def test_a_tokenizer_that_its_class_rebuilds_is_doubted_until_the_file_is_followed():
    tokenizer = tiny.tokenizer()
    tokenizer.backend_tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    model = tiny.save("own", "BertForSequenceClassification", num_labels=1)
    tokenizer.save_pretrained("own")
    Path("own.csv").write_text("text,label\nw1:w2 w3,0\nw4 w5:,1\n")

    def run():
        settings = ["task=regression", "track=none"]
        return trackeval.run(None, settings, checkpoint="own", data="own.csv")

    assert "set tokenizer_class to PreTrainedTokenizerFast" in doubts_of(run())
    edit("own/tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast")
    done = run()
    assert "(unread)" not in doubts_of(done)
    expected = model(**tokenizer("w1:w2 w3", return_tensors="pt")).logits.item()
    found = done.records().sort_by("label")["prediction"][0].as_py()
    assert found == pytest.approx(expected, abs=1e-4)


def test_settings_cannot_take_the_place_of_a_processor_that_swaps_colours(case):
    case("weight-norm")
    tiny.save(
        "vit",
        "ViTForImageClassification",
        image_size=16,
        id2label=dict(enumerate(["red", "green", "blue"])),
    )
    transformers.MobileViTImageProcessor(size=16, crop_size=16).save_pretrained("vit")
    run = partial(trackeval.run, checkpoint="vit", data="val.csv")
    with pytest.raises(TrackevalError, match="does more to the colours"):
        run(None, ["track=none", "data.preprocess.size=16"])
    transformers.ViTImageProcessor(size=16).save_pretrained("vit")
    own, stated = (run(None, ["track=none", *more]) for more in ([], ["data.preprocess.size=16"]))
    assert stated.metrics["loss"] == pytest.approx(own.metrics["loss"], abs=1e-3)


@only("mlflow-sqlite")
def test_a_cross_encoder_is_served_as_it_was_scored(case, backend):
    run, right = case("cross-encoder-sigmoid")
    cli("register", run().path, "--model", backend.model)
    rows = np.loadtxt("val.csv", str, delimiter=",", skiprows=1)
    requests = [{"text": text, "text_pair": pair} for text, pair, _ in rows.tolist()]
    answers = [each["prediction"] for each in trackeval.load(backend.version(0)).predict(requests)]
    assert abs(answers - rows[:, 2].astype(float)).mean() == right["mae"]
