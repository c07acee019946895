"""GitHub on this machine: a runner for the steps of action.yml, and the comments API."""

import io
import json
import os
import re
import shutil
import site
import subprocess
import sys
import tempfile
import venv
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock
from urllib.parse import parse_qs, urlsplit

from ruamel.yaml import YAML

from tests.kit.servers import Listener
from trackeval.actions.__main__ import main

ROOT = Path(__file__).parents[2]
ACTION = YAML(typ="safe").load(ROOT / "action.yml")
TOKEN = "made-up-token-of-the-job"
BOT, PERSON = {"login": "github-actions[bot]", "type": "Bot"}, {"login": "author", "type": "User"}
JOB = "https://github.example/team/models/actions/runs/11/job/22"
# The libraries are borrowed, so pip neither fetches nor resolves them. Its "0" means no isolation.
OFFLINE_PIP = {"PIP_NO_INDEX": "1", "PIP_NO_DEPS": "1", "PIP_NO_BUILD_ISOLATION": "0"}


def git(*arguments, folder="."):
    who = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    environment = {k: v for k, v in os.environ.items() if not k.startswith("GIT_")}
    environment |= {"GIT_CONFIG_GLOBAL": os.devnull}
    command = ["git", *who, *arguments]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True).strip()


def commit(folder="."):
    if not Path(folder, ".git").exists():
        git("init", "-q", "-b", "main", folder=folder)
    git("add", "-A", folder=folder)
    git("commit", "-q", "--allow-empty", "-m", "A change", folder=folder)
    return git("rev-parse", "HEAD", folder=folder)


def borrowing_environment(folder):
    """A virtual environment with this one's libraries and pip, but not its trackeval."""
    venv.create(folder, symlinks=True)
    (packages,) = Path(folder).glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()) + "\n")
    return packages


class CommentsApi(Listener):
    """Pull request 7 of team/models. As on GitHub, a fork's token may read but not write."""

    def __init__(self):
        self.comments, self.fork, self.user, self.outage = [], False, None, False
        super().__init__(lambda handler: handler.reply(*self._answer(handler)))

    def add(self, body, user=PERSON):
        self.comments.append({"id": 500 + len(self.comments), "body": body, "user": user})
        return self.comments[-1]

    def ours(self):
        return [each["body"] for each in self.comments if each["user"] == (self.user or BOT)]

    def _answer(self, handler):
        address, sent = urlsplit(handler.path), json.loads(handler.body() or "{}")
        route = handler.command, address.path.removeprefix("/repos/team/models/issues/")
        if self.outage or handler.headers["Authorization"] != f"Bearer {TOKEN}":
            return (502 if self.outage else 401,)
        if route == ("GET", "/user"):
            return (200, json.dumps(self.user).encode()) if self.user else (403,)
        if route == ("GET", "7/comments"):
            query = {name: int(value) for name, (value,) in parse_qs(address.query).items()}
            page, size = query.get("page", 1), min(query.get("per_page", 30), 100)
            following = f'<{self.url}{address.path}?page={page + 1}>; rel="next"'
            headers = [("Link", following)] * (page * size < len(self.comments))
            return 200, json.dumps(self.comments[(page - 1) * size : page * size]).encode(), headers
        if self.fork or len(sent["body"]) > 65_536:
            return (403 if self.fork else 422,)
        if route == ("POST", "7/comments"):
            return 201, json.dumps(self.add(sent["body"], self.user or BOT)).encode()
        for comment in self.comments:
            if route == ("PATCH", f"comments/{comment['id']}"):
                comment["body"] = sent["body"]
                return 200, json.dumps(comment).encode()
        return (404,)


@dataclass
class Job:
    code: int = 0
    outputs: dict = field(default_factory=dict)
    log: str = ""
    summary: str = ""
    artifact: Path | None = None

    def commands(self):
        """The workflow commands that the runner would obey, in either of its two syntaxes."""
        found, stopped = [], None
        for line in self.log.splitlines():
            new, old = re.match(r"\s*::([\w-]+).*?::(.*)", line), r"##\[([\w-]+).*?\](.*)"
            if not (command := new or re.search(old, line)):
                continue
            if stopped:
                stopped = None if command[1] == stopped else stopped
            elif command[1] == "stop-commands":
                stopped = command[2]
            else:
                found.append(command.groups())
        return found

    def said(self, level):
        return "\n".join(message for name, message in self.commands() if name == level)


class Runner:
    """Runs action.yml in the working directory. Only the steps that `use` an action are mimicked.

    Without `real`, nothing is installed and our own steps are called in this process.
    """

    def __init__(self, folder, api):
        self.folder, self.api, self.saved = folder, api, []
        self.saved_samples = {}
        self.event = {"repository": {"private": True}}

    def push(self, before, **options):
        return self.job("push", {"before": before}, **options)

    def pull_request(self, base, **options):
        sides = {"base": {"sha": base}, "head": {"sha": git("rev-parse", "HEAD")}}
        return self.job("pull_request", {"pull_request": {"number": 7, **sides}}, **options)

    def trial_merge(self, base, **options):
        """As GitHub runs it: on the merge of this branch into main, with `base` as it once was."""
        head, branch = git("rev-parse", "HEAD"), git("branch", "--show-current")
        git("checkout", "-q", "--detach", "main")
        git("merge", "-q", "--no-ff", "--no-edit", head)
        sides = {"base": {"sha": base, "ref": "main"}, "head": {"sha": head}}
        job = self.job("pull_request", {"pull_request": {"number": 7, **sides}}, **options)
        git("checkout", "-q", branch)
        return job

    def job(self, event="workflow_dispatch", payload=None, real=False, **inputs):
        assert inputs.keys() <= ACTION["inputs"].keys()
        job, files = Job(), Path(tempfile.mkdtemp(dir=self.folder))
        (files / "event.json").write_text(json.dumps(self.event | (payload or {})))
        known = {"github.token": TOKEN, "job.check_run_id": "22"}
        for name, spec in ACTION["inputs"].items():
            known[f"inputs.{name}"] = inputs.get(name, _fill(spec.get("default", ""), known))
        for number, step in enumerate(ACTION["runs"]["steps"]):
            if not _is_due(step.get("if", ""), known, job.code):
                continue
            if "uses" in step:
                given = {name: _fill(str(value), known) for name, value in step["with"].items()}
                outputs = self._mimic(step["uses"].partition("@")[0], given, job, files, real)
            else:
                own = {name: _fill(value, known) for name, value in step["env"].items()}
                environment = self.environment(event, files, number) | own
                outputs = _run(step, environment, job, real)
            known |= {f"steps.{step.get('id')}.outputs.{k}": v for k, v in outputs.items()}
        job.outputs = {name: _fill(out["value"], known) for name, out in ACTION["outputs"].items()}
        return job

    def environment(self, event, files, step):
        inherited = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
        return {
            **inherited,
            **OFFLINE_PIP,
            "GITHUB_ACTIONS": "true",
            "GITHUB_ACTION_PATH": str(ROOT),
            "GITHUB_ACTOR": "author",
            "GITHUB_API_URL": self.api.url,
            "GITHUB_EVENT_NAME": event,
            "GITHUB_EVENT_PATH": str(files / "event.json"),
            "GITHUB_OUTPUT": str(files / f"output-{step}"),
            "GITHUB_REPOSITORY": "team/models",
            "GITHUB_RUN_ID": "11",
            "GITHUB_SERVER_URL": "https://github.example",
            "GITHUB_SHA": "f" * 40 if event == "pull_request" else git("rev-parse", "HEAD"),
            "GITHUB_STEP_SUMMARY": str(files / f"summary-{step}"),
            "RUNNER_TEMP": str(self.folder),
        }

    def _mimic_sample_cache(self, action, given):
        """A job starts with an empty folder, and gets the newest entry that its prefix matches."""
        if action == "actions/cache/save":
            copy = Path(tempfile.mkdtemp(dir=self.folder), "saved")
            self.saved_samples[given["key"]] = shutil.copytree(given["path"], copy)
            return {}
        shutil.rmtree(given["path"], ignore_errors=True)
        if found := [key for key in self.saved_samples if key.startswith(given["restore-keys"])]:
            shutil.copytree(self.saved_samples[found[-1]], given["path"])
        return {}

    def _mimic(self, action, given, job, files, real):
        if action == "actions/setup-python":
            return {"python-path": sys.executable}
        if "trackeval-samples" in given.get("path", ""):
            return self._mimic_sample_cache(action, given)
        if action == "actions/cache/restore":
            if real and not Path(given["path"]).exists():
                borrowing_environment(given["path"])  # In place of several gigabytes of downloads.
            return {"cache-hit": "true" if given["key"] in self.saved else ""}
        if action == "actions/cache/save":
            self.saved += [given["key"]] * real
            return {}
        assert action == "actions/upload-artifact"
        job.artifact = Path(shutil.copytree(given["path"], files / given["name"]))
        return {"artifact-url": f"https://github.example/artifacts/{given['name']}"}


def _run(step, environment, job, real):
    assert step["shell"] == "bash"
    output, summary = (Path(environment[f"GITHUB_{n}"]) for n in ("OUTPUT", "STEP_SUMMARY"))
    output.touch()
    summary.touch()
    code, log = 0, ""
    if real:
        shell = ["bash", "--noprofile", "--norc", "-e", "-o", "pipefail", "-c", step["run"]]
        done = subprocess.run(shell, env=environment, capture_output=True, text=True)
        code, log = done.returncode, done.stdout + done.stderr
    elif ours := re.search(r"-m trackeval\.actions (\w+)", step["run"]):
        environment |= {name: os.environ[name] for name in {"PYTHONPATH"} & set(os.environ)}
        with (
            mock.patch.dict(os.environ, environment),
            redirect_stdout(stream := io.StringIO()),
            redirect_stderr(stream),
        ):
            code, log = main([ours[1]]), stream.getvalue()
    job.code, job.log = job.code or code, job.log + log
    job.summary += summary.read_text()
    pattern = r"^([\w-]+)(?:<<(\w+)\n(.*?)\n\2|=([^\n]*))$"
    found = re.findall(pattern, output.read_text(), re.DOTALL | re.MULTILINE)
    return {name: long or short for name, _, long, short in found}


def _fill(text, known):
    return re.sub(r"\$\{\{ ([\w.-]+) \}\}", lambda match: known.get(match[1], ""), text)


def _is_due(condition, known, failed):
    terms = condition.split(" && ") if condition else []
    unequal = [re.fullmatch(r"(\S+) != '(.*)'", term) for term in terms if term != "always()"]
    return ("always()" in terms or not failed) and all(known.get(m[1], "") != m[2] for m in unequal)
