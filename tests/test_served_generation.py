"""A generator's version, through `trackeval.load`, MLflow's server and transformers itself."""

import json
import urllib.error
import urllib.request

import pytest
import transformers

import trackeval
from tests.kit import servers
from tests.kit.backends import only
from tests.kit.consumer import Consumer
from tests.kit.generation import chat, evaluate, own_answer, prompts, save
from tests.kit.project import cli, cli_json, write_policy

PENALTY = {"repetition_penalty": 1.8}
ASKED = "user: w1 w2 </s> assistant:"


def evaluated(*overrides):
    model = save()
    rows = [{"messages": chat(text, "w1")} for text in prompts(8)]
    return model, evaluate(rows, f"evaluate.generate={json.dumps(PENALTY)}", *overrides)


def test_a_version_answers_with_the_evaluated_template_and_settings():
    model, run = evaluated()
    served, whole = trackeval.load(run.path), own_answer(model, ASKED, **PENALTY)
    parts = [{"role": "user", "content": [{"type": "text", "text": "w1 w2"}]}]

    answers = served.predict(
        [
            chat("w1 w2"),
            {"messages": parts},
            ASKED,
            {"prompt": ASKED, "max_tokens": 2},
            {"prompt": ASKED, "stop": f" {whole.split()[1]}"},
        ]
    )

    short = own_answer(model, ASKED, 2, **PENALTY)
    assert whole != own_answer(model, ASKED)
    assert [each["text"] for each in answers] == [whole, whole, whole, short, whole.split()[0]]
    assert [each["finish_reason"] for each in answers[3:]] == ["length", "stop"]
    for request, message in (
        ({"text": "w1"}, "either `prompt` or `messages`"),
        ({"messages": [{"role": "robot", "content": "w1"}]}, "the role 'robot'"),
        ({"prompt": "w1", "max_tokens": 0}, "max_tokens is 0"),
        ({"prompt": "w1", "stream": True}, "stream is True"),
        ("w1 " * 400, "401 tokens"),
    ):
        with pytest.raises(trackeval.TrackevalError, match=f"Input 1: .*{message}"):
            served.predict(["w1", request])


@pytest.mark.slow
@only("mlflow-sqlite")
def test_mlflows_server_takes_openais_requests_and_transformers_loads_the_folder(backend):
    from mlflow.artifacts import download_artifacts

    model, run = evaluated(*backend.track)
    policy, champion = write_policy({"metric": "chrf", "min": 0}), backend.alias("champion")
    checked = cli_json("promote", run.path, "--to", champion, "--policy", policy)["load_check"]
    assert (checked["result"], checked["samples"]) == ("reproduced", 8)
    whole, short = (own_answer(model, ASKED, most, **PENALTY) for most in (12, 2))

    def post(body):
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{url}/invocations", json.dumps(body).encode(), headers)
        with urllib.request.urlopen(request) as response:
            return json.load(response)

    consumer, url = Consumer(backend.uri, champion), f"http://127.0.0.1:{servers.free_port()}"
    command = [consumer.python, "-m", "mlflow", "models", "serve", "-m", champion, "--port"]
    command += [url.rpartition(":")[2], "--env-manager", "local", "--host", "127.0.0.1"]
    with servers.serving(command, consumer.folder, f"{url}/ping", **consumer.environment):
        messages = {"messages": chat("w1 w2")}
        assert post(messages)[0]["text"] == whole
        openai = post(messages | {"model": "m", "max_tokens": 2, "temperature": 0, "stop": ["x"]})
        message = {"role": "assistant", "content": short}
        assert openai["choices"] == [{"index": 0, "message": message, "finish_reason": "length"}]
        assert post({"prompt": ASKED, "max_completion_tokens": 2})[0]["text"] == short
        rows = [messages, {"prompt": ASKED}]
        for form in ({"dataframe_records": rows}, {"inputs": rows}, {"inputs": messages}):
            answers = post(form | {"params": {"max_tokens": 2}})["predictions"]
            assert {each["text"] for each in answers} == {short}
        with pytest.raises(urllib.error.HTTPError) as refusal:
            post(messages | {"n": 2})
        assert refusal.value.code == 400 and b"its n is 2" in refusal.value.read()

    folder = download_artifacts(champion, tracking_uri=backend.uri, registry_uri=backend.uri)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(folder)
    assert own_answer(loaded, ASKED, **PENALTY) == whole
    assert transformers.AutoTokenizer.from_pretrained(folder).chat_template


@only("mlflow-sqlite")
def test_the_load_check_fails_if_the_version_does_not_give_the_runs_answers(backend):
    def wrong(tokenizer, tokens, **options):
        return "w13 w13 " * (len(tokens) > 4) + decode(tokenizer, tokens, **options)

    decode = transformers.PreTrainedTokenizerBase.decode
    with pytest.MonkeyPatch.context() as patch:  # As if the run had had another library.
        patch.setattr(transformers.PreTrainedTokenizerBase, "decode", wrong)
        _, run = evaluated(*backend.track)
    policy, champion = write_policy({"metric": "chrf", "min": 0}), backend.alias("champion")

    refused = cli("promote", run.path, "--to", champion, "--policy", policy, code=3)

    assert "but the run has 'w13 w13" in " ".join(refused.output.split())


@pytest.mark.slow
@only("mlflow-sqlite", "wandb")
def test_a_version_is_evaluated_for_its_own_task_where_none_is_given(backend, monkeypatch):
    """The same files in a folder would be taken for `language-modeling`."""
    evaluated(f"register.model={backend.model}")
    given = ("--checkpoint", backend.version(0), "--data", "val.jsonl", "--dry-run")
    ways = [["track=none"]]
    if backend.tracker == "mlflow":
        monkeypatch.delenv("MLFLOW_REGISTRY_URI")
        ways = [["track=none", "--registry-uri", backend.uri], backend.track]

    for way in ways:
        assert cli_json("run", *given, *way)["task"] == "text-generation"
    assert (
        cli_json("run", *given, *ways[0], "task=language-modeling")["task"] == "language-modeling"
    )
