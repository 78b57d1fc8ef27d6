"""Rehearsals for discrete actions, where every choice can be tried from each start."""

from typing import Any

import torch as th
from torch.nn import functional as F

from sb3_naf.dynamics.machine import Machine
from sb3_naf.dynamics.starts import Starts
from sb3_naf.learning import losses
from sb3_naf.learning.objective import LossTerms
from sb3_naf.learning.rehearsal import Rehearsal, Stage
from sb3_naf.learning.units import Units
from sb3_naf.networks.policies import QPolicy
from sb3_naf.replay.batch import Batch


class ChoiceRehearsal(Rehearsal):
    """Tries each choice of each factor, and then runs the greedy policy. V fits the returns, and pi ranks them."""

    @th.no_grad()
    def imagine(self, machine: Machine, starts: Starts, units: Units, size: int, hold: float) -> Batch:
        """The starts' features and their choices' gains, with the steps on the way in ``extras``."""
        plan, gamma, network = self.settings.choosing, self.settings.gamma, units.policy.q_net
        n_choices = sum(units.sizes)
        first = starts.states[starts.choose(max(int(size * min(plan.starts, plan.paths / n_choices)), 1), hold)]
        n_beginnings = int(plan.beginnings * len(first))
        first[:n_beginnings] = starts.beginnings(n_beginnings, plan.beginning_spread)
        stage = self.stage(machine, machine.draw(plan.n_worlds), units)
        head: Any = network.head_of(stage.to_features(first))
        greedy = head.best_action().cpu()
        is_greedy = units.marks(greedy) > 0
        states, actions = self._paths(machine, units, stage, first, greedy)
        features, rewards, ended, values = self.outcomes(units.policy, stage, states, actions)

        # A log cannot say what lies beyond its states, such as the end of a cart's track. Going there ends an episode
        # with no more than the log's usual return, and no less than its usual cost for ever.
        astray = starts.support.is_outside(states[:, 1:])
        if hold:
            astray |= starts.support.is_new(states[0, 1:].flatten(0, 1)).view(astray.shape[1:])
        astray, reward = hold * astray.unsqueeze(3), float(stage.to_values.offset)
        usual = reward / max(1 - gamma * (1 - float(machine.end_rate)), plan.least_rate)
        least = min(reward, 0) / max(1 - gamma, plan.least_rate)
        rewards = rewards + gamma * (1 - ended) * astray * values.clamp(least, min(usual, 0))
        goes_on = (1 - ended) * (1 - astray)
        returns = losses.lambda_returns(rewards, gamma * goes_on, values, 1.0)

        gains = returns[:, 0].view(plan.n_worlds, -1, n_choices).split(units.sizes, 2)
        is_tried = (machine.action.mean > -1).split(units.sizes)
        factors = zip(gains, is_greedy.split(units.sizes, 1), is_tried, strict=True)
        sure_gains = th.cat([self._agreed(*factor, hold) for factor in factors], 1).to(units.policy.device)
        if head.behaviour is not None:
            # What it costs to take an action that the demonstrator seldom did, as in NAC's own objective.
            rarity = [(log_b - log_b.amax(1, keepdim=True) + 1).clamp(max=0) for log_b in head.behaviour.log_probs()]
            sure_gains += hold * self.settings.kl_coef * (usual - least) * th.cat(rarity, 1)  # type: ignore[attr-defined]

        # One machine's steps are enough for V. A first step counts if it was the greedy one.
        alive = F.pad(goes_on[0].cumprod(0), (0, 0, 0, 0, 1, 0), value=1.0)
        alive[0] = is_greedy.view(-1, 1)
        starts.go_on_from(states[0, -1][(th.rand_like(alive[0]) < alive[0] * alive[-1])[:, 0]])
        steps = {"features": features[0, :-1], "returns": returns[0], "alive": alive[:-1]}
        extras = {name: tensor.flatten(0, 1).to(units.policy.device) for name, tensor in steps.items()}
        seen, zeros = features[0, 0, ::n_choices], th.zeros_like(head.value)
        return Batch(seen, sure_gains, zeros, seen, zeros, zeros, extras=extras)

    def _paths(
        self, machine: Machine, units: Units, stage: Stage, first: th.Tensor, greedy: th.Tensor
    ) -> tuple[th.Tensor, th.Tensor]:
        """States and actions as (worlds, time, starts x choices, ...). A start's paths share their disturbances."""
        plan, (worlds, to_features, _) = self.settings.choosing, stage
        factors = th.repeat_interleave(th.tensor(units.sizes))
        choices = greedy.unsqueeze(1).repeat(plan.n_worlds, len(factors), 1)
        choices[:, th.arange(len(factors)), factors] = th.cat([th.arange(size) for size in units.sizes])
        states, actions = [first.repeat_interleave(len(factors), 0).expand(plan.n_worlds, -1, -1)], list[th.Tensor]()
        for disturbance in th.randn(plan.horizon, *first.shape).repeat_interleave(len(factors), 1) * machine.noise:
            if actions:
                choices = units.policy.q_net.head_of(to_features(states[-1].flatten(0, 1)), False).best_action().cpu()
            actions.append(units.marks(choices.flatten(0, -2)).view(*states[0].shape[:2], -1))
            states.append(worlds.step(states[-1], actions[-1], disturbance))
        return th.stack(states, 1), th.stack(actions, 1)

    def _agreed(self, returns: th.Tensor, is_greedy: th.Tensor, is_tried: th.Tensor, hold: float) -> th.Tensor:
        """Each choice's gain over the greedy one. With a log, it counts only as far as the machines agree on it."""
        deviation, mean = th.std_mean(returns - (returns * is_greedy).sum(2, keepdim=True), 0)
        gains = mean - hold * self.settings.planning.caution * deviation
        # The machines guess wildly at a choice that was never made. Where any jolt would help, they still agree.
        return gains.lerp(gains.amin(1, keepdim=True), hold * (~is_tried).float())

    def __call__(self, batch: Batch, policy: QPolicy) -> LossTerms:
        plan, extras = self.settings.choosing, batch.extras or {}
        network: Any = policy.q_net
        logits, gains = network.head_of(batch.observations, False).logits, batch.actions.split(network.sizes, 1)
        ranking = sum(losses.ranking_loss(*pair, plan.tie, plan.lead_limit) for pair in zip(logits, gains, strict=True))
        values, delta = network.value_of(extras["features"]), self.settings.planning.huber
        errors = F.huber_loss(values, extras["returns"], reduction="none", delta=delta)
        # Until a reward has been seen, the gains are only V's noise.
        return {
            "return_loss": (extras["alive"] * errors).mean(),
            "action_loss": (network.n_calibrations[1] > 0) * ranking,
        }
