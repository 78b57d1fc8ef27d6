"""Settings that several algorithms share, for any action space. List a mixin before ``QAlgorithm`` in the bases."""

from typing import Any

import numpy as np
from stable_baselines3.common.noise import ActionNoise

from sb3_naf.common import arguments
from sb3_naf.common.actions import to_buffer
from sb3_naf.common.algorithm import QAlgorithm
from sb3_naf.common.update import LossTerms

# ent_coef="auto", as a share of the rewards' root mean square.
AUTO_TEMPERATURE = 0.05


class TemperatureMixin(QAlgorithm):
    """
    The temperature of a soft Q-function.

    :param ent_coef: The temperature, in the units of the rewards. ``"auto"`` follows their scale.
    """

    def __init__(self, *args: Any, ent_coef: float | str = "auto", **kwargs: Any):
        self.ent_coef = ent_coef
        self._auto_temperature = AUTO_TEMPERATURE
        super().__init__(*args, **kwargs)

    def _migrate(self) -> None:
        super()._migrate()
        if self.format < 2:
            self._auto_temperature = 0.1

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.ent_coef != "auto":
            arguments.require_range('ent_coef, unless "auto",', self.ent_coef, 0, exclusive=True)

    def _sync_policy(self) -> None:
        super()._sync_policy()
        scale = float(self.q_net.reward_scale)
        temperature = self._auto_temperature if self.ent_coef == "auto" else float(self.ent_coef) / scale
        for network in (self.q_net, self.q_net_target):
            network.temperature.fill_(temperature)

    def _record(self, prefix: str, terms: LossTerms) -> None:
        super()._record(prefix, terms)
        self.logger.record(f"{prefix}/ent_coef", self.q_net.temperature.item() * self.q_net.reward_scale.item())


class EpsilonMixin(QAlgorithm):
    """
    A share of uniformly random actions, on DQN's schedule.

    :param exploration_final_eps: The share of uniformly random actions
    :param exploration_initial_eps: That share at the start of ``learn``; by default the final one
    :param exploration_fraction: The part of ``learn`` over which it moves from one to the other
    """

    def __init__(
        self,
        *args: Any,
        exploration_final_eps: float = 0.0,
        exploration_initial_eps: float | None = None,
        exploration_fraction: float = 0.1,
        **kwargs: Any,
    ):
        self.exploration_final_eps = exploration_final_eps
        self.exploration_initial_eps = exploration_initial_eps
        self.exploration_fraction = exploration_fraction
        self.exploration_rate = 0.0
        super().__init__(*args, **kwargs)

    def _check_settings(self) -> None:
        super()._check_settings()
        arguments.require_range("exploration_final_eps", self.exploration_final_eps, 0, 1)
        arguments.require_range("exploration_initial_eps", self._initial_eps() or 0, 0, 1)
        arguments.require_range("exploration_fraction", self.exploration_fraction, 0)

    def _initial_eps(self) -> float | None:
        return self.exploration_initial_eps

    def _update_exploration_rate(self) -> float:
        rate, elapsed = self.exploration_final_eps, 1 - self._current_progress_remaining
        if (initial := self._initial_eps()) is not None and elapsed < self.exploration_fraction:
            rate += (initial - rate) * (1 - elapsed / self.exploration_fraction)
        self.exploration_rate = rate
        if rate > 0:
            self.logger.record("rollout/exploration_rate", rate)
        return rate

    def _explore(self, actions: np.ndarray, action_noise: ActionNoise | None) -> np.ndarray:
        actions = super()._explore(actions, action_noise)
        if (rate := self._update_exploration_rate()) > 0:
            for row in np.flatnonzero(np.random.random(len(actions)) < rate):
                actions[row] = to_buffer(np.array([self.action_space.sample()]), self.action_space)[0]
        return actions
