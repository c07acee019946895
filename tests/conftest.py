import compileall
import gc
import gzip
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

from trackeval.utils.startup import collect_rarely, keep_freed_memory

_INHERITED = ("MLFLOW_", "WANDB_", "AWS_", "GITHUB_", "TRACKEVAL_SAMPLE_CACHE")
for _name in [n for n in os.environ if n.startswith(_INHERITED)]:
    del os.environ[_name]
os.environ.update(
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_DISABLE_AGENT_HINT="true",
    HF_HUB_DISABLE_TELEMETRY="1",
    WANDB_ERROR_REPORTING="false",
    WANDB_BASE_URL="http://127.0.0.1:9",
    AWS_EC2_METADATA_DISABLED="true",
    TRACKEVAL_DEBUG="1",
    OMP_NUM_THREADS="1",
)
if _data := os.environ.get("TRACKEVAL_TEST_DATA"):
    os.environ["TRACKEVAL_TEST_DATA"] = str(Path(_data).resolve())
# As the command line does.
collect_rarely()
keep_freed_memory()
# Where Python is told to write no bytecode, each new process would compile the package.
compileall.compile_dir(Path(__file__).parents[1] / "trackeval", quiet=2)

import numpy as np  # noqa: E402
import pytest  # noqa: E402
from hypothesis import HealthCheck, Phase, settings  # noqa: E402
from PIL import Image  # noqa: E402

from tests.kit import backends, servers, warm  # noqa: E402
from tests.kit.project import FASHION_CLASSES, Project  # noqa: E402
from tests.kit.wandb_standin import API_KEY, WandbStandIn  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    phases=[Phase.explicit, Phase.generate],  # Shrinking one that runs commands takes minutes.
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--spawn", action="store_true", help="start workers as on a GPU or a Mac")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    exempt = any(map(item.get_closest_marker, ("gpu", "hosted", "history")))
    if report.skipped and os.environ.get("TRACKEVAL_TEST_NO_SKIPS") and not exempt:
        report.outcome, report.longrepr = "failed", f"Nothing may skip here: {report.longrepr}"
    return report


@pytest.fixture(autouse=True, scope="module")
def _libraries_frozen():
    """Or each full collection would search their millions of objects, for most of a second.

    Counting them, as is done before each fork, would take a good part of that.
    """
    gc.collect()
    gc.freeze()
    with mock.patch.object(gc, "get_freeze_count", return_value=1):
        yield


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Or it would gain every test's folder, and each failed import would search them all.
    monkeypatch.setattr(sys, "path", list(sys.path))
    private = tmp_path_factory.mktemp("user")
    for name in ("WANDB_CACHE_DIR", "WANDB_DATA_DIR", "WANDB_CONFIG_DIR", "TRACKEVAL_CACHE"):
        monkeypatch.setenv(name, str(private / name))
    monkeypatch.setenv("NETRC", str(private / "netrc"))
    # MLflow's setters write these variables. Touching them here restores them after the test.
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"):
        before = os.environ.get(name)
        monkeypatch.setenv(name, before or "")
        if before is None:
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def _no_waiting_for_the_disk(monkeypatch):
    """A killed process loses nothing by it, and no test cuts the power."""
    monkeypatch.setattr(os, "fsync", lambda _: None)


@pytest.fixture(autouse=True)
def _warm_processes(monkeypatch):
    for module in warm.STARTERS:
        monkeypatch.setattr(f"{module}.subprocess", warm.SUBPROCESS)


@pytest.fixture(autouse=True)
def _start_method(request, monkeypatch):
    if request.config.getoption("--spawn"):
        from tests.kit.processes import start_workers_by

        start_workers_by("spawn", monkeypatch)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def team(project, backend):
    from tests.kit.team import Team

    return Team(project, backend)


@pytest.fixture(scope="session")
def shared():
    if not os.environ.get("TRACKEVAL_TEST_DATA"):
        pytest.skip("needs the reference data: set TRACKEVAL_TEST_DATA")
    return Path(os.environ["TRACKEVAL_TEST_DATA"])


@pytest.fixture(scope="session")
def fashion_images(shared, tmp_path_factory):
    source = Path("/usr/share/datasets/fashion-mnist")
    if not source.is_dir():
        pytest.skip("needs Debian's package dataset-fashion-mnist")
    pixels = gzip.decompress((source / "t10k-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((source / "t10k-labels-idx1-ubyte.gz").read_bytes())[8:]
    root = tmp_path_factory.mktemp("fashion")
    for name in FASHION_CLASSES:
        (root / name).mkdir()
    for row, image in enumerate(np.frombuffer(pixels, np.uint8).reshape(-1, 28, 28)):
        Image.fromarray(image).save(root / FASHION_CLASSES[labels[row]] / f"{row:05d}.png")
    return root


@pytest.fixture(scope="session")
def _empty_database(tmp_path_factory):
    from mlflow import MlflowClient

    path = tmp_path_factory.mktemp("template") / "mlflow.db"
    MlflowClient(f"sqlite:///{path}").search_registered_models()
    return path


@pytest.fixture
def sqlite_uri(_empty_database, tmp_path_factory):
    return f"sqlite:///{shutil.copy(_empty_database, tmp_path_factory.mktemp('store'))}"


@pytest.fixture(scope="session")
def mlflow_server(_empty_database, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow-server")
    shutil.copy(_empty_database, folder)
    with servers.mlflow_server(folder) as url:
        yield url


@pytest.fixture
def wandb_server(monkeypatch, tmp_path_factory):
    """The stand-in behind a proxy for faults, with the real client pointed at it."""
    import wandb

    server = WandbStandIn()
    server.proxy = servers.FaultyProxy(server.url)
    monkeypatch.setenv("WANDB_BASE_URL", server.proxy.url)
    monkeypatch.setenv("WANDB_API_KEY", API_KEY)
    monkeypatch.setenv("WANDB_DIR", str(tmp_path_factory.mktemp("wandb")))
    yield server
    server.proxy.heal()
    wandb.teardown()
    server.proxy.close()
    server.close()
    assert not server.unknown, "the client asked for something that the stand-in does not know"


@pytest.fixture(
    params=[
        "mlflow-sqlite",
        "mlflow-server",
        "wandb",
        pytest.param("wandb-hosted", marks=pytest.mark.hosted),
    ]
)
def backend(request):
    """Each tracker and registry, with its own client to read back with."""
    yield from backends.make(request.param, request.getfixturevalue)


@pytest.fixture
def no_gpu(monkeypatch):
    """For what only a CPU does, and for forks and several processes, which one GPU cannot serve."""
    import torch

    torch.cuda.is_available()  # CUDA reads the variable only once, so it must do so before.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    # Workers are then forked and have one thread each, as on a small machine.
    monkeypatch.setattr("trackeval.distributed.launcher._GPU_DRIVERS", ())
    for module in ("launcher", "rendezvous"):
        monkeypatch.setattr(f"trackeval.distributed.{module}.cores", lambda: 2)


@pytest.fixture
def eager(monkeypatch, no_gpu):
    """Two cores, and any amount of work is worth a fast path."""
    import torch

    from trackeval.engine.optimize import fast_path

    for name in ("WORTH_MICRO_BATCHES", "WORTH_EXPORT", "_LEAST_PER_SAMPLE", "_EXPORT_PER_WEIGHT"):
        monkeypatch.setattr(fast_path, name, 0)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)


@pytest.fixture
def decoded(monkeypatch):
    """The contents of the image files that an evaluation has had to decode."""
    from trackeval.data import pixels

    seen, decode = [], pixels.decode
    monkeypatch.setattr(pixels, "decode", lambda *a: seen.append(a[0]) or decode(*a))
    return seen
