"""The SB3 policy around a Q-network and its target."""

from copy import deepcopy
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor, NatureCNN
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import nn

from sb3_naf.actions import first_choices, to_buffer
from sb3_naf.arguments import checked_deviation, refuse_arguments
from sb3_naf.checks import DIVERGED, Observation, is_finite
from sb3_naf.networks.base import SavedAlone
from sb3_naf.networks.heads import QuadraticHead, SoftmaxHead
from sb3_naf.networks.q_networks import QNetwork, QuadraticNetwork, SoftmaxNetwork
from sb3_naf.settings import NETWORKS, Settings


class QPolicy(SavedAlone):
    """
    One Q-network and its target. The action space picks the head: quadratic for ``Box``, else softmax.

    Calling the policy on a batch of observation tensors gives the best actions in the environment's units.
    That call is what ``torch.export`` and ONNX export.

    :param observation_space: Observation space
    :param action_space: Action space
    :param lr_schedule: Learning rate schedule
    :param net_arch: The hidden layers of each trunk, or ``dict(pi=..., qf=...)`` for the advantage's and V's
    :param activation_fn: Activation function
    :param layer_norm: Normalise the first hidden layer
    :param shared_trunk: Compute V and the advantage from the same hidden layers: faster, but less reliable
    :param squash_mean: ``Box`` actions: put a tanh on mu, as the NAF paper does. It can saturate for good.
    :param estimate_behaviour: Add a trunk that clones the data, for importance weights
    :param act_with_target: Take actions and values from the target network, which averages out the updates' noise
    :param max_deviation: The algorithm's, which sets it here so that a policy saved alone keeps it
    :param normalize_observations: Standardise ``Box`` observations that are not images. By default they are,
        unless a custom features extractor, which may rely on their units, receives them.
    :param features_extractor_class: Features extractor, which both trunks share
    :param features_extractor_kwargs: Keyword arguments of the features extractor
    :param normalize_images: Divide images by 255
    :param optimizer_class: The optimiser
    :param optimizer_kwargs: Keyword arguments of the optimiser, except the learning rate
    """

    default_extractor: ClassVar[type[BaseFeaturesExtractor]] = FlattenExtractor
    box_network: ClassVar[type[QuadraticNetwork]] = QuadraticNetwork
    discrete_network: ClassVar[type[SoftmaxNetwork]] = SoftmaxNetwork
    q_net: QuadraticNetwork | SoftmaxNetwork
    q_net_target: QuadraticNetwork | SoftmaxNetwork
    exploration_std: th.Tensor
    # How far training's actions may follow the trained network away from the average. The algorithm sets it.
    max_lead = 0.0

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        net_arch: list[int] | dict[str, list[int]] | None = None,
        activation_fn: type[nn.Module] = nn.ReLU,
        layer_norm: bool = True,
        shared_trunk: bool = False,
        squash_mean: bool = False,
        estimate_behaviour: bool = False,
        normalize_observations: bool | None = None,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        normalize_images: bool = True,
        optimizer_class: type[th.optim.Optimizer] = th.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
        act_with_target: bool = False,
        max_deviation: Any = None,
        **unsupported: Any,
    ):
        refuse_arguments("policy_kwargs", unsupported)
        super().__init__(
            observation_space,
            action_space,
            features_extractor_class or self.default_extractor,
            dict(features_extractor_kwargs or {}),
            normalize_images=normalize_images,
            optimizer_class=optimizer_class,
            optimizer_kwargs=dict(optimizer_kwargs or {}),
            squash_output=isinstance(action_space, spaces.Box),
        )
        if normalize_observations is None:
            normalize_observations = self.features_extractor_class in (FlattenExtractor, CombinedExtractor, NatureCNN)
        self.net_arch = list(NETWORKS.widths) if net_arch is None else net_arch
        self._network_settings: dict[str, Any] = {
            "net_arch": _trunk_widths(self.net_arch, shared_trunk),
            "activation_fn": activation_fn,
            "layer_norm": layer_norm,
            "shared_trunk": shared_trunk,
            "normalize_images": normalize_images,
            "normalize_observations": normalize_observations,
            "estimate_behaviour": estimate_behaviour,
        }
        self.act_with_target = act_with_target
        self.max_deviation: Any = checked_deviation(max_deviation, action_space)
        extractor = self.make_features_extractor()
        if isinstance(action_space, spaces.Box):
            self._network_settings["squash_mean"] = squash_mean
            self.q_net = self.box_network(
                observation_space, action_space, features_extractor=extractor, **self._network_settings
            )
            low, high = action_space.low.astype(np.float64), action_space.high.astype(np.float64)
            self._centre, self._radius = (high + low) / 2, (high - low) / 2
            self.register_buffer("exploration_std", th.zeros(()), persistent=False)
        else:
            self.q_net = self.discrete_network(
                observation_space, action_space, features_extractor=extractor, **self._network_settings
            )
            self._first_choices = first_choices(action_space)
        self.q_net_target = deepcopy(self.q_net).requires_grad_(False)
        self.optimizer = optimizer_class(self.q_net.parameters(), **{"lr": lr_schedule(1), **self.optimizer_kwargs})
        self.set_training_mode(False)

    @classmethod
    def network_for(cls, action_space: spaces.Space) -> type[QNetwork]:
        """An algorithm's loss is written for the head of one kind of network."""
        return cls.box_network if isinstance(action_space, spaces.Box) else cls.discrete_network

    def configure(self, settings: Settings) -> None:
        """Take what acting needs from an algorithm's settings."""
        self.max_deviation = settings.max_deviation
        if self.squash_output:
            self.exploration_std.fill_(settings.exploration_std)
        if (temperature := settings.temperature(float(self.q_net.reward_scale))) is not None:
            for network in (self.q_net, self.q_net_target):
                network.get_buffer("temperature").fill_(temperature)
        self.set_epsilon(settings.exploration_final_eps)

    def set_epsilon(self, rate: float) -> bool:
        """Set the share of uniformly random samples, and say whether this policy has one."""
        return False

    def make_room_for(self, state_dict: dict[str, th.Tensor], choices: dict[str, Any]) -> None:
        """Gain or lose the optional parts that ``state_dict`` has or lacks, unless the user's choices need them."""

    @property
    def is_trained(self) -> bool:
        return bool(self.q_net.n_calibrations.any())

    @property
    def acting_net(self) -> Any:
        """The network behind ``predict``, exports and values."""
        return self.q_net_target if self.act_with_target else self.q_net

    def forward(self, obs: PyTorchObs) -> th.Tensor:
        best = self.acting_net(obs, with_value=False).best_action()
        space = self.action_space
        if isinstance(space, spaces.Box):
            low, high = (th.tensor(bound.flatten().tolist(), device=best.device) for bound in (space.low, space.high))
            best = th.clamp(low + 0.5 * (best + 1) * (high - low), low, high)
        else:
            best = best + self.q_net.first_choices
        return best.reshape(-1, *space.shape or ())

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        return self._choose(observation, deterministic, None)

    def _choose(self, obs: PyTorchObs, deterministic: bool, noise: np.ndarray | None) -> th.Tensor:
        head = self.acting_net.forward(obs, with_value=False)
        if deterministic:
            return head.best_action()
        if isinstance(head, SoftmaxHead):
            return head.sample()
        std = float(self.exploration_std)
        actions = head.sample(std) if noise is None else self._led(obs, head).sample(std, head.mean.new_tensor(noise))
        if self.max_deviation is None:
            return actions
        best, limit = head.best_action(), actions.new_tensor(self.deviation_limit())
        return actions.clamp_(best - limit, best + limit)

    def _led(self, obs: PyTorchObs, head: QuadraticHead) -> QuadraticHead:
        """The trained network's head, with its best action brought within ``max_lead`` of that of ``head``."""
        if not (self.max_lead and self.act_with_target):
            return head
        trained, best = self.q_net(obs, with_value=False), head.best_action()
        trained.mean = trained.mean.clamp(best - self.max_lead, best + self.max_lead)
        return trained

    def deviation_limit(self) -> np.ndarray:
        """``max_deviation``, flat and in the replay buffer's units."""
        return np.ravel(self.max_deviation / self._radius)

    def predict(
        self,
        observation: Observation,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """
        The action for an observation, or the actions for a batch of them, inside the action space.

        :param observation: The observation
        :param state: Returned as it is
        :param episode_start: Unused
        :param deterministic: Take the best action instead of exploring
        :return: The action and ``state``
        """
        if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
            raise ValueError("predict() got (observation, info), as Gymnasium's reset() returns. Pass the observation.")
        obs, vectorized = self.obs_to_tensor(observation)
        if not is_finite(observation):
            raise ValueError("predict() got an observation with a NaN or an infinity. Check the sensors behind it.")
        actions = self.to_env(self.act(obs, deterministic))
        return actions if vectorized else actions[0, ...], state

    def act(self, obs: PyTorchObs, deterministic: bool, noise: np.ndarray | None = None) -> np.ndarray:
        """Flat actions as the replay buffer holds them, for checked observations. See the head for ``noise``."""
        if self.training:
            self.set_training_mode(False)
        with th.inference_mode():
            chosen = self._predict(obs, deterministic) if noise is None else self._choose(obs, deterministic, noise)
        actions = chosen.cpu().numpy()
        if not self.squash_output:
            return actions + self._first_choices
        if not is_finite(actions):
            raise FloatingPointError(DIVERGED)
        return actions

    def to_env(self, buffer_actions: np.ndarray) -> np.ndarray:
        """A batch of the replay buffer's actions in the environment's units, shape and dtype."""
        space = self.action_space
        actions = buffer_actions.reshape(-1, *space.shape or ())
        if isinstance(space, spaces.Box):
            # Rounding can carry an action on a bound past it.
            actions = np.minimum(np.maximum(self._centre + self._radius * actions, space.low), space.high)
        return actions.astype(space.dtype, copy=False)

    def value(self, observation: Observation) -> np.ndarray:
        """V of an observation, or of each in a batch, in the units of the rewards that the model trained on."""
        obs, vectorized = self.obs_to_tensor(observation)
        with th.no_grad():
            values = (self.acting_net.value(obs) * self.q_net.reward_scale).cpu().numpy()[:, 0]
        return values if vectorized else values[0]

    def q_value(self, observation: Observation, action: np.ndarray) -> np.ndarray:
        """Q of an observation and an action in the environment's units, or of each pair in a batch."""
        obs, vectorized = self.obs_to_tensor(observation)
        flat = to_buffer(np.reshape(action, (-1, *(self.action_space.shape or ()))), self.action_space)
        with th.no_grad():
            q_values = self.acting_net(obs).q_value(self.q_net.to_head(th.tensor(flat, device=self.device)))
            values = (q_values * self.q_net.reward_scale).cpu().numpy()[:, 0]
        return values if vectorized else values[0]

    @property
    def device(self) -> th.device:
        return self.q_net.reward_scale.device

    def set_training_mode(self, mode: bool) -> None:
        self.training = mode
        self.q_net.train(mode)
        self.q_net_target.eval()

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {
            **super()._get_constructor_parameters(),
            **self._network_settings,
            "act_with_target": self.act_with_target,
            "max_deviation": self.max_deviation,
            "lr_schedule": self._dummy_schedule,
            "features_extractor_class": self.features_extractor_class,
            "features_extractor_kwargs": self.features_extractor_kwargs,
            "optimizer_class": self.optimizer_class,
            "optimizer_kwargs": self.optimizer_kwargs,
        }


def _trunk_widths(net_arch: list[int] | dict[str, list[int]], shared_trunk: bool) -> dict[str, list[int]]:
    if not isinstance(net_arch, dict):
        return {"pi": list(net_arch), "qf": list(net_arch)}
    if set(net_arch) != {"pi", "qf"}:
        raise ValueError(f"net_arch must be a list of widths or dict(pi=[...], qf=[...]), not {net_arch}.")
    if shared_trunk and list(net_arch["pi"]) != list(net_arch["qf"]):
        raise ValueError("shared_trunk=True builds one trunk, so give net_arch as one list of widths.")
    return {name: list(widths) for name, widths in net_arch.items()}
