"""Where anyone can read a job, nothing of the data leaves the runner unless that is asked for."""

from pathlib import Path

import pytest

from tests.kit.github import commit
from tests.kit.project import NET, paint, write_policy
from tests.test_action import api, blind_to, inputs, runner  # noqa: F401
from tests.test_action_changes import guarded  # noqa: F401

pytestmark = pytest.mark.slow
CHATTY = """
import sys
print("patient in print")
print("patient in stderr", file=sys.stderr)
os.system("echo patient in a child")
"""


def all_that_left(job, api):  # noqa: F811
    return "\n".join([job.log, job.summary, *api.ours(), *job.outputs.values()])


def test_samples_show_only_in_a_private_repository_or_on_request(project, guarded):  # noqa: F811
    github, given, _ = guarded
    paint(Path("val/green/0-patient.png"), "green")
    Path("net.py").write_text(NET + CHATTY)
    checks = [{"metric": "broken", "max": 0}, {"metric": "recall", "per_class": True, "min": 0.5}]
    write_policy(*checks, {"metric": "accuracy", "max_regression": 0.05, "method": "point"})
    main, given = commit(), given | {"overrides": "load.allow_code=true"}
    project.save(blind_to(1), "checkpoints/next.pt")
    commit()

    for event, real in [({"repository": {"private": False}}, True), ({}, False)]:
        github.event = event
        job = github.pull_request(main, **given, real=real)
        assert (job.code, job.artifact) == (3, None), job.log
        shown = all_that_left(job, github.api)
        assert not [word for word in ("patient", ".png", "green", "blue") if word in shown], shown
        assert "FAIL" in job.summary and "0 fixed, 4 broken" in job.summary
        assert "accuracy changed by -0.3636" in job.said("error")

    for private, asked in [(False, "true"), (True, "")]:
        github.event = {"repository": {"private": private}}
        job = github.pull_request(main, **given, **{"show-samples": asked})
        assert all("0-patient.png" in text for text in (job.summary, job.said("error")))
        assert "patient" in next(job.artifact.glob("*/report.html")).read_text()


def test_errors_and_doubts_do_not_quote_the_data(runner, api, inputs):  # noqa: F811
    runner.event = {"repository": {"private": False}}
    Path("val/red/patient.png").write_text("No image.")
    Path("pointer.pt").write_text("version https://git-lfs.github.com/spec/v1\n")
    main = commit()
    broken = runner.pull_request(main, **inputs, checkpoint="model.pt")
    assert broken.code == 1 and "may quote the data" in broken.said("error")
    assert "patient" not in all_that_left(broken, api)
    assert "patient.png" in next(runner.folder.glob("*/withheld.log")).read_text()
    assert "Git LFS pointer" in runner.job(**inputs, checkpoint="pointer.pt").said("error")

    paint(Path("val/red/patient.png"), "red")
    commit()
    doubted = runner.pull_request(main, **inputs, checkpoint="model.pt")
    assert doubted.code == 4 and doubted.summary.startswith("❔ Doubt (base-data)"), doubted.log
    # Further down, the summary names the files that the pull request itself shows.
    assert "patient" not in doubted.log + doubted.summary.partition("\n")[0]
