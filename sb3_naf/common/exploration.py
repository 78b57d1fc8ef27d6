"""Choosing the actions of training, and capping how far they stray from the greedy ones."""

from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.utils import obs_as_tensor

from sb3_naf.common.actions import to_buffer
from sb3_naf.common.arguments import checked_deviation
from sb3_naf.common.batches import ReplayAlgorithm
from sb3_naf.common.policies import QPolicy


class ExploringAlgorithm(ReplayAlgorithm):
    """From the policy's samples to the actions that are executed. ``QAlgorithm`` documents the settings."""

    policy: QPolicy

    # It is kept under its own name in the instance's dict, which is what SB3 saves, and what load() writes to.
    @property
    def max_deviation(self) -> Any:
        """How far an explored action may lie from the greedy one. A new value takes effect at once."""
        return vars(self)["max_deviation"]

    @max_deviation.setter
    def max_deviation(self, value: Any) -> None:
        vars(self)["max_deviation"] = self.policy.max_deviation = checked_deviation(value, self.action_space)

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        is_capped = self.policy.max_deviation is not None
        if self.num_timesteps < learning_starts and not self.policy.q_net.n_calibrations.any():
            random = super()._sample_action(learning_starts, action_noise, n_envs)
            if not is_capped:
                return random
            actions = np.clip(random[1].reshape(n_envs, -1), *self._near_greedy())
        elif not is_capped:
            actions = self._explore(self._policy_actions(deterministic=False), action_noise)
        else:
            # The policy caps its own noise, so a choice beyond the cap is a safety filter's, and it stands.
            chosen = self._policy_actions(deterministic=False)
            actions = self._explore(chosen.copy(), action_noise)
            if not np.array_equal(actions, chosen):
                low, high = self._near_greedy()
                actions = np.clip(actions, np.minimum(low, chosen), np.maximum(high, chosen))
        return self.policy.to_env(actions), actions

    def _policy_actions(self, deterministic: bool) -> np.ndarray:
        """For the last observations, as the replay buffer holds them."""
        obs: Any = self._last_obs
        kind = type(self.policy)
        stock = BaseAlgorithm.predict, QPolicy.predict, QPolicy._predict
        if (type(self).predict, kind.predict, kind._predict) == stock:
            noise = None if deterministic else self._next_noise()
            return self.policy.act(obs_as_tensor(obs, self.device), deterministic, noise)
        # A subclass's predict may be a safety filter: as in SB3, it chooses the actions.
        return to_buffer(self.predict(obs, deterministic=deterministic)[0], self.action_space)

    def _near_greedy(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest actions that ``max_deviation`` allows."""
        greedy, limit = self._policy_actions(deterministic=True), self.policy.deviation_limit()
        return greedy - limit, greedy + limit

    def _next_noise(self) -> np.ndarray | None:
        """The random numbers behind the policy's next sample, if they should not be fresh."""
        return None

    def _explore(self, actions: np.ndarray, action_noise: ActionNoise | None) -> np.ndarray:
        """Add any further exploration to the policy's sampled actions, which are as the replay buffer holds them."""
        if action_noise is not None:
            actions = np.clip(actions + np.reshape(action_noise(), (len(actions), -1)), -1, 1)
        return actions
