"""The budgets that every method gets, and its evaluations along them. d3rlpy's environment imports this too."""

import time
from functools import partial

import gymnasium as gym

from benchmarks.harness import evaluate

OFFLINE = 5000
# Dense at first, where going online is most likely to undo the offline phase.
ONLINE = (250, 500, 1000, 2000, 5000, 10_000, 15_000, 20_000)
N_EPISODES = 20


class Timeline:
    """Greedy returns, and the time spent between the evaluations."""

    def __init__(self, env_id, n_episodes):
        self.evaluate = partial(evaluate, make_env=partial(gym.make, env_id), n_episodes=n_episodes)
        self.result = {"returns": [], "seconds": []}
        self.spent, self.started = 0.0, time.perf_counter()

    def mark(self, model):
        self.spent += time.perf_counter() - self.started
        self.result["returns"].append(round(self.evaluate(model), 1))
        self.result["seconds"].append(self.spent)
        self.started = time.perf_counter()
