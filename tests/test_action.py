"""The action, from its own action.yml. tests/kit/github.py says what stands in for GitHub."""

import json
import os
import shutil
import uuid
from pathlib import Path

import pytest
import torch

from tests.kit import backends
from tests.kit.action_steps import Comments, JobResult, changed_checkpoints
from tests.kit.action_steps import outputs as account
from tests.kit.github import JOB, PERSON, TOKEN, CommentsApi, Runner, commit, git
from tests.kit.predictors import Transform
from tests.kit.project import cli_json, paint, weights, write_policy

ODD_NAME = 'checkpoints/it\'s "new" $(touch pwned) `touch pwned` ##[error]<b>@team\n::error::x.pt'
NO_COMMIT = "0" * 40


@pytest.fixture
def api():
    yield (server := CommentsApi())
    server.close()


@pytest.fixture
def runner(project, api, tmp_path_factory):
    Path("checkpoints").mkdir()
    write_policy(
        {"metric": "accuracy", "min": 0.5},
        {"metric": "accuracy", "max_regression": 0.05, "method": "point"},
    )
    commit()
    return Runner(tmp_path_factory.mktemp("runner"), api)


@pytest.fixture
def inputs(sqlite_uri, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", sqlite_uri)
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "")
    champion = f"models:/m{uuid.uuid4().hex[:8]}@champion"
    return {"pipeline": "colours.yaml", "policy": "policy.yaml", "champion": champion}


def blind_to(*colours, scale=2.0):
    """Weights that never name these colours (0 red, 1 green, 2 blue)."""
    bias = torch.tensor([-9.0 if index in colours else 0.0 for index in range(3)])
    return weights(scale) | {"head.bias": bias}


@pytest.mark.slow
def test_a_model_is_promoted_a_worse_one_refused_and_a_better_one_promoted(
    project, runner, api, inputs, mlflow_server, monkeypatch
):
    from mlflow import MlflowClient

    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_server)
    inputs |= {"changed": "checkpoints/*.pt"}
    client, name = MlflowClient(mlflow_server, mlflow_server), inputs["champion"][8:-9]
    project.save(blind_to(2), "checkpoints/first.pt")
    main = commit()
    first = runner.push(NO_COMMIT, **inputs, promote="true")
    assert (first.code, first.outputs["version"], first.outputs["promoted"]) == (0, "1", "true")
    assert json.loads(first.outputs["metrics"])["accuracy"] == 0.7

    for number in range(130):
        api.add(f"Remark {number}")
    project.save(blind_to(2, scale=3.0), "checkpoints/next.pt")
    commit()
    assert runner.pull_request(main, **inputs).code == 0
    (passed,) = api.ours()
    assert "PASS" in passed and "Against models:/" in passed

    project.save(blind_to(1, 2), "checkpoints/next.pt")
    head = commit()
    registering = f"register.model=models:/{name}\ntrack=mlflow"
    worse = runner.pull_request(main, **inputs, overrides=registering, real=True)
    assert (worse.code, worse.outputs["verdict"]) == (3, "fail"), worse.log
    (refused,) = api.ours()
    assert "FAIL" in refused and "PASS" not in refused and "0 fixed, 3 broken" in refused
    assert head in refused and JOB in refused and refused.endswith(worse.summary.strip())
    assert "accuracy changed by -0.3000" in worse.said("error")
    assert "<strong>FAIL</strong>" in next(worse.artifact.glob("*/report.html")).read_text()
    assert cli_json("show", next(worse.artifact.glob("*/run")))["metrics"]["accuracy"] == 0.4
    tracked = client.get_run(worse.outputs["run-url"].rpartition("/")[2]).data.params
    assert (tracked["github.commit"], tracked["github.job"]) == (head, JOB)
    assert tracked["github.pull_request"] == "https://github.example/team/models/pull/7"
    assert len(client.search_model_versions(f"name = '{name}'")) == 1

    Path("checkpoints/next.pt").unlink()
    project.save(weights(), ODD_NAME)
    merged = commit()
    better = runner.push(main, **inputs, promote="true", real=True)
    assert (better.code, better.outputs["version"]) == (0, "2"), better.log
    assert [each["checkpoint"] for each in json.loads(better.outputs["results"])] == [ODD_NAME]
    assert [level for level, _ in better.commands()] == ["warning", "notice"]  # Small classes.
    assert not Path("pwned").exists() and "&lt;b&gt;@\u200bteam" in better.summary
    assert str(client.get_registered_model(name).aliases["champion"]) == "2"
    moves = cli_json("history", inputs["champion"])["history"]
    assert [move["github"]["commit"] for move in moves] == [main, merged]
    assert (moves[1]["by"], moves[1]["github"]["job"]) == ("author", JOB)
    assert len(runner.saved) == 1  # The failed job filled the cache, and this one found it.
    assert TOKEN not in worse.log + worse.summary + refused


@pytest.mark.slow
def test_one_comment_tells_of_every_checkpoint_and_the_worst_decides(project, runner, api, inputs):
    base = git("rev-parse", "HEAD")
    Path("checkpoints/1.pt").write_text("version https://git-lfs.github.com/spec/v1\n")
    project.save(blind_to(1, 2), "checkpoints/2.pt")
    project.save(weights(), "checkpoints/10.pt")
    commit()
    job = runner.pull_request(base, **inputs, changed="checkpoints/*")

    verdicts = [each["verdict"] for each in json.loads(job.outputs["results"])]
    assert (job.code, job.outputs["verdict"], verdicts) == (1, "error", ["error", "fail", "pass"])
    (comment,) = api.ours()
    assert all(words in comment for words in ("3 checkpoints", "Git LFS pointer", "FAIL", "PASS"))
    assert "Nothing was compared" in job.said("warning")

    shutil.rmtree("checkpoints")
    commit()
    job = runner.pull_request(base, **inputs, changed="checkpoints/*")
    assert (job.code, job.outputs["verdict"], job.artifact) == (0, "none", None)
    assert ["No new checkpoint" in each for each in api.ours()] == [True]
    assert "Nothing in the repository matches" in job.said("warning")


@pytest.mark.slow
def test_an_unrelated_pull_request_needs_no_login_and_gets_no_comment(runner, api, inputs):
    del os.environ["MLFLOW_TRACKING_URI"]
    job = runner.pull_request(commit(), **inputs, changed="*.pt")
    assert (job.code, job.commands(), api.comments) == (0, [], [])


@pytest.mark.slow
@pytest.mark.parametrize(("trouble", "words"), [("fork", "HTTP 403"), ("outage", "502")])
def test_without_a_comment_the_summary_has_the_report(runner, api, inputs, trouble, words):
    setattr(api, trouble, True)
    job = runner.pull_request(commit(), **inputs, checkpoint="model.pt")
    assert (job.code, api.comments) == (0, [])
    assert words in job.said("warning") and "PASS" in job.summary


@pytest.mark.parametrize("user", [None, {"login": "owner-of-a-token", "type": "User"}])
def test_only_our_own_comment_for_this_pipeline_is_edited(api, user):
    api.user = user
    pasted = api.add("<!-- a -->\nWhat does this mean?", PERSON)
    for marker, text in [("<!-- a -->", "1"), ("<!-- b -->", "2"), ("<!-- a -->", "3")]:
        Comments(api.url, "team/models", 7, TOKEN).keep(marker, text)
    assert api.ours() == ["<!-- a -->\n3", "<!-- b -->\n2"] and "What" in pasted["body"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "code", "words"),
    [
        ({"pipeline": ""}, 2, "`pipeline` is missing"),
        ({"policy": " "}, 2, "`policy` is missing"),
        ({"champion": ""}, 2, "`champion` is missing"),
        ({"checkpoint": ""}, 2, "`checkpoint` is missing"),
        ({"checkpoint": "", "changed": "*.pt"}, 2, "only to a push or a pull request"),
        ({"checkpoint": "${env:HOME}.pt"}, 2, "may not hold"),
        ({"checkpoint": "models:/another"}, 2, "Name the same model"),
        ({"checkpoint": "models:/typo", "champion": "models:/typo@a"}, 1, "has no version"),
        ({"champion": "models:/pets"}, 2, "names no alias"),
        ({"promote": "yes"}, 2, "Write true or false"),
        ({"show-samples": "no"}, 2, "Write true or false"),
        ({"promote": "true", "read-only": "true"}, 2, "cannot have both"),
        ({"approved": "true"}, 2, "the output `pending`"),
        ({"overrides": "evaluate.batchsize=3"}, 2, "Did you mean"),
        ({"overrides": "track.mlflow.uri=sqlite:///new.db"}, 2, "no champion to beat"),
    ],
)
def test_a_wrong_input_fails_the_job(runner, inputs, given, code, words):
    job = runner.job(**(inputs | {"checkpoint": "model.pt"} | given))
    assert (job.code, job.outputs["verdict"]) == (code, "error")
    assert words in job.said("error") and "ERROR" in job.summary


@pytest.mark.slow
def test_a_pull_request_cannot_promote_and_an_empty_address_is_no_registry(runner, inputs):
    job = runner.pull_request(commit(), **inputs, checkpoint="model.pt", promote="true")
    assert job.code == 2 and "may not promote" in job.said("error")
    os.environ["MLFLOW_TRACKING_URI"] = ""
    job = runner.job(**inputs, checkpoint="model.pt", promote="true")
    assert job.code == 1 and "No MLflow server is named" in job.said("error")


@pytest.mark.slow
@pytest.mark.parametrize(
    "ending", ["raise SystemExit(0)", "raise ValueError(os.environ['A_TOKEN'])"]
)
def test_code_that_stops_fails_the_job_and_shows_no_secret(
    runner, api, inputs, monkeypatch, ending
):
    monkeypatch.setenv("A_TOKEN", "hunter2_*hunter2")
    with Path("net.py").open("a") as file:
        file.write(f"print('::notice::forged')\n{ending}\n")
    job = runner.pull_request(commit(), **inputs, checkpoint="model.pt")
    assert job.code and job.outputs["verdict"] == "error" and not job.said("notice")
    assert "ERROR" in api.ours()[0] and "hunter2" not in job.log + api.ours()[0]


@pytest.mark.slow
def test_a_killed_evaluation_leaves_a_report_that_says_so(runner, inputs):
    with Path("net.py").open("a") as file:
        file.write(
            "import glob, shutil\n"
            "shutil.copy(*glob.glob(os.environ['RUNNER_TEMP'] + '/trackeval-*/summary.md'), 'a')\n"
            "shutil.copy(os.environ['GITHUB_OUTPUT'], 'b')\n"
        )
    assert runner.job(**inputs, checkpoint="model.pt").code == 0
    assert "ended before there was a verdict" in Path("a").read_text()
    assert "\nerror\n" in Path("b").read_text() and "\npass\n" not in Path("b").read_text()


@pytest.mark.slow
@backends.only("wandb")
def test_a_model_stands_for_its_versions_without_results(project, runner, backend):
    for number in range(3):
        Path(folder := f"upload-{number}").mkdir()
        project.save(weights(2.0 + number), f"{folder}/model.pt")
        backend.register_by_hand(folder)
    backend.set_alias("champion", 1)
    inputs = {"pipeline": "colours.yaml", "policy": "policy.yaml", "promote": "true"}
    inputs |= {"champion": backend.alias("champion"), "checkpoint": backend.model}
    inputs |= {"same-recipe": "true"}

    job = runner.job("repository_dispatch", **inputs)
    assert job.code == 0, job.log
    done = [(each["version"], each["promoted"]) for each in json.loads(job.outputs["results"])]
    assert done == [("v0", False), ("v1", False), ("v2", True)]  # v0 passed, but is the older.
    assert (backend.holder("champion"), backend.count_versions()) == (2, 3)
    assert runner.job("schedule", **inputs).outputs["verdict"] == "none"


def test_changed_checkpoints_are_files_or_folders_of_this_change_alone(
    monkeypatch, tmp_path_factory
):
    def changed(event, payload, *patterns):
        (path := tmp_path_factory.mktemp("event") / "event.json").write_text(json.dumps(payload))
        monkeypatch.setenv("GITHUB_EVENT_PATH", str(path))
        monkeypatch.setenv("GITHUB_EVENT_NAME", event)
        return [str(each) for each in changed_checkpoints(patterns)]

    def add(*names):
        for name in names:
            paint(Path(name + ".png"), "red")
            Path(name + ".png").rename(name)
        return commit()

    start = add("m/old.pt", "m/gone.pt")
    git("checkout", "-q", "-b", "topic")
    Path("m/gone.pt").rename("m/é 10.pt")
    head = add("m/é 9.pt", "m/.gitkeep", "m/hf/a.bin", "m/hf/b.bin", "other/deep/c.pt")
    git("checkout", "-q", "main")
    base = add("m/meanwhile.pt")
    git("merge", "-q", "--no-edit", "topic")

    request = {"pull_request": {"base": {"sha": base}, "head": {"sha": head}}}
    assert changed("pull_request", request, "./m/*") == ["m/hf", "m/é 9.pt", "m/é 10.pt"]
    assert changed("push", {"before": head}, "**/*.pt") == ["m/meanwhile.pt"]
    assert changed("push", {"before": start}, "*/*.bin", "other/**/*.pt") == ["other/deep/c.pt"]
    with pytest.raises(Exception, match="fetch-depth: 0"):
        changed("push", {"before": "1" * 40}, "m/*")


def test_many_long_reports_fit_one_comment_and_the_failure_comes_first():
    results = [
        JobResult(f"{n}.pt", "pass", 0, reports=[f"## {n}\n\n{'é' * 20_000}"]) for n in range(300)
    ]
    results[200].verdict = "fail"
    text = account.markdown(results)
    assert len(text.encode()) < 64_000 and "## 200" in text and "299 more" in text


@pytest.mark.slow
def test_a_pull_request_is_stopped_early_and_a_vanished_champion_is_an_error(
    project, runner, api, inputs, sqlite_uri
):
    from mlflow import MlflowClient

    for number in range(3, 100):
        paint(Path(f"val/red/{number}.png"), "red")
    inputs |= {"changed": "checkpoints/*.pt", "overrides": "evaluate.batch_size=5"}
    main = commit()
    cli_json("promote", project.run().path, "--to", inputs["champion"], "--policy", "policy.yaml")
    project.save(blind_to(0), "checkpoints/next.pt")
    commit()

    stopped = runner.pull_request(main, **inputs, **{"stop-early": "true"})
    assert (stopped.code, stopped.outputs["verdict"]) == (3, "fail")
    assert cli_json("show", stopped.outputs["run-folder"])["samples"] < 50
    assert "stopped early" in api.ours()[0]

    MlflowClient(sqlite_uri, sqlite_uri).delete_model_version(inputs["champion"][8:-9], "1")
    assert runner.pull_request(main, **inputs).outputs["verdict"] == "error"
    assert "was deleted" in api.ours()[0]


@pytest.mark.slow
def test_samples_are_kept_for_the_next_job_unless_anyone_could_read_them(
    project, runner, inputs, monkeypatch
):
    monkeypatch.setattr("trackeval.data.pixels.SMALL_FILE", 0)
    inputs |= {"checkpoint": "model.pt"}
    private = {"repository": {"private": True}}

    assert runner.job(payload={"repository": {"private": False}}, **inputs).code == 0
    assert runner.job(payload=private, **inputs, **{"sample-cache-gb": "0"}).code == 0
    assert runner.job(payload={"repository": None}, **inputs).code == 0
    assert runner.job(payload=private, **inputs, **{"show-samples": "false"}).code == 0
    assert not runner.saved_samples
    assert runner.job(payload=private, **inputs).code == 0
    (saved,) = runner.saved_samples.values()
    assert list(saved.glob("*/*"))

    with monkeypatch.context() as patch:
        patch.setattr(Transform, "prepare", None)
        again = runner.job(payload=private, **inputs)
    assert (again.code, list(runner.saved_samples.values())) == (0, [saved]), again.log
    wrong = runner.job(**inputs, **{"sample-cache-gb": "2 GB"})
    assert wrong.code == 2 and "sample-cache-gb" in wrong.said("error")
