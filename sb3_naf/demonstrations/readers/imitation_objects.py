"""Reads imitation's ``Trajectory`` and ``Transitions`` by their fields, so that imitation need not be installed."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from sb3_naf.demonstrations import arrays
from sb3_naf.demonstrations.ends import End, EndRule
from sb3_naf.demonstrations.episodes import Episodes, last_steps
from sb3_naf.demonstrations.steps import as_arrays, as_flags, check_rows, whole_steps

TIME_LIMIT_KEY = "TimeLimit.truncated"
_PICKLED_BOOLS = {"AA==": False, "AQ==": True}


def plain_info(info: Any) -> Mapping[str, Any]:
    """An info that is a dict, or jsonpickle text. That is read as plain JSON, since jsonpickle would run code."""
    info = json.loads(info) if isinstance(info, str) else info
    return info if isinstance(info, Mapping) else {}


def true_return(info: Mapping[str, Any]) -> float:
    """The return that a ``Monitor`` put in an episode's last info, or NaN."""
    value = info["episode"].get("r") if isinstance(info.get("episode"), Mapping) else None
    value = value.get("value") if isinstance(value, dict) else value  # a NumPy float
    return float(value) if isinstance(value, Real) else np.nan


def end_from_info(info: Mapping[str, Any]) -> End:
    """How an episode that imitation marks as terminal ended, given its last info."""
    flag = info.get(TIME_LIMIT_KEY)
    if isinstance(flag, dict):  # a NumPy bool
        text = json.dumps(flag)
        flag = flag.get("value", next((value for code, value in _PICKLED_BOOLS.items() if f'"{code}"' in text), None))
    if flag not in (True, False):
        return End.DONE
    return End.TRUNCATED if flag else End.TERMINATED


def _info(item: Any, step: int) -> Mapping[str, Any]:
    infos = getattr(item, "infos", None)
    # Trajectories from imitation's loader decode an info, and run what is in it, when it is indexed
    return {} if infos is None else plain_info(getattr(infos, "_encoded_list", infos)[step])


def join_episodes(
    name: str,
    states: Iterable[Any],
    sizes: list[list[int]],
    actions: list[np.ndarray],
    rewards: list[Any],
    ends: list[End],
    rule: EndRule,
) -> Episodes:
    """Check and join lists that have one item per episode. ``sizes`` are the lengths of each part of ``states``."""
    if not actions:
        raise ValueError(f"{name}: there are no transitions in it.")
    for number, episode_actions in enumerate(actions):
        episode, n_steps = f"{name}: episode {number}", len(episode_actions)
        for size in sizes[number]:
            if size != n_steps + 1:
                raise ValueError(f"{episode}: {n_steps} actions need {n_steps + 1} observations, not {size}.")
        if episode_actions.shape[1:] != actions[0].shape[1:]:
            raise ValueError(f"{episode}: actions have shape {episode_actions.shape[1:]}, not {actions[0].shape[1:]}.")
        if (rewards[number] is None) != (rewards[0] is None):
            raise ValueError(f"{episode}: only some episodes have rewards. Pass those as a list of their own.")
        check_rows(episode, n_steps, rewards=rewards[number])
    lengths = np.array([len(episode_actions) for episode_actions in actions])
    all_rewards = None if rewards[0] is None else np.concatenate(rewards)
    terminated = rule.terminated(np.array(ends), lengths, last_steps(name, lengths))
    return Episodes(name, lengths, terminated, states, np.concatenate(actions), all_rewards)


def read_trajectories(trajectories: Sequence[Any], name: str, rule: EndRule) -> Episodes:
    """Read objects with ``obs``, ``acts``, ``terminal``, and perhaps ``rews`` and ``infos``."""
    states = [as_arrays(item.obs, f"{name}: episode {number}") for number, item in enumerate(trajectories)]
    infos = [_info(item, -1) if item.terminal else {} for item in trajectories]
    episodes = join_episodes(
        name,
        states,
        [[len(part) for part in arrays.parts(episode).values()] for episode in states],
        [as_arrays(item.acts, f"{name}: episode {number}") for number, item in enumerate(trajectories)],
        [getattr(item, "rews", None) for item in trajectories],
        [end_from_info(infos[i]) if item.terminal else End.TRUNCATED for i, item in enumerate(trajectories)],
        rule,
    )
    return replace(episodes, may_be_normalized=True, true_returns=np.array([true_return(info) for info in infos]))


def read_transitions(transitions: Any, name: str, rule: EndRule) -> Episodes:
    """Read an object with ``obs``, ``acts``, ``next_obs``, ``dones``, and perhaps ``rews`` and ``infos``."""
    fields = [field for field in ("obs", "acts", "next_obs", "dones", "rews") if hasattr(transitions, field)]
    if not {"next_obs", "dones"} <= set(fields):
        raise ValueError(f"{name}: next_obs and dones are missing. Pass Transitions, or the trajectories themselves.")
    data = {field: as_arrays(getattr(transitions, field), f"{name}: {field}") for field in fields}
    check_rows(name, len(data["acts"]), **data)
    steps = whole_steps(name, data["obs"], data["acts"], data.get("rews"), data["next_obs"])
    dones = as_flags(data["dones"], "dones", lambda row: f"{name}: row {row}")
    last = np.flatnonzero(np.append((dones | ~steps.linked)[:-1], True))
    ends = np.array([end_from_info(_info(transitions, row)) if dones[row] else End.TRUNCATED for row in last.tolist()])
    lengths = np.diff(last, prepend=-1)
    if not (dones | steps.linked).all():  # shuffled or thinned: a piece's length says nothing of its episode's
        ends[ends == End.DONE] = End.UNKNOWN
    elif ends[0] == End.DONE and _is_a_later_part(data["dones"]):
        ends[0] = End.UNKNOWN
    return replace(steps.cut(last, rule.doubting_the_first(ends, lengths), lengths, rule), may_be_normalized=True)


def _is_a_later_part(array: np.ndarray) -> bool:
    """Whether it is a slice, as in ``transitions[50:]``, that leaves out the beginning of another array."""
    return isinstance(array.base, np.ndarray) and array.ctypes.data != array.base.ctypes.data
