"""Tapes and the NumPy path for one row are only quicker: they follow every edit, and change no result."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_naf import NAC, NAF, tapes
from sb3_naf.naf.objectives import NAFObjective
from tests.toys import NAF_CASE, VECTOR, Case, greedy, observations, random_demos

NEVER = 10**9


def trained(monkeypatch, patience, train):
    monkeypatch.setattr(tapes, "PATIENCE", patience)
    return train()


def assert_identical(one, other):
    th.testing.assert_close(one.policy.state_dict(), other.policy.state_dict(), atol=0, rtol=0)


def test_taped_updates_and_actions_are_the_plain_ones_to_the_last_bit(case, monkeypatch, distrust):
    demos = case.demos()
    taped, plain = (trained(monkeypatch, n, lambda: case.model(demonstrations=demos).learn(25)) for n in (3, NEVER))
    assert taped.policy.tapes.recorded, "TorchScript no longer plays this, so small networks are slower"
    assert bool(taped.learner.updater.tapes.recorded) == case.algorithm.__module__.startswith("sb3_naf")
    assert not plain.learner.updater.tapes.recorded
    assert_identical(taped, plain)


@pytest.mark.parametrize("has_log", [False, True])
def test_so_are_rehearsals_across_a_new_fit(has_log, monkeypatch):
    log = random_demos(gym.make("Pendulum-v1"), 1) if has_log else None

    def train():
        return NAF("MlpPolicy", "Pendulum-v1", demonstrations=log, offline_steps=20, gradient_steps=4, seed=0).learn(16)

    taped, plain = (trained(monkeypatch, n, train) for n in (3, NEVER))
    assert taped.learner.planner.rehearsal.tapes.recorded and len(taped.knowledge.errors) > 1
    assert_identical(taped, plain)


def test_a_users_objective_is_called_at_every_update(monkeypatch):
    calls = []

    class Counting(NAFObjective):
        def terms(self, *args):
            calls.append(1)
            return super().terms(*args)

    monkeypatch.setattr(NAF, "make_objective", lambda model, settings, offline: Counting(settings))
    model = trained(monkeypatch, 2, lambda: NAF_CASE.model(imagination=False).learn(25))
    assert len(calls) == model._n_updates > 5


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(4, start=1),
        spaces.MultiBinary(3),
        spaces.Box(-1, 1, (2, 2), np.float64),
        spaces.Dict(x=VECTOR, y=spaces.MultiDiscrete([2, 3])),
    ],
    ids=lambda space: type(space).__name__,
)
def test_other_observations_give_the_same_model_whether_or_not_they_can_be_taped(space, monkeypatch):
    case, policy = Case(NAC, spaces.MultiDiscrete([2, 3])), "MultiInputPolicy" if space.shape is None else "MlpPolicy"
    assert_identical(
        *(trained(monkeypatch, n, lambda: case.model(case.env(space), policy).learn(15)) for n in (3, NEVER))
    )


def test_threads_may_share_a_policy_while_it_is_taped(monkeypatch):
    policy, rows, call = NAF_CASE.model().policy, observations(VECTOR), th.nn.Module.__call__
    expected = greedy(policy, rows)
    monkeypatch.setattr(tapes, "PATIENCE", 3)
    sizes = [2, 3, 4, 5] * 20
    with ThreadPoolExecutor(4) as pool:
        for size, actions in zip(sizes, pool.map(lambda size: greedy(policy, rows[:size]), sizes), strict=True):
            np.testing.assert_allclose(actions, expected[:size], atol=1e-4)
    assert policy.tapes.recorded and th.nn.Module.__call__ is call


def test_a_hook_is_called_at_every_update_even_if_it_comes_after_the_tape(monkeypatch):
    model, calls = NAF_CASE.model(imagination=False, policy_kwargs={"activation_fn": th.nn.Tanh}), []
    assert trained(monkeypatch, 2, lambda: model.learn(10)).learner.updater.tapes.recorded
    model.q_net.value_net.activations[0].register_forward_hook(lambda *args: calls.append(1))
    model.learn(10, reset_num_timesteps=False)
    assert len(calls) == 10


def shifted(policy):
    return {name: tensor + 0.1 * tensor.is_floating_point() for name, tensor in policy.state_dict().items()}


def rebind_data(policy):
    for parameter in policy.parameters():
        parameter.data = parameter.data + 0.1


EDITS = {
    "in place": lambda policy: policy.load_state_dict(shifted(policy)),
    "new tensors": lambda policy: policy.load_state_dict(shifted(policy), assign=True),
    "new data": rebind_data,
    "moved memory": lambda policy: policy.share_memory().load_state_dict(shifted(policy)),
    "new trunk": lambda policy: setattr(policy.acting_net, "advantage_net", NAF_CASE.model(seed=5).q_net.advantage_net),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
@pytest.mark.parametrize("twin", [lambda x: x, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_predict_follows_an_edit_of_the_weights(edit, twin, monkeypatch):
    monkeypatch.setattr(tapes, "PATIENCE", 1)
    policy = NAF_CASE.model().policy
    rows = observations(policy.observation_space)
    before = [policy.predict(obs, deterministic=True)[0] for obs in (rows, rows[0])]
    assert policy.tapes.recorded
    edit(policy := twin(policy))
    expected = policy(th.tensor(rows)).detach().numpy()
    assert not np.allclose(before[0], expected, atol=1e-4)
    for obs, wanted in ((rows, expected), (rows[0], expected[0])):
        np.testing.assert_allclose(policy.predict(obs, deterministic=True)[0], wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("algorithm", "actions", "policy_kwargs"),
    [
        (NAF, spaces.Box(-2, 5, (12,)), {}),
        (NAF, spaces.Box(0, 1, (2, 2), np.float64), {"squash_mean": True, "shared_trunk": True, "layer_norm": False}),
        (NAC, spaces.Box(-1, 1, (2,)), {"net_arch": []}),
        (NAC, spaces.Discrete(4, start=-2), {"net_arch": [8, 8, 8]}),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_one_row_in_numpy_is_that_row_of_a_batch_in_torch(algorithm, actions, policy_kwargs, dtype):
    readings = spaces.Box(-50, 50, (5,), dtype, seed=0)
    policy = algorithm("MlpPolicy", (readings, actions), policy_kwargs=policy_kwargs, seed=0).policy
    rows = np.stack([readings.sample() for _ in range(40)])
    # Narrow statistics, so that some readings are clipped, and large outputs, so that some actions are.
    policy.acting_net.calibrate(th.tensor(rows) / 8, th.ones(40, 1))
    policy.acting_net.advantage_net.weights[-1].data.mul_(30)
    batch = policy.predict(rows, deterministic=True)[0]
    assert policy._one_row(policy, rows[0]) is not None and len(np.unique(batch)) > 1
    for row, expected in zip(rows, batch, strict=True):
        action = policy.predict(row, deterministic=True)[0]
        assert (type(action), action.shape, action.dtype) == (np.ndarray, actions.shape, actions.dtype)
        np.testing.assert_allclose(action, expected, atol=1e-4)
