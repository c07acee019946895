"""Tensor and pipeline parallelism in real processes, against each library's unsplit model."""

import inspect
from collections.abc import Mapping
from pathlib import Path

import pytest
import timm
import torch
import torch.distributed.checkpoint as dcp
import transformers
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from tests.kit import megatron
from tests.kit import transformers as tiny
from tests.kit.forked import on_ranks
from tests.kit.loading import load_directly, weights_digest
from tests.kit.predictors import DualEncoder, Runtime, Tokenizer, is_out_of_memory
from tests.kit.project import wrong_usage
from tests.kit.workers import check_layout, split
from trackeval import TrackevalError

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:torch.distributed is disabled")]

CPU = torch.device("cpu")
LAYOUTS = {"tensor": (2, 1, 2), "pipeline": (2, 2, 1), "both": (1, 2, 2)}  # dp, pp, tp
BATCHES = ((2, 17), (1, 5), (9, 17))  # Rows, and tokens for texts.
TIMM = {"img_size": 16, "patch_size": 4, "embed_dim": 32, "num_heads": 4, "depth": 3}
TIMM_VARIANTS = {
    "timm": ("vit_tiny_patch16_224", {}),
    "deit": ("deit_tiny_distilled_patch16_224", {}),
    "deit3": ("deit3_small_patch16_224", {"reg_tokens": 2, "qk_norm": True, "qkv_bias": False}),
    "clip": ("vit_base_patch16_clip_224", {"global_pool": "avg", "dynamic_img_size": True}),
    "siglip": ("vit_base_patch16_siglip_224", {}),
}
# The same widths throughout, because DTensor spends most of its time on each new shape.
TEXT_SIZES = {"num_hidden_layers": 3, "num_attention_heads": 4, "max_position_embeddings": 20}
TEXT_SIZES |= {"hidden_size": 32, "intermediate_size": 128}
BERTS = ("Bert", "Roberta", "XLMRoberta", "DistilBert")
NAMES = (
    *TIMM_VARIANTS,
    *("ViT", "nemo", "megatron", "biencoder", "dcp", "deepspeed", "eager"),
    *(name + head for name in BERTS for head in ("Model", "ForSequenceClassification")),
)
# Every model is split both ways at once. These also get the last, uneven batch, are split each
# way alone, and run in bf16.
MAIN = ("timm", "ViT", "megatron", "biencoder", "BertForSequenceClassification")
NET = """
import timm, transformers

def vit(**args):
    return timm.create_model("vit_tiny_patch16_224", num_classes=5, **args)

def bert(**args):
    return transformers.BertForSequenceClassification(transformers.BertConfig(**args))
"""


def shaken(model):
    """Fresh biases are zero and fresh norms are one, which would hide a wrong slice."""
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model.eval()


def saved_models(root):
    """Yield each model's name, how to load it, and the model itself where a library has one."""
    torch.manual_seed(0)
    (root / "net.py").write_text(NET)
    for name, (architecture, extra) in TIMM_VARIANTS.items():
        args = TIMM | extra | {"num_classes": 5}
        model = shaken(timm.create_model(architecture, **args))
        torch.save(model.state_dict(), root / name)
        yield name, {"architecture": f"timm:{architecture}", "args": args}, None, model
    model = shaken(timm.create_model("vit_tiny_patch16_224", num_classes=5, **TIMM))
    dcp.save({"model": model.state_dict()}, checkpoint_id=root / "dcp", no_dist=True)
    torch.save(model.state_dict(), root / "eager")
    for name in ("dcp", "eager"):
        yield name, {"architecture": f"{root}/net.py:vit", "args": TIMM}, None, model
    config = transformers.ViTConfig(image_size=16, patch_size=4, **(tiny.SIZES | TEXT_SIZES))
    model = shaken(transformers.ViTForImageClassification(config))
    model.half().save_pretrained(root / "ViT", max_shard_size="40KB")
    yield "ViT", {}, "AutoModelForImageClassification", model.float()
    for name in NAMES[-8:]:
        extra = {"hidden_dim": 128} if "Distil" in name else {}
        model = shaken(tiny.save(root / name, name, initializer_range=0.1, **TEXT_SIZES, **extra))
        model.save_pretrained(root / name)
        is_bare = name.endswith("Model")
        yield name, {}, "AutoModel" if is_bare else "AutoModelForSequenceClassification", model
    args = tiny.SIZES | TEXT_SIZES | {"vocab_size": len(tiny.WORDS)}
    model = shaken(transformers.BertForSequenceClassification(transformers.BertConfig(**args)))
    (root / "deepspeed").mkdir()
    torch.save({"module": model.state_dict()}, root / "deepspeed/mp_rank_00_model_states.pt")
    yield "deepspeed", {"architecture": f"{root}/net.py:bert", "args": args}, None, model
    megatron.pack(root / "nemo", megatron.nemo_members(megatron.vit(), tp=4, pp=2))
    megatron.save_megatron(root / "megatron", megatron.vit(4), tp=2, pp=2, vp=2, version=0)
    megatron.save_megatron(root / "biencoder", megatron.biencoder())
    for name in ("nemo", "megatron", "biencoder"):  # Unsplit, these give Megatron's known answers.
        yield name, {}, None, load_directly(root / name).module


def outputs(module, precision="fp32", batches=BATCHES):
    networks = [module]
    if isinstance(module, DualEncoder):
        networks = dict.fromkeys([module.query.transformer, module.passage.transformer])
    found, runtime = [], Runtime(CPU, precision)
    for network in networks:
        for seed, (rows, length) in enumerate(batches):
            random = torch.Generator().manual_seed(seed)
            if "input_ids" in inspect.signature(network.forward).parameters:
                lengths = torch.randint(1, length + 1, (rows, 1), generator=random)
                mask = (torch.arange(length) < lengths).long()
                ids = torch.randint(5, 60, (rows, length), generator=random) * mask
                output = runtime.call(network, input_ids=ids, attention_mask=mask)
            else:
                output = runtime.call(network, torch.randn(rows, 3, 16, 16, generator=random))
            if isinstance(output, Mapping):
                output = output.logits if "logits" in output else output.last_hidden_state
            found.append(output.float().numpy())
    return found


def batches_for(name):
    return BATCHES if name in MAIN else BATCHES[:-1]


def split_model(root, name, settings, head, mesh):
    loaded = load_directly(root / name, head, lazy=name != "eager", digest=False, **settings)
    whole = sum(parameter.numel() for parameter in loaded.module.parameters())
    return loaded.module, whole, split(loaded, mesh, CPU)


def failure(function, *arguments):
    try:
        function(*arguments)
    except Exception as error:
        return error
    return None


def exhausted(*_):
    raise torch.OutOfMemoryError("CUDA out of memory")


def work(root, cases):
    found = {}
    shapes = LAYOUTS | {"four stages": (1, 4, 1), "four slices": (1, 1, 4)}
    for layout, shape in shapes.items():
        mesh = init_device_mesh("cpu", shape, mesh_dim_names=("dp", "pp", "tp"))
        names = NAMES if layout == "both" else MAIN if layout in LAYOUTS else ["megatron"]
        for name in names[mesh["dp"].get_local_rank() :: shape[0]]:  # Replicas are independent.
            module, whole, held = split_model(root, name, *cases[name], mesh)
            result = {"outputs": outputs(module, batches=batches_for(name))}
            result |= {"whole": whole, "held": held // 4}
            found[layout, name] = result
            if layout == "both" and name in MAIN:
                result["bf16"] = outputs(module, "bf16", BATCHES[:1])
            if name == "RobertaForSequenceClassification":
                result["length"] = Tokenizer(tiny.tokenizer(), module, None).max_length
            if (layout, name) == ("both", "megatron"):
                found["misfit"] = failure(Runtime(CPU).call, module, torch.zeros(2, 3, 8, 8))
                found["after the misfit"] = outputs(module, batches=BATCHES[-1:])
            if (layout, name) == ("tensor", "timm"):
                module.blocks[0].register_forward_pre_hook(exhausted)
                found["memory"] = failure(outputs, module)
    return found | fsdp(root, cases)


def fsdp(root, cases):
    """Shard a live model, hash it, and save it with torch's own writer."""
    model = load_directly(root / "eager", **cases["eager"][0]).module
    for part in (*model.blocks, model):
        fully_shard(part, mesh=init_device_mesh("cpu", (4,)))
    dcp.save({"app": {"model": model.state_dict(), "step": 7}}, checkpoint_id=root / "fsdp")
    return {"digest": weights_digest(model)}


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    cases, models = {}, {}
    for name, settings, head, models[name] in saved_models(root):
        cases[name] = (settings, head)
    return root, cases, models, on_ranks(4, work, root, cases)


def results(ranks, layout, name, count):
    found = [each[layout, name] for each in ranks if (layout, name) in each]
    assert len(found) == count
    return found


def assert_close(found, expected, tolerance):
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.shape == theirs.shape
        assert abs(ours - theirs).max() <= tolerance * max(1, abs(theirs).max())


@pytest.mark.parametrize("name", NAMES)
def test_every_process_gets_the_unsplit_outputs(ran, name):
    _, _, models, ranks = ran
    expected = outputs(models[name], batches=batches_for(name))

    assert expected[0].std(0).max() > 1e-3, "the samples must differ for a mix-up to show"
    for found in results(ranks, "both", name, 4):
        assert_close(found["outputs"], expected, 1e-5)
        assert found["whole"] == sum(parameter.numel() for parameter in models[name].parameters())
        assert found["held"] < 0.5 * found["whole"]


@pytest.mark.parametrize("name", MAIN)
def test_each_axis_alone_and_half_precision(ran, name):
    _, _, models, ranks = ran
    for found in results(ranks, "tensor", name, 2) + results(ranks, "pipeline", name, 2):
        assert_close(found["outputs"], outputs(models[name]), 1e-5)
    for found in results(ranks, "both", name, 4):
        assert_close(found["bf16"], outputs(models[name], "bf16", BATCHES[:1]), 0.1)


@pytest.mark.parametrize("layout", ["four stages", "four slices"])
def test_four_processes_on_one_axis(ran, layout):
    _, _, models, ranks = ran
    for found in results(ranks, layout, "megatron", 4):
        assert_close(found["outputs"], outputs(models["megatron"]), 1e-5)


@pytest.mark.parametrize("name", MAIN)
def test_each_process_holds_only_its_share(ran, name):
    _, _, models, ranks = ran
    whole = sum(parameter.numel() for parameter in models[name].parameters())
    tensor, pipeline, both = (
        [found["held"] for found in results(ranks, layout, name, pp * tp)]
        for layout, (_, pp, tp) in LAYOUTS.items()
    )
    projections = 2 * (8 * 32 + 8) * (name == "biencoder")  # These are on every stage.

    assert sum(pipeline) == whole + projections
    assert 0.5 * whole < max(tensor) < 0.6 * whole
    assert both[0] + both[2] == tensor[0] + projections


def test_the_tokenizer_still_finds_the_positions_on_every_stage(ran):
    lengths = {found["both", "RobertaForSequenceClassification"]["length"] for found in ran[3]}
    assert lengths == {20 - 2}


def test_inputs_that_do_not_fit_fail_on_every_process_and_leave_them_in_step(ran):
    _, _, models, ranks = ran
    expected = outputs(models["megatron"], batches=BATCHES[-1:])  # Other images, the same schedule.
    for found in ranks:
        assert "takes images of 16x16 pixels, not 8x8" in str(found["misfit"])
        assert_close(found["after the misfit"], expected, 1e-5)


def test_one_process_is_never_invited_to_retry_with_a_smaller_batch(ran):
    error = ran[3][0]["memory"]
    assert isinstance(error, TrackevalError)
    assert "evaluate.batch_size" in str(error)
    assert not is_out_of_memory(error)


def test_a_live_fsdp_model_and_its_checkpoint_have_the_unsharded_digest(ran):
    root, cases, models, ranks = ran
    loaded = load_directly(root / "fsdp", **cases["eager"][0])

    assert loaded.digest == weights_digest(models["eager"])
    assert {found["digest"] for found in ranks} == {loaded.digest}
    assert (loaded.checkpoint.step, len(loaded.checkpoint.files)) == (7, 5)
    assert_close(outputs(loaded.module), outputs(models["eager"]), 0)
    Path(root, "fsdp/__2_0.distcp").unlink()
    with pytest.raises(TrackevalError, match=r"lacks the shard __2_0\.distcp"):
        load_directly(root / "fsdp", **cases["eager"][0])


@pytest.mark.parametrize(
    ("layout", "extra", "message"),
    [
        (
            (6, 3, 1),
            {},
            "3 does not divide the model's 4 attention heads.* 1x1, 1x2, 1x3, 2x1, 2x3\\.$",
        ),
        ((4, 1, 4), {}, "only 3 layers.* 1x1, 1x2, 2x1, 2x2, 4x1\\.$"),
        ((3, 2, 1), {}, "a multiple of 2 processes.* 1x1, 1x3\\.$"),
        ((4, 4, 1), {"mlp_ratio": 66 / 32}, "4 does not divide the model's width of 66"),
        ((2, 2, 1), {"scale_attn_norm": True}, "blocks.0.attn.norm is timm.LayerNorm"),
        ((2, 2, 1), {"mlp_layer": timm.layers.GluMlp}, "blocks.0.mlp is timm.GluMlp"),
    ],
)
def test_layouts_that_do_not_fit_are_refused_with_those_that_do(layout, extra, message):
    model = timm.create_model("vit_tiny_patch16_224", **TIMM, **extra)
    with wrong_usage(message):
        check_layout(model, *layout)


def test_other_models_are_refused_only_if_they_are_to_be_split():
    class Mine(transformers.BertModel):
        pass

    config = transformers.BertConfig(**tiny.SIZES, vocab_size=8)
    check_layout(Mine(config), 4, 1, 1)
    check_layout(transformers.BertModel(config), 4, 2, 1)
    with wrong_usage("Mine cannot be split"):
        check_layout(Mine(config), 4, 2, 1)
    config.is_decoder = True
    with wrong_usage("sets is_decoder"):
        check_layout(transformers.BertModel(config), 4, 2, 1)
