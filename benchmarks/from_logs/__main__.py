"""From a controller's log to a better controller: NAC and NAF beside their peers. It resumes from its results file."""

import argparse
from functools import partial
from pathlib import Path

from benchmarks.from_logs import runs
from benchmarks.from_logs.report import report
from benchmarks.from_logs.timeline import N_EPISODES, OFFLINE, ONLINE
from benchmarks.harness import RESULTS, run_jobs

SEEDS = {"NAC": 5, "NAF": 5, **dict.fromkeys([*runs.CLONES, "SAC", *runs.D3RLPY], 3)}


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.from_logs", description=__doc__)
    parser.add_argument("--methods", nargs="*", choices=SEEDS, default=list(SEEDS))
    parser.add_argument("--d3rlpy-python", default=".venv-d3rlpy/bin/python")
    parser.add_argument("--quick", action="store_true", help="a few updates of each method, to check that it runs")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--results", type=Path, help="by default benchmarks/results")
    args = parser.parse_args(argv)
    folder = args.results or (Path("runs/quick") if args.quick else RESULTS)
    logs = ["Pendulum, 50% random"] if args.quick else list(runs.LOGS)
    budget = (4, (5, 10), 1) if args.quick else (OFFLINE, ONLINE, N_EPISODES)
    jobs = {f"{log}, random policy": partial(runs.random_return, log, budget[2]) for log in logs}
    for seed in range(1 if args.quick else max(SEEDS.values())):
        for method in (method for method in args.methods if seed < SEEDS[method]):
            for log in logs:
                jobs[f"{log}, {method}, seed {seed}"] = partial(
                    runs.run, log, method, seed, *budget, args.d3rlpy_python, not args.quick
                )
    report(run_jobs(folder / "from_logs.json", jobs, args.workers), list(SEEDS), folder / "from_logs.png")


if __name__ == "__main__":
    main()
