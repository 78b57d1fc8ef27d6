"""Acting with the target network, which is a running average of the trained one."""

import numpy as np
import pytest
import torch as th

from sb3_naf import NAC, NAF
from sb3_naf.baselines import QLearning
from tests.toys import NAC_CASE, NAF_CASE, VECTOR, greedy, observations, only

OBS = observations(VECTOR)


def trained(case, **settings):
    # Rehearsed choices are copied after an audition, and not averaged, so the two networks would agree.
    settings |= case.model_free if case is NAC_CASE else {}
    return case.model(demonstrations=case.demos(), learning_rate=3e-2, **settings).learn(0)


def assert_acts_with(policy, name):
    """It gives that network's actions and values, and the other network's differ."""
    for candidate in ("q_net", "q_net_target"):
        network = getattr(policy, candidate)
        with th.no_grad():
            head = network(th.as_tensor(OBS, device=policy.device))
            best = head.best_action() + getattr(network, "first_choices", 0)
            values = th.cat([head.value, head.q_value(head.best_action())], 1) * network.reward_scale
        actions = policy.to_env(best.cpu().numpy())
        given = np.column_stack([policy.value(OBS), policy.q_value(OBS, actions)])
        assert np.allclose(greedy(policy, OBS), actions, atol=1e-4) == (candidate == name)
        assert np.allclose(given, values.cpu(), atol=1e-4) == (candidate == name)


def test_a_policy_acts_with_the_average_and_files_remember_it(case, tmp_path):
    model = trained(case)
    model.save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    loaded = case.algorithm.load(tmp_path / "model").policy, type(model.policy).load(tmp_path / "policy")
    for policy in (model.policy, *loaded):
        assert_acts_with(policy, "q_net_target")


@only(NAC, QLearning)
def test_a_target_that_is_a_stale_copy_does_not_act(case, tmp_path):
    assert_acts_with(trained(case, target_update_interval=50).policy, "q_net")
    trained(case).save(tmp_path / "model")
    assert_acts_with(case.algorithm.load(tmp_path / "model", target_update_interval=50).policy, "q_net")


@only(NAF, NAC)
@pytest.mark.parametrize("choice", [False, True])
def test_policy_kwargs_overrule_the_algorithm(case, choice):
    policy = trained(case, policy_kwargs={"act_with_target": choice}).policy
    assert_acts_with(policy, "q_net_target" if choice else "q_net")


@only(NAC)
def test_the_export_is_of_the_average(case):
    policy = trained(case).policy.cpu()
    assert_acts_with(policy, "q_net_target")
    exported = th.export.export(policy, (th.as_tensor(OBS),)).module()(th.as_tensor(OBS))
    np.testing.assert_allclose(exported.detach(), greedy(policy, OBS), atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "slowdown"),
    [
        ({"gradient_steps": 10}, 10),
        ({"gradient_steps": 10, "train_freq": 5}, 2),
        ({"gradient_steps": 30, "train_freq": (1, "episode")}, 3),
        ({"gradient_steps": 1, "train_freq": 5}, 1),
        ({"gradient_steps": -1}, 1),
        ({"gradient_steps": 10, "tau": 0.02}, 1),
    ],
)
def test_the_default_target_moves_no_faster_with_more_updates_a_step(case, settings, slowdown, distrust):
    model = case.model(learning_rate=0.0, **settings).learn(10)
    slowdown *= 1.5 if case.algorithm is NAF and slowdown > 1 else 1
    online, target = (
        next(network.advantage_net.biases[-1:].parameters()) for network in (model.q_net, model.q_net_target)
    )
    target.copy_(online.detach() + 1)
    model.train(1)
    th.testing.assert_close(target - online, th.full_like(target, 1 - model.tau / slowdown))


@pytest.mark.parametrize(
    ("n_updates", "settings", "advantage_tau"),
    [
        (500, {}, 0.03),
        (6_000, {}, 0.005),
        (10**6, {}, 0.0005),
        (6_000, {"tau": 0.03}, 0.03),
        (6_000, {"imagination": False}, 0.01),
        (6_000, {"policy_kwargs": {"shared_trunk": True}}, 0.03),
        (6_000, {"target_update_interval": 100}, 1),
    ],
)
def test_under_imagination_the_actions_average_lengthens_and_the_values_does_not(
    n_updates, settings, advantage_tau, distrust
):
    model = NAF_CASE.model(learning_rate=0.0, **settings).learn(10)
    model._n_updates = n_updates - 1
    online, target = dict(model.q_net.named_parameters()), dict(model.q_net_target.named_parameters())
    for name, weight in target.items():
        weight.copy_(online[name].detach() + 1)
    model.train(1)
    for name, weight in target.items():
        rate = advantage_tau if name.startswith("advantage_net") else model.tau
        th.testing.assert_close(weight - online[name], th.full_like(weight, 1 - rate))


@pytest.mark.parametrize(
    ("settings", "lead"),
    [
        ({"exploration_std": 0.2}, [0.3, -0.05]),
        ({"exploration_std": 0.1}, [0.2, -0.05]),
        ({"exploration_std": 0.0}, [0, 0]),
        ({"exploration_std": 0.2, "max_deviation": [0.25, 20]}, [0.1, -0.05]),
        ({"exploration_std": 0.2, "imagination": False, "policy_kwargs": {"act_with_target": True}}, [0, 0]),
    ],
)
def test_under_imagination_exploration_follows_the_trained_network_within_limits(settings, lead):
    policy = NAF_CASE.model(**settings).policy
    with th.no_grad():
        policy.q_net.advantage_net.biases[-1][:2] += th.tensor([0.3, -0.05], device=policy.device)
    obs = th.as_tensor(OBS, device=policy.device)
    without_noise = policy.act(obs, deterministic=False, noise=np.zeros((len(OBS), 2)))
    np.testing.assert_allclose(without_noise - policy.act(obs, deterministic=True), [lead] * len(OBS), atol=1e-5)
