"""The baselines' Q-networks: NAC's two trunks, with an advantage in the same unit as V."""

from typing import Any

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_naf.networks.heads import SoftmaxHead
from sb3_naf.networks.q_networks import SoftmaxNetwork


class DuellingHead(SoftmaxHead):
    """
    Q(s, a) = V(s) + A(s, a) - max A(s, .), so that V = max Q. With several factors, the advantage adds over them.

    ``logits`` holds A, and ``log_prob`` is that of softmax(A), which cloning fits.

    :param epsilon: The share of uniformly random actions in ``sample``
    """

    def __init__(self, value: th.Tensor | None, advantages: th.Tensor, sizes: list[int], epsilon: th.Tensor):
        super().__init__(value, advantages, sizes, temperature=th.ones_like(epsilon))
        self.epsilon = epsilon

    def q_value(self, actions: th.Tensor) -> th.Tensor:
        q_value = self.value
        for advantages, chosen in zip(self.logits, actions.split(1, dim=1), strict=True):
            q_value = q_value + (advantages.gather(1, chosen) - advantages.max(1, keepdim=True).values)
        return q_value

    def sample(self) -> th.Tensor:
        best = self.best_action()
        random = [th.randint(factor.shape[1], (len(best), 1), device=best.device) for factor in self.logits]
        return th.where(th.rand(len(best), 1, device=best.device) < self.epsilon, th.cat(random, dim=1), best)


class DuellingNetwork(SoftmaxNetwork):
    """The network of the methods with a hard maximum."""

    epsilon: th.Tensor

    def __init__(self, *args: Any, **kwargs: Any):
        super().__init__(*args, **kwargs)
        self.register_buffer("epsilon", th.zeros(()), persistent=False)

    def forward(self, obs: PyTorchObs, with_value: bool = True, weights: th.Tensor | None = None) -> DuellingHead:
        value, (advantages,) = self._outputs(self.features(obs), [self.n_outputs], with_value, weights)
        return DuellingHead(value, advantages, self.sizes, self.epsilon)


class SoftDuellingNetwork(SoftmaxNetwork):
    """
    Q(s, a) = V(s) + A(s, a) - alpha log sum exp(A(s, .) / alpha).

    The trunk gives A and not the logits A / alpha: a loss that regresses Q would need them to grow very large.
    """

    def forward(self, obs: PyTorchObs, with_value: bool = True, weights: th.Tensor | None = None) -> SoftmaxHead:
        value, (advantages,) = self._outputs(self.features(obs), [self.n_outputs], with_value, weights)
        return SoftmaxHead(value, advantages / self.temperature, self.sizes, self.temperature)
