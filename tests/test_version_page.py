"""What someone sees who opens a version in the registry."""

from pathlib import Path

import pytest

import trackeval
from tests.kit.backends import cheapest, each_service, only
from tests.kit.project import cli, cli_json, paint, weights, whole_module
from tests.kit.team import PROMOTED

pytestmark = pytest.mark.slow


@each_service
def test_a_refusal_is_on_the_version_with_its_reason_and_in_the_history(team, backend):
    first, bad = team.promote(team.evaluate(1)), team.evaluate(0)
    refused = team.promote(bad, code=3)

    description, shown, _ = backend.page(1)
    assert (backend.page(0)[1]["verdict"], shown["verdict"]) == ("pass", "fail")
    assert "accuracy" in shown["reason"] and "/val (" in shown["data"]
    assert f"**FAIL**: not promoted to champion, against version {first['version']}" in description
    report = backend.report(1)
    assert "0.9000" in report and "0.3000" in report and "FAIL" in report.upper()

    (refusal,) = cli_json("history", team.alias)["refusals"]
    assert (refusal["version"], refusal["run"]) == (refused["version"], bad.id)
    assert team.history() == [(PROMOTED, 0)] and "refused" in cli("history", team.alias).stdout

    paint(Path("val/blue/more.png"), "blue")
    cli("register", team.evaluate(0).path, "--model", backend.model)
    description = backend.page(1)[0]
    assert "**0.3636**" in description and "**0.3000**" not in description


@only("mlflow-server")
def test_a_version_leads_to_its_training_run_and_its_run_names_the_data(project, backend):
    import mlflow

    client = backend.client
    experiment = client.create_experiment(f"training {backend.name}")
    trained = client.create_run(experiment).info.run_id
    client.log_artifact(trained, "model.pt")
    register = f"register.model={backend.model}"
    run = project.run(register, *backend.track, checkpoint=f"runs:/{trained}/model.pt")

    description, shown, _ = backend.page(0)
    assert shown["training_run"].endswith(f"#/experiments/{experiment}/runs/{trained}")
    assert f"Trained in [run {trained}]" in description
    evaluation = client.get_run(run.to_dict()["trackers"]["mlflow"]["run_id"])
    assert [each.dataset.name for each in evaluation.inputs.dataset_inputs] == ["val"]

    samples = [(weights()["head.weight"][n].reshape(3, 1, 1), n) for n in range(3)]
    mlflow.set_tracking_uri(backend.uri)
    try:
        with mlflow.start_run(experiment_id=experiment) as training:
            trackeval.evaluate(whole_module(), samples, out="live")
    finally:
        mlflow.set_tracking_uri(None)
    project.save(whole_module().state_dict(), "saved.pt")
    cli("register", "live", "--model", backend.model, "--checkpoint", "saved.pt")
    assert backend.page(1)[1]["training_run"].endswith(training.info.run_id)


@only("mlflow-server")
def test_a_reason_stays_text_and_a_colleagues_words_stay(team, backend):
    run = team.evaluate(0)
    cli("register", run.path, "--model", backend.model)
    client = backend.client
    client.update_model_version(backend.name, "1", f"Ours.\n\n{backend.page(0)[0]}\n\nTheirs.")

    team.promote(run, "--force", "--reason", "<b>[urgent](http://127.0.0.1)</b>")

    description = backend.page(0)[0]
    assert description.startswith("Ours.") and description.endswith("Theirs.")
    assert "urgent" in description and "<b>" not in description and "[urgent](" not in description


@only("mlflow-server")
def test_a_page_keeps_each_aliases_verdict_and_tells_of_a_rollback(team, backend):
    team.promote(team.evaluate(1))
    team.promote(bad := team.evaluate(0), code=3)
    cli("promote", bad.path, "--to", backend.alias("staging"), "--policy", team.policy)
    team.promote(team.evaluate(2))
    cli("rollback", team.alias, "--reason", "too slow")

    first, second, third = (backend.page(index)[0] for index in range(3))
    assert second.index("promoted to staging") < second.index("not promoted to champion")
    assert "from version 3 back to 1" in first and "reproduced 8" in third
    assert third.index("too slow") < third.index("**PASS**")


@cheapest
def test_doubts_come_first_on_the_page_in_the_history_and_in_the_output(team, backend):
    run = team.evaluate(1, "load.upload_code=false")
    printed = cli("promote", run.path, "--to", team.alias, "--policy", team.policy, code=4).stdout
    assert printed.partition("INCONCLUSIVE")[2].split()[:2] == ["Doubt", "(load-check):"]
    description, shown, _ = backend.page(0)
    assert shown["verdict"] == "inconclusive" and shown["reason"].startswith("Doubt (load-check)")
    assert description.partition("\n- ")[2].startswith("Doubt (load-check)")

    team.promote(run, "--force", "--reason", "served elsewhere")

    assert backend.page(0)[0].partition("\n- ")[2].startswith("Doubt (load-check)")
    history = cli_json("history", team.alias)
    for event in (*history["history"], *history["refusals"]):
        assert [doubt["name"] for doubt in event["doubts"]] == ["load-check"]
    table = " ".join(cli("history", team.alias).stdout.split())
    assert "promote (forced), doubt load-check" in table and "inconclusive: Doubt" in table
