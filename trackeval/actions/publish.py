"""The step that writes the job's summary and the comment. It needs only the standard library."""

import os
from pathlib import Path

from trackeval.actions import runner
from trackeval.actions.comments import Comments
from trackeval.actions.inputs import optional, pull_request, required
from trackeval.errors import TrackevalError
from trackeval.predict.digests import json_digest
from trackeval.predict.text_files import read_text
from trackeval.runs.provenance import github_job
from trackeval.utils.markdown import escape, link

JOB_SUMMARY = "summary.md"
NO_WORK = "No new checkpoint to evaluate."


def publish() -> int:
    text = f"{read_text(Path(required('folder'), JOB_SUMMARY))}\n\n{_footer()}"
    if (number := pull_request()) and optional("comment").lower() == "true":
        pipeline = json_digest(os.path.normpath(optional("pipeline")))[3:19]
        try:
            api, repository = map(runner.variable, ("GITHUB_API_URL", "GITHUB_REPOSITORY"))
            Comments(api, repository, number, required("github-token")).keep(
                f"<!-- trackeval {pipeline} -->", text, create=optional("verdict") != "none"
            )
        except TrackevalError as error:
            runner.annotate("warning", f"{error} The report is in the job's summary.")
            text += f"\n\n> {escape(error, 600)}"
    runner.add_summary(text)
    return 0


def _footer() -> str:
    facts = github_job().get("github", {})
    links = {"the job": facts.get("job"), "HTML reports and run folders": optional("artifact-url")}
    parts = [f"Commit {escape(facts['commit'])}"] if facts.get("commit") else []
    return " · ".join(parts + [link(text, to) for text, to in links.items() if to])
