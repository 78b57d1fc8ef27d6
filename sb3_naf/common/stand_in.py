"""Building a model from its demonstrations' spaces, with no environment."""

from copy import deepcopy
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from stable_baselines3.her import HerReplayBuffer

from sb3_naf.demonstrations import Demonstrations


class _Spaces(gym.Env):
    def __init__(self, demonstrations: Demonstrations):
        # Copies, because the model seeds its action space.
        self.observation_space = deepcopy(demonstrations.observation_space)
        self.action_space = deepcopy(demonstrations.action_space)


def stand_in(algorithm: str, demonstrations: Any, replay_buffer_class: type | None) -> VecEnv:
    """Something for SB3's constructor to check and to transpose as it would the real environment. It cannot run."""
    if not isinstance(demonstrations, Demonstrations):
        raise ValueError(
            f"{algorithm} needs an environment, or its id, to know the spaces. Without one, pass "
            "demonstrations=load_demonstrations(source, (observation_space, action_space))."
        )
    if replay_buffer_class is not None and issubclass(replay_buffer_class, HerReplayBuffer):
        raise ValueError("HerReplayBuffer needs an environment. Give replay_buffer_class to load(path, env) later.")
    return DummyVecEnv([lambda: _Spaces(demonstrations)])
