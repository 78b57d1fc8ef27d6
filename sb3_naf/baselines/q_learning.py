from typing import Any

import torch as th

from sb3_naf.baselines import losses
from sb3_naf.baselines.base import HardQAlgorithm
from sb3_naf.baselines.networks import DuellingHead
from sb3_naf.common.update import LossTerms


class QLearning(HardQAlgorithm):
    """
    Double Q-learning with a duelling network. Demonstrations are transitions like any others. It takes the
    arguments of ``QAlgorithm`` and ``EpsilonMixin``, with defaults for learning from scratch:

    :param exploration_initial_eps: The share of uniformly random actions at the start of ``learn``. ``"auto"`` is 1,
        until the model is given demonstrations: a pre-trained policy is not replaced by a random one.
    :param exploration_final_eps: That share after ``exploration_fraction`` of it, and in ``predict``
    """

    def __init__(
        self,
        *args: Any,
        exploration_initial_eps: Any = "auto",
        exploration_final_eps: float = 0.05,
        **kwargs: Any,
    ):
        self._starts_random_by_default = exploration_initial_eps == "auto"
        super().__init__(
            *args,
            exploration_initial_eps=1.0 if self._starts_random_by_default else exploration_initial_eps,
            exploration_final_eps=exploration_final_eps,
            **kwargs,
        )

    def set_demonstrations(self, demonstrations: Any) -> None:
        super().set_demonstrations(demonstrations)
        if demonstrations is not None and self._starts_random_by_default:
            self.exploration_initial_eps = None

    def _loss(self, head: DuellingHead, actions: th.Tensor, target: th.Tensor, demonstrated: th.Tensor) -> LossTerms:
        return {"td_loss": losses.squared_error(head.q_value(actions), target)}
