"""Reads a log: a table with one row per step, and perhaps one more for each episode's final observation."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_naf.demonstrations import arrays
from sb3_naf.demonstrations.environment import Environment
from sb3_naf.demonstrations.episodes import End, EndRule, Episodes
from sb3_naf.demonstrations.readers.columns import find_layout
from sb3_naf.demonstrations.readers.steps import as_flags, jumps, read_steps
from sb3_naf.demonstrations.readers.tables import REMOVE, ArrowTable, CsvTable

_FLAGS = ("terminated", "truncated", "done")


def read_log(table: ArrowTable | CsvTable, env: Environment, rule: EndRule, columns: Mapping[str, Any]) -> Episodes:
    """Find the episodes in a table. See ``load_demonstrations`` for ``columns``."""
    log = _Log(table, env, columns)
    last = log.last_rows(rule)
    steps = np.flatnonzero(~log.final)
    # Where the next row is an episode's final observation, it is not a step and its flags belong to the row before
    closed = np.append(log.final[1:], False)
    flags = {role: (flag | (closed & np.roll(flag, -1)))[steps] for role, flag in log.flags.items()}
    ends = np.where((last | closed)[steps], _ends(flags), End.NONE).astype(np.int8)
    missed, doubtful = log.missed_steps(steps, np.flatnonzero(ends), rule.limit)
    ends[doubtful[ends[doubtful] == End.DONE]] = End.UNKNOWN

    if log.next_observations is not None:
        next_observations, lacks_next = arrays.take(log.next_observations, steps), np.zeros(len(steps), dtype=bool)
    else:
        lacks_next = last[steps]
        next_observations = arrays.take(log.observations, steps + ~lacks_next)
        if log.final.any() and rule.fallback is None:
            log.refuse(
                steps[lacks_next & (ends != End.TERMINATED)],
                "other episodes have a final observation row and this one has none, as in a file that is cut short. "
                "To use it as it is, give load_demonstrations episode_end='truncated'.",
            )
    return read_steps(
        table.name,
        arrays.take(log.observations, steps),
        log.actions[steps],
        None if log.rewards is None else log.rewards[steps],
        next_observations,
        ends,
        rule,
        lacks_next,
        lambda step: table.row_name(steps[step]),
        missed,
    )


def _ends(flags: dict[str, np.ndarray]) -> np.ndarray:
    """What each row's flags mean if its episode ends there."""
    unflagged = End.TRUNCATED if {"terminated", "done"} & flags.keys() else End.UNKNOWN
    done = End.TRUNCATED if "terminated" in flags else End.TERMINATED if "truncated" in flags else End.DONE
    meanings = {"terminated": End.TERMINATED, "truncated": End.TRUNCATED, "done": done}
    return np.select([flags.get(role, False) for role in meanings], list(meanings.values()), unflagged)


@contextmanager
def _optional(role: str) -> Iterator[None]:
    """A column may have an optional role's name and mean something else, so errors in it say how to ignore it."""
    try:
        yield
    except ValueError as error:
        if role not in ("step", *_FLAGS):
            raise
        advice = f'If the column means something else, give load_demonstrations columns={{"{role}": None}}.'
        raise ValueError(f"{error} {advice}") from error


class _Log:
    """A table's columns by role, checked row by row."""

    def __init__(self, table: ArrowTable | CsvTable, env: Environment, columns: Mapping[str, Any]) -> None:
        self.table = table
        by_key, headers = arrays.parts(env.observation_space), table.headers()
        header, self.layout = find_layout(headers, list(by_key), columns, table.name)
        self.titles = headers[header]
        episode = self.layout.pop(("episode", None), None)
        numeric = [(role, column) for role, found in self.layout.items() for column in found]
        self.n_rows = table.select(header, [column for _, column in numeric])
        if not self.n_rows:
            raise ValueError(f"{table.name}: there are no rows below the header.")
        self.values: dict[tuple[str, str | None], list[np.ndarray]] = {role: [] for role in self.layout}
        with arrays.progress_bar(len(numeric), "Reading columns") as progress:
            for role, column in numeric:
                with _optional(role[0]):
                    self.values[role].append(table.numbers(column))
                progress.update()

        self.episodes = None if episode is None else table.labels(episode[0])
        if self.episodes is not None:
            self.refuse(np.flatnonzero(self.episodes < 0), "the episode is empty. Every row needs one.")
        # A final observation has neither an action nor a reward
        cells = self.values["action", None] + self.values.get(("reward", None), [])
        self.final = np.logical_and.reduce([np.isnan(values).all(axis=1) for values in cells])
        nowhere = np.zeros(self.n_rows, dtype=bool)

        def observations(role: str, may_be_empty: np.ndarray) -> Any:
            found = {key: self._array(role, key, may_be_empty, space) for key, space in by_key.items()}
            return None if any(part is None for part in found.values()) else arrays.joined(found)

        self.observations, self.next_observations = observations("obs", nowhere), observations("next_obs", self.final)
        self.actions = self._array("action", None, self.final, env.action_space)
        self.rewards = self._array("reward", None, self.final)
        with _optional("step"):
            self.steps = self._array("step", None, self.final)
        self.flags = {}
        for flag in (flag for flag in _FLAGS if (flag, None) in self.values):
            with _optional(flag):
                self.flags[flag] = as_flags(np.nan_to_num(self.values[flag, None][0]), flag, self._where)
        self.rise = np.nan  # of the step column, from one step to the next

    def _where(self, row: int) -> str:
        return f"{self.table.name}: {self.table.row_name(row)}"

    def refuse(self, rows: np.ndarray, problem: str) -> None:
        """Raise an error at the first of these rows, if there is one."""
        if len(rows):
            raise ValueError(f"{self._where(rows[0])}: {problem}")

    def _array(self, role: str, key: str | None, may_be_empty: np.ndarray, space: spaces.Space | None = None) -> Any:
        if (role, key) not in self.values:
            return None
        for column, values in zip(self.layout[role, key], self.values[role, key], strict=True):
            self.refuse(
                np.flatnonzero(~np.isfinite(values).all(axis=1) & ~may_be_empty),
                f"{self.titles[column]} is empty, NaN or infinite. Correct it, {REMOVE}",
            )
        array = np.hstack(self.values.pop((role, key)))
        shape = (space.shape or ()) if space is not None else ()
        return array.reshape(-1, *shape) if array.shape[1] == math.prod(shape) else array

    def last_rows(self, rule: EndRule) -> np.ndarray:
        """Whether each row is its episode's last."""
        closed = np.append(self.final[1:], False)
        flagged = np.logical_or.reduce([np.zeros(self.n_rows, dtype=bool), *self.flags.values()]) & ~closed
        jumped = np.zeros(self.n_rows, dtype=bool)
        if self.next_observations is not None:
            jumped = jumps(self.observations, self.next_observations, self.table.name) & ~self.final

        if self.episodes is None:
            last = self.final | flagged | jumped
            if self.steps is not None:
                origin = np.fmin.reduce(self.steps)  # not the first row's: the log may begin within an episode
                last[:-1] |= (self.steps[1:] == origin) & (self.steps[:-1] > origin)
            last[-1] = True
            self._split_at_limit(last, rule)
        else:
            last = np.diff(self.episodes, append=-1) != 0
            _, first_runs = np.unique(self.episodes[last], return_index=True)
            self.refuse(
                np.delete(np.flatnonzero(np.roll(last, 1)), first_runs),
                "an earlier episode's name comes back. Sort the rows by episode and step, or rename the episodes.",
            )
            self.refuse(np.flatnonzero(self.final & ~last), f"the action is empty, but the episode goes on. {_GAP}")
            self.refuse(np.flatnonzero(flagged & ~last), "this row ends its episode, but more rows of it follow.")
            self.refuse(np.flatnonzero(jumped & ~last), f"next_obs is not the obs of the next row. {_GAP}")
        self.refuse(np.flatnonzero(self.final & np.roll(last, 1)), "an episode begins with an empty action.")
        if self.steps is not None:
            with _optional("step"):
                self._check_steps(last)
        return last

    def _split_at_limit(self, last: np.ndarray, rule: EndRule) -> None:
        """Without an episode column, a run longer than the limit may hide resets."""
        if rule.limit is None:
            return
        rows = np.arange(self.n_rows)
        position = rows - np.maximum.accumulate(np.where(np.roll(last, 1), rows, 0))
        over = np.flatnonzero((position > 0) & (position % rule.limit == 0) & ~self.final)
        if rule.limit_is_stated:
            last[over - 1] = True
        elif rule.fallback is None and self.next_observations is None and "truncated" not in self.flags:
            self.refuse(
                over,
                f"the step limit of {rule.limit} has passed and nothing marks a new episode. If one begins every "
                f"{rule.limit} rows, give load_demonstrations max_episode_steps={rule.limit}; if the run is unbroken, "
                "episode_end='truncated'. Or name the column of episodes with columns={'episode': ...}.",
            )

    def _check_steps(self, last: np.ndarray) -> None:
        """The step column may be a counter or a clock with some jitter."""
        rises = np.diff(self.steps)
        rows = np.flatnonzero(~last[:-1] & ~np.isnan(rises))
        if len(rows):
            self.rise = usual = float(np.quantile(rises[rows], 0.5, method="lower"))
            if not rises[rows].any():
                title = self.titles[self.layout["step", None][0]]
                self.refuse(rows + 1, f"{title} does not rise, so it is neither a step counter nor a clock.")
            if len(gaps := rows[~(np.abs(rises[rows] - usual) < usual / 2)]):
                self.refuse(gaps + 1, f"step {self.steps[gaps[0] + 1]:.15g} follows {self.steps[gaps[0]]:.15g}. {_GAP}")

    def missed_steps(self, rows: np.ndarray, last: np.ndarray, limit: int | None) -> tuple[Any, np.ndarray]:
        """
        What the step column shows of episodes whose beginning is not in the log.

        :param rows: The rows that are steps
        :param last: Each episode's last step, as a position in ``rows``
        :param limit: The step limit
        :return: How many steps each episode lacks, and those of ``last`` whose episode lacks an unknown number
        """
        if limit is None or np.isnan(self.rise):
            return 0, last[:0]
        count, lengths = self.steps[rows] / self.rise, np.diff(last, prepend=-1)
        starts, stops = count[last - lengths + 1], count[last]
        exact = np.allclose(stops - starts, lengths - 1, rtol=0, atol=1e-3)  # jitter would be miscounted
        has_origin = round(starts.min()) in (0, 1)
        missed = np.round(starts - starts.min()).astype(np.int64)
        whole, counted = has_origin & (missed == 0), np.zeros(len(last), dtype=bool)
        pauses = starts[1:] - stops[:-1]
        if 2 * (pauses <= 0).sum() >= len(pauses):  # the column starts again with each episode
            counted = (has_origin and exact) & (lengths + missed <= limit)
        else:  # a clock may run on during a reset, but a counter skips a final row at most
            whole[1:] |= (pauses > 0) & ((pauses <= 2) | (not exact or self.rise != 1))
        short = (starts >= 0) & (stops + 1.5 < limit) & exact  # wherever it began
        return np.where(counted, missed, 0), last[~(whole | counted | short)]


_GAP = "Rows are missing or out of order: restore them, or give the rows after the gap an episode of their own."
