"""A progress bar on a terminal, and a plain line now and then in a log."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta

from rich import progress as bars
from rich.console import Console

from trackeval.cli.render import line, render_settings
from trackeval.cli.terminal import Terminal
from trackeval.predict.documents import ResolvedSetting
from trackeval.utils.files import short_path
from trackeval.utils.progress import Progress
from trackeval.utils.streams import safe_stream

_LINE_SECONDS = 10


class ConsoleProgress(Progress):
    """Shows a command's progress on stderr."""

    owns_stdout = True

    def __init__(self, console: Console) -> None:
        self._console = console
        self._shown: Sequence[ResolvedSetting] = ()
        self._bar: bars.Progress | None = None

    def __reduce__(self) -> tuple[Callable[[], Progress], tuple[()]]:
        return _on_stderr, ()

    def decided(self, settings: Sequence[ResolvedSetting]) -> None:
        """Show the settings, except those that the previous checkpoint had too."""
        render_settings(self._console, [each for each in settings if each not in self._shown])
        self._shown = settings

    def heading(self, text: str, kind: str = "checkpoint") -> None:
        line(self._console, kind, (short_path(text), "bold"))

    @contextmanager
    def phase(
        self, name: str, total: int | None = None, unit: str = "", done: int = 0
    ) -> Iterator[None]:
        self._name, self._total, self._unit = name, total, unit
        self._done = self._before = done
        self._started = time.monotonic()
        # Work of unknown size is mostly over before a line about it is worth reading.
        self._printed = None if total else self._started
        if not self._console.is_interactive:
            yield
        elif not unit:
            with self._console.status(name):
                yield
        else:
            text = bars.TextColumn("{task.fields[status]}", markup=False)
            columns = (bars.TextColumn(name, markup=False), bars.BarColumn(None), text)
            with bars.Progress(*columns, console=self._console, refresh_per_second=4) as bar:
                self._bar, self._task = bar, bar.add_task(name, total=total, status="")
                try:
                    yield
                finally:
                    self._bar = None

    def advance(self, count: int, running: Mapping[str, float] | None = None) -> None:
        self._done += count
        now = time.monotonic()
        due = self._printed is None or now - self._printed >= _LINE_SECONDS
        if self._bar:
            self._bar.update(self._task, completed=self._done, status=self._status(running))
        elif due or self._done == self._total:
            self._printed = now
            self._console.print(f"{self._name} {self._status(running)}", soft_wrap=True)

    def _status(self, running: Mapping[str, float] | None) -> str:
        rate = (self._done - self._before) / max(time.monotonic() - self._started, 1e-6)
        scale, unit = (1e6, " MB") if self._unit == "bytes" else (1, "")
        total = f"/{self._total / scale:,.0f}" if self._total else ""
        parts = [f"{self._done / scale:,.0f}{total}{unit}"]
        parts += [f"{name} {value:.4f}" for name, value in (running or {}).items()]
        parts.append(f"{rate / scale:,.0f}{unit}/s")
        if self._total and rate:
            left = timedelta(seconds=round((self._total - self._done) / rate))
            parts.append(f"{str(left).removeprefix('0:')} left")
        return "  ".join(parts)


def _on_stderr() -> Progress:
    """Recreate the display in a newly started process."""
    sys.stderr = safe_stream(sys.stderr)
    terminal = Terminal(as_json=True)
    terminal.show_warnings()
    return ConsoleProgress(terminal.err)
