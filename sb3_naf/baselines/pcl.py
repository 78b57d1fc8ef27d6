from functools import partial
from typing import Any

import numpy as np
import torch as th

from sb3_naf.algorithm import QAlgorithm
from sb3_naf.baselines import losses, policies
from sb3_naf.baselines.base import SoftQSettings
from sb3_naf.learning.objective import LossTerms, Objective, TDObjective
from sb3_naf.learning.progress import Progress
from sb3_naf.networks.heads import SoftmaxHead
from sb3_naf.networks.policies import QPolicy
from sb3_naf.replay import rows
from sb3_naf.replay.batch import Batch, map_tensors
from sb3_naf.replay.sampler import Replay


class PathConsistency(TDObjective):
    def draw(self, replay: Replay, progress: Progress, size: int, demo_fraction: float) -> Batch:
        return replay.draw(size, demo_fraction, partial(self._later_steps, replay))

    def _later_steps(self, replay: Replay, chosen: rows.Rows) -> dict[str, Any]:
        """The steps of each path after its first, as (batch, n_steps - 1, ...)."""
        later, included = rows.following(replay.buffer, chosen, self.settings.n_steps)
        steps = replay.gather(later, 1)
        paths = {"observations": steps.observations, "actions": steps.actions}
        discounts = included * self.settings.gamma ** np.arange(1, self.settings.n_steps)
        paths = map_tensors(lambda x: x.unflatten(0, included.shape), paths)
        return {**paths, "discounts": steps.rewards.new_tensor(discounts)}

    def target(self, batch: Batch, policy: QPolicy) -> th.Tensor:
        """Unlike other algorithms' targets, it has a gradient: that of the policy along the path."""
        target = super().target(batch, policy)
        if batch.extras is None:
            return target
        discounts, steps = batch.extras["discounts"], map_tensors(lambda x: x.flatten(0, 1), batch.extras)
        weights = None if batch.weights is None else batch.weights.expand_as(discounts).reshape(-1, 1)
        head: Any = policy.q_net.forward(steps["observations"], with_value=False, weights=weights)
        log_probs = head.log_prob(policy.q_net.to_head(steps["actions"])).view_as(discounts)
        return losses.path_target(target, log_probs, discounts, head.temperature)

    def terms(self, head: SoftmaxHead, actions: th.Tensor, target: th.Tensor, demonstrated: th.Tensor) -> LossTerms:
        return {"consistency_loss": losses.squared_error(head.q_value(actions), target)}


class PCL(QAlgorithm):
    """
    Path Consistency Learning (Nachum et al. 2017, https://arxiv.org/abs/1702.08892), over paths of ``n_steps`` that
    stop where an episode ends. The value at a path's end is the target network's. It takes the arguments of
    ``QAlgorithm`` and of ``SoftQSettings``.
    """

    policy_aliases, settings_class = policies.SOFT, SoftQSettings

    def make_objective(self, settings: SoftQSettings, offline: bool) -> Objective:
        return PathConsistency(settings)
