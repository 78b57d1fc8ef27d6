"""Evaluation and resumable result files, shared by the benchmarks."""

import json
import multiprocessing
import platform
import re
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch as th

RESULTS = Path(__file__).parent / "results"
# No training run or demonstration starts from these seeds.
EVALUATION_SEED = 1_000_000


def parse_run_options(parser, argv):
    """Parse a comparison's own options and the shared ones. Returns them, and the folder for its results."""
    parser.add_argument("--quick", action="store_true", help="a few updates of each method, to check that it runs")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--results", type=Path, help="by default benchmarks/results")
    args = parser.parse_args(argv)
    return args, args.results or (Path("runs/quick") if args.quick else RESULTS)


def evaluate(model, make_env, n_episodes=30, seed=EVALUATION_SEED):
    """The greedy policy's mean return, from the same start states every time."""
    envs = [make_env() for _ in range(n_episodes)]
    observations = np.stack([env.reset(seed=seed + i)[0] for i, env in enumerate(envs)])
    returns, running = np.zeros(n_episodes), list(range(n_episodes))
    while running:
        actions = model.predict(observations, deterministic=True)[0]
        for i in running.copy():
            observations[i], reward, terminated, truncated, _ = envs[i].step(actions[i])
            returns[i] += reward
            if terminated or truncated:
                running.remove(i)
    return float(returns.mean())


def versions():
    packages = ("sb3-naf", "stable-baselines3", "sb3-contrib", "torch", "gymnasium", "numpy")
    return {"python": platform.python_version(), "machine": platform.machine(), **{p: version(p) for p in packages}}


def write(path, results):
    """Replace a results file in one step, so that a stopped run leaves the last whole one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    # One line for each run, however much it holds.
    text = re.sub(r"\n {3,}|\n  (?=[]}])", "", json.dumps(results, indent=1, sort_keys=True))
    partial.write_text(text + "\n")
    partial.replace(path)


def read(path):
    """The finished runs of a results file, by name."""
    return json.loads(path.read_text())["runs"] if path.exists() else {}


def pool(workers):
    """Processes of one thread each. With 0, the work stays in this process."""
    if workers == 0:
        return ThreadPoolExecutor(1, initializer=th.set_num_threads, initargs=(1,))
    return ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), th.set_num_threads, (1,))


def run_jobs(path, jobs, workers):
    """Run the ``{name: function}`` jobs that the file at ``path`` lacks, and return all results by name."""
    runs = read(path)
    executor = pool(workers)
    try:
        pending = {executor.submit(job): name for name, job in jobs.items() if name not in runs}
        for done, future in enumerate(as_completed(pending), start=1):
            runs[pending[future]] = future.result()
            print(f"{done} of {len(pending)}: {pending[future]}", flush=True)
            write(path, {"versions": versions(), "runs": runs})
    finally:
        executor.shutdown(cancel_futures=True)
    return runs
