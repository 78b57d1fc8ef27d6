"""The figures and the tables, from whichever runs have finished."""

from typing import NamedTuple

import numpy as np

from benchmarks.from_scratch.runs import OURS, PEERS
from benchmarks.plots import draw_curve, grouped, interquartile_mean, panels, save, spread, table

METHODS = ["NAF", *PEERS, *(method for method in OURS if method != "NAF")]
HEADLINE_TASKS = ("BeamSteering", "Pendulum", "LunarLanderContinuous")


class Curves(NamedTuple):
    """One method's scores on a task, a row for each seed, and the steps and the seconds behind each column."""

    scores: np.ndarray
    steps: np.ndarray
    seconds: np.ndarray

    def cost(self, threshold, clock):
        """What each seed spent until it first reached the threshold, or infinity."""
        return np.where(self.scores >= threshold, getattr(self, clock), np.inf).min(1)

    def at(self, clock, time):
        """Each seed's score then, or NaN if the run had ended."""
        return [np.interp(time, getattr(self, clock), seed, right=np.nan) for seed in self.scores]


def curves_of(task, runs, milliseconds):
    """With the zoo's warm-up and with ours, where they differ."""
    variants = []
    for seeds in grouped(runs, "short warm-up").values():
        steps = task.marks[: len(seeds[0]["scores"])]
        warm_up = np.minimum(steps, seeds[0]["learning_starts"])
        seconds = np.dot(milliseconds, [warm_up, steps - warm_up]) / 1000
        variants.append(Curves(np.array([run["scores"] for run in seeds]), steps, seconds))
    return variants


def soonest(task, variants, clock):
    """The first at the threshold by that clock, or else the one that ends higher."""
    threshold = np.inf if task.threshold is None else task.threshold
    return min(variants, key=lambda v: (np.median(v.cost(threshold, clock)), -v.scores[:, -1].mean()))


def highest_cell(variants, clock, time, digits=0):
    scores = max((curves.at(clock, time) for curves in variants), key=np.mean)
    return "" if np.isnan(scores).any() else spread(scores, digits)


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
    for axis in axes.flat[len(results) :]:
        axis.remove()
    save(figure, path)


def cost_cell(curves, threshold, clock):
    cost = curves.cost(threshold, clock)
    median = np.median(cost)
    text = f"{median:,.0f}" if np.isfinite(median) else f">{getattr(curves, clock)[-1]:,.0f}"
    return f"{text} ({np.isfinite(cost).sum()}/{len(cost)})" if clock == "steps" else text


def print_table(title, cells):
    rows = [[method, *(column.get(method, "") for column in cells.values())] for method in METHODS]
    print(table([title, *cells], [row for row in rows if any(row[1:])]))


def report(tasks, runs, times, folder):
    by_task = grouped(runs, "task")
    results = {}
    for name in (name for name in tasks if name in by_task):
        methods = grouped(sorted(by_task[name], key=lambda run: METHODS.index(run["method"])), "method")
        results[name] = {m: curves_of(tasks[name], seeds, times[name][m]) for m, seeds in methods.items()}
    if not results:
        return
    by_clock = {
        clock: {n: {m: soonest(tasks[n], v, clock) for m, v in methods.items()} for n, methods in results.items()}
        for clock in ("steps", "seconds")
    }
    for clock, chosen in by_clock.items():
        draw(chosen, clock, min(3, len(results)), folder / f"from_scratch_{clock}.png")
    headline = {
        name: {m: curves for m, curves in by_clock["steps"][name].items() if m in ("NAF", *PEERS)}
        for name in HEADLINE_TASKS
        if "NAF" in results.get(name, ())
    }
    if headline:
        draw(headline, "steps", len(headline), folder / "headline.png")

    short = [name for name in results if tasks[name].threshold is not None]
    for clock, chosen in by_clock.items():
        cells = {n: {m: cost_cell(c, tasks[n].threshold, clock) for m, c in chosen[n].items()} for n in short}
        print_table(clock.capitalize(), cells)
    ends = {
        n: {m: highest_cell(v, "steps", tasks[n].budget, int(n == "Reacher")) for m, v in results[n].items()}
        for n in short
    }
    print_table("At the end", ends)
    for name in (name for name in results if name not in short and "NAF" in results[name]):
        # The longest time that NAF and every peer have run for.
        seconds = min(max(c.seconds[-1] for c in v) for m, v in results[name].items() if m in ("NAF", *PEERS))
        moments = ("steps", 0.6 * tasks[name].budget), ("steps", tasks[name].budget), ("seconds", seconds)
        rows = [
            [
                method,
                " and ".join(str(len(c.scores)) for c in variants),
                *(highest_cell(variants, *moment) for moment in moments),
            ]
            for method, variants in results[name].items()
        ]
        print(table([name, "Seeds", *(f"{time:,.0f} {clock}" for clock, time in moments)], rows))
