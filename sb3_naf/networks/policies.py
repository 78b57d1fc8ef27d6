"""The SB3 policy around a Q-network and its target."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor, NatureCNN
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from stable_baselines3.common.utils import is_vectorized_observation
from torch import nn

from sb3_naf.actions import constant, first_choices, to_buffer
from sb3_naf.arguments import checked_distance, refuse_arguments
from sb3_naf.checks import DIVERGED, Observation, is_finite
from sb3_naf.demonstrations import arrays
from sb3_naf.history import History
from sb3_naf.limits import ApprovedFunction, Limiter, Limits, Range, best_within, clip
from sb3_naf.networks.base import SavedAlone
from sb3_naf.networks.heads import QuadraticHead, SoftmaxHead
from sb3_naf.networks.one_row import OneRow
from sb3_naf.networks.q_networks import GaussianNetwork, QNetwork, QuadraticNetwork, SoftmaxNetwork
from sb3_naf.replay.batch import map_tensors
from sb3_naf.settings import NETWORKS, Settings
from sb3_naf.tapes import Tapes
from sb3_naf.threads import enough_threads, is_small
from sb3_naf.torch_internals import quick_members


@quick_members("exploration_std", "q_net q_net_target")
class QPolicy(SavedAlone):
    """
    One Q-network and its target. The action space picks the head: quadratic for ``Box``, else softmax.

    Calling the policy on a batch of observation tensors gives the best actions in the environment's units.
    That call is what ``torch.export`` and ONNX export.

    :param observation_space: Observation space
    :param action_space: Action space
    :param lr_schedule: Learning rate schedule
    :param net_arch: The hidden layers of each trunk, or ``dict(pi=..., qf=...)`` for the advantage's and V's.
        By default there are two of 64 units.
    :param activation_fn: Activation function
    :param layer_norm: Normalise the first hidden layer
    :param shared_trunk: Compute V and the advantage from the same hidden layers: faster, but less reliable
    :param squash_mean: ``Box`` actions: put a tanh on mu, as the NAF paper does. It can saturate for good.
    :param estimate_behaviour: Add a trunk that clones the data, for importance weights
    :param act_with_target: Take actions and values from the target network, which averages out the updates' noise.
        The algorithms turn it on, except for a model-free NAF and where ``target_update_interval`` is above 1.
    :param max_deviation: The algorithm's, which sets it here so that a policy saved alone keeps it
    :param deployment: Likewise its history, its limits and the approved policy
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
    #: What ``max_drift`` is measured from: a frozen network, or the old controller.
    approved: Any = None
    _bounds: list[np.ndarray] | None = None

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
        deployment: dict[str, Any] | None = None,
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
        self.max_deviation: Any = checked_distance("max_deviation", max_deviation, action_space)
        extractor = self.make_features_extractor()
        if isinstance(action_space, spaces.Box):
            self._network_settings["squash_mean"] = squash_mean
            self.q_net = self.box_network(
                observation_space, action_space, features_extractor=extractor, **self._network_settings
            )
            low, high = self._bounds = [b.astype(np.float64).ravel() for b in (action_space.low, action_space.high)]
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
        self.is_small, self.tapes, self._one_row = is_small(self.q_net), Tapes(), OneRow()
        deployment = deployment or {}
        length, readings = deployment.get("history", (0, observation_space))
        self.history = History(length, readings, action_space)
        self.set_limits(deployment.get("limits", Limits()))
        self._saved_approval = deployment.get("approved")

    @classmethod
    def network_for(cls, action_space: spaces.Space) -> type[QNetwork]:
        """An algorithm's loss is written for the head of one kind of network."""
        return cls.box_network if isinstance(action_space, spaces.Box) else cls.discrete_network

    def configure(self, settings: Settings) -> None:
        """Take what acting needs from an algorithm's settings."""
        self.max_deviation = settings.max_deviation
        if settings.limits is not self.limits:
            self.set_limits(settings.limits)
        if self.squash_output:
            self.exploration_std.fill_(settings.exploration_std)
        if (temperature := settings.temperature(float(self.q_net.reward_scale))) is not None:
            for network in (self.q_net, self.q_net_target):
                network.get_buffer("temperature").fill_(temperature)
        self.set_epsilon(settings.exploration_final_eps)

    def set_limits(self, limits: Limits) -> None:
        self.limits = limits
        self.limiter: Any = Limiter(limits, self.action_space) if self.squash_output else None
        #: Whether an action depends on more than the present observation.
        self.needs_past = self.history.length > 0 or limits.max_change is not None

    def approve(self, reference: Callable[[Any], Any] | None = None) -> None:
        """Measure ``max_drift`` from a function of one observation, or else from this policy as it is now."""
        if not self.squash_output or not (reference is None or callable(reference)):
            raise ValueError("approve needs Box actions, and takes nothing, or a function from one observation to one.")
        if reference is None:
            approved = deepcopy(self.acting_net).requires_grad_(False).eval()
        else:
            approved = ApprovedFunction(reference, getattr(reference, "__name__", type(reference).__name__))
        # Not as a submodule: it is no part of what is trained, averaged or perturbed.
        vars(self)["approved"] = approved

    def approval(self) -> Any:
        """The approved policy as a file holds it."""
        if isinstance(self.approved, nn.Module):
            return {name: tensor.cpu().numpy() for name, tensor in self.approved.state_dict().items()}
        return self.approved

    def set_approval(self, approval: Any) -> None:
        if isinstance(approval, dict):
            self.approve()
            self.approved.load_state_dict({name: th.as_tensor(array) for name, array in approval.items()})
        else:
            vars(self)["approved"] = approval

    @classmethod
    def load(cls, *args: Any, **kwargs: Any) -> Any:
        policy = super().load(*args, **kwargs)
        policy.set_approval(vars(policy).pop("_saved_approval"))
        return policy

    def reference(self, view: Any) -> th.Tensor | None:
        """The approved policy's actions in the environment's units, if a limit needs them."""
        if isinstance(self.approved, ApprovedFunction):
            readings = map_tensors(lambda part: part.cpu().numpy().copy(), self.history.reading(view))
            each = [arrays.take(readings, row) for row in range(len(next(iter(arrays.parts(readings).values()))))]
            return th.as_tensor(self.approved(each, self.action_space), device=self.device)
        if self.approved is None and self.limits.max_drift is None:
            return None
        network = self.acting_net if self.approved is None else self.approved
        if network.reward_scale.device != self.device:  # it is no submodule, so it does not move with us
            network.to(self.device)
        with th.no_grad():
            return self._in_env_units(network.forward(view, with_value=False).best_action())

    def allowed(self, past: th.Tensor, reference: th.Tensor | None) -> Range:
        """The actions that the limits leave, in the environment's units."""
        return self.limiter.allowed(*self.history.last_action(past.to(self.device)), reference)

    def allowed_at(self, view: Any, past: th.Tensor) -> Range:
        return self.allowed(past, None if self.limits.max_drift is None else self.reference(view))

    def scaled(self, actions: th.Tensor) -> th.Tensor:
        """Flat actions in the environment's units, as the head takes them."""
        return (actions - constant(self._centre, actions)) / constant(self._radius, actions)

    def _in_env_units(self, actions: th.Tensor) -> th.Tensor:
        actions = actions.double()
        return constant(self._centre, actions) + constant(self._radius, actions) * actions

    def _keep_within(self, head: QuadraticHead, allowed: Range) -> None:
        """Move the head's peak to the best of the allowed actions."""
        low, high = map(self.scaled, allowed)
        head.mean = best_within(head.mean.double(), head.precision, low, high).float()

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
        if self.needs_past or self.limits.max_drift is not None:
            raise ValueError("Calling this policy would drop its history and limits. Use predict, or model.export.")
        return self.best_actions(obs)

    def best_actions(self, view: PyTorchObs, allowed: Range | None = None) -> th.Tensor:
        """In the environment's units, by operations that can be exported."""
        head, space = self.acting_net(view, with_value=False), self.action_space
        if allowed is not None:
            self._keep_within(head, allowed)
            best = clip(self._in_env_units(head.best_action()), *allowed)
            return (best if space.dtype == np.float64 else best.float()).reshape(-1, *space.shape or ())
        best = head.best_action()
        if isinstance(space, spaces.Box):
            low, high = (constant(bound.ravel(), best) for bound in (space.low, space.high))
            best = th.clamp(low + 0.5 * (best + 1) * (high - low), low, high)
        else:
            best = best + self.q_net.first_choices
        return best.reshape(-1, *space.shape or ())

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        return self._choose(observation, deterministic, None)

    def _choose(self, obs: PyTorchObs, deterministic: bool, noise: Any, allowed: Range | None = None) -> th.Tensor:
        network = self.acting_net
        if deterministic and allowed is None and type(network) in (QuadraticNetwork, GaussianNetwork):
            return network.best_action_of(network.features(obs))
        head = network.forward(obs, with_value=False)
        if allowed is not None:
            self._keep_within(head, allowed)
        if deterministic:
            return head.best_action()
        if isinstance(head, SoftmaxHead):
            return head.sample()
        actions = (head if noise is None else self._led(obs, head)).sample(self.exploration_std, noise)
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
        return np.ravel(self.max_deviation) / self._radius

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
        :param state: With ``history`` or ``max_change``: what the last call returned
        :param episode_start: With those: whether each row starts an episode, and so has no past
        :param deterministic: Take the best action instead of exploring
        :return: The action, and the ``state`` for the next call
        """
        if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
            raise ValueError("predict() got (observation, info), as Gymnasium's reset() returns. Pass the observation.")
        if deterministic and not (self.needs_past or self.limits) and self._is_one_vector(observation):
            best = self._one_row(self, observation) if is_finite(observation) else None
            if best is not None:
                return self._flat_to_env(self._as_stored(best)).reshape(self.action_space.shape or ()), state
        view, past, vectorized = self._seen(observation, state, episode_start)
        if not is_finite(observation):
            raise ValueError("predict() got an observation with a NaN or an infinity. Check the sensors behind it.")
        allowed = self.allowed_at(view, past) if self.limits else None
        actions = self.to_env(self.act(view, deterministic, allowed=allowed), allowed)
        if self.needs_past:
            taken = past.new_tensor(actions).reshape(len(past), -1)
            state = (self.history.after(view, past, taken).cpu().numpy(),)
        return actions if vectorized else actions[0, ...], state

    def obs_to_tensor(self, observation: Any) -> tuple[PyTorchObs, bool]:
        # SB3's checks take longer than the network, and a plain vector needs none of them.
        if self._is_one_vector(observation):
            return th.from_numpy(np.array(observation, ndmin=2)).to(self.device), False
        return super().obs_to_tensor(observation)

    def _is_one_vector(self, observation: Any) -> bool:
        is_array = type(observation) is np.ndarray
        return is_array and self.q_net.is_vector and observation.shape == self.observation_space.shape

    def _seen(self, observation: Any, state: Any, episode_start: Any) -> tuple[Any, Any, bool]:
        """What the networks see of an observation, the past behind it, and whether it is a batch."""
        history = self.history
        if not history.length:
            obs, vectorized = self.obs_to_tensor(observation)
            if not (self.needs_past or self.limits):
                return obs, None, vectorized
        else:
            vectorized = is_vectorized_observation(np.asarray(observation), history.observation_space)
            obs = th.tensor(np.reshape(observation, (-1, history.n_readings)), device=self.device)
        past = np.zeros((len(next(iter(arrays.parts(obs).values()))), history.width))
        if self.needs_past and (episode_start is None or not np.all(episode_start)):
            if state is None or np.shape(state[0]) != past.shape:
                raise ValueError(
                    "With history or max_change, this policy needs the past. Pass episode_start=True at an episode's "
                    "first step, and after that the state that the last call returned, for as many rows."
                )
            past = np.where(np.reshape(False if episode_start is None else episode_start, (-1, 1)), 0.0, state[0])
        tensor = th.as_tensor(past, device=self.device)
        return history.view(obs, tensor), tensor, vectorized

    def act(self, obs: PyTorchObs, deterministic: bool, noise: Any = None, allowed: Range | None = None) -> np.ndarray:
        """Flat actions as the replay buffer holds them, for checked observations. See the head for ``noise``."""
        if self.training:
            self.set_training_mode(False)
        noise = None if noise is None else th.from_numpy(noise.astype(np.float32)).to(self.device)
        with enough_threads(self.is_small):
            if allowed is None and self.is_small and (deterministic or self.max_deviation is None):
                key = self.act_with_target, self.max_lead
                chosen = self.tapes(self, self._act, obs, deterministic, noise, key=key)
            else:
                chosen = self._act(obs, deterministic, noise, allowed)
        return self._as_stored(chosen.cpu().numpy())

    def _as_stored(self, actions: np.ndarray) -> np.ndarray:
        if self._bounds is None:
            return actions + self._first_choices
        if not is_finite(actions):
            raise FloatingPointError(DIVERGED)
        return actions

    def _act(self, obs: PyTorchObs, deterministic: bool, noise: Any, allowed: Range | None = None) -> th.Tensor:
        with th.inference_mode():
            if noise is None and (allowed is None or type(self)._predict is not QPolicy._predict):
                return self._predict(obs, deterministic)
            return self._choose(obs, deterministic, noise, allowed)

    def to_env(self, buffer_actions: np.ndarray, allowed: Range | None = None) -> np.ndarray:
        """A batch of the replay buffer's flat actions in the environment's units, shape and dtype."""
        return self._flat_to_env(buffer_actions, allowed).reshape(-1, *self.action_space.shape or ())

    def _flat_to_env(self, actions: np.ndarray, allowed: Range | None = None) -> np.ndarray:
        if self._bounds is not None:
            # Rounding can carry an action on a bound past it.
            low, high = self._bounds if allowed is None else (bound.cpu().numpy() for bound in allowed)
            actions = np.minimum(np.maximum(self._centre + self._radius * actions, low), high)
        return actions.astype(self.action_space.dtype, copy=False)

    def value(self, observation: Observation, state: Any = None) -> np.ndarray:
        """
        V of an observation, or of each in a batch, in the units of the rewards that the model trained on.

        :param state: With ``history``: that of ``predict``. Without it, each observation starts an episode.
        """
        obs, _, vectorized = self._seen(observation, state, state is None)
        with th.no_grad(), enough_threads(self.is_small):
            values = self.q_net.in_reward_units(self.acting_net.value(obs)).cpu().numpy()[:, 0]
        return values if vectorized else values[0]

    def q_value(self, observation: Observation, action: np.ndarray, state: Any = None) -> np.ndarray:
        """Q of an observation and an action in the environment's units, or of each pair in a batch."""
        obs, _, vectorized = self._seen(observation, state, state is None)
        flat = to_buffer(np.reshape(action, (-1, *(self.action_space.shape or ()))), self.action_space)
        with th.no_grad(), enough_threads(self.is_small):
            q_values = self.acting_net(obs).q_value(self.q_net.to_head(th.tensor(flat, device=self.device)))
            values = self.q_net.in_reward_units(q_values).cpu().numpy()[:, 0]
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
            "deployment": {
                "history": (self.history.length, self.history.observation_space),
                "limits": self.limits,
                "approved": self.approval(),
            },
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
