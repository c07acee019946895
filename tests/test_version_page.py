"""What someone sees who opens a version in the registry."""

from pathlib import Path

import pytest

import trackeval
from tests.kit.backends import cheapest, only
from tests.kit.project import cli, cli_json, paint, weights, whole_module

pytestmark = pytest.mark.slow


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


@cheapest
def test_a_reason_stays_text_and_a_colleagues_words_stay(team, backend):
    run = team.evaluate(0)
    cli("register", run.path, "--model", backend.model)
    backend.describe(0, f"Ours.\n\n{backend.page(0)[0]}\n\nTheirs.")

    team.promote(run, "--force", "--reason", "<b>[urgent](http://127.0.0.1)</b>")

    description = backend.page(0)[0]
    assert description.startswith("Ours.") and description.endswith("Theirs.")
    assert "urgent" in description and "<b>" not in description and "[urgent](" not in description


@cheapest
def test_a_page_keeps_each_aliases_verdict_and_tells_of_a_rollback(team, backend):
    team.promote(team.evaluate(1))
    team.promote(bad := team.evaluate(0), code=3)
    cli("promote", bad.path, "--to", backend.alias("staging"), "--policy", team.policy)
    team.promote(team.evaluate(2))
    cli("rollback", team.alias, "--reason", "too slow")

    first, second, third = (backend.page(index)[0] for index in range(3))
    assert second.index("promoted to staging") < second.index("not promoted to champion")
    assert "from version v2 back to v0" in first and "reproduced 8" in third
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


@cheapest
def test_a_new_result_takes_the_place_of_the_last(team, backend):
    team.promote(team.evaluate(0))
    paint(Path("val/blue/more.png"), "blue")
    cli("register", team.evaluate(0).path, "--model", backend.model)
    description = backend.page(0)[0]
    assert "**0.3636**" in description and "**0.3000**" not in description
