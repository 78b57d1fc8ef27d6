"""Resolving a ``QAlgorithm``'s settings and building its parts from them: at first, on loading, and after a change."""

from collections import deque
from typing import Any

from stable_baselines3.common.preprocessing import get_obs_shape
from stable_baselines3.her import HerReplayBuffer

from sb3_naf import arguments
from sb3_naf.acting.explorer import Explorer, LastingNoise
from sb3_naf.acting.glitches import Screen, Seen
from sb3_naf.acting.pilot import Episodes, Pilot
from sb3_naf.history import History
from sb3_naf.learning.learner import Learner
from sb3_naf.learning.offline import OfflinePhase
from sb3_naf.learning.planner import Knowledge
from sb3_naf.learning.progress import Progress
from sb3_naf.limits import ApprovedFunction
from sb3_naf.networks.policies import QPolicy
from sb3_naf.replay.buffer import DemoReplayBuffer
from sb3_naf.replay.choice import choose_buffer
from sb3_naf.replay.demo_store import DemonstrationStore
from sb3_naf.replay.normalization import Normalization
from sb3_naf.replay.sampler import Replay
from sb3_naf.settings import Job, Settings
from sb3_naf.storage.migrations import migrate_model

# The parts whose state a model's file holds, each under the name of its attribute.
STATEFUL = {
    "progress": Progress,
    "offline": OfflinePhase,
    "normalization": Normalization,
    "noise": LastingNoise,
    "seen": Seen,
    "episodes": Episodes,
    "knowledge": Knowledge,
}
_HISTORY_IS_FIXED = "This model's networks are built for history={}. Build a new model for another."


def rewire(model: Any, **attributes: Any) -> None:
    """Change attributes that the parts depend on, or raise and leave them as they were."""
    before = {name: vars(model)[name] for name in attributes}
    vars(model).update(attributes)
    try:
        configure(model)
    except BaseException:
        vars(model).update(before)
        raise


def choices(model: Any) -> dict[str, Any]:
    return {name: vars(model).get(name) for name in model.chosen_settings}


def _is_blank(model: Any) -> bool:
    """Whether the networks and the buffer could be built anew, with nothing lost."""
    return "learner" in vars(model) and not (
        model.policy.is_trained or (model.replay_buffer and model.replay_buffer.size())
    )


def _resolve(model: Any, changes: dict[str, Any]) -> tuple[Settings, list[str]]:
    """The settings as they would be after some changes, and the names of those that would be chosen."""
    policy, kind = vars(model).get("policy"), model.replay_buffer_class
    job = Job(
        model.observation_space,
        model.action_space,
        model.n_envs,
        has_demonstrations=bool(model.uses_demonstrations),
        demonstrated=model.uses_demonstrations or model.progress.demonstrated,
        has_action_noise=model.action_noise is not None,
        foreign_buffer=None if kind is None or issubclass(kind, DemoReplayBuffer) else kind,
        policy_class=model.policy_class,
        policy_kwargs=model.policy_kwargs,
        trained_policy=policy if policy is not None and policy.is_trained else None,
    )
    kept = [name for name, rule in model.settings_class.rules().items() if rule.kept]
    chosen = {name: value for name, value in choices(model).items() if name not in kept or not _is_blank(model)}
    chosen = model.settings_class.choices(chosen | changes)
    return model.settings_class.resolve(job, **chosen), sorted({*chosen, *kept})


def configure(model: Any, changes: dict[str, Any] | None = None) -> None:
    """Resolve the settings and build the parts anew. Bad settings raise before anything has changed."""
    settings, chosen = _resolve(model, changes or {})
    if (settings.history, settings.policy_arguments()) != (model.history, model.settings.policy_arguments()):
        if not _is_blank(model):
            raise ValueError(_HISTORY_IS_FIXED.format(model.history))
        _build(model, settings)
    elif settings.buffer_size != model.buffer_size:
        if not _is_blank(model):
            raise ValueError("A buffer that is in use keeps its size. Give buffer_size to the constructor or to load.")
        _build(model, settings)
    replay = Replay(model.replay_buffer, settings, model.policy.history.normalizer(model._vec_normalize_env))
    online, offline = model.make_objective(settings, False), model.make_objective(settings, True)
    by_default = settings.acts_with_average and settings.target_update_interval == 1
    model.policy.act_with_target = model.policy_kwargs.get("act_with_target", by_default)
    learner = Learner(model.policy, replay, online, offline, model.progress, model.knowledge)
    if "learner" in vars(model):
        learner.take_over(model.learner)
    _adopt(model, settings, chosen)
    model.explorer, model.learner = Explorer(model.policy, settings, model.progress, model.noise), learner
    model.pilot.explorer, model.pilot.learner = model.explorer, learner


def _adopt(model: Any, settings: Settings, chosen: list[str]) -> None:
    """Show the settings as SB3's attributes, which is also how they are saved."""
    before, plain = vars(model).get("settings"), settings.as_plain()
    vars(model).update({name: getattr(settings, name) for name in (*settings.arguments(), *chosen)})
    model.settings, model.chosen_settings, model.resolved_settings = settings, chosen, plain
    if before is None or before.learning_rate != settings.learning_rate:
        model._setup_lr_schedule()
    shown = {} if before is None else before.as_plain()
    if model.verbose >= 1 and (news := [f"{k}={v}" for k, v in plain.items() if k not in shown or shown[k] != v]):
        print(f"{type(model).__name__} settings: {', '.join(news)}")


def set_up(model: Any) -> None:
    """Build a model from its attributes, which a file of any format may have set."""
    migrate_model(vars(model), model.settings_class.rules())
    vars(model).update({part: STATEFUL[part](**state) for part, state in vars(model).pop("state", {}).items()})
    arguments.check_spaces(type(model).__name__, model.settings_class, model.observation_space, model.action_space)
    _check_policy_and_wrappers(model)
    changes = vars(model).pop("_pending", {})
    model.replay_buffer_class, model.replay_buffer_kwargs, lifted = choose_buffer(
        model.replay_buffer_class, model.replay_buffer_kwargs or {}, model.optimize_memory_usage
    )
    sources = [source for part in (changes, lifted) if (source := part.pop("demonstrations", None)) is not None]
    if len(sources) > 1:
        raise ValueError("demonstrations is also in replay_buffer_kwargs. Pass both as one list instead.")
    if sources:
        model._unread_demonstrations, model.uses_demonstrations = sources[0], True
    gamma = lifted.pop("gamma", None)
    saved_history = vars(model).get("history")
    _adopt(model, *_resolve(model, changes | lifted))
    if saved_history not in (None, model.history):
        raise ValueError(_HISTORY_IS_FIXED.format(saved_history))
    if gamma not in (None, model.gamma):
        raise ValueError(f"replay_buffer_kwargs has another gamma than the algorithm's {model.gamma}. Remove it.")

    screen = Screen(model.observation_space, model.n_envs, model.settings.glitches, model.seen)
    model.pilot = Pilot(screen, model.episodes)
    _build(model, model.settings)
    model.normalization.restore(model._vec_normalize_env)
    if model.ep_info_buffer is None:
        model.ep_info_buffer, model.ep_success_buffer = (deque(maxlen=model._stats_window_size) for _ in range(2))
    configure(model)


def _build(model: Any, settings: Settings) -> None:
    """Make the buffer and the networks. Any demonstrations, and any approval, stay."""
    history = History(settings.history, model.observation_space, model.action_space)
    earlier = vars(model).get("policy")
    demos = None if earlier is None else model.demonstrations
    model.set_random_seed(model.seed)
    kind: Any = model.replay_buffer_class
    kwargs = {"device": model.device, "n_envs": model.n_envs, "optimize_memory_usage": model.optimize_memory_usage}
    if issubclass(kind, HerReplayBuffer):
        if model.env is None:
            raise ValueError("HerReplayBuffer needs an environment. Load the model with env=...")
        kwargs["env"] = model.env
    pair = history.view_space, model.action_space
    buffer = kind(settings.buffer_size, *pair, **kwargs, **model.replay_buffer_kwargs)
    if demos is not None:
        buffer.demonstration_store = DemonstrationStore(history.widened(demos))
    policy: Any = model.policy_class(*pair, model.lr_schedule, **{**settings.policy_arguments(), **model.policy_kwargs})
    policy.history = history
    policy.set_limits(settings.limits)
    if earlier is not None and isinstance(earlier.approved, ApprovedFunction):
        policy.set_approval(earlier.approved)
    elif earlier is not None and earlier.approved is not None:
        policy.configure(settings)
        policy.approve()
    vars(model).update(replay_buffer=buffer, policy=policy.to(model.device))


def _check_policy_and_wrappers(model: Any) -> None:
    given: Any = model.policy_class
    own: Any = model.policy_aliases.get("MlpPolicy", given)
    space = model.action_space
    if not issubclass(given, QPolicy) or given.network_for(space) is not own.network_for(space):
        raise ValueError(f"{given.__name__} is another algorithm's policy. Use that algorithm with it.")
    normalizer = model._vec_normalize_env
    if normalizer and get_obs_shape(normalizer.observation_space) != get_obs_shape(model.observation_space):
        raise ValueError(
            "The replay buffer stores observations as VecNormalize receives them, and a later wrapper changes "
            "their shape. Put VecNormalize last, outside VecFrameStack and VecTransposeImage."
        )
