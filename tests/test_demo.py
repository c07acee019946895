from tests.kit.project import cli_json


def test_the_demo_tells_its_story():
    first, better = cli_json("demo")["runs"]

    assert 0.7 < first["metrics"]["accuracy"] < better["metrics"]["accuracy"]
    assert first["trackers"]["mlflow"]["synced"] and better["trackers"]["mlflow"]["synced"]
