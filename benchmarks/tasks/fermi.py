"""
Aligning the seed laser of FERMI. Each of three real runs is a log, scored on a twin that is fitted to the other two.

The runs are Simon Hirlaender's and Niky Bruchon's (MathPhysSim/FERMI_RL_Paper, MIT licence).
"""

from functools import cache
from pathlib import Path

import gymnasium as gym
import numpy as np
from scipy.optimize import least_squares

from benchmarks.tasks.machine import Machine, register
from benchmarks.tasks.scripted import Scripted, old_logs, within
from benchmarks.tasks.task import Task, success
from sb3_naf import load_demonstrations

RUNS, MAX_CHANGE, TUNED = "abc", 1 / 12, 0.95


def intensity(peak, mirrors):
    """A Gaussian ridge with two stiff directions. Each row of ``peak`` is a direction, and then its offset."""
    return np.exp(-np.sum(misalignment(peak, mirrors) ** 2, axis=1))


def misalignment(peak, mirrors):
    return (mirrors - 0.5) @ peak[:, :4].T - peak[:, 4]


def real_log(folder, run):
    spaces = Fermi.observation_space, Fermi.action_space
    return load_demonstrations(Path(folder, f"fermi_{run}.csv"), spaces, episode_end="truncated")


@cache
def twin(folder, left_out):
    """The ridge that fits the other runs best, and its R² on every row of the one left out."""
    logs = [real_log(folder, run) for run in RUNS if run != left_out]
    mirrors, seen = np.vstack([log.next_observations for log in logs]), np.hstack([log.rewards + 1 for log in logs])
    # A robust loss, because some readings lag their intensity.
    fits = [
        least_squares(lambda x: intensity(x.reshape(2, 5), mirrors) - seen, start, loss="soft_l1", f_scale=0.1)
        for start in np.random.default_rng(0).normal(0, [2, 2, 2, 2, 0] * 2, (4, 10))
    ]
    peak, log = min(fits, key=lambda fit: fit.cost).x.reshape(2, 5), real_log(folder, left_out)
    return peak, 1 - np.mean((intensity(peak, log.next_observations) - 1 - log.rewards) ** 2) / log.rewards.var()


class Fermi(Machine):
    observation_space = gym.spaces.Box(0, 1, (4,), np.float32)
    action_space = gym.spaces.Box(-MAX_CHANGE, MAX_CHANGE, (4,), np.float32)

    def __init__(self, folder, left_out):
        self.peak = twin(folder, left_out)[0]

    def start(self, n):
        self.mirrors = self.np_random.uniform(0.1, 0.9, (n, 4))
        return self.mirrors

    def advance(self, actions):
        self.mirrors = np.clip(self.mirrors + actions, 0, 1)
        return self.mirrors

    def ends(self):
        return intensity(self.peak, self.seen) > TUNED

    def reward(self, observations, actions, next_observations, terminated):
        return intensity(self.peak, next_observations) - 1


def controllers(env):
    """The old one creeps to the middle of the mirrors' range. The tuned one heads for the ridge's nearest point."""
    inverse = np.linalg.pinv(env.peak[:, :4])
    return (
        Scripted(env.action_space, lambda mirrors: 0.08 * (0.5 - mirrors)),
        Scripted(env.action_space, lambda mirrors: within(-misalignment(env.peak, mirrors) @ inverse.T, MAX_CHANGE)),
    )


ENV_ID = register(Fermi, 20)


def fermi(folder, run):
    return Task(
        f"FERMI-{run}",
        "accelerators",
        ENV_ID,
        budget=1000,
        goal=95,
        n_episodes=200,
        options=lambda seed: {"folder": folder, "left_out": run},
        controllers=controllers,
        # The twins are nearly one machine, so the first serves for the scripted logs.
        logs={"real": lambda task, seed: real_log(folder, run)} | (old_logs(24, noise=0.3) if run == RUNS[0] else {}),
        outcome=success,
        knobs=("mirrors", 0, 1),
        facts=lambda: {"R² on the log left out": round(float(twin(folder, run)[1]), 2)},
        source=__file__,
        needs=tuple(f"fermi_{name}.csv" for name in RUNS),
    )
