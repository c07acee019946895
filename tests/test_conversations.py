"""Conversations and long prompts, against transformers' own loss on texts that are written out."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import trackeval
from tests.kit import transformers as tiny
from tests.kit.project import cli, used

WORDS = [*("<s>", "</s>", "system:", "user:", "assistant:", "tool:", "tools", "call", "think")]
WORDS += [f"w{n}" for n in range(20)]
TEMPLATE = (
    "{{ bos_token }}{% for tool in tools or [] %}tools {{ tool.function.name }} {% endfor %}"
    "{% for m in messages %}{{ m.role }}: "
    "{% if loop.last and m.role == 'assistant' and thinks %}think {% endif %}"
    "{{ m.content | trim }}{% for c in m.tool_calls or [] %}"
    "call {{ c.function.name }} {{ c.function.arguments.x }}{% endfor %}</s> {% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)


def save(template=TEMPLATE, **config):
    sizes = {"vocab_size": len(WORDS), "num_key_value_heads": 2} | config
    model = tiny.save("model", "LlamaForCausalLM", **sizes)
    inner = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "w0"))
    inner.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    inner.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, bos_token="<s>", eos_token="</s>", chat_template=template
    ).save_pretrained("model")
    return model


def own_loss(model, *texts):
    """The words in brackets are scored."""
    total = count = 0
    for text in texts:
        parts = [[WORDS.index(word) for word in part.split()] for part in re.split(r"[][]", text)]
        tokens = [token for part in parts for token in part]
        labels = [token if n % 2 else -100 for n, part in enumerate(parts) for token in part]
        scored = len(labels) - labels.count(-100)
        with torch.no_grad():
            total += scored * model(torch.tensor([tokens]), labels=torch.tensor([labels])).loss
        count += scored
    return pytest.approx(float(total) / count, abs=1e-5)


def evaluate(rows, *overrides, **options):
    if not isinstance(rows, str):
        Path("a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data = rows if isinstance(rows, str) else "a.jsonl"
    return trackeval.run(None, ["track=none", *overrides], checkpoint="model", data=data, **options)


def refusal(rows, *overrides):
    with pytest.raises(trackeval.TrackevalError) as caught:
        evaluate(rows, *overrides)
    return str(caught.value)


def turns(*texts, roles=("user", "assistant"), keys=("role", "content")):
    return [dict(zip(keys, (roles[n % 2], text), strict=True)) for n, text in enumerate(texts)]


SYSTEM = [{"role": "system", "content": "w9"}]
TEXTS = ("w1 w2", "w3 w4", "w5\nw6", "w3")
CHAT = SYSTEM + turns(*TEXTS)
ALL = "<s> system: w9 </s> user: w1 w2 </s> assistant: [w3 w4 </s>]"
ALL += " user: w5 w6 </s> assistant: [w3 </s>]"
LAST = ALL.replace("[w3 w4 </s>]", "w3 w4 </s>")


def test_every_way_to_write_a_conversation_is_one_data_set():
    model = save()
    parts = [
        [{"type": "text", "text": text[:1]}, {"type": "text", "text": text[1:]}] for text in TEXTS
    ]
    sharegpt = turns(*TEXTS, roles=("human", "gpt"), keys=("from", "value"))
    alpaca = {"instruction": "w5", "input": "w6", "output": "w3", "history": [TEXTS[:2]]}
    Path("alpaca.json").write_text(json.dumps([alpaca | {"system": "w9"}], indent=2))
    pd.DataFrame({"messages": [CHAT]}).to_parquet("a.parquet")
    pd.read_parquet("a.parquet").to_csv("numpy.csv", index=False)
    runs = [
        evaluate(data)
        for data in (
            [{"messages": CHAT, "prompt": "w1 w2"}],
            [{"messages": SYSTEM + turns(*parts)}],
            [{"conversations": sharegpt, "system": "w9"}],
            *("alpaca.json", "a.parquet", "numpy.csv"),
        )
    ]
    assert [run.metrics["loss"] for run in runs] == [own_loss(model, ALL)] * len(runs)
    assert len({run.records()["hash"][0].as_py() for run in runs}) == 1
    assert runs[0].records()["bytes"].to_pylist() == [len("w3 w4") + len("w3")]
    assert used(runs[0])["columns"].endswith("; not scored: prompt")
    assert "assistant: ⟦w3 w4</s>⟧ user:" in used(runs[0])["first chat"]


def test_only_the_turns_that_are_asked_for_are_scored():
    model = save()
    unweighted = [*CHAT[:2], CHAT[2] | {"weight": 0}, *CHAT[3:]]
    for row, overrides in (
        ({"messages": CHAT}, ["data.turns=last"]),
        ({"messages": unweighted}, []),
        ({"prompt": CHAT[:4], "completion": CHAT[4:]}, []),
        ({"messages": CHAT[:4], "response": "w3"}, []),
    ):
        assert evaluate([row], *overrides).metrics["loss"] == own_loss(model, LAST)


def test_a_template_that_writes_the_last_turn_otherwise():
    model = save("{% set thinks = true %}" + TEMPLATE)
    expected = own_loss(model, ALL.replace("[w3 </s>]", "think [w3 </s>]"))
    assert evaluate([{"messages": CHAT}]).metrics["loss"] == expected


def test_tools_and_their_calls():
    model, function = save(), {"name": "w7", "arguments": json.dumps({"x": "w8"})}
    call = {"role": "assistant", "content": None, "tool_calls": [{"function": function}]}
    openai = [CHAT[1], call, {"role": "tool", "content": "w5"}, CHAT[-1]]
    roles = ("human", "function_call", "observation", "gpt")
    values = ("w1 w2", json.dumps(function), "w5", "w3")
    sharegpt = [{"from": role, "value": value} for role, value in zip(roles, values, strict=True)]
    expected = own_loss(
        model,
        "<s> tools w7 user: w1 w2 </s> assistant: [call w7 w8 </s>] tool: w5 </s> "
        "assistant: [w3 </s>]",
    )
    rows = [{"messages": openai, "tools": [{"type": "function", "function": {"name": "w7"}}]}]
    assert evaluate(rows).metrics["loss"] == expected
    assert (
        evaluate([{"conversations": sharegpt, "tools": '[{"name": "w7"}]'}]).metrics["loss"]
        == expected
    )

    save("{% for m in messages %}{{ m.content }}</s>{% endfor %}")
    assert "line 1: has tool_calls, which the model's chat template leaves out" in refusal(rows)


def test_a_bad_conversation_names_its_line():
    model, good = save(), {"messages": CHAT}
    picture = [{"type": "image_url", "image_url": {"url": "a.png"}}]
    for messages, message in (
        (turns("w1", "w2", roles=("user", "critic")), "line 2, message 2: has the role 'critic'"),
        (turns(picture, "w2"), "line 2, message 1: has the content {'type': 'image_url'"),
        (turns("w1", "w2", keys=("role", "text")), "line 2, message 1: has no `content`"),
        (turns(None, "w2"), "line 2, message 1: has no `content`"),
        ("w1", "line 2: has 'w1' for its messages"),
        (turns("w1"), "line 2: it has no turn of the assistant"),
    ):
        assert f"a.jsonl, {message}" in refusal([good, {"messages": messages}])
    assert evaluate("a.jsonl", "data.on_error=skip").metrics["loss"] == own_loss(model, ALL)

    Path("model/chat_template.jinja").unlink()
    assert re.search("a.jsonl, line 1: is a conversation, .* no chat template", refusal([good]))


def test_a_table_of_another_task_is_refused_with_advice_that_works():
    model, pair = save(), "<s> w1 [w2 w3]"
    other = [*CHAT[:4], {"role": "assistant", "content": "w8"}]
    for row, scored in (
        ({"question": "w1 ", "answer": "w2 w3"}, pair),
        ({"prompt": "w1", "chosen": " w2 w3", "rejected": " w4"}, pair),
        ({"prompt": "w1", "completion": " w2 w3", "label": False}, pair),
        ({"prompt": TEXTS[2], "chosen": CHAT, "rejected": other}, LAST),
        ({"chosen": CHAT, "rejected": other}, ALL),
    ):
        advice = re.search(r"data\.columns\.input=[\w\[\],]+", refusal([row]))[0]
        assert evaluate([row], advice).metrics["loss"] == own_loss(model, scored)

    question = [{"question": "w1 w2", "choices": ["w3", "w4"], "answer": 0}]
    assert "multiple-choice questions" in refusal(question)
    loss = evaluate(question, "data.columns.input=question").metrics["loss"]
    assert loss == own_loss(model, "<s> [w1 w2]")
    assert "line 2: text is a list or a mapping" in refusal([{"text": "w1"}, {"text": ["w1"]}])
    assert "data.turns would have no effect" in refusal([{"text": "w1"}], "data.turns=last")


def test_a_long_prompt_is_read_whole_if_the_model_can():
    model, prompt = save(max_position_embeddings=3000), "w1 w2 w3 " * 350
    rows = [{"prompt": f"w9 {prompt}", "completion": "w4 w5"}]
    assert evaluate(rows, out="whole").metrics["loss"] == own_loss(model, f"<s> w9 {prompt}[w4 w5]")
    cut = evaluate(rows, "data.preprocess.max_length=1024", out="cut")
    assert "only the end of their prompts" in str(cut.to_dict()["warnings"])
    assert "their protocols are" in cli("compare", "whole", "cut", code=1).output


def test_each_window_starts_with_the_bos_token_that_the_model_expects():
    model, text, windows = save(), "w1 w2 w3 w4 w5", "data.preprocess={max_length: 4, stride: 2"
    Path("a.txt").write_text(text)
    for data in ("a.txt", [{"text": text}]):
        run = evaluate(data, windows + "}")
        assert run.metrics["loss"] == own_loss(model, "<s> [w1 w2 w3]", "<s> w3 [w4 w5]")
    run = evaluate("a.txt", windows + ", bos: true}")
    assert run.metrics["loss"] == own_loss(model, "<s> [w1 w2 w3]", "w2 w3 [w4 w5]")
    assert used(run)["windows"].endswith("in a text's first only")


def test_a_classifier_gets_no_list_and_no_half_of_its_input():
    tiny.save("model", "BertForSequenceClassification")
    task = "task=text-classification"
    assert "line 1: text is a list" in refusal([{"text": ["w1", "w2"], "label": 0}], task)
    error = refusal([{"question": "w1", "answer": "w2", "label": 0}], task)
    run = evaluate("a.jsonl", task, re.search(r"data\.columns\.input=\S+", error)[0])
    assert run.records()["text"].to_pylist() == ["w1 ‖ w2"]


def test_a_model_with_bare_tags_finds_whole_entities():
    model = tiny.save("model", "BertForTokenClassification", id2label={0: "O", 1: "PER"})
    model.classifier.bias.data = torch.tensor([0.0, 1000.0])
    model.save_pretrained("model")
    rows = [{"tokens": ["w1", "w2"], "tags": ["B-PER", "I-PER"]}]
    assert evaluate(rows, out="new").metrics["f1"] == 1
    assert evaluate(rows, "data.bare_tags=words").metrics["f1"] == 0

    evaluate(rows, out="old")
    cli("compare", "old", "new")
    stored = json.loads(Path("old/run.json").read_text())
    del stored["tag_scheme"]  # As the release that took each such word for an entity stored it.
    Path("old/run.json").write_text(json.dumps(stored))
    assert "tags such as PER were misread" in cli("compare", "old", "new", code=1).output


@pytest.mark.slow
@pytest.mark.parametrize(("scored", "loss"), [("all", 2.055599), ("last", 1.851936)])
def test_smollm2s_loss_on_its_own_template(shared, scored, loss):
    run = trackeval.run(
        None,
        ["track=none", f"data.turns={scored}", "evaluate.precision=fp32"],
        checkpoint="hf://HuggingFaceTB/SmolLM2-135M-Instruct",
        data=shared / "more-tasks/prompts/chat.jsonl",
    )
    assert run.metrics["loss"] == pytest.approx(loss, abs=1e-4)
