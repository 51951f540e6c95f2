"""A labelled cloud, seen from above."""

import numpy as np

from nervure._cli._plot import can_draw, png_of

_MOST_PIXELS, _MOST_NAMED = 1200, 24
_LAS_CLASSES = {
    1: ("unclassified", "#9e9e9e"),
    2: ("ground", "#d2b48c"),
    3: ("low vegetation", "#c5e17a"),
    4: ("medium vegetation", "#66bb4a"),
    5: ("high vegetation", "#1b6b2a"),
    6: ("building", "#d1452f"),
    7: ("noise", "#000000"),
    9: ("water", "#2f7fd1"),
    17: ("bridge deck", "#f0c419"),
}


def _highest(points: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, tuple[float, float, float, float]]:
    """An image of the value of each pixel's highest point, -1 where it has none, and its bounds."""
    low, sides = points[:, :2].min(axis=0), np.ptp(points[:, :2], axis=0)
    pixel = max(np.sqrt(3 * sides.prod() / len(points)), sides.max() / _MOST_PIXELS) or 1.0
    order = np.argsort(-points[:, 2])
    x, y = ((points[order, :2] - low) / pixel).astype(np.int64).T
    image = np.full((y.max() + 1, x.max() + 1), -1)
    pixels, first = np.unique(y * image.shape[1] + x, return_index=True)
    image.flat[pixels] = values[order[first]]
    return image, (low[0], low[0] + pixel * image.shape[1], low[1], low[1] + pixel * image.shape[0])


def top_view(points: np.ndarray, codes: np.ndarray, classes: np.ndarray, *, las: bool) -> bytes | None:
    """A PNG, or None without matplotlib. With `las`, the codes have the names that LAS gives them."""
    if not can_draw("the top view"):
        return None
    from matplotlib import colormaps
    from matplotlib.colors import to_rgb
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    known, others = _LAS_CLASSES if las else {}, colormaps["tab20"]
    styles = [known.get(code, ("", others(i % 20))) for i, code in enumerate(classes.tolist())]
    colours = np.array([*(to_rgb(colour) for _, colour in styles), to_rgb("white")])
    places = np.searchsorted(classes, codes)
    image, bounds = _highest(points.astype(np.float64), places)
    counts = np.bincount(places, minlength=len(classes))
    shown = sorted(i for i in np.argsort(-counts)[:_MOST_NAMED] if counts[i])

    figure = Figure((10, 7.5), 130, layout="constrained")
    axes = figure.subplots()
    axes.imshow(colours[image], origin="lower", extent=bounds, interpolation="nearest")
    axes.ticklabel_format(useOffset=False, style="plain")
    axes.set(xlabel="x", ylabel="y")
    names = (f"{classes[i]} {styles[i][0]}".strip() + f": {counts[i]:,}" for i in shown)
    patches = [Patch(color=colours[i], label=name) for i, name in zip(shown, names, strict=True)]
    figure.legend(handles=patches, loc="outside right upper", title="class: points")
    return png_of(figure)
