"""NAF and NAC beside their peers, with no demonstrations. It resumes from its results files."""

import argparse
from functools import partial
from itertools import product

from benchmarks.from_scratch import runs
from benchmarks.from_scratch.report import METHODS, report
from benchmarks.from_scratch.tasks import TASKS
from benchmarks.harness import parse_run_options, read, run_jobs

LOCOMOTION = ("HalfCheetah", "Hopper")
# Where the zoo takes 10,000 random steps first.
LONG_WARM_UP = {
    "Pendulum": ("DDPG", "TD3"),
    **dict.fromkeys(("LunarLanderContinuous", *LOCOMOTION), runs.PEERS),
}
# For time, these get a share of the budget that lasts about as long as NAF's run.
CUT_SHORT, SHARE = list(product(LOCOMOTION, ("DDPG", "TD3", "TQC"))), 0.25
# Where they are not the task's: the number of seeds with a method's own warm-up, and with ours.
SEEDS = {
    ("BeamSteering", "NAF"): (10, 0),
    # With one action, NAF imagines nothing anyway.
    **{(task, "NAF, no imagination"): (0, 0) for task in ("Pendulum", "InvertedPendulum", "MountainCarContinuous")},
    # The rest are fewer for time.
    ("LunarLanderContinuous", "TQC"): (3, 2),
    ("HalfCheetah", "SAC"): (3, 1),
    ("Hopper", "SAC"): (1, 1),
    **dict.fromkeys(CUT_SHORT, (0, 1)),
    **dict.fromkeys(product(LOCOMOTION, ("NAC", "NAF, no imagination")), (1, 0)),
    **dict.fromkeys(product(LOCOMOTION, ["Published NAF"]), (0, 0)),
}


def variants(task, method, n_seeds):
    """The seed of each run of a method on a task, and whether its warm-up is shortened."""
    own, short = SEEDS.get((task, method), (n_seeds, n_seeds * (method in LONG_WARM_UP.get(task, ()))))
    return [*product(range(short), [True]), *product(range(own), [False])]


def plan(tasks, methods):
    """Each run by name, the first seeds first."""
    planned = [
        {"task": task, "method": method, "seed": seed, "short warm-up": short}
        for task, method in product(tasks, methods)
        for seed, short in variants(task, method, tasks[task].n_seeds)
    ]
    return {name_of(run): run for run in sorted(planned, key=lambda run: run["seed"])}


def name_of(run):
    return f"{run['task']}, {run['method']}{', short warm-up' * run['short warm-up']}, seed {run['seed']}"


def measure(task, run, sped_up):
    share = SHARE if (run["task"], run["method"]) in CUT_SHORT else 1.0
    return run | runs.run(task, run["method"], run["seed"], run["short warm-up"], sped_up, share)


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.from_scratch", description=__doc__)
    parser.add_argument("--tasks", nargs="*", choices=TASKS, default=list(TASKS))
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=METHODS)
    parser.add_argument("--report", action="store_true", help="only report the runs that have finished")
    args, folder = parse_run_options(parser, argv)
    scores_path, times_path = folder / "from_scratch.json", folder / "from_scratch_times.json"
    quick = {"budget": 120, "n_episodes": 1, "n_seeds": 1, "gradient_steps": None} if args.quick else {}
    tasks = {name: task._replace(**quick) for name, task in TASKS.items()}
    chosen = {name: tasks[name] for name in args.tasks}
    if not args.report:
        # Alone, and all methods together: times compare only within one run.
        effort = (1, 1) if args.quick else (5, 32)
        timings = {name: partial(runs.step_times, task, METHODS, *effort) for name, task in chosen.items()}
        run_jobs(times_path, timings, min(args.workers, 1))
        planned = {name: run for name, run in plan(chosen, args.methods).items() if not (args.quick and run["seed"])}
        jobs = {name: partial(measure, tasks[run["task"]], run, not args.quick) for name, run in planned.items()}
        run_jobs(scores_path, jobs, args.workers)
    finished, wanted = read(scores_path), plan(tasks, METHODS)
    report(tasks, finished.values(), read(times_path), folder)
    print(f"{len(wanted.keys() & finished.keys())} of {len(wanted)} runs have finished.")


if __name__ == "__main__":
    main()
