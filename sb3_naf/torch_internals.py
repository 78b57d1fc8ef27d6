"""
All that leans on torch's private parts, for speed alone. Each piece stands behind a plain path, which takes over if
torch drops it; ``tests/test_torch_internals.py`` then fails and says which.
"""

import threading
import warnings
from collections.abc import Callable, Iterable
from operator import attrgetter
from types import FunctionType
from typing import Any, NamedTuple, TypeVar

import torch as th
from torch import nn
from torch.optim.adam import adam

M = TypeVar("M", bound=type[nn.Module])
# Tracing patches nn.Module and the warnings for a while, and two threads would undo that in the wrong order.
_TRACING = threading.RLock()


def plain_for_each(name: str) -> Callable[..., Any]:
    """Calls a method of each of some tensors. An argument that is a list has an entry for each."""

    def call(tensors: list[th.Tensor], *args: Any, **kwargs: Any) -> list[th.Tensor]:
        columns = [arg if isinstance(arg, list) else [arg] * len(tensors) for arg in args]
        return [getattr(tensor, name)(*own, **kwargs) for tensor, *own in zip(tensors, *columns, strict=True)]

    return call


add_each, mul_each, mul_each_, lerp_each_, copy_each_, norm_each = (
    getattr(th, f"_foreach_{name}", plain_for_each(name)) for name in ("add", "mul", "mul_", "lerp_", "copy_", "norm")
)


def plain_layers_of(trunk: Any) -> tuple[Iterable[Any], ...]:
    return trunk.weights, trunk.biases, trunk.activations


def _layers_of(trunk: Any) -> tuple[Iterable[Any], ...]:
    # The containers' own iterators would take longer than the arithmetic.
    modules = trunk._modules
    weights, biases, activations = modules["weights"], modules["biases"], modules["activations"]
    return weights._parameters.values(), biases._parameters.values(), activations._modules.values()


_has_tables = {"_modules", "_parameters", "_buffers"} <= vars(nn.ParameterList()).keys()
layers_of = _layers_of if _has_tables else plain_layers_of
children_of: Callable[[Any], Iterable[Any]] = (lambda module: module._modules.values()) if _has_tables else iter


class _Member:
    """Finds a buffer or a submodule. Where it cannot, Python goes on to the module's own ``__getattr__``."""

    def __init__(self, table: str, name: str):
        self.table, self.name = table, name

    def __get__(self, module: nn.Module | None, owner: type) -> Any:
        try:
            return module.__dict__[self.table][self.name]
        except KeyError:
            raise AttributeError(self.name) from None


def quick_members(buffers: str = "", modules: str = "") -> Callable[[M], M]:
    """Decorates a module's class. Torch's own way to those members takes as long as a small layer's arithmetic."""

    def decorate(kind: M) -> M:
        for table, names in (("_buffers", buffers), ("_modules", modules)):
            for name in names.split():
                setattr(kind, name, _Member(table, name))
        return kind

    return decorate


class FusedAdam:
    """
    What ``Adam(fused=True).step()`` ends in. Its way there takes several times as long as the kernel.

    :param optimizer: One that ``fits``. It keeps the state, and loading a state dict into it ends this object's use.
    :param parameters: Those that are trained
    :param compiled: Whether the step is to be part of a graph
    """

    def __init__(self, optimizer: th.optim.Optimizer, parameters: list[th.Tensor], compiled: bool):
        state, (group,) = optimizer.state, optimizer.param_groups
        self.parameters = parameters
        # Views of one tensor, so that one operation counts them all.
        self._counts = th.tensor([float(state[p].get("step", 0)) for p in parameters], device=parameters[0].device)
        self._one = th.ones((), device=self._counts.device)
        for parameter, count in zip(parameters, self._counts, strict=True):
            entry = state[parameter]
            entry["step"] = count.clone() if compiled else count
            entry.setdefault("exp_avg", th.zeros_like(parameter))
            entry.setdefault("exp_avg_sq", th.zeros_like(parameter))
        self.state = [[state[p][name] for p in parameters] for name in ("exp_avg", "exp_avg_sq", "step")]
        beta1, beta2 = group["betas"]
        self._settings: dict[str, Any] = {"beta1": beta1, "beta2": beta2, "eps": group["eps"], "weight_decay": 0.0}
        self._settings.update(amsgrad=False, maximize=False)

    @staticmethod
    def fits(optimizer: th.optim.Optimizer, parameters: list[th.Tensor]) -> bool:
        group, *other_groups = optimizer.param_groups
        return (
            hasattr(th, "_fused_adam_")
            and type(optimizer) is th.optim.Adam
            and not (other_groups or group["weight_decay"] or group["amsgrad"] or group["maximize"])
            and all(p.is_contiguous() and p.device.type in ("cpu", "cuda") for p in parameters)
        )

    def step(self, grads: list[th.Tensor], lr: float) -> None:
        means, squares, steps = self.state
        self._counts.add_(self._one)
        # The kernel reads memory in order, and a gradient can be laid out otherwise.
        grads = [grad.contiguous() for grad in grads]
        th._fused_adam_(self.parameters, grads, means, squares, [], steps, lr=lr, **self._settings)

    def step_in_graph(self, grads: list[th.Tensor], lr: th.Tensor) -> None:
        means, squares, steps = self.state
        # This form divides by the rate, so a schedule's last 0 would give NaN where there has been no gradient.
        lr = lr.clamp(min=1e-20)
        adam(self.parameters, grads, means, squares, [], steps, foreach=False, capturable=True, lr=lr, **self._settings)


def require_compiler() -> None:
    """Fail now, and not at the first update, after steps have been spent."""
    from torch._inductor.cpp_builder import get_cpp_compiler

    try:
        get_cpp_compiler()
    except RuntimeError as error:
        raise ValueError("compile=True needs a C++ compiler. Install one, or pass compile=False.") from error


def trace(function: Callable[..., Any], *example: Any) -> Any:
    """``torch.compile`` cannot see through ``autograd.grad``, so this records a function's operations first."""
    from torch.fx.experimental.proxy_tensor import make_fx

    with _TRACING:
        return make_fx(function)(*example)


def tables_of(module: nn.Module) -> list[dict[str, Any]]:
    return [vars(module)[name] for name in ("_modules", "_parameters", "_buffers")]


def hook_check(modules: Iterable[nn.Module]) -> Callable[[], bool]:
    """A quick test of whether any of them, or of their own parameters, has a hook."""
    names = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
    tables, weights = [], []
    for module in modules:
        tables += [vars(module).get(name) for name in names]
        weights += [weight for weight in module.parameters(recurse=False) if weight.requires_grad]
    return lambda: any(tables) or any(map(attrgetter("_backward_hooks"), weights))


class Recording(NamedTuple):
    """``play`` does what a function did, without gradients. It reads ``tensors`` as they then are."""

    play: Callable[..., Any]
    tensors: list[th.Tensor]


def _simplify(traced: Any) -> None:
    """Work out now what no input or weight can change, and make numbers the tensors that each call would."""
    aten, graph, known = th.ops.aten, traced.graph, dict[Any, Any]()

    def constant(value: th.Tensor, before: Any) -> Any:
        traced.register_buffer(name := f"known_{len(known)}", value)
        with graph.inserting_before(before):
            known[node := graph.get_attr(name)] = value
        return node

    for node in list(graph.nodes):
        if node.target is aten.detach.default:
            node.replace_all_uses_with(node.args[0])
        elif node.target is aten.ones_like.default and not node.meta["val"].dim():  # where a gradient starts
            node.replace_all_uses_with(constant(th.ones((), dtype=node.meta["val"].dtype), node))
        elif node.target in (aten.expand.default, aten.neg.default, aten.div.Scalar) and node.args[0] in known:
            node.replace_all_uses_with(constant(node.target(known[node.args[0]], *node.args[1:]), node))
        elif getattr(node.target, "overloadpacket", None) in (aten.add, aten.sub, aten.mul, aten.div):
            first, second, *_ = node.args
            if isinstance(second, int | float) and first.meta.get("val", known.get(first)).dtype == th.float32:
                node.update_arg(1, constant(th.tensor(second, dtype=th.float32), node))
    graph.eliminate_dead_code()


def record(function: Callable[..., list[th.Tensor]], *inputs: th.Tensor) -> Recording | None:
    """A function's recording, if TorchScript's interpreter can play it. The call that makes it uses up no draws."""
    try:
        with _TRACING, th.random.fork_rng(devices=[]), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            traced = trace(function, *inputs)
            _simplify(traced)
            tensors = [getattr(traced, node.target) for node in traced.graph.nodes if node.op == "get_attr"]
            for node in traced.graph.nodes:
                node.target = getattr(node.target, "overloadpacket", node.target)
                node.kwargs = {k: v for k, v in node.kwargs.items() if k not in ("device", "pin_memory")}
            traced.recompile()
            forward = th.jit.script(traced).forward
        optimise, inference = th._C._set_graph_executor_optimize, th._C._InferenceMode
    except (AttributeError, RuntimeError):
        return None

    def play(*given: th.Tensor) -> list[th.Tensor]:
        # The optimiser would fuse operations, which rounds differently and takes seconds.
        before = th._C._get_graph_executor_optimize(False)
        try:
            with inference(True):
                return forward(*given)
        finally:
            optimise(before)

    return Recording(play, tensors)


def compile_update(update: Any, device: th.device, resident: Iterable[th.Tensor]) -> Callable[..., Any]:
    """
    One graph for a function of ``*fields``.

    :param resident: The other tensors that it uses, which keep their addresses
    """
    # Graphs are cached per code object, eight at most: a search over models would run out.
    own_update = FunctionType(update.__code__.replace(), update.__globals__, closure=update.__closure__)
    # Only the batch can change under the graph; checking the rest took a tenth of each step.
    options: dict[str, Any] = {"guard_filter_fn": lambda guards: ["fields" in guard.name for guard in guards]}
    if device.type == "cuda":
        options["triton.cudagraphs"] = True
        for tensor in resident:
            th._dynamo.mark_static_address(tensor)
    else:
        options["cpp_wrapper"] = True
    return th.compile(own_update, fullgraph=True, dynamic=False, options=options)


def onnx_has_loops() -> bool:
    try:
        from torch.onnx._internal.exporter._torchlib.ops.hop import higher_order_while_loop  # noqa: F401
    except ImportError:
        return False
    return True


def settle(step: Callable[[th.Tensor], th.Tensor], x: th.Tensor, most_rounds: int, tolerance: float) -> th.Tensor:
    """Apply ``step`` until ``x`` stands still. Written out round by round, its export would take minutes."""
    exporting = th.compiler.is_exporting()
    if exporting and onnx_has_loops():

        def one_round(count: th.Tensor, moves: th.Tensor, before: th.Tensor) -> tuple[th.Tensor, ...]:
            after = step(before).contiguous()
            return count + 1, (after - before).abs().amax((0, 1)) > tolerance, after

        start = th.zeros((), dtype=th.int64), th.ones((), dtype=th.bool), x.contiguous()
        return th.while_loop(lambda count, moves, _: moves & (count < most_rounds), one_round, start)[2]
    for _ in range(most_rounds):
        before, x = x, step(x)
        if not exporting and (x - before).abs().max() <= tolerance:
            break
    return x
