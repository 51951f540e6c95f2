"""Run the quick starts and draw their results in docs/pictures: python -m scripts.pictures [NAME ...]"""

import contextlib
import io
import runpy
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from PIL import Image
from scipy.special import softmax

from scripts.examples import QUICK_STARTS, ROOT, write_program

COLOURS = np.array(["#009e73", "#0072b2", "#e69f00"])  # distinct to colour-blind readers too
WRONG = "#d55e00"


def graphs(figure: Figure, run: SimpleNamespace) -> None:
    edges = run.xy[np.stack(run.g.edges(), axis=1)]
    panels = {"Each node's largest feature": run.x.argmax(1), "The network's class": run.found}
    for axes, (title, classes) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        axes.add_collection(LineCollection(edges, colors="0.85", linewidths=0.3, zorder=0))
        axes.scatter(*run.xy.T, c=COLOURS[classes], s=11, linewidths=0)
        axes.set(title=f"{title}: {(classes == run.label)[~run.known].mean():.0%} right", aspect=1)
        axes.set_axis_off()


def points(figure: Figure, run: SimpleNamespace) -> None:
    figure.set_figheight(3)
    x, y, z = run.xyz.T
    across, depth = 0.94 * x + 0.34 * y, 0.94 * y - 0.34 * x
    order = np.argsort(z * 0.6 - depth * 0.8)  # the furthest first
    view = across[order], (0.6 * depth + 0.8 * z)[order]
    before, after = figure.subplots(1, 2)
    before.scatter(*view, c=z[order], cmap="gray_r", vmin=-2, s=3, linewidths=0)
    after.scatter(*view, c=COLOURS[run.found[order]], s=3, linewidths=0)
    for colour, name in zip(COLOURS, ("ground", "ball", "box"), strict=True):
        after.scatter([], [], c=colour, label=name)
    figure.legend(loc="outside lower right", ncols=3, frameon=False)
    before.set(title=f"A new scene of {len(x):,} points", aspect=1)
    after.set(title=f"The network's class: {run.accuracy:.1%} right", aspect=1)
    before.set_axis_off()
    after.set_axis_off()


def sequences(figure: Figure, run: SimpleNamespace) -> None:
    figure.set_figheight(3)
    figure.suptitle(f"{run.accuracy:.0%} of the held-out strips are read with no mistake. The first three:")
    grid = figure.subplots(2, 3, sharex=True, sharey="row", height_ratios=(1, 2.4))
    for n, (strip, chances) in enumerate(grid.T):
        read, written = ("".join(map(str, digits)) for digits in (run.found[n], run.label[n]))
        strip.imshow(run.x[:, n].T, cmap="gray_r")
        strip.set_title(f"{written} is read as {read}", color="black" if read == written else WRONG)
        strip.set_axis_off()
        chances.imshow(softmax(run.logits[:, n], 1).T, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        chances.set_yticks(range(11), [*"0123456789", "blank"], fontsize=8)
        chances.set_xlabel("Column")
    grid[1, 0].set_ylabel("Probability of")


def dense(figure: Figure, run: SimpleNamespace) -> None:
    figure.set_figheight(3.2)
    left, right = figure.subfigures(1, 2)
    curves = left.subplots()
    for key, name, colour in (("accuracy", "training", COLOURS[2]), ("val_accuracy", "held out", COLOURS[1])):
        curves.plot(np.arange(run.history.epochs) + 1, run.history[key], label=name, color=colour)
    curves.set(xlabel="Epoch", title=f"Accuracy ends at {run.accuracy:.0%} on held-out digits")
    curves.xaxis.set_major_locator(MaxNLocator(integer=True))
    curves.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    curves.spines[["top", "right"]].set_visible(False)
    curves.legend(frameon=False, loc="lower right")
    first = len(run.y) - len(run.found)
    for n, axes in enumerate(right.subplots(4, 7).flat):
        found, label = run.found[n], run.y[first + n]
        axes.imshow(run.x[first + n, 0], cmap="gray_r")
        text, colour = (f"{found}", "black") if found == label else (f"{found}, not {label}", WRONG)
        axes.set_title(text, color=colour, fontsize=9, pad=2)
        axes.set_axis_off()


DRAWERS = {drawer.__name__: drawer for drawer in (graphs, points, sequences, dense)}


def draw(page: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        run = SimpleNamespace(**runpy.run_path(str(write_program(page, Path(folder)))))
    figure, drawn = Figure((9, 4), layout="constrained"), io.BytesIO()
    DRAWERS[page.stem](figure, run)
    figure.savefig(drawn, dpi=100, bbox_inches="tight")
    small = Image.open(drawn).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE)
    small.save(ROOT / "docs" / "pictures" / f"{page.stem}.png", optimize=True)


if __name__ == "__main__":
    for page in QUICK_STARTS:
        if page.stem in (sys.argv[1:] or DRAWERS):
            draw(page)
