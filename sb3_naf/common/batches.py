"""An algorithm's choice of replay buffer, and how it draws batches: ahead of time, uniformly or by priority."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.type_aliases import TrainFrequencyUnit

from sb3_naf.common import arguments, replay, rows
from sb3_naf.common.buffers import DemoReplayBuffer
from sb3_naf.common.phases import TwoPhaseAlgorithm
from sb3_naf.common.update import Batch

# Batches are drawn ahead: for no more steps than this, and about this many observed numbers.
SAMPLING_DELAY = 16
SAMPLING_LIMIT = 2**20


class ReplayAlgorithm(TwoPhaseAlgorithm):
    """From the replay buffer to batches. ``QAlgorithm`` documents the settings."""

    default_n_steps: ClassVar[int]
    default_prioritized_replay: ClassVar[bool] = False
    # An algorithm whose loss looks inside the n-step returns defines this method, which fills Batch.extras.
    _extras: Callable[[Any, rows.Rows], dict[str, Any]] | None = None

    demo_fraction: float
    prioritized_replay: bool | None
    priority_alpha: float
    priority_beta: float
    demo_bonus: float
    _drawn: tuple[Any, list[Batch]] | None

    def _settle_buffer(self) -> None:
        kind: Any = self.replay_buffer_class
        if kind in (None, ReplayBuffer, DictReplayBuffer, NStepReplayBuffer):
            kind = self.replay_buffer_class = DemoReplayBuffer
        kwargs = self.replay_buffer_kwargs = dict(self.replay_buffer_kwargs or {})
        if self.prioritized_replay is None:
            self.prioritized_replay = self.default_prioritized_replay and issubclass(kind, DemoReplayBuffer)
        if not issubclass(kind, DemoReplayBuffer):
            if self.n_steps not in (None, 1):
                raise ValueError(f"{kind.__name__} does not take n_steps={self.n_steps}. Pass n_steps=1.")
            self.n_steps = 1
            return
        # A script written for SAC has these among the buffer's arguments.
        if (demonstrations := kwargs.pop("demonstrations", None)) is not None:
            if self._unread_demonstrations is not None:
                raise ValueError("demonstrations is also in replay_buffer_kwargs. Pass both as one list instead.")
            self._unread_demonstrations = demonstrations
        self.demo_fraction = kwargs.pop("demo_fraction", self.demo_fraction)
        self.n_steps = kwargs.pop("n_steps", self.default_n_steps if self.n_steps is None else self.n_steps)
        if kwargs.pop("gamma", self.gamma) != self.gamma:
            raise ValueError(f"replay_buffer_kwargs has another gamma than the algorithm's {self.gamma}. Remove it.")

    def _check_buffer(self, kind: type[ReplayBuffer]) -> None:
        if self.prioritized_replay and not issubclass(kind, DemoReplayBuffer):
            raise ValueError(f"{kind.__name__} keeps no priorities. Pass prioritized_replay=False.")

    def _check_settings(self) -> None:
        if self.prioritized_replay not in (None, False, True):
            raise ValueError(f"prioritized_replay must be True or False, not {self.prioritized_replay!r}.")
        arguments.require_range("priority_alpha", self.priority_alpha, 0, 1)
        arguments.require_range("priority_beta", self.priority_beta, 0, 1)
        arguments.require_size("demo_bonus", self.demo_bonus)
        kind: Any = self.replay_buffer_class if self.replay_buffer is None else type(self.replay_buffer)
        self._check_buffer(kind)

    def _next_batch(self, size: int, demo_fraction: float, n_wanted: int) -> Batch:
        """One of several batches drawn together: a draw costs about the same for one as for ten."""
        buffer = self.replay_buffer
        key = (buffer, replay.store_of(buffer), size, demo_fraction, self.n_steps, self.gamma, self.prioritized_replay)
        if self._drawn is None or self._drawn[0] != key or not self._drawn[1]:
            if self.train_freq.unit == TrainFrequencyUnit.STEP:
                n_wanted = max(n_wanted, SAMPLING_DELAY // (self.n_envs * self.train_freq.frequency))
            n_batches = max(1, min(n_wanted, SAMPLING_LIMIT // (size * spaces.flatdim(self.observation_space))))
            self._drawn = key, replay.deal(self._draw(n_batches * size, demo_fraction), n_batches)
        return self._drawn[1].pop()

    def _draw(self, size: int, demo_fraction: float) -> Batch:
        """Transitions to learn from."""
        buffer = self.replay_buffer
        if not isinstance(buffer, DemoReplayBuffer):
            return self._sample(size, demo_fraction, self.n_steps if self._extras is None else 1)
        more: dict[str, Any] = {}
        if self.prioritized_replay:
            settings = self.priority_alpha, self.priority_beta, self.demo_bonus
            chosen, weights = rows.prioritized(buffer, size, demo_fraction, *settings)
            more["weights"] = th.as_tensor(weights[:, None], dtype=th.float32, device=self.device)
            more["rows"] = th.as_tensor(chosen.packed(), device=self.device)
        elif self._extras is None:
            return self._sample(size, demo_fraction, self.n_steps)
        else:
            chosen = self._choose_rows(buffer, size, demo_fraction)
        if self._extras is not None and self.n_steps > 1:
            more["extras"] = self._extras(buffer, chosen)
        return rows.gather(buffer, chosen, self.n_steps, self.gamma, self._vec_normalize_env)._replace(**more)

    def _choose_rows(self, buffer: DemoReplayBuffer, size: int, demo_fraction: float) -> rows.Rows:
        return rows.uniform(buffer, size, demo_fraction)

    def _first_steps(self, buffer: DemoReplayBuffer, chosen: rows.Rows) -> dict[str, Any]:
        """The first step of each n-step return, for use as ``_extras``."""
        step = rows.gather(buffer, chosen, 1, self.gamma, self._vec_normalize_env)
        return {"rewards": step.rewards, "next_observations": step.next_observations, "discounts": step.discounts}

    def _sample(self, size: int, demo_fraction: float, n_steps: int) -> Batch:
        """Transitions drawn uniformly."""
        return replay.sample(self.replay_buffer, size, demo_fraction, n_steps, self.gamma, self._vec_normalize_env)
