"""`load.endpoint`, against llama.cpp's real server and against a stand-in that has faults."""

import email.utils
import json
import shutil
import threading
import time

import pytest

import trackeval
from tests.kit import generation, llama_cpp, servers
from tests.kit.backends import only
from tests.kit.generation import chat, column, own_answer, prompts, write
from tests.kit.project import cli, cli_json, write_policy, wrong_usage

KEY = "sk-test-0123456789abcdef"
ROWS = [{"prompt": f"q{n}", "completion": f"Q{n}"} for n in range(20)]


class StandIn(servers.Listener):
    """Answers a prompt in capitals, unless `fault(body, handler)` has dealt with the request."""

    def __init__(self):
        self.fault, self.answer = lambda *_: False, lambda body: body["prompt"].upper()
        self.bodies, self.keys, self.most_at_once = [], set(), 0
        self._busy, self._lock = 0, threading.Lock()
        super().__init__(lambda handler: self._handle(handler))

    def _handle(self, handler):
        body = json.loads(handler.body())
        with self._lock:
            self.bodies.append(body)
            self.keys.add(handler.headers.get("Authorization"))
            self._busy += 1
            self.most_at_once = max(self.most_at_once, self._busy)
        is_done = self.fault(body, handler)
        with self._lock:
            self._busy -= 1
        if not is_done:
            choice = {"text": self.answer(body), "finish_reason": "stop"}
            reply(handler, {"choices": [choice], "usage": {"completion_tokens": 2}})

    def asked(self, prompt):
        return sum(body.get("prompt") == prompt for body in self.bodies)


def reply(handler, content, status=200, **headers):
    handler.reply(status, json.dumps(content).encode(), list(headers.items()))
    return True


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setattr("random.uniform", lambda *_: 0.01)  # The pause before the next try.
    yield (stand_in := StandIn())
    stand_in.close()


def settings(server, *more):
    return ["track=none", f"load.endpoint={{url: '{server.url}/v1', model: org/m}}", *more]


def evaluate(server, *more, rows=ROWS, **options):
    return trackeval.run(None, settings(server, *more), data=write(rows), **options)


def test_an_endpoint_alone_is_scored_and_gated_but_not_served(server):
    server.fault = lambda *_: time.sleep(0.03)
    run = evaluate(server, "load.endpoint.concurrency=3", "data.stop=[a,b,c,d,Q19]")

    assert column(run) == [*(row["completion"] for row in ROWS[:-1]), ""]
    assert server.most_at_once == 3 and server.keys == {f"Bearer {KEY}"}
    greedy = {"temperature": 0, "repetition_penalty": 1, "max_tokens": 256, "stop": list("abcd")}
    assert server.bodies[-1].items() >= (greedy | {"model": "org/m"}).items()
    policy = write_policy({"metric": "exact_match", "min": 0.9})
    cli("gate", run.path, "--policy", policy, "--allow-no-baseline")
    assert not any(KEY.encode() in p.read_bytes() for p in run.path.rglob("*") if p.is_file())
    with pytest.raises(trackeval.TrackevalError, match="only an endpoint has its weights"):
        trackeval.load(run.path)


def test_init_writes_a_pipeline_for_an_endpoint(server):
    cli("init", "endpoint://", write(ROWS), *settings(server))
    assert trackeval.run("pipeline.yaml").metrics["exact_match"] == 1


FAULTS = {
    "overloaded": lambda handler: reply(handler, {}, 503),
    "hangs up": lambda handler: True,
    "too slow": lambda handler: time.sleep(1.2) or True,
    "an error as 200": lambda handler: reply(handler, {"error": "out of memory"}),
    "aborted": lambda h: reply(h, {"choices": [{"text": "Q", "finish_reason": "abort"}]}),
    "no content": lambda h: reply(h, {"choices": [{"message": {}, "finish_reason": "stop"}]}),
}


def test_a_passing_fault_is_tried_again_and_never_scored(server):
    faults = {f"q{n}": each for n, each in enumerate(FAULTS.values(), 1)}

    def twice(body, handler):
        is_due = body["prompt"] in faults and server.asked(body["prompt"]) <= 2
        return is_due and faults[body["prompt"]](handler)

    server.fault = twice
    assert evaluate(server, "load.endpoint.timeout=1").metrics["exact_match"] == 1
    assert all(server.asked(prompt) >= 3 for prompt in faults)


@pytest.mark.parametrize("is_date", [False, True])
def test_retry_after_is_honoured(server, is_date):
    until, early = [], []

    def limit(body, handler):
        if not until:
            until.append(int(time.time()) + 2)
            wait = email.utils.formatdate(until[0], usegmt=True) if is_date else "2"
            return reply(handler, {}, 429, **{"Retry-After": wait})
        return early.append(time.time() < until[0])

    server.fault = limit
    assert evaluate(server).metrics["exact_match"] == 1
    assert early and not any(early)


def test_a_lasting_fault_ends_the_run_which_then_resumes(server):
    server.fault = lambda body, handler: body["prompt"] == "q7" and reply(handler, {}, 500)
    more = ("load.endpoint.retries=1", "evaluate.batch_size=4", "data.on_error=skip")
    with pytest.raises(trackeval.TrackevalError, match=r"line 8: .* no answer in 2 tries .*500"):
        evaluate(server, *more, out="out")
    scored = trackeval.open_run("out").records()["text"].to_pylist()
    assert scored and "q7" not in scored

    server.fault, server.bodies = lambda *_: False, []
    again = ("--data", "val.jsonl", "--out", "out", "--resume")
    cli("run", *settings(server, *more, "load.endpoint.url=http://127.0.0.1:1/v1"), *again, code=1)
    cli("run", *settings(server, *more), *again)

    assert column(trackeval.open_run("out"), "exact_match") == [1] * len(ROWS)
    assert not {body["prompt"] for body in server.bodies if body["max_tokens"] > 1} & set(scored)


def test_a_refusal_is_not_repeated_followed_or_shown_with_the_key(server):
    for status, words in ((401, "OPENAI_API_KEY"), (400, "HTTP 400"), (307, "HTTP 307")):
        server.bodies, elsewhere = [], f"{server.url}/elsewhere"
        server.fault = lambda _, h, s=status, to=elsewhere: reply(h, {"no": KEY}, s, Location=to)
        with pytest.raises(trackeval.TrackevalError, match=f"line 1: .*{words}") as caught:
            evaluate(server)
        assert len(server.bodies) == 1 and KEY not in str(caught.value)


def test_fields_that_a_server_refuses_are_left_out_only_if_they_change_nothing(server):
    def strict(body, handler):
        unknown = [name for name in ("repeat_penalty", "repetition_penalty") if name in body]
        return unknown and reply(handler, {"error": f"Unrecognized argument {unknown[0]}"}, 400)

    server.fault = strict
    assert evaluate(server).metrics["exact_match"] == 1
    with pytest.raises(trackeval.TrackevalError, match="Unrecognized"):
        evaluate(server, "evaluate.generate.repetition_penalty=1.2")
    with wrong_usage("num_beams cannot be asked"):
        evaluate(server, "evaluate.generate.num_beams=2")


def test_reasoning_is_not_scored_and_a_full_answer_counts_as_cut_off(server):
    def think(body, handler):
        is_done = body["messages"][0]["content"] == "easy"
        message = {"reasoning_content": "4", "content": "4" if is_done else ""}
        choices = [{"message": message, "finish_reason": "stop"}]
        return reply(handler, {"choices": choices, "usage": {"completion_tokens": 9 - is_done}})

    server.fault = think
    rows = [{"messages": chat(question, "4")} for question in ("easy", "hard")]
    run = evaluate(server, "data.max_new_tokens=9", rows=rows)
    assert (column(run, "exact_match"), column(run, "truncated")) == ([1, 0], [0, 1])


def serve_tiny(server, model):
    def answer(body, handler):
        most = body["max_tokens"]
        text = own_answer(model, body["prompt"], most)
        is_cut = text != own_answer(model, body["prompt"], most + 20)
        choice = {"text": text, "finish_reason": "length" if is_cut else "stop"}
        return reply(handler, {"choices": [choice]})

    server.fault = answer


@only("mlflow-sqlite")
def test_with_its_checkpoint_an_endpoint_is_checked_and_promoted(server, backend):
    model, texts = generation.save(), prompts(4)
    generation.save("other", seed=1)
    serve_tiny(server, model)
    with pytest.raises(trackeval.TrackevalError, match="does not serve the weights"):
        evaluate(server, rows=texts, checkpoint="other")

    run = evaluate(server, "data.max_new_tokens=6", *backend.track, rows=texts, checkpoint="model")
    policy, champion = write_policy({"metric": "chrf", "min": 0}), backend.alias("champion")
    promoted = cli_json("promote", run.path, "--to", champion, "--policy", policy)

    assert promoted["load_check"]["samples"] == 4
    server.close()
    assert [each["text"] for each in trackeval.load(champion).predict(texts)] == column(run)


@pytest.mark.slow
def test_llama_cpp_gives_the_reference_texts_and_a_small_fine_tune_is_told_apart(
    shared, tmp_path, monkeypatch
):
    import peft
    import torch
    import transformers
    from huggingface_hub import snapshot_download

    if not (program := shutil.which("llama-server")):
        pytest.skip("needs llama.cpp's llama-server")
    folder = shared / "more-tasks" / "prompts"
    expected = json.loads((folder / "expected.json").read_text())["chat"]
    base = snapshot_download(expected["model"], allow_patterns=["*.json", "model.safetensors"])
    llama_cpp.convert(base, tmp_path / "model.gguf")
    torch.manual_seed(0)
    config = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, lora_alpha=1)
    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    peft.get_peft_model(model, config).save_pretrained("adapter")

    with llama_cpp.server(program, tmp_path / "model.gguf", KEY) as url:
        words = [
            "track=none",
            f"load.endpoint={{url: '{url}', model: m}}",
            "data.max_new_tokens=16",
        ]
        data = folder / "chat.jsonl"
        monkeypatch.setenv("OPENAI_API_KEY", "another")
        with pytest.raises(trackeval.TrackevalError, match="HTTP 401"):
            trackeval.run(None, words, data=data)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        run = trackeval.run(None, words, checkpoint=base, data=data)
        with pytest.raises(trackeval.TrackevalError, match="without the adapter"):
            trackeval.run(None, [*words, f"load.base={base}"], checkpoint="adapter", data=data)

    found = {row["id"]: row["prediction"] for row in run.records().to_pylist()}
    clear = {row["id"]: row["generated"] for row in expected["rows"] if row["min_logit_gap"] > 0.05}
    assert found.items() >= clear.items()  # The server's cache is in half precision.
    assert (run.metrics["exact_match"], run.metrics["truncated"]) == (0.1, 0.5)
    (proof,) = (each["source"] for each in run.to_dict()["guesses"] if each["name"] == "endpoint")
    assert "8 of its answers agree" in proof and "log-probability" in proof
    (tmp_path / "model.gguf").unlink()


@pytest.mark.parametrize(("behind", "is_tied"), [(0.02, True), (0.6, False)])
def test_a_tie_between_a_token_and_its_own_beginning_may_go_either_way(server, behind, is_tied):
    """After `w0`, the model says `w1` and ends, or says `w12 w3`. It never says `w1 w2`."""
    import torch

    model, words = generation.save(hidden_size=32), generation.WORDS
    logits = torch.full((len(words), 32), -20.0)
    logits[1] = -10
    for before, after, logit in (("w0", "w1", 0), ("w0", "w12", -behind), ("w12", "w3", 0)):
        logits[words.index(after), words.index(before)] = logit
    with torch.no_grad():  # The layers add nothing, so each token depends on the last alone.
        for weight in model.model.layers.parameters():
            weight.zero_()
        model.model.embed_tokens.weight.copy_(torch.eye(len(words), 32))
        model.model.norm.weight.fill_(32**-0.5)
        model.lm_head.weight.copy_(logits)
    model.save_pretrained("model")
    assert own_answer(model, "w0") == "w1"
    server.answer = lambda _: "w12 w3"

    if is_tied:
        assert column(evaluate(server, rows=["w0"], checkpoint="model")) == ["w12 w3"]
    else:
        with pytest.raises(trackeval.TrackevalError, match="answers 'w12 w3', and they 'w1'"):
            evaluate(server, rows=["w0"], checkpoint="model")
