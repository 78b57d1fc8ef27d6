"""What another action would have done in a replayed transition."""

from typing import NamedTuple

import torch as th
from torch import nn
from torch.nn import functional as F

from sb3_naf.networks.trunk import Trunk
from sb3_naf.settings import NETWORKS


class Steps(NamedTuple):
    """Transitions in the network's units: standardised observations, actions in [-1, 1] and scaled rewards."""

    states: th.Tensor
    actions: th.Tensor
    rewards: th.Tensor
    next_states: th.Tensor


class LocalModel(nn.Module):
    """
    Dynamics s' = s + f(s) + B(s) a + g(s, a), and a reward r(s, a, s'). B is learnt from few steps, and the bend g adds
    what contacts and joint limits do.

    Only differences are taken from it: an imagined step is a real one, moved by what the change of action explains.
    So errors in f, and whatever else the model cannot predict, cancel.
    """

    change_scale: th.Tensor

    def __init__(self, n_states: int, n_actions: int):
        super().__init__()
        widths = list(NETWORKS.widths)
        self.dynamics = Trunk(n_states, widths, (1 + n_actions) * n_states, nn.ReLU, layer_norm=True)
        self.reward = Trunk(2 * n_states + n_actions, widths, 1, nn.ReLU, layer_norm=True)
        # It comes last in the optimiser, where earlier formats lack it.
        self.bend = Trunk(n_states + n_actions, list(NETWORKS.bend_widths), n_states, nn.SiLU, layer_norm=True)
        self.dynamics.norm_floor = self.reward.norm_floor = self.bend.norm_floor = NETWORKS.imagining_norm_floor
        self.register_buffer("change_scale", th.zeros(n_states))

    @th.no_grad()
    def calibrate(self, changes: th.Tensor, weight: float) -> None:
        """Move the unit of s' - s by ``weight`` towards a sample's root mean square."""
        self.change_scale.square_().lerp_(changes.square().mean(0), weight).sqrt_()

    def forward(self, real: Steps, actions: th.Tensor) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        """
        The model's loss on the real steps, and the rewards and next states that other actions would have led to.

        :param actions: (alternatives, batch, d). The results have the same first two axes, and no gradient.
        """
        outputs = self.dynamics.forward(real.states).unflatten(1, (-1, len(self.change_scale)))
        causes = th.cat((real.states, real.actions), 1)
        bend = self.bend.forward(causes)
        change = (F.pad(real.actions, (1, 0), value=1.0).unsqueeze(2) * outputs).sum(1) + bend
        reward = self.reward.forward(th.cat((causes, real.next_states), 1))
        real_change = (real.next_states - real.states) / self.change_scale.where(self.change_scale > 0, 1.0)
        loss = F.huber_loss(change, real_change) + F.huber_loss(reward, real.rewards)
        with th.no_grad():
            shift = ((actions - real.actions).unsqueeze(3) * outputs[:, 1:]).sum(2)
            causes = th.cat((real.states.expand_as(shift), actions), 2).flatten(0, 1)
            shift += self.bend.forward(causes).view_as(shift) - bend
            next_states = real.next_states.addcmul(shift, self.change_scale)
            rewards = self.reward.forward(th.cat((causes, next_states.flatten(0, 1)), 1))
            rewards = rewards.view(len(actions), -1, 1) + (real.rewards - reward)
        return loss, rewards, next_states
