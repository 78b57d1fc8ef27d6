from sb3_naf.algorithm import QAlgorithm
from sb3_naf.baselines import policies
from sb3_naf.baselines.base import SoftQSettings, SquaredError
from sb3_naf.learning.objective import Objective


class SoftQLearning(QAlgorithm):
    """
    Q-learning towards the soft value V = alpha log sum exp(Q / alpha). Demonstrations are transitions like any
    others. It takes the arguments of ``QAlgorithm`` and of ``SoftQSettings``.
    """

    policy_aliases, settings_class = policies.SOFT, SoftQSettings

    def make_objective(self, settings: SoftQSettings, offline: bool) -> Objective:
        return SquaredError(settings)
