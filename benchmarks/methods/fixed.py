"""The references that learn nothing."""

import numpy as np

from benchmarks.methods.method import Learner


class Controller(Learner):
    """The task's old controller or its tuned one."""

    def __init__(self, task, env, seed, log, which):
        super().__init__(task, env, seed)
        self.policy = getattr(task, which)(seed)
        self.fixed_score = super().score()

    def score(self):
        return self.fixed_score


class Random(Learner):
    def __init__(self, task, env, seed, log):
        super().__init__(task, env, seed)
        env.action_space.seed(seed)

    def predict(self, observation, *args, **kwargs):
        return np.array([self.env.action_space.sample() for _ in observation]), None
