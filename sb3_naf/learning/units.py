"""Between the model of the machine, which has flat rows, and the spaces that the user and the networks have."""

from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize
from torch.nn import functional as F

from sb3_naf.actions import factor_sizes, first_choices, model_width
from sb3_naf.demonstrations import arrays
from sb3_naf.dynamics.machine import Machine
from sb3_naf.dynamics.transitions import Memory, Transitions
from sb3_naf.limits import Range, clip
from sb3_naf.networks.policies import QPolicy
from sb3_naf.replay.batch import Batch


class Affine(NamedTuple):
    """A change of units. Of a state that goes on with a memory, it reads the start."""

    offset: th.Tensor
    gain: th.Tensor

    def __call__(self, rows: th.Tensor) -> th.Tensor:
        return th.addcmul(self.offset, rows[..., : len(self.offset)].to(self.offset.device), self.gain)


class Units:
    """
    :param policy: One whose observations are a ``Box`` or a ``Dict`` of them
    :param normalizer: What the policy sees observations and rewards through
    :param reward_fn: The user's
    """

    def __init__(self, policy: QPolicy, normalizer: VecNormalize | None, reward_fn: Any):
        self.policy, self.normalizer, self.reward_fn = policy, normalizer, reward_fn
        self.boxes: dict[Any, spaces.Box] = arrays.parts(policy.observation_space)
        #: The choices of each factor of a discrete action. The model takes a mark for each, of 1 or -1.
        self.sizes = [] if policy.squash_output else factor_sizes(policy.action_space)
        self.n_actions = model_width(policy.action_space)
        #: The width of a view. A state of the model may go on with more of the past.
        self.n_seen = spaces.flatdim(policy.observation_space)
        self.n_inputs = self.n_seen + self.n_actions

    def new_machine(self, settings: Any, memory_length: int) -> Machine:
        history, n_actions = self.policy.history, self.n_actions
        memory = Memory(memory_length, history.length, history.n_readings or self.n_seen)

        def bound(end: str, of_actions: float) -> th.Tensor:
            view = self.flat({key: getattr(box, end)[None] for key, box in self.boxes.items()})[0]
            readings = view[: memory.n_readings].repeat(len(memory.reading_lags))
            return th.cat((view, readings, view.new_full((n_actions * len(memory.action_lags),), of_actions)))

        return Machine(
            bound("low", -1), bound("high", 1), n_actions, self.reward_fn and self.reward, settings, memory, self.sizes
        )

    def flat(self, observations: Any) -> th.Tensor:
        """A batch of observations as rows of float64, on the CPU."""
        parts = arrays.parts(observations)
        return th.cat([th.as_tensor(parts[key]).cpu().double().reshape(len(parts[key]), -1) for key in self.boxes], 1)

    def shaped(self, states: th.Tensor) -> Any:
        """The inverse of ``flat``, in NumPy and still in float64."""
        columns = states[:, : self.n_seen].split([int(np.prod(box.shape)) for box in self.boxes.values()], 1)
        pairs = zip(self.boxes.items(), columns, strict=True)
        return arrays.joined({key: part.numpy().reshape(-1, *box.shape) for (key, box), part in pairs})

    def marks(self, choices: th.Tensor) -> th.Tensor:
        """Choices that count from 0, as the model takes them."""
        return 2.0 * th.cat([F.one_hot(*pair) for pair in zip(choices.unbind(1), self.sizes, strict=True)], 1) - 1

    def coded(self, actions: th.Tensor) -> th.Tensor:
        """The same for any actions of the replay buffer."""
        return self.marks(self.policy.q_net.to_head(actions.to(self.policy.device)).cpu()) if self.sizes else actions

    def to_env(self, actions: th.Tensor) -> np.ndarray:
        """The model's actions in the environment's units and shape, with no rounding."""
        space: Any = self.policy.action_space
        if self.sizes:
            choices = th.stack([factor.argmax(1) for factor in actions.split(self.sizes, 1)], 1).numpy()
            return self.policy.to_env(choices + first_choices(space))
        low, high = (bound.astype(np.float64) for bound in (space.low, space.high))
        return low + (actions.numpy().reshape(-1, *space.shape) + 1) / 2 * (high - low)

    def transitions(self, batch: Batch) -> Transitions:
        """From single steps that were gathered in order, with no discount and no normalisation."""
        actions, rewards, going_on = (
            x.cpu().double() for x in (self.coded(batch.actions), batch.rewards, batch.discounts)
        )
        states, next_states = self.flat(batch.observations), self.flat(batch.next_observations)
        logged = batch.demonstrated[:, 0].cpu() > 0
        return Transitions(states, actions, rewards[:, 0], next_states, 1 - going_on[:, 0], logged)

    def reward(self, states: th.Tensor, actions: th.Tensor, next_states: th.Tensor, ended: th.Tensor) -> th.Tensor:
        """The one place that calls the user's ``reward_fn``. It gets copies, in float64."""
        before, after = (self.policy.history.reading(self.shaped(rows.clone())) for rows in (states, next_states))
        with np.errstate(all="ignore"):
            rewards = np.array(self.reward_fn(before, self.to_env(actions), after, ended.numpy().copy()), np.float64)
        if rewards.shape not in ((len(states),), (len(states), 1)):
            raise ValueError(
                f"reward_fn returned shape {rewards.shape} for {len(states)} transitions. It is given arrays with one "
                "row per transition, and must return one reward per row."
            )
        return th.from_numpy(rewards.ravel())

    def observations(self, states: th.Tensor) -> Any:
        """Rows of readings as the networks take them."""
        shaped = self.shaped(states)
        shaped = shaped if self.normalizer is None else self.normalizer.normalize_obs(shaped)
        return arrays.joined({k: th.tensor(x, device=self.policy.device) for k, x in arrays.parts(shaped).items()})

    def greedy(self, states: th.Tensor) -> th.Tensor:
        """The acting policy's actions, as the model takes them, for rows of readings."""
        return self.coded(th.tensor(self.policy.act(self.observations(states), True, None, self._allowed(states))))

    def _allowed(self, states: th.Tensor) -> Range | None:
        policy = self.policy
        if not policy.limits:
            return None
        # The old controller may have state, which imagined steps would spoil.
        can_ask = policy.limits.max_drift is not None and isinstance(policy.approved, th.nn.Module)
        reference = policy.reference(self.observations(states.detach())) if can_ask else None
        return policy.allowed(policy.history.past_of(states), reference)

    def limited(self, actions: th.Tensor, machine: Machine, states: th.Tensor) -> th.Tensor:
        """Actions in standardised states, clipped to the limits. The gradient follows ``max_change`` back in time."""
        if not self.policy.limits:
            return actions
        allowed: Any = self._allowed(machine.state.undo(states.flatten(0, -2)))
        return clip(actions, *(self.policy.scaled(bound).to(actions).view_as(actions) for bound in allowed))

    @th.no_grad()
    def to_features(self, machine: Machine) -> Affine:
        """The map from the machine's standardised states to the networks' features, as they are scaled now."""
        probe = 0.125
        rows = machine.state.undo(th.tensor([[0.0], [probe]], dtype=th.float64))
        offset, moved = self.policy.q_net.features(self.observations(rows))
        return Affine(offset, (moved - offset) / probe)

    def to_values(self, machine: Machine, gamma: float) -> Affine:
        """The map from its standardised rewards to the networks' unit of value."""
        unit = float(self.policy.q_net.reward_scale)
        centre = float(self.policy.q_net.value_offset) * (1 - gamma) / unit
        if self.normalizer is not None:
            # Small, so that it is not clipped.
            probe = 1e-3 * machine.reward.unit.numpy()
            unit *= float((probe / self.normalizer.normalize_reward(probe))[0])
        return Affine((machine.reward.mean / unit - centre).float(), (machine.reward.unit / unit).float())
