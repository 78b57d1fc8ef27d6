"""The benchmark's tables. Each function takes the cells of every task."""

from functools import cache

import numpy as np

from benchmarks import plan
from benchmarks.methods import METHODS
from benchmarks.report.cells import best, origin, worst_dip
from benchmarks.report.markdown import number, paragraphs, spread, table
from benchmarks.store import stamp
from benchmarks.tasks import load_tasks

TASKS = load_tasks()
LEARNING_PEERS, TUNERS = (*plan.STRONGEST, *plan.STOCK, plan.QUICKEST), ("SVD", "Bayesian optimisation")
OLD, RANDOM = ("Old controller", None), ("Random policy", None)
SHORT_KINDS = ("accelerators", "plants", "classic")
#: From this step on, a gait should no longer be lost.
SETTLED = 70_000


@cache
def planned():
    """For each task, its methods with their logs."""
    rows = {}
    for run in plan.full_plan(TASKS):
        rows.setdefault(run.task.name, {})[run.method.name, run.method.log] = None
    return rows


def title(task):
    return task.name + " (held out)" * task.held_out


def family(cells, names):
    """The cells without a log of those methods and their variants."""
    return {method: cell for (method, log), cell in cells.items() if log is None and method.split(",")[0] in names}


def seconds(cell, values, average):
    estimated = cell.each("seconds are estimated") and np.isfinite(values).any()
    return spread(values, average=average) + ", estimated" * bool(estimated)


def row(task, cells, key, steps):
    """Every column, with nothing in those that do not apply."""
    (method, log), cell = key, cells[key]
    learns = cell.budget > 0 and not method.endswith("controller")
    race, metered = learns and task.goal is not None and not steps, OLD in cells and cell.budget > 0
    dips = learns and RANDOM in cells and [worst_dip(curve, cells[RANDOM].final[0]) for curve in cell.curves()]
    longer = sum(run["budget"] > cell.budget for run in cell.runs)
    lowest = cell.lowest_from(SETTLED) if task.kind == "locomotion" else None
    line = {
        "Log": log and f"{log} ({number(np.mean(cell.each('logged')))})",
        "Method": method,
        "Seeds": f"{len(cell)}, then {longer}" if steps and longer else len(cell),
        "Steps": number(cell.budget),
        "Held from step": race and spread(cell.held(), average=np.median),
        "Kept by": race and np.isfinite(cell.held()).any() and f"{cell.n_kept()} of {len(cell)}",
        "From CPU second": race and seconds(cell, cell.held("seconds"), np.median),
        **{f"After {step:,}": spread(cell.at(step, partly=True)) for step in steps},
        "Final score": not steps and spread(cell.final),
        f"Lowest from {SETTLED:,}": lowest is not None and number(lowest),
        "CPU seconds": task.kind == "locomotion" and seconds(cell, cell.at(cell.budget, "seconds"), np.mean),
        "Worst dip": dips and f"{max(dips):.0%}",
        "Cost": metered and spread(cell.cost_over(cells[OLD]), 1),
        "Worst reading": (metered or task.kind == "limits") and cell.each("worst") and number(max(cell.each("worst"))),
        "Measured at": origin(cell.runs),
    }
    return {name: value or "" for name, value in line.items()}


def task_table(task, cells, with_log, steps):
    order = [key for key in planned()[task.name] if bool(key[1]) == with_log and key != RANDOM]
    order.sort(key=lambda key: ([None, *task.logs].index(key[1]), list(METHODS).index(key[0])))
    if not order:
        return ""
    notes = [f"**{title(task)}.**"]
    runs = [run for cell in cells.values() for run in cell.runs]
    if thresholds := [run["threshold"] for run in runs if run["threshold"] is not None]:
        notes.append(f"The threshold is {spread(thresholds)}.")
    if OLD in cells and with_log:
        notes.append(f"The old controller scores {spread(cells[OLD].final)}.")
    if not with_log and task.needs and runs:
        notes += [f"The twin's {name} is {value}." for name, value in runs[0].items() if name.endswith("left out")]
    if missing := [key for key in order if key not in cells]:
        names = dict.fromkeys(method for method, _ in missing)
        partly = {method for method, log in order if (method, log) in cells}
        notes.append(f"Not run: {'; '.join(name + ' on the other logs' * (name in partly) for name in names)}.")
    return paragraphs([" ".join(notes), table([row(task, cells, key, steps) for key in order if key in cells])])


def tables(cells, kinds, with_log=False, steps=()):
    tasks = plan.of_kind(TASKS, *kinds)
    return paragraphs(task_table(task, cells.get(task.name, {}), with_log, steps) for task in tasks)


def units(cells):
    found = [
        (task, key, cell) for task in plan.of_kind(TASKS, "units") for key, cell in cells.get(task.name, {}).items()
    ]
    return table(
        [
            {
                "Task": task.name,
                "Method": key[0],
                "Seeds": len(cell),
                "From the log": spread(cell.at(0)) if key[1] else "",
                "Steps": number(cell.budget),
                "Final score": spread(cell.final),
                "Measured at": origin(cell.runs),
            }
            for task, key, cell in found
        ]
    )


def cpu_race(cells):
    """NAF's median CPU seconds to each threshold, beside the quickest peer's, and beside three by name."""
    rows = []
    for task in plan.of_kind(TASKS, *SHORT_KINDS):
        own = cells.get(task.name, {})
        if not (peers := family(own, LEARNING_PEERS)) or ("NAF", None) not in own:
            continue
        ours = np.median(own["NAF", None].held("seconds"))
        theirs = {name: np.median(cell.held("seconds")) for name, cell in peers.items()}
        first = min(theirs, key=theirs.get)
        line = {"Task": title(task), "NAF": number(ours), "Quickest peer": "none held it"}
        if np.isfinite(theirs[first]):
            line["Quickest peer"] = f"{first}: {seconds(peers[first], [theirs[first]], np.median)}"
            line["Times as fast"] = number(theirs[first] / ours, 1) if np.isfinite(ours) else ""
        for name in (*plan.STRONGEST, plan.QUICKEST):
            over = "over " if theirs.get(name) == np.inf else ""
            line[name] = over + number(np.median(peers[name].soonest("seconds"))) if name in peers else "not run"
        rows.append(line)
    return table(rows)


def headline(cells):
    """The median steps until the threshold is held, and in brackets the number of seeds."""
    current = stamp()["versions"]["sb3-naf"]

    def soonest(group, named=True):
        if not group:
            return "not run"
        name = best(group)
        cell, steps = group[name], np.median(group[name].held())
        text = f"{number(steps)} ({len(cell)})" if np.isfinite(steps) else f"over {cell.budget:,} ({len(cell)})"
        is_old = {run["versions"]["sb3-naf"] for run in cell.runs} != {current}
        return f"{name}: {text}" if named else text + " †" * is_old

    rows = []
    for task in plan.of_kind(TASKS, *SHORT_KINDS):
        if ("NAF", None) in planned()[task.name]:
            own = cells.get(task.name, {})
            ours = {name: soonest({name: own[name, None]} if (name, None) in own else {}, False) for name in plan.OURS}
            peers = {"Best learning peer": soonest(family(own, LEARNING_PEERS))}
            rows.append(
                {
                    "Task": title(task),
                    **ours,
                    **peers,
                    "Best tuning method": soonest(family(own, TUNERS)) if task.knobs else "",
                }
            )
    return table(rows)
