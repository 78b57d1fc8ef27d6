"""If one of these fails, torch has changed a private part: mend sb3_naf/torch_internals.py, which lists them all."""

import inspect

import pytest
import torch as th

from sb3_naf import torch_internals as fast
from sb3_naf.networks.trunk import Trunk


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("add", "T"),
        ("mul", [0.5]),
        ("mul_", [0.5]),
        ("lerp_", ["T", 0.2]),
        ("lerp_", ["T", [0.2, 0.7]]),
        ("copy_", "T"),
        ("norm", []),
    ],
)
def test_each_foreach_operation_is_there_and_equals_its_plain_path(name, args):
    assert hasattr(th, f"_foreach_{name}"), f"torch has dropped _foreach_{name}, so updates take the slower plain path"

    def result(function):
        th.manual_seed(0)
        tensors, others = ([th.randn(3), th.randn(2, 2)] for _ in range(2))
        returned = function(tensors, *(others if arg == "T" else arg for arg in args))
        return tensors if name.endswith("_") else list(returned)

    th.testing.assert_close(result(getattr(th, f"_foreach_{name}")), result(fast.plain_for_each(name)))


def test_a_trunks_layers_are_found_directly():
    assert fast.layers_of is not fast.plain_layers_of, "torch's modules keep their children elsewhere now"
    trunk = Trunk(2, [3, 4], 1, th.nn.Tanh, True)
    direct, plain = ([[id(x) for x in kind] for kind in f(trunk)] for f in (fast.layers_of, fast.plain_layers_of))
    assert direct == plain


def test_the_fused_step_is_there_and_is_adams():
    th.manual_seed(0)
    fused, plain = (th.ones(3, requires_grad=True) for _ in range(2))
    optimizer, reference = (th.optim.Adam([p], 0.1, betas=(0.8, 0.9)) for p in (fused, plain))
    assert fast.FusedAdam.fits(optimizer, [fused]), "torch has dropped _fused_adam_, so updates take Adam.step()"
    adam = fast.FusedAdam(optimizer, [fused], compiled=False)
    for plain.grad in th.randn(3, 3):
        reference.step()
        with th.no_grad():
            adam.step([plain.grad], 0.1)
    th.testing.assert_close((fused, optimizer.state[fused]), (plain, reference.state[plain]))


def test_what_compiling_calls_is_there():
    from torch._inductor import config

    fast.require_compiler()
    assert "guard_filter_fn" in inspect.getsource(th.compile), "torch.compile no longer takes guard_filter_fn"
    assert hasattr(config, "cpp_wrapper") and hasattr(th._dynamo, "mark_static_address")
    assert fast.trace(lambda x: 2 * x, th.ones(1))(th.tensor([3.0])) == 6


@pytest.mark.skipif(th.__version__ < "2.13", reason="older exporters write the loop out")
def test_the_exporter_has_loops():
    assert fast.onnx_has_loops(), "torch has moved ONNX's while loop, so a policy with limits exports slowly"
