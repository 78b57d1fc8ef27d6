"""What an objective learns from."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs


class Batch(NamedTuple):
    """
    Sampled transitions, one a row. Actions are as the replay buffer holds them, and rewards are n-step sums.
    ``discounts`` is 0 where the episode terminated; ``demonstrated`` is 0 for online data.

    Prioritised replay adds importance ``weights`` and the ``rows`` that they came from. ``extras`` are an
    objective's own tensors.
    """

    observations: PyTorchObs
    actions: th.Tensor
    rewards: th.Tensor
    next_observations: PyTorchObs
    discounts: th.Tensor
    demonstrated: th.Tensor
    weights: th.Tensor | None = None
    rows: th.Tensor | None = None
    extras: dict[str, Any] | None = None

    @classmethod
    def of(cls, drawn: Any, n_demonstrated: int) -> "Batch":
        """From SB3's samples, which start with their demonstrations."""
        demonstrated = th.zeros_like(drawn.rewards)
        demonstrated[:n_demonstrated] = 1
        discounts = drawn.discounts * (1 - drawn.dones)
        return cls(drawn.observations, drawn.actions, drawn.rewards, drawn.next_observations, discounts, demonstrated)

    def deal(self, n_batches: int) -> list["Batch"]:
        """Deal the rows out like cards, so that each batch gets its share of demonstrations and relabelled goals."""
        if n_batches == 1:
            return [self]

        def hands(field: Any) -> Any:
            if field is None:
                return [None] * n_batches
            if isinstance(field, dict):
                return [dict(zip(field, hand, strict=True)) for hand in zip(*map(hands, field.values()), strict=True)]
            return field.unflatten(0, (-1, n_batches)).transpose(0, 1).contiguous().unbind()

        return [Batch(*fields) for fields in zip(*map(hands, self), strict=True)]


def map_tensors(function: Callable[[th.Tensor], Any], tensors: Any) -> Any:
    if isinstance(tensors, dict):
        return {key: map_tensors(function, part) for key, part in tensors.items()}
    return function(tensors)
