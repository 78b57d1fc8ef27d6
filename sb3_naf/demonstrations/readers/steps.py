"""Finds the episodes in data that has one row per step."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_naf.demonstrations import arrays
from sb3_naf.demonstrations.arrays import Locator, Observations
from sb3_naf.demonstrations.episodes import End, EndRule, Episodes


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
    return arrays.converted(values, spaces.Discrete(2), what, where).astype(bool)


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


def read_steps(
    name: str,
    observations: Observations,
    actions: np.ndarray,
    rewards: np.ndarray | None,
    next_observations: Observations | None,
    ends: np.ndarray,
    rule: EndRule,
    lacks_next: np.ndarray | None = None,
    row_name: Callable[[int], str] = "row {}".format,
    missed: np.ndarray | int = 0,
) -> Episodes:
    """
    Split steps into episodes.

    :param name: The source's name
    :param observations: What each step starts from
    :param actions: One per step
    :param rewards: One per step, or None
    :param next_observations: What each step leads to, or None
    :param ends: One :class:`End` per step
    :param rule: Settles the ends
    :param lacks_next: The last steps whose next observation is unknown; by default, all if ``next_observations`` is
        None. In a truncated episode such a step has nothing to bootstrap from and is left out; in a terminated one
        it needs nothing, and is kept.
    :param row_name: Names a row in errors
    :param missed: The number of steps that each episode had taken before the data begins
    """
    if not len(actions):
        raise ValueError(f"{name}: there are no transitions in it.")
    ends = ends.copy()
    broken = np.zeros(len(ends), dtype=bool)
    if next_observations is not None:
        broken = jumps(observations, next_observations, name) & (ends == End.NONE)
    ends[broken] = End.TRUNCATED
    ends[-1] = ends[-1] or End.TRUNCATED
    last = np.flatnonzero(ends)
    lengths = np.diff(last, prepend=-1)
    first, numbers = last - lengths + 1, np.arange(len(last))
    if broken.any():  # sliced or shuffled data, in which a piece's length says nothing of its episode's
        ends[ends == End.DONE] = End.UNKNOWN

    def place(episode: int, step: int) -> str:
        row = first[episode] + step
        at = row_name(int(row)) if row <= last[episode] else f"after {row_name(int(last[episode]))}"
        return f"episode {numbers[episode]}, step {step} ({at})"

    terminated = rule.terminated(ends[last], lengths, name, place, missed)
    dropped = ~terminated & (next_observations is None if lacks_next is None else lacks_next[last])
    lengths = lengths - dropped
    copies, keep = np.ones(len(ends), dtype=np.int64), np.ones(len(ends), dtype=bool)
    copies[last], keep[last] = np.where(lengths > 0, 2 - dropped, 0), ~dropped
    first, last, numbers, terminated, lengths = (a[lengths > 0] for a in (first, last, numbers, terminated, lengths))
    states = _states(observations, next_observations, np.repeat(np.arange(len(ends)), copies))
    return Episodes(name, lengths, terminated, states, actions[keep], None if rewards is None else rewards[keep], place)


def _states(observations: Observations, finals: Observations | None, rows: np.ndarray) -> Iterator[Observations]:
    """The observations at ``rows``; the second time that a row appears, it stands for its next observation."""
    repeated = np.diff(rows, prepend=-1) == 0
    for chunk in arrays.chunks(len(rows), sum(part[:1].nbytes for part in arrays.parts(observations).values())):
        piece = arrays.parts(arrays.take(observations, rows[chunk]))
        for key, part in arrays.parts(finals).items() if finals is not None else ():
            piece[key] = piece[key].astype(np.result_type(piece[key], part), copy=False)
            piece[key][repeated[chunk]] = part[rows[chunk][repeated[chunk]]]
        yield arrays.joined(piece)
