"""Q-functions of a batch of states whose value, best action and distribution have closed forms.

Values are in the network's unit (``QNetwork.reward_scale``). Continuous actions lie in [-1, 1], and discrete
ones count from 0. Every per-state result has the shape (batch, 1), like the rewards of an SB3 batch.
"""

import math
from typing import Any

import torch as th
from torch.nn import functional as F

from sb3_naf.settings import NETWORKS


class QuadraticHead:
    """
    Q(s, a) = V(s) - 1/2 |L(s)^T (a - mu(s))|^2, with L lower triangular and its diagonal exponentiated.

    :param value: V, or None where only actions are needed
    :param mean: mu, (batch, d)
    :param log_diagonal: The logarithm of L's diagonal, (batch, d)
    :param lower: L below its diagonal, (batch, d (d - 1) / 2)
    :param lower_index: The rows and the columns of those entries
    """

    def __init__(
        self,
        value: th.Tensor | None,
        mean: th.Tensor,
        log_diagonal: th.Tensor,
        lower: th.Tensor,
        lower_index: th.Tensor,
    ):
        self.value: th.Tensor = value  # type: ignore[assignment]
        self.mean = mean
        self.log_diagonal = log_diagonal
        self.lower = lower
        self.lower_index = lower_index

    def _diagonal(self) -> th.Tensor:
        return F.hardtanh(self.log_diagonal, -NETWORKS.log_diagonal_limit, NETWORKS.log_diagonal_limit).exp()

    def cholesky(self) -> th.Tensor:
        factor = th.diag_embed(self._diagonal())
        factor[:, self.lower_index[0], self.lower_index[1]] = self.lower
        return factor

    def precision(self) -> th.Tensor:
        factor = self.cholesky()
        return factor @ factor.mT

    def _whiten(self, offset: th.Tensor) -> th.Tensor:
        """L^T offset, without building L."""
        whitened = self._diagonal() * offset
        if offset.shape[1] == 1:
            return whitened
        rows, columns = self.lower_index
        return whitened.index_add(1, columns, self.lower * offset.index_select(1, rows))

    def q_value(self, actions: th.Tensor) -> th.Tensor:
        whitened = self._whiten(actions - self.mean)
        if whitened.shape[1] > 1:
            return self.value.add((whitened * whitened).sum(1, keepdim=True), alpha=-0.5)
        return self.value.addcmul(whitened, whitened, value=-0.5)

    def advantage_around(self, peak: th.Tensor, actions: th.Tensor) -> th.Tensor:
        """A(s, a) with mu at ``peak``."""
        return self._whiten(actions - peak).square().sum(1, keepdim=True).mul(-0.5)

    def restoring(self, offset: th.Tensor) -> th.Tensor:
        """P offset, which is minus the slope of Q at mu + offset."""
        whitened, (rows, columns) = self._whiten(offset), self.lower_index
        return (self._diagonal() * whitened).index_add(1, rows, self.lower * whitened.index_select(1, columns))

    def with_fixed_peak(self) -> "QuadraticHead":
        """The same Q, whose gradient reaches L alone."""
        return QuadraticHead(self.value.detach(), self.mean.detach(), self.log_diagonal, self.lower, self.lower_index)

    def best_action(self) -> th.Tensor:
        return self.mean.clamp(-1, 1)

    def sample(self, std: th.Tensor | float, noise: th.Tensor | None = None) -> th.Tensor:
        """
        The best action plus Gaussian noise shaped like P^-1, whose variance averages ``std ** 2`` per axis.

        :param noise: Standard normal numbers to shape, in place of fresh ones
        """
        noise = th.randn_like(self.mean) if noise is None else noise
        dim = noise.shape[1]
        if dim > 1:
            precision = self.precision()
            identity = th.eye(dim, device=noise.device)
            precision = precision / precision.diagonal(dim1=1, dim2=2).mean(1).view(-1, 1, 1)
            factor, _ = th.linalg.cholesky_ex(precision + NETWORKS.exploration_damping * identity)
            shape = th.linalg.solve_triangular(factor.mT, identity, upper=True)
            noise = (shape @ noise.unsqueeze(2)).squeeze(2) * (dim**0.5 / th.linalg.matrix_norm(shape)).unsqueeze(1)
        return self.best_action().add_(noise * std).clamp_(-1, 1)


class GaussianHead(QuadraticHead):
    """
    The quadratic Q as NAC reads it: Q(s, a) = V(s) + alpha log pi(a|s), with pi = N(mu, (L L^T)^-1).

    So NAF's P is alpha L L^T, and V is the soft value alpha log integral exp(Q / alpha), over all of R^d.

    :param temperature: alpha
    :param behaviour: The policy that produced the data, where the network estimates it
    """

    def __init__(self, *quadratic: Any, temperature: th.Tensor, behaviour: "GaussianHead | None" = None):
        super().__init__(*quadratic)
        self.temperature = temperature
        self.behaviour = behaviour

    def _log_density(self, offset: th.Tensor) -> th.Tensor:
        whitened = self._whiten(offset)
        per_axis = self.log_diagonal.addcmul(whitened, whitened, value=-0.5)
        return per_axis.sum(1, keepdim=True) - 0.5 * math.log(2 * math.pi) * offset.shape[1]

    def log_prob(self, actions: th.Tensor) -> th.Tensor:
        return self._log_density(actions - self.mean)

    def score(self, actions: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """
        What to raise in place of log pi(a|s), and that itself without a gradient. In mu, the score's gradient is the
        natural one, a - mu: the plain one is weighted by the precision, and so gives up on states that are hard to fit.
        """
        offset = actions - self.mean
        log_prob = self._log_density(offset.detach())
        natural = (offset * offset).sum(1, keepdim=True).mul(-0.5)
        return natural.add(log_prob, alpha=NETWORKS.covariance_weight), log_prob.detach()

    def restoring(self, offset: th.Tensor) -> th.Tensor:
        return self.temperature * super().restoring(offset)

    def entropy(self) -> th.Tensor:
        return 0.5 * math.log(2 * math.pi * math.e) * self.mean.shape[1] - self.log_diagonal.sum(1, keepdim=True)

    def q_value(self, actions: th.Tensor) -> th.Tensor:
        return self.value.addcmul(self.temperature, self.log_prob(actions))

    def sample(self, std: th.Tensor | float, noise: th.Tensor | None = None) -> th.Tensor:
        """A sample of pi, moved with mu into the box and then clipped. ``std`` scales its deviation."""
        noise = th.randn_like(self.mean) if noise is None else noise
        noise = th.linalg.solve_triangular(self.cholesky().mT, noise.unsqueeze(2), upper=True).squeeze(2)
        return self.best_action().add_(noise * std).clamp_(-1, 1)


class SoftmaxHead:
    """
    Q(s, a) = V(s) + alpha log pi(a|s), so that V = alpha log sum exp(Q / alpha) and pi = exp((Q - V) / alpha).

    Any Q can be written so. With several factors, pi is their product and Q adds over them.

    :param value: V, or None where only actions are needed
    :param logits: The factors' logits side by side, (batch, sum of sizes)
    :param sizes: The number of choices of each factor
    :param temperature: alpha
    :param behaviour: The policy that produced the data, where the network estimates it
    """

    def __init__(
        self,
        value: th.Tensor | None,
        logits: th.Tensor,
        sizes: list[int],
        temperature: th.Tensor,
        behaviour: "SoftmaxHead | None" = None,
    ):
        self.value: th.Tensor = value  # type: ignore[assignment]
        self.logits = [logits] if len(sizes) == 1 else list(logits.split(sizes, dim=1))
        self.temperature = temperature
        self.behaviour = behaviour
        self._log_probs: list[th.Tensor] = []

    def log_probs(self) -> list[th.Tensor]:
        if not self._log_probs:
            self._log_probs = [logits.log_softmax(1) for logits in self.logits]
        return self._log_probs

    def log_prob(self, actions: th.Tensor) -> th.Tensor:
        if len(self.logits) == 1:
            return self.log_probs()[0].gather(1, actions)
        chosen = [factor.gather(1, actions[:, i : i + 1]) for i, factor in enumerate(self.log_probs())]
        return _side_by_side(chosen).sum(1, keepdim=True)

    def score(self, actions: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """What to raise to make the actions likelier, and log pi(a|s) without a gradient."""
        log_prob = self.log_prob(actions)
        return log_prob, log_prob.detach()

    def mean_log_prob(self) -> th.Tensor:
        """The mean of log pi(a|s) over all actions."""
        return _side_by_side([factor.mean(1, keepdim=True) for factor in self.log_probs()]).sum(1, keepdim=True)

    def entropy(self) -> th.Tensor:
        log_probs = _side_by_side(self.log_probs())
        return (log_probs.exp() * log_probs).sum(1, keepdim=True).neg_()

    def q_value(self, actions: th.Tensor) -> th.Tensor:
        return self.value.addcmul(self.temperature, self.log_prob(actions))

    def best_action(self) -> th.Tensor:
        return _side_by_side([logits.argmax(1, keepdim=True) for logits in self.logits])

    def sample(self) -> th.Tensor:
        # Gumbel-max, which is quicker than th.multinomial on one row.
        races = [logits - th.empty_like(logits).exponential_().log_() for logits in self.logits]
        return _side_by_side([race.argmax(1, keepdim=True) for race in races])


def _side_by_side(columns: list[th.Tensor]) -> th.Tensor:
    return columns[0] if len(columns) == 1 else th.cat(columns, dim=1)
