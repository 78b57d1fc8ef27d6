"""What an algorithm minimises."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_naf.learning.progress import Progress
from sb3_naf.networks.policies import QPolicy
from sb3_naf.replay.batch import Batch
from sb3_naf.replay.sampler import Replay
from sb3_naf.torch_internals import mul_each_

LossTerms = dict[str, th.Tensor]
#: The one entry of the terms that is not minimised: each row's error, for its priority.
TD_ERRORS = "td_errors"


@dataclass(eq=False)
class Objective(ABC):
    """
    A batch and the networks in, named loss terms out. The learner minimises their sum and logs each.

    :param settings: The algorithm's record
    :param plans: Whether rehearsals in a model of the machine take its place, as far as that model is trusted. It
        needs ``PlanningSettings``.
    """

    settings: Any
    plans: bool = False

    @abstractmethod
    def __call__(self, batch: Batch, policy: QPolicy) -> LossTerms:
        """
        The terms, as scalars. It may be compiled, so it must not branch on a tensor's value, nor draw random numbers.
        For prioritised replay, pass ``batch.weights`` to the network and add ``td_errors``, as ``TDObjective`` does.
        """

    def draw(self, replay: Replay, progress: Progress, size: int, demo_fraction: float) -> Batch:
        """The transitions to learn from, with any ``extras`` that the terms need."""
        return replay.draw(size, demo_fraction)

    def calibrate(self, batch: Batch, policy: QPolicy) -> None:
        """Move the networks' units towards those of a sample."""
        # The target sees the same sample, so the two always share their units.
        for network in (policy.q_net, policy.q_net_target):
            network.calibrate(batch.observations, batch.rewards)

    def before_update(self, policy: QPolicy, progress: Progress, learning_rate: float) -> None:  # noqa: B027
        """Change the weights outside the loss, and so outside a compiled graph."""


class TDObjective(Objective):
    """An objective that compares the head at s with r + gamma V'(s'). Values are in units of ``reward_scale``."""

    @abstractmethod
    def terms(self, head: Any, actions: th.Tensor, target: th.Tensor, demonstrated: th.Tensor) -> LossTerms:
        """The terms to minimise, given the head at s, the actions, the target and the rows' origin."""

    def next_value(self, policy: QPolicy, next_observations: PyTorchObs) -> th.Tensor:
        """V'(s')"""
        return policy.q_net_target.value(next_observations)

    def bootstrap(
        self, policy: QPolicy, rewards: th.Tensor, next_observations: PyTorchObs, discounts: th.Tensor
    ) -> th.Tensor:
        with th.no_grad():
            return (discounts * self.next_value(policy, next_observations)).addcdiv_(rewards, policy.q_net.reward_scale)

    def target(self, batch: Batch, policy: QPolicy) -> th.Tensor:
        """What ``terms`` gets as its target. Priorities measure Q against the first column."""
        return self.bootstrap(policy, batch.rewards, batch.next_observations, batch.discounts)

    def __call__(self, batch: Batch, policy: QPolicy) -> LossTerms:
        q_net, target = policy.q_net, self.target(batch, policy)
        head, actions = q_net.forward(batch.observations, weights=batch.weights), q_net.to_head(batch.actions)
        return self.terms(head, actions, target, batch.demonstrated) | td_errors(batch, head, actions, target)


def shrink(policy: QPolicy, parts: Iterable[th.nn.Module | None], decay: float) -> None:
    """Multiply those of some parts' parameters that the policy's optimiser trains by exp(-decay)."""
    trained = {id(weight) for group in policy.optimizer.param_groups for weight in group["params"]}
    weights = [
        w for part in parts if part is not None for w in part.parameters() if w.requires_grad and id(w) in trained
    ]
    if weights:
        with th.no_grad():
            mul_each_(weights, math.exp(-decay))


def td_errors(batch: Batch, head: Any, actions: th.Tensor, target: th.Tensor) -> LossTerms:
    """|Q - target| of each row, if the batch was drawn by priority."""
    if batch.rows is None:
        return {}
    with th.no_grad():
        return {TD_ERRORS: (head.q_value(actions) - target[:, :1]).abs_()}
