"""Checkpoints in object stores and in MLflow, including MLflow's own PyTorch formats."""

import json
import os
import shutil
import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn

from tests.kit import servers
from tests.kit.backends import only
from tests.kit.project import cli, weights
from trackeval import TrackevalError

pytestmark = pytest.mark.filterwarnings("ignore")


def colour_model(*middle):
    head = nn.Linear(3, 3)
    head.load_state_dict({name[5:]: tensor for name, tensor in weights().items()})
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), *middle, head)


def export(model, batch=2):
    torch.export.save(torch.export.export(model, (torch.ones(batch, 3, 4, 4),)), "model.pt2")


@pytest.mark.slow
def test_s3_is_cached_by_content_and_a_broken_download_is_not_kept(
    project, monkeypatch, tmp_path_factory
):
    if not (program := shutil.which("weed")):
        pytest.skip("needs SeaweedFS (`weed`) as the S3 server")
    import s3fs

    with servers.s3_server(program, tmp_path_factory.mktemp("s3")) as environment:
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        store = s3fs.S3FileSystem(skip_instance_cache=True)
        store.mkdir("models")
        store.put_file("model.pt", "models/run/last.pt")
        fetched, get_file = [], s3fs.S3FileSystem._get_file

        async def watched(self, source, target, **options):
            await get_file(self, source, target, **options)
            fetched.append(source)
            if len(fetched) == 1:
                os.truncate(target, 100)

        monkeypatch.setattr(s3fs.S3FileSystem, "_get_file", watched)
        with pytest.raises(TrackevalError, match="cut short"):
            project.run(checkpoint="s3://models/run/last.pt")
        assert (
            "download"
            in cli("run", project.pipeline, "--checkpoint", "s3://models/run/last.pt").stderr
        )
        assert project.run(checkpoint="s3://models/run/last.pt").metrics["accuracy"] == 0.9
        assert len(fetched) == 2

        store.put_file(str(project.save(weights(-1))), "models/run/last.pt")
        for address in ("s3://models/run/last.pt", "s3://models/run/"):
            assert project.run(checkpoint=address).metrics["accuracy"] == 0.1
        with pytest.raises(TrackevalError, match="no such checkpoint"):
            project.run(checkpoint="s3://models/absent.pt")


@pytest.mark.slow
@only("mlflow-server")
def test_run_artifacts_single_file_versions_and_a_damaged_cache(project, backend, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", backend.uri)
    client = backend.client
    run_id = client.create_run(client.create_experiment(backend.name)).info.run_id
    client.log_artifact(run_id, "model.pt", "ckpt")
    client.create_registered_model(backend.name)
    client.create_model_version(backend.name, f"runs:/{run_id}/ckpt/model.pt", run_id)

    for reference in (f"runs:/{run_id}/ckpt", f"runs:/{run_id}/ckpt/model.pt", backend.version(0)):
        assert project.run(checkpoint=reference).metrics["accuracy"] == 0.9
        (cached,) = Path(os.environ["TRACKEVAL_CACHE"]).glob("content/*/model.pt")
        cached.write_bytes(b"damaged")
    client.log_artifact(run_id, str(project.save(weights(-1))), "ckpt")
    assert project.run(checkpoint=backend.version(0)).metrics["accuracy"] == 0.1


@pytest.mark.slow
@only("mlflow-server")
def test_what_mlflow_pytorch_logs(project, backend, monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", backend.uri)
    options = {"registered_model_name": backend.name, "pip_requirements": []}
    with mlflow.start_run(experiment_id=backend.client.create_experiment(backend.name)):
        example = torch.ones(2, 3, 4, 4).numpy()
        logged = mlflow.pytorch.log_model(
            colour_model().eval(), name="a", input_example=example, **options
        )
        mlflow.pytorch.log_model(colour_model(), name="b", serialization_format="pickle", **options)

    exported = project.run(
        "evaluate.batch_size=3", f"register.model={backend.model}", checkpoint=backend.version(0)
    )
    assert exported.metrics == pytest.approx(project.run().metrics)
    assert (backend.page(0)[1]["accuracy"], backend.count_versions()) == ("0.9", 2)
    assert "accuracy" in {m.key for m in backend.client.get_logged_model(logged.model_id).metrics}
    assert project.run(checkpoint=logged.model_uri).metrics["accuracy"] == 0.9
    with pytest.raises(TrackevalError, match="allow_pickle"):
        project.run(checkpoint=backend.version(1))
    assert (
        project.run("load.allow_pickle=true", checkpoint=backend.version(1)).metrics["accuracy"]
        == 0.9
    )


@pytest.mark.slow
def test_real_networks_pass_the_screening_and_a_fixed_batch_size_is_padded(project):
    import timm

    for name, options in (("test_resnet", {}), ("test_vit", {"img_size": 32})):
        model = timm.create_model(name, num_classes=3, **options).eval()
        example, batch = (torch.ones(4, 3, 32, 32),), [{0: torch.export.Dim.AUTO}]
        program = torch.export.export(model, example, dynamic_shapes=batch if options else None)
        torch.export.save(program, "model.pt2")
        project.save(model)
        settings = ("data.preprocess={size: 32}", "evaluate.batch_size=9")
        expected = project.run(*settings, "load.allow_pickle=true").records()["loss"].to_pylist()
        losses = project.run(*settings, checkpoint="model.pt2").records()["loss"].to_pylist()
        assert losses == pytest.approx(expected, abs=1e-5)


class Noise(nn.Module):
    def forward(self, inputs):
        return inputs + torch.randn_like(inputs)


@pytest.mark.parametrize("layer", [nn.Dropout(), nn.BatchNorm1d(3), Noise()])
def test_a_program_exported_in_training_mode_is_refused(project, layer):
    export(colour_model(layer))
    with pytest.raises(TrackevalError, match=r"model\.eval\(\)"):
        project.run(checkpoint="model.pt2")


@pytest.mark.parametrize(
    ("member", "old", "new"),
    [
        ("model_weights_config.json", '"use_pickle": false', '"use_pickle": true'),
        ("model.json", "torch.ops.aten.linear.default", "torch.os.mkdir"),
        ("model.json", '{"as_int": 2}', json.dumps({"as_expr": {"expr_str": "open('ran', 'w')"}})),
        ("model.json", '"name": "linear"', '"name": "open(chr(114))"'),
        ("model.json", "builtins.tuple", "collections.defaultdict"),
    ],
)
def test_an_archive_with_more_than_tensors_and_operators_is_refused(project, member, old, new):
    export(colour_model().eval())
    with zipfile.ZipFile("model.pt2") as source, zipfile.ZipFile("model.pt", "w") as target:
        for name in source.namelist():
            content = source.read(name)
            if name.endswith("/" + member):
                assert old.encode() in content
                content = content.replace(old.encode(), new.encode())
            target.writestr(name, content)
    with pytest.raises(TrackevalError, match="could run code"):
        project.run()
    assert not Path("ran").exists()
