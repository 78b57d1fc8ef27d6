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
        axis.set_xscale("symlog", linthresh=250, linscale=0.3)
        axis.set(title=log, xlabel="Steps after the offline phase", ylabel="Return", xlim=(-30, None))
    save(figure, path)


def worst_loss(seeds, random_return):
    """The most that the mean return falls below its best so far, as a share of that one's gain over a random policy."""
    gains = np.mean([run["returns"] for run in seeds], axis=0) - random_return
    pairs = zip(gains, np.maximum.accumulate(gains), strict=True)
    return f"{max((1 - gain / best for gain, best in pairs if best > 0), default=0):.0%}"


def report(results, methods, path):
    runs = sorted((run for run in results.values() if "method" in run), key=lambda run: methods.index(run["method"]))
    logs, rows = grouped(runs, "log"), []
    draw(logs, methods, path)
    for log, group in logs.items():
        (random_return,) = results[f"{log}, random policy"]["returns"]
        for method, seeds in grouped(group, "method").items():
            offline, final = (spread([run["returns"][i] for run in seeds]) for i in (0, -1))
            online = [final, worst_loss(seeds, random_return)] if len(seeds[0]["returns"]) > 1 else ["", ""]
            rows.append([log, method, len(seeds), offline, *online])
    print(table(["Log", "Method", "Seeds", "Offline", "At the end", "Worst dip"], rows))


def report_times(times):
    print(table(["Method", "Milliseconds a step"], [[name, run["milliseconds"]] for name, run in times.items()]))
