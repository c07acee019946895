"""`trackeval clean`."""

from collections import Counter
from typing import Annotated, Any

import typer
from rich.console import Console

from trackeval.cli.options import JsonFlag
from trackeval.cli.render import line
from trackeval.cli.terminal import session
from trackeval.errors import listing
from trackeval.utils.cache import cache_root, samples_folder


def clean(
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Only what is this old, such as 30d.")
    ] = None,
    yes: Annotated[
        bool, typer.Option("--yes", help="Remove them, and not only list them.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Free downloads, cached samples, and runs under .trackeval/ that their trackers have whole."""
    with session(as_json) as terminal:
        from trackeval.commands import clean as cleaning

        done = cleaning.clean(older_than, remove=yes)
        terminal.result(done, lambda console: _render(console, done))


def _render(console: Console, done: dict[str, Any]) -> None:
    counts = f"{len(done['runs'])} run(s) and {len(done['downloads'])} download(s)"
    if done["cache_entries"]:
        counts += f", with {done['cache_entries']:,} cached sample(s)"
    line(
        console,
        "removed" if done["removed"] else "would remove",
        f"{counts}, {done['bytes'] / 1e6:,.1f} MB",
    )
    if done["runs"]:
        line(console, "runs", f"{listing(done['runs'], 8)}, which their trackers have")
    if done["downloads"]:
        line(console, "downloads", f"in {cache_root()}, which all your projects share")
    if done["cache_entries"]:
        line(console, "samples", f"in {samples_folder()}, which all your projects share")
    if done["leftovers"]:
        line(console, "leftovers", f"{len(done['leftovers'])} folder(s) of killed commands")
    for why, count in Counter(each["why"] for each in done["kept"]).items():
        line(console, "kept", f"{count} run(s): {why}")
    kinds = ("runs", "downloads", "cache_entries", "leftovers")
    if not done["removed"] and any(done[kind] for kind in kinds):
        console.print("Add --yes to remove them.")
