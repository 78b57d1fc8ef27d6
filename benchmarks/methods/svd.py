"""Orbit correction as operators do it: measure the response matrix, and invert it."""

import numpy as np

from benchmarks.methods.method import Learner
from benchmarks.tasks.scripted import steer


class ResponseMatrix(Learner):
    """It kicks each corrector in turn, and then takes each kick back. After that it only corrects."""

    def __init__(self, task, env, seed, log):
        super().__init__(task, env, seed)
        kicks = np.diag(env.action_space.high)
        self.probes, self.changes = np.vstack([kicks, -kicks]), []
        self.policy = steer(env.action_space, np.zeros((len(self.observation), len(kicks))))

    def act(self):
        return self.probes[len(self.changes)] if len(self.changes) < len(self.probes) else super().act()

    def observe(self, before, action, reward, terminated, truncated):
        if len(self.changes) < len(self.probes):
            self.changes.append(self.observation - before)
            response = np.linalg.lstsq(self.probes[: len(self.changes)], self.changes, rcond=None)[0].T
            self.policy = steer(self.env.action_space, response)
