"""The benchmark's one command."""

import argparse
import os
import sys
from pathlib import Path

import torch as th

from benchmarks import plan, store, worker
from benchmarks.tasks import load_tasks

PLANS = {"short": plan.short_plan, "full": plan.full_plan}


def chosen(runs, args):
    """The plan's runs that pass the filters, with the seeds and the budget asked for, each once."""
    filters = {
        "kinds": lambda run: run.task.kind,
        "tasks": lambda run: run.task.name,
        "methods": lambda run: run.method.name,
        "logs": lambda run: run.method.log or "none",
    }
    for name, value in filters.items():
        if wanted := getattr(args, name):
            if unknown := set(wanted) - (known := set(map(value, runs))):
                sys.exit(
                    f"--{name}: there is no {', '.join(sorted(unknown))}. Choose from: {'; '.join(sorted(known))}."
                )
            runs = [run for run in runs if value(run) in wanted]
    runs = [run for run in runs if run.method.ours >= args.ours and not (args.no_held_out and run.task.held_out)]
    if args.seeds or args.quick:
        runs = [run._replace(seed=seed) for seed in args.seeds or [0] for run in runs]
    if args.budget is not None:
        runs = [run._replace(budget=min(args.budget, run.method.max_steps)) for run in runs]
    runs = map(plan.shrunk, runs) if args.quick else runs
    return list({(run.key, run.budget): run for run in runs}.values())


def run(args):
    runs = chosen(PLANS[args.plan](load_tasks(args.public)), args)
    folder = args.results or (Path("runs/quick") if args.quick else store.RESULTS)
    failures = worker.work(runs, folder, args.public, args.quick)
    return f"{failures} runs failed." if failures else 0


def parser():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    commands = parser.add_subparsers(required=True)
    runner = commands.add_parser("run", help="make the runs that are missing or stale")
    runner.set_defaults(command=run)
    runner.add_argument("--plan", choices=PLANS, default="full")
    for name in ("kinds", "tasks", "methods", "logs"):
        runner.add_argument(f"--{name}", nargs="+", help="only these" + "; `none` is no log" * (name == "logs"))
    runner.add_argument("--ours", action="store_true", help="only NAF and NAC")
    runner.add_argument("--no-held-out", action="store_true", help="leave out the held-out tasks")
    runner.add_argument("--seeds", nargs="+", type=int, help="in place of the plan's")
    runner.add_argument("--budget", type=int, help="steps, in place of the plan's")
    runner.add_argument("--quick", action="store_true", help="a few steps of one seed, to check that they run")
    runner.add_argument("--public", type=Path, help="the folder with the FERMI and TCLab logs")
    runner.add_argument("--results", type=Path, help="the folder, by default benchmarks/results")
    return parser


def main(argv=None):
    args = parser().parse_args(argv)
    th.set_num_threads(1)
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1")
    return args.command(args)


if __name__ == "__main__":
    sys.exit(main())
