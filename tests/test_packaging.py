"""The wheel and a git URL, each installed outside the checkout beside borrowed libraries."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import trackeval
from tests.kit.github import OFFLINE_PIP, ROOT, borrowing_environment, commit

pytestmark = pytest.mark.slow


class Installation:
    def __init__(self, folder):
        self.packages, self._bin = borrowing_environment(folder), folder / "bin"

    def run(self, program, *arguments, **variables):
        inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        environment = inherited | OFFLINE_PIP | variables
        command = [self._bin / program, *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def pip(self, command, *arguments):
        self.run("python", "-m", "pip", command, "--no-cache-dir", *arguments)

    def files(self):
        """Those of the package that its Python imports, which must be the installed one."""
        found = self.run("python", "-c", "import trackeval; print(trackeval.__path__[0])")
        assert Path(found.strip()) == self.packages / "trackeval"
        return files_in(self.packages)


def files_in(root):
    paths = (path for path in (root / "trackeval").rglob("*") if "__pycache__" not in path.parts)
    return {str(path.relative_to(root)): path.read_bytes() for path in paths if path.is_file()}


@pytest.fixture
def installation(tmp_path):
    return Installation(tmp_path / "environment")


def test_the_wheel_installs_and_its_demo_tells_the_story_in_its_own_store(installation):
    installation.pip("wheel", ROOT)
    installation.pip("install", "--ignore-installed", *Path().glob("*.whl"))
    assert installation.files() == files_in(ROOT)
    assert (installation.packages / "trackeval/py.typed").is_file()
    assert list(installation.packages.glob("trackeval_cli-*.dist-info/licenses/LICENSE"))

    elsewhere = "http://127.0.0.1:9"
    shown = json.loads(
        installation.run("trackeval", "demo", "--json", MLFLOW_TRACKING_URI=elsewhere)
    )
    first, worse, better = (run["metrics"]["accuracy"] for run in shown["runs"])
    assert 0.7 < worse < first < better
    assert all(run["trackers"]["mlflow"]["synced"] for run in shown["runs"])
    assert [each["promoted"] for each in shown["promotions"]] == [True, False, True]
    checks = shown["suite"]["promotion"]["checks"]
    clean, noisy = (check for check in checks if "max_regression" in check and "slice" not in check)
    assert clean["difference"] > 0 and (noisy["set"], noisy["verdict"]) == ("noisy", "fail")
    assert "<strong>FAIL</strong>" in Path(shown["report"]).read_text()


def test_a_checkout_that_is_not_installed_still_feeds_its_tracker(
    installation, project, sqlite_uri
):
    project.run(out="out")
    script = f"import sys; sys.path.insert(0, {str(ROOT)!r}); import trackeval.__main__"
    sync = ("sync", "out", f"track.mlflow.uri={sqlite_uri}", "--json")
    (shown,) = json.loads(installation.run("python", "-c", script, *sync))["runs"]
    assert shown["trackers"]["mlflow"]["synced"]


def test_a_git_url_installs_the_same_files_and_a_command_that_completes(installation, tmp_path):
    source = tmp_path / "source"  # A repository of its own, since ours may have uncommitted work.
    shutil.copytree(ROOT / "trackeval", source / "trackeval")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    commit(source)
    installation.pip("install", "--no-compile", "--ignore-installed", f"git+{source.as_uri()}")

    assert installation.files() == files_in(ROOT)
    assert installation.run("trackeval", "--version") == f"trackeval {trackeval.__version__}\n"
    asking = {"_TRACKEVAL_COMPLETE": "complete_bash", "COMP_CWORD": "2"}
    assert (
        installation.run("trackeval", COMP_WORDS="trackeval gate --pol", **asking) == "--policy\n"
    )
