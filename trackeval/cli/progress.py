"""A progress bar on a terminal, and a plain line now and then in a log."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta

from rich import progress as bars
from rich.console import Console

from trackeval.cli.render import render_choices
from trackeval.support.choices import Choice
from trackeval.support.progress import Progress

_LINE_SECONDS = 10


class ConsoleProgress(Progress):
    def __init__(self, console: Console) -> None:
        self._console = console
        self._bar: bars.Progress | None = None

    def decided(self, choices: Sequence[Choice]) -> None:
        render_choices(self._console, choices)

    @contextmanager
    def phase(self, name: str, total: int | None = None, unit: str = "") -> Iterator[None]:
        self._name, self._total, self._unit, self._done = name, total, unit, 0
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
        rate = self._done / max(time.monotonic() - self._started, 1e-6)
        scale, unit = (1e6, " MB") if self._unit == "bytes" else (1, "")
        total = f"/{self._total / scale:,.0f}" if self._total else ""
        parts = [f"{self._done / scale:,.0f}{total}{unit}"]
        parts += [f"{name} {value:.4f}" for name, value in (running or {}).items()]
        parts.append(f"{rate / scale:,.0f}{unit}/s")
        if self._total and rate:
            left = timedelta(seconds=round((self._total - self._done) / rate))
            parts.append(f"{str(left).removeprefix('0:')} left")
        return "  ".join(parts)
