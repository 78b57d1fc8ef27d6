from typing import ClassVar

from stable_baselines3.common.policies import BasePolicy

from sb3_naf.algorithm import QAlgorithm
from sb3_naf.learning.objective import Objective
from sb3_naf.nac.objective import NACObjective
from sb3_naf.nac.policies import CnnPolicy, MlpPolicy, MultiInputPolicy
from sb3_naf.nac.settings import NACSettings


class NAC(QAlgorithm):
    """
    Normalized Actor-Critic (Gao et al. 2018, https://arxiv.org/abs/1802.05313): one objective that learns from
    demonstrations and from the environment. It takes the arguments of ``QAlgorithm`` and of ``NACSettings``.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    settings_class = NACSettings

    def make_objective(self, settings: NACSettings, offline: bool) -> Objective:
        return NACObjective(settings, settings.plans)
