"""When NAF learns from imagined steps, and how its batches and updates then differ."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_action_dim
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_naf.common import rows
from sb3_naf.common.algorithm import QAlgorithm
from sb3_naf.common.buffers import DemoReplayBuffer
from sb3_naf.common.scaling import blending_weight
from sb3_naf.common.update import TD_ERRORS, Batch, LossTerms
from sb3_naf.naf import imagined_losses
from sb3_naf.naf.local_model import Steps
from sb3_naf.naf.policies import NAFPolicy

TAU = 0.03
# With several updates a step, V fits each target closely. At the full speed, corrected orbits were then lost again.
MANY_UPDATES_SLOWDOWN = 1.5
# Observed numbers times actions. The model has 64 weights for each, which would dwarf the Q-network.
LARGEST_DEFAULT_MODEL = 10_000
# V and the model decay at the learning rate times this, over the number of transitions seen. Without it they memorise
# the first few hundred, and mu climbs their errors.
PRIOR_TRANSITIONS = 400
# mu is drawn to the centre with this weight, over the episodes seen. Early gains are mostly errors, and following them
# to the bounds can spend whole episodes in a dead end, such as a cheetah on its back, which then becomes the policy.
CENTRING = 1.0
# A longer episode counts as several, so that the pull fades on an endless task too.
LONGEST_EPISODE = 1_000
# The acting average spans the last thirtieth of the updates, and no more than this many: it must follow a change.
AVERAGED_SHARE, MOST_AVERAGED = 1 / 30, 2_000
_LOSS_HOOKS = ("_loss", "_target", "_next_value")


class ImaginingAlgorithm(QAlgorithm):
    """The side of ``NAF`` that uses a local model. ``NAF`` documents the setting."""

    policy: NAFPolicy

    def __init__(self, *args: Any, imagination: bool | None = None, **kwargs: Any):
        self.imagination = imagination
        # Apart from the setting, since it says which weights a saved model holds.
        self._has_model: bool | None = None
        self._most_transitions = 0
        # Unlike SB3's counts, these go on across calls of learn.
        self._steps_seen = self._ends_seen = 0
        super().__init__(*args, **kwargs)

    @property
    def _imagines(self) -> bool:
        """Never after demonstrations: steps imagined from a log can undo the policy that was learnt from it."""
        return bool(self._has_model) and self.imagination is not False and not self._had_demonstrations

    def _migrate(self) -> None:
        super()._migrate()
        if self.format < 3:
            self._has_model = False
        if self.format < 4:
            self._steps_seen, self._ends_seen = max(self.num_timesteps, self._most_transitions), self._episode_num

    def _update_info_buffer(self, infos: list[dict[str, Any]], dones: np.ndarray | None = None) -> None:
        super()._update_info_buffer(infos, dones)
        self._steps_seen += len(infos)
        self._ends_seen += 0 if dones is None else int(dones.sum())

    def _settle_networks(self) -> None:
        if "imagination" in self.policy_kwargs:
            raise ValueError("imagination is an argument of the algorithm. Move it out of policy_kwargs.")
        if self._has_model is not None:
            return
        kind: Any = self.policy_class
        space, n_actions = self.observation_space, get_action_dim(self.action_space)
        extractor = self.policy_kwargs.get("features_extractor_class") or kind.default_extractor
        is_vector = isinstance(space, spaces.Box) and len(space.shape) == 1
        can = is_vector and extractor is FlattenExtractor and issubclass(kind, NAFPolicy)
        if self.imagination and not can:
            raise ValueError(
                "imagination needs NAF's MlpPolicy on a Box of one axis, and no custom features extractor. "
                "Wrap the environment in FlattenObservation, or leave imagination out."
            )
        by_default = can and n_actions > 1 and n_actions * spaces.flatdim(space) <= LARGEST_DEFAULT_MODEL
        # Imagined steps would bypass a subclass's own loss.
        is_stock = all(getattr(type(self), hook).__module__.startswith("sb3_naf.") for hook in _LOSS_HOOKS)
        by_default = by_default and is_stock and self._unread_demonstrations is None
        self._has_model = by_default if self.imagination is None else self.imagination

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.imagination not in (None, False, True):
            raise ValueError(f"imagination must be True, False or None, not {self.imagination!r}.")
        if self.imagination and not self._has_model:
            raise ValueError("This NAF was built without a local model. Build a new one with imagination=True.")
        has_log = self._uses_demonstrations or self._had_demonstrations or self._unread_demonstrations is not None
        if self.imagination and has_log:
            raise ValueError("NAF does not imagine with demonstrations, or after them. Leave imagination at None.")

    def _setup_model(self) -> None:
        super()._setup_model()
        if self._has_model:
            self._set_model(True)

    def _set_model(self, has_model: bool) -> None:
        """After the policy is built, since a user's subclass may have its own arguments and optimiser."""
        self._has_model, self._updater = has_model, None
        self.policy.set_imagination(has_model)
        is_average = has_model and self.target_update_interval == 1
        self.policy.act_with_target = self.policy_kwargs.get("act_with_target", is_average)

    def set_parameters(self, load_path_or_dict: Any, exact_match: bool = True, device: Any = "auto") -> None:
        """As in SB3. A whole policy's parameters bring their local model with them, or the lack of one."""
        given = load_path_or_dict
        parameters: Any = given if isinstance(given, dict) else load_from_zip_file(given, False, device=device)[1]
        new, old = parameters.get("policy", {}), self.policy.state_dict()
        has_model = any(name.startswith("local_model.") for name in new)
        fits = all(name in new and new[name].shape == old[name].shape for name in old if name.startswith("q_net."))
        if fits and has_model != self._has_model:
            if self.imagination:
                raise ValueError("These parameters hold no local model. Leave imagination at None.")
            self._set_model(has_model)
            if self._tau_is_default:
                self.tau = self._default_tau()
        super().set_parameters(parameters, exact_match, device)

    def _default_tau(self) -> float:
        return TAU if self._has_model and self.target_update_interval == 1 else super()._default_tau()

    def _target_slowdown(self) -> float:
        slowdown = super()._target_slowdown()
        return slowdown * MANY_UPDATES_SLOWDOWN if self._imagines and slowdown > 1 else slowdown

    def _advantage_tau(self, tau: float) -> float:
        # With a trunk of its own, V's target does not depend on this one.
        if not self._imagines or self.q_net.value_net is None or not self._averages_by_default:
            return tau
        return min(tau, 1 / min(AVERAGED_SHARE * (self._n_updates + 1), MOST_AVERAGED))

    def _choose_rows(self, buffer: DemoReplayBuffer, size: int, demo_fraction: float) -> rows.Rows:
        return (rows.recent if self._imagines else rows.uniform)(buffer, size, demo_fraction)

    @property
    def _extras(self) -> Any:  # type: ignore[override]
        return self._first_steps if self._imagines else None

    def _draw(self, size: int, demo_fraction: float) -> Batch:
        batch = super()._draw(size, demo_fraction)
        if not self._imagines:
            return batch
        n_episodes = max(self._ends_seen + 1, self._steps_seen / LONGEST_EPISODE)
        # In the batch, so that a compiled update gets the same numbers as a plain one.
        extras = {
            "noise": th.randn_like(batch.actions, dtype=th.float32),
            "centring": th.full_like(batch.rewards, CENTRING / n_episodes),
        }
        return batch._replace(extras={**(batch.extras or {}), **extras})

    def _calibrate_on(self, batch: Batch) -> None:
        weight = blending_weight(int(self.q_net.n_calibrations[0]))
        super()._calibrate_on(batch)
        if self.policy.local_model is not None:
            changes = self.q_net.features(batch.next_observations) - self.q_net.features(batch.observations)
            self.policy.local_model.calibrate(changes, weight)

    def _before_update(self, learning_rate: float) -> None:
        if not self._imagines:
            return
        # The most so far, since a model may be loaded without its buffer.
        held = self.replay_buffer.size() * self.replay_buffer.n_envs
        self._most_transitions = max(self._most_transitions, held)
        if weights := [weight for weight in self.policy.fitted_weights if weight.requires_grad]:
            with th.no_grad():
                th._foreach_mul_(weights, math.exp(-learning_rate * PRIOR_TRANSITIONS / self._most_transitions))

    @abstractmethod
    def _td_loss(self, estimate: th.Tensor, target: th.Tensor) -> th.Tensor: ...

    def _batch_loss(self, batch: Batch) -> LossTerms:
        if not self._imagines:
            return super()._batch_loss(batch)
        assert self.policy.local_model is not None and batch.extras is not None
        q_net, step = self.q_net, {**batch._asdict(), **batch.extras}
        states = q_net.features(batch.observations)
        head = q_net.head_of(states, weights=batch.weights)
        actions = imagined_losses.alternatives(head.best_action().detach(), step["noise"])
        real = Steps(
            states,
            q_net.to_head(batch.actions),
            step["rewards"] / q_net.reward_scale,
            q_net.features(step["next_observations"]),
        )
        model_loss, rewards, next_states = self.policy.local_model.forward(real, actions)
        with th.no_grad():
            ends = th.cat((*next_states, real.next_states, q_net.features(batch.next_observations)))
            *values, last_value = self.q_net_target.value_of(ends).chunk(4)
            # An imagined step ends its episode if the real one did.
            greedy, other, one_step = (
                reward.addcmul(step["discounts"], value)
                for reward, value in zip((*rewards, real.rewards), values, strict=True)
            )
            n_step = (batch.discounts * last_value).addcdiv_(batch.rewards, q_net.reward_scale)
            target = imagined_losses.value_target(greedy, one_step, n_step)
        gains = other - greedy, rewards[1] - rewards[0]
        action_loss, precision_loss = imagined_losses.advantage_losses(head, actions, *gains, step["centring"])
        # Until a reward has been seen, the gains are only the networks' noise, which would drive mu to the bounds.
        rewarded = q_net.n_calibrations[1] > 0
        terms = {
            "td_loss": self._td_loss(head.value, target),
            "action_loss": rewarded * action_loss,
            "precision_loss": rewarded * precision_loss,
            "model_loss": model_loss,
        }
        if batch.rows is not None:
            with th.no_grad():
                terms[TD_ERRORS] = (head.q_value(real.actions) - n_step).abs_()
        return terms
