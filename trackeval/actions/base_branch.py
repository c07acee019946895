"""A pull request is judged by its base branch's policy, so that it cannot loosen its own."""

import difflib
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trackeval.actions import repository
from trackeval.actions.pipeline_paths import is_among, named_paths
from trackeval.config.policy import Policy, read_policy
from trackeval.config.reader import ResolvedConfig
from trackeval.config.yaml import read_document
from trackeval.predict.text_files import read_text

_MOST_LINES, _MOST_CHARACTERS = 40, 160


def binding_policy(path: Path) -> tuple[ResolvedConfig[Policy], str]:
    """Return the policy that applies, and a Markdown notice if the pull request changes it."""
    proposed = read_policy(path)
    if (base := repository.proposed_base()) is None:
        return proposed, ""
    with as_at(base, path) as earlier:
        if earlier is None:
            notice = "**The base branch has no such policy, so this pull request's applies.**"
            return proposed, notice
        old, new = (read_text(each).splitlines() for each in (earlier, path))
        changes = list(difflib.unified_diff(old, new, lineterm="", n=0))[2:]
        if not changes:
            return proposed, ""
        shown = [line for line in changes if not line.startswith("@@")]
        shown = shown[:_MOST_LINES] + ["…"] * (len(shown) > _MOST_LINES)
        notice = "**This pull request changes the policy.** It was judged by the base branch's."
        return read_policy(earlier), "\n".join(
            [notice, "", *(f"    {x[:_MOST_CHARACTERS]}" for x in shown)]
        )


def names_new_checkpoint(pipeline: Path) -> bool:
    """Tell whether the change has set another `load.checkpoint`, or has replaced its files."""
    commit, written = repository.earlier_commit(), written_checkpoints(pipeline)
    if commit is None or not written[0]:
        return False
    paths = named_paths(written, pipeline)
    if any(is_among(name, paths) and Path(name).exists() for name in repository.changed_files()):
        return True
    with as_at(commit, pipeline) as earlier:
        return written != written_checkpoints(earlier or pipeline)


def written_checkpoints(pipeline: Path) -> list[object]:
    load = read_document(pipeline).tree.get("load")
    load = load if isinstance(load, dict) else {}
    return [load.get("checkpoint"), load.get("passage_checkpoint")]


@contextmanager
def as_at(commit: str | None, path: Path) -> Iterator[Path | None]:
    """Yield a temporary copy of the file as it was at the commit, or None if it was not there.

    The copy lies beside the file, so that its relative paths start from the same folder.
    """
    if commit is None or (content := repository.content_at(commit, path)) is None:
        yield None
        return
    with tempfile.TemporaryDirectory() as scratch:
        earlier = path.with_name(f".{Path(scratch).name}-base-{path.name}")
        try:
            earlier.write_bytes(content)
            yield earlier
        finally:
            earlier.unlink(missing_ok=True)
