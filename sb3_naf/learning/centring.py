"""
Taking a large offset off the rewards of a task that never terminates. It moves every value by one amount and no
action, but the networks would spend their precision on it. Where episodes terminate, it decides what ending is worth.
"""

import torch as th

from sb3_naf.networks.policies import QPolicy
from sb3_naf.replay.batch import Batch
from sb3_naf.replay.sampler import Replay


class Centring:
    """Keeps the networks' ``value_offset``, and takes it out of batches."""

    def __init__(self, policy: QPolicy, replay: Replay):
        self.policy, self.replay = policy, replay
        self._episodes_checked = -1

    @property
    def offset(self) -> float:
        """That of the values."""
        return float(self.policy.q_net.value_offset)

    def _set(self, offset: float, rescale: bool) -> None:
        for network in (self.policy.q_net, self.policy.q_net_target):
            network.value_offset.fill_(offset)
            if rescale:
                network.n_calibrations[1] = 0  # so that the rewards' scale is measured anew

    def ends_now(self, n_episodes: int) -> bool:
        """Drop the offset if an episode has terminated, and say whether there was one to drop."""
        is_new, self._episodes_checked = n_episodes != self._episodes_checked, n_episodes
        if ends := is_new and bool(self.offset) and self.replay.has_termination:
            self._set(0.0, rescale=True)
        return ends

    def calibrate(self, rewards: th.Tensor) -> None:
        """Move the offset towards that of a sample, so that its best rewards become about 0, as costs are."""
        settings = self.replay.settings
        tail = settings.centring_tail
        low, high = rewards.quantile(rewards.new_tensor([tail, 1 - tail])).tolist()
        width = high - low or float(rewards.max() - rewards.min())
        # Rewards that may come within their range of 0 are left as they are. A few show little of that range.
        unseen = settings.centring_rows / (self.replay.n_online + len(self.replay.demonstrations or ()))
        # Once they have been centred, it takes more to stop: each switch makes V start again.
        is_far = width > 0 and max(low, -high) > width * (1 if self.offset else 2 * (1 + unseen))
        if not (is_far or self.offset) or settings.gamma == 1 or self.replay.has_termination:
            return
        horizon = 1 / (1 - settings.gamma)
        offset, wanted = self.offset, is_far * (high + width * min(unseen, 1) / 2) * horizon
        if not (offset and is_far):
            self._set(wanted, rescale=True)
        else:
            self._set(offset + (wanted - offset) * settings.centring_rate, rescale=False)

    def __call__(self, batch: Batch) -> Batch:
        if not (offset := self.offset):
            return batch
        extras = batch.extras
        if extras is not None and "rewards" in extras:
            extras = extras | {"rewards": extras["rewards"] - offset * (1 - extras["discounts"])}
        return batch._replace(rewards=batch.rewards - offset * (1 - batch.discounts), extras=extras)
