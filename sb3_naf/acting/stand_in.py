"""Building a model from spaces alone."""

from copy import deepcopy
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from stable_baselines3.her import HerReplayBuffer

from sb3_naf.demonstrations import Demonstrations


class _Spaces(gym.Env):
    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space):
        # Copies, because the model seeds its action space.
        self.observation_space, self.action_space = deepcopy(observation_space), deepcopy(action_space)


def stand_in(algorithm: str, pair: Any, demonstrations: Any, replay_buffer_class: type | None) -> VecEnv:
    """Something for SB3's constructor to check and to transpose as it would the real environment. It cannot run."""
    if pair is None and isinstance(demonstrations, Demonstrations):
        pair = demonstrations.observation_space, demonstrations.action_space
    if pair is None or len(pair) != 2 or not all(isinstance(space, spaces.Space) for space in pair):
        raise ValueError(
            f"{algorithm} needs an environment, its id, or (observation_space, action_space) to know the spaces. With "
            "None, pass demonstrations=load_demonstrations(source, (observation_space, action_space))."
        )
    if replay_buffer_class is not None and issubclass(replay_buffer_class, HerReplayBuffer):
        raise ValueError("HerReplayBuffer needs an environment. Give replay_buffer_class to load(path, env) later.")
    return DummyVecEnv([lambda: _Spaces(*pair)])
