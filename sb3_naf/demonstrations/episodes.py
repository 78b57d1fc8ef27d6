"""What a reader hands to the loader."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sb3_naf.demonstrations.arrays import Locator
from sb3_naf.demonstrations.report import Report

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
    :param report: What the reader left out
    :param may_be_normalized: Whether its writer records what ``VecNormalize`` shows, as imitation can
    :param true_returns: Each episode's return as a ``Monitor`` saw it, or NaN
    """

    name: str
    lengths: np.ndarray
    terminated: np.ndarray
    states: Iterable[Any]
    actions: np.ndarray
    rewards: np.ndarray | None
    place: Place | None = None
    signatures: tuple[str, str] | None = None
    report: Report = field(default_factory=Report)
    may_be_normalized: bool = False
    true_returns: np.ndarray | None = None


def locator(name: str, rows_per_episode: np.ndarray, place: Place | None = None) -> Locator:
    """Names the episode and the step that a row belongs to."""

    def where(row: int) -> str:
        starts = np.cumsum(rows_per_episode) - rows_per_episode
        episode = int(np.searchsorted(starts, row, side="right")) - 1
        step = row - int(starts[episode])
        return f"{name}: {place(episode, step) if place else f'episode {episode}, step {step}'}"

    return where


def last_steps(name: str, lengths: np.ndarray) -> Locator:
    """Names the last step of an episode."""
    return lambda episode: f"{name}: episode {episode}, step {lengths[episode] - 1}"


@contextmanager
def damaged(path: Any, *errors: type[Exception]) -> Iterator[None]:
    """Reports a library's errors as damage to a file."""
    try:
        yield
    except errors as error:
        raise ValueError(f"{path} is cut short, damaged or missing ({error}). Copy or save it again.") from error
