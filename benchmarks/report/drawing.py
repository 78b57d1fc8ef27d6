"""Panels of learning curves with bootstrap intervals."""

import numpy as np
from matplotlib.figure import Figure

COLOURS = (
    "#d55e00",
    "#0072b2",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#8c6d31",
    "#555555",
    "#e6c200",
    "#000000",
    "#7b3fbf",
    "#b2182b",
    "#999933",
)


def draw_curve(axis, steps, curves, label, index):
    """The mean of ``curves``, one for each seed, and its 95% percentile bootstrap interval."""
    curves = np.array(curves, float)
    resampled = np.mean(np.random.default_rng(0).choice(curves, (2000, len(curves))), 1)
    style = {"color": COLOURS[index], "zorder": 20 - index}
    axis.plot(steps, curves.mean(0), ".-", label=label, linewidth=2.2 if index == 0 else 1.3, **style)
    axis.fill_between(steps, *np.percentile(resampled, [2.5, 97.5], axis=0), alpha=0.15, linewidth=0, **style)


def panels(n_rows, n_columns, width=4.2, **options):
    figure = Figure((width * n_columns, 2.5 * n_rows + 0.6), layout="constrained")
    axes = figure.subplots(n_rows, n_columns, squeeze=False, **options)
    for axis in axes.flat:
        axis.grid(alpha=0.25)
        axis.locator_params("x", nbins=5)
        axis.spines[["top", "right"]].set_visible(False)
    return figure, axes


def with_legend(figure):
    """One for all panels."""
    entries = {
        label: line for axis in figure.axes for line, label in zip(*axis.get_legend_handles_labels(), strict=True)
    }
    if entries:
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=5, frameon=False)
    return figure
