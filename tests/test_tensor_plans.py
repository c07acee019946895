"""Language models that are split by transformers' own plans, in real processes."""

from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from torch.distributed.device_mesh import init_device_mesh

import trackeval
from tests.kit import transformers as tiny
from tests.kit.forked import on_ranks
from tests.kit.loading import load_directly
from tests.kit.project import manifest_of, wrong_usage
from tests.kit.tasks import EXAMPLES
from tests.kit.workers import check_layout, split

# The vocabulary is odd, so it does not divide evenly.
SIZES = {"vocab_size": 69, "num_attention_heads": 4, "num_key_value_heads": 2, "pad_token_id": 0}
FAMILIES = {
    "LlamaForCausalLM": {"attention_bias": True, "mlp_bias": True},
    "Qwen3ForCausalLM": {"head_dim": 4, "tie_word_embeddings": True},
    "Gemma2ForCausalLM": {"head_dim": 4},  # It scales its embeddings and caps its logits.
    "Phi3ForCausalLM": {},  # Its projections are fused, and so gathered.
}
TOKENS = torch.tensor([[1, 33, 34, 35, 68, 7], [68, 0, 2, 40, 9, 9]])


def saved(folder, kind, dtype=torch.float32):
    model = tiny.save(folder, kind, **SIZES, **FAMILIES[kind])
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):  # They start at zero, where adding one twice would not show.
            parameter.data.normal_()
    model.to(dtype).save_pretrained(folder)
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


@torch.no_grad()
def answers(model):
    generated = model.generate(TOKENS[:1], max_new_tokens=5, min_new_tokens=5, do_sample=False)
    return model(TOKENS).logits, generated.tolist()


def work(root):
    mesh, found = init_device_mesh("cpu", (1, 1, 2), mesh_dim_names=("dp", "pp", "tp")), {}
    for kind in FAMILIES:
        loaded = load_directly(root / kind, "AutoModelForCausalLM", lazy=True, digest=False)
        found[kind] = split(loaded, mesh, torch.device("cpu")), *answers(loaded.module)
    return found


def test_each_process_holds_half_and_gets_the_unsplit_logits_and_text(tmp_path):
    models = {kind: saved(tmp_path / kind, kind) for kind in FAMILIES}
    for found in on_ranks(2, work, tmp_path):
        for kind, model in models.items():
            (held, logits, text), (expected, expected_text) = found[kind], answers(model)
            assert held < 0.55 * 4 * model.num_parameters(), kind
            assert (logits - expected).abs().max() < 1e-5 * expected.abs().max(), kind
            assert text == expected_text, kind


def test_a_split_run_keeps_bf16_and_has_the_losses_of_one_process():
    model, random = saved("model", "Qwen3ForCausalLM", torch.bfloat16), np.random.default_rng(0)
    Path("a.csv").write_text("text\n" + "\n".join(tiny.sentence(random, 40) for _ in range(9)))
    settings = ["load.checkpoint=model", "data.source=a.csv", "evaluate.precision=bf16"]
    settings.append("data.preprocess.bos=false")
    whole, halves = (
        trackeval.run(None, [*settings, "track=none", "evaluate.device=cpu", layout])
        for layout in ("evaluate.parallel.tensor=1", "evaluate.parallel={processes: 2, tensor: 2}")
    )
    losses = [run.records()["nll"].to_pylist() for run in (whole, halves)]
    assert losses[1] == pytest.approx(losses[0], rel=0.02)
    assert max(manifest_of(halves)["model"]["bytes_held"]) < 0.55 * 2 * model.num_parameters()


def test_a_layout_that_the_plan_does_not_allow_is_refused():
    model = saved("model", "LlamaForCausalLM")
    with wrong_usage("4 does not divide the model's 2 attention heads"):
        check_layout(model, 4, 4, 1)
    with wrong_usage("can only be split by `tensor`"):
        check_layout(model, 2, 1, 2)
    model.tp_plan["model.layers.*.mlp"] = "sequence_parallel"
    with wrong_usage("has the style sequence_parallel"):
        check_layout(model, 2, 2, 1)
    with wrong_usage("GPT2LMHeadModel cannot be split"):
        check_layout(tiny.save("other", "GPT2LMHeadModel"), 2, 2, 1)


@pytest.mark.parametrize("task", ["text-generation", "multiple-choice"])
def test_a_split_model_gives_the_answers_of_the_whole_one(task):
    data = EXAMPLES[task]().data
    pipeline = {"task": task, "load": {"checkpoint": "old"}, "data": data, "track": "none"}
    whole, halves = (
        trackeval.run(pipeline, ["evaluate.device=cpu", layout])
        for layout in ("evaluate.parallel.tensor=1", "evaluate.parallel={processes: 2, tensor: 2}")
    )
    assert halves.records()["prediction"] == whole.records()["prediction"]
    assert len(set(whole.records()["prediction"].to_pylist())) > 1
