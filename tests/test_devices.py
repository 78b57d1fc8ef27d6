"""No tensor is made on the wrong device. ``meta`` plays a GPU, with real numbers behind it."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from sb3_naf import NAC, NAF, Controller, Limits
from tests.toys import IMAGE, NAF_CASE, VECTOR, greedy, observations, only

META, CPU = th.device("meta"), th.device("cpu")


def is_away(tensor):
    return getattr(tensor.untyped_storage(), "is_away", False)


def tensors_in(values):
    return [value for value in tree_leaves(values) if isinstance(value, th.Tensor)]


class CudasRules(TorchFunctionMode):
    """Keeps ``meta`` tensors in marked memory. As CUDA does, it refuses to mix them with others, or to show NumPy."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        if name == "__get__":
            is_device = function.__self__.__name__ == "device"
            return META if is_device and is_away(args[0]) else function(*args)
        if name in ("__set__", "_parse_to", "device", "untyped_storage", "_has_compatible_shallow_copy_type", "copy_"):
            return function(*args, **kwargs)
        given = tensors_in((args, kwargs))
        if name in ("numpy", "__array__") and is_away(args[0]):
            raise TypeError("NumPy cannot read a tensor on another device.")
        named = [value for value in tree_leaves((args, kwargs)) if isinstance(value, th.device)]
        named += [CPU] * (name == "cpu") + [x.device if not is_away(x) else META for x in given[1:2] if name == "to"]
        # A number may be on the CPU, and so may the indices into a tensor that is not.
        mixed = given[:1] + tensors_in(args[2:]) if name.endswith("item__") and is_away(given[0]) else given
        kinds = {is_away(tensor) for tensor in mixed if tensor.dim() or is_away(tensor)}
        if len(kinds) > 1 and name not in ("to", "grad", "as_tensor", "new_tensor"):
            raise RuntimeError(f"{name} got tensors on two devices.")
        on_cpu = tree_map(lambda value: CPU if isinstance(value, th.device) else value, (args, kwargs))
        result = function(*on_cpu[0], **on_cpu[1]) if named else function(*args, **kwargs)
        goes_away = named[0] == META if named else True in kinds
        if named and not (given and is_away(given[0]) == goes_away):
            result = result.clone()
        sources = tensors_in(args[1]) if name == "grad" else None
        for index, tensor in enumerate(tensors_in(result)):
            tensor.untyped_storage().is_away = is_away(sources[index]) if sources else goes_away
        return result


@pytest.fixture(autouse=True)
def cudas_rules():
    with CudasRules():
        yield


def test_the_rules_catch_what_cuda_would():
    away = th.ones(2, device=META) * th.tensor(2.0)
    assert away.device == META and away[th.tensor([1])].cpu().numpy() == 2
    with pytest.raises(RuntimeError, match="two devices"):
        away + th.ones(2)
    with pytest.raises(TypeError):
        away.numpy()


def assert_works(model, demos):
    obs = observations(model.observation_space, 4)
    assert model.policy.device == META and model._n_updates
    assert len(model.predict(obs, episode_start=True)[0]) == 4 and np.isfinite(model.policy.value(obs)).all()
    assert model.assess(demos).verdict


def test_every_algorithm_learns_acts_and_assesses(case):
    demos = case.demos()
    assert_works(case.model(demonstrations=demos, offline_steps=5, device="meta").learn(8), demos)


@only(NAF, NAC)
@pytest.mark.parametrize(
    ("policy", "space", "settings"),
    [
        ("CnnPolicy", IMAGE, {"max_grad_norm": 1.0}),
        ("MultiInputPolicy", spaces.Dict(x=VECTOR, y=spaces.Discrete(3, start=2)), {"prioritized_replay": True}),
    ],
)
def test_so_do_other_observations_and_settings(case, policy, space, settings):
    demos = case.demos(case.env(space))
    model = case.model(case.env(space), policy, demonstrations=demos, offline_steps=2, device="meta", **settings)
    assert_works(model.learn(8), demos)


def test_so_do_corrected_steps(distrust):
    model = NAF_CASE.model(device="meta", max_deviation=0.5).learn(8)
    assert "train/model_loss" in model.logger.name_to_value
    assert NAF_CASE.action_space.contains(greedy(model, observations(VECTOR)[0]))


def test_so_does_a_controller_with_a_history_and_limits(tmp_path):
    limits, demos = Limits(max_change=0.3, max_drift=0.5, observations=VECTOR), NAF_CASE.demos()
    model = NAF_CASE.model(demonstrations=demos, offline_steps=5, history=2, limits=limits, device="meta")
    with Controller(model) as controller:
        for obs in observations(VECTOR, 8):
            controller.ask(obs)
            controller.tell(obs / 2, 1.0)
    assert_works(model, demos)
