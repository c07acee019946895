"""Which changed files a result may depend on.

This is asked before anything is installed, so it goes by words: a file counts if it, or a folder
above it, is named in the pipeline, the policy, or code that counts. That errs towards evaluating.
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

_CODE = (".py", ".yaml", ".yml")
_PROSE = (".md", ".rst", ".ipynb")
# Samples are named in tables and annotations, which are not read here.
_SAMPLES = re.compile(r"(?i)\.(jpe?g|png|webp|bmp|gif|tiff?|ppm|xml)$|(^|/)labels/.*\.txt$")
_NO_SAMPLES = ("docs/", ".github/")


def dependencies(
    changed: Iterable[str], tracked: Sequence[str], roots: Sequence[Path], settings: Sequence[str]
) -> list[str]:
    """Pick out the changed files that a result may depend on.

    `roots` are the pipeline, the policy and the requirements, and `settings` are the overrides.
    """
    words = _words(" ".join([*settings, *map(_text, roots)]))
    unread = [name for name in tracked if name.endswith(_CODE) and not name.startswith(".github/")]
    while named := [name for name in unread if _is_named(name, words)]:
        words |= _words(" ".join(_text(Path(name)) for name in named))
        unread = sorted(set(unread) - set(named))
    own = {root.resolve() for root in roots}
    return [
        name
        for name in changed
        if Path(name).resolve() in own
        or (_SAMPLES.search(name) and not name.startswith(_NO_SAMPLES))
        or (_is_named(name, words) and not name.endswith(_PROSE))
    ]


def _is_named(name: str, words: set[str]) -> bool:
    *folders, file = PurePosixPath(name).parts
    parts = [*folders, file.partition(".")[0] or file]
    return any(_words(part) <= words for part in parts)


def _words(text: str) -> set[str]:
    """Split text into words. Numbers are dropped, since they differ among a data set's shards."""
    return set(re.findall(r"[^\W\d]+", text))


def _text(path: Path) -> str:
    """Read a file without its comment lines, which may name anything."""
    content = path.read_bytes().replace(b"\0", b"") if path.is_file() else b""
    return re.sub(r"(?m)^\s*#.*", "", content.decode(errors="replace"))
