"""The Q-network: observations in, a head out."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_action_dim, is_image_space, preprocess_obs
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, FlattenExtractor
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_naf.common.actions import factor_sizes, first_choices
from sb3_naf.common.heads import GaussianHead, QuadraticHead, SoftmaxHead
from sb3_naf.common.scaling import Standardiser, blend_root_mean_square, blending_weight
from sb3_naf.demonstrations import arrays

# Values are sums of many rewards: without this gain, the weights need thousands of updates to reach them.
VALUE_GAIN = 20.0
# Added to the variance that layer norm divides by.
NORM_FLOOR = 1e-5
# Bounds a Gaussian policy's deviation along each axis, given the later axes. The action bounds are -1 and 1.
# Its soft value grows without limit as it widens, and its importance weights vanish as it narrows.
LEAST_DEVIATION, MOST_DEVIATION = 0.1, 1.0


class Trunk(nn.Module):
    """Hidden layers and a linear output that starts near 0. Normalising past the first layer measured no better."""

    def __init__(self, n_in: int, widths: list[int], n_out: int, activation_fn: type[nn.Module], layer_norm: bool):
        super().__init__()
        sizes = [n_in, *widths, n_out]
        layers = [nn.Linear(a, b) for a, b in pairwise(sizes)]
        with th.no_grad():
            layers[-1].weight.mul_(0.1)
            layers[-1].bias.zero_()
        # Stored as (in, out): at these sizes a transpose, forward and backward, costs as much as the product.
        self.weights = nn.ParameterList(layer.weight.detach().T.contiguous() for layer in layers)
        self.biases = nn.ParameterList(layer.bias for layer in layers)
        self.activations = nn.ModuleList(activation_fn() for _ in widths)
        self.layer_norm = layer_norm
        self.norm_floor = NORM_FLOOR

    def forward(self, x: th.Tensor) -> th.Tensor:
        # The containers' own iterators would take longer than the arithmetic.
        modules: Any = self._modules
        layers = zip(modules["weights"]._parameters.values(), modules["biases"]._parameters.values(), strict=True)
        normalise = self.layer_norm
        for activation, (weight, bias) in zip(modules["activations"], layers, strict=False):
            x = th.addmm(bias, x, weight)
            if normalise:
                x, normalise = th.layer_norm(x, bias.shape, eps=self.norm_floor), False
            x = x.relu_() if type(activation) is nn.ReLU else activation(x)
        weight, bias = next(layers)
        return th.addmm(bias, x, weight)


class QNetwork(nn.Module):
    """
    A features extractor, then a trunk for V and a trunk for the advantage, or one trunk for both.

    The network measures values in units of ``reward_scale``. See ``QPolicy`` for the parameters.
    """

    reward_scale: th.Tensor
    value_gain: th.Tensor
    n_calibrations: th.Tensor

    def __init__(
        self,
        observation_space: spaces.Space,
        n_outputs: int,
        features_extractor: BaseFeaturesExtractor,
        net_arch: dict[str, list[int]],
        activation_fn: type[nn.Module],
        layer_norm: bool,
        shared_trunk: bool,
        normalize_images: bool,
        normalize_observations: bool,
        estimate_behaviour: bool,
    ):
        super().__init__()
        self.observation_space = observation_space
        self.normalize_images = normalize_images
        self.features_extractor = features_extractor
        self.n_outputs = n_outputs
        n_in = features_extractor.features_dim
        self.advantage_net = Trunk(n_in, net_arch["pi"], n_outputs + shared_trunk, activation_fn, layer_norm)
        self.value_net = None if shared_trunk else Trunk(n_in, net_arch["qf"], 1, activation_fn, layer_norm)
        self.behaviour_net = None
        if estimate_behaviour:
            self.behaviour_net = Trunk(n_in, net_arch["pi"], n_outputs, activation_fn, layer_norm)
        self.register_buffer("reward_scale", th.ones(()))
        # The samples behind the observations' statistics, and behind the rewards'.
        self.register_buffer("n_calibrations", th.zeros(2, dtype=th.long))
        self.register_buffer("value_gain", th.tensor(VALUE_GAIN))

        flat = isinstance(features_extractor, FlattenExtractor)
        boxes = {
            key: part
            for key, part in arrays.parts(observation_space).items()
            if normalize_observations
            and isinstance(part, spaces.Box)
            and not is_image_space(part, normalized_image=not (normalize_images or flat))
        }
        self.standardised_keys: list[Any] = list(boxes)
        self.standardisers: Any = nn.ModuleList(Standardiser(box) for box in boxes.values())
        self._is_vector = type(features_extractor) is FlattenExtractor and None in boxes and len(boxes[None].shape) == 1

    def features(self, obs: Any) -> th.Tensor:
        if self._is_vector:
            (standardiser,) = self.standardisers
            return standardiser.forward(obs)
        for key, standardiser in zip(self.standardised_keys, self.standardisers, strict=True):
            obs = standardiser(obs) if key is None else {**obs, key: standardiser(obs[key])}
        obs = preprocess_obs(_from_zero(obs, self.observation_space), self.observation_space, self.normalize_images)
        return self.features_extractor(obs)

    def value(self, obs: PyTorchObs) -> th.Tensor:
        """V alone, which is all that a target needs."""
        return self.value_of(self.features(obs))

    def value_of(self, features: th.Tensor) -> th.Tensor:
        if self.value_net is None:
            return self.value_gain * self.advantage_net.forward(features)[:, -1:]
        return self.value_gain * self.value_net.forward(features)

    def _outputs(
        self, features: th.Tensor, sizes: list[int], with_value: bool, weights: th.Tensor | None = None
    ) -> tuple[th.Tensor | None, Any]:
        """V if it is wanted, and the advantage trunk's output cut into ``sizes``. See ``weigh_rows`` for weights."""
        outputs = weigh_rows(self.advantage_net.forward(features), weights)
        if self.value_net is None:
            *parts, value = outputs.split_with_sizes([*sizes, 1], 1)
            return self.value_gain * value if with_value else None, parts
        parts = [outputs] if len(sizes) == 1 else list(outputs.split_with_sizes(sizes, 1))
        return self.value_gain * weigh_rows(self.value_net.forward(features), weights) if with_value else None, parts

    def _behaviour_outputs(self, features: th.Tensor, with_value: bool, weights: th.Tensor | None) -> th.Tensor | None:
        if not with_value or self.behaviour_net is None:
            return None
        # Detached, so that cloning the data shapes nothing that Q uses.
        return weigh_rows(self.behaviour_net.forward(features.detach()), weights)

    @th.no_grad()
    def calibrate(self, obs: Any, rewards: th.Tensor) -> None:
        """Move the network's units towards those of a sample: quickly at first, then slowly."""
        n_observed, n_rewarded = self.n_calibrations.tolist()
        for key, standardiser in zip(self.standardised_keys, self.standardisers, strict=True):
            standardiser.blend(obs if key is None else obs[key], blending_weight(n_observed))
        self.n_calibrations[0] += 1
        # Until a reward has been seen, there is no scale to measure.
        if n_rewarded or rewards.any():
            blend_root_mean_square(self.reward_scale, rewards, blending_weight(n_rewarded))
            self.n_calibrations[1] += 1
        if n_observed == 0:
            # A silent feature trains no weight. Should it wake, as a log's constant may, random ones would wreck Q.
            silent = (self.features(obs) == 0).all(0)
            for trunk in self.children():
                if isinstance(trunk, Trunk):
                    trunk.weights[0][silent] = 0

    def to_head(self, buffer_actions: th.Tensor) -> th.Tensor:
        """A replay buffer's actions as the head takes them."""
        raise NotImplementedError


class QuadraticNetwork(QNetwork):
    """The Q-network for ``Box`` actions."""

    lower_index: th.Tensor

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Box, squash_mean: bool, **kwargs: Any):
        dim = get_action_dim(action_space)
        self.sizes = [dim, dim, dim * (dim - 1) // 2]
        super().__init__(observation_space, sum(self.sizes), **kwargs)
        self.squash_mean = squash_mean
        self.register_buffer("lower_index", th.tril_indices(dim, dim, -1), persistent=False)

    def forward(self, obs: PyTorchObs, with_value: bool = True, weights: th.Tensor | None = None) -> QuadraticHead:
        return self.head_of(self.features(obs), with_value, weights)

    def head_of(self, features: th.Tensor, with_value: bool = True, weights: th.Tensor | None = None) -> QuadraticHead:
        value, (mean, log_diagonal, lower) = self._outputs(features, self.sizes, with_value, weights)
        return QuadraticHead(value, mean.tanh() if self.squash_mean else mean, log_diagonal, lower, self.lower_index)

    def to_head(self, buffer_actions: th.Tensor) -> th.Tensor:
        return buffer_actions.float()


class GaussianNetwork(QuadraticNetwork):
    """The Q-network for ``Box`` actions and a soft value."""

    temperature: th.Tensor

    def __init__(self, *args: Any, **kwargs: Any):
        super().__init__(*args, **kwargs)
        self.register_buffer("temperature", th.ones(()))

    def head_of(self, features: th.Tensor, with_value: bool = True, weights: th.Tensor | None = None) -> GaussianHead:
        value, parts = self._outputs(features, self.sizes, with_value, weights)
        cloned = self._behaviour_outputs(features, with_value, weights)
        return self._head(value, parts, None if cloned is None else self._head(None, cloned.split(self.sizes, 1), None))

    def _head(self, value: th.Tensor | None, parts: Any, behaviour: GaussianHead | None) -> GaussianHead:
        mean, diagonal, lower = parts
        # It starts wide, so that every logged action counts before the policy has chosen among them.
        log_diagonal = (diagonal - 1).sigmoid() * math.log(MOST_DEVIATION / LEAST_DEVIATION) - math.log(MOST_DEVIATION)
        if lower.shape[1]:
            lower = lower.tanh() * log_diagonal.exp().index_select(1, self.lower_index[1])
        quadratic = value, mean.tanh() if self.squash_mean else mean, log_diagonal, lower, self.lower_index
        return GaussianHead(*quadratic, temperature=self.temperature, behaviour=behaviour)


class SoftmaxNetwork(QNetwork):
    """The Q-network for ``Discrete``, ``MultiDiscrete`` and ``MultiBinary`` actions."""

    first_choices: th.Tensor
    temperature: th.Tensor

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space, **kwargs: Any):
        self.sizes = factor_sizes(action_space)
        super().__init__(observation_space, sum(self.sizes), **kwargs)
        self.register_buffer("first_choices", th.as_tensor(first_choices(action_space)), persistent=False)
        self.register_buffer("temperature", th.ones(()))

    def forward(self, obs: PyTorchObs, with_value: bool = True, weights: th.Tensor | None = None) -> SoftmaxHead:
        features = self.features(obs)
        value, (logits,) = self._outputs(features, [self.n_outputs], with_value, weights)
        cloned = self._behaviour_outputs(features, with_value, weights)
        behaviour = None if cloned is None else SoftmaxHead(None, cloned, self.sizes, self.temperature)
        return SoftmaxHead(value, logits, self.sizes, self.temperature, behaviour)

    def to_head(self, buffer_actions: th.Tensor) -> th.Tensor:
        return buffer_actions.long() - self.first_choices


def weigh_rows(outputs: th.Tensor, weights: th.Tensor | None) -> th.Tensor:
    """The same values, with each row's gradient times its weight: any loss that sums over rows is then weighted."""
    return outputs if weights is None else th.lerp(outputs.detach(), outputs, weights)


def _from_zero(obs: Any, space: spaces.Space) -> Any:
    """SB3's one-hot encoding ignores a discrete space's ``start``."""
    if isinstance(space, spaces.Dict):
        return {key: _from_zero(obs[key], part) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) and np.any(space.start):
        return obs.long() - th.tensor(space.start.tolist(), device=obs.device)
    return obs
