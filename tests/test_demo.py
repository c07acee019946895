from pathlib import Path

from tests.kit.project import cli_json


def test_the_demo_tells_its_story_in_its_own_store(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:9")
    shown = cli_json("demo")

    first, worse, better = (run["metrics"]["accuracy"] for run in shown["runs"])
    assert 0.7 < worse < first < better
    assert all(run["trackers"]["mlflow"]["synced"] for run in shown["runs"])
    assert [each["promoted"] for each in shown["promotions"]] == [True, False, True]
    assert "<strong>FAIL</strong>" in Path(shown["report"]).read_text()
