"""Learning curves with bootstrap intervals, and Markdown tables."""

import numpy as np
from matplotlib.figure import Figure

COLOURS = ("#d55e00", "#0072b2", "#009e73", "#cc79a7", "#56b4e9", "#8c6d31", "#555555", "#e6c200")


def grouped(runs, key):
    groups = {}
    for run in runs:
        groups.setdefault(run[key], []).append(run)
    return groups


def interquartile_mean(values, axis):
    """The mean of the middle half. A value that straddles a quartile counts in part."""
    edges = np.linspace(0, 1, np.shape(values)[axis] + 1).clip(0.25, 0.75)
    return np.average(np.sort(values, axis), axis, np.diff(edges))


def draw_curve(axis, steps, curves, label, index, average=np.mean):
    """The average of ``curves``, one for each seed, and its 95% percentile bootstrap interval."""
    curves = np.array(curves, float)
    resampled = average(np.random.default_rng(0).choice(curves, (2000, len(curves))), 1)
    style = {"color": COLOURS[index], "zorder": 9 - index}
    axis.plot(steps, average(curves, 0), ".-", label=label, linewidth=2.2 if index == 0 else 1.3, **style)
    axis.fill_between(steps, *np.percentile(resampled, [2.5, 97.5], axis=0), alpha=0.15, linewidth=0, **style)


def panels(n_rows, n_columns, width=4.2, **options):
    figure = Figure((width * n_columns, 2.5 * n_rows + 0.6), layout="constrained")
    axes = figure.subplots(n_rows, n_columns, squeeze=False, **options)
    for axis in axes.flat:
        axis.grid(alpha=0.25)
        axis.locator_params("x", nbins=5)
        axis.spines[["top", "right"]].set_visible(False)
    return figure, axes


def save(figure, path):
    """With one legend for all panels."""
    entries = {
        label: line for axis in figure.axes for line, label in zip(*axis.get_legend_handles_labels(), strict=True)
    }
    if entries:
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=90)


def spread(values, digits=0):
    """The mean, with the worst and the best."""
    # Adding 0 turns a rounded -0 into 0.
    mean, low, high = (f"{round(x, digits) + 0:.{digits}f}" for x in (np.mean(values), np.min(values), np.max(values)))
    return (mean if low == high else f"{mean} ({low} to {high})").replace("-", "\N{MINUS SIGN}")


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines) + "\n"
