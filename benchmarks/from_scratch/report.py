"""The figures and the tables, from whichever runs have finished."""

from typing import NamedTuple

import numpy as np

from benchmarks.from_scratch.runs import OURS, PEERS
from benchmarks.plots import draw_curve, grouped, interquartile_mean, panels, save, spread, table

METHODS = ["NAF", *PEERS, *(method for method in OURS if method != "NAF")]
HEADLINE_TASKS = ("BeamSteering", "LunarLanderContinuous", "HalfCheetah")


class Curves(NamedTuple):
    """One method's scores on a task, a row for each seed, and the steps and the seconds behind each column."""

    scores: np.ndarray
    steps: np.ndarray
    seconds: np.ndarray

    def cost(self, threshold, clock):
        """What each seed spent until it first reached the threshold, or infinity."""
        return np.where(self.scores >= threshold, getattr(self, clock), np.inf).min(1)

    def at(self, clock, time):
        return [np.interp(time, getattr(self, clock), seed) for seed in self.scores]


def curves_of(task, runs, milliseconds):
    """With the zoo's warm-up or with ours, whichever is sooner at the threshold, or else ends higher."""
    variants = []
    for seeds in grouped(runs, "short warm-up").values():
        warm_up = np.minimum(task.marks, seeds[0]["learning_starts"])
        seconds = np.dot(milliseconds, [warm_up, task.marks - warm_up]) / 1000
        variants.append(Curves(np.array([run["scores"] for run in seeds]), task.marks, seconds))
    threshold = np.inf if task.threshold is None else task.threshold
    return min(variants, key=lambda v: (np.median(v.cost(threshold, "steps")), -v.scores[:, -1].mean()))


def draw(results, clock, n_columns, path):
    figure, axes = panels(-(-len(results) // n_columns), n_columns, width=3.6)
    for axis, (name, methods) in zip(axes.flat, results.items(), strict=False):
        for method, curves in methods.items():
            draw_curve(axis, getattr(curves, clock), curves.scores, method, METHODS.index(method), interquartile_mean)
        label = "Orbits corrected, %" if name == "BeamSteering" else "Return"
        axis.set(title=name, xlabel=clock.capitalize(), ylabel=label)
        if clock == "seconds":
            axis.set_xscale("log")
        # One diverged method must not flatten the others.
        floor = np.percentile([curves.scores[:, 1:].min() for curves in methods.values()], 40)
        axis.set_ylim(bottom=floor - 0.05 * (axis.get_ylim()[1] - floor))
    save(figure, path)


def cost_cell(curves, threshold, clock):
    cost = curves.cost(threshold, clock)
    median = np.median(cost)
    text = f"{median:,.0f}" if np.isfinite(median) else f">{getattr(curves, clock)[-1]:,.0f}"
    return f"{text} ({np.isfinite(cost).sum()}/{len(cost)})" if clock == "steps" else text


def print_table(title, results, cell):
    rows = [[m, *(cell(name, task[m]) if m in task else "" for name, task in results.items())] for m in METHODS]
    print(table([title, *results], [row for row in rows if any(row[1:])]))


def report(tasks, runs, times, folder):
    by_task = grouped(runs, "task")
    results = {}
    for name in (name for name in tasks if name in by_task):
        methods = grouped(sorted(by_task[name], key=lambda run: METHODS.index(run["method"])), "method")
        results[name] = {m: curves_of(tasks[name], seeds, times[name][m]) for m, seeds in methods.items()}
    if not results:
        return
    for clock in ("steps", "seconds"):
        draw(results, clock, min(3, len(results)), folder / f"from_scratch_{clock}.png")
    shown = ("NAF", *PEERS)
    headline = {n: {m: c for m, c in results[n].items() if m in shown} for n in HEADLINE_TASKS if n in results}
    if headline and all(headline.values()):
        draw(headline, "steps", len(headline), folder / "headline.png")

    short = {name: methods for name, methods in results.items() if tasks[name].threshold is not None}
    print_table("Steps", short, lambda name, curves: cost_cell(curves, tasks[name].threshold, "steps"))
    print_table("Seconds", short, lambda name, curves: cost_cell(curves, tasks[name].threshold, "seconds"))
    print_table("At the end", short, lambda name, curves: spread(curves.scores[:, -1], int(name == "Reacher")))
    for name in (name for name in results if name not in short and "NAF" in results[name]):
        seconds = results[name]["NAF"].seconds[-1]
        moments = ("steps", 0.6 * tasks[name].budget), ("steps", tasks[name].budget), ("seconds", seconds)
        rows = [[m, len(c.scores), *(spread(c.at(*moment)) for moment in moments)] for m, c in results[name].items()]
        print(table([name, "Seeds", *(f"{time:,.0f} {clock}" for clock, time in moments)], rows))
