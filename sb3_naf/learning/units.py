"""Between the model of the machine, which has flat rows, and the spaces that the user and the networks have."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize

from sb3_naf.demonstrations import arrays
from sb3_naf.dynamics.machine import Machine
from sb3_naf.dynamics.transitions import Transitions
from sb3_naf.limits import Range, clip
from sb3_naf.networks.policies import QPolicy
from sb3_naf.replay.batch import Batch


class Units:
    """
    :param policy: One for ``Box`` actions, and observations that are a ``Box`` or a ``Dict`` of them
    :param normalizer: What the policy sees observations and rewards through
    :param reward_fn: The user's
    """

    def __init__(self, policy: QPolicy, normalizer: VecNormalize | None, reward_fn: Any):
        self.policy, self.normalizer, self.reward_fn = policy, normalizer, reward_fn
        self.boxes: dict[Any, spaces.Box] = arrays.parts(policy.observation_space)
        space: Any = policy.action_space
        self.action_low, self.action_high = (bound.astype(np.float64) for bound in (space.low, space.high))
        self.n_inputs = spaces.flatdim(policy.observation_space) + self.action_low.size

    def new_machine(self, settings: Any) -> Machine:
        boxes = self.boxes
        low, high = (self.flat({k: getattr(box, end)[None] for k, box in boxes.items()})[0] for end in ("low", "high"))
        return Machine(low, high, self.action_low.size, self.reward_fn and self.reward, settings)

    def flat(self, observations: Any) -> th.Tensor:
        """A batch of observations as rows of float64, on the CPU."""
        parts = arrays.parts(observations)
        return th.cat([th.as_tensor(parts[key]).cpu().double().reshape(len(parts[key]), -1) for key in self.boxes], 1)

    def shaped(self, states: th.Tensor) -> Any:
        """The inverse of ``flat``, in NumPy and still in float64."""
        columns = states.split([int(np.prod(box.shape)) for box in self.boxes.values()], 1)
        pairs = zip(self.boxes.items(), columns, strict=True)
        return arrays.joined({key: part.numpy().reshape(-1, *box.shape) for (key, box), part in pairs})

    def transitions(self, batch: Batch) -> Transitions:
        """From single steps that were gathered in order, with no discount and no normalisation."""
        actions, rewards, going_on = (x.cpu().double() for x in (batch.actions, batch.rewards, batch.discounts))
        states, next_states = self.flat(batch.observations), self.flat(batch.next_observations)
        logged = batch.demonstrated[:, 0].cpu() > 0
        return Transitions(states, actions, rewards[:, 0], next_states, 1 - going_on[:, 0], logged)

    def reward(self, states: th.Tensor, actions: th.Tensor, next_states: th.Tensor, ended: th.Tensor) -> th.Tensor:
        """The one place that calls the user's ``reward_fn``. It gets copies, in float64."""
        shares = (actions.numpy().reshape(-1, *self.action_low.shape) + 1) / 2
        in_units = self.action_low + shares * (self.action_high - self.action_low)
        before, after = (self.policy.history.reading(self.shaped(rows.clone())) for rows in (states, next_states))
        with np.errstate(all="ignore"):
            rewards = np.array(self.reward_fn(before, in_units, after, ended.numpy().copy()), np.float64)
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
        """The acting policy's actions, in [-1, 1], for rows of readings."""
        return th.tensor(self.policy.act(self.observations(states), True, None, self._allowed(states)))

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
    def to_features(self, machine: Machine) -> tuple[th.Tensor, th.Tensor]:
        """The offset and the gain from the machine's standardised states to the networks' features."""
        probe = 0.125
        rows = machine.state.undo(th.tensor([[0.0], [probe]], dtype=th.float64))
        offset, moved = self.policy.q_net.features(self.observations(rows))
        return offset, (moved - offset) / probe

    def to_values(self, machine: Machine, gamma: float) -> tuple[float, float]:
        """The same from its standardised rewards to the networks' unit of value."""
        unit = float(self.policy.q_net.reward_scale)
        centre = float(self.policy.q_net.value_offset) * (1 - gamma) / unit
        if self.normalizer is not None:
            # Small, so that it is not clipped.
            probe = 1e-3 * machine.reward.unit.numpy()
            unit *= float((probe / self.normalizer.normalize_reward(probe))[0])
        return float(machine.reward.mean) / unit - centre, float(machine.reward.unit) / unit
