"""Generated texts, against transformers' own `generate` on one prompt at a time."""

import json
from collections import Counter
from pathlib import Path

import peft
import pytest
import torch
import transformers

import trackeval
from tests.kit.generation import WORDS, chat, column, evaluate, own_answer, prompts, save, write
from tests.kit.project import cli, cli_json, used, write_policy, wrong_usage

SHOTS = "w1 w2 w3 w4 w5 w6 w7 w8 w9 "
BART = {"decoder_layers": 1, "encoder_layers": 1, "decoder_attention_heads": 2, "init_std": 0.5}
BART |= {"encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "forced_eos_token_id": None}
FAMILIES = {
    "LlamaForCausalLM": {},
    "GemmaForCausalLM": {"head_dim": 8},
    "GPT2LMHeadModel": {},
    "GPTNeoXForCausalLM": {},
    "GraniteForCausalLM": {},
    "MistralForCausalLM": {"sliding_window": None},
    "Olmo2ForCausalLM": {},
    "Qwen3ForCausalLM": {"head_dim": 8},
    "SmolLM3ForCausalLM": {},
    "Gemma2ForCausalLM": {"head_dim": 8, "sliding_window": 4},
    "BloomForCausalLM": {},
    "BartForConditionalGeneration": BART | {"decoder_start_token_id": 1},
    "T5ForConditionalGeneration": {"d_ff": 8, "num_decoder_layers": 2, "decoder_start_token_id": 2},
}


def refusal(rows, *overrides):
    with pytest.raises(trackeval.TrackevalError) as caught:
        evaluate(rows, *overrides)
    return str(caught.value)


@pytest.mark.parametrize("kind", FAMILIES)
def test_a_batch_with_a_shared_start_is_answered_as_each_prompt_alone(kind):
    model, texts = save(kind=kind, **FAMILIES[kind]), prompts(start=SHOTS)
    run = evaluate(texts)
    assert column(run) == [own_answer(model, text) for text in texts]
    assert not run.doubts and "one at a time" not in str(run.to_dict()["warnings"])


def test_a_window_shorter_than_the_prompt_is_not_thrown_off_by_padding():
    model, texts = save(kind="MistralForCausalLM", sliding_window=4), prompts(start=SHOTS)
    assert column(evaluate(texts)) == [own_answer(model, text) for text in texts]


@pytest.mark.parametrize(
    "settings",
    [
        {"repetition_penalty": 1.8},
        {"num_beams": 3},
        {"no_repeat_ngram_size": 2},
        {"min_new_tokens": 6},
    ],
    ids=str,
)
def test_settings_are_those_of_transformers(settings):
    model, texts = save(), prompts()
    found = column(evaluate(texts, f"evaluate.generate={json.dumps(settings)}"))
    assert found == [own_answer(model, text, **settings) for text in texts]
    assert found != [own_answer(model, text) for text in texts]


def test_the_models_own_settings_give_only_its_end_tokens():
    model, texts = save(), prompts()
    own = {"do_sample": True, "temperature": 5.0, "repetition_penalty": 3.0, "num_beams": 2}
    own |= {"max_length": 4, "min_length": 3, "no_repeat_ngram_size": 1, "eos_token_id": [1, 9]}
    Path("model/generation_config.json").write_text(json.dumps(own))

    run = evaluate(texts)

    expected = [own_answer(model, text, eos_token_id=[1, 9]) for text in texts]
    assert column(run) == [text.removesuffix("w3").strip() for text in expected] != expected
    assert "repetition_penalty 3.0" in used(run)["not applied"]


def test_an_answer_ends_at_a_stop_string_an_end_token_or_the_limit():
    model, texts = save(), prompts(24)
    whole = [own_answer(model, text) for text in texts]
    ((stop, _),) = Counter(word for text in whole for word in set(text.split())).most_common(1)

    plain, stopped = evaluate(texts), evaluate(texts, f"data.stop=[' {stop} ']")

    assert column(stopped) == [text.partition(f" {stop} ")[0] for text in whole] != whole
    assert 0 < plain.metrics["truncated"] < 1
    for cut, tokens in zip(column(plain, "truncated"), column(plain, "output_tokens"), strict=True):
        assert tokens == 12 if cut else tokens <= 12
    assert sum(column(stopped, "output_tokens")) < sum(column(plain, "output_tokens"))


def test_a_sample_depends_on_the_seed_and_not_on_the_batch():
    save()
    sampled = "evaluate.generate={do_sample: true, temperature: 1.5, top_p: 0.9}"
    first, small, other = (
        column(evaluate(prompts(), sampled, more))
        for more in ("evaluate.batch_size=12", "evaluate.batch_size=1", "evaluate.generate.seed=1")
    )
    assert first == small != other


def test_tokens_are_sampled_with_the_models_probabilities():
    model = save()
    served = trackeval.load(evaluate(prompts(2)).path)
    asked = [{"prompt": "w1", "max_tokens": 1, "temperature": 2, "seed": n} for n in range(300)]
    drawn = Counter(answer["text"] for answer in served.predict(asked))
    shares = (model(torch.tensor([[0, 7]])).logits[0, -1] / 2).softmax(0).tolist()
    for word, share in zip(WORDS[3:], shares[3:], strict=True):
        assert drawn[word] / 300 == pytest.approx(share, abs=3.5 * (share / 300) ** 0.5 + 0.004)


def test_each_layout_of_a_conversation_gives_the_templates_prompt():
    model, system = save(), [{"role": "system", "content": "w9"}]
    expected = own_answer(model, "system: w9 </s> user: w1 </s> assistant:")
    assert expected != own_answer(model, "user: w1 </s> assistant:")
    sharegpt = [{"from": "human", "value": "w1"}, {"from": "gpt", "value": expected}]
    for row in (
        {"messages": system + chat("w1", expected)},
        {"messages": system + chat("w1"), "references": ["w0 w0", expected]},
        {"messages": system + chat("w1"), "answer": expected},
        {"prompt": system + chat("w1"), "completion": chat("", expected)[1:]},
        {"system": "w9", "conversations": sharegpt},
        {"system": "w9", "instruction": "w1", "input": "", "output": expected},
        {"system": "w9", "prompt": "w1", "completion": expected},
    ):
        run = evaluate([row])
        assert (column(run), run.metrics["exact_match"]) == ([expected], 1), row
        assert used(run)["first prompt"] == "'<s> system: w9 </s> user: w1 </s> assistant:'"


def test_prompts_and_references_may_be_files_of_lines():
    model = save()
    Path("a.en").write_text("w1 w2\r\nw3\r\n")
    Path("a.de").write_text(f"w0 w0 w0\n{own_answer(model, 'w3')}\n\n")
    assert column(evaluate("a.en", "data.references=a.de"), "exact_match") == [0, 1]


@pytest.mark.parametrize("kind", ["LlamaForCausalLM", "T5ForConditionalGeneration"])
def test_an_adapter_answers_as_in_peft(kind):
    model, texts = save("base", kind, **FAMILIES[kind]), prompts()
    before = [own_answer(model, text) for text in texts]
    task = "SEQ_2_SEQ_LM" if model.config.is_encoder_decoder else "CAUSAL_LM"
    config = peft.LoraConfig(task_type=task, init_lora_weights=False, lora_alpha=64)
    (adapted := peft.get_peft_model(model, config).eval()).save_pretrained("adapter")

    run = evaluate(texts, "load.base=base", checkpoint="adapter")

    assert column(run) == [own_answer(adapted, text) for text in texts] != before


def test_an_encoder_decoder_generates_by_default_and_has_no_perplexity():
    save(kind="BartForConditionalGeneration", **FAMILIES["BartForConditionalGeneration"])
    data = write([{"source": "w1", "target": "w2"}])
    settings = ["track=none", "data.max_new_tokens=2"]
    assert "chrf" in trackeval.run(None, settings, checkpoint="model", data=data).metrics
    with wrong_usage("task=text-generation"):
        data = write([{"text": "w1"}])
        trackeval.run(None, ["task=language-modeling"], checkpoint="model", data=data)


GOOD = {"messages": chat("w1", "w2")}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([GOOD, {"messages": chat("w1")}], "line 2: has no reference"),
        ([GOOD, {"messages": chat("w1", " ")}], "line 2: has no reference"),
        (["w1", {"prompt": "w1"}], "line 2: has no reference"),
        ([{"prompt": "w1", "references": r} for r in (["w1"], [])], "line 2: has no reference"),
        (["w1", " "], "line 2: has no prompt"),
        ([GOOD, {"messages": [{"role": "robot", "content": "w1"}]}], "line 2, message 1: .*robot"),
        (["w1", "w1 " * 400], "line 2: the prompt has 401 tokens, .* at most 299"),
        ([{"prompt": "w1", "answer": ["w1", "w2"]}], "line 1: answer is a list"),
        ([{"question": "w1", "context": "w2", "answer": "w3"}], "context beside question"),
        ([{"question": "w1", "choices": ["w2"], "answer": "w2"}], "task=multiple-choice"),
        ([{"prompt": "w1"}], "no reference column"),
    ],
)
def test_a_row_that_cannot_be_scored_is_named(rows, message):
    save()
    with pytest.raises(trackeval.TrackevalError, match=message):
        evaluate(rows)


def test_a_model_with_no_template_is_refused_at_the_line():
    save(template=None)
    assert "line 1: is a conversation, but" in refusal([GOOD])


def test_rows_can_be_skipped_and_are_counted():
    save()
    run = evaluate(["w1", {"prompt": "w1"}, "w1 " * 400], "data.on_error=skip")
    assert column(run, "id") == ["0"] and "Skipped 2" in str(run.to_dict()["warnings"])


def test_a_prompt_is_cut_only_on_request_and_with_a_doubt():
    model = save()
    run = evaluate(["w1 w2 w3 w4 w5 w6", "w7"], "data.preprocess.max_length=4")
    assert column(run) == [own_answer(model, text) for text in ("w4 w5 w6", "w7")]
    policy = write_policy({"metric": "chrf", "min": 0})
    verdict = cli_json("gate", run.path, "--policy", policy, "--allow-no-baseline", code=4)
    assert [doubt["name"] for doubt in verdict["doubts"]] == ["cut-prompts"]


def test_an_answer_ends_where_the_models_positions_do():
    model = save(kind="GPT2LMHeadModel", max_position_embeddings=10)
    found = column(evaluate(["w1 w2 w3 w4 w5 w6 w7", "w7"]))
    assert found == [own_answer(model, "w1 w2 w3 w4 w5 w6 w7", 2), own_answer(model, "w7", 8)]


def test_weights_that_have_diverged_give_no_score():
    model = save()
    model.lm_head.weight.data[7] = torch.nan
    model.save_pretrained("model")
    assert "not finite" in refusal(["w1"])


def test_settings_without_an_effect_are_refused():
    save()
    assert "do_sample" in refusal(["w1"], "evaluate.generate.temperature=0.7")
    assert "regular expression" in refusal(["w1"], "data.extract='('")
    with wrong_usage("evaluate.generate would have no effect"):
        settings = ["track=none", "evaluate.generate.num_beams=2"]
        trackeval.run(None, settings, checkpoint="model", data=write(["w1"]))


def test_a_baseline_is_evaluated_again_with_its_own_decoding():
    save()
    old = evaluate(prompts(6), "evaluate.generate.num_beams=3")
    expected = evaluate(prompts(), "evaluate.generate.num_beams=3", "summarize.metrics=chrf")
    pipeline = {"task": "text-generation", "load": {"checkpoint": "model"}, "track": "none"}
    pipeline["data"] = {"source": "val.jsonl", "max_new_tokens": 12}
    pipeline["evaluate"] = {"generate": {"repetition_penalty": 2}}
    Path("p.yaml").write_text(json.dumps(pipeline))
    new, policy = trackeval.run("p.yaml"), write_policy({"metric": "chrf", "max_regression": 99})

    again = ("--baseline", old.path, "--reevaluate", "p.yaml")
    verdict = cli_json("gate", new.path, "--policy", policy, *again, code=None)

    assert (
        verdict["checks"][0]["baseline"]
        == pytest.approx(expected.metrics["chrf"])
        != new.metrics["chrf"]
    )


def test_a_sweep_finds_the_best_and_a_worse_model_is_stopped_early():
    model, _ = save("steps/checkpoint-2"), save("steps/checkpoint-1", seed=1)
    texts = [f"w{a} w{b} w{c}" for a in range(7) for b in range(7) for c in range(8)]
    tokens = torch.tensor([[0, *map(WORDS.index, text.split())] for text in texts])
    best = model(tokens).logits[:, -1].argmax(1).tolist()
    rows = [
        {"prompt": t, "completion": WORDS[n]} for t, n in zip(texts, best, strict=True) if n > 2
    ]
    pipeline = {"task": "text-generation", "track": "none", "summarize": {"metrics": "exact_match"}}
    pipeline["data"] = {"source": write(rows), "max_new_tokens": 1}
    Path("p.yaml").write_text(json.dumps(pipeline | {"load": {"checkpoint": "steps/checkpoint-2"}}))

    swept = cli_json("sweep", "p.yaml", "steps")
    old = trackeval.run("p.yaml")
    gate = ("--policy", write_policy({"metric": "exact_match", "max_regression": 0.05}))
    gate += ("--baseline", old.path, "--stop-early", "--out", "new")
    cli("run", "p.yaml", "--checkpoint", "steps/checkpoint-1", *gate, code=3)

    assert old.metrics == {"exact_match": 1}
    assert [(each["step"], each["value"] == 1) for each in swept["leaderboard"]] == [
        (2, True),
        (1, False),
    ]
    assert len(trackeval.open_run("new").records()) < len(rows)


def test_half_precision_generates_and_a_live_model_does_too():
    model, texts = save(), prompts()
    expected = [own_answer(model, text) for text in texts]
    halved = column(evaluate(texts, "evaluate.precision=bf16"))
    assert sum(a[:5] == b[:5] for a, b in zip(halved, expected, strict=True)) >= 9

    model.tokenizer = transformers.AutoTokenizer.from_pretrained("model")
    options = {"task": "text-generation", "track": None, "overrides": ["data.max_new_tokens=12"]}
    assert (
        column(trackeval.evaluate(model, [(text, "w1") for text in texts], **options)) == expected
    )


def test_a_function_of_the_users_generates():
    Path("weights").write_text("STOP")
    Path("own.py").write_text(
        "def load(path):\n"
        "    def answer(given):\n"
        "        text = given if isinstance(given, str) else given[-1]['content']\n"
        "        return {'text': text.upper() + path.read_text(), 'finish_reason': 'length'}\n"
        "    return lambda inputs: list(map(answer, inputs))\n"
    )
    rows = [{"messages": chat("a", "A")}, {"messages": chat("b", "C")}]
    own = ("load.predictor=own.py:load", "data.max_new_tokens=null", "data.stop=STOP")
    own += ("summarize.metrics=null",)
    run = evaluate(rows, *own, checkpoint="weights")
    assert (run.metrics["exact_match"], run.metrics["truncated"]) == (0.5, 0)
    assert "output_tokens" not in run.metrics
    served = trackeval.load(run.path, allow_code=True)
    assert served.predict(["x"]) == [{"text": "X", "finish_reason": "stop"}]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["chat", "seq2seq"])
def test_real_models_give_the_reference_texts_at_two_batch_sizes(shared, name):
    folder = shared / "more-tasks" / "prompts"
    expected = json.loads((folder / "expected.json").read_text())[name]
    for size in (3, 10):
        run = evaluate(
            str(folder / f"{name}.jsonl"),
            f"data.max_new_tokens={expected['max_new_tokens']}",
            f"evaluate.batch_size={size}",
            "summarize.metrics=[exact_match,truncated,json_valid,chrf,bleu,rouge_l]",
            checkpoint=f"hf://{expected['model']}",
        )
        rows = run.records().to_pylist()
        assert {row["id"]: (row["prediction"], row["output_tokens"]) for row in rows} == {
            row["id"]: (row["generated"], len(row["generated_ids"])) for row in expected["rows"]
        }
        known = {"exact_match": 0.1, "truncated": 0.5, "json_valid": 0.1}
        if name == "seq2seq":
            known = {"chrf": 54.139297, "bleu": 21.867692, "rouge_l": 0.583789}
        assert {key: run.metrics[key] for key in known} == pytest.approx(known, abs=1e-6)
        assert not run.doubts
