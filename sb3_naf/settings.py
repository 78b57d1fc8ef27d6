"""The frozen record of everything that a learner is tuned by, and the rules that fill in its defaults."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache
from typing import Any, ClassVar, NamedTuple, TypeVar

from gymnasium import spaces
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.preprocessing import get_action_dim
from stable_baselines3.common.type_aliases import Schedule, TrainFreq, TrainFrequencyUnit

from sb3_naf import arguments
from sb3_naf.arguments import Check, between, count, flag, positive, share, size
from sb3_naf.history import is_stackable
from sb3_naf.limits import Limits

S = TypeVar("S", bound="Settings")


@dataclass(frozen=True)
class Job:
    """
    All that a default may depend on, besides other settings.

    :param n_envs: The number of parallel environments
    :param has_demonstrations: Whether batches now hold demonstrations
    :param demonstrated: Whether they do, or did in an earlier update
    :param has_action_noise: Whether the user's noise takes the place of ours
    :param foreign_buffer: The class of the replay buffer, unless it is ours
    :param policy_class: The class of the policy
    :param policy_kwargs: The user's arguments for it
    :param trained_policy: The policy, once it has been trained: its shape is then no longer ours to choose
    """

    observation_space: spaces.Space
    action_space: spaces.Space
    n_envs: int = 1
    has_demonstrations: bool = False
    demonstrated: bool = False
    has_action_noise: bool = False
    foreign_buffer: type | None = None
    policy_class: Any = None
    policy_kwargs: Mapping[str, Any] = field(default_factory=dict)
    trained_policy: Any = None

    @property
    def n_actions(self) -> int:
        return get_action_dim(self.action_space)


class Rule(NamedTuple):
    """How one field of a record gets its value. See ``setting`` and ``fixed``."""

    default: Any
    check: Check | None = None
    is_argument: bool = False
    nullable: bool = False
    in_loss: bool = True
    kept: bool = False


def setting(default: Any, check: Check | None = None, *, nullable: bool = False, in_loss: bool = True) -> Any:
    """
    A field that is also an argument of the algorithm.

    :param default: A value, or a function of the other settings, which also offer ``job`` and ``is_given(name)``
    :param check: Takes the name and a given value, and returns that value or raises
    :param nullable: Whether None is a choice. Otherwise it asks for the default.
    :param in_loss: False if no objective reads it, so that a change need not compile the update again
    """
    return field(metadata={"rule": Rule(default, check, True, nullable, in_loss)})


def fixed(default: Any, *, in_loss: bool = True, kept: bool = False) -> Any:
    """
    A field that is ours to tune, and no argument.

    :param kept: It shapes the networks, so its first value stays with the model
    """
    return field(metadata={"rule": Rule(default, in_loss=in_loss, kept=kept)})


@dataclass(frozen=True)
class NetworkConstants:
    """Numbers that give the stored weights their meaning, so every policy of one format has the same."""

    #: The hidden layers of each trunk. Wider ones measured no better.
    widths: tuple[int, ...] = (64, 64)
    #: Those of the part of the local model that is not linear in the action. A third layer measured no better.
    bend_widths: tuple[int, ...] = (128, 128)
    #: A trunk's last layer starts this much smaller than torch's, so that first actions are central and values 0.
    output_gain: float = 0.1
    #: Values are sums of many rewards: without this gain, the weights need thousands of updates to reach them.
    value_gain: float = 20.0
    #: Added to the variance that layer norm divides by. It is torch's own.
    norm_floor: float = 1e-5
    #: The same beside a model, which needs V's slope: a trunk is then nearly linear among the data, yet bounded.
    imagining_norm_floor: float = 1.0
    #: In standard deviations. Keeps one wild reading from throwing the network far out of its range.
    observation_limit: float = 10.0
    #: The least weight of a new sample in the statistics, which must follow the data as the policy improves.
    least_blending: float = 0.01
    #: Bounds the logarithm of L's diagonal, since an unbounded exponential ends in NaN.
    log_diagonal_limit: float = 6.0
    #: Added to the unit-mean eigenvalues of P, so that exploration never dies in a stiff direction.
    exploration_damping: float = 0.1
    #: Bound a Gaussian policy's deviation along each axis, given the later axes, where the action bounds are -1
    #: and 1. Its importance weights vanish as it narrows, and its soft value grows without limit as it widens.
    least_deviation: float = 0.1
    most_deviation: float = 1.0
    #: In a Gaussian's score, the weight of the covariance's gradient. It shares a trunk with mu, which matters more.
    covariance_weight: float = 0.1


NETWORKS = NetworkConstants()


@dataclass(frozen=True)
class GlitchConstants:
    """How a sensor's glitch is told from what the machine really did."""

    #: A reading is wild at this many times its largest size so far, or the second times that of its bounds. A code such
    #: as -9999 is, beside a level in percent, and hardly any step of a working machine.
    wild_reading: float = 50.0
    wild_bounded_reading: float = 3.0
    #: The same for a reward, and for an episode's last one: a goal can pay a thousand times what a step costs.
    wild_reward: float = 300.0
    wild_last_reward: float = 2_000.0
    #: A wild value is believed once this many like it bear it out. One could by chance.
    witnesses: int = 2
    #: The recent steps that a missing reading is forecast from, and a bound on their observed numbers.
    memory: int = 1_000
    most_numbers: int = 2**20
    #: This many steps in a row with a glitch are an error: forecasts of forecasts soon go astray.
    longest_run: int = 10


def _limits(name: str, value: Any) -> Limits:
    if not isinstance(value, Limits):
        raise ValueError(f"{name} must be a Limits, such as Limits(max_change=0.1), not {value!r}.")
    return value


def _usual_history(s: Any) -> int:
    return int(s.limits.max_change is not None and is_stackable(s.job.observation_space))


def _n_steps(s: Any) -> int:
    return s.usual_n_steps if s.job.foreign_buffer is None else 1


@dataclass(frozen=True, kw_only=True)
class Settings:
    """
    What every algorithm is tuned by. ``resolve`` makes a record from the user's choices and the job alone, so the
    same data and choices give the same learner. An algorithm's subclass adds fields, or gives some other rules.
    """

    #: The action spaces that the algorithm takes, and what to do about others.
    action_spaces: ClassVar[tuple[type, ...]] = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
    other_actions_remedy: ClassVar[str] = "It needs a Box, or Discrete, MultiDiscrete or MultiBinary actions."

    #: A number, or a function of the progress remaining (from 1 to 0).
    learning_rate: float | Schedule = setting(1e-3, arguments.rate, in_loss=False)
    #: The number of online transitions to keep. Demonstrations do not count. Lower it for images.
    buffer_size: int = setting(1_000_000, count(1))
    #: Steps before the first online update. They are random only if the model is untrained.
    learning_starts: int = setting(lambda s: s.replay_starts, between(0), in_loss=False)
    #: Transitions in each update.
    batch_size: int = setting(128, count(1), in_loss=False)
    #: How far the target network moves at each of its updates. With an interval above 1, it is a hard copy.
    #: The default is per step, so several updates a step share it. One that you give is per update, as in SB3.
    tau: float = setting(lambda s: s.usual_tau if s.target_update_interval == 1 else 1.0, share, in_loss=False)
    #: The discount factor.
    gamma: float = setting(0.99, share)
    #: Update every so many steps, or ``(n, "step")`` or ``(n, "episode")``.
    train_freq: TrainFreq = setting(TrainFreq(1, TrainFrequencyUnit.STEP), arguments.frequency, in_loss=False)
    #: Updates each time, or -1 for as many as steps were taken. Rehearsals set their own number unless you give one.
    gradient_steps: int = setting(1, count(-1), in_loss=False)
    #: The length of the returns. With a buffer class other than ours, such as HER's, it is 1.
    n_steps: int = setting(_n_steps, count(1))
    #: Update the target network every so many gradient steps.
    target_update_interval: int = setting(1, count(1), in_loss=False)
    #: The limit of the gradient's norm, or None.
    max_grad_norm: float | None = setting(None, positive)
    #: ``Box`` actions: how far an explored action may lie from the greedy one, in the environment's units. It
    #: also clips ``action_noise``, random steps and ``predict(deterministic=False)``. 0 turns exploration off.
    max_deviation: Any = setting(None, in_loss=False)
    #: Bounds on what the policy may do, in training and after it.
    limits: Limits = setting(Limits(), _limits)
    #: Show the learner this many of the last readings and actions, for a machine with dead time or hidden state.
    #: It needs a ``Box`` that is no image, and is fixed once the model has trained. Under ``max_change`` it is 1.
    history: int = setting(lambda s: s.usual_history, count(0))
    #: Updates on the demonstrations alone, before the first step in the environment.
    offline_steps: int = setting(5_000, count(0), in_loss=False)
    #: The demonstrations' share of each batch afterwards. By default, NAC comes down to it over thousands of steps.
    demo_fraction: float = setting(0.25, share, in_loss=False)
    #: Replay transitions with large TD errors more often. A new one gets the largest error so far. It ends rehearsals.
    prioritized_replay: bool = setting(False, flag)
    #: A transition's chance grows with its priority to this power.
    priority_alpha: float = setting(0.4, share, in_loss=False)
    #: How much of the resulting bias importance weights remove. It is not annealed.
    priority_beta: float = setting(0.6, share, in_loss=False)
    #: Added to the demonstrations' priorities, in units of the rewards' scale.
    demo_bonus: float = setting(1.0, size, in_loss=False)
    #: Compile the whole update with ``torch.compile``. It needs a C++ compiler, and a wait that torch caches. A
    #: custom extractor must not branch on its input. With an optimiser other than Adam, only the gradient is compiled.
    compile: bool = setting(False, flag)

    #: Steps before the first online update on replayed steps, which would memorise fewer.
    replay_starts: int = fixed(lambda s: s.learning_starts if s.is_given("learning_starts") else 100, in_loss=False)
    #: The default ``tau`` and ``n_steps``, where the other settings allow them.
    usual_tau: float = fixed(0.03)
    usual_n_steps: int = fixed(3)
    #: The default tau is per step: a target that sped up with the updates would outrun the data, and diverge.
    tau_is_per_step: bool = fixed(lambda s: not s.is_given("tau") and s.target_update_interval == 1, in_loss=False)
    #: That tau is also divided by this, if a step has several updates.
    many_updates_slowdown: float = fixed(1.0)
    #: Whether the policy acts with the target, where that is a running average: it has less of the updates' noise.
    acts_with_average: bool = fixed(True)
    #: Adds the gradient of weight_decay / 2 |parameters|^2.
    weight_decay: float = fixed(0.0)
    #: The scale of a ``Box`` policy's own noise.
    exploration_std: float = fixed(lambda s: float(not s.job.has_action_noise), in_loss=False)
    #: The share of uniformly random actions: at the end, at the start, and the part of ``learn`` in between.
    exploration_final_eps: float = fixed(0.0, in_loss=False)
    exploration_initial_eps: float | None = fixed(None, in_loss=False)
    exploration_fraction: float = fixed(0.0, in_loss=False)
    #: The scales of observations and rewards follow the data: a sample of this size, every so many updates.
    calibration_interval: int = fixed(50)
    calibration_size: int = fixed(512)
    #: The share of the rewards at each end that their offset ignores, so that a stray one cannot move it.
    centring_tail: float = fixed(0.05)
    #: This many rows show about half of the rewards' range.
    centring_rows: int = fixed(100)
    #: How far the offset follows each sample. The best reward rises quickly while the policy is learning.
    centring_rate: float = fixed(0.2)
    #: A draw costs about the same for one batch as for ten, so batches are drawn up to this many steps ahead.
    sampling_delay: int = fixed(16)
    #: No draw, and no slice that ``assess`` evaluates, holds more observed numbers: images would fill the memory.
    sampling_limit: int = fixed(2**20)
    #: Added to every TD error, so that no transition is shut out. In units of the rewards' scale.
    priority_floor: float = fixed(1e-3)
    #: An offline phase has no episodes to log by, so it logs every so many updates.
    offline_log_interval: int = fixed(500)
    #: The default ``history``. To plan under ``max_change``, the learner must see its last action.
    usual_history: int = fixed(_usual_history, kept=True)
    #: A controller's machine may have no episodes either, so it logs every so many steps.
    controller_log_interval: int = fixed(100)
    #: Under ``Limits.observations``, an action is tried for this many steps in this many machines, and must keep this
    #: many deviations from the range's ends. With no model, a reading must keep this share of the range from them.
    lookout_steps: int = fixed(10)
    lookout_worlds: int = fixed(16)
    lookout_deviations: float = fixed(3.0)
    lookout_margin: float = fixed(0.2)
    #: Seconds between a journal's checkpoints. One takes some milliseconds, and a crash loses no more than this.
    checkpoint_interval: float = fixed(1.0)
    #: Seconds for which a background learner trains before it takes new steps and hands its weights over.
    background_slice: float = fixed(0.5)
    glitches: GlitchConstants = fixed(GlitchConstants())
    networks: NetworkConstants = fixed(NETWORKS)

    @classmethod
    @cache
    def rules(cls) -> dict[str, Rule]:
        return {entry.name: entry.metadata["rule"] for entry in fields(cls)}

    @classmethod
    def arguments(cls) -> list[str]:
        return [name for name, rule in cls.rules().items() if rule.is_argument]

    @classmethod
    def choices(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Those of ``given`` that do not just ask for the default."""
        return {name: value for name, value in given.items() if value is not None or cls.rules()[name].nullable}

    @classmethod
    def resolve(cls: type[S], job: Job, **given: Any) -> S:
        """The record for a job and some choices, or an error that names a bad choice and its remedy."""
        resolution = _Resolution(cls.rules(), job, cls.choices(given))
        values = {name: getattr(resolution, name) for name in cls.rules()}
        values["max_deviation"] = arguments.checked_distance("max_deviation", values["max_deviation"], job.action_space)
        settings = cls(**values)
        settings.check(job)
        return settings

    def check(self, job: Job) -> None:
        """Raise if the settings do not fit each other, or the job."""
        if self.train_freq.unit == TrainFrequencyUnit.EPISODE and job.n_envs > 1:
            raise ValueError("train_freq in episodes needs a single environment. Give it in steps.")
        if job.has_action_noise and not isinstance(job.action_space, spaces.Box):
            raise ValueError("action_noise needs Box actions. Set ent_coef or exploration_final_eps instead.")
        if job.foreign_buffer and self.n_steps > 1 and not issubclass(job.foreign_buffer, NStepReplayBuffer):
            raise ValueError(f"{job.foreign_buffer.__name__} does not take n_steps={self.n_steps}. Pass n_steps=1.")
        if job.foreign_buffer and self.prioritized_replay:
            raise ValueError(f"{job.foreign_buffer.__name__} keeps no priorities. Pass prioritized_replay=False.")
        self.limits.check(job.observation_space, job.action_space)
        if self.history and not is_stackable(job.observation_space):
            raise ValueError("history needs a Box of readings. Use FlattenObservation, or VecFrameStack for images.")
        for name in ("max_deviation", "imagination", "limits", "history"):
            if name in job.policy_kwargs:
                raise ValueError(f"{name} is an argument of the algorithm. Move it out of policy_kwargs.")

    def policy_arguments(self) -> dict[str, Any]:
        """What the policy must be built with, unless the user's ``policy_kwargs`` say otherwise."""
        return {}

    def temperature(self, reward_scale: float) -> float | None:
        """That of a soft Q-function, in the network's unit of value."""
        return None

    def noise_correlation(self, episode_length: float) -> float | None:
        """That of a ``Box`` policy's noise from one step to the next, or None if the policy draws its own."""
        return None

    def advantage_tau(self, tau: float, n_updates: int) -> float:
        """How far the target's advantage trunk moves, when the rest of it moves by ``tau``."""
        return tau

    def loss_key(self) -> list[Any]:
        """Equal for two records if an update that was compiled for one serves the other."""
        return [getattr(self, name) for name, rule in self.rules().items() if rule.in_loss]

    def as_plain(self) -> dict[str, Any]:
        """The record as JSON can hold it."""
        plain = {}
        for name, value in vars(self).items():
            parts = vars(value).items() if is_dataclass(value) else [(None, value)]
            plain.update({name if key is None else f"{name}.{key}": part for key, part in parts})
        plain["train_freq"] = f"{self.train_freq.frequency} {self.train_freq.unit.value}"
        return {name: v if isinstance(v, bool | int | float | str | None) else str(v) for name, v in plain.items()}


class _Resolution:
    """Works each value out when it is first asked for, so that a rule can read any other field."""

    def __init__(self, rules: dict[str, Rule], job: Job, given: dict[str, Any]):
        self._rules, self.job, self.given = rules, job, given
        self.is_given: Callable[[str], bool] = given.__contains__

    def __getattr__(self, name: str) -> Any:
        default, check, *_ = self._rules[name]
        if name in self.given:
            value = self.given[name]
            value = value if value is None or check is None else check(name, value)
        else:
            value = default(self) if callable(default) else default
        setattr(self, name, value)
        return value


@dataclass(frozen=True, kw_only=True)
class EpsilonSettings(Settings):
    """Adds a share of uniformly random actions, on DQN's schedule."""

    #: The share of uniformly random actions.
    exploration_final_eps: float = setting(0.0, share, in_loss=False)
    #: That share at the start of ``learn``. None: the final one.
    exploration_initial_eps: float | None = setting(None, share, in_loss=False)
    #: The part of ``learn`` over which it moves from one to the other.
    exploration_fraction: float = setting(0.1, between(0), in_loss=False)


@dataclass(frozen=True, kw_only=True)
class SoftSettings(EpsilonSettings):
    """Adds the temperature of a soft Q-function."""

    #: The temperature, in the units of the rewards. ``"auto"`` follows their scale.
    ent_coef: float | str = setting("auto", arguments.temperature, in_loss=False)
    #: ``"auto"``, as a share of the rewards' root mean square: a fixed number suits one unit of reward only.
    auto_temperature: float = fixed(0.05, in_loss=False)

    def temperature(self, reward_scale: float) -> float:
        return self.auto_temperature if self.ent_coef == "auto" else float(self.ent_coef) / reward_scale
