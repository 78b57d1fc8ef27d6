"""``assess`` and ``split``."""

import pickle
import random
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_naf import NAC, NAF, Demonstrations
from tests.demonstrations.helpers import random_demos
from tests.test_sb3_tools import Extractor
from tests.toys import IMAGE, NAC_CASE, NAF_CASE, VECTOR, Case, greedy, only

DICT = spaces.Dict({"vector": spaces.Box(100, 300, (3,)), "image": IMAGE})


def size(values):
    return np.sqrt(np.mean(np.square(values)))


def with_a_termination(demos):
    terminated = np.arange(len(demos)) == 9
    fields = {name: getattr(demos, name) for name in ("observation_space", "action_space", "states", "actions")}
    return Demonstrations(
        **fields, rewards=50 * demos.rewards, terminated=terminated, truncated=demos.truncated & ~terminated
    )


def assert_matches_the_policy(model, demos, seen=lambda obs: obs, unit=1.0):
    policy, found = model.policy, model.assess(demos)
    obs, following = seen(demos.observations), seen(demos.next_observations)
    target = demos.rewards + model.gamma * unit * policy.value(following) * ~demos.terminated
    assert found.n_transitions == len(demos)
    assert found.bellman_error == pytest.approx(size(unit * policy.q_value(obs, demos.actions) - target), rel=1e-4)
    assert found.reward_size == pytest.approx(size(demos.rewards))
    assert found.value_size == pytest.approx(unit * size(policy.value(obs)), rel=1e-4)
    distance = np.abs(greedy(model, obs) - demos.actions)
    if isinstance(demos.action_space, spaces.Box):
        np.testing.assert_allclose(found.mean_action_distance, distance.mean(0), rtol=1e-4)
        np.testing.assert_allclose(found.max_action_distance, distance.max(0), rtol=1e-4)
        assert found.action_disagreement is None
    else:
        assert found.action_disagreement == pytest.approx(distance.reshape(len(demos), -1).any(1).mean())
        assert found.mean_action_distance is found.max_action_distance is None


def test_it_agrees_with_the_policys_own_values_in_slices_of_any_size(case):
    demos = with_a_termination(case.demos())
    model = case.model(demonstrations=demos, gamma=0.9, n_steps=3, learning_rate=1e-2).learn(0)
    assert_matches_the_policy(model, demos)
    model.settings = replace(model.settings, sampling_limit=7 * 64)
    assert_matches_the_policy(model, demos)


@pytest.mark.parametrize(("terminal", "error"), [(True, 7.0), (False, 2.0)])
def test_the_bellman_error_by_hand(terminal, error):
    model = NAF_CASE.model(gamma=0.5)
    network = model.policy.acting_net
    for trunk in (network.value_net, network.advantage_net):
        trunk.weights[-1].data.zero_()
    network.reward_scale.fill_(2)
    network.value_net.biases[-1].data.fill_(5 / network.value_gain)  # V = 10, and mu is the centre of the box
    obs = np.zeros((1, 3))
    step = {"observations": obs, "next_observations": obs, "actions": [[2.5, -60]], "rewards": [3.0]}
    found = model.assess({**step, "terminals": [terminal], "timeouts": [not terminal]})
    assert (found.bellman_error, found.reward_size, found.value_size) == pytest.approx((error, 3, 10))
    assert f"Bellman error {error:g}, " in repr(found) and "[0, 0] at most" in repr(found)
    with pytest.raises(FrozenInstanceError):
        found.bellman_error = 0


def test_an_action_differs_if_any_factor_does():
    case = Case(NAC, spaces.MultiDiscrete([2, 2], start=[3, -1]))
    assert_matches_the_policy(case.model(), case.demos())
    assert "% of the logged ones" in repr(case.model().assess(case.demos()))


@only(NAF, NAC)
@pytest.mark.parametrize(("policy", "space"), [("CnnPolicy", IMAGE), ("MultiInputPolicy", DICT)], ids=["image", "dict"])
def test_channels_last_images_go_through_in_bounded_slices(case, policy, space):
    demos = case.demos(case.env(space))
    model = case.model(case.env(space), policy, demonstrations=demos, offline_steps=2).learn(0)
    assert_matches_the_policy(model, demos)
    model.settings = replace(model.settings, sampling_limit=4 * spaces.flatdim(space))
    rows = []
    model.policy.acting_net.features_extractor.register_forward_hook(lambda _, __, out: rows.append(len(out)))
    model.assess(demos)
    assert max(rows) == 4


@only(NAF, NAC)
@pytest.mark.parametrize("norm_reward", [False, True])
def test_under_vec_normalize_the_units_are_the_environments(case, norm_reward):
    space = DICT["vector"]
    env = VecNormalize(DummyVecEnv([lambda: case.env(space)]), norm_reward=norm_reward)
    demos = with_a_termination(case.demos(case.env(space)))
    model = case.model(env, demonstrations=demos).learn(0)
    before = pickle.dumps((env.obs_rms, env.ret_rms))
    assert_matches_the_policy(model, demos, env.normalize_obs, np.sqrt(env.ret_rms.var) if norm_reward else 1.0)
    assert pickle.dumps((env.obs_rms, env.ret_rms)) == before


@only(NAC)
def test_the_units_are_those_of_training_whatever_the_environment_is_now(case, tmp_path):
    env, demos = VecNormalize(DummyVecEnv([case.env])), with_a_termination(case.demos())
    model = case.model(env, demonstrations=demos).learn(0)
    model.save(tmp_path / "model")
    expected = model.assess(demos).value_size
    env.training = env.norm_reward = False
    assert model.assess(demos).value_size == NAC.load(tmp_path / "model", env).assess(demos).value_size == expected
    assert NAC.load(tmp_path / "model", VecNormalize(DummyVecEnv([case.env]))).assess(demos).value_size == expected


@only(NAC)
@pytest.mark.parametrize("wrapped_first", [False, True])
def test_adding_or_removing_vec_normalize_is_refused(case, wrapped_first, tmp_path):
    envs, demos = [case.env(), VecNormalize(DummyVecEnv([case.env]))], case.demos()
    case.model(envs[wrapped_first], demonstrations=demos).learn(0).save(tmp_path / "model")
    model = NAC.load(tmp_path / "model", envs[not wrapped_first], demonstrations=demos)
    for call in (lambda: model.learn(0), lambda: model.assess(demos)):
        with pytest.raises(ValueError, match="VecNormalize"):
            call()


def test_it_changes_nothing(case):
    env, demos = case.env(), case.demos()
    model = case.model(env, demonstrations=demos, policy_kwargs={"features_extractor_class": Extractor}).pretrain(3)
    model.policy.set_training_mode(True)

    def state():
        tensors = [tensor.cpu().numpy() for tensor in (*model.policy.state_dict().values(), th.get_rng_state())]
        flags = model.q_net.training, model.pending_offline_steps, len(model.demonstrations), env.unwrapped.n_resets
        return pickle.dumps((tensors, flags, np.random.get_state(), random.getstate()))

    held_out = demos.split(0.3)[1]
    before = state()
    assert model.assess(held_out).bellman_error == model.assess(held_out).bellman_error
    assert state() == before


@pytest.mark.parametrize(("fraction", "n_held"), [(0.001, 1), (0.3, 3), (0.999, 9)])
def test_split_deals_out_whole_episodes(fraction, n_held):
    demos = with_a_termination(NAC_CASE.demos(NAC_CASE.env(spaces.Dict({"a": VECTOR})), 10))
    rest, held_out = demos.split(fraction)

    def episodes(part):
        columns = part.observations["a"], part.next_observations["a"], part.actions, part.rewards, part.terminated
        return [episode.tobytes() for episode in np.column_stack(columns).reshape(part.n_episodes, -1)]

    assert held_out.n_episodes == n_held
    assert sorted(episodes(rest) + episodes(held_out)) == sorted(episodes(demos))
    assert episodes(demos.split(fraction)[1]) == episodes(held_out) != episodes(demos.split(fraction, seed=1)[1])


def test_split_refusals():
    for fraction in (0, 1, 10, float("nan"), "0.1"):
        with pytest.raises(ValueError, match="between 0 and 1"):
            NAC_CASE.demos().split(fraction)
    with pytest.raises(ValueError, match="two transitions"):
        random_demos(lengths=[1], terminal=[True]).split(0.5)
