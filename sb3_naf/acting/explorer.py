"""Choosing the actions of training, and capping how far they stray from the greedy ones."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.utils import obs_as_tensor

from sb3_naf.actions import to_buffer
from sb3_naf.learning.progress import Progress
from sb3_naf.limits import Range
from sb3_naf.networks.policies import QPolicy
from sb3_naf.settings import Settings


@dataclass
class LastingNoise:
    """Standard normal numbers that are correlated from one step to the next."""

    last: np.ndarray | None = None

    def __call__(self, shape: tuple[int, ...], correlation: float) -> np.ndarray:
        fresh = np.random.standard_normal(shape)
        if self.last is not None and self.last.shape == shape:
            fresh = correlation * self.last + (1 - correlation**2) ** 0.5 * fresh
        self.last = fresh
        return fresh


class Explorer:
    """
    From observations to explored actions, which are flat and as the replay buffer holds them.

    :param progress: Tells how long episodes are
    :param noise: The noise to go on from
    """

    def __init__(
        self, policy: QPolicy, settings: Settings, progress: Progress | None = None, noise: LastingNoise | None = None
    ):
        self.policy, self.settings = policy, settings
        self.progress, self.noise = progress or Progress(), noise or LastingNoise()

    def epsilon(self, progress_remaining: float) -> float:
        """The share of uniformly random actions at this point of a run."""
        settings, elapsed = self.settings, 1 - progress_remaining
        rate, initial = settings.exploration_final_eps, settings.exploration_initial_eps
        if initial is not None and elapsed < settings.exploration_fraction:
            rate += (initial - rate) * (1 - elapsed / settings.exploration_fraction)
        return rate

    def act(
        self,
        obs: Any,
        n_envs: int,
        warm_up: bool = False,
        epsilon: float = 0.0,
        action_noise: ActionNoise | None = None,
        predict: Callable[..., Any] | None = None,
        allowed: Range | None = None,
    ) -> np.ndarray:
        """
        An action for each of a batch of observations.

        :param warm_up: Act at random, unless the policy has been trained
        :param epsilon: The share of uniformly random actions
        :param action_noise: Added to ``Box`` actions
        :param predict: Chooses in place of the policy. It may be a safety filter, so its choice is never capped.
        :param allowed: What the limits leave. The policy explores around the best of it, and ``to_env`` enforces it.
        """
        policy, choose = self.policy, partial(self._choose, obs, predict, allowed)
        if warm_up and not policy.is_trained:
            chosen, actions = None, self._with_noise(self._uniform(n_envs), action_noise)
        else:
            chosen, epsilon = self._sample(choose, n_envs, epsilon, own_noise=predict is None)
            actions = self._with_noise(chosen.copy() if epsilon else chosen, action_noise)
            if epsilon > 0:
                for row in np.flatnonzero(np.random.random(n_envs) < epsilon):
                    actions[row] = self._uniform(1)[0]
        # The policy caps its own noise.
        if policy.max_deviation is None or np.array_equal(actions, chosen):  # type: ignore[arg-type]
            return actions
        greedy, limit = choose(True, None), policy.deviation_limit()
        chosen = greedy if chosen is None else chosen
        return np.clip(actions, np.minimum(greedy - limit, chosen), np.maximum(greedy + limit, chosen))

    def _sample(self, choose: Any, n_envs: int, epsilon: float, own_noise: bool) -> tuple[np.ndarray, float]:
        """The policy's own exploration, and the part of ``epsilon`` that is left to add."""
        policy, final = self.policy, self.settings.exploration_final_eps
        correlation = self.settings.noise_correlation(self.progress.episode_length) if own_noise else None
        noise = None if correlation is None else self.noise((n_envs, policy.q_net.sizes[0]), correlation)
        if not policy.set_epsilon(epsilon):
            return choose(False, noise), epsilon
        try:
            return choose(False, noise), 0.0
        finally:
            # The schedule is for training alone: predict() keeps the final rate.
            policy.set_epsilon(final)

    def _choose(self, obs: Any, predict: Any, allowed: Range | None, deterministic: bool, noise: Any) -> np.ndarray:
        if predict is None:
            return self.policy.act(obs_as_tensor(obs, self.policy.device), deterministic, noise, allowed)
        return to_buffer(predict(obs, deterministic=deterministic)[0], self.policy.action_space)

    def _uniform(self, n: int) -> np.ndarray:
        policy = self.policy
        actions = np.array([policy.action_space.sample() for _ in range(n)])
        return (policy.scale_action(actions) if policy.squash_output else actions).reshape(n, -1)

    @staticmethod
    def _with_noise(actions: np.ndarray, noise: ActionNoise | None) -> np.ndarray:
        return actions if noise is None else np.clip(actions + np.reshape(noise(), (len(actions), -1)), -1, 1)
