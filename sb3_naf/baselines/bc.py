import torch as th

from sb3_naf.algorithm import QAlgorithm
from sb3_naf.baselines import losses, policies
from sb3_naf.baselines.base import DoubleQ, HardQSettings
from sb3_naf.learning.objective import LossTerms, Objective
from sb3_naf.networks.heads import SoftmaxHead
from sb3_naf.networks.policies import QPolicy
from sb3_naf.replay.batch import Batch


class CrossEntropy(DoubleQ):
    def target(self, batch: Batch, policy: QPolicy) -> th.Tensor:
        # Cloning reads no target, which would cost two more passes through the network. Priorities do.
        return batch.rewards if batch.rows is None else super().target(batch, policy)

    def terms(self, head: SoftmaxHead, actions: th.Tensor, target: th.Tensor, demonstrated: th.Tensor) -> LossTerms:
        return {"cloning_loss": losses.cross_entropy(head.log_prob(actions))}


class BC(QAlgorithm):
    """
    Behaviour cloning in the offline phase. Online it is double Q-learning, whose advantages start as the clone's
    logits. It takes the arguments of ``QAlgorithm`` and of ``HardQSettings``.
    """

    policy_aliases, settings_class = policies.HARD, HardQSettings

    def make_objective(self, settings: HardQSettings, offline: bool) -> Objective:
        return CrossEntropy(settings) if offline else DoubleQ(settings)
