"""An experiment's figure and table, from its results."""

import numpy as np

from benchmarks.plots import COLOURS, draw_curve, grouped, panels, save, spread, table
from benchmarks.study.data import TOY
from sb3_naf.envs.toy_minecraft import LAYOUT

PHASES = {"offline": "Updates on the demonstrations", "online": "Steps in the environment"}


def _draw_phase(axis, runs, phase, measure):
    for index, (label, seeds) in enumerate(grouped(runs, "label").items()):
        steps, curves = seeds[0][phase], [run[f"{phase} {measure}"] for run in seeds]
        if phase == "online":
            steps = [0, *steps]
            curves = [[run[f"offline {measure}"][-1], *curve] for run, curve in zip(seeds, curves, strict=True)]
        draw_curve(axis, steps, curves, label, index)
    if measure != "returns":
        axis.set_yscale("log")
    elif runs[0]["data"]["env_id"] != TOY:
        axis.axhline(runs[0]["demonstrator"], color="black", linestyle=":", label="demonstrator")


def draw_curves(runs, path):
    conditions = grouped(runs, "condition")
    name = "Shortest path / its own" if runs[0]["data"]["env_id"] == TOY else "Return"
    if runs[0]["online"]:
        measures = {"returns": name} | ({"Bellman errors": "Held-out Bellman error"} if runs[0]["held_out"] else {})
        rows = [(condition, measure) for condition in conditions for measure in measures]
        figure, axes = panels(len(rows), 2, sharey="row")
        for pair, (condition, measure) in zip(axes, rows, strict=True):
            for axis, phase in zip(pair, PHASES, strict=True):
                _draw_phase(axis, conditions[condition], phase, measure)
                axis.set(title=f"{condition}: {phase}", xlabel=PHASES[phase])
            pair[0].set_ylabel(measures[measure])
    else:
        n_columns = min(3, len(conditions))
        figure, axes = panels(len(conditions) // n_columns, n_columns, width=3.5)
        for axis, (condition, group) in zip(axes.flat, conditions.items(), strict=True):
            _draw_phase(axis, group, "offline", "returns")
            axis.set_title(condition)
        figure.supylabel(name, size="medium")
        for axis in axes[-1]:
            axis.set_xlabel(PHASES["offline"])
    save(figure, path)


def draw_paths(runs, path):
    """Every seed's greedy path at the end of each phase."""
    methods = grouped(runs, "label")
    figure, axes = panels(2, len(methods), width=2.1)
    figure.set_figheight(3.2)
    shades = {"~": (0.55, 0.75, 0.95), "G": (1.0, 0.85, 0.3), "S": (0.8, 0.8, 0.8), ".": (0.96, 0.96, 0.93)}
    for row, phase in zip(axes, PHASES, strict=True):
        for index, (axis, (method, seeds)) in enumerate(zip(row, methods.items(), strict=True)):
            axis.imshow([[shades[cell] for cell in line] for line in LAYOUT])
            for run, shift in zip(seeds, np.linspace(-0.25, 0.25, len(seeds)), strict=True):
                cells = np.array([[int(x), int(y)] for x, y in run[f"{phase} paths"][-1].split()]) + shift
                axis.plot(*cells.T, color=COLOURS[index], marker="o", markevery=[-1], markersize=3, linewidth=1)
            axis.set(title=method, xticks=[], yticks=[])
        row[0].set_ylabel(f"After {phase}")
    save(figure, path)


def final_returns(runs):
    """A row for each condition and phase, and a column for each method."""
    labels, rows = list(grouped(runs, "label")), []
    digits = 2 if runs[0]["data"]["env_id"] == TOY else 0
    for condition, group in grouped(runs, "condition").items():
        methods = grouped(group, "label")
        for phase in (phase for phase in PHASES if group[0][phase]):
            cells = [spread([run[f"{phase} returns"][-1] for run in methods[label]], digits) for label in labels]
            rows.append([condition, spread([group[0]["demonstrator"]]), phase, *cells])
    return table(["Demonstrations", "Their return", "After", *labels], rows)


def ranking(runs):
    """For the tuning: each candidate's mean return over conditions and phases."""
    returns = {
        label: [r[f"{p} returns"][-1] for r in group for p in PHASES] for label, group in grouped(runs, "label").items()
    }
    return table(["Candidate", "Mean", "Each"], [[label, f"{np.mean(r):.0f}", r] for label, r in returns.items()])


def normalised_scores(runs, references):
    """Offline returns across tasks, where a random policy scores 0 and the uncorrupted agent 1."""
    labels, scores = list(grouped(runs, "label")), {}
    for run in runs:
        reference = references[run["data"]["env_id"]]
        score = (run["offline returns"][-1] - reference["random"]) / (reference["agent"] - reference["random"])
        scores.setdefault(run["data"]["worst"], {}).setdefault(run["label"], {}).setdefault(
            run["condition"], []
        ).append(score)
    rows = [
        [f"{worst:.0%}", *(spread([np.mean([np.mean(task) for task in level[label].values()])], 2) for label in labels)]
        for worst, level in scores.items()
    ]
    return table(["Worst actions", *labels], rows)


def report(name, runs, folder):
    """Draw the figures into ``folder``, and print the table."""
    if name == "tuning":
        print(ranking(runs))
        return
    draw_curves(runs, folder / f"{name}.png")
    if name == "toy":
        draw_paths(runs, folder / "toy_paths.png")
    print(final_returns(runs))
