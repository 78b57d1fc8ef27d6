"""Demonstrations, and the two phases of learning: offline on them, then in the environment."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback, tqdm
from stable_baselines3.common.preprocessing import get_obs_shape
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.utils import configure_logger

from sb3_naf.common import arguments, replay
from sb3_naf.common.demo_store import DemonstrationStore
from sb3_naf.common.rollouts import CarefulAlgorithm, File
from sb3_naf.demonstrations import Demonstrations, load_demonstrations

Self = TypeVar("Self", bound="TwoPhaseAlgorithm")

DEFAULT_BUDGET = 10_000
OFFLINE_LOG_INTERVAL = 500


class TwoPhaseAlgorithm(CarefulAlgorithm):
    """``learn`` and ``pretrain``, and what saving must know to resume them."""

    offline_steps: int

    def __init__(self, *args: Any, **kwargs: Any):
        super().__init__(*args, **kwargs)
        self._offline_total = 0
        self._offline_done = 0
        # Whether the phase came from pretrain(), whose updates move the schedules.
        self._offline_scheduled = False
        self._uses_demonstrations = False
        self._dropped_demonstrations = False
        self._new_to_normalizer = False
        # How the last training saw its data. A file of format 1 does not say.
        self._had_normalizer: bool | None = None
        self._had_normalized_rewards: bool | None = None
        self._unread_demonstrations: Any = None
        # While pretrain() runs, the values that its clock displaced.
        self._other_clock: dict[str, Any] = {}

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_unread_demonstrations", "_other_clock"]

    def _train_offline(self, log_prefix: str) -> None:
        """Make one update on the demonstrations alone."""
        raise NotImplementedError

    def _check_buffer(self, kind: type[ReplayBuffer]) -> None:
        """Raise if the settings need what this class of buffer lacks."""
        raise NotImplementedError

    @property
    def demonstrations(self) -> Demonstrations | None:
        store = replay.store_of(self.replay_buffer)
        return None if store is None else store.demonstrations

    @property
    def pending_offline_steps(self) -> int:
        """The offline updates that the next ``learn`` starts with."""
        return self._offline_total - self._offline_done

    def set_demonstrations(self, demonstrations: Any) -> None:
        """
        Replace the demonstrations, and make ``offline_steps`` updates pending again.

        :param demonstrations: Anything that ``load_demonstrations`` reads, or None to go on without any
        """
        self._attach(demonstrations)
        self._plan_offline(0 if demonstrations is None else self.offline_steps, scheduled=False)
        self._new_to_normalizer = True

    def _attach(self, source: Any) -> None:
        self._set_store(None if source is None else DemonstrationStore(self._read(source)))

    def _read(self, source: Any) -> Demonstrations:
        """Episodes in this model's spaces."""
        if self.env is None and isinstance(source, Demonstrations):
            return source.fitted_to(self.observation_space, self.action_space)
        spaces = self.observation_space, self.action_space
        return load_demonstrations(source, spaces if self.env is None else self.env)

    def _set_store(self, store: DemonstrationStore | None) -> None:
        self.replay_buffer.demonstration_store = store  # type: ignore[attr-defined]
        self._uses_demonstrations = store is not None
        self._dropped_demonstrations = store is None
        self._unread_demonstrations = None

    def _plan_offline(self, n_updates: int, scheduled: bool) -> None:
        self._offline_total, self._offline_done, self._offline_scheduled = int(n_updates), 0, scheduled

    def _normalizes(self) -> bool:
        normalizer = self._vec_normalize_env
        return normalizer is not None and (normalizer.norm_obs or normalizer.norm_reward)

    def _check_normalizer(self) -> None:
        """The network reads its data in the units that it was trained in."""
        if self._n_updates and self._had_normalizer and self._vec_normalize_env is None:
            raise ValueError("This model trained under VecNormalize. Give it that wrapper, with its saved statistics.")
        if self._n_updates and self._had_normalizer is False and self._normalizes():
            raise ValueError(
                "This model trained in the data's own units. Give it the environment without VecNormalize: it "
                "standardises observations and rewards itself."
            )

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        is_first = self.env is None and self.num_timesteps == 0
        super().set_env(env, force_reset)
        if is_first and self.env is not None and self.seed is not None:
            self.env.seed(self.seed)

    def _prepare_training(self) -> None:
        self._check_normalizer()
        if self._unread_demonstrations is not None:
            self._attach(self._unread_demonstrations)
        store = replay.store_of(self.replay_buffer)
        if store is None and self._uses_demonstrations:
            raise ValueError(
                "This model trained with demonstrations, which its file does not hold. Attach them with "
                "load(path, env, demonstrations=...) or load_replay_buffer(path), "
                "or drop them with set_demonstrations(None)."
            )
        if store is not None and (normalizer := self._vec_normalize_env) is not None:
            if self._new_to_normalizer or normalizer.ret_rms.count < 1:
                store.show_to(normalizer)
            self._new_to_normalizer = False
        self._had_normalizer = self._normalizes()
        self._had_normalized_rewards = self._vec_normalize_env is not None and self._vec_normalize_env.norm_reward

    def learn(
        self: Self,
        total_timesteps: int = DEFAULT_BUDGET,
        callback: MaybeCallback = None,
        log_interval: int | None = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """
        Run the pending offline updates, then learn in the environment.

        :param total_timesteps: Steps in the environment. With 0, it is neither reset nor stepped.
        :param callback: Called at each step in the environment
        :param log_interval: Write the logs every so many episodes
        :param tb_log_name: The name of the TensorBoard run; the algorithm's by default
        :param reset_num_timesteps: Count steps from 0, and reset the environment
        :param progress_bar: Show a progress bar for each phase
        :return: The model
        """
        arguments.require_range("total_timesteps", total_timesteps, 0)
        if total_timesteps > 0 and self.env is None:
            raise ValueError(
                "The model has no environment to take steps in. Call set_env, or load it with env=...; "
                "learn(0) and pretrain need none."
            )
        tb_log_name = tb_log_name or type(self).__name__
        self._prepare_training()
        self._open_logger(tb_log_name, reset_num_timesteps)
        with self._guard.installed():
            self._run_offline("offline", None, progress_bar)
            if total_timesteps == 0:
                return self
            # Keeps SB3 from opening a second run for the second phase.
            custom_logger, self._custom_logger = self._custom_logger, True
            try:
                total_timesteps, callback = self._setup_learn(
                    total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
                )
            finally:
                self._custom_logger = custom_logger
            callback.on_training_start(locals(), globals())
            self._run_online(total_timesteps, callback, log_interval)
            callback.on_training_end()
        return self

    def _run_online(self, total_timesteps: int, callback: BaseCallback, log_interval: int | None) -> None:
        while self.num_timesteps < total_timesteps:
            assert self.env is not None
            buffer = self.replay_buffer
            rollout = self.collect_rollouts(
                self.env, callback, self.train_freq, buffer, self.action_noise, self.learning_starts, log_interval
            )
            if not rollout.continue_training:
                return
            gradient_steps = self.gradient_steps if self.gradient_steps >= 0 else rollout.episode_timesteps
            # A model loaded without its buffer waits again: many updates on a few steps would undo it.
            filled = buffer.full or buffer.size() * buffer.n_envs > self.learning_starts
            if gradient_steps and self.num_timesteps > self.learning_starts and filled and replay.has_online(buffer):
                with self._guard:
                    self.train(gradient_steps, self.batch_size)

    def pretrain(
        self: Self, n_updates: int | None = None, callback: MaybeCallback = None, progress_bar: bool = False
    ) -> Self:
        """
        Run an offline phase in place of the pending one. Callbacks, logs and schedules count one step an update.

        :param n_updates: Its length. By default, go on with the pending phase.
        :param callback: Called after each update. The updates that it cuts off stay pending.
        :param progress_bar: Show a progress bar
        :return: The model
        """
        if n_updates is not None:
            arguments.require_count("n_updates", n_updates, 0)
        self._prepare_training()
        if self.demonstrations is None:
            raise ValueError("pretrain needs demonstrations. Pass demonstrations=..., or call set_demonstrations.")
        if n_updates is not None:
            self._plan_offline(n_updates, scheduled=True)
        elif self._offline_done == 0:
            self._offline_scheduled = True
        tb_log_name = f"{type(self).__name__}_pretrain"
        self._open_logger(tb_log_name, new_run=self._offline_done == 0)
        if self.ep_info_buffer is None:
            self.ep_info_buffer = deque(maxlen=self._stats_window_size)
            self.ep_success_buffer = deque(maxlen=self._stats_window_size)
        self._other_clock = {
            "num_timesteps": self._offline_done,
            "_num_timesteps_at_start": self._offline_done,
            "_total_timesteps": self._offline_total,
            "_current_progress_remaining": 1.0,
            "start_time": time.time_ns(),
        }
        try:
            with self._guard.installed(), self._swapped_clock():
                callback = self._init_callback(callback)
                # What stock callbacks read of a step in the environment.
                step = {"dones": np.zeros(self.n_envs, bool), "rewards": np.zeros(self.n_envs, np.float32)}
                infos: list[dict[str, Any]] = [{} for _ in range(self.n_envs)]
                callback.on_training_start({**locals(), **step, "total_timesteps": self._offline_total}, globals())
                self._run_offline("train", callback, progress_bar)
                callback.on_training_end()
        finally:
            self._other_clock = {}
        return self

    def _run_offline(self, log_prefix: str, callback: BaseCallback | None, progress_bar: bool) -> None:
        """Make the pending updates. Only ``pretrain`` has a callback, and a clock that ticks."""
        if not self.pending_offline_steps:
            return
        total, progress = self._offline_total, self._current_progress_remaining
        bar = tqdm(total=total, initial=self._offline_done, desc="offline") if progress_bar else None
        try:
            while self.pending_offline_steps:
                self._current_progress_remaining = 1 - self._offline_done / total if self._offline_scheduled else 1.0
                with self._guard:
                    self._train_offline(log_prefix)
                    self._offline_done += 1
                if bar is not None:
                    bar.update()
                if callback is not None:
                    self.num_timesteps = self._offline_done
                go_on = callback is None or callback.on_step()
                if self._offline_done % OFFLINE_LOG_INTERVAL == 0 or self._offline_done == total or not go_on:
                    self._dump_offline_logs(own_clock=callback is not None)
                if not go_on:
                    return
        finally:
            self._current_progress_remaining = progress
            if bar is not None:
                bar.refresh()
                bar.close()

    def _dump_offline_logs(self, own_clock: bool) -> None:
        self.logger.record("time/offline_updates", self._offline_done, exclude="tensorboard")
        if own_clock:
            self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(self._offline_done)

    @contextmanager
    def _swapped_clock(self) -> Iterator[None]:
        def swap() -> None:
            with self._guard:
                for name, other in self._other_clock.items():
                    self._other_clock[name] = getattr(self, name)
                    setattr(self, name, other)

        try:
            swap()
            yield
        finally:
            swap()

    def _open_logger(self, name: str, new_run: bool) -> None:
        if not self._custom_logger:
            self._logger = configure_logger(self.verbose, self.tensorboard_log, name, new_run)

    def save(self, path: File, exclude: Any = None, include: Any = None) -> None:
        """Save the model without its replay buffer, which holds the demonstrations. See SB3's ``save``."""
        # A checkpoint from pretrain() must not pass its updates off as steps in the environment.
        with self._swapped_clock():
            super().save(path, exclude, include)

    @classmethod
    def load(cls: type[Self], path: File, env: GymEnv | None = None, *args: Any, **kwargs: Any) -> Self:
        """
        Load a model. The arguments are those of SB3's ``load``, and:

        :param demonstrations: Attach these, with no new offline phase; None drops them. Without ``env``, they are
            read when training starts.
        """
        given = "demonstrations" in kwargs
        source = kwargs.pop("demonstrations", None)
        arguments.refuse_loaded(cls, kwargs)
        model = super().load(path, env, *args, **kwargs)
        if source is not None:
            model._unread_demonstrations = source
        elif given:
            model.set_demonstrations(None)
        unread = model._unread_demonstrations
        if unread is not None and (model.env is not None or isinstance(unread, Demonstrations)):
            model._attach(unread)
        return model

    def load_replay_buffer(self, path: File, truncate_last_traj: bool = True) -> None:
        """
        Load a replay buffer. Its demonstrations come with it, unless the model was given others or told to drop them.

        :param path: From ``save_replay_buffer``
        :param truncate_last_traj: End the episodes that were open when it was saved
        """
        old = self.replay_buffer
        try:
            super().load_replay_buffer(path, truncate_last_traj=False)
            new = self.replay_buffer
            self._check_buffer(type(new))
            if new.n_envs != self.n_envs:
                raise ValueError(f"The buffer was filled by {new.n_envs} environments. Give the model as many.")
            if new.obs_shape != get_obs_shape(self.observation_space) or new.action_space != self.action_space:
                raise ValueError(
                    f"The buffer holds {new.observation_space} and {new.action_space}, which are not this model's "
                    "spaces. Load it into a model of the environment that filled it."
                )
        except BaseException:
            self.replay_buffer = old
            raise
        if truncate_last_traj:
            replay.close_episodes(new)
        if replay.store_of(old) or self._unread_demonstrations is not None or self._dropped_demonstrations:
            new.demonstration_store = replay.store_of(old)  # type: ignore[attr-defined]
        elif (store := replay.store_of(new)) is not None:
            self._set_store(store)
