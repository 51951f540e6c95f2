"""Figures as PNG files: the learning curve, and what any other needs."""

import io
from importlib.util import find_spec
from typing import Any

from nervure._cli._output import say
from nervure._training import History


def can_draw(what: str) -> bool:
    """Whether matplotlib is installed. If not, the user is told."""
    if find_spec("matplotlib") is None:
        say(f"Skipped {what}, which needs matplotlib: pip install 'nervure[demo]'")
        return False
    return True


def png_of(figure: Any) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format="png")
    return stream.getvalue()


def learning_curve(history: History, title: str, metric: str) -> bytes | None:
    """A PNG of the loss and of `metric` by epoch, or None without matplotlib."""
    if not can_draw("the learning-curve plot"):
        return None
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure((9, 3.6), 110)
    figure.subplots_adjust(left=0.08, right=0.98, bottom=0.14, top=0.84, wspace=0.22)
    figure.suptitle(title)
    epochs, marker = range(1, history.epochs + 1), "." if history.epochs <= 30 else ""
    for axes, name in zip(figure.subplots(1, 2), ("loss", metric), strict=True):
        axes.plot(epochs, history[name], marker=marker, label="training")
        axes.plot(epochs, history[f"val_{name}"], marker=marker, label="validation")
        if history.best_epoch is not None:
            axes.axvline(history.best_epoch + 1, color="grey", linestyle=":", label="epoch kept")
        axes.set(xlabel="epoch", title=name)
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    axes.legend(loc="lower right")
    return png_of(figure)
