"""The tasks, their budgets, and how a policy is scored on them."""

from functools import partial
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from benchmarks.harness import evaluate

N_MARKS = 20


class Task(NamedTuple):
    """``threshold`` is the score that counts as solved, where the budget allows one."""

    env_id: str
    budget: int
    threshold: float | None
    n_episodes: int
    n_seeds: int
    gradient_steps: int | None = None

    @property
    def marks(self):
        return np.arange(N_MARKS + 1) * self.budget // N_MARKS

    def env_kwargs(self, seed):
        return {"response_seed": seed} if self.env_id == BEAM else {}

    def score(self, model, seed):
        """The greedy policy's mean return; on beam steering, the percentage of orbits that it corrects."""
        make = partial(gym.make, self.env_id, **self.env_kwargs(seed))
        return evaluate(model, (lambda: Corrected(make())) if self.env_id == BEAM else make, self.n_episodes)


class Corrected(gym.Wrapper):
    def step(self, action):
        obs, _, terminated, truncated, info = self.env.step(action)
        return obs, 100 * info["is_success"], terminated, truncated, info


BEAM = "sb3_naf/BeamSteering-v0"
# The zoo tuned locomotion on version 4.
TASKS = {
    "BeamSteering": Task(BEAM, 1000, 95, 200, 5, gradient_steps=10),
    "Pendulum": Task("Pendulum-v1", 5000, -200, 30, 5),
    "InvertedPendulum": Task("InvertedPendulum-v5", 10_000, 950, 10, 3),
    "Reacher": Task("Reacher-v5", 10_000, -6, 30, 3),
    "MountainCarContinuous": Task("MountainCarContinuous-v0", 20_000, 90, 10, 3),
    "LunarLanderContinuous": Task("LunarLanderContinuous-v3", 30_000, 200, 10, 3),
    "HalfCheetah": Task("HalfCheetah-v4", 100_000, None, 5, 3),
    "Hopper": Task("Hopper-v4", 100_000, None, 5, 3),
}
