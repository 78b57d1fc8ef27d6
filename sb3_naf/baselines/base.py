"""What the baselines share: their settings, and the target of those with a hard maximum."""

from dataclasses import dataclass

import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_naf.arguments import share
from sb3_naf.baselines import losses
from sb3_naf.learning.objective import LossTerms, TDObjective
from sb3_naf.networks.heads import SoftmaxHead
from sb3_naf.networks.policies import QPolicy
from sb3_naf.settings import EpsilonSettings, SoftSettings, setting

_DISCRETE = spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary
_REMEDY = "It needs Discrete, MultiDiscrete or MultiBinary actions. Use NAF or NAC for a Box."


@dataclass(frozen=True, kw_only=True)
class SoftQSettings(SoftSettings):
    """V is the soft maximum of Q, and actions are sampled from the softmax."""

    action_spaces, other_actions_remedy = _DISCRETE, _REMEDY


@dataclass(frozen=True, kw_only=True)
class HardQSettings(EpsilonSettings):
    """V is the maximum of Q, and actions are epsilon-greedy."""

    action_spaces, other_actions_remedy = _DISCRETE, _REMEDY

    exploration_final_eps: float = setting(0.01, share, in_loss=False)


class SquaredError(TDObjective):
    """1/2 (Q(s, a) - r - gamma V'(s'))^2"""

    def terms(self, head: SoftmaxHead, actions: th.Tensor, target: th.Tensor, demonstrated: th.Tensor) -> LossTerms:
        return {"td_loss": losses.squared_error(head.q_value(actions), target)}


class DoubleQ(SquaredError):
    """The same, with V'(s') = Q'(s', argmax Q(s', .))."""

    def next_value(self, policy: QPolicy, next_observations: PyTorchObs) -> th.Tensor:
        # The choice is the greedy policy's, so without dropout or a batch's own statistics.
        extractor = policy.q_net.features_extractor
        training = extractor.training
        try:
            extractor.train(False)
            best = policy.q_net.forward(next_observations, with_value=False).best_action()
        finally:
            extractor.train(training)
        return policy.q_net_target.forward(next_observations).q_value(best)
