"""Control laws with SB3's ``predict``, and the three kinds of log that an old one leaves."""

from functools import partial
from itertools import cycle

import gymnasium as gym
import numpy as np

from sb3_naf import record_demonstrations


class Scripted:
    """A law from rows of observations to rows of actions. It can also be called with one observation."""

    def __init__(self, space, law):
        self.space, self.law, self.memory = space, law, None

    def act(self, observations, memory):
        return self.law(observations), memory

    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        memory = np.zeros((len(observation), *self.space.shape)) if state is None else state
        if episode_start is not None:
            memory[episode_start] = 0
        actions, memory = self.act(observation, memory)
        return actions.clip(self.space.low, self.space.high).astype(self.space.dtype), memory

    def reset(self):
        self.memory = None

    def __call__(self, observation):
        actions, self.memory = self.predict(observation[None], self.memory)
        return actions[0]


class PI(Scripted):
    """A loop for each action, on observations that are readings and then set points. It does not wind up."""

    def __init__(self, space, gain, integral_gain, bias):
        super().__init__(space, bias)
        self.gain, self.integral_gain = np.array(gain), np.array(integral_gain)

    def act(self, observations, memory):
        readings, set_points = np.split(observations, 2, axis=1)
        errors = set_points - readings
        actions = self.law(set_points) + self.gain * errors + memory
        free = (self.space.low < actions) & (actions < self.space.high)
        return actions, memory + free * self.integral_gain * errors


def within(changes, limit):
    """Shrink each row until it fits, since clipping would turn it."""
    return changes / np.maximum(np.abs(changes / limit).max(1, keepdims=True), 1)


def steer(space, response, gain=1.0):
    """Orbit correction by the truncated SVD of a response matrix."""
    inverse = np.linalg.pinv(response, 0.02)
    return Scripted(space, lambda readings: within(-gain * readings @ inverse.T, space.high))


class ThreeSetPoints(gym.Wrapper):
    """Each episode has one of three starts, and holds its set point. The noise is fresh."""

    def __init__(self, env, seed):
        super().__init__(env)
        self.rng = np.random.default_rng(seed)
        self.seeds = cycle(self.rng.integers(10**5, size=3).tolist())

    def reset(self, *, seed=None, options=None):
        start = self.env.reset(seed=next(self.seeds), options={"steady": True})
        self.unwrapped.np_random = self.rng
        return start


def record(task, seed, n_episodes, noise, three_set_points=False):
    """The old controller's episodes. ``noise`` is a deviation, as a share of half of the actions' range."""
    env, controller, rng = task.env(seed), task.old(seed), np.random.default_rng(seed)
    deviation = noise * (env.action_space.high - env.action_space.low) / 2

    def act(observation):
        return controller(observation) + rng.normal(0, deviation)

    act.reset = controller.reset
    env = ThreeSetPoints(env, 1000 + seed) if three_set_points else env
    return record_demonstrations(act, env, n_episodes, seed=1000 + seed)


def old_logs(n_episodes, noise):
    return {
        "noisy": partial(record, n_episodes=n_episodes, noise=noise),
        "deterministic": partial(record, n_episodes=n_episodes, noise=0),
        "three set points": partial(record, n_episodes=n_episodes, noise=noise, three_set_points=True),
    }
