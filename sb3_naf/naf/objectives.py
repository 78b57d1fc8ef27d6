"""What NAF minimises: on real steps, on a log alone, and on imagined steps."""

import math
from typing import Any

import torch as th

from sb3_naf.dynamics.local_model import Steps
from sb3_naf.learning import losses
from sb3_naf.learning.objective import LossTerms, Objective, TDObjective, td_errors
from sb3_naf.learning.progress import Progress
from sb3_naf.naf import imagined_losses
from sb3_naf.naf.settings import NAFSettings
from sb3_naf.networks.heads import QuadraticHead
from sb3_naf.networks.scaling import blending_weight
from sb3_naf.replay import rows
from sb3_naf.replay.batch import Batch
from sb3_naf.replay.sampler import Replay
from sb3_naf.torch_internals import mul_each_


class NAFObjective(TDObjective):
    """The paper's TD error, and a pull towards any demonstrated actions."""

    settings: NAFSettings

    def terms(self, head: QuadraticHead, actions: th.Tensor, target: th.Tensor, demonstrated: th.Tensor) -> LossTerms:
        settings, terms = self.settings, self.value_terms(head, actions, target)
        if settings.cloning_weight:
            cloning = losses.weighted_cloning(head.mean, actions, target - head.value, demonstrated, settings.cloning)
            terms["cloning_loss"] = settings.cloning_weight * cloning
        return terms

    def value_terms(self, head: QuadraticHead, actions: th.Tensor, target: th.Tensor) -> LossTerms:
        return {
            "td_loss": losses.td_loss(head.q_value(actions), target, self.settings.td_loss),
            "box_penalty": losses.box_penalty(head.mean),
        }


class OfflineObjective(NAFObjective):
    """A log does not show what other actions would have done, so TD errors cannot place mu, nor V above it."""

    def value_terms(self, head: QuadraticHead, actions: th.Tensor, target: th.Tensor) -> LossTerms:
        settings = self.settings
        precision_error = losses.td_loss(head.with_fixed_peak().q_value(actions), target, settings.td_loss)
        return {
            "td_loss": settings.offline_precision_weight * precision_error,
            "value_loss": losses.expectile_loss(head.value, target, settings.offline_expectile),
        }


class ImaginedObjective(Objective):
    """
    Fits the local model, and fits Q to two steps that it imagines from each replayed state. Demonstrations hold mu
    near their actions, by their share of all the steps.
    """

    settings: NAFSettings

    def draw(self, replay: Replay, progress: Progress, size: int, demo_fraction: float) -> Batch:
        batch = replay.draw(size, demo_fraction, replay.first_steps, rows.recent)
        n_episodes = max(progress.n_episodes + 1, progress.n_steps / self.settings.longest_episode)
        log = replay.demonstrations
        n_logged, n_episodes = (len(log), n_episodes + log.n_episodes) if log else (0, n_episodes)
        # In the batch, so that a compiled update gets the same numbers as a plain one.
        extras = {
            "noise": th.randn_like(batch.actions, dtype=th.float32),
            "centring": th.full_like(batch.rewards, self.settings.centring / n_episodes),
            "hold": th.full_like(batch.rewards, n_logged and n_logged / (n_logged + progress.n_steps)),
        }
        return batch._replace(extras={**(batch.extras or {}), **extras})

    def calibrate(self, batch: Batch, policy: Any) -> None:
        q_net = policy.q_net
        # An offline phase has calibrated the networks alone.
        weight = blending_weight(float(q_net.n_calibrations[0]) if policy.local_model.change_scale.any() else 0)
        super().calibrate(batch, policy)
        changes = q_net.features(batch.next_observations) - q_net.features(batch.observations)
        policy.local_model.calibrate(changes, weight)

    def before_update(self, policy: Any, progress: Progress, learning_rate: float) -> None:
        if weights := [weight for weight in policy.fitted_weights if weight.requires_grad]:
            decay = learning_rate * self.settings.prior_transitions / progress.most_transitions
            with th.no_grad():
                mul_each_(weights, math.exp(-decay))

    def __call__(self, batch: Batch, policy: Any) -> LossTerms:
        settings, q_net, step = self.settings, policy.q_net, {**batch._asdict(), **(batch.extras or {})}
        states = q_net.features(batch.observations)
        head = q_net.head_of(states, weights=batch.weights)
        actions = imagined_losses.alternatives(head.best_action().detach(), step["noise"], settings.probe_std)
        real = Steps(
            states,
            q_net.to_head(batch.actions),
            step["rewards"] / q_net.reward_scale,
            q_net.features(step["next_observations"]),
        )
        model_loss, rewards, next_states = policy.local_model.forward(real, actions)
        with th.no_grad():
            ends = th.cat((*next_states, real.next_states, q_net.features(batch.next_observations)))
            *values, last_value = policy.q_net_target.value_of(ends).chunk(4)
            # An imagined step ends its episode if the real one did.
            greedy, other, one_step = (
                reward.addcmul(step["discounts"], value)
                for reward, value in zip((*rewards, real.rewards), values, strict=True)
            )
            n_step = (batch.discounts * last_value).addcdiv_(batch.rewards, q_net.reward_scale)
            target = imagined_losses.value_target(greedy, one_step, n_step, settings.advantage_limit)
        action_loss, precision_loss = imagined_losses.advantage_losses(
            head, actions, other - greedy, rewards[1] - rewards[0], step["centring"], settings.step_size
        )
        # Until a reward has been seen, the gains are only the networks' noise, which would drive mu to the bounds.
        rewarded = q_net.n_calibrations[1] > 0
        terms = {
            "td_loss": losses.td_loss(head.value, target, settings.td_loss),
            "action_loss": rewarded * action_loss,
            "precision_loss": rewarded * precision_loss,
            "model_loss": model_loss,
        }
        if settings.cloning_weight:
            hold, advantage = step["hold"].mean(), n_step - head.value
            cloning = losses.weighted_cloning(head.mean, real.actions, advantage, batch.demonstrated, settings.cloning)
            terms["cloning_loss"] = hold * settings.cloning_weight * cloning
            terms["action_loss"] = (1 - hold) * terms["action_loss"]
        return terms | td_errors(batch, head, real.actions, n_step)
