"""Refusing, at construction and with a remedy, what the algorithms cannot honour."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit

from sb3_naf.demonstrations.arrays import parts

Check = Callable[[str, Any], Any]

_NO_SDE = "gSDE needs an actor network. To explore a Box smoothly, pass an OrnsteinUhlenbeckActionNoise."
_SPREAD = "Set NAF's exploration_std or NAC's ent_coef, or cap a Box's exploration with max_deviation."
_NO_EPSILON = "NAF explores with noise around its best action. Set exploration_std or action_noise, or use NAC."

# Arguments of SAC, TD3, DQN and their policies: the values that ask for nothing, and the remedy for any other.
_REFUSED: dict[str, tuple[tuple[Any, ...], str]] = {
    "use_sde": ((False,), _NO_SDE),
    "sde_sample_freq": ((-1,), _NO_SDE),
    "use_sde_at_warmup": ((False,), _NO_SDE),
    "use_expln": ((False,), _NO_SDE),
    "clip_mean": ((), _NO_SDE),
    "log_std_init": ((), f"There is no actor to initialise. {_SPREAD}"),
    "ent_coef": (("auto",), "There is no entropy bonus. Use NAC, or set exploration_std or exploration_final_eps."),
    "target_entropy": (("auto",), f"No entropy is targeted. {_SPREAD}"),
    "exploration_fraction": ((), _NO_EPSILON),
    "exploration_initial_eps": ((), _NO_EPSILON),
    "exploration_final_eps": ((), _NO_EPSILON),
    "policy_delay": ((1,), "There is no actor whose updates could be delayed. Remove it."),
    "target_policy_noise": ((0,), "The target is V, which takes no action. Remove it."),
    "target_noise_clip": ((), "The target is V, which takes no action. Remove it."),
    "n_critics": ((1,), "There is one Q-network. Remove it."),
    "share_features_extractor": ((True,), "There is one Q-network, with one features extractor. Remove it."),
}


def refuse_arguments(owner: str, arguments: dict[str, Any]) -> None:
    """Raise for any of ``arguments``, which ``owner`` does not know, that asks for something."""
    for name, value in arguments.items():
        if name not in _REFUSED:
            raise TypeError(f"{owner} has no argument '{name}'. Check its spelling against the docs.")
        harmless, remedy = _REFUSED[name]
        if value not in harmless:
            raise ValueError(f"{owner} does not support {name}={value!r}. {remedy}")


def count(least: int) -> Check:
    def check(name: str, value: Any) -> int:
        if not isinstance(value, Integral) or int(value) < least:
            raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}.")
        return int(value)

    return check


def between(low: float, high: float = np.inf, exclusive: bool = False) -> Check:
    def check(name: str, value: Any) -> Any:
        if not isinstance(value, Real) or not low <= float(value) <= high or (exclusive and value in (low, high)):
            interval = f"({low}, {high})" if exclusive else f"[{low}, {high}]"
            raise ValueError(f"{name} must be a number in {interval}, not {value!r}.")
        return value

    return check


def one_of(*options: Any) -> Check:
    def check(name: str, value: Any) -> Any:
        if value not in options:
            raise ValueError(f"{name} must be one of {list(options)}, not {value!r}.")
        return value

    return check


share, positive, flag = between(0, 1), between(0, exclusive=True), one_of(True, False)


def size(name: str, value: Any) -> Any:
    if not isinstance(value, Real) or not 0 <= float(value) < np.inf:
        raise ValueError(f"{name} must be a finite number of at least 0, not {value!r}.")
    return value


def rate(name: str, value: Any) -> Any:
    between(0)(name, float(value(1.0)) if callable(value) else value)
    return value


def temperature(name: str, value: Any) -> Any:
    return value if value == "auto" else positive(f'{name}, unless "auto",', value)


def frequency(name: str, value: Any) -> TrainFreq:
    n, unit = value if isinstance(value, tuple | list) else (value, "step")
    return TrainFreq(
        count(1)(name, n), TrainFrequencyUnit(one_of("step", "episode")(name, getattr(unit, "value", unit)))
    )


def checked_distance(name: str, value: Any, space: spaces.Space | None = None) -> float | np.ndarray | None:
    """A distance between actions as None, a float, or a read-only array in the shape of an action, if that is known."""
    if value is None:
        return None
    if not isinstance(space, spaces.Box | None):
        raise ValueError(f"{name} needs Box actions, not {space}. Lower ent_coef or exploration_final_eps.")
    try:
        array = np.asarray(value)
    except ValueError:  # a ragged list
        array = np.asarray(None)
    shape = array.shape if space is None else space.shape
    if array.dtype.kind not in "iuf" or array.shape not in ((), shape) or not np.all(array >= 0):
        raise ValueError(
            f"{name} must be None, a number of at least 0, or an array of them with the actions' shape"
            f"{'' if space is None else f' {shape}'}, not {value!r}."
        )
    array = array.astype(np.float64)
    array.flags.writeable = False
    return array if array.shape else float(array)


def check_spaces(algorithm: str, settings: Any, observation_space: spaces.Space, action_space: spaces.Space) -> None:
    if not isinstance(action_space, settings.action_spaces):
        raise ValueError(f"{algorithm} cannot act in {action_space}. {settings.other_actions_remedy}")
    if isinstance(action_space, spaces.Box):
        _check_box_actions(action_space)
    elif len(action_space.shape or ()) > 1:
        raise ValueError(f"SB3 cannot store the actions {action_space}. Flatten them to one axis in a wrapper.")
    _check_observations(observation_space)


def _check_box_actions(space: spaces.Box) -> None:
    if not np.issubdtype(space.dtype, np.floating):
        raise ValueError(f"The actions {space} are integers. Describe them as MultiDiscrete and use NAC.")
    if not space.is_bounded():
        raise ValueError(f"The actions {space} are unbounded. Give the Box the limits of the actuators.")
    if np.any(fixed := space.low == space.high):
        raise ValueError(
            f"Action {np.flatnonzero(fixed)[0]} has low == high. Leave it out of the space and set it in a wrapper."
        )


def _check_observations(space: spaces.Space) -> None:
    for part in parts(space).values():
        is_vector_of_choices = isinstance(part, spaces.MultiDiscrete) and len(part.shape) == 1
        if not is_vector_of_choices and not isinstance(part, spaces.Box | spaces.Discrete | spaces.MultiBinary):
            raise ValueError(f"The observations {part} are not supported. Wrap the environment in FlattenObservation.")
