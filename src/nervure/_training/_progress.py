"""The progress bar, on standard error."""

import sys
import time
from collections.abc import Mapping
from typing import Any, Self

_INTERVAL = 0.1


class Bar:
    """Drawn by the training thread, a few times a second, so that no other thread competes with it."""

    def __init__(self, wanted: bool, epochs: int | None, batches: int | None) -> None:
        self._epochs, self._batches, self._due = epochs, batches, 0.0
        self._latest: tuple[int, int, Mapping[str, float]] = (0, 0, {})
        self._display: Any = None
        if wanted and sys.stderr is not None and sys.stderr.isatty():
            from rich import console, progress

            self._display = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(20),
                progress.TimeElapsedColumn(),
                progress.TextColumn("{task.fields[figures]}", markup=False),
                console=console.Console(stderr=True),
                auto_refresh=False,
                redirect_stdout=False,  # it would move the user's output to standard error
            )
            self._task = self._display.add_task("", total=epochs, figures="")

    def __enter__(self) -> Self:
        if self._display is not None:
            self._display.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._display is not None:
            self._draw()
            self._display.stop()

    def show(self, epochs: int, batches: int, figures: Mapping[str, float]) -> None:
        """Note that `epochs` are complete, and `batches` of the next."""
        if self._display is not None:
            self._latest = epochs, batches, {**self._latest[2], **figures}
            if time.monotonic() >= self._due:
                self._draw()
                self._due = time.monotonic() + _INTERVAL

    def _draw(self) -> None:
        epochs, batches, figures = self._latest
        text = "  ".join(f"{name} {value:.4f}" for name, value in figures.items() if name != "lr")
        self._display.update(
            self._task,
            description=f"epoch {epochs + bool(batches)}" + (f"/{self._epochs}" if self._epochs else ""),
            completed=epochs + (batches / self._batches if self._batches else 0),
            figures="".join(filter(str.isprintable, text)),
            refresh=True,
        )
