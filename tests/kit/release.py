"""What release 0.1.0 stored, as `tests/fixtures/record_release.py` recorded it."""

import json
import shutil
from pathlib import Path

import pytest

ARCHIVE = Path(__file__).parents[1] / "fixtures/release-0.1.0.tar.xz"
FREE = {"path", "store", "error", "notes", "rule"}
"""Places and wording may change."""


def assert_keeps(now, then, where="", free=FREE):
    """Fields may be added, but none may go or change its value."""
    if isinstance(then, dict):
        for name, value in then.items():
            assert name in now, f"{where}.{name} is gone"
            if name not in free:
                assert_keeps(now[name], value, f"{where}.{name}", free)
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_keeps(*pair, f"{where}[{index}]", free)
    elif isinstance(then, float):
        # NumPy does not promise the same random draws in every version.
        tolerance = 0.05 if "interval" in where else 1e-5
        assert now == pytest.approx(then, abs=tolerance, rel=1e-6), where
    else:
        assert now == then, where


def replay_mlflow(client):
    """Fill an empty store from `mlflow/`, with the calls that the release made."""
    stored = json.loads(Path("mlflow/model.json").read_text())
    name = stored["name"]
    experiment = client.create_experiment("replayed", str(Path("artifacts").absolute()))
    runs = {}
    for archive in Path("mlflow").glob("*.zip"):
        runs[archive.stem] = run = client.create_run(experiment).info.run_id
        client.log_artifact(run, shutil.copyfile(archive, "run.zip"), "evidence")
    client.create_registered_model(name, stored["tags"])
    for number, version in enumerate(stored["versions"], 1):
        run, tags = runs[version["run_id"]], json.dumps(version["tags"])
        for then, now in runs.items():
            tags = tags.replace(then, now)
        model = client.create_logged_model(experiment, name, source_run_id=run).model_id
        client.log_model_artifacts(model, f"mlflow/{number}")
        client.finalize_logged_model(model, "READY")
        source, text = f"models:/{model}", version["description"]
        client.create_model_version(
            name, source, run, json.loads(tags), description=text, model_id=model
        )
        for alias in version["aliases"]:
            client.set_registered_model_alias(name, alias, str(number))
    return f"models:/{name}"


def replay_wandb():
    """Fill an empty stand-in from `wandb/`."""
    import wandb

    stored = json.loads(Path("wandb/model.json").read_text())
    collection = f"wandb-registry-model/{stored['name']}"
    with wandb.init(project="trackeval") as run:
        for archive in Path("wandb").glob("*.zip"):
            evidence = wandb.Artifact(f"trackeval-{archive.stem}", "evaluation")
            evidence.add_file(str(archive), "run.zip")
            run.log_artifact(evidence)
        for number, version in enumerate(stored["versions"], 1):
            model = wandb.Artifact("files", "model", version["description"], version["metadata"])
            model.add_dir(f"wandb/{number}")
            run.link_artifact(run.log_artifact(model).wait(), collection, version["aliases"])
    return f"wandb://{collection}"
