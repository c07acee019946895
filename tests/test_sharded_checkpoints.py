"""Checkpoints in shards: Megatron-LM, NeMo, DCP, DeepSpeed and safetensors."""

import json
import math
import os
import pickle
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from PIL import Image
from safetensors.torch import save_file

import trackeval
from tests.kit import megatron, probe
from tests.kit.loading import (
    ModelCard,
    Reading,
    archives,
    find_checkpoints,
    is_finished,
    load_directly,
    read,
    read_file,
    spans,
    values_of,
    weights_digest,
)
from tests.kit.project import cli_json, manifest_of, paint, used, weights
from tests.kit.transformers import WORDS
from trackeval import TrackevalError

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")

BRIEF = ("track=none", "summarize.metrics=[loss]")
# What Megatron-LM 23.04's own modules give for the weights of `tests.kit.megatron`.
IMAGE = torch.tensor(np.random.RandomState(0).standard_normal((1, 3, 16, 16))).float()
LOGITS = [-0.14033, -0.42771, -0.45453, 1.93534, -0.66232]
EXACT_GELU_FIRST_LOGIT = -0.14071
IDS = torch.tensor([[2, 17, 33, 90, 3, 0, 0, 0]])
QUERY = [-3.99569, -3.98698, 1.18831, -0.35770, 0.59951, -1.06782, -0.44406, -0.84698]
CONTEXT = [3.14634, 2.08122, -0.72824, -0.70592, -1.91405, 0.94652, -6.01097, 0.88898]


def load(path, **settings):
    """The `module` that a run of the checkpoint gets, and the fields of the run's `model`."""
    run, module = probe.loaded(path, **settings)
    return SimpleNamespace(module=module, **manifest_of(run)["model"])


def logits(path, **settings):
    with torch.no_grad():
        return load(path, **settings).module(IMAGE)[0].tolist()


def vector(tower, ids=IDS):
    with torch.no_grad():
        return tower.head(tower.transformer(ids, ids != 0).last_hidden_state[:, 0])[0]


def nemo(weights=None, name="vit.nemo", mode="w", **config):
    return megatron.pack(name, megatron.nemo_members(weights or megatron.vit(), **config), mode)


def refused(path, message, **settings):
    with pytest.raises(TrackevalError, match=message):
        load(path, **settings)


@pytest.mark.parametrize("version", [0, 1.0, 2.0, 3.0])
@pytest.mark.parametrize(("tp", "pp"), [(1, 1), (2, 1), (1, 2), (4, 2)])
def test_megatron_vit_gives_megatrons_answers_from_any_layout_and_order(tp, pp, version):
    megatron.save_megatron("out", megatron.vit(), tp, pp, version=version)

    assert logits("out") == pytest.approx(LOGITS, abs=1e-4)
    loaded = load("out/iter_0000100")
    assert loaded.digest == weights_digest(megatron.vit())
    assert (loaded.step, len(loaded.files)) == (100, tp * pp)


@pytest.mark.parametrize(("tp", "pp", "vp"), [(1, 2, 2), (2, 2, 3), (1, 3, 2), (1, 6, 1)])
def test_virtual_stages_are_interleaved(tp, pp, vp):
    expected = megatron.vit(layers=12)
    megatron.save_megatron("out", expected, tp, pp, vp, version=1.0)
    torch.testing.assert_close(dict(load("out").module.state_dict()), expected, rtol=0, atol=0)


def old_text_names(key):
    return key.replace("self_attention", "attention")


@pytest.mark.parametrize(
    "layout", [{}, {"tp": 2, "pp": 2, "version": 0, "rename": old_text_names}, {"version": 1.0}]
)
def test_megatron_biencoder_gives_megatrons_answers(layout):
    megatron.save_megatron("out", megatron.biencoder(), **layout)
    loaded = load("out")

    assert vector(loaded.module.query).tolist() == pytest.approx(QUERY, abs=1e-4)
    assert vector(loaded.module.passage).tolist() == pytest.approx(CONTEXT, abs=1e-4)
    assert loaded.digest == weights_digest(megatron.biencoder())


@pytest.mark.parametrize(
    ("flags", "first"),
    [
        ({"bias_gelu_fusion": False}, EXACT_GELU_FIRST_LOGIT),
        ({"onnx_safe": True}, EXACT_GELU_FIRST_LOGIT),
        ({"openai_gelu": True, "onnx_safe": True, "bias_gelu_fusion": False}, LOGITS[0]),
    ],
)
def test_megatrons_flags_choose_the_gelu(flags, first):
    megatron.save_megatron("out", megatron.vit(), **flags)
    assert logits("out")[0] == pytest.approx(first, abs=2e-5)


def test_the_names_of_2023():
    names = {"rename": lambda key: key.replace("_layernorm", "_norm"), "layernorm_epsilon": None}
    megatron.save_megatron("out", megatron.vit(), tp=2, pp=2, norm_epsilon=1e-5, **names)
    megatron.save_megatron("other", megatron.vit(), norm_epsilon=0.5, **names)

    assert logits("out") == pytest.approx(LOGITS, abs=1e-4)
    assert load("other").module.backbone.transformer.final_layernorm.eps == 0.5


def test_the_vit_of_2021_has_other_names_one_class_token_and_its_own_preprocessing():
    expected = {k: v for k, v in megatron.vit(class_tokens=1).items() if "dense_in" not in k}
    expected = {key.replace("dense_out.", ""): value for key, value in expected.items()}
    old = {"img_h": None, "img_w": None, "img_dim": 16}
    old["rename"] = lambda key: key.replace("backbone.", "").replace("head.", "class_head.")
    megatron.save_megatron("out", expected, tp=2, **old)

    loaded = load("out")
    torch.testing.assert_close(dict(loaded.module.state_dict()), expected, rtol=0, atol=0)
    paint(Path("image.png"), "red")
    Path("val.csv").write_text("path,label\nimage.png,0\n")
    run = trackeval.run(None, BRIEF, checkpoint="out", data="val.csv")
    preprocess = manifest_of(run)["model"]["recipe"]["preprocess"]
    assert (preprocess["resize"], preprocess["mean"]) == ("crop", [0.5] * 3)


def test_the_distributed_optimizers_folders_are_not_stages():
    folder = megatron.save_megatron("out", megatron.vit(), tp=2)
    for rank in ("mp_rank_00", "mp_rank_01"):
        (folder / rank / "model_optim_rng.pt").rename(folder / rank / "model_rng.pt")
        for replica in ("_000", "_001"):
            (folder / (rank + replica)).mkdir()
            torch.save({"optimizer": {}}, folder / (rank + replica) / "optim.pt")
    folder.rename("out/release")
    Path("out/latest_checkpointed_iteration.txt").write_text("release\n")

    assert logits("out") == pytest.approx(LOGITS, abs=1e-4)


@pytest.mark.parametrize(
    "option",
    [
        {"swiglu": True},
        {"apply_layernorm_1p": True},
        {"apply_residual_connection_post_layernorm": True},
        {"num_experts": 4},
        {"transformer_impl": "transformer_engine"},
        {"vision_backbone_type": "swin"},
    ],
)
def test_megatron_options_are_refused_by_name(option):
    megatron.save_megatron("out", megatron.vit(), **option)
    refused("out", f"has {next(iter(option))}=.*not supported")


def test_missing_and_mixed_megatron_shards_are_refused():
    folder = megatron.save_megatron("out", megatron.vit(), tp=2, pp=2)
    later = megatron.save_megatron("later", megatron.vit(), tp=2, pp=2, iteration=200)
    refused(folder / "mp_rank_00_000/model_optim_rng.pt", "one rank's file.*iter_0000100")

    shutil.rmtree(folder / "mp_rank_01_001")
    refused("out", "lacks the shard mp_rank_01_001/model_optim_rng.pt")
    shutil.copytree(later / "mp_rank_01_001", folder / "mp_rank_01_001")
    refused("out", "mp_rank_01_001.*not of the same iteration")
    Path("out/latest_checkpointed_iteration.txt").write_text("300")
    refused("out", "selects iter_0000300, which is not there")
    megatron.save_megatron("short", megatron.vit(), pp=2, num_layers=4)
    refused("short", "hold 2 layers, but num_layers is 4")


@pytest.mark.slow
@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize(("tp", "pp", "mode"), [(1, 1, "w"), (2, 1, "w:gz"), (2, 2, "w")])
def test_nemo_packed_or_not_is_the_same_model_as_megatrons(tp, pp, mode, legacy):
    members = megatron.nemo_members(
        megatron.vit(), tp, pp, megatron_legacy=legacy, openai_gelu=True
    )

    for path in (megatron.pack("vit.nemo", members, mode), megatron.unpack("unpacked", members)):
        assert logits(path) == pytest.approx(LOGITS, abs=1e-4)
        assert load(path).digest == weights_digest(megatron.vit())


def test_nemo_defaults_to_the_exact_gelu():
    assert logits(nemo())[0] == pytest.approx(EXACT_GELU_FIRST_LOGIT, abs=2e-5)


def test_nemos_later_options_against_timm():
    import timm

    sizes = {"img_size": 16, "patch_size": 4, "embed_dim": 32, "num_heads": 4, "depth": 2}
    options = {"pre_norm": True, "init_values": 1.0, "act_layer": "quick_gelu", "num_classes": 5}
    model = timm.create_model("vit_tiny_patch16_224", **sizes, **options).eval()
    names = {
        "blocks": "transformer.layers",
        "norm_pre": "preprocess_layernorm",
        "norm1": "input_layernorm",
        "norm2": "post_attention_layernorm",
        "norm": "transformer.final_layernorm",
        "attn": "self_attention",
        "qkv": "query_key_value",
        "proj": "dense",
        "fc1": "dense_h_to_4h",
        "fc2": "dense_4h_to_h",
        "ls1": "post_attention_layerscale",
        "ls2": "post_mlp_layerscale",
        "pos_embed": "position_embeddings",
    }
    state = {}
    for key, value in model.state_dict().items():
        value += 0.3 * torch.randn_like(value)
        if "qkv" in key:
            value = value.unflatten(0, (3, 4, 8)).transpose(0, 1).flatten(0, 2)
        key = ".".join(names.get(p, p) for p in key.replace("patch_embed.proj", "conv1").split("."))
        state["backbone." * ("head" not in key) + key] = value[0] if "position" in key else value
    config = {"preprocess_layernorm": True, "layerscale": True, "activation": "approx-gelu"}
    config |= {"position_embedding_type": "learned_parameters", "layernorm_epsilon": "1e-06"}

    expected = model(IMAGE)[0].tolist()
    assert logits(nemo(state, tp=2, pp=2, **config)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_a_real_vit_as_a_nemo_in_four_shards_gives_transformers_predictions(shared, tmp_path):
    from transformers import AutoImageProcessor, AutoModelForImageClassification

    name = "google/vit-base-patch16-224"
    model = AutoModelForImageClassification.from_pretrained(name)
    config = {"hidden_size": 768, "ffn_hidden_size": 3072, "num_attention_heads": 12}
    config |= {"img_h": 224, "img_w": 224, "patch_dim": 16, "layernorm_epsilon": "1e-12"}
    path = nemo(megatron.from_transformers(model), tp=2, pp=2, **config)
    for folder in sorted((shared / "imagenet-200/images").iterdir())[::70]:
        shutil.copytree(folder, tmp_path / "val" / folder.name, copy_function=shutil.copyfile)
    classes = shared / "imagenet-200/classes.txt"
    settings = [f"data.classes={classes}", "data.preprocess={mean: 0.5, std: 0.5}", *BRIEF]

    records = trackeval.run(None, settings, checkpoint=path, data="val").records()

    path.unlink()
    images = [Image.open(f"val/{each}").convert("RGB") for each in records["id"].to_pylist()]
    with torch.no_grad():
        inputs = AutoImageProcessor.from_pretrained(name, backend="pil")(
            images, return_tensors="pt"
        )
        expected = model(**inputs).logits
    labels = torch.tensor(records["label"].to_pylist())
    losses = torch.nn.functional.cross_entropy(expected, labels, reduction="none")
    assert records["prediction"].to_pylist() == expected.argmax(1).tolist()
    assert records["loss"].to_pylist() == pytest.approx(losses.tolist(), abs=1e-4)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"activation": "swiglu"}, "has activation='swiglu'"),
        ({"normalization": "rmsnorm"}, "has normalization='rmsnorm'"),
        ({"target": "nemo.MegatronGPTModel"}, "names nemo.MegatronGPTModel"),
        ({"hidden_size": "${other}"}, "has hidden_size='..other.'"),
        ({"tensor_model_parallel_size": 2}, "lacks the shard mp_rank_00/model_weights.ckpt"),
        ({"img_h": 32}, "position_embeddings.weight is .24, 32., not .40, 32."),
    ],
)
def test_nemo_options_are_refused_by_name(config, message):
    refused(nemo(**config), message)


def test_a_damaged_nemo_is_refused():
    content = bytearray(nemo().read_bytes())
    Path("short.nemo").write_bytes(content[: len(content) // 2])
    content[len(content) // 2] ^= 1
    Path("flipped.nemo").write_bytes(content)

    refused("short.nemo", "incomplete or damaged")
    refused("flipped.nemo", "model_weights.ckpt: incomplete or damaged.*CRC")
    refused(megatron.pack("other.tar", {"model.pt": b"x"}), "not NeMo's. Unpack it")


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_an_archive_writes_nothing_and_its_links_are_not_followed(mode, tmp_path, monkeypatch):
    (inner := tmp_path / "a/b").mkdir(parents=True)
    monkeypatch.chdir(inner)
    members = megatron.nemo_members(megatron.vit())
    megatron.pack("vit.nemo", members | {"../escaped": b"x", "../../escaped": b"x"}, mode)
    Path("real.ckpt").write_bytes(members.pop("model_weights.ckpt"))
    with tarfile.open(megatron.pack("linked.nemo", members), "a") as archive:
        link = tarfile.TarInfo("./model_weights.ckpt")
        link.type, link.linkname = tarfile.SYMTYPE, str(inner / "real.ckpt")
        archive.addfile(link)
    before = set(tmp_path.rglob("*"))

    load("vit.nemo")
    refused("linked.nemo", "lacks the shard model_weights.ckpt")

    shutil.rmtree(".trackeval")  # The run's own folder.
    assert set(tmp_path.rglob("*")) == before
    assert {path.name for path in Path(os.environ["TRACKEVAL_CACHE"]).iterdir()} <= {"evaluated"}


def test_gzip_expands_only_so_far(monkeypatch):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED", 1 << 20)
    refused(megatron.pack("zeros.nemo", {"zeros": bytes(2 << 20)}, "w:gz"), "over 20 times")


def questions():
    def passage(title, text):
        return {"title": title, "text": text}

    first = {"question": "W1 w2?", "positive_ctxs": [passage("w3", "w4 w5?")]}
    first["negative_ctxs"] = [passage("w6 w7 w8 w9 w10 w11", "w12 w13"), passage("w1", "[SEP]")]
    Path("dpr.json").write_text(json.dumps([first]))
    return "dpr.json"


def test_a_biencoder_that_is_stored_in_fp16_runs_in_it_with_its_projection():
    weights = {name: each.half() for name, each in megatron.biencoder().items()}
    megatron.save_megatron("out", weights, retriever_score_scaling=True)
    half, full = (
        trackeval.run(None, ["task=retrieval", *BRIEF, each], checkpoint="out", data=questions())
        for each in ("evaluate.precision=fp16", "evaluate.precision=fp32")
    )
    assert half.metrics["loss"] == pytest.approx(full.metrics["loss"], abs=0.02)


@pytest.mark.parametrize("towers", [("query_model", "context_model"), ("shared_model",)])
def test_the_biencoder_reads_texts_as_megatrons_task_does(towers):
    options = {"retriever_seq_length": 9, "retriever_score_scaling": True}
    megatron.save_megatron("out", megatron.biencoder(towers), **options)

    run = trackeval.run(None, ["task=retrieval", *BRIEF], checkpoint="out", data=questions())

    def ids(text):
        words = [*WORDS, "?", "[", "]", "sep"]
        return torch.tensor([[words.index(word) for word in f"[CLS] {text} [SEP]".split()]])

    model = load("out").module
    passages = ("w3 [SEP] w4 w5 ?", "w6 w7 w8 w9 w10 w11 [SEP]", "w1 [SEP] [ sep ]")
    query = vector(model.query, ids("w1 w2"))
    scores = torch.stack([vector(model.passage, ids(each)) @ query for each in passages])
    loss = -(scores / math.sqrt(32)).log_softmax(0)[0]
    assert run.metrics["loss"] == pytest.approx(loss.item(), abs=1e-5)
    assert used(run)["tokens"] == "WordPiece, lower case, a question's last ? dropped"
    notes = Counter()
    model.passage.tokenizer(4)([("w1", "w2"), "w1"], notes)
    assert notes == {"{} text(s) were cut to 4 tokens.": 1}


def test_an_earlier_run_is_repeated_on_its_own_iteration():
    megatron.save_megatron("out", megatron.biencoder(layers=1))
    run = trackeval.run(None, ["task=retrieval", *BRIEF], checkpoint="out", data=questions())
    megatron.save_megatron("out", megatron.biencoder(), iteration=200)

    model = manifest_of(run)["model"]
    again = load_directly(model["path"], "AutoModel", ModelCard(**model))
    assert (again.checkpoint.step, again.digest) == (100, model["digest"])


def test_the_biencoder_needs_its_own_vocabulary_and_task():
    megatron.save_megatron("out", megatron.biencoder(), vocab_file="/data/bert-vocab.txt")
    with pytest.raises(TrackevalError, match="Set `task` to retrieval"):
        trackeval.run(None, BRIEF, checkpoint="out", data="val")
    Path("out/vocab.txt").write_text("\n".join([*WORDS, *map(str, range(100))]))
    refused("out", "has 168 tokens, but the model has 128")
    Path("out/vocab.txt").unlink()
    refused("out", re.escape(f"(/data/bert-vocab.txt) to {Path.cwd()}/out/vocab.txt"))


def save_dcp(folder="dcp", **others):
    optimizer = {"state": {"head.weight": {"exp_avg": torch.ones(3, 3)}}, "param_groups": [{}]}
    state = {"model": weights(), "ema": weights(5.0), "optimizer": optimizer, "step": 14}
    dcp.save(state | others, checkpoint_id=folder, no_dist=True)
    return Path(folder)


def save_deepspeed(root="ds", tag="global_step14", name="mp_rank_00_model_states.pt", **others):
    (folder := Path(root, tag)).mkdir(parents=True, exist_ok=True)
    state = {"module": weights(), "global_steps": 14, "mp_world_size": 1, "ds_version": "0.20.3"}
    state["frozen_param_fragments"] = {"head.bias": torch.zeros(3)}
    torch.save(state | others, folder / name)
    torch.save({}, folder / "bf16_zero_pp_rank_0_mp_rank_00_optim_states.pt")
    Path(root, "latest").write_text(tag)
    return Path(root)


def save_indexed(folder="indexed"):
    Path(folder).mkdir()
    places = {key: f"model-0000{n}-of-00002.safetensors" for n, key in enumerate(weights(), 1)}
    for key, name in places.items():
        save_file({key: weights()[key]}, Path(folder, name))
    Path(folder, "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return Path(folder)


@pytest.mark.parametrize(
    ("save", "step", "files"), [(save_dcp, 14, 2), (save_deepspeed, 14, 1), (save_indexed, None, 3)]
)
def test_shards_of_your_own_model_equal_its_plain_file(project, save, step, files):
    plain, run = project.run(*BRIEF), project.run(*BRIEF, checkpoint=save())

    model = manifest_of(run)["model"]
    assert run.metrics == plain.metrics
    assert model["digest"] == manifest_of(plain)["model"]["digest"]
    assert (model["step"], len(model["files"])) == (step, files)


class Touch:
    def __reduce__(self):
        return (os.mkdir, ("ran",))


def test_dcp_runs_no_code_and_reads_no_file_outside(project):
    folder = save_dcp(extra=Touch(), classes=["red", "green", "blue"])
    metadata = pickle.loads((folder / ".metadata").read_bytes())
    metadata.storage_meta = Touch()
    (folder / ".metadata").write_bytes(pickle.dumps(metadata))

    run = project.run("load.weights=ema", "data.classes=null", checkpoint=folder)
    assert manifest_of(run)["model"]["digest"] == weights_digest(weights(5.0))
    assert run.classes == ["red", "green", "blue"]
    assert not Path("ran").exists()
    for place in metadata.storage_data.values():
        place.relative_path = "../model.pt"
    (folder / ".metadata").write_bytes(pickle.dumps(metadata))
    refused(folder, "names a file outside its folder")


def test_unfinished_and_damaged_dcp_is_refused():
    folder = save_dcp()
    shard = (folder / "__0_0.distcp").read_bytes()
    (folder / "__0_0.distcp").write_bytes(shard.replace(b"\0\0\0\x40\0\0", b"\0\0\0\x41\0\0"))
    refused(folder, "__0_0.distcp: incomplete or damaged.*CRC")
    (folder / "__0_0.distcp").write_bytes(shard[:100])
    refused(folder, "__0_0.distcp: incomplete or damaged")
    (folder / ".metadata").write_bytes(b"\x80\x04")
    refused(folder, ".metadata: incomplete or damaged")
    (folder / ".metadata").unlink()
    refused(folder, "lacks .metadata, which is written last")


def test_deepspeed_refusals():
    zero_3 = "zero_pp_rank_0_mp_rank_00_model_states.pt"
    refused(save_deepspeed("three", name=zero_3), "ZeRO 3.*zero_to_fp32.py")
    refused(f"three/global_step14/{zero_3}", "ZeRO 3.*zero_to_fp32.py")
    refused(save_deepspeed("model", mp_world_size=2), "DeepSpeed's model parallelism")
    refused(save_deepspeed("pipe", name="layer_01-model_states.pt"), "pipeline parallelism")
    refused(save_deepspeed("lost", name="other"), "lacks the shard mp_rank_00_model_states.pt")


def test_an_exported_model_beside_a_trainers_shards_is_the_checkpoint(project):
    folder = save_deepspeed(name="zero_pp_rank_0_mp_rank_00_model_states.pt")
    (folder / "model_config.yaml").write_text("unrelated: true")
    save_file(weights(7.0), folder / "model.safetensors")
    assert load(folder, architecture="net.py:Net").digest == weights_digest(weights(7.0))


def test_indexed_shards_must_all_be_there_and_agree_with_the_index():
    folder = save_indexed()
    first, second = sorted(folder.glob("*.safetensors"))
    save_file({"other": torch.ones(1)}, second)
    refused(folder / "model.safetensors.index.json", "lists head.bias, which no shard holds")
    shutil.copyfile(first, second)
    refused(folder, "holds head.weight, and so does another shard")
    second.unlink()
    refused(folder, "lacks the shard model-00002-of-00002.safetensors")


@pytest.mark.slow
def test_every_format_is_the_same_after_it_was_registered(project, sqlite_uri):
    store = ("--registry-uri", sqlite_uri)
    root, members = project.root, megatron.nemo_members(megatron.vit(), tp=2)
    for number in range(5):
        paint(root / f"five/{number}/image.png", (50 * number, 99, 200), (20, 30))
    megatron.save_megatron("vit", megatron.vit(), tp=2)
    megatron.save_megatron("one", megatron.vit(layers=1))
    megatron.save_megatron("orqa", megatron.biencoder())
    images = ["--data", root / "five", *BRIEF]
    cases = {
        **dict.fromkeys(["vit", "one", nemo(), megatron.unpack("unpacked", members)], images),
        "orqa/iter_0000100": ["--data", root / questions(), "task=retrieval", *BRIEF],
        **{save(): [project.pipeline, *BRIEF] for save in (save_dcp, save_deepspeed, save_indexed)},
    }
    for number, (path, given) in enumerate(cases.items()):
        first = cli_json("run", *given, "--checkpoint", root / path)
        cli_json("register", first["path"], "--model", f"models:/m{number}", *store)
        again = cli_json("run", *given, "--checkpoint", f"models:/m{number}/1", *store)

        assert again["metrics"] == first["metrics"], path
        models = [each["model"] for each in (first, again)]
        for key in ("digest", "recipe_digest", "format", "step", "files"):
            assert models[0][key] == models[1][key], (path, key)


def test_megatrons_normalisation_is_a_guess_and_nemos_is_known():
    for number in range(5):
        paint(Path(f"five/{number}/image.png"), "red")
    megatron.save_megatron("out", megatron.vit(), tp=2)

    def preprocessing(path, *settings):
        run = trackeval.run(None, [*BRIEF, *settings], checkpoint=path, data="five")
        found = next(
            each for each in manifest_of(run)["guesses"] if each["name"] == "preprocessing"
        )
        return found["value"], found["guessed"]

    usual = "16x16, squash 1, bilinear, RGB, mean 0.485/0.456/0.406, std 0.229/0.224/0.225"
    assert preprocessing("out") == (usual, True)
    assert preprocessing(nemo()) == (usual, False)
    half, guessed = preprocessing("out", "data.preprocess={mean: 0.5, std: 0.5}")
    assert (half.endswith("mean 0.5/0.5/0.5, std 0.5/0.5/0.5"), guessed) == (True, False)


def test_a_lazy_load_reads_no_weights_and_a_slice_reads_only_its_shard(monkeypatch):
    expected = {key: value.bfloat16() for key, value in megatron.vit().items()}
    path, opened, window = nemo(expected, tp=2, pp=2), [], spans._Window
    loaded = load_directly(path, lazy=True, digest=False)

    assert loaded.digest == ""
    assert all(parameter.is_meta for parameter in loaded.module.parameters())
    assert load_directly(path, lazy=True).digest == weights_digest(expected)
    name = "backbone.transformer.layers.1.mlp.dense_h_to_4h.weight"
    stored = values_of(loaded.module.get_parameter(name), name)
    monkeypatch.setattr(spans, "_Window", lambda *given: opened.append(given[2]) or window(*given))
    assert read(stored, (slice(96, 128), slice(0, 32))).equal(expected[name][96:])
    assert opened == [32 * 32 * 2]
    path.write_bytes(path.read_bytes() + bytes(512))
    with pytest.raises(TrackevalError, match="changed while it was being loaded"):
        read(stored)


@pytest.mark.parametrize("form", ["zip", "older", "repacked", "no checksums", "safetensors"])
def test_deferred_tensors_have_the_values_that_were_saved(form):
    table = torch.arange(60.0).reshape(3, 4, 5)
    state = {"turned": table.permute(2, 0, 1), "view": table[1:, ::2, 3], "one": table[1, 2, 3]}
    state |= {"none": table[:0], "spread": table[0, 0].expand(2, 5), "flags": table > 9}
    state |= {"bf16": table.bfloat16(), "fp8": table.to(torch.float8_e5m2), "long": table.long()}
    with torch.utils.serialization.config.patch({"save.compute_crc32": form != "no checksums"}):
        torch.save(state, "saved", _use_new_zipfile_serialization=form != "older")
    if form == "safetensors":
        save_file({key: value.contiguous().clone() for key, value in state.items()}, "saved")
    if form == "repacked":
        with zipfile.ZipFile("saved") as old, zipfile.ZipFile("new", "w", 8) as new:
            for name in old.namelist():
                new.writestr(name, old.read(name))
        Path("new").replace("saved")
    if form == "older":  # torch cannot read its newer types back from that format.
        del state["fp8"]
        torch.save(state, "saved", _use_new_zipfile_serialization=False)

    found = read_file(Path("saved"), Reading(lazy=True))

    assert found["turned"].is_meta == (form not in ("older", "repacked"))
    assert weights_digest(found) == weights_digest(state)
    assert read(found["turned"], (slice(1, 3), slice(2, 3), slice(1, 4))).equal(
        state["turned"][1:3, 2:3, 1:4]
    )


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(name)


def listed(folder):
    return {path.name: is_finished(path) for path in find_checkpoints(Path(folder))}


def test_finding_files():
    touch("out/checkpoint-10.pth.tar", "out/checkpoint-9.pth.tar", "out/epoch=1.ckpt", "out/x.nemo")
    touch("out/tmp.pth.tar", "out/.hidden.pt", "out/optimizer.pt", "out/rng_state_0.pth")
    touch("out/epoch_1_trainer_state.pth", "out/args.yaml", "out/logs/x.txt", "out/optimized.onnx")
    os.link("out/checkpoint-10.pth.tar", "out/best.pth.tar")
    Path("out/a1.ckpt").symlink_to("epoch=1.ckpt")
    Path("out/gone.ckpt").symlink_to("deleted.ckpt")

    names = ["checkpoint-9.pth.tar", "checkpoint-10.pth.tar", "epoch=1.ckpt", "optimized.onnx"]
    assert list(listed("out").items()) == [(name, None) for name in [*names, "x.nemo"]]


def test_finding_folders_and_their_completion_marks():
    for iteration in (300, 20, 100):
        megatron.save_megatron("megatron", megatron.vit(layers=1), iteration=iteration)
    for tag in ("global_step100", "global_step9", "global_step14"):
        save_deepspeed("ds", tag)
    touch("hf/checkpoint-2/trainer_state.json", "hf/checkpoint-10/config.json", "hf/runs/events")
    touch("torch/step-10/__0_0.distcp")
    save_dcp("torch/step-9")
    save_deepspeed("torch/step-11.ckpt", "checkpoint")

    def in_order(folder):
        return list(listed(folder).items())

    assert in_order("megatron") == [(f"iter_{n:07d}", n <= 100) for n in (20, 100, 300)]
    assert in_order("ds") == [(f"global_step{n}", n <= 14) for n in (9, 14, 100)]
    assert in_order("hf") == [("checkpoint-2", True), ("checkpoint-10", False)]
    assert in_order("torch") == [("step-9", True), ("step-10", False), ("step-11.ckpt", True)]
    for single in ("megatron/iter_0000020", "ds/global_step9", "torch/step-9", save_indexed()):
        assert find_checkpoints(Path(single)) == [Path(single)]
    touch("hf/config.json", "hf/model.safetensors")
    assert list(listed("hf")) == ["checkpoint-2", "checkpoint-10", "hf"]
    refused("torch", "Name one of: step-9, step-10, step-11.ckpt")


def test_finding_checkpoints_needs_no_torch():
    code = "import sys, trackeval.loading.formats.discovery; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
