from typing import ClassVar

from stable_baselines3.common.policies import BasePolicy

from sb3_naf.algorithm import QAlgorithm
from sb3_naf.learning.objective import Objective
from sb3_naf.naf.objectives import ImaginedObjective, NAFObjective, OfflineObjective
from sb3_naf.naf.policies import CnnPolicy, MlpPolicy, MultiInputPolicy
from sb3_naf.naf.settings import NAFSettings


class NAF(QAlgorithm):
    """
    Normalized Advantage Functions (Gu et al. 2016, https://arxiv.org/abs/1603.00748): Q-learning for ``Box``
    actions, with Q quadratic in the action. It takes the arguments of ``QAlgorithm`` and of ``NAFSettings``.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    settings_class = NAFSettings

    def make_objective(self, settings: NAFSettings, offline: bool) -> Objective:
        if offline:
            return OfflineObjective(settings)
        return ImaginedObjective(settings, settings.plans) if settings.imagination else NAFObjective(settings)
