"""Choosing the rows of a ``DemoReplayBuffer``: uniformly, by recency or by priority."""

from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize

from sb3_naf.checks import DIVERGED
from sb3_naf.replay.batch import Batch
from sb3_naf.replay.buffer import DemoReplayBuffer
from sb3_naf.replay.demo_store import demonstrated_rows, mix
from sb3_naf.replay.priorities import Priorities
from sb3_naf.settings import Settings


class Rows(NamedTuple):
    """The indices of a batch's transitions in the demonstrations, which come first, and in the online data."""

    demonstrated: np.ndarray
    online: np.ndarray

    def packed(self) -> np.ndarray:
        """One array, in which demonstration i is ~i."""
        return np.concatenate((~self.demonstrated, self.online))


def _counts(buffer: DemoReplayBuffer) -> tuple[int, int]:
    return len(buffer.demonstrations or ()), buffer.size() * buffer.n_envs


def uniform(buffer: DemoReplayBuffer, size: int, demo_fraction: float) -> Rows:
    n_demonstrations, n_online = _counts(buffer)
    share = demonstrated_rows(size, demo_fraction, n_demonstrations > 0, n_online > 0)
    return Rows(np.random.randint(n_demonstrations, size=share), np.random.randint(n_online, size=size - share))


def recent(buffer: DemoReplayBuffer, size: int, demo_fraction: float) -> Rows:
    """Like ``uniform``, but an online transition's chance grows linearly from the oldest's, 0, to the newest's."""
    rows, n_online = uniform(buffer, size, demo_fraction), _counts(buffer)[1]
    # The later of two uniform draws.
    ranks = np.maximum(rows.online, np.random.randint(n_online, size=len(rows.online)))
    return rows._replace(online=(ranks + buffer.pos * buffer.n_envs) % max(n_online, 1))


def in_order(buffer: DemoReplayBuffer, most: int, stretch: int, n_demonstrations: int, n_online: int) -> Rows:
    """
    The demonstrations and the newest ``n_online`` rows in the order of time, or about ``most`` of them in evenly spaced
    stretches, the newest included.
    """

    def some(n_rows: int, n_others: int) -> np.ndarray:
        n_wanted = max(most // 2, most - n_others)
        if n_rows <= n_wanted:
            return np.arange(n_rows)
        firsts = np.linspace(0, n_rows - stretch, n_wanted // stretch).round().astype(np.int64)
        return (firsts[:, None] + np.arange(stretch)).ravel()

    n_each = -(-n_online // buffer.n_envs)
    environments, ages = np.divmod(some(n_each * buffer.n_envs, n_demonstrations), max(n_each, 1))
    online = (ages + buffer.pos - n_each) % max(buffer.size(), 1) * buffer.n_envs + environments
    return Rows(some(n_demonstrations, n_online), online)


def prioritized(
    buffer: DemoReplayBuffer, size: int, demo_fraction: float, settings: Settings
) -> tuple[Rows, np.ndarray]:
    """
    Rows drawn with P(i) ~ U(i) p_i^alpha, and their weights (U(i) / P(i))^beta, scaled to a mean of 1.

    U is the distribution of ``uniform``, so ``demo_fraction`` is the demonstrations' share at equal priorities.
    """
    n_demonstrations, n_online = _counts(buffer)
    if not (n_demonstrations and n_online):
        demo_fraction = demonstrated_rows(1, demo_fraction, n_demonstrations > 0, n_online > 0)
    sides: list[tuple[Any, int, int, float, float]] = [
        (buffer.demonstration_store, n_demonstrations, n_demonstrations, demo_fraction, settings.demo_bonus),
        (buffer, buffer.buffer_size * buffer.n_envs, n_online, 1 - demo_fraction, 0.0),
    ]
    trees, shares = {}, np.zeros(2)
    for side, (owner, capacity, n_filled, fraction, bonus) in enumerate(sides):
        if fraction > 0:
            owner.priorities = owner.priorities or Priorities(capacity)
            trees[side] = owner.priorities.tree(n_filled, settings.priority_floor + bonus, settings.priority_alpha)
            shares[side] = fraction * trees[side].total / n_filled
    counts = np.random.multinomial(size, shares / shares.sum())
    found = {side: tree.find(tree.total * np.random.random(counts[side])) for side, tree in trees.items()}
    weights = np.concatenate([trees[side].leaves[rows] for side, rows in found.items()]) ** -settings.priority_beta
    return Rows(*(found.get(side, np.empty(0, np.int64)) for side in range(2))), weights / weights.mean()


def report_errors(buffer: Any, packed: np.ndarray, errors: np.ndarray) -> None:
    """Set the priorities of rows that ``prioritized`` drew."""
    if not np.isfinite(errors).all():
        raise FloatingPointError(DIVERGED)
    online = packed >= 0
    for owner, chosen, rows in ((buffer.demonstration_store, ~online, ~packed), (buffer, online, packed)):
        if chosen.any() and owner.priorities is not None:
            owner.priorities.report(rows[chosen], errors[chosen])


def gather(buffer: DemoReplayBuffer, rows: Rows, n_steps: int, gamma: float, env: VecNormalize | None) -> Batch:
    """The n-step transitions that start at ``rows``."""
    store: Any = buffer.demonstration_store
    drawn = mix(
        len(rows.demonstrated) + len(rows.online),
        len(rows.demonstrated),
        lambda _: store.gather(rows.demonstrated, n_steps, gamma, env, buffer.device),
        lambda _: buffer.gather_online(rows.online, n_steps, gamma, env),
    )
    return Batch.of(drawn, len(rows.demonstrated))


def following(buffer: DemoReplayBuffer, rows: Rows, n_steps: int) -> tuple[Rows, np.ndarray]:
    """
    The other ``n_steps - 1`` transitions of each n-step return, row by row, and which of them the return includes.
    Past the end of an episode, the row itself stands in.
    """
    store: Any = buffer.demonstration_store
    later, included = [], []
    for owner, first in zip((store, buffer), rows, strict=True):
        if len(first):
            windows, stops = owner.windows(first, n_steps)
            included.append(stops[:, :-1].cumsum(1) == 0)
            first = np.where(included[-1], windows[:, 1:], first[:, None]).ravel()
        later.append(first)
    return Rows(*later), np.concatenate(included)
