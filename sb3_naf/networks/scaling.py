"""Running statistics that make learning independent of the user's units."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn

from sb3_naf.networks.trunk import TORCH, Kernels
from sb3_naf.settings import NETWORKS
from sb3_naf.torch_internals import quick_members


@quick_members(buffers="mean gain")
class Standardiser(nn.Module):
    """
    Brings each entry of a ``Box`` observation to mean 0 and variance 1.

    :param space: The space. If it is float64, so is the subtraction: an offset may dwarf the signal.
    """

    mean: th.Tensor
    variance: th.Tensor
    gain: th.Tensor

    def __init__(self, space: spaces.Box):
        super().__init__()
        dtype = th.float64 if space.dtype == np.float64 else th.float32
        self.register_buffer("mean", th.zeros(space.shape, dtype=dtype))
        self.register_buffer("variance", th.zeros(space.shape, dtype=dtype))
        self.register_buffer("gain", th.ones(space.shape, dtype=dtype))

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return standardised(observations, self.mean, self.gain)

    def blend(self, observations: th.Tensor, weight: float) -> None:
        """Move the statistics by ``weight`` towards those of a sample."""
        variance, mean = th.var_mean(observations.to(self.mean.dtype), dim=0, correction=0)
        shift = mean - self.mean
        self.variance.lerp_(variance, weight).add_(weight * (1 - weight) * shift * shift)
        self.mean.copy_(mean if weight == 1 else self.mean + weight * shift)
        # An entry that never varied has taught the network nothing, whatever it reads later.
        self.gain.copy_(th.where(self.variance > 0, self.variance.rsqrt(), 0))


def standardised(observations: Any, mean: Any, gain: Any, ops: Kernels = TORCH) -> Any:
    centred = observations - mean
    centred *= gain
    return ops.clamp_(centred, -NETWORKS.observation_limit, NETWORKS.observation_limit)


def blending_weight(n_earlier: float) -> float:
    """The weight of a new sample. Later ones count for more, since the data drifts as the policy improves."""
    return max(2 / (n_earlier + 2), NETWORKS.least_blending)


def blend_root_mean_square(scale: th.Tensor, values: th.Tensor, weight: float) -> None:
    """Move ``scale`` by ``weight`` towards the root mean square of ``values``, in place."""
    scale.fill_(((1 - weight) * float(scale) ** 2 + weight * float(values.cpu().double().square().mean())) ** 0.5)
