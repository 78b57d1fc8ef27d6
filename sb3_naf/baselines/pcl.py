from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th

from sb3_naf.baselines import losses
from sb3_naf.baselines.base import SoftQAlgorithm
from sb3_naf.common import rows
from sb3_naf.common.buffers import DemoReplayBuffer
from sb3_naf.common.heads import SoftmaxHead
from sb3_naf.common.update import Batch, LossTerms


class PCL(SoftQAlgorithm):
    """
    Path Consistency Learning (Nachum et al. 2017, https://arxiv.org/abs/1702.08892), over paths of ``n_steps`` that
    stop where an episode ends. The value at a path's end is the target network's. It takes the arguments of
    ``QAlgorithm``, ``TemperatureMixin`` and ``EpsilonMixin``.
    """

    loss_settings = ("n_steps",)

    def _extras(self, buffer: DemoReplayBuffer, chosen: rows.Rows) -> dict[str, Any]:
        """The steps of each path after its first, as (batch, n_steps - 1, ...)."""
        later, included = rows.following(buffer, chosen, self.n_steps)
        steps = rows.gather(buffer, later, 1, self.gamma, self._vec_normalize_env)
        paths = _map(
            {"observations": steps.observations, "actions": steps.actions}, lambda x: x.unflatten(0, included.shape)
        )
        discounts = included * self.gamma ** np.arange(1, self.n_steps)
        return {**paths, "discounts": th.as_tensor(discounts, dtype=th.float32, device=self.device)}

    def _target(self, batch: Batch) -> th.Tensor:
        """Unlike other algorithms' targets, it has a gradient: that of the policy along the path."""
        target = super()._target(batch)
        if batch.extras is None:
            return target
        discounts, steps = batch.extras["discounts"], _map(batch.extras, lambda x: x.flatten(0, 1))
        weights = None if batch.weights is None else batch.weights.expand_as(discounts).reshape(-1, 1)
        head = self.q_net.forward(steps["observations"], with_value=False, weights=weights)
        log_probs = head.log_prob(self.q_net.to_head(steps["actions"])).view_as(discounts)
        return losses.path_target(target, log_probs, discounts, head.temperature)

    def _loss(self, head: SoftmaxHead, actions: th.Tensor, target: th.Tensor, demonstrated: th.Tensor) -> LossTerms:
        return {"consistency_loss": losses.squared_error(head.q_value(actions), target)}


def _map(tensors: Any, function: Callable[[th.Tensor], th.Tensor]) -> Any:
    if isinstance(tensors, dict):
        return {key: _map(part, function) for key, part in tensors.items()}
    return function(tensors)
