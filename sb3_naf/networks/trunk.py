"""The hidden layers that every network here is made of."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any, NamedTuple

import torch as th
from torch import nn

from sb3_naf.settings import NETWORKS
from sb3_naf.torch_internals import layers_of


class Kernels(NamedTuple):
    """The operations of a forward pass, as torch names them. ``clamp_`` also gives float32."""

    addmm: Callable[..., Any] = th.addmm
    layer_norm: Callable[..., Any] = th.layer_norm
    relu_: Callable[..., Any] = th.relu_
    clamp_: Callable[..., Any] = lambda x, low, high: x.clamp_(low, high).float()


TORCH = Kernels()
#: Keeps refitted weights small, since many ReLUs say nearly the same.
_RIDGE = 0.01


class Trunk(nn.Module):
    """Hidden layers and a linear output that starts near 0. Normalising past the first layer measured no better."""

    def __init__(self, n_in: int, widths: list[int], n_out: int, activation_fn: type[nn.Module], layer_norm: bool):
        super().__init__()
        sizes = [n_in, *widths, n_out]
        layers = [nn.Linear(a, b) for a, b in pairwise(sizes)]
        with th.no_grad():
            layers[-1].weight.mul_(NETWORKS.output_gain)
            layers[-1].bias.zero_()
        # Stored as (in, out): at these sizes a transpose, forward and backward, costs as much as the product.
        self.weights = nn.ParameterList(layer.weight.detach().T.contiguous() for layer in layers)
        self.biases = nn.ParameterList(layer.bias for layer in layers)
        self.activations = nn.ModuleList(activation_fn() for _ in widths)
        self.layer_norm = layer_norm
        self.norm_floor = NETWORKS.norm_floor

    def forward(self, x: th.Tensor) -> th.Tensor:
        weights, biases, activations = layers_of(self)
        return self.through(x, weights, biases, activations)

    def first_layers(self, n_outputs: int) -> tuple[list[th.Tensor], list[th.Tensor], Iterable[Any]]:
        """Its layers, for its first outputs alone. With many actions, P's entries are most of a trunk's work."""
        (*weights, weight), (*biases, bias), activations = layers_of(self)
        return [*weights, weight[:, :n_outputs]], [*biases, bias[:n_outputs]], activations

    def through(
        self, x: Any, weights: Iterable[Any], biases: Iterable[Any], activations: Iterable[Any], ops: Kernels = TORCH
    ) -> Any:
        """The sums of the layer after the last of ``activations``."""
        layers, normalise = zip(weights, biases, strict=True), self.layer_norm
        for activation, (weight, bias) in zip(activations, layers, strict=False):
            x = ops.addmm(bias, x, weight)
            if normalise:
                x, normalise = ops.layer_norm(x, bias.shape, eps=self.norm_floor), False
            x = ops.relu_(x) if type(activation) is nn.ReLU else activation(x)
        weight, bias = next(layers)
        return ops.addmm(bias, x, weight)

    @th.no_grad()
    def scale_output(self, factor: float) -> None:
        """Unless the last layer is frozen."""
        if self.weights[-1].requires_grad:
            self.weights[-1].mul_(factor), self.biases[-1].mul_(factor)

    @th.no_grad()
    def revive(self, x: th.Tensor, least_alive: float, most_firing: float) -> bool:
        """
        If less than that share of the last ReLUs are alive, make the others fire on half of ``x``, and say so. The
        last layer is fitted to the outputs that it gave, which stay exactly as they were if those ReLUs were silent.

        :param most_firing: A ReLU is alive if it fires on some of ``x``, but on no more than this share
        """
        depth = len(self.activations) - 1
        is_trained = all(parameter.requires_grad for parameter in self.parameters())
        if depth < self.layer_norm or type(self.activations[-1]) is not nn.ReLU or not is_trained:
            return False
        sums = self.through(x, self.weights, self.biases, self.activations[:depth])
        middle, firing = sums.median(0).values, (sums > 0).float().mean(0)
        # Where the inputs hardly differ, a ReLU that fires on all of them is as alive as it can be.
        is_straight = (firing > most_firing) & ((sums > middle).float().mean(0) > 1 - most_firing)
        stuck = (firing == 0) | is_straight
        if 1 - stuck.float().mean() >= least_alive:
            return False
        weight, bias = self.weights[-1], self.biases[-1]
        outputs, hidden = sums.relu() @ weight, (sums - stuck * middle).relu()
        self.biases[depth].sub_(stuck * middle)
        weight[stuck] = 0
        if is_straight.any():
            centred = hidden - hidden.mean(0)
            gram = centred.T @ centred
            gram.diagonal().add_(_RIDGE * gram.diagonal().mean())
            weight.add_(th.linalg.solve(gram, centred.T @ (outputs - hidden @ weight)))
            bias.add_((outputs - hidden @ weight).mean(0))
        return True
