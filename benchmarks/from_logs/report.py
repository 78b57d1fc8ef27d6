"""The figure and the tables, from whichever runs have finished."""

import numpy as np

from benchmarks.plots import draw_curve, grouped, panels, save, spread, table


def draw(logs, methods, path):
    figure, axes = panels((len(logs) + 1) // 2, min(2, len(logs)))
    for axis, (log, runs) in zip(axes.flat, logs.items(), strict=False):
        for method, seeds in grouped(runs, "method").items():
            steps = [0, *seeds[0]["online"]][: len(seeds[0]["returns"])]
            draw_curve(axis, steps, [run["returns"] for run in seeds], method, methods.index(method))
        axis.axhline(np.mean([run["logged"] for run in runs]), color="black", linestyle=":", label="the log")
        axis.set_xscale("symlog", linthresh=250, linscale=0.5)
        axis.set(title=log, xlabel="Steps after the offline phase", ylabel="Return", xlim=(-30, None))
        axis.set_xticks([0, 1000, 10_000], ["0", "1,000", "10,000"])
    save(figure, path)


def worst_dip(returns, random_return):
    """The most that a curve falls below its best so far, as a share of that one's gain over a random policy."""
    gains = np.maximum(np.subtract(returns, random_return), 0)
    pairs = zip(gains, np.maximum.accumulate(gains), strict=True)
    return max((1 - gain / best for gain, best in pairs if best > 0), default=1)


def online_cells(seeds, random_return):
    curves = [run["returns"] for run in seeds]
    if len(curves[0]) == 1:
        return [""] * 3
    of_mean, of_seed = worst_dip(np.mean(curves, 0), random_return), max(worst_dip(c, random_return) for c in curves)
    explored = [run["return while learning"] for run in seeds if run.get("return while learning") is not None]
    final = spread([curve[-1] for curve in curves])
    return [final, f"{of_mean:.0%}; {of_seed:.0%}", spread([np.mean(explored)]) if explored else ""]


def report(results, methods, path):
    runs = sorted((run for run in results.values() if "method" in run), key=lambda run: methods.index(run["method"]))
    logs = grouped(runs, "log")
    draw(logs, methods, path)
    for log, group in logs.items():
        (random_return,) = results[f"{log}, random policy"]["returns"]
        rows = [
            [method, len(seeds), spread([run["returns"][0] for run in seeds]), *online_cells(seeds, random_return)]
            for method, seeds in grouped(group, "method").items()
        ]
        title = f"{log} ({spread([np.mean([run['logged'] for run in group])])})"
        print(table([title, "Seeds", "Offline", "At the end", "Worst dip", "While learning"], rows))


def report_times(times):
    print(table(["Method", "Milliseconds a step"], [[name, run["milliseconds"]] for name, run in times.items()]))
