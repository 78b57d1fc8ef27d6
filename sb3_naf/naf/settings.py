"""What NAF is tuned by."""

from dataclasses import dataclass
from typing import Any

from gymnasium import spaces
from stable_baselines3.her import HerReplayBuffer

from sb3_naf.arguments import between, flag, one_of, share
from sb3_naf.learning.losses import TD_LOSSES, Cloning
from sb3_naf.learning.planning import PlanningSettings, can_imagine
from sb3_naf.naf.policies import NAFPolicy
from sb3_naf.settings import Job, fixed, setting


def _imagination(s: Any) -> bool:
    job = s.job
    if job.trained_policy is not None:
        return s.has_model
    is_small = job.n_actions * spaces.flatdim(job.observation_space) <= s.largest_model
    # Imagined steps would keep the goals that they started with.
    relabels = job.foreign_buffer is not None and issubclass(job.foreign_buffer, HerReplayBuffer)
    return can_imagine(job) and issubclass(job.policy_class or NAFPolicy, NAFPolicy) and is_small and not relabels


def _has_model(s: Any) -> bool:
    trained = s.job.trained_policy
    return s.imagination if trained is None else getattr(trained, "local_model", None) is not None


def _exploration_std(s: Any) -> float:
    if s.job.has_action_noise:
        return 0.0
    size = (
        s.demonstrated_std
        if s.job.demonstrated
        else s.imagining_std
        if s.has_model and s.job.n_actions > 1
        else s.model_free_std
    )
    # More dimensions each get less, or the actions would seldom be near the best one.
    return size / s.job.n_actions**0.25


def _correlation(s: Any) -> float:
    if s.job.demonstrated:
        return s.demonstrated_correlation
    return s.single_action_correlation if s.job.n_actions == 1 else 0.0


def _long_episode_correlation(s: Any) -> float:
    is_ours = s.imagination and s.job.n_actions > 1 and not s.is_given("exploration_correlation")
    return 1 / s.job.n_actions if is_ours else s.exploration_correlation


@dataclass(frozen=True, kw_only=True)
class NAFSettings(PlanningSettings):
    """The shared settings, and NAF's own. Actions are measured where their bounds are -1 and 1."""

    action_spaces = (spaces.Box,)
    other_actions_remedy = "It needs a Box. Use NAC for Discrete, MultiDiscrete and MultiBinary actions."

    imagination: bool = setting(_imagination, flag)
    #: The size of the exploration noise. Its shape follows the inverse of the learnt precision. It is smaller with
    #: more actions, and 0 with ``action_noise``.
    exploration_std: float = setting(_exploration_std, between(0), in_loss=False)
    #: The correlation of that noise from one step to the next. In long episodes, several actions get some too.
    exploration_correlation: float = setting(_correlation, share, in_loss=False)
    #: ``"mse"``, ``"huber"`` or ``"mae"``. A few large errors would throw mu off the policy learnt from a log.
    td_loss: str = setting(lambda s: "huber" if s.job.has_demonstrations else "mse", one_of(*TD_LOSSES))
    demo_fraction: float = setting(0.5, share, in_loss=False)

    #: Whether the policy holds a local model, which corrects replayed steps for another action.
    has_model: bool = fixed(_has_model)
    #: Observed numbers times actions. The model has 64 weights for each, which would dwarf the Q-network.
    largest_model: int = fixed(10_000)
    usual_tau: float = fixed(lambda s: 0.03 if s.has_model else 0.01)
    acts_with_average: bool = fixed(lambda s: s.has_model)
    #: With several updates a step, V fits each target closely. At the full speed, corrected orbits were lost again.
    many_updates_slowdown: float = fixed(lambda s: 1.5 if s.imagination else 1.0)

    #: The noise for one action. With several, a model needs less, since it tries the others. A log's policy is
    #: worth staying near.
    model_free_std: float = fixed(0.6)
    imagining_std: float = fixed(0.5)
    demonstrated_std: float = fixed(0.2)
    #: With one action, white noise averages out before it reaches new states. With several, lasting noise drives the
    #: system away from the states that matter.
    single_action_correlation: float = fixed(0.9)
    demonstrated_correlation: float = fixed(0.6)
    #: Episodes that drag on for more steps than this, as a lander's hovering does, need lasting noise all the same.
    long_episode: int = fixed(100)
    long_episode_correlation: float = fixed(_long_episode_correlation, in_loss=False)
    #: In deviations of the noise. The trained network is ahead of its average, and its changes of mind explore too.
    max_lead: float = fixed(2.0)

    #: The pull towards the demonstrated actions, which TD errors alone would not keep mu near.
    cloning_weight: float = fixed(lambda s: 2.0 if s.job.has_demonstrations else 0.0)
    cloning: Cloning = fixed(Cloning())
    #: Offline, V tracks this expectile of its targets: the value of the log's better actions.
    offline_expectile: float = fixed(0.7)
    #: Offline, the weight of P's loss. P shares its trunk with mu, which matters more.
    offline_precision_weight: float = fixed(0.1)

    #: The deviation of the second imagined action from the first. Wide enough to average over the kinks in V.
    #: V's exact slope teaches a cheetah faster, but an ant then climbs V's errors.
    probe_std: float = fixed(0.3)
    #: Bounds the root mean square distance from mu to its target.
    step_size: float = fixed(0.4)
    #: The size of the advantages, over the spread of the values, from which real returns have no say in V's target.
    advantage_limit: float = fixed(0.25)
    #: V and the model decay at the learning rate times this, over the number of transitions seen. Without it they
    #: memorise the first few hundred, and mu climbs their errors.
    prior_transitions: int = fixed(400)
    #: mu is drawn to the centre with this weight, over the episodes seen. Early gains are mostly errors, and following
    #: them to the bounds can spend whole episodes in a dead end, such as a cheetah on its back.
    centring: float = fixed(1.0)
    #: A longer episode counts as several, so that the pull fades on an endless task too.
    longest_episode: int = fixed(1_000)
    #: The acting average spans this share of the updates, and no more than so many: it must follow a change. With a
    #: shared trunk V's target would slow down too, and a tau of the user's is obeyed.
    averaged_share: float = fixed(
        lambda s: (
            1 / 30 if s.imagination and s.tau_is_per_step and not s.job.policy_kwargs.get("shared_trunk") else 0.0
        ),
        in_loss=False,
    )
    most_averaged: int = fixed(2_000)

    def check(self, job: Job) -> None:
        super().check(job)
        if self.imagination and not issubclass(job.policy_class or NAFPolicy, NAFPolicy):
            raise ValueError("imagination needs one of NAF's own policies, or a subclass. Leave imagination out.")
        if self.imagination and not self.has_model:
            raise ValueError("This NAF was built without a local model. Build a new one with imagination=True.")

    def noise_correlation(self, episode_length: float) -> float:
        return self.long_episode_correlation if episode_length > self.long_episode else self.exploration_correlation

    def advantage_tau(self, tau: float, n_updates: int) -> float:
        span = min(self.averaged_share * (n_updates + 1), self.most_averaged)
        return min(tau, 1 / span) if span else tau
