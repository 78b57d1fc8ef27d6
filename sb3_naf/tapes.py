"""
Replaying a function's tensor operations without Python or autograd, which take most of a small network's time.

A tape runs the same kernels on the same numbers, so it changes no result, and can start whenever it will pay.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from operator import is_
from typing import Any

import torch as th
from torch import nn

from sb3_naf import torch_internals as fast

#: Recording takes about as long as a tape saves in this many calls.
PATIENCE = 400
#: The layers of torch's that do nothing but tensor operations, the same ones at every call.
_PLAIN_LAYERS = (
    *(nn.ModuleList, nn.ParameterList, nn.ModuleDict, nn.Flatten, nn.Identity),
    *(nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Mish, nn.Tanh),
)
_LIBRARIES = ("sb3_naf.", "stable_baselines3.")
#: More than a program that repeats itself needs, and a bound on the memory of one that does not.
_MOST_KEYS = 64


def is_stock(part: Any) -> bool:
    """Whether it runs no code of the user's, who may count on that being called."""
    kind = type(part)
    is_patched = any(callable(getattr(kind, name, None)) for name in vars(part))
    return (kind in _PLAIN_LAYERS or kind.__module__.startswith(_LIBRARIES)) and not is_patched


class _Tape:
    """A recording, which holds while the modules have the very tensors that it read, and no hooks."""

    def __init__(self, recording: fast.Recording, layout: Any, root: nn.Module):
        self.play, self.layout = recording.play, layout
        self._has_hooks = fast.hook_check(root.modules())
        places = list(_places(root, {id(tensor) for tensor in recording.tensors}))
        self._tables, self._names = [table for table, _ in places], [name for _, name in places]
        self._members = [table[name] for table, name in places]

    def holds(self) -> bool:
        return all(map(is_, map(dict.get, self._tables, self._names), self._members)) and not self._has_hooks()


def _places(module: nn.Module, wanted: set[int]) -> Iterator[tuple[dict[str, Any], str]]:
    """Where some tensors are kept, and the modules on the way to them."""
    for table in fast.tables_of(module):
        for name, member in table.items():
            inside = list(_places(member, wanted)) if isinstance(member, nn.Module) else []
            if inside or id(member) in wanted:
                yield from (*inside, (table, name))


class Tapes:
    """Calls functions of a module's tensors, and records those that it has often called. A copy starts empty."""

    def __init__(self) -> None:
        self.recorded: dict[Hashable, _Tape] = {}
        self._counts: Counter[Hashable] = Counter()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Tapes, ()

    def clear(self) -> None:
        self.recorded.clear()
        self._counts.clear()

    def __call__(self, root: nn.Module, function: Callable[..., Any], *inputs: Any, key: Hashable = None) -> Any:
        """
        ``function(*inputs)``, which must not read a tensor's value in Python. Its results may be inference tensors.

        :param root: Holds every other tensor that the function reads
        :param inputs: Tensors and hashable constants, in any tuples and dicts
        :param key: All else that the operations depend on
        """
        tensors: list[th.Tensor] = []
        layout = _taken_apart(inputs, tensors)
        if (tape := self.recorded.get(key := (key, layout))) is not None:
            if tape.holds():
                return _put_together(tape.layout, iter(tape.play(*tensors)))
            self.clear()
        if len(self._counts) >= _MOST_KEYS:
            self.clear()
        self._counts[key] += 1
        if self._counts[key] == PATIENCE and _can_record(root):
            layouts = []

            def flat(*given: th.Tensor) -> list[th.Tensor]:
                layouts.append(
                    _taken_apart(function(*_put_together(layout, iter(given))), results := list[th.Tensor]())
                )
                return results

            # Aliases, or one tensor given twice would be recorded as one input.
            if (recording := fast.record(flat, *(tensor.detach() for tensor in tensors))) is not None:
                self.recorded[key] = _Tape(recording, layouts[0], root)
        return function(*inputs)


def _taken_apart(value: Any, tensors: list[th.Tensor]) -> tuple[Any, ...]:
    """A layout that can be hashed. The tensors go to the list. Torch's pytrees would take as long as a small tape."""
    kind = type(value)
    if kind is th.Tensor:
        tensors.append(value)
        return kind, value.shape, value.dtype
    if kind is dict:
        return kind, tuple(value), *[_taken_apart(part, tensors) for part in value.values()]
    if isinstance(value, tuple | list):
        return kind, None, *[_taken_apart(part, tensors) for part in value]
    return None, value


def _put_together(layout: tuple[Any, ...], tensors: Iterator[th.Tensor]) -> Any:
    kind, detail, *inner = layout
    if kind is th.Tensor or kind is None:
        return next(tensors) if kind else detail
    parts = [next(tensors) if part[0] is th.Tensor else _put_together(part, tensors) for part in inner]
    return dict(zip(detail, parts, strict=True)) if kind is dict else getattr(kind, "_make", kind)(parts)


def _can_record(root: nn.Module) -> bool:
    on_cpu = all(tensor.device.type == "cpu" for tensor in root.parameters())
    is_plain = all(map(is_stock, root.modules())) and not fast.hook_check(root.modules())()
    return on_cpu and is_plain and not th.is_autocast_enabled("cpu")
