"""Evaluation and resumable result files, shared by the benchmarks."""

import json
import multiprocessing
import platform
import re
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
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


class Episodes(NamedTuple):
    returns: np.ndarray
    last_rewards: np.ndarray
    terminated: np.ndarray


class Copies:
    """Ordinary environments, stepped together as a ``Machine`` steps its copies."""

    def __init__(self, make_env):
        self.make_env = make_env

    def reset_all(self, n, seed):
        self.running = {i: self.make_env(i) for i in range(n)}
        self.seen = np.stack([env.reset(seed=seed + i)[0] for i, env in self.running.items()])
        return self.seen

    def step_all(self, actions):
        self.seen, rewards, terminated = self.seen.copy(), np.zeros(len(actions)), np.zeros(len(actions), bool)
        for i, env in list(self.running.items()):
            self.seen[i], rewards[i], terminated[i], *_ = env.step(actions[i])
            if terminated[i]:
                del self.running[i]
        return self.seen, rewards, terminated


def play(policy, make_env, n, seed=EVALUATION_SEED):
    """``n`` greedy episodes side by side, the same ones every time. ``make_env`` takes an episode's index."""
    first = make_env(0)
    batch = first.unwrapped if hasattr(first.unwrapped, "step_all") else Copies(make_env)
    observations, state = batch.reset_all(n, seed), None
    returns, last_rewards, ended = np.zeros(n), np.zeros(n), np.zeros(n, bool)
    for step in range(first.spec.max_episode_steps):
        actions, state = policy.predict(observations, state, np.full(n, step == 0), deterministic=True)
        observations, rewards, terminated = batch.step_all(actions)
        returns, last_rewards = returns + rewards * ~ended, np.where(ended, last_rewards, rewards)
        ended |= terminated
        if ended.all():
            break
    return Episodes(returns, last_rewards, ended)


def evaluate(policy, make_env, n_episodes=30, seed=EVALUATION_SEED):
    """The greedy policy's mean return."""
    return float(play(policy, lambda index: make_env(), n_episodes, seed).returns.mean())


class Meter(gym.Wrapper):
    """Counts what learning costs on the machine: the steps, the rewards lost, and the worst reading."""

    def __init__(self, env, stray):
        super().__init__(env)
        self.stray, self.steps, self.cost, self.worst = stray, 0, 0.0, 0.0

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        self.steps, self.cost = self.steps + 1, self.cost - float(reward)
        if self.stray:
            self.worst = max(self.worst, float(self.stray(observation)))
        return observation, reward, *rest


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
