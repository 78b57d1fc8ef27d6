"""Cuts data that has one row per step into episodes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sb3_naf.demonstrations import arrays
from sb3_naf.demonstrations.arrays import Locator, Observations
from sb3_naf.demonstrations.ends import End, EndRule
from sb3_naf.demonstrations.episodes import Episodes


def as_arrays(values: Any, what: str) -> Any:
    """An array, or a dict of arrays from a mapping (imitation's ``DictObs`` too) or from a sequence of dicts."""
    if hasattr(values, "items") and not hasattr(values, "__array__"):
        return {key: as_arrays(part, f"{what}[{key!r}]") for key, part in values.items()}
    try:
        array = np.atleast_1d(values)
        if array.dtype == object and array.size and isinstance(array[0], Mapping):
            return {key: np.array([row[key] for row in array]) for key in array[0]}
    except (ValueError, KeyError) as error:
        raise ValueError(f"{what}: the rows do not all have the same shape or keys ({error}).") from error
    return array


def check_rows(name: str, n_rows: int, **fields: Any) -> None:
    """Refuse fields, other than None, that do not have one row per action."""
    for field, values in fields.items():
        for part in arrays.parts(values).values():
            if part is not None and len(part) != n_rows:
                raise ValueError(f"{name}: {field} has {len(part)} rows, but there are {n_rows} actions.")


def as_flags(values: np.ndarray, what: str, where: Locator) -> np.ndarray:
    """Booleans from booleans, zeros and ones."""
    if values.size != len(values):
        raise ValueError(f"{where(0)}: {what} must be one flag per row, not shape {values.shape}.")
    values = values.ravel()
    arrays.refuse((values != 0) & (values != 1), values, what, where, "but must be 0 or 1 (false or true).")
    return values.astype(bool)


def jumps(observations: Observations, next_observations: Observations, name: str) -> np.ndarray:
    """For each row, whether the row after it starts somewhere other than where this one ended."""
    before, after = arrays.parts(observations), arrays.parts(next_observations)
    if {key: part.shape for key, part in before.items()} != {key: part.shape for key, part in after.items()}:
        raise ValueError(f"{name}: the observations and the next observations differ in shape or keys.")
    result = np.zeros(len(next(iter(before.values()))), dtype=bool)
    for key, part in before.items():
        for rows in arrays.chunks(len(part) - 1, part[:1].nbytes):
            starts, stops = part[1:][rows], after[key][rows]
            if starts.dtype != stops.dtype:
                starts, stops = starts.astype(np.float32), stops.astype(np.float32)
            result[rows] |= (starts != stops).reshape(len(starts), -1).any(axis=1)
    return result


def at_limit(first: np.ndarray, counts: np.ndarray, limit: int) -> np.ndarray:
    """
    The rows that the step limit would have ended, in runs that go on beyond it.

    :param first: Whether each row begins a run
    :param counts: A rising count of steps
    :param limit: The step limit
    """
    episodes = (counts - np.maximum.accumulate(np.where(first, counts, 0))) // limit
    return np.flatnonzero((np.diff(episodes) > 0) & ~first[1:])


@dataclass
class Steps:
    """
    :param name: The source's name
    :param observations: What each row starts from
    :param actions: One per row
    :param rewards: One per row, or None
    :param next_observations: What each row leads to, or None
    :param usable: Whether each row is a step, with none of its values missing
    :param linked: Whether the row after it holds the observation that it leads to
    :param row_name: Names a row in errors
    """

    name: str
    observations: Observations
    actions: np.ndarray
    rewards: np.ndarray | None
    next_observations: Observations | None
    usable: np.ndarray
    linked: np.ndarray
    row_name: Callable[[int], str] = "row {}".format

    def cut(self, last: np.ndarray, ends: np.ndarray, lengths: np.ndarray, rule: EndRule) -> Episodes:
        """
        Make an episode of each unbroken stretch of usable rows. One that stops before its episode's end is truncated.

        A step whose next observation is unknown has nothing to bootstrap from and is left out, unless it terminates.

        :param last: The row of each recorded episode's last step
        :param ends: One :class:`End` for each
        :param lengths: The number of steps that each had taken
        :param rule: Settles the ends
        """
        row_name, terminal = self.row_name, np.zeros(len(self.usable), dtype=bool)
        terminal[last] = rule.terminated(
            np.where(self.usable[last], ends, End.TRUNCATED),
            lengths,
            lambda episode: f"{self.name}: episode {episode}, step {lengths[episode] - 1} ({row_name(last[episode])})",
        )
        kept = self.usable & (self.linked | terminal) if self.next_observations is None else self.usable
        goes_on = kept & self.linked & np.append(kept[1:], False)
        goes_on[last] = False
        stops = kept & ~goes_on
        starts, ended = np.flatnonzero(kept & ~np.roll(goes_on, 1)), np.flatnonzero(stops)

        def place(episode: int, step: int) -> str:
            row = starts[episode] + step
            at = row_name(row) if row <= ended[episode] else f"after {row_name(ended[episode])}"
            return f"episode {episode}, step {step} ({at})"

        states = _states(self.observations, self.next_observations, self.linked, kept, stops)
        actions, rewards = (None if a is None else np.compress(kept, a, axis=0) for a in (self.actions, self.rewards))
        assert actions is not None
        return Episodes(self.name, ended - starts + 1, terminal[ended], states, actions, rewards, place)


def _states(
    observations: Observations, after: Observations | None, linked: np.ndarray, kept: np.ndarray, stops: np.ndarray
) -> Iterator[Observations]:
    """The observations of the kept rows, with the next observation after each row at which an episode stops."""
    by_key = arrays.parts(observations)
    for chunk in arrays.chunks(len(kept), 64 + sum(part[:1].nbytes for part in by_key.values())):
        rows, last = chunk.start + np.flatnonzero(kept[chunk]), chunk.start + np.flatnonzero(stops[chunk])
        before = np.searchsorted(rows, last, side="right")
        rows, piece = np.insert(rows, before, last + (linked[last] if after is None else 0)), {}
        for key, part in by_key.items():
            piece[key] = part.take(rows, axis=0) if part.flags.c_contiguous else part[rows]
            if after is not None:
                finals = arrays.parts(after)[key][last]
                piece[key] = piece[key].astype(np.result_type(part, finals), copy=False)
                piece[key][before + np.arange(len(last))] = finals
        if len(rows):
            yield arrays.joined(piece)


def whole_steps(
    name: str, observations: Any, actions: np.ndarray, rewards: np.ndarray | None, next_observations: Any
) -> Steps:
    """The steps of arrays in which every row is one. Only the next observations can show a break between rows."""
    if not len(actions):
        raise ValueError(f"{name}: there are no transitions in it.")
    usable = np.ones(len(actions), dtype=bool)
    linked = usable.copy() if next_observations is None else ~jumps(observations, next_observations, name)
    return Steps(name, observations, actions, rewards, next_observations, usable, linked)
