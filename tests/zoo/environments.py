"""Tiny environments, registered on import as a user's ``--gym-packages`` module would."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.envs import BitFlippingEnv, FakeImageEnv


class Line(gym.Env):
    """Walk to the origin. The class counts the calls of all its instances."""

    calls = 0
    observation_space = spaces.Box(-10, 10, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, nan_from=np.inf):
        self.nan_from, self.steps = nan_from, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        Line.calls += 1
        self.position = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.position, {}

    def step(self, action):
        Line.calls += 1
        self.steps += 1
        self.position = self.position + np.float32(0.2) * np.asarray(action, np.float32)
        return self.position, np.nan if self.steps >= self.nan_from else -abs(self.position.item()), False, False, {}


def bits(continuous=False, render_mode=None):
    return BitFlippingEnv(3, continuous=continuous, max_steps=3)


def images(render_mode=None):
    return FakeImageEnv(screen_height=36, screen_width=36)


class AtariEnv(FakeImageEnv):
    """The zoo knows an Atari game by this name."""

    def __init__(self):
        super().__init__(screen_height=36, screen_width=36)


gym.register("ZooLine-v0", Line, max_episode_steps=10)
gym.register("ZooBits-v0", bits, disable_env_checker=True)
gym.register("ZooImages-v0", images, disable_env_checker=True)
gym.register("ZooGame-v0", AtariEnv, disable_env_checker=True)
