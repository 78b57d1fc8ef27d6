from typing import Any

import torch as th

from sb3_naf.baselines import losses
from sb3_naf.baselines.base import HardQAlgorithm
from sb3_naf.baselines.networks import DuellingHead
from sb3_naf.common import arguments, rows
from sb3_naf.common.buffers import DemoReplayBuffer
from sb3_naf.common.update import Batch, LossTerms


class DQfD(HardQAlgorithm):
    """
    Deep Q-learning from Demonstrations (Hester et al. 2018, https://arxiv.org/abs/1704.03732): 1-step and n-step
    double Q-learning, a large-margin loss, weight decay and prioritised replay. It takes the arguments of
    ``QAlgorithm`` and ``EpsilonMixin``, and:

    :param margin: The lead that a demonstrated action's Q must have, in units of the rewards' scale
    :param margin_coef: The weight of the large-margin loss
    :param weight_decay: The weight of half the parameters' squared norm
    """

    default_n_steps = 10
    default_prioritized_replay = True
    loss_settings = ("margin", "margin_coef")

    def __init__(
        self, *args: Any, margin: float = 0.8, margin_coef: float = 1.0, weight_decay: float = 1e-5, **kwargs: Any
    ):
        self.margin = margin
        self.margin_coef = margin_coef
        self.weight_decay = weight_decay
        super().__init__(*args, **kwargs)

    def _check_settings(self) -> None:
        super()._check_settings()
        for name in ("margin", "margin_coef", "weight_decay"):
            arguments.require_size(name, getattr(self, name))

    def _extras(self, buffer: DemoReplayBuffer, chosen: rows.Rows) -> dict[str, Any]:
        return self._first_steps(buffer, chosen)

    def _target(self, batch: Batch) -> th.Tensor:
        """The 1-step target, and beside it the n-step one if that is another."""
        target = super()._target(batch)
        return target if batch.extras is None else th.cat((self._bootstrap(**batch.extras), target), dim=1)

    def _loss(self, head: DuellingHead, actions: th.Tensor, target: th.Tensor, demonstrated: th.Tensor) -> LossTerms:
        q_value = head.q_value(actions)
        terms = {"td_loss": losses.squared_error(q_value, target[:, :1])}
        if target.shape[1] > 1:
            terms["n_step_loss"] = losses.squared_error(q_value, target[:, 1:])
        terms["margin_loss"] = self.margin_coef * losses.large_margin(head.logits, actions, demonstrated, self.margin)
        return terms
