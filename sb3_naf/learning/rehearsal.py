"""Learning from episodes that are imagined in the model of the machine."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch as th
from torch.nn import functional as F

from sb3_naf.dynamics.machine import Machine, Worlds
from sb3_naf.dynamics.starts import Starts
from sb3_naf.learning import losses
from sb3_naf.learning.objective import LossTerms, Objective, shrink
from sb3_naf.learning.planning import PlanningSettings
from sb3_naf.learning.progress import Progress
from sb3_naf.learning.units import Affine, Units
from sb3_naf.networks.policies import QPolicy
from sb3_naf.replay.batch import Batch
from sb3_naf.tapes import Tapes

_TINY = 1e-12


class Stage(NamedTuple):
    """The machines that one rehearsal runs in, and the maps from their states and rewards to the networks' units."""

    worlds: Worlds
    to_features: Affine
    to_values: Affine


@dataclass(eq=False)
class Rehearsal(Objective):
    """
    Fits the head to the return of imagined episodes and to its slope in each action, since

        Q(s, a) = V(s) - 1/2 (a - mu)^T P (a - mu)        and so        dQ/da = -P (a - mu).

    As on replayed steps, mu follows the error without the factor P, which vanishes wherever Q is not concave.
    """

    settings: PlanningSettings
    tapes: Tapes = field(default_factory=Tapes)

    def imagine(self, machine: Machine, starts: Starts, units: Units, size: int, hold: float) -> Batch:
        """
        Imagined steps: their features, greedy actions and returns, in place of observations, actions and rewards.

        :param size: The batch size, which is twice the number of episodes
        :param hold: From 1 to 0: how firmly to stay with a log's controller where the machines disagree
        """
        plan, policy = self.settings.planning, units.policy
        # Where the old controller is only copied, its value is still learnt, and draws would only disagree on that.
        only_copies = not starts.is_sure.any()
        n_opinions, n_rows = plan.n_opinions if hold and not only_copies else 1, max(size // (2 * plan.n_worlds), 1)
        shape, horizon = (plan.n_worlds // n_opinions, n_rows), plan.horizon

        def shared(tensor: th.Tensor) -> th.Tensor:
            """The machines that judge one start differ in nothing else."""
            return tensor.repeat(n_opinions, *[1] * (tensor.dim() - 1))

        start = starts.take(shared(starts.choose(shape[0] * n_rows, hold).view(shape)))
        probes = shared(plan.probe_std * th.randn(*shape, start.anchors.shape[2]) * (th.rand(*shape, 1) < 0.5))
        disturbances = shared(th.randn(shape[0], horizon, *start.states.shape[1:])) * machine.noise
        worlds = machine.best(plan.n_worlds) if only_copies else machine.draw(plan.n_worlds)
        run = partial(self._run, machine, units)
        if units.reward_fn is None and not policy.limits:  # both read values in Python
            run = partial(self.tapes, policy, run)
        stage = self.stage(machine, worlds, units)
        # Copies, since a tape's results can be neither edited nor learnt from.
        results = run(stage, start.states, probes, disturbances)
        features, best, actions, returns, slopes, last, alive = map(th.clone, results)
        goes_on = (th.rand_like(last[..., 0]) < alive[:, -1, :, 0]) & start.is_sure
        starts.go_on_from(last[: shape[0]][goes_on[: shape[0]]])
        alive = alive[:, :-1]

        if n_opinions > 1:
            spread = slopes[:, 0].reshape(n_opinions, -1, *slopes.shape[2:]).std(0)
            first = returns[:, 0].reshape(n_opinions, -1, n_rows, 1)
            deviation, mean = th.std_mean(first, 0, correction=0)
            # The gradient of the returns' mean less a multiple of their deviation.
            slopes *= (1 - hold * plan.caution * (first - mean) / (deviation + _TINY)).flatten(0, 1).unsqueeze(1)
            pull = ((start.anchors - best[:, 0]) / plan.hold_rounding).clamp(-1, 1) * start.is_anchored.unsqueeze(2)
            # Only an episode's first step has a logged action, so it pulls for all of them.
            slopes[:, 0] += horizon * hold * plan.caution * shared(spread) * pull
        is_sure = start.is_sure[:, None, :, None]
        copied = th.zeros_like(alive).index_fill_(1, th.tensor([0]), horizon) * (
            ~is_sure & start.is_anchored[:, None, :, None]
        )
        anchors = start.anchors.unsqueeze(1).expand_as(best)
        columns = (
            best,
            returns,
            alive * (is_sure | only_copies),
            alive * is_sure,
            actions - best,
            slopes,
            copied,
            anchors,
        )
        best, returns, alive, *others = (column.flatten(0, 2).to(policy.device) for column in columns)
        extras = dict(zip(("sure", "offsets", "slopes", "copied", "anchors"), others, strict=True))
        extras["firsts"] = th.arange(len(best), device=policy.device).view(-1, horizon, n_rows)[:, 0].flatten()
        return Batch(features, best, returns, features, alive, th.zeros_like(alive), extras=extras)

    def stage(self, machine: Machine, worlds: Worlds, units: Units) -> Stage:
        return Stage(worlds, units.to_features(machine), units.to_values(machine, self.settings.gamma))

    def _run(
        self,
        machine: Machine,
        units: Units,
        stage: Stage,
        states: th.Tensor,
        probes: th.Tensor,
        disturbances: th.Tensor,
    ) -> tuple[th.Tensor, ...]:
        """
        Run the greedy policy, but for the first action's probe. All but the features are (worlds, time, rows, ...).

        :return: Features, greedy actions, actions, lambda-returns, their slopes, the last states, and the chance
            of reaching each state
        """
        plan, gamma, policy = self.settings.planning, self.settings.gamma, units.policy
        network: Any = policy.q_net
        # Zeros, whose gradients are the slopes.
        nudges = [th.zeros_like(probes, requires_grad=True) for _ in range(plan.horizon)]
        path: list[tuple[th.Tensor, ...]] = []
        first = states
        with th.enable_grad():
            for nudge, disturbance in zip(nudges, disturbances.unbind(1), strict=True):
                features = stage.to_features(states.flatten(0, 1))
                best = units.limited(network.best_action_of(features).cpu().view(probes.shape), machine, states)
                # The one place where imagined actions are made.
                actions = (best if path else (best + probes).clamp(-1, 1)) + nudge
                states = stage.worlds.step(states, actions, disturbance)
                path.append((best, actions, states))
            best, actions, states = (th.stack(column, 1) for column in zip(*path, strict=True))
            states = th.cat((first.unsqueeze(1), states), 1)
            features, rewards, ended, values = self.outcomes(policy, stage, states, actions)
            returns = losses.lambda_returns(rewards, gamma * (1 - ended), values, plan.trace)
            slopes = th.stack(th.autograd.grad(returns[:, 0].sum(), nudges), 1)
        alive = F.pad((1 - ended.detach()).cumprod(1), (0, 0, 0, 0, 1, 0), value=1.0)
        # From the slope of the first step's return to that of the step's own.
        reach = alive[:, :-1] * (gamma * plan.trace) ** th.arange(plan.horizon).view(-1, 1, 1)
        results = (
            features[:, :-1].flatten(0, 2),
            best,
            actions,
            returns,
            slopes / reach.clamp(min=1e-3),
        )
        return *(result.detach() for result in (*results, states[:, -1])), alive

    def outcomes(self, policy: QPolicy, stage: Stage, states: th.Tensor, actions: th.Tensor) -> tuple[th.Tensor, ...]:
        """Along paths shaped (worlds, time, rows, ...): the features, the rewards, the chances of ending, and V'."""
        steps = (part.flatten(1, 2) for part in (states[:, :-1], actions, states[:, 1:]))
        rewards, ended = (part.view(*actions.shape[:3], 1) for part in stage.worlds.outcome(*steps))
        features, rewards = stage.to_features(states), stage.to_values(rewards)
        values = policy.q_net_target.value_of(features[:, 1:].flatten(0, 2)).cpu().view(rewards.shape)
        # Where each step pays about the same until an end, V is flat but for its errors. A policy would climb those
        # that lie above all that can be earned, and drop the pole on the way.
        if stage.worlds.ending is not None and self.settings.gamma < 1:
            most, usual = rewards.detach().max(), rewards.detach().median()
            if stage.worlds.prizes is not None:  # most imagined steps may be ends, which pay nothing
                usual = stage.to_values(stage.worlds.prizes.usual.view(1))
            is_capped = (most > 0) & (most < 2 * usual) & (values > most / (1 - self.settings.gamma))
            values = values.where(~is_capped, most / (1 - self.settings.gamma))
        return features, rewards, ended, values

    def before_update(self, policy: QPolicy, progress: Progress, learning_rate: float) -> None:
        decay = learning_rate * self.settings.planning.prior_transitions / progress.most_transitions
        shrink(policy, (policy.q_net.advantage_net, policy.q_net.value_net), decay)

    def __call__(self, batch: Batch, policy: QPolicy) -> LossTerms:
        plan, extras, best = self.settings.planning, batch.extras or {}, batch.actions
        network: Any = policy.q_net
        features: Any = batch.observations
        offsets, slopes, alive = extras["offsets"], extras["slopes"], extras["sure"]
        mean, firsts = network.mean_of(features), extras["firsts"]
        # Only first steps are probed, and with many actions P is most of the work.
        head = network.head_of(features.index_select(0, firsts), with_value=False)
        restoring = offsets.index_copy(0, firsts, head.restoring(offsets.index_select(0, firsts)))
        error = slopes + restoring
        with th.no_grad():
            size = error.square().mean(1, keepdim=True).sqrt_()
            unit = th.maximum((alive * size).sum() / (alive.sum() + _TINY), size / plan.step_limit) + _TINY
            target = best.addcmul(error, plan.step_size / unit).clamp_(-1, 1)
            # The return that the greedy action would have had.
            value = batch.rewards - ((slopes + restoring / 2) * offsets).sum(1, keepdim=True)
        probed = alive * (offsets != 0).any(1, keepdim=True)
        distances = F.huber_loss(mean, extras["anchors"], reduction="none", delta=plan.hold_rounding) / plan.step_size
        # Until a reward has been seen, the slopes are only V's noise, which would drive mu to the bounds.
        rewarded = network.n_calibrations[1] > 0
        return {
            "return_loss": (
                batch.discounts * F.huber_loss(network.value_of(features), value, reduction="none", delta=plan.huber)
            ).mean(),
            "action_loss": rewarded * (alive * (mean - target).square()).sum(1).mean(),
            "precision_loss": rewarded * plan.precision_weight * ((probed * error.square()).mean() + _TINY).log(),
            "hold_loss": (extras["copied"] * distances).sum(1).mean(),
        }
