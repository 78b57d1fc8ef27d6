"""What the baselines with a hard maximum share, and those with a soft one. Neither base has a loss."""

from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_naf.baselines import policies
from sb3_naf.common.algorithm import QAlgorithm
from sb3_naf.common.mixins import EpsilonMixin, TemperatureMixin


class Baseline(QAlgorithm):
    """Discrete actions, and NAC's target update, share of demonstrations and averaged policy."""

    action_spaces = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
    other_actions_remedy = "It needs Discrete, MultiDiscrete or MultiBinary actions. Use NAF or NAC for a Box."
    default_n_steps = 3
    default_tau = 0.03
    default_demo_fraction = 0.25
    acts_with_average = True
    loss_settings: ClassVar[tuple[str, ...]] = ()


class SoftQAlgorithm(TemperatureMixin, EpsilonMixin, Baseline):
    """V is the soft maximum of Q, and actions are sampled from the softmax."""

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": policies.SoftQPolicy,
        "CnnPolicy": policies.SoftQCnnPolicy,
        "MultiInputPolicy": policies.SoftQMultiInputPolicy,
    }


class HardQAlgorithm(EpsilonMixin, Baseline):
    """V is the maximum of Q, targets are those of double Q-learning, and actions are epsilon-greedy."""

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": policies.HardQPolicy,
        "CnnPolicy": policies.HardQCnnPolicy,
        "MultiInputPolicy": policies.HardQMultiInputPolicy,
    }

    def __init__(self, *args: Any, exploration_final_eps: float = 0.01, **kwargs: Any):
        super().__init__(*args, exploration_final_eps=exploration_final_eps, **kwargs)

    def _sync_policy(self) -> None:
        super()._sync_policy()
        self.policy.acting_net.epsilon.fill_(self.exploration_final_eps)

    def _sample_action(self, *args: Any, **kwargs: Any) -> tuple[np.ndarray, np.ndarray]:
        # The schedule is for training alone: predict() keeps the final rate.
        self.policy.acting_net.epsilon.fill_(self._update_exploration_rate())
        try:
            return super()._sample_action(*args, **kwargs)
        finally:
            self._sync_policy()

    def _explore(self, actions: np.ndarray, action_noise: ActionNoise | None) -> np.ndarray:
        """The policy has already explored."""
        return actions

    def _next_value(self, next_observations: PyTorchObs) -> th.Tensor:
        """Q'(s', argmax Q(s', .))"""
        # The choice is the greedy policy's, so without dropout or a batch's own statistics.
        extractor = self.q_net.features_extractor
        training = extractor.training
        try:
            extractor.train(False)
            best = self.q_net.forward(next_observations, with_value=False).best_action()
        finally:
            extractor.train(training)
        return self.q_net_target.forward(next_observations).q_value(best)
