"""The Q-network: observations in, a head out."""

import math
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_action_dim, is_image_space, preprocess_obs
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, FlattenExtractor
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_naf.actions import factor_sizes, first_choices
from sb3_naf.demonstrations import arrays
from sb3_naf.networks.base import SavedAlone
from sb3_naf.networks.heads import GaussianHead, QuadraticHead, SoftmaxHead
from sb3_naf.networks.scaling import Standardiser, blend_root_mean_square, blending_weight
from sb3_naf.networks.trunk import Trunk
from sb3_naf.settings import NETWORKS
from sb3_naf.torch_internals import quick_members


@quick_members(
    "reward_scale value_offset value_gain n_calibrations", "standardisers advantage_net value_net behaviour_net"
)
class QNetwork(SavedAlone):
    """
    A features extractor, then a trunk for V and a trunk for the advantage, or one trunk for both.

    The network measures values from ``value_offset``, in units of ``reward_scale``. See ``QPolicy`` for the parameters.
    """

    features_extractor: BaseFeaturesExtractor
    _arguments: dict[str, Any]
    reward_scale: th.Tensor
    value_offset: th.Tensor
    value_gain: th.Tensor
    n_calibrations: th.Tensor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        n_outputs: int,
        features_extractor: BaseFeaturesExtractor,
        net_arch: dict[str, list[int]],
        activation_fn: type[nn.Module],
        layer_norm: bool,
        shared_trunk: bool,
        normalize_images: bool,
        normalize_observations: bool,
        estimate_behaviour: bool,
        norm_floor: float = NETWORKS.norm_floor,
    ):
        is_box = isinstance(action_space, spaces.Box)
        super().__init__(observation_space, action_space, normalize_images=normalize_images, squash_output=is_box)
        self.features_extractor = features_extractor
        self._arguments = {"net_arch": net_arch, "activation_fn": activation_fn, "layer_norm": layer_norm}
        self._arguments.update(shared_trunk=shared_trunk, estimate_behaviour=estimate_behaviour)
        self._arguments.update(normalize_observations=normalize_observations)
        self.n_outputs = n_outputs
        n_in = features_extractor.features_dim
        self.advantage_net = Trunk(n_in, net_arch["pi"], n_outputs + shared_trunk, activation_fn, layer_norm)
        self.value_net = None if shared_trunk else Trunk(n_in, net_arch["qf"], 1, activation_fn, layer_norm)
        self.behaviour_net = None
        if estimate_behaviour:
            self.behaviour_net = Trunk(n_in, net_arch["pi"], n_outputs, activation_fn, layer_norm)
        self.set_norm_floor(norm_floor)
        self.register_buffer("reward_scale", th.ones(()))
        self.register_buffer("value_offset", th.zeros(()))
        # The samples behind the observations' statistics, and behind the rewards'. In floats, since
        # tools perturb and average every tensor of a state dict.
        self.register_buffer("n_calibrations", th.zeros(2))
        self.register_buffer("value_gain", th.tensor(NETWORKS.value_gain))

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
        self.is_vector = type(features_extractor) is FlattenExtractor and None in boxes and len(boxes[None].shape) == 1

    def set_norm_floor(self, floor: float) -> None:
        self._arguments["norm_floor"] = floor
        for trunk in self.children():
            if isinstance(trunk, Trunk):
                trunk.norm_floor = floor

    def in_reward_units(self, values: th.Tensor) -> th.Tensor:
        return values * self.reward_scale + self.value_offset

    def features(self, obs: Any) -> th.Tensor:
        if self.is_vector:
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

    def _predict(self, observation: PyTorchObs, deterministic: bool = True) -> th.Tensor:
        # Always the best action, as from DQN's q_net.
        return self(observation, with_value=False).best_action() + getattr(self, "first_choices", 0)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {
            **super()._get_constructor_parameters(),
            **self._arguments,
            "features_extractor": self.features_extractor,
        }


@quick_members(buffers="lower_index")
class QuadraticNetwork(QNetwork):
    """The Q-network for ``Box`` actions."""

    lower_index: th.Tensor

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Box, squash_mean: bool, **kwargs: Any):
        dim = get_action_dim(action_space)
        self.sizes = [dim, dim, dim * (dim - 1) // 2]
        super().__init__(observation_space, action_space, sum(self.sizes), **kwargs)
        self.squash_mean = self._arguments["squash_mean"] = squash_mean
        self.register_buffer("lower_index", th.tril_indices(dim, dim, -1), persistent=False)

    def forward(self, obs: PyTorchObs, with_value: bool = True, weights: th.Tensor | None = None) -> QuadraticHead:
        return self.head_of(self.features(obs), with_value, weights)

    def head_of(self, features: th.Tensor, with_value: bool = True, weights: th.Tensor | None = None) -> QuadraticHead:
        value, (mean, log_diagonal, lower) = self._outputs(features, self.sizes, with_value, weights)
        return QuadraticHead(value, mean.tanh() if self.squash_mean else mean, log_diagonal, lower, self.lower_index)

    def mean_of(self, features: th.Tensor) -> th.Tensor:
        """The head's mu, without the cost of the rest of it."""
        mean = self.advantage_net.through(features, *self.advantage_net.first_layers(self.sizes[0]))
        return mean.tanh() if self.squash_mean else mean

    def best_action_of(self, features: th.Tensor) -> th.Tensor:
        return self.mean_of(features).clamp(-1, 1)

    def to_head(self, buffer_actions: th.Tensor) -> th.Tensor:
        return buffer_actions.float()


class GaussianNetwork(QuadraticNetwork):
    """The Q-network for ``Box`` actions and a soft value."""

    temperature: th.Tensor

    def __init__(self, *args: Any, **kwargs: Any):
        super().__init__(*args, **kwargs)
        self.register_buffer("temperature", th.ones(()), persistent=False)

    def head_of(self, features: th.Tensor, with_value: bool = True, weights: th.Tensor | None = None) -> GaussianHead:
        value, parts = self._outputs(features, self.sizes, with_value, weights)
        cloned = self._behaviour_outputs(features, with_value, weights)
        return self._head(value, parts, None if cloned is None else self._head(None, cloned.split(self.sizes, 1), None))

    def _head(self, value: th.Tensor | None, parts: Any, behaviour: GaussianHead | None) -> GaussianHead:
        mean, diagonal, lower = parts
        # It starts wide, so that every logged action counts before the policy has chosen among them.
        least, most = NETWORKS.least_deviation, NETWORKS.most_deviation
        log_diagonal = (diagonal - 1).sigmoid() * math.log(most / least) - math.log(most)
        if lower.shape[1]:
            lower = lower.tanh() * log_diagonal.exp().index_select(1, self.lower_index[1])
        quadratic = value, mean.tanh() if self.squash_mean else mean, log_diagonal, lower, self.lower_index
        return GaussianHead(*quadratic, temperature=self.temperature, behaviour=behaviour)


@quick_members(buffers="first_choices temperature")
class SoftmaxNetwork(QNetwork):
    """The Q-network for ``Discrete``, ``MultiDiscrete`` and ``MultiBinary`` actions."""

    first_choices: th.Tensor
    temperature: th.Tensor

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space, **kwargs: Any):
        self.sizes = factor_sizes(action_space)
        super().__init__(observation_space, action_space, sum(self.sizes), **kwargs)
        self.register_buffer("first_choices", th.as_tensor(first_choices(action_space)), persistent=False)
        self.register_buffer("temperature", th.ones(()), persistent=False)

    def forward(self, obs: PyTorchObs, with_value: bool = True, weights: th.Tensor | None = None) -> SoftmaxHead:
        return self.head_of(self.features(obs), with_value, weights)

    def head_of(self, features: th.Tensor, with_value: bool = True, weights: th.Tensor | None = None) -> SoftmaxHead:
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
