"""An alias moves only to a version that loads, and that answers as it was evaluated."""

import compileall
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

import trackeval
from tests.kit import warm
from tests.kit.backends import cheapest, only
from tests.kit.project import (
    NET,
    cli,
    cli_json,
    empty_machine,
    imported,
    weights,
    whole_module,
    write_policy,
)
from tests.kit.team import CHECKS

pytestmark = pytest.mark.slow
on_mlflow = only("mlflow-sqlite")
READING = "import pathlib\nFILE = pathlib.Path(__file__).with_name('scale.txt')\n"
SCALED = NET.replace("return self.head(", "return SCALE * self.head(")
SCALED_IF_A_FILE_IS_THERE = READING + "SCALE = 3 if FILE.exists() else 1\n" + SCALED


def replace_file(backend, index, name, content):
    source = backend.client.get_model_version(backend.name, str(index + 1)).source
    (file := Path("replaced", name)).parent.mkdir(parents=True, exist_ok=True)
    file.write_text(content)
    backend.client.log_model_artifacts(source.removeprefix("models:/"), "replaced")
    shutil.rmtree("replaced")


@cheapest
def test_a_promotion_says_what_it_could_try(team, monkeypatch):
    first, second, third, fourth = (team.evaluate(scale) for scale in (1, 2, 3, 4))
    assert team.promote(first)["load_check"] == {"result": "reproduced", "reason": "", "samples": 8}

    empty_machine(monkeypatch)  # Which has never run the code.
    unasked = team.promote(second, code=4)
    (doubt,) = unasked["doubts"]
    assert (unasked["load_check"]["result"], doubt["name"]) == ("not_tried", "load-check")
    assert "--allow-code" in doubt["text"] and team.holder == 0
    assert team.promote(third, "--allow-code")["load_check"]["result"] == "reproduced"

    shutil.rmtree(team.project.root / "val")
    checked = team.promote(fourth, "--allow-code")["load_check"]
    assert checked == {"result": "reproduced", "reason": "", "samples": 0}  # By its input example.


@on_mlflow
def test_a_version_that_was_loaded_where_it_is_stored_is_still_checked(team, backend):
    run = team.evaluate(1)
    cli("register", run.path, "--model", backend.model)
    source = backend.client.get_model_version(backend.name, "1").source
    stored = backend.client.get_logged_model(source.removeprefix("models:/")).artifact_location
    assert compileall.compile_dir(Path(stored.removeprefix("file://"), "code"), quiet=1)
    assert team.promote(run)["load_check"]["result"] == "reproduced"


@on_mlflow
def test_without_samples_the_input_example_shows_another_answer(team):
    Path("net.py").write_text(SCALED_IF_A_FILE_IS_THERE)
    Path("scale.txt").touch()
    run = team.evaluate(1)
    shutil.rmtree("val")
    assert "for its input example, confidence is" in team.promote(run, code=3)["objections"][0]
    assert team.holder is None


@on_mlflow
@pytest.mark.parametrize(
    ("fault", "told"),
    [
        ("raise ImportError('a packing fault')", "a packing fault"),
        (
            "Pyfunc.predict = lambda *_, **__: pd.DataFrame([{'label': 'x', 'confidence': 1.0}])",
            "label is x",
        ),
    ],
    ids=["loading", "answering"],
)
def test_a_fault_in_the_code_that_a_version_carries_keeps_the_alias(team, fault, told):
    faulty = shutil.copytree(Path(trackeval.__file__).parent, Path("faulty/trackeval"))
    (pyfunc,) = faulty.rglob("pyfunc.py")
    pyfunc.write_text(f"{pyfunc.read_text()}\n{fault}\n")
    run = team.evaluate(1)
    promote = ("promote", run.path, "--to", team.alias, "--policy", team.policy, "--json")

    done = warm.run(
        [sys.executable, "-m", "trackeval", *promote],
        env=os.environ | {"PYTHONPATH": str(faulty.parent.absolute())},
    )

    assert done.returncode == 3, done.stderr
    assert told in json.loads(done.stdout)["objections"][0]
    # To this trackeval it is foreign code, which runs only if that is allowed.
    unasked = cli_json(*promote[:-1], code=None)["load_check"]
    assert unasked["result"] == "not_tried" and "--allow-code" in unasked["reason"]


@on_mlflow
@pytest.mark.parametrize("name", ["trackeval.json", "user_code/net.py", "MLmodel"])
def test_a_version_that_was_tampered_with_does_not_get_the_alias(team, backend, name):
    team.promote(team.evaluate(1))
    run = team.evaluate(2)
    cli("register", run.path, "--model", backend.model)
    text = Path(backend.download(1), name).read_text()
    if name == "trackeval.json":
        card = json.loads(text)
        card["recipe"]["preprocess"]["std"] = [0.5] * 3
        text = json.dumps(card)
    replace_file(backend, 1, name, text + "\n")

    refused = team.promote(run, code=3)

    assert f"{name} changed in the registry" in refused["objections"][0]
    assert (team.holder, backend.page(1)[1]["verdict"]) == (0, "fail")


@on_mlflow
def test_a_model_that_depends_on_what_was_not_stored_does_not_get_the_alias(team):
    Path("scale.txt").write_text("3")
    Path("net.py").write_text(SCALED_IF_A_FILE_IS_THERE)
    assert "but the run has" in team.promote(team.evaluate(1), code=3)["objections"][0]

    Path("net.py").write_text(READING + "SCALE = float(FILE.read_text())\n" + SCALED)
    assert "load.extra_files" in team.promote(team.evaluate(1), code=3)["objections"][0]
    assert team.holder is None

    promoted = team.promote(team.evaluate(1, "load.extra_files=[scale.txt]"))
    assert promoted["uploaded_code"] == ["net.py", "scale.txt"]
    assert promoted["load_check"]["result"] == "reproduced"


@cheapest
def test_a_holder_that_loads_gives_way_to_one_that_cannot_only_by_force(team, backend):
    kept_back = [team.evaluate(scale, "load.upload_code=false") for scale in (1, 3)]
    assert "cannot be served" in team.promote(kept_back[0], code=4)["doubts"][0]["text"]
    write_policy(*CHECKS, allow={"doubts": ["load-check"]})
    assert "cannot be served" in team.promote(kept_back[0])["notes"][-1]
    team.promote(team.evaluate(2))

    assert "--force" in cli("rollback", team.alias, code=1).stderr
    refused = team.promote(kept_back[1], code=3)
    assert "Version v1 can be loaded, and its replacement cannot" in refused["objections"][0]
    assert team.holder == 1

    team.promote(kept_back[1], "--force", "--reason", "served by other means")
    assert (team.holder, backend.page(2)[1]["verdict"]) == (2, "forced")
    cli("rollback", team.alias)
    cli("rollback", team.alias, "--force")
    assert team.holder == 0


@on_mlflow
def test_what_has_no_predictor_says_why(project, backend):
    table = imported("table", [(n, n % 2, n % 2) for n in range(4)])
    samples = [(weights()["head.weight"][n].reshape(3, 1, 1), n) for n in range(3)]
    live = trackeval.evaluate(whole_module(), samples, out="live")
    for run, why in ((table, "imported predictions"), (live, "evaluated in memory")):
        with pytest.raises(trackeval.TrackevalError, match=why):
            trackeval.load(run)

    project.save(whole_module().state_dict(), "saved.pt")
    cli_json("register", "live", "--model", backend.model, "--checkpoint", "saved.pt")
    assert "evaluated in memory" in backend.page(0)[0]
