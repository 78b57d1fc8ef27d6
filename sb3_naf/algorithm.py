"""The only layer over SB3. It adapts SB3's interface to the parts that act, replay and learn."""

import inspect
import os
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from copy import copy, deepcopy
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm, maybe_make_env
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.save_util import load_from_pkl, load_from_zip_file
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, RolloutReturn, Schedule, TrainFreq
from stable_baselines3.common.utils import configure_logger, should_collect_more_steps
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.her import HerReplayBuffer

from sb3_naf import arguments, assembly
from sb3_naf.acting import stepping
from sb3_naf.acting.explorer import Explorer, LastingNoise
from sb3_naf.acting.glitches import Seen
from sb3_naf.acting.pilot import Episodes, Pilot
from sb3_naf.acting.stand_in import stand_in
from sb3_naf.demonstrations import Demonstrations, load_demonstrations
from sb3_naf.export import export
from sb3_naf.interrupts import InterruptGuard
from sb3_naf.keeper import Keeper
from sb3_naf.learning.assessment import Assessment, assess
from sb3_naf.learning.learner import Learner
from sb3_naf.learning.objective import Objective
from sb3_naf.learning.offline import OfflinePhase, PretrainingView
from sb3_naf.learning.planner import Knowledge
from sb3_naf.learning.progress import Progress
from sb3_naf.limits import ApprovedFunction, Limits
from sb3_naf.networks.policies import QPolicy
from sb3_naf.replay.buffer import DemoReplayBuffer, close_episodes
from sb3_naf.replay.choice import check_fit
from sb3_naf.replay.demo_store import DemonstrationStore
from sb3_naf.replay.normalization import Normalization
from sb3_naf.replay.sampler import store_of
from sb3_naf.settings import Settings
from sb3_naf.storage.files import File, filled_rows, replacing_from_memory, save_pickle
from sb3_naf.storage.migrations import MODEL_FORMAT, migrated_parameters
from sb3_naf.threads import enough_threads
from sb3_naf.torch_internals import require_compiler

Self = TypeVar("Self", bound="QAlgorithm")

#: The steps of a ``learn`` that names none.
DEFAULT_BUDGET = 10_000
# SB3's attributes that the parts are built from, besides the settings.
_WIRED = {"policy", "replay_buffer", "action_noise", "_vec_normalize_env"}
# The constructor's arguments that are no settings, which load() takes too.
_PLAIN_ARGUMENTS = {
    "action_noise", "replay_buffer_class", "replay_buffer_kwargs", "optimize_memory_usage", "stats_window_size",
    "tensorboard_log", "policy_kwargs", "verbose", "seed",
}  # fmt: skip


class QAlgorithm(OffPolicyAlgorithm):
    """
    Q-learning with one network whose best action has a closed form. A subclass names its ``policy_aliases`` and its
    ``settings_class``, and makes its objective.

    Each argument of that class is an argument here, and an attribute that can be assigned to. None asks for the
    default, and ``settings`` holds what they all came to.

    :param policy: ``"MlpPolicy"``, ``"CnnPolicy"``, ``"MultiInputPolicy"`` or a policy class
    :param env: The environment, its id, or ``(observation_space, action_space)``. With None, the spaces are those
        of ``demonstrations``.
    :param demonstrations: Anything that ``load_demonstrations`` reads
    :param action_noise: SB3 noise for ``Box`` actions, in place of the built-in exploration
    :param replay_buffer_class: ``HerReplayBuffer``, for one. Demonstrations work with any class.
    :param replay_buffer_kwargs: Keyword arguments of the replay buffer
    :param optimize_memory_usage: As in SB3, where it also needs ``handle_timeout_termination=False``
    :param stats_window_size: The number of episodes that logged returns average over
    :param tensorboard_log: The folder for TensorBoard logs
    :param policy_kwargs: Keyword arguments of the policy; see ``QPolicy``
    :param verbose: 0 for silence, 1 for the settings and the logs, 2 for debugging
    :param seed: Seed of the random number generators
    :param device: PyTorch device
    """

    settings_class: ClassVar[type[Settings]] = Settings
    _watched: ClassVar[set[str]]

    settings: Any
    policy: QPolicy
    replay_buffer: ReplayBuffer
    train_freq: TrainFreq  # type: ignore[assignment]
    learner: Learner
    explorer: Explorer
    progress: Progress
    offline: OfflinePhase
    normalization: Normalization
    noise: LastingNoise
    seen: Seen
    episodes: Episodes
    pilot: Pilot
    limits: Limits
    history: int
    knowledge: Knowledge

    def __init__(
        self,
        policy: str | type[QPolicy],
        env: GymEnv | str | tuple[spaces.Space, spaces.Space] | None,
        learning_rate: float | Schedule | None = None,
        buffer_size: int | None = None,
        learning_starts: int | None = None,
        batch_size: int | None = None,
        tau: float | None = None,
        gamma: float | None = None,
        train_freq: int | tuple[int, str] | None = None,
        gradient_steps: int | None = None,
        *,
        demonstrations: Any = None,
        action_noise: ActionNoise | None = None,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        **settings: Any,
    ):
        name = type(self).__name__
        settings.update(learning_rate=learning_rate, buffer_size=buffer_size, learning_starts=learning_starts, tau=tau)
        settings.update(batch_size=batch_size, gamma=gamma, train_freq=train_freq, gradient_steps=gradient_steps)
        # What _setup_model has yet to take in. load() sets it too.
        self._pending = {**self._own_arguments(settings), "demonstrations": demonstrations}
        from_spaces = isinstance(env, tuple) or (env is None and _init_setup_model)
        given: Any = stand_in(name, env, demonstrations, replay_buffer_class) if from_spaces else env
        if given is not None:
            given = maybe_make_env(given, verbose)
            arguments.check_spaces(name, self.settings_class, given.observation_space, given.action_space)
        vars(self).update({part: kind() for part, kind in assembly.STATEFUL.items()})
        super().__init__(
            policy,
            given,
            learning_rate=0.0,
            action_noise=action_noise,
            replay_buffer_class=replay_buffer_class,
            replay_buffer_kwargs=replay_buffer_kwargs,
            optimize_memory_usage=optimize_memory_usage,
            policy_kwargs=dict(policy_kwargs or {}),
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            device=device,
            seed=seed,
            sde_support=False,
            support_multi_env=True,
        )
        if from_spaces:
            self.env = None
        self.format, self.exploration_rate = MODEL_FORMAT, 0.0
        #: The names of the settings that are not left to their defaults.
        self.chosen_settings: list[str] = []
        #: Whether batches must hold demonstrations: False if they were dropped, and None if nobody has said.
        self.uses_demonstrations: bool | None = None
        #: For the id of each journal, how many of its steps the model has seen.
        self.journals: dict[str, int] = {}
        self._keeper: Keeper | None = None
        self._unread_demonstrations: Any = None
        self._guard = InterruptGuard()
        self._stepper: stepping.Stepper | None = None
        # As in SB3, callbacks see a step, and may edit it, before it is stored.
        self._unstored_step: tuple[Any, ...] | None = None
        if _init_setup_model:
            self._setup_model()
            if self._unread_demonstrations is not None:
                self.set_demonstrations(self._unread_demonstrations)

    def __init_subclass__(cls) -> None:
        cls._watched = {*_WIRED, *cls.settings_class.arguments()}
        for hook in {"_loss", "_target", "_next_value", "_extras"} & vars(cls).keys():
            raise TypeError(f"{cls.__name__}.{hook} would never be called. Return an Objective from make_objective.")

    @abstractmethod
    def make_objective(self, settings: Any, offline: bool) -> Objective:
        """What to minimise: in the offline phase, or else."""

    # Settings, and the parts that are built from them

    @classmethod
    def _own_arguments(cls, given: dict[str, Any]) -> dict[str, Any]:
        own = cls.settings_class.arguments()
        arguments.refuse_arguments(cls.__name__, {name: value for name, value in given.items() if name not in own})
        return {name: value for name, value in given.items() if name in own}

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self._watched or "learner" not in vars(self):
            object.__setattr__(self, name, value)
        elif name in _WIRED:
            assembly.rewire(self, **{name: value})
        else:
            assembly.configure(self, {name: value})

    def _setup_model(self) -> None:
        # load() sets attributes and calls this, so all is settled here and not in the constructor.
        assembly.set_up(self)

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        is_first, before = self.env is None and self.num_timesteps == 0, self._vec_normalize_env
        self.normalization.remember(before)
        super().set_env(env, force_reset)
        if self._vec_normalize_env is not before and self._n_updates:
            self.normalization.restore(self._vec_normalize_env)
        if is_first and self.env is not None and self.seed is not None:
            self.env.seed(self.seed)

    # Names that SB3's tools look for

    @property
    def q_net(self) -> Any:
        return self.policy.q_net

    @property
    def q_net_target(self) -> Any:
        return self.policy.q_net_target

    @property
    def _n_updates(self) -> int:
        return self.progress.n_updates

    @_n_updates.setter
    def _n_updates(self, value: int) -> None:
        self.progress.n_updates = value

    @property
    def logger(self) -> Logger:
        if "_logger" not in vars(self):
            self._logger = configure_logger(self.verbose)
        return self._logger

    # Demonstrations

    @property
    def demonstrations(self) -> Demonstrations | None:
        store = store_of(self.replay_buffer)
        return None if store is None else self.policy.history.narrowed(store.demonstrations)

    @property
    def pending_offline_steps(self) -> int:
        """The offline updates that the next ``learn`` starts with."""
        return self.offline.pending

    def set_demonstrations(self, demonstrations: Any) -> None:
        """
        Replace the demonstrations, and make ``offline_steps`` updates pending again.

        :param demonstrations: Anything that ``load_demonstrations`` reads, or None to go on without any
        """
        self.attach_demonstrations(demonstrations)
        self.offline = OfflinePhase(0 if demonstrations is None else self.settings.offline_steps)
        self.normalization.has_seen_demonstrations = False

    def attach_demonstrations(self, demonstrations: Any) -> None:
        """Like ``set_demonstrations``, for those that the model has already trained on: no new offline phase."""
        demos = None if demonstrations is None else self._read(demonstrations)
        store = None if demos is None else DemonstrationStore(self.policy.history.widened(demos))
        assembly.rewire(self, uses_demonstrations=store is not None, _unread_demonstrations=None)
        if demos is not None:
            self.pilot.screen.learn_from(demos)
        self.replay_buffer.demonstration_store = store  # type: ignore[attr-defined]

    def _read(self, source: Any) -> Demonstrations:
        """Episodes in this model's spaces."""
        pair = self.observation_space, self.action_space
        if self.env is None and isinstance(source, Demonstrations):
            return source.fitted_to(*pair)
        return load_demonstrations(source, pair if self.env is None else self.env)

    def assess(self, episodes: Any) -> Assessment:
        """
        Whether the greedy policy would have done better than some episodes did. The model is unchanged.

        :param episodes: Anything that ``load_demonstrations`` reads. Hold them out with ``Demonstrations.split``.
        """
        wrapper = self._vec_normalize_env
        if self._n_updates:
            self.normalization.check(wrapper)
        unit = self.normalization.reward_unit(wrapper)
        views = self.policy.history.widened(self._read(episodes))
        with enough_threads(self.policy.is_small):
            return assess(self.policy, views, self.settings, self.learner.replay.normalizer, unit, self.learner.planner)

    # On the machine

    def approve(self, reference: Callable[[Any], Any] | None = None) -> None:
        """
        Choose what ``Limits.max_drift`` is measured from. Until then, it is the policy that takes the first live step.

        A function is called once for each step, so it may have state. It is saved with the model if it can be pickled.
        Otherwise, and in a journal, only its name is, and the model refuses to act until you approve it again. Imagined
        episodes never call it. Under ``VecNormalize``, turn the wrapper's ``training`` off and pass no function.

        :param reference: The old controller, as a function from one observation to one action. By default, a frozen
            copy of the policy as it is now.
        """
        if reference is not None and self._vec_normalize_env is not None and self._vec_normalize_env.norm_obs:
            raise ValueError("Under VecNormalize, a function would get normalised readings. Leave that wrapper out.")
        self.policy.approve(reference)

    @property
    def n_glitches(self) -> int:
        """How many readings and rewards were NaN, infinite or wild, and so were not learnt from."""
        return self.seen.n_glitches

    def export(self, path: File) -> None:
        """
        Write the greedy policy as one ONNX file, with its scaling, ``VecNormalize``, history and limits.

        Its input is ``observation``, a batch of raw readings, or one for each key of a ``Dict``. Its output is
        ``action``. With ``history`` or ``max_change`` it also takes ``state`` and gives ``next_state``: rows of zeros
        start an episode. Images are channels first. A reading that is not finite is replaced by its mean in training.
        An approved function under ``max_drift``, and an overridden ``predict``, are Python code and are refused.
        """
        if self.overrides_predict:
            names = f"{type(self).__name__} or {type(self.policy).__name__}"
            raise ValueError(f"The overridden predict of {names} cannot be exported. Load the file into a stock class.")
        export(self.policy, self.normalization.to_export(self._vec_normalize_env), path)

    # Training

    def learn(
        self: Self,
        total_timesteps: int = DEFAULT_BUDGET,
        callback: MaybeCallback = None,
        log_interval: int | None = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
        journal: str | os.PathLike | None = None,
    ) -> Self:
        """
        Run the pending offline updates, then learn in the environment.

        :param total_timesteps: Steps in the environment. With 0, it is neither reset nor stepped.
        :param callback: Called at each step in the environment
        :param log_interval: Write the logs every so many episodes
        :param tb_log_name: The name of the TensorBoard run; the algorithm's by default
        :param reset_num_timesteps: Count steps from 0, and reset the environment
        :param progress_bar: Show a progress bar for each phase
        :param journal: A folder that keeps every step and a checkpoint. If it holds steps that this model has not
            seen, the model carries on from them, and they count towards ``total_timesteps``.
        :return: The model
        """
        arguments.between(0)("total_timesteps", total_timesteps)
        if total_timesteps > 0 and self.env is None:
            raise ValueError(
                "The model has no environment to take steps in. Call set_env, or load it with env=...; "
                "learn(0) and pretrain need none."
            )
        if total_timesteps > 0 and self.pilot.listener is not None:
            raise RuntimeError("This model has an open Controller. Close it before the model steps an environment.")
        tb_log_name = tb_log_name or type(self).__name__
        self.prepare()
        self._open_logger(tb_log_name, reset_num_timesteps)
        with self._guard.installed(), self._journalled(journal):
            self._run_offline("offline", lambda: True, lambda: self.offline.dump(self.logger), progress_bar)
            n_recovered = 0 if self._keeper is None else self._keeper.catch_up()
            if total_timesteps == 0:
                self.num_timesteps += n_recovered
                return self
            total_timesteps, callback = self._setup_learn(
                total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
            )
            self.num_timesteps += n_recovered
            self._num_timesteps_at_start = self.num_timesteps
            self._update_current_progress_remaining(self.num_timesteps, total_timesteps)
            callback.on_training_start(locals(), globals())
            while self.num_timesteps < total_timesteps:
                assert self.env is not None
                how = self.train_freq, self.replay_buffer, self.action_noise, self.learning_starts
                rollout = self.collect_rollouts(self.env, callback, *how, log_interval)
                if not rollout.continue_training:
                    break
                if n_updates := self.learner.updates_due(self.num_timesteps, rollout.episode_timesteps):
                    with self._guard:
                        self.train(n_updates, self.batch_size)
            callback.on_training_end()
        return self

    @contextmanager
    def _journalled(self, folder: str | os.PathLike | None) -> Iterator[None]:
        if folder is None:
            yield
            return
        with Keeper(self, folder) as self._keeper:
            try:
                yield
            finally:
                self._keeper = None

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
        phase = self.offline if n_updates is None else OfflinePhase(arguments.count(0)("n_updates", n_updates))
        self.prepare()
        if self.demonstrations is None:
            raise ValueError("pretrain needs demonstrations. Pass demonstrations=..., or call set_demonstrations.")
        self.offline = phase
        phase.scheduled |= phase.done == 0
        self._open_logger(f"{type(self).__name__}_pretrain", new_run=phase.done == 0)
        view: Any = PretrainingView(self, phase)
        listener = BaseAlgorithm._init_callback(view, callback)
        # What stock callbacks read of a step in the environment.
        step = {"dones": np.zeros(self.n_envs, bool), "rewards": np.zeros(self.n_envs, np.float32)}
        more = {"self": view, "infos": [{} for _ in range(self.n_envs)], "total_timesteps": phase.total}
        with self._guard.installed():
            listener.on_training_start({**step, **more}, globals())
            self._run_offline("train", listener.on_step, view.dump_logs, progress_bar)
            listener.on_training_end()
        return self

    def train(self, gradient_steps: int, batch_size: int | None = None) -> None:
        self._prepare_data()
        learning_rate = self.lr_schedule(self._current_progress_remaining)
        self.record("train", self.learner.update(gradient_steps, learning_rate, batch_size))

    def _run_offline(self, prefix: str, go_on: Any, log: Any, progress_bar: bool) -> None:
        phase = self.offline

        def update() -> None:
            with self._guard:
                learning_rate = self.lr_schedule(phase.progress_remaining)
                self.record(prefix, self.learner.update_offline(learning_rate, phase.pending / phase.total))
                phase.done += 1

        phase.run(update, go_on, log, self.settings.offline_log_interval, progress_bar)

    def prepare(self) -> None:
        """Raise now, before steps are spent, if the model could not train."""
        if self.settings.compile and self.device.type == "cpu":
            require_compiler()
        wrapper, approved = self._vec_normalize_env, self.policy.approved
        is_moving = wrapper is not None and (wrapper.training or isinstance(approved, ApprovedFunction))
        if is_moving and wrapper.norm_obs and self.limits.max_drift is not None:  # type: ignore[union-attr]
            raise ValueError(
                "max_drift needs an approved policy that stands still and sees the machine's units, and VecNormalize "
                "would move or change them. Leave that wrapper out, or set its training to False and approve()."
            )
        self._prepare_data()
        self.learner.forget_draws()

    def _prepare_data(self) -> None:
        if self._unread_demonstrations is not None:
            self.attach_demonstrations(self._unread_demonstrations)
        if store_of(self.replay_buffer) is None and self.uses_demonstrations:
            raise ValueError(
                "This model trained with demonstrations, which its file does not hold. Attach them with "
                "load(path, env, demonstrations=...) or load_replay_buffer(path), "
                "or drop them with set_demonstrations(None)."
            )
        is_trained = self._n_updates > 0 or self.policy.is_trained
        self.normalization.start_training(self._vec_normalize_env, lambda: self.demonstrations, is_trained)

    def _open_logger(self, name: str, new_run: bool) -> None:
        if not self._custom_logger:
            self._logger = configure_logger(self.verbose, self.tensorboard_log, name, new_run)

    def record(self, prefix: str, metrics: dict[str, float]) -> None:
        """Log the metrics of an update."""
        logger = self.logger
        for name, value in metrics.items():
            logger.record(f"{prefix}/{name}", value)
        logger.record("train/n_updates", self._n_updates, exclude="tensorboard")

    # Stepping. Unlike in SB3, a step is stored even if training stops on it, and a reset closes the open episodes.

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        if reset_num_timesteps or self._last_obs is None:
            self.pilot.restart(from_env=True)
        self.action_noise = stepping.noise_for(self.n_envs, self.action_noise)
        # Keeps SB3 from opening a second TensorBoard run for the second phase.
        custom_logger, self._custom_logger = self._custom_logger, "_logger" in vars(self)
        try:
            wrapper = self._vec_normalize_env
            with nullcontext() if wrapper is None else stepping.statistics_screened(wrapper, self.pilot.screen):
                result = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)
        finally:
            self._custom_logger = custom_logger
        self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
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
                    new_obs, rewards, dones, infos = self._step(env, actions)
                    self._unstored_step = self.pilot, buffer_actions, new_obs, rewards, dones, infos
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
            self.pilot.check_run()
            if not continue_training:
                return RolloutReturn(num_collected_steps * env.num_envs, num_collected_episodes, False)
        callback.on_rollout_end()
        return RolloutReturn(num_collected_steps * env.num_envs, num_collected_episodes, True)

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        self.exploration_rate = epsilon = self.explorer.epsilon(self._current_progress_remaining)
        if epsilon > 0:
            self.logger.record("rollout/exploration_rate", epsilon)
        if self.seen.n_glitches:
            self.logger.record("rollout/glitches", self.seen.n_glitches)
        # As in SB3, a subclass's predict chooses the actions of training.
        predict = self.predict if self.overrides_predict else None
        obs = self._last_obs if self._vec_normalize_env is None else self._last_original_obs
        return self.pilot.act(obs, self.num_timesteps < learning_starts, epsilon, action_noise, predict)

    @property
    def overrides_predict(self) -> bool:
        kind = type(self.policy)
        stock = BaseAlgorithm.predict, QPolicy.predict, QPolicy._predict
        return (type(self).predict, kind.predict, kind._predict) != stock

    def _step(self, env: VecEnv, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, list[Any]]:
        if self._stepper is None or self._stepper.env is not env:
            self._stepper = stepping.Stepper(env)
        try:
            return self._stepper.step(actions, self._last_obs, self.pilot.screen)
        except BaseException:
            # Where the environment stands is now unknown, so the next learn() resets it.
            self._last_obs = None
            raise

    def _store_step(self) -> None:
        if self._unstored_step is not None:
            with self._guard:
                *_, dones, infos = step = self._unstored_step
                self._unstored_step = None
                self._update_info_buffer(infos, dones)
                self._store_transition(*step)
                if self._keeper is not None:
                    self._keeper.note_step()

    # Files

    def _excluded_save_params(self) -> list[str]:
        built = "settings", "learner", "explorer", "pilot", "_keeper", "_guard", "_stepper"
        return [
            *super()._excluded_save_params(),
            *built,
            *assembly.STATEFUL,
            "_unstored_step",
            "_unread_demonstrations",
        ]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []

    def _part_states(self) -> dict[str, Any]:
        self.normalization.remember(self._vec_normalize_env)
        return {part: vars(getattr(self, part)) for part in assembly.STATEFUL}

    def snapshot(self) -> dict[str, Any]:
        """All that training changes, the buffer apart, in plain types. It shares its tensors with the model."""
        approval = self.policy.approval()
        approval = approval.name if isinstance(approval, ApprovedFunction) else approval
        return {"parameters": self.get_parameters(), "parts": self._part_states(), "approval": approval}

    def restore(self, snapshot: dict[str, Any]) -> None:
        """Go back to a ``snapshot``. A function is code, so the approved one stays the model's own."""
        snapshot = deepcopy(snapshot)
        for part, state in snapshot["parts"].items():
            vars(getattr(self, part)).update(state)
        self.set_parameters(snapshot["parameters"])
        self.normalization.restore(self._vec_normalize_env)
        self.pilot.screen.refresh()
        own, approval = self.policy.approved, snapshot["approval"]
        if isinstance(approval, dict) and not isinstance(own, ApprovedFunction):
            self.policy.set_approval(approval)
        elif approval is not None and own is None:
            self.policy.set_approval(ApprovedFunction(None, approval))

    def save(self, path: File, exclude: Any = None, include: Any = None) -> None:
        """Save the model without its transitions, as SB3's ``save`` does. The file is replaced whole or not at all."""
        self._store_step()
        self.algorithm, self.state, self.approval = type(self).__name__, self._part_states(), self.policy.approval()
        with replacing_from_memory(path, ".zip") as file:
            super().save(file, exclude, include)

    @classmethod
    def load(
        cls: type[Self],
        path: File,
        env: GymEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """
        Load a model. The arguments are those of SB3's ``load``, those of the constructor, and:

        :param demonstrations: Attach these, with no new offline phase; None drops them. Without ``env``, they are
            read when training starts.
        """
        drops = kwargs.get("demonstrations", ...) is None
        source = kwargs.pop("demonstrations", None)
        subclasses = cls.__mro__[: cls.__mro__.index(QAlgorithm)]
        own = {name for kind in subclasses if "__init__" in vars(kind) for name in inspect.signature(kind).parameters}
        names = (_PLAIN_ARGUMENTS | own) - {*cls.settings_class.arguments()}
        plain = {name: kwargs.pop(name) for name in names & kwargs.keys()}
        replaced = {k: v for k, v in (custom_objects or {}).items() if k in cls.settings_class.arguments()}
        plain["_pending"] = {**replaced, **cls._own_arguments(kwargs), "demonstrations": source}
        model = super().load(path, env, device, custom_objects, print_system_info, force_reset, **plain)
        model.policy.set_approval(vars(model).pop("approval", None))
        unread = model._unread_demonstrations
        if drops:
            model.set_demonstrations(None)
        elif unread is not None and (model.env is not None or isinstance(unread, Demonstrations)):
            model.attach_demonstrations(unread)
        return model

    def set_parameters(self, load_path_or_dict: Any, exact_match: bool = True, device: Any = "auto") -> None:
        """As in SB3. A whole policy's parameters bring its optional parts with them, or the lack of those."""
        given = load_path_or_dict
        parameters: Any = given if isinstance(given, dict) else load_from_zip_file(given, False, device=device)[1]
        self.policy.make_room_for(parameters.get("policy", {}), assembly.choices(self))
        super().set_parameters(migrated_parameters(parameters, self.policy.state_dict()), exact_match, device)
        assembly.configure(self)

    def save_replay_buffer(self, path: File) -> None:
        """Save the transitions and the demonstrations. The file is replaced whole or not at all."""
        self._store_step()
        buffer = self.replay_buffer
        if not isinstance(buffer, DemoReplayBuffer):  # ours trims itself, for SB3's algorithms too
            buffer = copy(buffer)
            vars(buffer).update(filled_rows(buffer))
        save_pickle(buffer, path, ".pkl")

    def load_replay_buffer(self, path: File, truncate_last_traj: bool = True) -> None:
        """
        Load a replay buffer. Its demonstrations come with it, unless the model was given others or told to drop them.

        :param path: From ``save_replay_buffer``
        :param truncate_last_traj: End the episodes that were open when it was saved. Our buffer needs no telling.
        """
        buffer = load_from_pkl(path, self.verbose)
        check_fit(buffer, self.policy.observation_space, self.action_space, self.n_envs)
        buffer.device = self.device
        if isinstance(buffer, HerReplayBuffer):
            if self.env is None:
                raise ValueError("HerReplayBuffer needs an environment. Call set_env first.")
            buffer.set_env(self.env)
        if truncate_last_traj and not isinstance(buffer, DemoReplayBuffer):
            close_episodes(buffer)
        own = store_of(self.replay_buffer)
        if own or self._unread_demonstrations is not None or self.uses_demonstrations is False:
            buffer.demonstration_store = own
        assembly.rewire(
            self, replay_buffer=buffer, uses_demonstrations=bool(store_of(buffer)) or self.uses_demonstrations
        )
