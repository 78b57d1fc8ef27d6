"""A reward with one peak or one ridge, which is the shape of most costs of control."""

import torch as th
from torch import nn

from sb3_naf.dynamics import evidence
from sb3_naf.dynamics.settings import Modelling


class Peak(nn.Module):
    """
    r = -w ((1 + q)^p - 1) / p + c [1, ended, a, a^2], where q = |(s' - centre) A|^2 and A is triangular.

    p = 1 is a quadratic cost, 1/2 a distance, and a negative p a bell. A fit of this shape finds the top from its
    flanks, where waves alone would flatten out. Its posterior is Laplace's.
    """

    pairs: th.Tensor
    members: th.Tensor
    mean: th.Tensor
    root: th.Tensor

    def __init__(self, n_states: int, n_actions: int, settings: Modelling):
        super().__init__()
        self.n_states, self.settings = n_states, settings
        pairs = th.triu_indices(n_states, n_states, 1)[:, : None if n_states <= settings.most_paired else 0]
        self.register_buffer("pairs", th.cat((th.arange(n_states).expand(2, -1), pairs), 1), persistent=False)
        # A, the centre, log w, p - 1/2, the first two of c, and the rest.
        self.sizes = [n_states + pairs.shape[1], n_states, 1, 1, 2, 2 * n_actions]
        # The evidence chooses a variance for A's diagonal, one for its pairs and one for the actions' terms.
        groups = [1] * n_states + [2] * pairs.shape[1] + [0] * (n_states + 4) + [3] * (2 * n_actions)
        self.register_buffer("members", nn.functional.one_hot(th.tensor(groups))[:, 1:].double(), persistent=False)
        self.register_buffer("mean", th.zeros(len(groups), dtype=th.float64))
        self.register_buffer("root", th.zeros(len(groups), len(groups)))

    def bonus(self, parameters: th.Tensor) -> th.Tensor:
        """What the end of an episode adds."""
        return parameters.split(self.sizes)[4][1]

    def forward(
        self, parameters: th.Tensor, actions: th.Tensor, next_states: th.Tensor, ended: th.Tensor
    ) -> tuple[th.Tensor, th.Tensor]:
        """The rewards, and their slopes in the parameters. Those and ``ended`` have a last axis of 1."""
        entries, centre, log_weight, power, *linear = parameters.split(self.sizes)
        rows, columns = self.pairs
        matrix = entries.new_zeros(self.n_states, self.n_states).index_put_((rows, columns), entries)
        power, weight = (power + 0.5).where((power + 0.5).abs() > 1e-3, 1e-3), -log_weight.exp()
        offset = next_states - centre
        turned = offset @ matrix
        log = turned.square().sum(-1, keepdim=True).log1p()
        grown = (power * log).exp()
        fall, pull = weight * (grown - 1) / power, turned * (2 * weight * ((power - 1) * log).exp())
        terms = th.cat((th.ones_like(ended), ended, actions, actions.square()), -1)
        by_entry = offset.index_select(-1, rows) * pull.index_select(-1, columns)
        slopes = by_entry, -pull @ matrix.T, fall, (weight * grown * log - fall) / power, terms
        return fall + terms @ th.cat(linear)[:, None], th.cat(slopes, -1)

    def fit(self, inputs: tuple[th.Tensor, th.Tensor, th.Tensor], rewards: th.Tensor, follows: th.Tensor) -> th.Tensor:
        """Fit by Levenberg and Marquardt's method, and return the errors. ``inputs`` are those of ``forward``."""
        settings, (parameters, fixed) = self.settings, self._start(*inputs[1:], rewards)
        variances, noise, damping = fixed.new_tensor([1, 0.1, 0.1]), fixed.new_tensor([0.1]), 0.1
        weights, least = th.ones_like(rewards), fixed.new_tensor([10 * settings.least_noise])
        predicted, slopes = self.forward(parameters, *inputs)
        errors = rewards - predicted
        for n_done in range(settings.peak_rounds):
            prior, weighted = fixed + self.members @ variances, slopes * (weights / noise)
            gram, pull = weighted.T @ slopes, (weighted.T @ errors)[:, 0] - parameters / prior
            precision = gram + (1 / prior).diag()
            cost = (weights * errors.square() / noise).sum() + (parameters.square() / prior).sum()
            # An even damping, since the first steps must stay short in the directions that the data leaves open.
            ridge = precision.diagonal().mean() * th.eye(len(prior))
            for _ in range(6):
                tried = parameters + th.linalg.solve(precision + damping * ridge, pull)
                predicted, new_slopes = self.forward(tried, *inputs)
                if (weights * (rewards - predicted).square() / noise).sum() + (tried.square() / prior).sum() < cost:
                    parameters, slopes, errors, damping = tried, new_slopes, rewards - predicted, damping / 5
                    break
                damping = min(5 * damping, 1e3)
            determined = (1 - th.linalg.inv(precision).diagonal() / prior).clamp(min=0)
            freedom = (len(rewards) - determined.sum()).clamp(min=0)
            noise = (((weights * errors.square()).sum() + noise) / (freedom + 1)).maximum(least)
            # The first rounds' errors are the start's fault, and not the rows' or the priors'.
            if n_done >= 3:
                variances = (parameters.square() @ self.members + 1e-6) / (determined @ self.members + 0.01)
                variances = variances.clamp(max=settings.most_variance)
                weights = evidence.row_weights(errors, noise, freedom, least, settings)
        redundancy = evidence.redundancy(weights * errors, follows, settings)
        self.mean, self.root = parameters, evidence.covariance_root(gram / redundancy + (1 / prior).diag())
        return errors

    def _start(self, next_states: th.Tensor, ended: th.Tensor, rewards: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """A round cone over the best steps, and the prior variances that the evidence does not choose."""
        parameters, fixed = th.zeros_like(self.mean), (1 - self.members.sum(1)) * self.settings.broad_prior
        entries, centre, _, _, linear, _ = parameters.split(self.sizes)
        best = rewards[:, 0] >= rewards.quantile(0.9)
        entries[: self.n_states], centre[:], linear[0] = 2 / self.n_states**0.5, next_states[best].mean(0), 1.0
        if ended.any():
            # Or a goal's rare reward would be taken for an outlier before the fit had got to it.
            beyond = rewards[ended > 0].mean() - rewards.median()
            linear[1] = beyond * (beyond.abs() > self.settings.outlier)
        _, _, _, power, linear, _ = fixed.split(self.sizes)
        # A goal that was reached once lies many deviations out.
        power[0], linear[1] = 0.25, len(rewards)
        return parameters, fixed
