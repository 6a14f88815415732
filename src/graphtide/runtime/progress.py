"""Progress output on stderr: log messages, and progress bars if stderr is a terminal or a notebook."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from rich import progress
lazy from rich.console import Console

ProgressCallback = Callable[[int], None]


class Progress:
    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled

    @property
    def _console(self) -> Console:
        return Console(stderr=True, quiet=not self._enabled, markup=False, highlight=False, emoji=False)

    def log_message(self, message: str) -> None:
        self._console.print(message, soft_wrap=True)

    @contextmanager
    def show_bar(self, label: str, total: int) -> Iterator[ProgressCallback]:
        """Show a progress bar, and yield a callback that advances it by a number of completed units."""
        console = self._console if self._enabled else None
        if console is None or not (console.is_terminal or console.is_jupyter):
            yield lambda _: None
            return
        with progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("left"),
            console=console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
        ) as display:
            task = display.add_task(label, total=total)
            yield lambda count: display.advance(task, count)
