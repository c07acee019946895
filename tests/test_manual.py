"""The README and docs/ against the code. A new page is checked and parsed without being listed."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest
from pydantic import BaseModel

import trackeval
from tests.kit import warm
from tests.kit.config import (
    TOP_LEVEL_KEYS,
    Check,
    Policy,
    pipeline_schema,
    read_pipeline,
    read_policy,
)
from tests.kit.github import ACTION, ROOT, git
from tests.kit.project import PROGRAM, cli
from tests.kit.servers import free_port, serving

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
FLAG = re.compile(r"(?<![\w-])--[a-z][\w-]*")
KEY = re.compile(rf"(?:{'|'.join(TOP_LEVEL_KEYS)})(?:\.\w+)+(?=$|[=:])")
FILE = re.compile(r"\.(py|json|jsonl|ya?ml|csv|md|html)$")


def blocks(page, language, wanted=lambda heading: True):
    """The code blocks of a page, or of the sections whose headings are wanted."""
    sections = PAGES[page].read_text().split("\n## ")
    text = "\n".join(each for each in sections if wanted(each.partition("\n")[0]))
    return [body for kind, body in FENCE.findall(text) if kind == language]


def spans(text):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", text)]


def prose(page):
    """Without code blocks, and without the column that quotes other programs."""
    text = FENCE.sub("", PAGES[page].read_text())
    return re.sub(r"(?m)^\|[^|]*", "", text) if "| Theirs |" in text else text


def rows(page, heading):
    """The code spans in each cell of each row, of the tables whose first column has the heading."""
    tables = re.findall(rf"(?m)^\| {heading} \|.*\n.*\n((?:\|.*\n)+)", prose(page))
    lines = "".join(tables).splitlines()
    return [[spans(cell) for cell in line.strip("|").split(" | ")] for line in lines]


def named(page, heading):
    return {name for row in rows(page, heading) for name in row[0]}


def keys_of(model, prefix=""):
    """Map each dotted key to whether it is a section."""
    found = {}
    for name, spec in model.model_fields.items():
        kinds = [spec.annotation, *get_args(spec.annotation)]
        inner = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)]
        found[key := prefix + (spec.alias or name)] = bool(inner)
        found |= keys_of(inner[0], f"{key}.") if inner else {}
    return found


def is_key(name):
    free = name.startswith(("load.args.", "track.tags.", "sets."))
    return (
        free or name in keys_of(pipeline_schema()) or name == "data.digest"
    )  # That is a run's field.


def flags_of(command):
    return {flag for option in command.params for flag in option.opts if flag.startswith("--")}


def commands(page, apart_from=()):
    """The arguments of each `trackeval` in the page's shell blocks, also under a launcher."""
    script = "".join(blocks(page, "sh", lambda heading: heading not in apart_from))
    lines = script.replace("\\\n", " ").splitlines()
    split = (shlex.split(line, comments=True) for line in lines)
    return [words[words.index("trackeval") + 1 :] for words in split if "trackeval" in words[:-1]]


def test_every_pipeline_key_is_in_a_table():
    documented = set()
    for first, *others in (row for page in PAGES for row in rows(page, "Key")):
        inner = [name for cell in others for name in cell]
        documented |= {*first, *(f"{section}.{name}" for section in first for name in inner)}
    preprocessing = named("data.md", "Key") | named("text.md", "Key of `data.preprocess`")
    documented |= (preprocessing := {f"data.preprocess.{name}" for name in preprocessing})
    keys = keys_of(pipeline_schema())
    leaves = [
        key for key, is_section in keys.items() if not (is_section or key.startswith("sets."))
    ]
    assert [key for key in leaves if key not in documented] == []
    assert sorted((preprocessing | named("pipelines.md", "Key")) - keys.keys()) == []


def test_every_policy_key_is_documented():
    assert named("gates.md", "Key of a check") == set(Check.model_fields)
    example = blocks("gates.md", "yaml", lambda heading: heading == "Policies")[0]
    others = [key for key in keys_of(Policy) if not key.startswith("checks.")]
    assert all(f"{key.rpartition('.')[2]}:" in example for key in others)


def test_every_command_and_option_is_in_the_tables_and_nothing_else():
    documented = {}
    for usage in named("commands.md", "Command"):
        documented.setdefault(usage.split()[0], set()).update(FLAG.findall(usage))
    assert documented.keys() == PROGRAM.commands.keys()
    documented["trackeval"], actual = set(), PROGRAM.commands | {"trackeval": PROGRAM}
    for options, owners, _ in rows("commands.md", "Option"):
        flags = set(FLAG.findall(" ".join(options)))
        for owner in owners or [name for name in actual if flags <= flags_of(actual[name])]:
            documented[owner] |= flags
    assert documented == {name: flags_of(command) for name, command in actual.items()}


def test_the_python_names_and_the_actions_inputs_and_outputs_are_documented():
    functions = {name.partition("(")[0] for name in named("python.md", "Name")}
    assert functions == set(trackeval.__all__) - {"__version__", "Comparison", "Verdict"}
    assert named("actions.md", "Input") == ACTION["inputs"].keys()
    assert named("actions.md", "Output") == ACTION["outputs"].keys()


@pytest.mark.parametrize("page", PAGES)
def test_a_page_mentions_no_key_command_or_option_that_is_absent(page):
    everyones = flags_of(PROGRAM).union(*map(flags_of, PROGRAM.commands.values()), {"--help"})
    absent = []
    for words in [span.split() for span in spans(prose(page))] + commands(page):
        words = words[words[0] == "trackeval" and len(words) > 1 :] if words else [""]
        absent += [
            key[0]
            for word in words
            if (key := KEY.match(word.strip("'")))
            and not FILE.search(key[0])
            and not is_key(key[0])
        ]
        if words[0] in PROGRAM.commands or words[0].startswith("--"):
            own = PROGRAM.commands.get(words[0])
            absent += set(FLAG.findall(" ".join(words))) - (flags_of(own) if own else everyones)
    called = re.findall(r"`trackeval\s+([a-z]+)", prose(page))
    assert not absent + [name for name in called if name not in PROGRAM.commands]


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_commands_parse_and_its_examples_are_valid(page, monkeypatch):
    for name in re.findall(r"\$\{env:(\w+)\}", PAGES[page].read_text()):
        monkeypatch.setenv(name, "1")
    for name, *arguments in commands(page):
        if not name.startswith("--"):
            PROGRAM.commands[name].make_context(name, list(arguments))
        overrides = [each for each in arguments if re.match(r"\w+(\.\w+)*=", each)]
        read_pipeline(None, overrides, checkpoint="a", data="b")
    for example in blocks(page, "yaml"):
        Path("example.yaml").write_text(example)
        sections = set(re.findall(r"(?m)^(\w+):", example))
        if "checks" in sections:
            read_policy("example.yaml")
        elif sections & (set(TOP_LEVEL_KEYS) - {"name"}):
            read_pipeline("example.yaml", checkpoint="a", data=None if "sets" in sections else "b")


@pytest.mark.parametrize("page", [*PAGES.values(), ROOT / "CHANGELOG.md"], ids=lambda p: p.name)
def test_a_pages_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


# The pages whose commands are run, in this order and in one folder. The others are only parsed.
RUN = ["README.md", "registries.md", "gates.md", "trackers.md", "text.md"]
RUN += ["actions.md", "migrating.md", "suites.md"]
# Their sections that need a GPU, several trainings, or models and data of other kinds.
ONLY_PARSED = ["Writing a policy", "Is a recipe better?", "Entities", "Reranking"]
ONLY_PARSED += ["Self-hosted GPU runners and a private MLflow"]


@pytest.fixture
def stand_ins(project, sqlite_uri, monkeypatch):
    """Make the files that the pages assume. Returns words to put in place of theirs."""
    import timm
    import torch
    from PIL import Image

    from tests.kit import transformers

    Path("val/red/odd.png").unlink()
    torch.manual_seed(0)
    model, classes = timm.create_model("resnet18", num_classes=3).eval(), ["blue", "green", "red"]
    prepare = timm.data.create_transform(**timm.data.resolve_data_config(model=model))
    with torch.no_grad():  # A last layer that tells the three colours apart.
        images = torch.stack([prepare(Image.open(f"val/{name}/0.png")) for name in classes])
        features = model.forward_head(model.forward_features(images), pre_logits=True)
        model.fc.weight.copy_(torch.linalg.pinv(features).T)
        for epoch in (4, 5):
            model.fc.bias.fill_(epoch)
            project.save(model.state_dict(), f"epoch_{epoch}.pt")
    timm.models.save_for_hf(model, "hub", {"label_names": classes}, safe_serialization=True)
    transformers.save("out/checkpoint-500", "BertForSequenceClassification")
    Path("dev.tsv").write_text("sentence\tlabel\nw1 w2\t0\nw3\t1\n")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", sqlite_uri)
    monkeypatch.setenv("WANDB_MODE", "offline")
    return {
        "hf://timm/resnet18.a1_in1k": "hub",
        "RUN": "runs/5",
        "runs/new": "runs/5",
        "models:/pets@champion": "models:/mine@champion",
        "track.mlflow.uri=https://mlflow.example.com": f"track.mlflow.uri={sqlite_uri}",
    }


@pytest.mark.slow
def test_the_documented_commands_run(stand_ins):
    for page in RUN:
        assert commands(page, ONLY_PARSED), page
        for words in commands(page, ONLY_PARSED):
            untracked = ["track=none"] * (
                words[0] in ("run", "sweep")
            )  # A tracker's client costs seconds.
            cli(*(stand_ins.get(word, word) for word in words), *untracked)
    assert "PASS" in Path("report.html").read_text()
    assert "1 → 2" in cli("history", "models:/mine@champion").stdout


# A tiny model in place of the Hub's, which learns the tutorial's conversations by heart.
CHAT_MODEL = """
import json, torch, transformers
from tokenizers import Tokenizer, models, pre_tokenizers

chats = [json.loads(line)["messages"] for line in open("chats.jsonl")]
said = {word for chat in chats for turn in chat for word in turn["content"].split()}
words = ["<end>", "user", "assistant", *sorted(said)]
inner = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "<end>"))
inner.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
template = (
    "{% for m in messages %}{{ m.role }} {{ m.content }} <end> {% endfor %}"
    "{% if add_generation_prompt %}assistant{% endif %}"
)
tokenizer = transformers.PreTrainedTokenizerFast(
    tokenizer_object=inner, eos_token="<end>", chat_template=template
)
tokens = tokenizer.apply_chat_template(chats, return_dict=True, return_tensors="pt").input_ids
torch.manual_seed(0)
torch.set_num_threads(1)
sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
config = transformers.LlamaConfig(
    vocab_size=len(words), num_hidden_layers=1, bos_token_id=None, eos_token_id=0, **sizes
)
model = transformers.LlamaForCausalLM(config)
optimizer = torch.optim.Adam(model.parameters(), 0.01)
for _ in range(200):
    optimizer.zero_grad()
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
model.save_pretrained("tiny")
tokenizer.save_pretrained("tiny")
"""


def ask_the_served_model(step):
    """Start the server of a step of the tutorial, and return the reply to its request."""
    port = str(free_port())
    scripts = blocks("tutorial.md", "sh", lambda heading: heading.startswith(f"{step}. "))
    serve, ask = (each.replace("5001", port) for each in scripts[-2:])
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with serving(["bash", "-c", serve], Path.cwd(), f"http://127.0.0.1:{port}/ping", PATH=path):
        return json.loads(subprocess.check_output(["bash", "-c", ask]))


@pytest.mark.slow
def test_the_tutorial_leads_to_a_served_classifier_and_chat_model(monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path.cwd())
    net, train, load, write_chats = blocks("tutorial.md", "python")
    Path("digit_net.py").write_text(net)
    Path("chat-policy.yaml").write_text(*blocks("tutorial.md", "yaml"))
    # In a process of its own, since none that has run autograd can be forked for training.
    warm.run([sys.executable, "-c", train + write_chats + CHAT_MODEL], check=True)
    git("init", "-q")
    for words in commands("tutorial.md"):
        words = ["tiny" if word.startswith("hf://") else word for word in words]
        cli(*words, code=3 if words[:2] == ["promote", "runs/worse"] else 0)
    assert Path(".github/workflows/trackeval.yml").is_file() and Path("trend.html").is_file()

    exec(load, {})
    assert "'label': '3'" in capsys.readouterr().out
    assert ask_the_served_model(step=5)["predictions"][0]["label"] == "3"
    (choice,) = ask_the_served_model(step=6)["choices"]
    assert choice["message"]["content"] == "The capital of France is Paris."
