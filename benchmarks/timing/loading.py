"""
Time and peak memory of ``load_demonstrations``, beside imitation's loader on the same files.

Each load runs in a new process, after the imports, with the file in the operating system's cache. Memory is the growth
of that process's peak resident size (Linux). Where the two are compared, our time is the median of three loads.
imitation's is lazy, so its time covers ``list(serialize.load(path))``, which is when the arrays exist.
"""

import multiprocessing
import resource
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv

from sb3_naf import Demonstrations, load_demonstrations

SPACES = {"vectors": gym.spaces.Box(-10, 10, (17,)), "images": gym.spaces.Box(0, 255, (84, 84, 4), np.uint8)}
EPISODE_STEPS = 250
#: Observations, transitions, who writes the file, and whether imitation's loader is timed too
CASES = [
    ("vectors", 100_000, "imitation", True),
    ("vectors", 1_000_000, "imitation", True),
    ("images", 5_000, "imitation", True),
    ("images", 150_000, "sb3_naf", False),
    ("vectors", 100_000, "csv", False),
    ("vectors", 1_000_000, "csv", False),
]


class Spaces(gym.Env):
    """Loading needs only an environment's spaces."""

    def __init__(self, kind: str) -> None:
        self.observation_space, self.action_space = SPACES[kind], gym.spaces.Box(-1, 1, (6,))


def write(path: Path, kind: str, n_steps: int, writer: str) -> None:
    """Write episodes of random values."""
    env, rng, n_episodes = Spaces(kind), np.random.default_rng(0), n_steps // EPISODE_STEPS
    shape = (n_steps + n_episodes, *SPACES[kind].shape)
    if kind == "images":
        states = np.broadcast_to(rng.integers(0, 256, shape[1:], np.uint8), shape)  # nothing is compressed
    else:
        states = rng.random(shape, np.float32)
    actions, rewards = rng.random((n_steps, 6), np.float32), rng.random(n_steps, np.float32)

    if writer == "imitation":
        import datasets
        from imitation.data import serialize, types

        datasets.disable_progress_bars()
        episodes = zip(*(np.split(values, n_episodes) for values in (states, actions, rewards)), strict=True)
        serialize.save(path, [types.TrajectoryWithRew(obs, acts, None, False, rews) for obs, acts, rews in episodes])
        return
    ends = np.arange(1, n_steps + 1) % EPISODE_STEPS == 0
    if writer == "csv":
        columns = {f"obs_{i}": values for i, values in enumerate(states[:n_steps].T)}
        columns |= {f"action_{i}": values for i, values in enumerate(actions.T)}
        pyarrow.csv.write_csv(pa.table(columns | {"reward": rewards, "terminated": ends}), path)
        return
    Demonstrations(
        observation_space=env.observation_space,
        action_space=env.action_space,
        states=states,
        actions=actions,
        rewards=rewards,
        terminated=ends,
        truncated=np.zeros_like(ends),
    ).save(path)


def measure(path: Path, kind: str, n_steps: int, loader: str) -> tuple[float, float]:
    """Seconds and megabytes of one load."""
    from imitation.data import serialize

    env, resident, start = Spaces(kind), psutil.Process().memory_info().rss, time.perf_counter()
    loaded = sum(map(len, list(serialize.load(path)))) if loader == "imitation" else len(load_demonstrations(path, env))
    seconds = time.perf_counter() - start
    assert loaded == n_steps
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - resident) / 1e6


def loading(args) -> list[dict]:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["sb3_naf", "imitation.data.serialize"])

    rows = []
    with context.Pool(1, maxtasksperchild=1) as pool:
        for kind, size, writer, compare in CASES:
            n_steps, folder = size // 20 if args.quick else size, Path(tempfile.mkdtemp())
            path = folder / ("log.csv" if writer == "csv" else "dataset")
            try:
                pool.apply(write, (path, kind, n_steps, writer))
                runs = [pool.apply(measure, (path, kind, n_steps, "sb3_naf")) for _ in range(3 if compare else 1)]
                seconds, megabytes = statistics.median(run[0] for run in runs), max(run[1] for run in runs)
                row = {"observations": kind, "transitions": n_steps, "written_by": writer}
                row |= {"seconds": round(seconds, 3), "peak_mb": round(megabytes)}
                if compare:
                    theirs, megabytes = pool.apply(measure, (path, kind, n_steps, "imitation"))
                    row |= {"imitation_seconds": round(theirs, 2), "imitation_peak_mb": round(megabytes)}
                    row["speedup"] = round(theirs / seconds, 1)
            finally:
                shutil.rmtree(folder)
            rows.append(row)
    return rows
