"""Production's side: a Python that has a version's listed requirements, and nothing else."""

import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import venv
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

PREDICT = """
import importlib.util, json, sys
import mlflow.pyfunc, pandas

reference, rows, absent = json.load(sys.stdin)
assert not any(map(importlib.util.find_spec, absent))
model = mlflow.pyfunc.load_model(reference)
assert len(model.predict(model.input_example)) == 1
for row in rows:
    for name in {"image", "audio"} & row.keys():
        row[name] = open(row[name], "rb").read()
print(model.predict(pandas.DataFrame(rows)).to_json(orient="records"))
"""


def needed(lines):
    """The installed distributions that pip would install for these requirements."""
    found, seen, pending = {}, set(), [Requirement(line) for line in lines]
    for each in pending:
        assert each.specifier.contains(metadata.version(each.name), prereleases=True), each
    while pending:
        wanted = pending.pop()
        installed = metadata.distribution(wanted.name)
        found[installed.name] = installed
        for extra in {"", *wanted.extras}:
            if (installed.name, extra) not in seen:
                seen.add((installed.name, extra))
                for each in map(Requirement, installed.requires or ()):
                    if not each.marker or each.marker.evaluate({"extra": extra}):
                        pending.append(each)
    return found


class Consumer:
    """Its environment is made of links to what is installed here, which spares the download.

    With `install`, only torch is linked, with the gigabytes of libraries that it requires itself,
    and pip installs the rest from the index.
    """

    def __init__(self, uri, reference, install=False):
        from mlflow.artifacts import download_artifacts

        self.reference, self.folder = reference, Path(tempfile.mkdtemp(dir=Path.cwd()))
        listed = download_artifacts(
            f"{reference}/requirements.txt", tracking_uri=uri, registry_uri=uri
        )
        self.distributions = needed(Path(listed).read_text().split())
        assert not install or "torch" in self.distributions  # It is linked, listed or not.
        linked = (needed(["torch"]) if install else self.distributions).values()
        venv.create(home := self.folder / "venv", symlinks=True)
        packages = Path(sysconfig.get_path("purelib", vars={"base": home}))
        for installed in linked:
            for name in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
                if not (packages / name).exists():
                    (packages / name).symlink_to(installed.locate_file(name))
        for program in ("mlflow", "uvicorn"):
            (home / "bin" / program).write_text(f'#!/bin/sh\nexec python -m {program} "$@"\n')
            (home / "bin" / program).chmod(0o755)
        self.python = str(home / "bin/python")
        if install:
            pip = [sys.executable, "-m", "pip", "--python", self.python, "install", "--no-compile"]
            subprocess.run([*pip, "--quiet", "--requirement", listed], check=True)
        self.environment = {
            "MLFLOW_TRACKING_URI": uri,
            "MLFLOW_REGISTRY_URI": uri,
            "HF_HUB_OFFLINE": "1",
            "HF_HOME": str(self.folder / "hub"),
            "TRACKEVAL_CACHE": str(self.folder / "cache"),
            "PYTHONPATH": "",
            "PATH": f"{home / 'bin'}{os.pathsep}{os.defpath}",
        }

    def predict(self, rows, absent=()):
        """An `image` is a path here, and bytes there. No module in `absent` may be importable."""
        done = subprocess.run(
            [self.python, "-c", PREDICT],
            input=json.dumps([self.reference, rows, ["trackeval", *absent]]),
            cwd=self.folder,
            env=os.environ | self.environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)
