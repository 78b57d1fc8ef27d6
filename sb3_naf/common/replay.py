"""What the algorithms need from a replay buffer, whether it is ours or any other of SB3's."""

import warnings
from typing import Any

import torch as th
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize
from stable_baselines3.her import HerReplayBuffer

from sb3_naf.common import buffers
from sb3_naf.common.buffers import DemoReplayBuffer
from sb3_naf.common.demo_store import DemonstrationStore, demonstrated_rows, mix
from sb3_naf.common.update import Batch


def store_of(buffer: ReplayBuffer | None) -> DemonstrationStore | None:
    """The demonstrations that a buffer carries, and saves with itself."""
    return getattr(buffer, "demonstration_store", None)


def has_online(buffer: ReplayBuffer) -> bool:
    """Whether there is online data to sample. HER needs a finished episode."""
    return bool(buffer.ep_length.any()) if isinstance(buffer, HerReplayBuffer) else buffer.size() > 0


def close_episodes(buffer: ReplayBuffer) -> None:
    if isinstance(buffer, HerReplayBuffer):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The last trajectory")
            buffer.truncate_last_trajectory()
    else:
        buffers.close_episodes(buffer)


def sample(
    buffer: ReplayBuffer, size: int, demo_fraction: float, n_steps: int, gamma: float, env: VecNormalize | None
) -> Batch:
    """Sample with the algorithm's current settings, not those that the buffer was made or saved with."""
    store: Any = store_of(buffer)

    def online(count: int) -> Any:
        if isinstance(buffer, DemoReplayBuffer):
            return buffer.sample_online(count, n_steps, gamma, env)
        if isinstance(buffer, NStepReplayBuffer):
            buffer.n_steps, buffer.gamma = n_steps, gamma
        drawn = buffer.sample(count, env)
        return drawn._replace(discounts=th.full_like(drawn.rewards, gamma)) if drawn.discounts is None else drawn

    n_demonstrated = demonstrated_rows(size, demo_fraction, store is not None, has_online(buffer))
    drawn = mix(size, n_demonstrated, lambda count: store.sample(count, n_steps, gamma, env, buffer.device), online)
    return to_batch(drawn, n_demonstrated)


def to_batch(drawn: Any, n_demonstrated: int) -> Batch:
    """From SB3's samples, which start with their demonstrations."""
    demonstrated = th.zeros_like(drawn.rewards)
    demonstrated[:n_demonstrated] = 1
    discounts = drawn.discounts * (1 - drawn.dones)
    return Batch(drawn.observations, drawn.actions, drawn.rewards, drawn.next_observations, discounts, demonstrated)


def deal(batch: Batch, n_batches: int) -> list[Batch]:
    """Deal the rows out like cards, so that each batch gets its share of demonstrations and relabelled goals."""
    if n_batches == 1:
        return [batch]

    def hands(field: Any) -> Any:
        if field is None:
            return [None] * n_batches
        if isinstance(field, dict):
            return [dict(zip(field, parts, strict=True)) for parts in zip(*map(hands, field.values()), strict=True)]
        return field.unflatten(0, (-1, n_batches)).transpose(0, 1).contiguous().unbind()

    return [Batch(*fields) for fields in zip(*map(hands, batch), strict=True)]
