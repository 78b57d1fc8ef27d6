"""The base of the simulated machines. Each steps many copies of itself at once, which makes scoring cheap."""

import gymnasium as gym
import numpy as np


class Machine(gym.Env):
    """
    A subclass has ``start(n)`` and ``advance(actions)``, which return a row of readings for each copy, and
    ``reward``, which has the signature of ``reward_fn``. ``reset(options={"steady": True})`` holds the set point.
    """

    def reset(self, *, seed=None, options=None):
        return self.reset_all(1, seed, **options or {})[0], {}

    def step(self, action):
        observations, rewards, terminated = self.step_all(np.asarray(action)[None])
        return observations[0], float(rewards[0]), bool(terminated[0]), False, {}

    def reset_all(self, n, seed, steady=False):
        super().reset(seed=seed)
        self.steady = steady
        self.seen = self.start(n).astype(np.float32)
        return self.seen

    def step_all(self, actions):
        actions = actions.clip(self.action_space.low, self.action_space.high)
        before, self.seen = self.seen, self.advance(actions).astype(np.float32)
        terminated = self.ends()
        return self.seen, self.reward(before, actions, self.seen, terminated), terminated

    def ends(self):
        return np.zeros(len(self.seen), bool)

    def noisy(self, values, deviation):
        return values + self.np_random.normal(0, deviation, values.shape)

    def moved(self, set_points, low, high, chance):
        """Each copy's set points are drawn anew with that chance."""
        changes = self.np_random.random((len(set_points), 1)) < chance * (not self.steady)
        return np.where(changes, self.np_random.uniform(low, high, set_points.shape), set_points)


def register(machine, horizon):
    env_id = f"benchmarks/{machine.__name__}-v0"
    gym.register(env_id, machine, max_episode_steps=horizon)
    return env_id


def unbounded(size):
    return gym.spaces.Box(-np.inf, np.inf, (size,), np.float32)


def tracking_error(observations, next_observations, n):
    """The mean distance of the first ``n`` readings from the set points, which are the last ``n``, that were asked."""
    return np.abs(next_observations[:, :n] - observations[:, -n:]).mean(1)
