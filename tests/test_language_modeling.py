"""Language models, against transformers' own loss and the WikiText references."""

import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import trackeval
from tests.kit import transformers as tiny
from tests.kit.project import cli, cli_json, write_policy
from tests.kit.references import expected

MODELS = {
    "LlamaForCausalLM": {"num_key_value_heads": 2},
    # It caps its logits after the last layer.
    "Gemma2ForCausalLM": {"num_key_value_heads": 2, "head_dim": 8, "final_logit_softcapping": 1.0},
}
BOS = tiny.WORDS.index("[CLS]")


def save(kind="LlamaForCausalLM", folder="model", words=tiny.WORDS):
    model, tokenizer = tiny.save(folder, kind, **MODELS[kind]), tiny.tokenizer(words)
    tokenizer.bos_token = "[CLS]"
    tokenizer.save_pretrained(folder)
    return model


def evaluate(data, *overrides, checkpoint="model", **options):
    return trackeval.run(
        None, ["track=none", *overrides], checkpoint=checkpoint, data=data, **options
    )


def texts(count=20, longest=30):
    random = np.random.default_rng(0)
    return [tiny.sentence(random, longest) for _ in range(count)]


def tokens(text):
    return [tiny.WORDS.index(word) for word in text.split()]


def own_loss(model, windows):
    """Of pairs of tokens and the number of the first ones that are only read."""
    total = count = 0
    for ids, unscored in windows:
        labels = torch.tensor([[-100] * unscored + ids[unscored:]])
        scored = len(ids) - max(1, unscored)
        with torch.no_grad():
            total += scored * model(torch.tensor([ids]), labels=labels).loss.item()
        count += scored
    return pytest.approx(total / count, abs=1e-5)


def test_a_model_of_a_few_tokens_is_scored_and_generates():
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "c"]
    model = tiny.save("model", "LlamaForCausalLM", vocab_size=7, num_key_value_heads=2)
    tiny.tokenizer(words).save_pretrained("model")
    Path("a.txt").write_text("a c c a c")
    assert evaluate("a.txt").metrics["loss"] == own_loss(model, [([5, 6, 6, 5, 6], 0)])

    Path("a.jsonl").write_text('{"prompt": "a c", "completion": "a"}')
    assert evaluate("a.jsonl", "task=text-generation", "data.max_new_tokens=2").status == "complete"


@pytest.mark.parametrize("kind", MODELS)
def test_a_text_goes_in_strided_windows(kind, monkeypatch):
    monkeypatch.setattr("trackeval.predict.logits._LOGITS_AT_ONCE", {"cpu": 1})
    model, text = save(kind), "\n".join(texts())
    Path("a.txt").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    ids = tokens(text)
    windows = [(ids[start : start + 40], 10 * bool(start)) for start in range(0, len(ids) - 10, 30)]
    widths = []
    hook = torch.nn.modules.module.register_module_forward_hook(
        lambda part, _, out: (
            widths.append(out.shape[:-1].numel())
            if getattr(part, "out_features", 0) == len(tiny.WORDS)
            else None
        )
    )
    with hook:
        run = evaluate("a.txt", "data.preprocess={max_length: 40, stride: 30, bos: false}")

    assert run.metrics["loss"] == own_loss(model, windows)
    assert max(widths) == 64  # And not a batch's 300 tokens.
    nats = run.metrics["loss"] * (len(ids) - 1)
    assert run.metrics["bits_per_byte"] == pytest.approx(nats / math.log(2) / len(text))


def test_documents_and_completions():
    model, documents = save(), texts()
    pd.DataFrame({"text": documents}).to_csv("a.csv", index=False)
    pairs = pd.DataFrame(
        {"prompt": [f"{each} " for each in documents], "completion": documents[::-1]}
    )
    pairs.to_json("b.jsonl", orient="records", lines=True)

    assert evaluate("a.csv").metrics["loss"] == own_loss(
        model, [([BOS, *tokens(t)], 1) for t in documents]
    )
    windows = [([BOS, *tokens(a + b)], 1 + len(tokens(a))) for a, b in pairs.values]
    assert evaluate("b.jsonl", "evaluate.batch_size=3").metrics["loss"] == own_loss(model, windows)


def test_a_trainers_samples_and_an_adapter():
    import peft

    model, samples = save(), [tokens(f"q d {text}") for text in texts()]
    adapted = peft.get_peft_model(
        model, peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False)
    ).eval()
    adapted.save_pretrained("adapter")
    items = [
        {
            "input_ids": [0, *ids],
            "labels": [-100] * 3 + ids[2:],
            "attention_mask": [0] + [1] * len(ids),
        }
        for ids in samples
    ]
    live = trackeval.evaluate(adapted, items, task="language-modeling", track=None)
    assert live.metrics["loss"] == own_loss(adapted, [(ids, 2) for ids in samples])

    pd.DataFrame({"text": texts()}).to_csv("a.csv", index=False)
    run = evaluate("a.csv", "load.base=model", checkpoint="adapter")
    assert run.metrics["loss"] == own_loss(adapted, [([BOS, *tokens(t)], 1) for t in texts()])


def test_other_windows_do_not_compare_and_other_tokens_only_by_the_byte():
    save()
    save(folder="other", words=[*tiny.WORDS[:6], "w", *(f"##{n}" for n in range(61))])
    pd.DataFrame({"text": texts(200)}).to_csv("a.csv", index=False)
    evaluate("a.csv", out="words")
    evaluate("a.csv", checkpoint="other", out="pieces")
    evaluate("a.csv", "data.preprocess.stride=7", out="strided")

    assert "their protocols are" in cli("compare", "words", "strided", code=1).output
    for metric, verdict, code in (("bits_per_byte", "pass", 0), ("perplexity", "fail", 3)):
        policy = write_policy({"metric": metric, "max_regression": 1000})
        found = cli_json("gate", "words", "--baseline", "pieces", "--policy", policy, code=code)
        assert found["verdict"] == verdict and "only bits_per_byte compares" in str(found["notes"])
    cli("report", "pieces", "--baseline", "words", "--out", "report.html")
    assert "bits per byte" in Path("report.html").read_text()


def test_an_empty_document_names_its_line():
    save()
    Path("a.jsonl").write_text(
        "\n".join(json.dumps({"text": text}) for text in ("w1 w2", " ", "w3"))
    )
    with pytest.raises(trackeval.TrackevalError, match=r"a\.jsonl, line 2: its text is empty"):
        evaluate("a.jsonl")
    assert evaluate("a.jsonl", "data.on_error=skip").samples == 2


def test_a_model_that_sees_ahead_is_refused():
    tiny.save("model", "BertLMHeadModel", is_decoder=False)
    Path("a.txt").write_text(texts()[0])
    with pytest.raises(trackeval.TrackevalError, match="not causal"):
        evaluate("a.txt")


@pytest.mark.slow
def test_wikitexts_perplexity(shared):
    """`benchmarks/published.py` has the other methods, and two batch sizes."""
    folder = shared / "tasks/wikitext2"
    known = expected(folder)["window1024_stride512"]
    run = evaluate(folder / "prefix.txt", checkpoint="hf://distilbert/distilgpt2")
    assert run.metrics["perplexity"] == pytest.approx(33.9273, abs=1e-3)
    assert run.metrics["bits_per_byte"] == pytest.approx(known["bits_per_byte"], abs=1e-5)
    assert sum(run.records()["tokens"].to_pylist()) == known["scored"]
