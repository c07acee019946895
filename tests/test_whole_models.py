"""Every file that a model needs is kept with it, and tells it from another model."""

import json
import shutil
import tarfile
from pathlib import Path

import mlflow
import pytest
import transformers

import trackeval
from tests.kit.backends import only
from tests.kit.project import NET, cli_json, write_policy
from tests.kit.release import ARCHIVE, replay_mlflow

pytestmark = pytest.mark.filterwarnings("ignore")
CHAT = [{"role": "user", "content": "w1"}]
STOP = "def stop(step):\n    if step.index == 1:\n        raise KeyboardInterrupt\n"


@pytest.fixture
def released(tmp_path):
    """What the release stored for a language model: its files in `old`, its runs and versions."""
    with tarfile.open(ARCHIVE) as archive:
        members = [each for each in archive if each.name.startswith("language-modeling/")]
        archive.extractall("unpacked", members, filter="data")
    shutil.copytree("unpacked/language-modeling", tmp_path, dirs_exist_ok=True)


def write_template(folder, word):
    Path(folder, "chat_template.jinja").write_text(word + " {{ messages[0].content }}")


def prompt_in(folder, **options):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return tokenizer.apply_chat_template(CHAT, tokenize=False, **options)


def register(run, model, code=0):
    return cli_json("register", getattr(run, "path", run), "--model", model, code=code)


@only("mlflow-sqlite")
def test_a_models_folder_is_kept_whole_apart_from_the_trainers_state(released, backend):
    kept = ["additional_chat_templates/tools.jinja", "vocabulary.unheard_of", "README.md"]
    left = ["optimizer.pt", "rng_state_0.pth", "training_args.bin", "checkpoint-5/config.json"]
    left += [".env", "runs/today/events.out.tfevents.1", "best/model.safetensors", "tf_model.h5"]
    for name in kept + left:
        Path("old", name).parent.mkdir(parents=True, exist_ok=True)
        Path("old", name).write_text("tools")
    write_template("old", "first")
    run = trackeval.run("task.yaml")
    Path("old/README.md").write_text("Written after the evaluation.")

    register(run, backend.model)

    version = Path(backend.download(0))
    assert prompt_in(version) == "first w1" and prompt_in(version, chat_template="tools") == "tools"
    assert [name for name in kept + left if (version / name).exists()] == kept
    again = trackeval.run("task.yaml", checkpoint=backend.version(0))
    assert not register(again, backend.model)["created"]


@only("mlflow-sqlite")
def test_each_file_but_the_documentation_tells_versions_apart(released, backend):
    def version_with(name, text):
        Path("old", name).write_text(text)
        return register(trackeval.run("task.yaml"), backend.model)["version"]

    assert version_with("chat_template.jinja", "first") == "1"
    assert version_with("README.md", "For people.") == "1"
    assert version_with("optimizer.pt", "For the trainer.") == "1"
    assert version_with("chat_template.jinja", "second") == "2"
    assert version_with("generation_config.json", '{"max_new_tokens": 3}') == "3"
    refused = register(trackeval.run("task.yaml"), backend.version(0), code=1)
    assert "chat template" in refused["error"]


@only("mlflow-sqlite")
@pytest.mark.parametrize("evaluated_by", ["the release", "this one"])
def test_a_champion_that_lost_its_template_gives_way_to_a_whole_one(
    released, backend, evaluated_by, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", backend.uri)
    mlflow.set_tracking_uri(None)
    mlflow.set_registry_uri(None)
    model, policy = replay_mlflow(backend.client), write_policy({"metric": "loss", "max": 99})
    write_template("new", "first")  # The release saw no such file.
    run = "runs/new" if evaluated_by == "the release" else None
    run = run or trackeval.run("task.yaml", checkpoint="new").path
    promote = ("promote", run, "--to", f"{model}@champion", "--policy", policy)

    outcome = cli_json(*promote, "--checkpoint", "new")

    assert (outcome["previous"], outcome["version"], outcome["promoted"]) == ("2", "3", True)
    backend.model, backend.name = model, model.removeprefix("models:/")
    assert prompt_in(backend.download(2)) == "first w1"
    assert cli_json(*promote, "--checkpoint", "new")["already_holder"]
    write_template("new", "second")
    assert register(trackeval.run("task.yaml", checkpoint="new"), model)["version"] == "4"


def test_a_chat_model_that_the_release_began_resumes_but_not_with_another_template(released):
    write_template("old", "first")
    resume = ("run", "task.yaml", "--resume", "--out")
    assert cli_json(*resume, "runs/interrupted")["status"] == "complete"

    trackeval.run("task.yaml", out="today")
    write_template("old", "second")
    assert "chat template" in cli_json(*resume, "today", code=1)["error"]


@pytest.fixture
def with_extra_file(project):
    sign = "float(open(os.path.join(os.path.dirname(__file__), 'sign')).read())"
    Path("net.py").write_text(NET.replace("return self.", f"return {sign} * self."))
    Path("sign").write_text("1")
    return [str(project.pipeline), "load.extra_files=[sign]", "evaluate.batch_size=2"]


@pytest.mark.parametrize("upload", [True, False])
def test_a_run_is_not_resumed_with_another_extra_file(with_extra_file, upload):
    file, *settings = *with_extra_file, f"load.upload_code={json.dumps(upload)}"
    Path("stop.py").write_text(STOP)
    with pytest.raises(KeyboardInterrupt):
        trackeval.run(file, [*settings, "evaluate.callbacks=stop.py:stop"], out="run")
    resume = ("run", file, *settings, "--out", "run", "--resume")

    Path("sign").write_text("-1")
    assert "have changed: your code" in cli_json(*resume, code=1)["error"]

    Path("sign").write_text("1")
    assert cli_json(*resume)["metrics"]["accuracy"] == 0.9


def test_a_sweep_reuses_no_score_that_another_extra_file_gave(with_extra_file):
    def sweep():
        (run,) = cli_json("sweep", *with_extra_file, "model.pt")["runs"]
        return run["reused"], run["metrics"]["accuracy"]

    assert [sweep(), sweep()] == [(False, 0.9), (True, 0.9)]
    Path("sign").write_text("-1")
    assert sweep() == (False, 0.1)  # The blue image among the red ones is now called red.
