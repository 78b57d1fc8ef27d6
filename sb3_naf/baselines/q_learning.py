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
        until the model trains with demonstrations: a pre-trained policy is not replaced by a random one.
    :param exploration_final_eps: That share after ``exploration_fraction`` of it, and in ``predict``
    """

    def __init__(
        self,
        *args: Any,
        exploration_initial_eps: Any = "auto",
        exploration_final_eps: float = 0.05,
        **kwargs: Any,
    ):
        super().__init__(
            *args,
            exploration_initial_eps=exploration_initial_eps,
            exploration_final_eps=exploration_final_eps,
            **kwargs,
        )

    def _initial_eps(self) -> float | None:
        if self.exploration_initial_eps != "auto":
            return self.exploration_initial_eps
        return None if self._had_demonstrations else 1.0

    def _loss(self, head: DuellingHead, actions: th.Tensor, target: th.Tensor, demonstrated: th.Tensor) -> LossTerms:
        return {"td_loss": losses.squared_error(head.q_value(actions), target)}
