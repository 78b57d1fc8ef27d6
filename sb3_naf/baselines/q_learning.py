from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sb3_naf.algorithm import QAlgorithm
from sb3_naf.arguments import share
from sb3_naf.baselines import policies
from sb3_naf.baselines.base import DoubleQ, HardQSettings
from sb3_naf.learning.objective import Objective
from sb3_naf.settings import setting


@dataclass(frozen=True, kw_only=True)
class QLearningSettings(HardQSettings):
    """Defaults for learning from scratch."""

    #: By default, or with ``"auto"``, 1 until there are demonstrations: a random policy would replace theirs.
    exploration_initial_eps: float | None = setting(
        lambda s: None if s.job.demonstrated else 1.0, share, nullable=True, in_loss=False
    )
    exploration_final_eps: float = setting(0.05, share, in_loss=False)

    @classmethod
    def choices(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        return {k: v for k, v in super().choices(given).items() if k != "exploration_initial_eps" or v != "auto"}


class QLearning(QAlgorithm):
    """
    Double Q-learning with a duelling network. Demonstrations are transitions like any others. It takes the
    arguments of ``QAlgorithm`` and of ``QLearningSettings``.
    """

    policy_aliases, settings_class = policies.HARD, QLearningSettings

    def make_objective(self, settings: QLearningSettings, offline: bool) -> Objective:
        return DoubleQ(settings)
