"""One update: the gradient, its clipping, the optimiser's step and the target's. Plain or compiled."""

from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

import torch as th
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.type_aliases import PyTorchObs
from torch.optim.adam import adam

from sb3_naf.common.policies import QPolicy


class Batch(NamedTuple):
    """
    Sampled transitions. ``discounts`` is 0 where the episode terminated; ``demonstrated`` is 0 for online data.

    Prioritised replay adds importance ``weights`` and the ``rows`` that they came from. ``extras`` are an
    algorithm's own tensors, each with one row per transition.
    """

    observations: PyTorchObs
    actions: th.Tensor
    rewards: th.Tensor
    next_observations: PyTorchObs
    discounts: th.Tensor
    demonstrated: th.Tensor
    weights: th.Tensor | None = None
    rows: th.Tensor | None = None
    extras: dict[str, Any] | None = None


LossTerms = dict[str, th.Tensor]
# The one entry of LossTerms that is not minimised: each row's error, for its priority.
TD_ERRORS = "td_errors"
_ADAM_KEYS = ("betas", "eps", "weight_decay", "amsgrad", "maximize")


def require_compiler() -> None:
    """Fail now, and not at the first update, after steps have been spent."""
    from torch._inductor.cpp_builder import get_cpp_compiler

    try:
        get_cpp_compiler()
    except RuntimeError as error:
        raise ValueError("compile=True needs a C++ compiler. Install one, or pass compile=False.") from error


class Updater:
    """
    Updates a policy's networks in place. It owns no state: that stays in the policy and its optimiser.

    :param policy: The policy
    :param loss: Gives the named terms whose sum is minimised
    :param max_grad_norm: The limit of the gradient's norm, or None
    :param weight_decay: Add this times the parameters to their gradient
    :param compiled: Run the update as one graph from ``torch.compile``
    """

    def __init__(
        self,
        policy: QPolicy,
        loss: Callable[[Batch], LossTerms],
        max_grad_norm: float | None,
        weight_decay: float,
        compiled: bool,
    ):
        self.policy = policy
        self.loss = loss
        self.max_grad_norm = max_grad_norm
        self.weight_decay = weight_decay
        self.compiled = compiled
        self.optimizer = policy.optimizer
        self.parameters: list[th.Tensor] = []
        self._online: list[th.Tensor] = list(policy.q_net.parameters())
        self._target: list[th.Tensor] = list(policy.q_net_target.parameters())
        self._in_advantage = [name.startswith("advantage_net.") for name, _ in policy.q_net.named_parameters()]
        self._extractor = policy.q_net.features_extractor
        self._has_modes = type(self._extractor) is not FlattenExtractor
        self._running_stats = list(self._extractor.buffers())
        self._target_running_stats = list(policy.q_net_target.features_extractor.buffers())
        self._optimizer_state: Any = None
        self._bound_to: Any = None
        self._moments: list[list[th.Tensor]] | None = None
        self._one = th.ones((), device=policy.device)
        self._graphs: dict[Any, Callable[..., Any]] = {}
        self._rate_values = 0.0, 0.0, 0.0
        self._rates = [th.zeros((), device=policy.device) for _ in self._rate_values]

    def __call__(self, batch: Batch, tau: float, advantage_tau: float) -> LossTerms:
        """Make one update, and move the target by ``tau``, but its advantage trunk by ``advantage_tau``."""
        groups = self.optimizer.param_groups
        setup = [p.requires_grad for group in groups for p in group["params"]], [groups[0].get(k) for k in _ADAM_KEYS]
        if self.optimizer.state is not self._optimizer_state or setup != self._bound_to:
            self._bound_to = setup
            self._bind_optimizer()
        # Of all the modules, only the extractor can have dropout or batch norm.
        if self._has_modes:
            self._extractor.train()
        try:
            terms = (self._compiled_update if self.compiled else self._plain_update)(batch, tau, advantage_tau)
        finally:
            if self._has_modes:
                self._extractor.eval()
        if tau and self._running_stats:
            th._foreach_copy_(self._target_running_stats, self._running_stats)
        return terms

    def _gradients(self, batch: Batch) -> tuple[list[th.Tensor], LossTerms]:
        terms = self.loss(batch)
        first, *others = (term for name, term in terms.items() if name != TD_ERRORS)
        grads = list(th.autograd.grad(sum(others, first), self.parameters, materialize_grads=True))
        if self.weight_decay:
            with th.no_grad():
                grads = list(th._foreach_add(grads, self.parameters, alpha=self.weight_decay))
        if self.max_grad_norm is not None:
            norm = th.linalg.vector_norm(th.stack(th._foreach_norm(grads)))
            grads = list(th._foreach_mul(grads, self.max_grad_norm / norm.clamp(min=self.max_grad_norm)))
        return grads, {name: term.detach() for name, term in terms.items()}

    def _plain_update(self, batch: Batch, tau: float, advantage_tau: float) -> LossTerms:
        grads, terms = self._gradients(batch)
        self._step(grads, tau, advantage_tau)
        return terms

    def _step(self, grads: list[th.Tensor], tau: float, advantage_tau: float) -> None:
        # A fused kernel reads memory in order, and a gradient can be laid out otherwise.
        grads = [grad.contiguous() for grad in grads]
        with th.no_grad():
            if self._moments is None:
                for parameter, grad in zip(self.parameters, grads, strict=True):
                    parameter.grad = grad
                self.optimizer.step()
                self.optimizer.zero_grad()
            else:
                # What Adam(fused=True).step() ends in. Its way there takes several times as long as the kernel.
                means, squares, steps = self._moments
                self._step_counts.add_(self._one)
                lr = self.optimizer.param_groups[0]["lr"]
                th._fused_adam_(self.parameters, grads, means, squares, [], steps, lr=lr, **self._adam_settings())
            if tau:
                th._foreach_lerp_(self._target, self._online, self._per_parameter(tau, advantage_tau))

    def _per_parameter(self, tau: Any, advantage_tau: Any) -> list[Any]:
        return [advantage_tau if in_advantage else tau for in_advantage in self._in_advantage]

    def _adam_settings(self) -> dict[str, Any]:
        group = self.optimizer.param_groups[0]
        beta1, beta2 = group["betas"]
        return {
            "beta1": beta1,
            "beta2": beta2,
            "eps": group["eps"],
            "weight_decay": 0.0,
            "amsgrad": False,
            "maximize": False,
        }

    def _bind_optimizer(self) -> None:
        """Find what is trained, and plain Adam's state tensors, which loading a state dict replaces."""
        self._optimizer_state = state = self.optimizer.state
        self._graphs.clear()
        self._moments = None
        self.parameters = [p for group in self.optimizer.param_groups for p in group["params"] if p.requires_grad]
        group, *other_groups = self.optimizer.param_groups
        if (
            type(self.optimizer) is not th.optim.Adam
            or other_groups
            or group["weight_decay"]
            or group["amsgrad"]
            or group["maximize"]
            or self.policy.device.type not in ("cpu", "cuda")
            or not all(parameter.is_contiguous() for parameter in self.parameters)
        ):
            return
        # Views of one tensor, so that one operation counts them all.
        counts = [float(state[parameter].get("step", 0)) for parameter in self.parameters]
        self._step_counts = th.tensor(counts, device=self.policy.device)
        for parameter, count in zip(self.parameters, self._step_counts, strict=True):
            entry = state[parameter]
            entry["step"] = count.clone() if self.compiled else count
            entry.setdefault("exp_avg", th.zeros_like(parameter))
            entry.setdefault("exp_avg_sq", th.zeros_like(parameter))
        self._moments = [[state[p][name] for p in self.parameters] for name in ("exp_avg", "exp_avg_sq", "step")]

    def _compiled_update(self, batch: Batch, tau: float, advantage_tau: float) -> LossTerms:
        fields = {name: field for name, field in zip(batch._fields, batch, strict=True) if field is not None}
        layout = len(batch.rewards), *fields
        if layout not in self._graphs:
            self._graphs[layout] = self._compile(fields)
        # Rates enter as tensors, or every change of a schedule would compile again.
        rates = self.optimizer.param_groups[0]["lr"], tau, advantage_tau
        if rates != self._rate_values:
            self._rate_values = rates
            for tensor, rate in zip(self._rates, rates, strict=True):
                tensor.fill_(rate)
        with th.no_grad():
            grads, terms = self._graphs[layout](*fields.values())
        if self._moments is None:
            self._step(grads, tau, advantage_tau)
        return terms

    def _compile(self, example: dict[str, Any]) -> Callable[..., Any]:
        from torch.fx.experimental.proxy_tensor import make_fx

        # torch.compile cannot see through autograd.grad, so record the plain path's operations first.
        saved_stats = [stat.clone() for stat in self._running_stats]
        trace = make_fx(lambda *fields: self._gradients(Batch(**dict(zip(example, fields, strict=True)))))
        gradients = trace(*example.values())
        for stat, saved in zip(self._running_stats, saved_stats, strict=True):
            stat.copy_(saved)
        parameters, moments, online, target = self.parameters, self._moments, self._online, self._target
        settings = {} if moments is None else self._adam_settings()
        lr, taus = self._rates[0], self._per_parameter(*self._rates[1:])

        def update(*fields: Any) -> tuple[list[th.Tensor], LossTerms]:
            grads, terms = gradients(*fields)
            if moments is None:
                return grads, terms
            means, squares, steps = moments
            adam(parameters, grads, means, squares, [], steps, foreach=False, capturable=True, lr=lr, **settings)
            for old, new, tau in zip(target, online, taus, strict=True):
                old.lerp_(new, tau)
            return [], terms

        # Graphs are cached per code object, eight at most: a search over models would run out.
        own_update = FunctionType(update.__code__.replace(), update.__globals__, closure=update.__closure__)
        # Only the batch can change under the graph; checking the rest took a tenth of each step.
        options: dict[str, Any] = {"guard_filter_fn": lambda guards: ["fields" in guard.name for guard in guards]}
        if self.policy.device.type == "cuda":
            options["triton.cudagraphs"] = True
            for tensor in (
                *self.policy.parameters(),
                *self.policy.buffers(),
                *self._rates,
                *(t for m in moments or [] for t in m),
            ):
                th._dynamo.mark_static_address(tensor)
        else:
            options["cpp_wrapper"] = True
        return th.compile(own_update, fullgraph=True, dynamic=False, options=options)
