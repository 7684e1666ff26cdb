"""Progress bars, shown only if standard error is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def show_progress(title: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances the bar by an increment. `total` is None if unknown."""
    if not sys.stderr.isatty():
        yield lambda increment: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(title), total=total)
        yield lambda increment: bar.advance(task, increment)
