"""Small environments with known answers, and a test case for each algorithm and head."""

from copy import deepcopy
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit
from stable_baselines3.common.callbacks import BaseCallback

from sb3_naf import NAC, NAF, record_demonstrations
from sb3_naf.baselines import BC, PCL, DQfD, QLearning, SoftQLearning
from tests.new_algorithm import CQL

VECTOR = spaces.Box(-1, 1, (3,), np.float32)
IMAGE = spaces.Box(0, 255, (36, 36, 1), np.uint8)


class Noise(gym.Env):
    """Random observations and rewards in any spaces. It counts its use and checks every action."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space
        self.n_resets, self.actions = 0, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.n_resets += 1
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.actions.append(np.copy(action))
        return self.observation_space.sample(), float(self.np_random.normal()), False, False, {}


class Bandit(Noise):
    """One step, whose reward depends on the action alone."""

    def __init__(self, action_space, reward):
        super().__init__(spaces.Box(-1, 1, (1,), np.float32), action_space)
        self.reward = reward

    def step(self, action):
        obs, *_ = super().step(action)
        return obs, float(self.reward(action)), True, False, {}


def random_demos(env, n_episodes):
    env.action_space.seed(0)
    return record_demonstrations(lambda obs: env.action_space.sample(), env, n_episodes, seed=0)


@dataclass
class Case:
    algorithm: type
    action_space: spaces.Space

    def __str__(self):
        on_a_box = self.algorithm is NAC and isinstance(self.action_space, spaces.Box)
        return self.algorithm.__name__ + "_Box" * on_a_box

    def env(self, observation_space=VECTOR):
        return TimeLimit(Noise(*map(deepcopy, (observation_space, self.action_space))), 10)

    def demos(self, env=None, n_episodes=3):
        return random_demos(env or self.env(), n_episodes)

    @property
    def model_free(self):
        """The settings under which an update is the gradient of one loss for each row, and no more."""
        return {"imagination": False} if self.algorithm in (NAF, NAC) else {}

    def model(self, env=None, policy="MlpPolicy", **settings):
        small = {"learning_starts": 5, "batch_size": 8, "buffer_size": 500, "offline_steps": 20, "seed": 0}
        small["gradient_steps"] = 1
        policy_kwargs = {"net_arch": [16], **settings.pop("policy_kwargs", {})}
        return self.algorithm(policy, env or self.env(), policy_kwargs=policy_kwargs, **{**small, **settings})


CHOICES = spaces.Discrete(3, start=-1)
NAF_CASE, NAC_CASE = Case(NAF, spaces.Box(np.float32([0, -100]), np.float32([5, -20]))), Case(NAC, CHOICES)
NAC_BOX_CASE = Case(NAC, NAF_CASE.action_space)
BASELINE_CASES = [Case(algorithm, CHOICES) for algorithm in (QLearning, SoftQLearning, DQfD, PCL, BC)]
CASES = [NAF_CASE, NAC_CASE, NAC_BOX_CASE, *BASELINE_CASES, Case(CQL, CHOICES)]


def only(*algorithms):
    """Narrows the ``case`` fixture, for a slow test on which the other algorithms would take the same path."""
    cases = [case for case in CASES if case.algorithm in algorithms]
    return pytest.mark.parametrize("case", cases, ids=str)


class Each(BaseCallback):
    """Calls a function with itself at each step, and stops if that returns False."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def _on_step(self):
        return self.function(self) is not False


def draw(model, size, demo_fraction):
    """A batch as the model's objective gets it."""
    return model.learner.objective.draw(model.learner.replay, model.progress, size, demo_fraction)


def loss_terms(model, batch):
    return model.learner.objective(batch, model.policy)


def weights(network):
    return th.nn.utils.parameters_to_vector(network.parameters()).detach().cpu().clone()


def observations(space, n=32):
    space.seed(1)
    samples = [space.sample() for _ in range(n)]
    if isinstance(space, spaces.Dict):
        return {key: np.stack([sample[key] for sample in samples]) for key in space.spaces}
    return np.stack(samples)


def greedy(model, obs):
    return model.predict(obs, deterministic=True)[0]
