"""The benchmark's figures."""

import numpy as np

from benchmarks import plan
from benchmarks.report.cells import best
from benchmarks.report.drawing import draw_curve, panels, with_legend
from benchmarks.report.tables import LEARNING_PEERS, OLD, TASKS, TUNERS, family, title

NAMES = (*plan.OURS, *LEARNING_PEERS, *TUNERS)
FROM_LOGS = (*plan.OURS, *plan.CLONES, *plan.SMALL, *plan.OFFLINE)


def grid(n_panels):
    n_columns = min(n_panels, 3 if n_panels != 4 else 2)
    figure, axes = panels(-(-n_panels // n_columns), n_columns, width=3.8)
    for axis in axes.flat[n_panels:]:
        axis.remove()
    return figure, axes.flat


def draw(axis, cell, label, index):
    curves = cell.curves()
    draw_curve(axis, cell.steps[: curves.shape[1]], curves, label, index)


def _curves(cells):
    """By name: ours with default settings, and each peer's best variant."""
    variants = {
        name: {k: cell for k, cell in family(cells, [name]).items() if k == name or name not in plan.OURS}
        for name in NAMES
    }
    return {name: group[best(group)] for name, group in variants.items() if group}


def learning_curves(cells):
    shown = {name: curves for name, own in cells.items() if (curves := _curves(own))}
    figure, axes = grid(len(shown))
    for axis, (name, curves) in zip(axes, shown.items(), strict=False):
        own, lows = cells[name], []
        for method, cell in curves.items():
            draw(axis, cell, method, NAMES.index(method))
            lows.append(cell.curves().mean(0).min())
        if OLD in own:
            axis.axhline(np.mean(own[OLD].final), color="black", linestyle=":", label="Old controller")
        if TASKS[name].kind != "locomotion":
            axis.set_xscale("symlog", linthresh=10 ** int(np.log10(TASKS[name].budget) - 1))
        axis.set(title=title(TASKS[name]), xlabel="Steps", ylabel="Score", xlim=(0, None))
        # One diverged method must not flatten the others.
        floor, top = np.median(lows), max(np.max(line.get_ydata()) for line in axis.lines)
        axis.set_ylim(floor - 0.05 * (top - floor) - 1e-9, top + 0.05 * (top - floor) + 1e-9)
    return with_legend(figure)


def from_logs(cells):
    logs = [(name, log) for name in cells for log in TASKS[name].logs]
    figure, axes = grid(len(logs))
    for axis, (name, log) in zip(axes, logs, strict=False):
        for index, method in enumerate(FROM_LOGS):
            if cell := cells[name].get((method, log)):
                draw(axis, cell, method, index)
        axis.set_xscale("symlog", linthresh=250, linscale=0.5)
        axis.set(title=f"{name}: {log}", xlabel="Steps after the log", ylabel="Score", xlim=(-30, None))
    return with_legend(figure)
