"""
Whether newly trained choices may replace the acting ones. A choice's gain can be smaller than V's errors, and a
rehearsal then makes the policy worse. Whole episodes in the model show that, since they need no V.
"""

import torch as th
from torch.nn import functional as F

from sb3_naf.dynamics.machine import Machine
from sb3_naf.dynamics.starts import Starts
from sb3_naf.learning.planning import Choosing
from sb3_naf.learning.units import Units


@th.no_grad()
def hold_audition(machine: Machine, starts: Starts, units: Units, plan: Choosing) -> None:
    """Let both play the same episodes in the likeliest machine. The trained choices take over unless they lose."""
    trained, acting = networks = units.policy.q_net, units.policy.q_net_target
    worlds, to_features = machine.best(2), units.to_features(machine)
    generator = th.Generator().manual_seed(0)
    first = starts.beginnings(plan.audition_starts, plan.beginning_spread, generator)
    states, actions = [first.expand(2, -1, -1)], []
    for disturbance in th.randn(plan.audition_steps, *first.shape, generator=generator) * machine.noise:
        pairs = zip(networks, to_features(states[-1]), strict=True)
        choices = th.cat([network.head_of(features, False).best_action() for network, features in pairs]).cpu()
        actions.append(units.marks(choices).view(2, len(first), -1))
        states.append(worlds.step(states[-1], actions[-1], disturbance))
    steps = (th.cat(column, 1) for column in (states[:-1], actions, states[1:]))
    rewards, ended = (part.view(2, plan.audition_steps, -1) for part in worlds.outcome(*steps))
    alive = F.pad((1 - ended[:, :-1]).cumprod(1), (0, 0, 1, 0), value=1.0)
    # Undiscounted, as a user scores them: a discount would excuse an episode that takes half as long again.
    new, old = (alive * machine.reward.undo(rewards)).sum((1, 2)).tolist()
    if new >= old - plan.audition_slack * abs(old):
        acting.advantage_net.load_state_dict(trained.advantage_net.state_dict())
