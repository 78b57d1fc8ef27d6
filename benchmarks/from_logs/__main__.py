"""From a controller's log to a better controller: NAC and NAF beside their peers. It resumes from its results file."""

import argparse
from functools import partial

from benchmarks.from_logs import runs
from benchmarks.from_logs.report import report, report_times
from benchmarks.from_logs.timeline import N_EPISODES, OFFLINE, ONLINE
from benchmarks.harness import parse_run_options, run_jobs

SEEDS = {"NAC": 5, "NAF": 5, **dict.fromkeys([*runs.CLONES, "SAC", *runs.D3RLPY], 3)}


def measure_times(methods, d3rlpy_python, n_steps, path):
    """One run at a time, with the peers as their users run them. Cloning takes no steps."""
    timed = {method: (method, False) for method in methods if method not in runs.CLONES}
    timed |= {f"{method}, compiled": (method, True) for method in methods if method in runs.OURS}
    jobs = {name: partial(runs.step_time, m, d3rlpy_python, compiled, n_steps) for name, (m, compiled) in timed.items()}
    report_times(run_jobs(path, jobs, workers=1))


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.from_logs", description=__doc__)
    parser.add_argument("--methods", nargs="*", choices=SEEDS, default=list(SEEDS))
    parser.add_argument("--d3rlpy-python", default=".venv-d3rlpy/bin/python")
    parser.add_argument("--times", action="store_true", help="time the methods instead; the machine should be idle")
    args, folder = parse_run_options(parser, argv)
    if args.times:
        measure_times(args.methods, args.d3rlpy_python, 10 if args.quick else 1000, folder / "from_logs_times.json")
        return
    logs = ["Pendulum, 50% random"] if args.quick else list(runs.LOGS)
    budget = (4, (5, 10), 1) if args.quick else (OFFLINE, ONLINE, N_EPISODES)
    jobs = {f"{log}, random policy": partial(runs.random_return, log, budget[2]) for log in logs}
    for seed in range(1 if args.quick else max(SEEDS.values())):
        for method in (method for method in args.methods if seed < SEEDS[method]):
            for log in logs:
                jobs[f"{log}, {method}, seed {seed}"] = partial(
                    runs.returns, log, method, seed, *budget, args.d3rlpy_python, not args.quick
                )
    report(run_jobs(folder / "from_logs.json", jobs, args.workers), list(SEEDS), folder / "from_logs.png")


if __name__ == "__main__":
    main()
