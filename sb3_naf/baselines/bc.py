import torch as th

from sb3_naf.baselines import losses
from sb3_naf.baselines.base import HardQAlgorithm
from sb3_naf.baselines.networks import DuellingHead
from sb3_naf.common.update import Batch, LossTerms


class BC(HardQAlgorithm):
    """
    Behaviour cloning in the offline phase. Online it is double Q-learning, whose advantages start as the clone's
    logits. It takes the arguments of ``QAlgorithm`` and ``EpsilonMixin``.
    """

    loss_settings = ("_is_offline",)

    def _target(self, batch: Batch) -> th.Tensor:
        # Cloning reads no target, which would cost two more passes through the network. Priorities do.
        return batch.rewards if self._is_offline and batch.rows is None else super()._target(batch)

    def _loss(self, head: DuellingHead, actions: th.Tensor, target: th.Tensor, demonstrated: th.Tensor) -> LossTerms:
        if self._is_offline:
            return {"cloning_loss": losses.cross_entropy(head.log_prob(actions))}
        return {"td_loss": losses.squared_error(head.q_value(actions), target)}
