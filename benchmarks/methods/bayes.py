"""Bayesian optimisation, with the defaults of the ``bayesian-optimization`` package."""

import numpy as np

from benchmarks.harness import Episodes
from benchmarks.methods.method import Learner

# As in the package's ``maximize``.
N_RANDOM = 5


class BayesianOptimisation(Learner):
    """
    It learns no policy, so a run is one tuning from one start, and its score is that of its best setting, read again.
    It may set the knobs anywhere in one step, which no policy may.
    """

    def __init__(self, task, env, seed, log):
        from bayes_opt import BayesianOptimization

        super().__init__(task, env, seed)
        name, *bounds = task.knobs
        bounds = [np.broadcast_to(bound, env.action_space.shape) for bound in bounds]
        self.name, self.start = name, getattr(env.unwrapped, name).copy()
        ranges = {f"knob {i}": pair for i, pair in enumerate(zip(*bounds, strict=True))}
        self.optimiser = BayesianOptimization(None, ranges, random_state=seed, verbose=0, allow_duplicate_points=True)

    def probe(self, env, knobs):
        setattr(env.unwrapped, self.name, np.reshape(knobs, self.start.shape))
        return env.step(np.zeros(env.action_space.shape, np.float32))[1:3]

    def learn(self, n_steps):
        space = self.optimiser.space
        for _ in range(n_steps):
            if not len(space):
                knobs = self.start.ravel()
            else:
                point = self.optimiser.random_sample(1)[0] if len(space) <= N_RANDOM else self.optimiser.suggest()
                knobs = space.params_to_array(point)
            self.optimiser.register(knobs, self.probe(self.env, knobs)[0])

    def score(self):
        space = self.optimiser.space
        best = space.params[space.target.argmax()] if len(space) else self.start
        reward, terminated = self.probe(self.env.unwrapped, best)
        return float(self.task.outcome(Episodes(reward, reward, terminated)))
