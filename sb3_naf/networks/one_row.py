"""The greedy action for one vector, in NumPy. Each of torch's operations would take longer than all its arithmetic."""

import math
from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_naf.networks.q_networks import GaussianNetwork, QuadraticNetwork, SoftmaxNetwork
from sb3_naf.networks.scaling import standardised
from sb3_naf.networks.trunk import Kernels
from sb3_naf.tapes import is_stock
from sb3_naf.torch_internals import children_of, layers_of

_ZERO = np.zeros((), np.float32)


def _layer_norm(row: np.ndarray, shape: tuple[int], eps: float) -> np.ndarray:
    row -= float(np.add.reduce(row)) / shape[0]
    row *= 1 / math.sqrt(float(row.dot(row)) / shape[0] + eps)
    return row


_NUMPY = Kernels(
    addmm=lambda bias, row, weight: row.dot(weight) + bias,
    layer_norm=_layer_norm,
    relu_=lambda row: np.maximum(row, _ZERO),
    clamp_=lambda row, low, high: np.minimum(np.maximum(row, low), high).astype(np.float32, copy=False),
)


class OneRow:
    """Reads a network's weights in place. A copy starts without any."""

    def __init__(self) -> None:
        self._addresses: list[int] = []
        self._arrays: Any = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return OneRow, ()

    def __call__(self, policy: Any, observation: Any) -> np.ndarray | None:
        """The head's best action before it is clipped, or None if the network needs torch."""
        network = policy.acting_net
        trunk, (standardiser,) = network.advantage_net, children_of(network.standardisers)
        weights, biases, activations = layers_of(trunk)
        tensors = standardiser.mean, standardiser.gain, *weights, *biases
        # The arrays keep their memory alive, so no other tensor can come to lie at their addresses.
        if (addresses := [*map(th.Tensor.data_ptr, tensors)]) != self._addresses:
            self._addresses, self._arrays = addresses, None
            if _fits(policy, network):
                groups = tensors[:2], *trunk.first_layers(network.sizes[0])[:2]
                self._arrays = [[tensor.detach().numpy() for tensor in group] for group in groups]
        if self._arrays is None:
            return None
        (mean, gain), weights, biases = self._arrays
        outputs = trunk.through(standardised(observation, mean, gain, _NUMPY), weights, biases, activations, _NUMPY)
        if type(network) is SoftmaxNetwork:
            return outputs.argmax(keepdims=True)
        return np.tanh(outputs) if network.squash_mean else outputs


def _fits(policy: Any, network: Any) -> bool:
    kind, trunk = type(network), network.advantage_net
    has_plain_head = kind in (QuadraticNetwork, GaussianNetwork) or (kind is SoftmaxNetwork and len(network.sizes) == 1)
    is_plain = all(type(layer) is nn.ReLU for layer in trunk.activations) and trunk.weights[0].dtype == th.float32
    return has_plain_head and is_plain and policy.device.type == "cpu" and is_stock(policy) and is_stock(network)
