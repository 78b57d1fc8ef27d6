"""The one validated form that demonstrations take."""

import os
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_naf.demonstrations import arrays, saving
from sb3_naf.demonstrations.arrays import Locator, Observations
from sb3_naf.demonstrations.episodes import Episodes, locator
from sb3_naf.demonstrations.report import Report

REWARD_SPACE = spaces.Box(-np.inf, np.inf, shape=(), dtype=np.float32)
#: ``split`` cuts a long run into at least this many stretches.
STRETCHES = 10


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Demonstrations:
    """
    Whole episodes in the environment's units, never normalised, checked against its spaces.

    Arrays that already have the right dtype are shared with the caller, not copied, and are read-only from here.

    :param observation_space: The space of the observations
    :param action_space: The space of the actions
    :param states: Each episode's T + 1 observations, one episode after another; a dict of arrays for a Dict space
    :param actions: One action per transition
    :param rewards: One reward per transition, kept as float32
    :param terminated: Set on the last transition of an episode that reached a terminal state
    :param truncated: Set on the last transition of every other episode: a time limit, or left unfinished
    :param report: What was left out of the source when it was loaded, and why
    """

    observation_space: spaces.Space
    action_space: spaces.Space
    states: Observations
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    report: Report = Report()  # noqa: RUF009 - immutable, and as a class attribute it serves earlier releases' pickles
    #: For each transition, the row of ``states`` it starts in. It ends in the row after.
    state_index: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        arrays.check_supported(self.observation_space, self.action_space)
        self._check_ends()
        n_steps, lengths = len(self.terminated), self.episode_lengths
        self._index_states()

        at_step, at_state = locator("Demonstrations", lengths), locator("Demonstrations", lengths + 1)
        self._set("actions", _checked(self.actions, self.action_space, n_steps, "action", at_step))
        self._set("rewards", _checked(self.rewards, REWARD_SPACE, n_steps, "reward", at_step))
        low, high = arrays.bounds(self.action_space)
        if not arrays.within(self.actions, low, high):
            outside = (self.actions < low) | (self.actions > high)
            arrays.refuse(outside, self.actions, "action", at_step, f"outside {self.action_space}.")

        given = arrays.matching_parts(self.states, self.observation_space, "Demonstrations")
        states = {
            key: _checked(given[key], space, n_steps + len(lengths), arrays.label(key), at_state)
            for key, space in arrays.parts(self.observation_space).items()
        }
        self._set("states", arrays.joined(states))

    @classmethod
    def _of_checked(cls, report: Report, **fields: Any) -> "Demonstrations":
        """From arrays that the loader has checked already, with errors that name their place in the source."""
        demos = cls.__new__(cls)
        vars(demos).update(fields, report=report)
        for name in ("states", "actions", "rewards", "terminated", "truncated"):
            demos._set(name, fields[name])
        demos._index_states()
        return demos

    def _index_states(self) -> None:
        index = np.ones(len(self.terminated), dtype=np.int64)
        index[0] = 0
        index[1:] += (self.terminated | self.truncated)[:-1]
        self._set("state_index", np.cumsum(index, out=index))

    def _set(self, name: str, value: Observations) -> None:
        views = {key: array.view() for key, array in arrays.parts(value).items()}
        for view in views.values():
            view.flags.writeable = False
        object.__setattr__(self, name, arrays.joined(views))

    def _check_ends(self) -> None:
        terminated, truncated = np.asarray(self.terminated), np.asarray(self.truncated)
        if terminated.ndim != 1 or terminated.shape != truncated.shape or not terminated.size:
            raise ValueError(
                "Demonstrations need at least one transition, and one terminated and one truncated flag for each; "
                f"the flags have shapes {terminated.shape} and {truncated.shape}."
            )
        for name, flags in (("terminated", terminated), ("truncated", truncated)):
            self._set(name, arrays.converted(flags, spaces.Discrete(2), name, "Transition {}".format).astype(bool))
        if (both := self.terminated & self.truncated).any():
            raise ValueError(f"Transition {both.argmax()} is both terminated and truncated. Set only terminated.")
        if not (self.terminated[-1] or self.truncated[-1]):
            raise ValueError("The last transition ends no episode. Mark an unfinished episode as truncated.")

    def __len__(self) -> int:
        return len(self.actions)

    def __repr__(self) -> str:
        return f"<Demonstrations: {self.n_episodes:,} episodes, {len(self):,} transitions>"

    @property
    def observations(self) -> Observations:
        """The observation that each transition starts from, as a new array."""
        return arrays.take(self.states, self.state_index)

    @property
    def next_observations(self) -> Observations:
        """The observation that each transition leads to, as a new array."""
        return arrays.take(self.states, self.state_index + 1)

    @property
    def n_episodes(self) -> int:
        """The number of episodes."""
        return int(np.count_nonzero(self.terminated | self.truncated))

    @property
    def episode_lengths(self) -> np.ndarray:
        """The number of transitions in each episode."""
        return np.diff(np.flatnonzero(self.terminated | self.truncated), prepend=-1)

    @property
    def episode_returns(self) -> np.ndarray:
        """The undiscounted sum of each episode's rewards."""
        lengths = self.episode_lengths
        return np.add.reduceat(self.rewards, np.cumsum(lengths) - lengths, dtype=np.float64)

    def split(self, fraction: float, seed: int = 0) -> tuple["Demonstrations", "Demonstrations"]:
        """
        Hold out whole episodes, chosen at random: ``train, held_out = demos.split(0.1)``. Both parts are copies.

        If one episode has more than two thirds of the transitions, as in a log of one long run, whole stretches of
        time are held out in their place.

        :param fraction: The share of the episodes or stretches to hold out. Each part gets at least one.
        :param seed: Decides which
        :return: The rest, and the held-out part, each in its order here
        """
        if not isinstance(fraction, Real) or not 0 < fraction < 1:
            raise ValueError(f"fraction is the share of episodes to hold out, between 0 and 1, not {fraction!r}.")
        if len(self) < 2:
            raise ValueError("split needs at least two transitions.")
        lengths = self.episode_lengths
        if 3 * lengths.max() > 2 * len(self):
            n_stretches = min(len(self), max(STRETCHES, round(1 / min(fraction, 1 - fraction))))
            n_held = max(1, round(fraction * n_stretches))
            n_stretches = min(len(self), max(n_held + 1, round(n_held / fraction)))  # so that the share comes out right
            lengths = np.diff(np.arange(n_stretches + 1) * len(self) // n_stretches)
        n_held = min(max(round(fraction * len(lengths)), 1), len(lengths) - 1)
        held = np.repeat(np.random.default_rng(seed).permutation(len(lengths)) < n_held, lengths)
        return self._part(~held), self._part(held)

    def _part(self, chosen: np.ndarray) -> "Demonstrations":
        last = self.terminated | self.truncated | ~np.append(chosen[1:], False)
        rows = self.state_index[chosen]
        return replace(
            self,
            states=arrays.take(self.states, np.insert(rows, np.flatnonzero(last[chosen]) + 1, rows[last[chosen]] + 1)),
            truncated=(last & ~self.terminated)[chosen],
            **{name: getattr(self, name)[chosen] for name in ("actions", "rewards", "terminated")},
        )

    def fitted_to(self, observation_space: spaces.Space, action_space: spaces.Space) -> "Demonstrations":
        """
        These demonstrations as a model with the given spaces sees them. Images change channel order without a copy.

        Frames are not stacked, because the spaces alone do not tell a stack from another sensor:
        ``load_demonstrations(demonstrations, env)`` does that.

        :param observation_space: The model's observation space
        :param action_space: The model's action space
        :return: Demonstrations with these spaces
        """
        if observation_space == self.observation_space and action_space == self.action_space:
            return self
        arrays.check_supported(observation_space, action_space)
        if arrays.signature(action_space) != arrays.signature(self.action_space):
            raise ValueError(
                f"The demonstrations' actions are in {self.action_space}, the model's in {action_space}. "
                "Load them with the environment that the model uses."
            )
        states = arrays.matching_parts(self.states, observation_space, "Demonstrations")
        for key, space in arrays.parts(observation_space).items():
            view = arrays.arranged(states[key], space.shape, image=states[key].dtype == np.uint8)
            if view is None:
                raise ValueError(
                    f"The demonstrations' {arrays.label(key)} has shape {states[key].shape[1:]}, the model's has "
                    f"{space.shape}. If the model sees stacked frames, pass its wrapped environment to "
                    "load_demonstrations(demonstrations, env), which stacks them the same way."
                )
            states[key] = view
        return replace(
            self, observation_space=observation_space, action_space=action_space, states=arrays.joined(states)
        )

    def save(self, path: str | os.PathLike) -> None:
        """
        Write a dataset folder that ``load_demonstrations`` and imitation's ``serialize.load`` read.

        The folder appears complete or not at all, and nothing is ever overwritten.

        :param path: A folder that does not exist yet, or is empty
        """
        saving.save(as_episodes(self, os.fspath(path)), path)


def as_episodes(demos: Demonstrations, name: str) -> Episodes:
    """The form that readers give and the writer takes, without a copy."""
    return Episodes(
        name,
        demos.episode_lengths,
        demos.terminated[demos.terminated | demos.truncated],
        [demos.states],
        demos.actions,
        demos.rewards,
        signatures=(arrays.signature(demos.observation_space), arrays.signature(demos.action_space)),
        report=demos.report,
    )


def _checked(values: Any, space: spaces.Space, n_rows: int, what: str, where: Locator) -> np.ndarray:
    array = np.atleast_1d(values)
    if len(array) != n_rows:
        raise ValueError(
            f"Demonstrations: expected {n_rows} rows of {what}, found {len(array)}. "
            "An episode of T transitions has T actions, T rewards and T + 1 observations."
        )
    return arrays.converted(arrays.shaped(array, space, what, where), space, what, where)
