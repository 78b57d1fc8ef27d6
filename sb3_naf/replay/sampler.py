"""Batches from a replay buffer, whether it is ours or any other of SB3's."""

from collections.abc import Callable
from typing import Any

import torch as th
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize
from stable_baselines3.her import HerReplayBuffer

from sb3_naf.demonstrations import Demonstrations
from sb3_naf.replay import rows
from sb3_naf.replay.batch import Batch
from sb3_naf.replay.buffer import DemoReplayBuffer
from sb3_naf.replay.demo_store import DemonstrationStore, demonstrated_rows, mix
from sb3_naf.settings import Settings


def store_of(buffer: ReplayBuffer | None) -> DemonstrationStore | None:
    """The demonstrations that a buffer carries, and saves with itself."""
    return getattr(buffer, "demonstration_store", None)


class Replay:
    """
    Samples a buffer and its demonstrations with a learner's settings, not those that the buffer was made or saved with.

    :param buffer: Any replay buffer of SB3's
    :param normalizer: Applied to what is sampled
    """

    def __init__(self, buffer: ReplayBuffer, settings: Settings, normalizer: VecNormalize | None = None):
        self.buffer: Any = buffer
        self.settings, self.normalizer = settings, normalizer
        if isinstance(buffer, DemoReplayBuffer):
            vars(buffer).update(demo_fraction=settings.demo_fraction, n_steps=settings.n_steps, gamma=settings.gamma)
        elif settings.prioritized_replay and buffer is not None:
            raise ValueError(f"{type(buffer).__name__} keeps no priorities. Pass prioritized_replay=False.")

    @property
    def demonstrations(self) -> Demonstrations | None:
        """As the networks see them."""
        store = store_of(self.buffer)
        return None if store is None else store.demonstrations

    @property
    def n_online(self) -> int:
        return self.buffer.size() * self.buffer.n_envs

    @property
    def has_online(self) -> bool:
        """Whether there is online data to sample. HER needs a finished episode."""
        buffer = self.buffer
        return bool(buffer.ep_length.any()) if isinstance(buffer, HerReplayBuffer) else buffer.size() > 0

    @property
    def has_termination(self) -> bool:
        buffer, demos = self.buffer, self.demonstrations
        filled = slice(buffer.size())
        return bool((buffer.dones[filled] > buffer.timeouts[filled]).any() or (demos and demos.terminated.any()))

    def sample(self, size: int, demo_fraction: float, n_steps: int) -> Batch:
        """Transitions drawn uniformly."""
        buffer, gamma, env = self.buffer, self.settings.gamma, self.normalizer
        if isinstance(buffer, DemoReplayBuffer):
            return self.gather(rows.uniform(buffer, size, demo_fraction), n_steps)
        if isinstance(buffer, NStepReplayBuffer):
            buffer.n_steps, buffer.gamma = n_steps, gamma

        def online(count: int) -> Any:
            drawn = buffer.sample(count, env)
            return drawn._replace(discounts=th.full_like(drawn.rewards, gamma)) if drawn.discounts is None else drawn

        store: Any = store_of(buffer)
        n_shown = demonstrated_rows(size, demo_fraction, store is not None, self.has_online)
        drawn = mix(size, n_shown, lambda count: store.sample(count, n_steps, gamma, env, buffer.device), online)
        return Batch.of(drawn, n_shown)

    def draw(
        self,
        size: int,
        demo_fraction: float,
        inside: Callable[[rows.Rows], dict[str, Any]] | None = None,
        choose: Callable[[DemoReplayBuffer, int, float], rows.Rows] = rows.uniform,
    ) -> Batch:
        """
        Transitions to learn from.

        :param inside: Gives the ``extras`` of an objective that looks inside the n-step returns. Another buffer than
            ours cannot show them, and then gives single steps.
        :param choose: Picks the rows, unless priorities do
        """
        buffer, n_steps = self.buffer, self.settings.n_steps
        if not isinstance(buffer, DemoReplayBuffer):
            return self.sample(size, demo_fraction, n_steps if inside is None else 1)
        more: dict[str, Any] = {}
        if self.settings.prioritized_replay:
            chosen, weights = rows.prioritized(buffer, size, demo_fraction, self.settings)
            more["weights"] = th.as_tensor(weights[:, None], dtype=th.float32, device=buffer.device)
            more["rows"] = th.as_tensor(chosen.packed(), device=buffer.device)
        else:
            chosen = choose(buffer, size, demo_fraction)
        if inside is not None and n_steps > 1:
            more["extras"] = inside(chosen)
        return self.gather(chosen, n_steps)._replace(**more)

    def gather(self, chosen: rows.Rows, n_steps: int) -> Batch:
        """The n-step transitions that start at some rows of our buffer."""
        return rows.gather(self.buffer, chosen, n_steps, self.settings.gamma, self.normalizer)

    def first_steps(self, chosen: rows.Rows) -> dict[str, Any]:
        """The first step of each n-step return, for use as ``inside``."""
        step = self.gather(chosen, 1)
        return {"rewards": step.rewards, "next_observations": step.next_observations, "discounts": step.discounts}
