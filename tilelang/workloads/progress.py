"""A bar on a terminal, for work that takes more than a moment."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress


@contextmanager
def progress_bar(title: str, instead: Callable[[int, int], Any] | None = None) -> Iterator[Callable[[int, int], Any]]:
    """Gives a function of the steps that are done and of all steps."""
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=console, transient=True, disable=bool(instead) or not console.is_terminal) as bar:
        task = bar.add_task(title, total=None)
        yield instead or (lambda done, total: bar.update(task, completed=done, total=total))
