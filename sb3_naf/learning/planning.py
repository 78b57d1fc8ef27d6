"""The settings of an algorithm that learns through a model of the machine."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor

from sb3_naf.actions import model_width
from sb3_naf.arguments import between, flag
from sb3_naf.demonstrations.arrays import parts
from sb3_naf.dynamics.changes import Changes
from sb3_naf.dynamics.settings import Modelling
from sb3_naf.settings import Job, Settings, fixed, setting


@dataclass(frozen=True)
class Planning:
    """How the model is used. Actions are measured where their bounds are -1 and 1."""

    #: The most readings, and readings and actions together. A fit's cost grows with their fourth power.
    most_states: int = 48
    most_inputs: int = 64
    #: The first fit waits for this many rows for each input, and two more. What a policy learns from a model that has
    #: barely been determined takes longer to unlearn than the wait.
    first_rows: float = 1.5
    #: The most rows that a fit sees, in stretches of this many, so that its cost is bounded.
    most_rows: int = 4096
    stretch: int = 64
    #: The model is fitted again once the live steps have grown by this share, or by the second while it is not
    #: trusted. It waits for this many steps and updates, but a trusted one for no more than so many steps.
    growth: float = 0.12
    distrusted_growth: float = 0.5
    least_new_steps: int = 3
    least_new_updates: int = 20
    most_new_steps: int = 500
    #: A model that was loaded without its data is not replaced until there are as many rows again, or this many.
    relearning_rows: int = 250
    #: Learning from replayed steps improves with their number, and the model's error does not. So trust in the model
    #: falls from 1 to 0 while the product of the two passes between these.
    full_trust: float = 750.0
    no_trust: float = 1100.0
    #: No more of a log's rows count. Without the model, a longer log gives only a better clone.
    most_logged: int = 10_000

    #: By default, step n is followed by ``effort / n`` rehearsals: the first thousand steps then cost about twice what
    #: SAC's do. A small problem gets no more than so many for each input. The least costs what a replayed update does.
    effort: float = 900.0
    effort_per_input: float = 2.25
    least_effort: float = 0.4
    #: The last share of an offline phase is for rehearsals, which so start from a clone of the log's controller.
    offline_share: float = 0.2
    #: Until then V decays at the learning rate times this, over the log's rows. On a short log it would diverge.
    offline_prior_transitions: float = 2000.0
    #: A rehearsal's gradient has little noise, so it takes this multiple of the default learning rate, which halves
    #: after so many live steps.
    boost: float = 4.0
    boost_half_life: int = 1000
    #: The targets average over this many updates for each row seen, within these spans. At first they must keep up,
    #: and later the noise in V's slope is what holds the policy back.
    averaged_share: float = 1 / 30
    value_span: tuple[int, int] = (5, 33)
    advantage_span: tuple[int, int] = (10, 100)

    #: A rehearsal imagines this many steps, in this many machines, and weighs its returns by this lambda.
    horizon: int = 6
    n_worlds: int = 8
    trace: float = 0.9
    #: The deviation of half of the first actions from the greedy ones, which is what shows the curvature of Q.
    probe_std: float = 0.3
    #: The mean distance from mu to its target, and the most that one row's may be over the mean.
    step_size: float = 0.3
    step_limit: float = 3.0
    #: V's loss is linear beyond this error. An early model's wild returns would else swell Adam's averages, and so
    #: freeze V for a thousand updates.
    huber: float = 1.0
    #: V's silent units are revived once fewer than this share of its last layer fire.
    least_alive: float = 0.1
    #: Replayed steps learn from V's shape alone. As they take over, this share of those units must bend among the
    #: states: fire on some, but on no more than the second share.
    least_bending: float = 0.25
    most_firing: float = 0.99
    #: The weights decay at the learning rate times this, over the rows seen, so that early lessons are forgotten.
    prior_transitions: float = 10.0
    #: The weight of P's loss. P shares its trunk with mu, which matters more.
    precision_weight: float = 0.01
    #: Starts are also tried at this many states around those seen, up to this many deviations away.
    other_starts: int = 1024
    start_spread: float = 4.0
    #: With a log, imagined episodes go on this many times as often as new ones start from a state that was seen.
    #: It fades with the hold, since live steps then show where the policy goes.
    reached_weight: float = 1.0

    #: With a log, each start is run in this many machines. The policy maximises their mean return less ``caution``
    #: deviations, and leaves a logged action only for a gain of more than ``caution`` deviations.
    n_opinions: int = 4
    caution: float = 1.0
    #: The live steps after which that hold has halved. It must fade, or nothing new would ever be tried.
    hold_half_life: float = 100.0
    #: The pull towards a logged action is constant beyond this distance, so that it settles on their median.
    hold_rounding: float = 0.1


@dataclass(frozen=True)
class Choosing:
    """How rehearsals differ with discrete actions."""

    #: A rehearsal has this share of the batch size in starts, or fewer if that would give more paths than the second.
    starts: float = 0.5
    paths: float = 3.0
    horizon: int = 6
    n_worlds: int = 2
    #: This share of the starts lie where episodes begin, give or take this many deviations. Few rows do, yet every
    #: episode passes there.
    beginnings: float = 0.25
    beginning_spread: float = 0.05
    #: In units of the mean lead of one choice over another: what a tie weighs, and the most that a lead does.
    tie: float = 0.03
    lead_limit: float = 30.0
    #: Bounds the horizon of a usual return, where gamma is 1.
    least_rate: float = 1e-3
    #: There are none if the model takes more than this share of the steps for outliers. Imagined episodes then drift
    #: off the data whatever the policy does, as a road ahead does, and fear of that teaches a car to stand still.
    most_unexplained: float = 0.2
    #: For trust, live steps count this many times. The error is a mean over the usual steps, and says little of the
    #: rare choices, such as a step against a wall, that a rehearsal also tries.
    live_weight: float = 15.0
    #: V's errors can outweigh a choice's gain. So every so many rehearsals, the trained policy and the acting one play
    #: from this many starts for this many steps. The trained one takes over unless it loses more than this share.
    audition_interval: int = 50
    audition_starts: int = 24
    audition_steps: int = 200
    audition_slack: float = 0.005


@dataclass(frozen=True)
class Judging:
    """How ``assess`` estimates a return."""

    #: It runs the policy in this many machines, on no more than this many episodes and steps of each.
    n_worlds: int = 16
    most_episodes: int = 64
    most_steps: int = 2000
    #: The interval reaches this many deviations of the machines' spread. The starts are given, so the episodes'
    #: spread counts once, to keep a few lucky ones from deciding.
    deviations: float = 2.0
    #: A single episode is cut into this many stretches for that.
    n_stretches: int = 5
    #: It also reaches a share of the rewards that the policy would change: the first, and the second times the model's
    #: relative error. A policy is tuned to the model's errors, so they count for more than on the logged actions.
    least_error: float = 0.05
    error_weight: float = 2.0
    #: There is no estimate if more than this share of the policy's steps lie where the model is unsure.
    most_unsure: float = 0.2
    #: The steps to ask for then, for each reading and action.
    rows_per_input: int = 10


def can_imagine(job: Job) -> bool:
    """Whether the observations are vectors that the networks read as they are."""
    default = getattr(job.policy_class, "default_extractor", FlattenExtractor)
    extractor = job.policy_kwargs.get("features_extractor_class") or default
    boxes = parts(job.observation_space).values()
    are_vectors = all(isinstance(box, spaces.Box) and len(box.shape) == 1 and not is_image_space(box) for box in boxes)
    return are_vectors and extractor in (FlattenExtractor, CombinedExtractor)


def _planning(s: Any) -> Planning:
    if isinstance(s.job.action_space, spaces.Box):
        return Planning()
    # A choice's gain is a difference and no slope, so V's noise matters less than its speed. A rehearsal costs double.
    return Planning(value_span=(5, 12), advantage_span=(10, 50), effort=450.0)


def _plans(s: Any) -> bool:
    if not s.imagination or s.prioritized_replay or s.job.foreign_buffer is not None or not can_imagine(s.job):
        return False
    n_states = spaces.flatdim(s.job.observation_space)
    return n_states <= s.planning.most_states and n_states + model_width(s.job.action_space) <= s.planning.most_inputs


def _function(name: str, value: Any) -> Any:
    if not callable(value):
        raise ValueError(f"{name} must be a function of (observations, actions, next_observations, terminated).")
    return value


def learning_starts_setting() -> Any:
    """A model is fitted as soon as there are more rows than it has inputs, so it needs no random steps first."""
    return setting(lambda s: 0 if s.plans else s.replay_starts, between(0), in_loss=False)


@dataclass(frozen=True, kw_only=True)
class PlanningSettings(Settings):
    """Adds learning through a model of the machine."""

    #: Learn from imagined steps, as far as the data bears the model out. False gives the model-free learner.
    imagination: bool = setting(lambda s: can_imagine(s.job), flag)
    #: ``reward_fn(observations, actions, next_observations, terminated)`` in NumPy, with one row per transition.
    #: Without it, the reward is learnt.
    reward_fn: Callable[..., Any] | None = setting(None, _function, in_loss=False)
    learning_starts: int = learning_starts_setting()

    #: Whether there is a model of the whole machine. It needs our buffer, which keeps steps in order, and would leave
    #: priorities with nothing to choose.
    plans: bool = fixed(_plans)
    #: Whether the number of updates, and the learning rate, are left to the planner.
    paces_updates: bool = fixed(lambda s: not s.is_given("gradient_steps"), in_loss=False)
    boosts_rate: bool = fixed(lambda s: not s.is_given("learning_rate"), in_loss=False)
    planning: Planning = fixed(_planning)
    choosing: Choosing = fixed(Choosing())
    judging: Judging = fixed(Judging())
    modelling: Modelling = fixed(Modelling())
    changes: Changes = fixed(Changes())

    def check(self, job: Job) -> None:
        super().check(job)
        if self.imagination and not can_imagine(job):
            raise ValueError(
                "imagination needs observations that are a Box of one axis or a Dict of those, and no custom "
                "features extractor. Wrap the environment in FlattenObservation, or leave imagination out."
            )
