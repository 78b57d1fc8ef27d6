"""An algorithm from outside the package, through public names only. The shared suite runs on it."""

from dataclasses import dataclass

import torch as th

from sb3_naf import QAlgorithm, TDObjective, setting
from sb3_naf.baselines import HardQSettings, QLearning


@dataclass(frozen=True, kw_only=True)
class CQLSettings(HardQSettings):
    caution: float = setting(0.1)


class Conservative(TDObjective):
    def terms(self, head, actions, target, demonstrated):
        return {
            "td_loss": th.nn.functional.mse_loss(head.q_value(actions), target),
            "conservative_loss": -self.settings.caution * (demonstrated * head.log_prob(actions)).mean(),
        }


class CQL(QAlgorithm):
    policy_aliases, settings_class = QLearning.policy_aliases, CQLSettings

    def make_objective(self, settings, offline):
        return Conservative(settings)
