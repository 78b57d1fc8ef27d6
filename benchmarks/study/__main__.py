"""
NAC against five baselines. Each experiment resumes from its results file: delete the file to measure it again.
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.harness import RESULTS, pool, read, run_jobs
from benchmarks.study import data
from benchmarks.study.experiments import EXPERIMENTS, THREE, shrunk
from benchmarks.study.report import normalised_scores, report

QUICK_SCALE = 0.01


def prepare(runs, cache, workers, quick):
    """Train the agents and record the demonstrations that the cache lacks."""
    cache.mkdir(parents=True, exist_ok=True)
    wanted = {item for run in runs if not run.recordings for item in (run.data, run.held_out) if item}
    missing = [dataset for dataset in wanted if not dataset.path(cache).exists()]
    tasks = {data.DRIVING if d.env_id == data.PIXELS else d.env_id for d in missing if d.source == "agent"}
    untrained = [task for task in tasks if not data.agent_path(cache, task).exists()]
    with pool(workers) as executor:
        list(executor.map(partial(data.train_agent, cache, scale=QUICK_SCALE if quick else 1), untrained))
        list(executor.map(partial(data.Dataset.make, cache=cache), missing))


def across_tasks(classic, folder, cache, workers):
    """Print the normalised scores, with driving's among them once `corrupted` has run."""
    results = classic + [run for run in read(folder / "corrupted.json").values() if run["method"] in THREE]
    jobs = {run["data"]["env_id"]: partial(data.references, cache, run["data"]["env_id"]) for run in results}
    print(normalised_scores(results, run_jobs(folder / "references.json", jobs, workers)))


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.study", description=__doc__)
    parser.add_argument("names", nargs="+", choices=EXPERIMENTS, metavar="EXPERIMENT", help=", ".join(EXPERIMENTS))
    parser.add_argument("--quick", action="store_true", help="a few updates of each method, to check that it runs")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--results", type=Path, help="by default benchmarks/results/study")
    parser.add_argument("--cache", type=Path, default=Path("runs/study"), help="for agents and demonstrations")
    parser.add_argument("--recordings", nargs=2, metavar=("TRAIN", "HELD_OUT"), help="your own, for `drivers`")
    args = parser.parse_args(argv)
    if args.recordings and (args.names != ["drivers"] or args.results is None):
        parser.error("--recordings is for `drivers` alone, and needs a --results folder of its own.")
    cache = args.cache / "quick" if args.quick else args.cache
    folder = args.results or (cache if args.quick else RESULTS / "study")
    for name in args.names:
        runs, path = EXPERIMENTS[name](), folder / f"{name}.json"
        runs = shrunk(runs) if args.quick else [replace(r, settings={**r.settings, "compile": True}) for r in runs]
        if args.recordings:
            runs = [replace(run, condition="Your recordings", recordings=tuple(args.recordings)) for run in runs]
        finished = read(path)
        prepare([run for run in runs if run.name not in finished], cache, args.workers, args.quick)
        finished = run_jobs(path, {run.name: partial(run, cache) for run in runs}, args.workers)
        results = [finished[run.name] for run in runs]
        report(name, results, folder)
        if name == "classic":
            across_tasks(results, folder, cache, args.workers)


if __name__ == "__main__":
    main()
