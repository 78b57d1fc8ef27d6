"""Stepping an environment whose every step is too expensive to lose."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import MaybeCallback, RolloutReturn, TrainFreq
from stable_baselines3.common.utils import should_collect_more_steps
from stable_baselines3.common.vec_env import VecEnv

from sb3_naf.common import replay
from sb3_naf.common.checks import find_fault, is_finite
from sb3_naf.common.interrupts import InterruptGuard

File = str | Path | io.BufferedIOBase

_NOT_FINITE = (
    "The environment returned {what} with a NaN or an infinity at step {step}. It was not stored and the model is "
    "intact: save it, fix the environment, and go on with learn(..., reset_num_timesteps=False)."
)


class CarefulAlgorithm(OffPolicyAlgorithm):
    """
    SB3's rollouts, except that a step is stored even if training stops on it, a reset closes the open episodes,
    and a NaN stops training before anything learns from it.
    """

    replay_buffer: ReplayBuffer
    train_freq: TrainFreq  # type: ignore[assignment]

    def __init__(self, *args: Any, **kwargs: Any):
        super().__init__(*args, **kwargs)
        self._guard = InterruptGuard()
        # As in SB3, callbacks see a step, and may edit it, before it is stored.
        self._unstored_step: tuple[Any, ...] | None = None

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_guard", "_unstored_step"]

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        if reset_num_timesteps or self._last_obs is None:
            replay.close_episodes(self.replay_buffer)
        statistics = self._normalizer_statistics()
        result = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)
        self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
        if not is_finite(self._last_obs):
            self._reject("a first observation", statistics)
        return result

    def collect_rollouts(
        self,
        env: VecEnv,
        callback: BaseCallback,
        train_freq: TrainFreq,
        replay_buffer: ReplayBuffer,
        action_noise: ActionNoise | None = None,
        learning_starts: int = 0,
        log_interval: int | None = None,
    ) -> RolloutReturn:
        # Callbacks read these local variables by SB3's names.
        num_collected_steps, num_collected_episodes = 0, 0
        callback.on_rollout_start()
        while should_collect_more_steps(train_freq, num_collected_steps, num_collected_episodes):
            actions, buffer_actions = self._sample_action(learning_starts, action_noise, env.num_envs)
            try:
                with self._guard:
                    new_obs, rewards, dones, infos = self._checked_step(env, actions)
                    self._unstored_step = replay_buffer, buffer_actions, new_obs, rewards, dones, infos
                    self.num_timesteps += env.num_envs
                num_collected_steps += 1
                callback.update_locals(locals())
                continue_training = callback.on_step()
            finally:
                self._store_step()
            self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
            self._on_step()
            for idx in dones.nonzero()[0]:
                num_collected_episodes += 1
                self._episode_num += 1
                if action_noise is not None:
                    action_noise.reset(**({"indices": [idx]} if env.num_envs > 1 else {}))
                if log_interval is not None and self._episode_num % log_interval == 0:
                    self.dump_logs()
            if not continue_training:
                return RolloutReturn(num_collected_steps * env.num_envs, num_collected_episodes, False)
        callback.on_rollout_end()
        return RolloutReturn(num_collected_steps * env.num_envs, num_collected_episodes, True)

    def _checked_step(self, env: VecEnv, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, list[Any]]:
        statistics = self._normalizer_statistics()
        try:
            new_obs, rewards, dones, infos = env.step(actions)
        except BaseException:
            # Where the environment stands is now unknown, so the next learn() resets it.
            self._last_obs = None
            raise
        normalizer = self._vec_normalize_env
        # VecNormalize can clip an infinity away, but the buffer would store it.
        raw = (new_obs, rewards) if normalizer is None else (normalizer.old_obs, normalizer.old_reward)
        if fault := find_fault(*raw, infos):
            self._reject(fault, statistics)
        return new_obs, rewards, dones, infos

    def _normalizer_statistics(self) -> list[tuple[Any, dict[str, Any]]]:
        """Each running mean of ``VecNormalize`` with its present state. Updates rebind it, so no copy is needed."""
        if (normalizer := self._vec_normalize_env) is None:
            return []
        observed = getattr(normalizer, "obs_rms", {})
        means = [normalizer.ret_rms, *(observed.values() if isinstance(observed, dict) else [observed])]
        return [(mean, vars(mean).copy()) for mean in means]

    def _reject(self, what: str, statistics: list[tuple[Any, dict[str, Any]]]) -> None:
        for mean, state in statistics:
            vars(mean).update(state)
        self._last_obs = None
        raise ValueError(_NOT_FINITE.format(what=what, step=self.num_timesteps + 1))

    def _store_step(self) -> None:
        if self._unstored_step is not None:
            with self._guard:
                *_, dones, infos = step = self._unstored_step
                self._unstored_step = None
                self._update_info_buffer(infos, dones)
                self._store_transition(*step)

    def save(self, path: File, exclude: Any = None, include: Any = None) -> None:
        self._store_step()
        super().save(path, exclude, include)

    def save_replay_buffer(self, path: File) -> None:
        self._store_step()
        super().save_replay_buffer(path)
