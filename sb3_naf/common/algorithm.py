"""The base class of every algorithm here: the shared arguments and the update loop."""

import math
from abc import abstractmethod
from typing import Any, ClassVar, TypeVar

import torch as th
from gymnasium import spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.preprocessing import get_obs_shape
from stable_baselines3.common.type_aliases import GymEnv, PyTorchObs, Schedule, TrainFrequencyUnit

from sb3_naf.common import arguments, rows
from sb3_naf.common.assessment import Assessment, assess
from sb3_naf.common.buffers import DEMO_FRACTION, DemoReplayBuffer
from sb3_naf.common.checks import DIVERGED
from sb3_naf.common.exploration import ExploringAlgorithm
from sb3_naf.common.formats import MODEL_FORMAT, check_format
from sb3_naf.common.policies import QPolicy
from sb3_naf.common.stand_in import stand_in
from sb3_naf.common.update import TD_ERRORS, Batch, LossTerms, Updater, require_compiler
from sb3_naf.demonstrations import arrays

Self = TypeVar("Self", bound="QAlgorithm")

# The scales of observations and rewards follow the replayed data: one sample every so many updates.
CALIBRATION_INTERVAL = 50
CALIBRATION_SIZE = 512


class QAlgorithm(ExploringAlgorithm):
    """
    Q-learning with one network whose best action has a closed form. A subclass supplies the loss.

    :param policy: ``"MlpPolicy"``, ``"CnnPolicy"``, ``"MultiInputPolicy"`` or a policy class
    :param env: The environment, or its id. With None, the spaces are those of ``demonstrations``.
    :param learning_rate: A number, or a function of the progress remaining (from 1 to 0)
    :param buffer_size: The number of online transitions to keep. Demonstrations do not count.
    :param learning_starts: Steps before the first online update. They are random only if the model is untrained.
    :param batch_size: Transitions in each update
    :param tau: How far the target network moves at each of its updates. By default ``default_tau``, shared among
        the updates of a step if there are several, or 1 (a hard copy) if ``target_update_interval`` is above 1.
    :param gamma: The discount factor
    :param train_freq: Update every so many steps, or ``(n, "step")`` or ``(n, "episode")``
    :param gradient_steps: Updates each time, or -1 for as many as steps were taken
    :param action_noise: SB3 noise for ``Box`` actions, in place of the built-in exploration
    :param max_deviation: ``Box`` actions: how far an explored action may lie from the greedy one, in the
        environment's units. A number, or one for each action dimension.
    :param replay_buffer_class: ``HerReplayBuffer``, for one. Demonstrations work with any class.
    :param replay_buffer_kwargs: Keyword arguments of the replay buffer
    :param n_steps: The length of the returns. By default ``default_n_steps``, or 1 with a buffer that has none.
    :param target_update_interval: Update the target network every so many gradient steps
    :param max_grad_norm: The limit of the gradient's norm, or None
    :param demonstrations: Anything that ``load_demonstrations`` reads
    :param offline_steps: Updates on the demonstrations alone, before the first step in the environment
    :param demo_fraction: The demonstrations' share of each batch afterwards. By default ``default_demo_fraction``.
    :param prioritized_replay: Replay transitions with large TD errors more often. By default only ``DQfD`` does.
    :param priority_alpha: A transition's chance grows with its priority to this power
    :param priority_beta: How much of the resulting bias importance weights remove, from 0 to 1
    :param demo_bonus: Added to the demonstrations' priorities, in units of the rewards' scale
    :param compile: Compile the whole update with ``torch.compile``. It needs a C++ compiler.
    :param stats_window_size: The number of episodes that logged returns average over
    :param tensorboard_log: The folder for TensorBoard logs
    :param policy_kwargs: Keyword arguments of the policy; see ``QPolicy``
    :param verbose: 0 for silence, 1 for logs, 2 for debugging
    :param seed: Seed of the random number generators
    :param device: PyTorch device
    """

    action_spaces: ClassVar[tuple[type[spaces.Space], ...]]
    other_actions_remedy: ClassVar[str]
    default_tau: ClassVar[float]
    default_demo_fraction: ClassVar[float] = DEMO_FRACTION
    # Whether the policy acts with the target network, where that is a running average and not a stale copy.
    acts_with_average: ClassVar[bool] = False
    # The attributes that _loss reads: a compiled update is rebuilt when one changes.
    loss_settings: ClassVar[tuple[str, ...]]

    # Adds the gradient of weight_decay / 2 |parameters|^2. An algorithm may offer it as an argument.
    weight_decay = 0.0

    def __init__(
        self,
        policy: str | type[QPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 1e-3,
        buffer_size: int = 1_000_000,
        learning_starts: int = 100,
        batch_size: int = 128,
        tau: float | None = None,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] = 1,
        gradient_steps: int = 1,
        *,
        action_noise: ActionNoise | None = None,
        max_deviation: ArrayLike | None = None,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        n_steps: int | None = None,
        target_update_interval: int = 1,
        max_grad_norm: float | None = None,
        demonstrations: Any = None,
        offline_steps: int = 5_000,
        demo_fraction: float | None = None,
        prioritized_replay: bool | None = None,
        priority_alpha: float = 0.4,
        priority_beta: float = 0.6,
        demo_bonus: float = 1.0,
        compile: bool = False,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        **unsupported: Any,
    ):
        arguments.refuse_arguments(type(self).__name__, unsupported)
        from_spaces = env is None and _init_setup_model
        if from_spaces:
            env = stand_in(type(self).__name__, demonstrations, replay_buffer_class)
        if env is not None:
            env = maybe_make_env(env, verbose)
            self._check_spaces(env.observation_space, env.action_space)

        super().__init__(
            policy,
            env,
            learning_rate,
            buffer_size,
            learning_starts,
            batch_size,
            tau,
            gamma,
            train_freq,
            gradient_steps,
            action_noise=action_noise,
            replay_buffer_class=replay_buffer_class,
            replay_buffer_kwargs=replay_buffer_kwargs,
            n_steps=n_steps,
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
        self.format = MODEL_FORMAT
        # Past its setter, which needs the policy.
        vars(self)["max_deviation"] = max_deviation
        self.target_update_interval = target_update_interval
        self.max_grad_norm = max_grad_norm
        self.offline_steps = offline_steps
        self.demo_fraction = self.default_demo_fraction if demo_fraction is None else demo_fraction
        self.prioritized_replay = prioritized_replay
        self.priority_alpha = priority_alpha
        self.priority_beta = priority_beta
        self.demo_bonus = demo_bonus
        self.compile = compile
        self._tau_is_default = tau is None
        self._acts_with_average = self.acts_with_average
        self._is_offline = False
        self._had_demonstrations = False
        self._updater: tuple[Any, Updater] | None = None
        self._drawn = None
        self._unread_demonstrations = demonstrations
        if _init_setup_model:
            self._setup_model()
            if self._unread_demonstrations is not None:
                self.set_demonstrations(self._unread_demonstrations)

    def _check_spaces(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        if not isinstance(action_space, self.action_spaces):
            raise ValueError(f"{type(self).__name__} cannot act in {action_space}. {self.other_actions_remedy}")
        if isinstance(action_space, spaces.Box):
            arguments.check_box_actions(action_space)
        elif len(action_space.shape or ()) > 1:
            raise ValueError(f"SB3 cannot store the actions {action_space}. Flatten them to one axis in a wrapper.")
        arguments.check_observations(observation_space)

    def _check_policy(self) -> None:
        given: Any = self.policy_class
        own: Any = self.policy_aliases.get("MlpPolicy", given)
        space = self.action_space
        if not issubclass(given, QPolicy) or given.network_for(space) is not own.network_for(space):
            raise ValueError(f"{given.__name__} is another algorithm's policy. Use that algorithm with it.")
        if "max_deviation" in self.policy_kwargs:
            raise ValueError("max_deviation is an argument of the algorithm. Move it out of policy_kwargs.")

    def _check_settings(self) -> None:
        super()._check_settings()
        for name in ("buffer_size", "batch_size", "n_steps", "target_update_interval"):
            arguments.require_count(name, getattr(self, name), 1)
        arguments.require_count("offline_steps", self.offline_steps, 0)
        arguments.require_count("gradient_steps", self.gradient_steps, -1)
        arguments.require_count("train_freq", self.train_freq.frequency, 1)
        arguments.require_range("learning_starts", self.learning_starts, 0)
        arguments.require_range("learning_rate", self.lr_schedule(1), 0)
        for name in ("tau", "gamma", "demo_fraction"):
            arguments.require_range(name, getattr(self, name), 0, 1)
        if self.max_grad_norm is not None:
            arguments.require_range("max_grad_norm", self.max_grad_norm, 0, exclusive=True)
        if self.train_freq.unit == TrainFrequencyUnit.EPISODE and self.n_envs > 1:
            raise ValueError("train_freq in episodes needs a single environment. Give it in steps.")
        normalizer = self._vec_normalize_env
        if normalizer and get_obs_shape(normalizer.observation_space) != get_obs_shape(self.observation_space):
            raise ValueError(
                "The replay buffer stores observations as VecNormalize receives them, and a later wrapper changes "
                "their shape. Put VecNormalize last, outside VecFrameStack and VecTransposeImage."
            )
        arguments.checked_deviation(self.max_deviation, self.action_space)
        if self.action_noise is not None and not isinstance(self.action_space, spaces.Box):
            raise ValueError("action_noise needs Box actions. Set ent_coef or exploration_final_eps instead.")

    def _setup_model(self) -> None:
        # load() sets attributes and calls this, so defaults are settled here and not in the constructor.
        check_format("model", self.format, MODEL_FORMAT)
        self._migrate()
        self.format = MODEL_FORMAT
        self._check_spaces(self.observation_space, self.action_space)
        self._check_policy()
        self._settle_buffer()
        self._settle_networks()
        if self.tau is None:
            self.tau = self._default_tau()
        self._setup_lr_schedule()
        self._convert_train_freq()
        self._check_settings()
        # SB3 would warn that a buffer class of ours ignores n_steps.
        n_steps, self.n_steps = self.n_steps, 1
        # load() compares the saved policy_kwargs with the user's, so they must stay as given.
        given = self.policy_kwargs
        self.policy_kwargs = {**self._own_policy_kwargs(), **given}
        super()._setup_model()
        self.n_steps, self.policy_kwargs = n_steps, given
        if isinstance(self.replay_buffer, DemoReplayBuffer):
            vars(self.replay_buffer).update(demo_fraction=self.demo_fraction, n_steps=n_steps, gamma=self.gamma)
        self.max_deviation = self.max_deviation  # now that there is a policy to hand it to
        self._sync_policy()

    def _migrate(self) -> None:
        """Set what a file of an earlier format lacks, so that its model acts as it did."""
        if self.format < 2:
            self._acts_with_average = False

    def _settle_networks(self) -> None:
        """Decide what to build, now that it is known whether there are demonstrations."""

    def _own_policy_kwargs(self) -> dict[str, Any]:
        """What the algorithm asks of its policy."""
        return {"act_with_target": True} if self._acts_with_average and self.target_update_interval == 1 else {}

    def _default_tau(self) -> float:
        return self.default_tau if self.target_update_interval == 1 else 1.0

    def _prepare_training(self) -> None:
        self._check_settings()
        if self.compile and self.device.type == "cpu":
            require_compiler()
        super()._prepare_training()
        self._drawn = None
        self._sync_policy()

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_updater", "_drawn"]

    def __getstate__(self) -> dict[str, Any]:
        # A copy must not update the original's tensors.
        return {**vars(self), "_updater": None, "_drawn": None}

    @classmethod
    def load(cls: type[Self], *args: Any, **kwargs: Any) -> Self:
        """Load a model. The arguments are those of SB3's ``load``, and ``demonstrations``."""
        model = super().load(*args, **kwargs)
        if "tau" in kwargs:
            model._tau_is_default = kwargs["tau"] is None
        elif "target_update_interval" in kwargs and model._tau_is_default:
            model.tau = model._default_tau()
        return model

    def set_parameters(self, *args: Any, **kwargs: Any) -> None:
        super().set_parameters(*args, **kwargs)
        self._sync_policy()

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []

    @property
    def q_net(self) -> Any:
        return self.policy.q_net

    @property
    def q_net_target(self) -> Any:
        return self.policy.q_net_target

    def assess(self, episodes: Any) -> Assessment:
        """
        The Bellman error on some episodes, and how far the greedy actions lie from theirs. The model is unchanged.

        :param episodes: Anything that ``load_demonstrations`` reads. Hold them out with ``Demonstrations.split``.
        """
        self._check_normalizer()
        normalizer, unit = self._vec_normalize_env, 1.0
        statistics = arrays.parts(normalizer.obs_rms).values() if normalizer and normalizer.norm_obs else ()
        if self._n_updates and any(part.count < 1 and not part.mean.any() for part in statistics):
            raise ValueError("This VecNormalize has seen no data. Load the statistics that the model trained with.")
        # Evaluation scripts turn norm_reward off, and the values stay in the units that they were learnt in.
        learnt = self._had_normalized_rewards
        if normalizer is not None and (normalizer.norm_reward if learnt is None else learnt):
            unit = math.sqrt(normalizer.ret_rms.var + normalizer.epsilon)
        return assess(self.policy, self._read(episodes), self.gamma, normalizer, unit)

    @abstractmethod
    def _loss(self, head: Any, actions: th.Tensor, target: th.Tensor, demonstrated: th.Tensor) -> LossTerms:
        """The terms to minimise, given the head at s, the actions, r + gamma V'(s') and the rows' origin."""

    def _next_value(self, next_observations: PyTorchObs) -> th.Tensor:
        """V'(s')"""
        return self.policy.q_net_target.value(next_observations)

    def _bootstrap(self, rewards: th.Tensor, next_observations: PyTorchObs, discounts: th.Tensor) -> th.Tensor:
        with th.no_grad():
            return (discounts * self._next_value(next_observations)).addcdiv_(rewards, self.policy.q_net.reward_scale)

    def _target(self, batch: Batch) -> th.Tensor:
        """What ``_loss`` gets as its target. Priorities measure Q against the first column."""
        return self._bootstrap(batch.rewards, batch.next_observations, batch.discounts)

    def _batch_loss(self, batch: Batch) -> LossTerms:
        q_net, target = self.policy.q_net, self._target(batch)
        head, actions = q_net.forward(batch.observations, weights=batch.weights), q_net.to_head(batch.actions)
        terms = self._loss(head, actions, target, batch.demonstrated)
        if batch.rows is not None:
            with th.no_grad():
                terms[TD_ERRORS] = (head.q_value(actions) - target[:, :1]).abs_()
        return terms

    def train(self, gradient_steps: int, batch_size: int | None = None) -> None:
        self._is_offline = False
        batch_size, tau = batch_size or self.batch_size, self.tau / self._target_slowdown()
        self._record("train", self._update(gradient_steps, batch_size, self.demo_fraction, tau))

    @property
    def _averages_by_default(self) -> bool:
        """Whether the target is a running average whose rate the user has left to us."""
        return self._tau_is_default and self.tau == self._default_tau() and self.target_update_interval == 1

    def _target_slowdown(self) -> float:
        """The default tau is per step: a target that sped up with the updates would outrun the data, and diverge."""
        if not self._averages_by_default:
            return 1.0
        n_steps: float = self.train_freq.frequency * self.n_envs
        if self.train_freq.unit == TrainFrequencyUnit.EPISODE:
            n_steps *= self.num_timesteps / max(self._episode_num, 1)
        return max(1.0, self.gradient_steps / max(n_steps, 1))

    def _train_offline(self, log_prefix: str) -> None:
        self._is_offline = True
        self._record(log_prefix, self._update(1, self.batch_size, 1.0, self.tau))

    def _update(self, n_updates: int, batch_size: int, demo_fraction: float, tau: float) -> LossTerms:
        """Make updates at the schedule's current learning rate, and return the last one's loss."""
        settings = self.max_grad_norm, self.weight_decay, self.compile
        key = (self.policy.optimizer, settings, *(getattr(self, name) for name in self.loss_settings))
        if self._updater is None or self._updater[0] != key:
            self._updater, self._drawn = (key, Updater(self.policy, self._batch_loss, *settings)), None
        _, updater = self._updater
        learning_rate = self.lr_schedule(self._current_progress_remaining)
        for group in self.policy.optimizer.param_groups:
            group["lr"] = learning_rate

        terms: LossTerms = {}
        for remaining in range(n_updates, 0, -1):
            batch = self._next_batch(batch_size, demo_fraction, remaining)
            if self._n_updates % CALIBRATION_INTERVAL == 0:
                self._calibrate_on(self._sample(CALIBRATION_SIZE, demo_fraction, n_steps=1))
            due_tau = tau if (self._n_updates + 1) % self.target_update_interval == 0 else 0.0
            self._before_update(learning_rate)
            terms = updater(batch, due_tau, self._advantage_tau(due_tau))
            self._n_updates += 1
            if batch.rows is not None:
                errors = terms.pop(TD_ERRORS).cpu().numpy()[:, 0]
                rows.report_errors(self.replay_buffer, batch.rows.cpu().numpy(), errors)
        return terms

    def _advantage_tau(self, tau: float) -> float:
        """How far the target's advantage trunk moves, when the rest of it moves by ``tau``."""
        return tau

    def _before_update(self, learning_rate: float) -> None:
        """Change the weights outside the loss, and so outside a compiled graph."""

    def _calibrate_on(self, batch: Batch) -> None:
        # The target sees the same sample, so the two always share their units.
        for network in (self.policy.q_net, self.policy.q_net_target):
            network.calibrate(batch.observations, batch.rewards)
        self._sync_policy()

    def _sync_policy(self) -> None:
        """Write the algorithm's settings that the policy needs into it."""
        self._had_demonstrations |= self._uses_demonstrations

    def _record(self, prefix: str, terms: LossTerms) -> None:
        logger = self.logger
        values = {name: term.item() for name, term in terms.items()}
        for name, value in values.items():
            logger.record(f"{prefix}/{name}", value)
        if not math.isfinite(loss := sum(values.values())):
            raise FloatingPointError(DIVERGED)
        logger.record(f"{prefix}/loss", loss)
        logger.record(f"{prefix}/reward_scale", self.policy.q_net.reward_scale.item())
        logger.record(f"{prefix}/learning_rate", self.policy.optimizer.param_groups[0]["lr"])
        logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
