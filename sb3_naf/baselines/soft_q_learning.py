import torch as th

from sb3_naf.baselines import losses
from sb3_naf.baselines.base import SoftQAlgorithm
from sb3_naf.common.heads import SoftmaxHead
from sb3_naf.common.update import LossTerms


class SoftQLearning(SoftQAlgorithm):
    """
    Q-learning towards the soft value V = alpha log sum exp(Q / alpha). Demonstrations are transitions like any
    others. It takes the arguments of ``QAlgorithm``, ``TemperatureMixin`` and ``EpsilonMixin``.
    """

    def _loss(self, head: SoftmaxHead, actions: th.Tensor, target: th.Tensor, demonstrated: th.Tensor) -> LossTerms:
        return {"td_loss": losses.squared_error(head.q_value(actions), target)}
