import math
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import get_action_dim
from stable_baselines3.common.type_aliases import GymEnv

from sb3_naf.common import arguments, losses
from sb3_naf.common.heads import QuadraticHead
from sb3_naf.common.update import LossTerms
from sb3_naf.naf.imagination import ImaginingAlgorithm
from sb3_naf.naf.policies import CnnPolicy, MlpPolicy, MultiInputPolicy, NAFPolicy

# For one action dimension. More dimensions each get less, or the actions would seldom be near the best one.
DEFAULT_EXPLORATION_STD = 0.6
# A model needs less, since it tries the other actions.
IMAGINING_EXPLORATION_STD = 0.5
# A policy from a log is worth staying near.
DEMONSTRATED_EXPLORATION_STD = 0.2
DEMONSTRATED_CORRELATION = 0.6
# With one action, white noise averages out before it reaches new states. With several, lasting noise drives the system
# away from the states that matter.
SINGLE_ACTION_CORRELATION = 0.9
# Episodes that drag on for more steps than this, as a lander's hovering does, need some lasting noise all the same.
LONG_EPISODE = 100
# In deviations of the noise. The trained network is ahead of its average, and its changes of mind explore too.
MAX_LEAD = 2.0
CLONING_WEIGHT = 2.0
OFFLINE_EXPECTILE = 0.7
# P shares its trunk with mu, which matters more.
OFFLINE_PRECISION_WEIGHT = 0.1


class NAF(ImaginingAlgorithm):
    """
    Normalized Advantage Functions (Gu et al. 2016, https://arxiv.org/abs/1603.00748): Q-learning for ``Box``
    actions, with Q quadratic in the action. It takes the arguments of ``QAlgorithm``, and:

    :param imagination: Learn from steps imagined under a fitted local model. By default it does where there are
        several actions, the observation is a vector, and there are no demonstrations.
    :param exploration_std: The size of the exploration noise, where the action bounds are -1 and 1. Its shape
        follows the inverse of the learnt precision. By default 0.6 / dimensions ** 0.25, with 0.5 for 0.6 under
        ``imagination`` and 0.2 once the model has trained with demonstrations, or 0 with ``action_noise``.
    :param exploration_correlation: The correlation of that noise from one step to the next. By default 0.9 for
        one action and 0 for several, 1 / dimensions under ``imagination`` in long episodes, or 0.6 once the model has
        trained with demonstrations.
    :param td_loss: ``"mse"``, ``"huber"`` or ``"mae"``. By default Huber's with demonstrations, and else the first.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    action_spaces = (spaces.Box,)
    other_actions_remedy = "It needs a Box. Use NAC for Discrete, MultiDiscrete and MultiBinary actions."
    default_n_steps = 3
    default_tau = 0.01
    loss_settings = ("td_loss", "_is_offline", "_uses_demonstrations", "_imagines", "n_steps")

    def __init__(
        self,
        policy: str | type[NAFPolicy],
        env: GymEnv | str | None,
        *args: Any,
        exploration_std: float | None = None,
        exploration_correlation: float | None = None,
        td_loss: str | None = None,
        **kwargs: Any,
    ):
        self.exploration_std = exploration_std
        self.exploration_correlation = exploration_correlation
        self.td_loss = td_loss
        self._noise = np.empty(0)
        super().__init__(policy, env, *args, **kwargs)

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.exploration_std is not None:
            arguments.require_range("exploration_std", self.exploration_std, 0)
        if self.exploration_correlation is not None:
            arguments.require_range("exploration_correlation", self.exploration_correlation, 0, 1)
        if self.td_loss is not None and self.td_loss not in losses.TD_LOSSES:
            raise ValueError(f"td_loss must be one of {list(losses.TD_LOSSES)}, not {self.td_loss!r}.")

    def _sync_policy(self) -> None:
        super()._sync_policy()
        size = IMAGINING_EXPLORATION_STD if self._has_model else DEFAULT_EXPLORATION_STD
        size = DEMONSTRATED_EXPLORATION_STD if self._had_demonstrations else size
        default = size / get_action_dim(self.action_space) ** 0.25 if self.action_noise is None else 0.0
        self.policy.exploration_std.fill_(default if self.exploration_std is None else self.exploration_std)
        self.policy.max_lead = MAX_LEAD * float(self.policy.exploration_std) * self._imagines

    def _next_noise(self) -> np.ndarray:
        fresh = np.random.standard_normal((self.n_envs, math.prod(self.action_space.shape or ())))
        kept = self.exploration_correlation
        if kept is None:
            n_actions = fresh.shape[1]
            drags_on = self._imagines and self._steps_seen > LONG_EPISODE * (self._ends_seen + 1)
            from_scratch = SINGLE_ACTION_CORRELATION if n_actions == 1 else drags_on / n_actions
            kept = DEMONSTRATED_CORRELATION if self._had_demonstrations else from_scratch
        self._noise = kept * self._noise + (1 - kept**2) ** 0.5 * fresh if self._noise.shape == fresh.shape else fresh
        return self._noise

    def _td_loss(self, estimate: th.Tensor, target: th.Tensor) -> th.Tensor:
        # A few large errors would throw mu off the policy that it has learnt from a log.
        return losses.td_loss(estimate, target, self.td_loss or ("huber" if self._uses_demonstrations else "mse"))

    def _loss(self, head: QuadraticHead, actions: th.Tensor, target: th.Tensor, demonstrated: th.Tensor) -> LossTerms:
        if self._is_offline:
            # A log does not show what other actions would have done, so TD errors cannot place mu, nor V above it.
            precision_error = self._td_loss(head.with_fixed_peak().q_value(actions), target)
            terms = {
                "td_loss": OFFLINE_PRECISION_WEIGHT * precision_error,
                "value_loss": losses.expectile_loss(head.value, target, OFFLINE_EXPECTILE),
            }
        else:
            terms = {
                "td_loss": self._td_loss(head.q_value(actions), target),
                "box_penalty": losses.box_penalty(head.mean),
            }
        if self._uses_demonstrations:
            cloning = losses.weighted_cloning(head.mean, actions, target - head.value, demonstrated)
            terms["cloning_loss"] = CLONING_WEIGHT * cloning
        return terms
