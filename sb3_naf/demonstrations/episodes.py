"""What a reader hands to the loader, and how the end of each episode is decided."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from sb3_naf.demonstrations.arrays import Locator

#: Turns an episode's position in its source, and a step, into words for an error message.
Place = Callable[[int, int], str]


@dataclass
class Episodes:
    """
    One source's episodes, not yet checked against the environment.

    :param name: What error messages call the source
    :param lengths: The number of transitions in each episode
    :param terminated: Whether each episode reached a terminal state
    :param states: All episodes' T + 1 observations in order, in pieces of any size. A generator keeps the source
        out of memory.
    :param actions: One per transition
    :param rewards: One per transition, or None if the source has none
    :param place: Names a step, where the source has a better way than counting episodes
    :param signatures: Those of the observation space and the action space of the recording, if known
    """

    name: str
    lengths: np.ndarray
    terminated: np.ndarray
    states: Iterable[Any]
    actions: np.ndarray
    rewards: np.ndarray | None
    place: Place | None = None
    signatures: tuple[str, str] | None = None


def locator(name: str, rows_per_episode: np.ndarray, place: Place | None = None) -> Locator:
    """Names the episode and the step that a row belongs to."""

    def where(row: int) -> str:
        starts = np.cumsum(rows_per_episode) - rows_per_episode
        episode = int(np.searchsorted(starts, row, side="right")) - 1
        step = row - int(starts[episode])
        return f"{name}: {place(episode, step) if place else f'episode {episode}, step {step}'}"

    return where


@contextmanager
def damaged(path: Any, *errors: type[Exception]) -> Iterator[None]:
    """Reports a library's errors as damage to a file."""
    try:
        yield
    except errors as error:
        raise ValueError(f"{path} is cut short, damaged or missing ({error}). Copy or save it again.") from error


class End(IntEnum):
    """What a source says about the end of an episode."""

    NONE = 0  # the episode goes on
    TERMINATED = 1
    TRUNCATED = 2
    DONE = 3  # the environment ended it, one way or the other, and its length is known
    UNKNOWN = 4  # the data just stops, or the episode's beginning is missing


@dataclass(frozen=True)
class EndRule:
    """
    Tells terminal states from time limits.

    :param limit: The step limit under which the data was recorded, if there was one
    :param limit_is_stated: Whether the user gave the limit; if not it is the environment's, and may not be the data's
    :param fallback: The user's answer, "terminated" or "truncated", for ends that nothing else settles
    """

    limit: int | None
    limit_is_stated: bool = False
    fallback: str | None = None

    def terminated(
        self, ends: np.ndarray, lengths: np.ndarray, name: str, place: Place | None = None, missed: np.ndarray | int = 0
    ) -> np.ndarray:
        """
        Whether each episode reached a terminal state, or an error if that would be a guess.

        :param ends: One :class:`End` per episode
        :param lengths: The number of actions in each episode
        :param name: The source's name
        :param place: Names a step of the source
        :param missed: The number of steps that each episode had taken before the data begins
        """
        rows, lengths = lengths, lengths + missed
        terminated, unsettled = ends == End.TERMINATED, ends >= End.DONE
        reason = "the environment has no step limit to compare its length with"
        if self.limit is not None and unsettled.any():
            unsettled &= lengths != self.limit
            reason = f"as far as the data shows, it does not end at the step limit of {self.limit}"
            if lengths.max() > self.limit:
                reason = f"an episode of {lengths.max()} steps shows that the step limit was not {self.limit}"
            elif not self.limit_is_stated and lengths.max() < self.limit and _look_cut(lengths):
                reason = f"several episodes stop at {lengths.max()} steps, as if the step limit was not {self.limit}"
            elif self.fallback is None:
                terminated |= unsettled & (ends == End.DONE)
                unsettled &= ends != End.DONE
        if unsettled.any() and self.fallback is None:
            last_row = int(np.cumsum(rows)[unsettled.argmax()]) - 1
            raise ValueError(
                f"{locator(name, rows, place)(last_row)}: the data does not say whether the episode ends here in a "
                f"terminal state or was cut short, and {reason}. If the environment is right and no steps are missing, "
                "give load_demonstrations episode_end='terminated' or episode_end='truncated', or max_episode_steps= "
                "the limit under which the data was recorded."
            )
        return terminated | (unsettled & (self.fallback == "terminated"))


def _look_cut(lengths: np.ndarray) -> bool:
    """Whether episodes pile up at their greatest length, as they do under a time limit."""
    values, counts = np.unique(lengths, return_counts=True)
    return bool((counts[-1] >= 3 and counts[-1] == counts.max()) or (counts[-1] >= 2 and values[-1] % 50 == 0))
