"""The settings' record, and the parts without SB3's algorithm around them."""

import json
import zipfile
from dataclasses import FrozenInstanceError

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize

from sb3_naf import NAF, DemoReplayBuffer
from sb3_naf.acting.explorer import Explorer
from sb3_naf.learning.learner import Learner
from sb3_naf.naf import MlpPolicy
from sb3_naf.naf.objectives import NAFObjective
from sb3_naf.naf.settings import NAFSettings
from sb3_naf.replay.sampler import Replay
from sb3_naf.settings import Job
from tests.toys import NAC_CASE, NAF_CASE, VECTOR, Case, Each, Noise, greedy, observations, weights


def test_the_parts_learn_without_an_environment():
    th.manual_seed(0)
    np.random.seed(0)
    pair = VECTOR, spaces.Box(0, 10, (1,))
    settings = NAFSettings.resolve(Job(*pair), imagination=False, learning_starts=20, gradient_steps=2, batch_size=32)
    policy = MlpPolicy(*pair, lambda _: 3e-3)
    learner = Learner(policy, Replay(DemoReplayBuffer(500, *pair, "cpu"), settings), NAFObjective(settings))
    explorer, obs = Explorer(policy, settings), np.zeros((1, 3), np.float32)
    for step in range(1, 200):
        actions = explorer.act(obs, 1)
        learner.add(obs, obs, actions, -((policy.to_env(actions)[0] - 7) ** 2), np.ones(1), [{}])
        if n_updates := learner.updates_due(step, 1):
            learner.update(n_updates, 3e-3)
    assert greedy(policy, obs)[0, 0] == pytest.approx(7, abs=0.5)


def test_the_order_of_the_calls_changes_nothing(case, tmp_path):
    demos = case.demos()

    def at_once():
        return case.model(demonstrations=demos, gamma=0.9, target_update_interval=2)

    def one_by_one():
        model = case.model()
        model.gamma = 0.9
        model.set_demonstrations(demos)
        model.target_update_interval = 2
        return model

    def through_a_file():
        case.model(target_update_interval=2).save(tmp_path / "model")
        model = case.algorithm.load(tmp_path / "model", case.env(), gamma=0.9)
        model.set_demonstrations(demos)
        return model

    first, *others = (build().learn(15) for build in (at_once, one_by_one, through_a_file))
    for other in others:
        assert other.settings == first.settings and th.equal(weights(other.policy), weights(first.policy))


def test_demonstrations_that_were_dropped_unused_leave_no_trace(case):
    model = case.model(demonstrations=case.demos())
    model.set_demonstrations(None)
    assert model.settings == case.model().settings


def test_the_record_is_frozen_printed_and_saved(case, capsys, tmp_path):
    model = case.model(verbose=1, gamma=0.5)
    with pytest.raises(FrozenInstanceError):
        model.settings.gamma = 0.9
    shown = capsys.readouterr().out
    assert all(f"{name}=" in shown for name in ("tau", "calibration_interval", "networks.value_gain"))
    model.gamma = 0.25
    assert capsys.readouterr().out.endswith(" settings: gamma=0.25\n")
    model.save(tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model.zip") as file:
        assert json.loads(file.read("data"))["resolved_settings"]["tau"] == model.tau
    assert case.algorithm.load(tmp_path / "model").settings == model.settings


def test_an_assigned_setting_is_checked_and_none_restores_its_default():
    model = NAC_CASE.model(tau=0.5)
    with pytest.raises(ValueError, match="tau"):
        model.tau = 2
    assert model.tau == model.settings.tau == 0.5
    model.tau, model.learning_rate = None, 0.25
    assert (model.tau, model.lr_schedule(1)) == (0.03, 0.25)


def test_only_a_setting_that_the_loss_may_read_needs_a_new_update():
    model = NAC_CASE.model()
    updater = model.learner.updater
    model.tau, model.ent_coef = 0.5, 0.1
    assert model.learner.updater is updater
    model.kl_coef = 0.5
    assert model.learner.updater is not updater


def test_train_works_before_any_learn(case):
    model = case.model(demonstrations=case.demos())
    model.train(3)
    assert model.logger.name_to_value["train/n_updates"] == 3
    model.dump_logs()
    with pytest.raises(ValueError, match="buffer is empty"):
        case.model().train(1)


def test_pretrain_never_moves_the_models_own_clock():
    model, seen = NAC_CASE.model(demonstrations=NAC_CASE.demos()).learn(6), []
    model.pretrain(2, Each(lambda c: seen.append((c.model.num_timesteps, model.num_timesteps, c.model.tau))))
    assert seen == [(1, 6, 0.03), (2, 6, 0.03)]


class OneArray(Noise):
    """Counts the steps of an episode in the same array."""

    def __init__(self, in_a_dict):
        self.count, space = np.zeros(1, np.float32), spaces.Box(0, 9, (1,))
        self.obs = {"count": self.count} if in_a_dict else self.count
        super().__init__(spaces.Dict(count=space) if in_a_dict else space, spaces.Discrete(2))

    def reset(self, **kwargs):
        self.count[:] = 0
        return self.obs, {}

    def step(self, action):
        self.count += 1
        return self.obs, 0.0, False, False, {}


@pytest.mark.parametrize("in_a_dict", [False, True])
@pytest.mark.parametrize("wrap", [lambda make: make(), make_vec_env, lambda make: VecNormalize(make_vec_env(make))])
def test_an_environment_that_reuses_one_array_has_its_real_last_observation_stored(wrap, in_a_dict):
    env = wrap(lambda: TimeLimit(OneArray(in_a_dict), 3))
    stored = NAC_CASE.model(env, "MultiInputPolicy" if in_a_dict else "MlpPolicy").learn(6).replay_buffer
    following = stored.next_observations["count"] if in_a_dict else stored.next_observations
    np.testing.assert_allclose(following[:6].ravel(), [1, 2, 3] * 2, atol=1e-4)


def test_in_another_process_such_an_environments_last_step_is_left_out():
    # Looked up there: once rl-zoo has replaced the class, the one imported here cannot be pickled.
    env = make_vec_env(lambda: gym.wrappers.TimeLimit(OneArray(False), 3), vec_env_cls=SubprocVecEnv)
    stored = NAC_CASE.model(env).learn(6).replay_buffer
    env.close()
    assert stored.next_observations[: stored.size()].ravel().tolist() == [1, 2] * 2


def test_warm_up_actions_under_action_noise_stay_inside_the_box():
    # The environment asserts it. In float32, low + (high - low) is above this high.
    rng = np.random.default_rng(0)
    low = np.float32(rng.uniform(-3, 0, 20))
    space = spaces.Box(low, low + np.float32(rng.uniform(0.1, 9, 20)))
    case, noise = Case(NAF, space), NormalActionNoise(np.zeros(20), np.full(20, 3.0))
    env = case.env()
    case.model(env, action_noise=noise, learning_starts=50).learn(30)
    assert (np.max(env.unwrapped.actions, 0) == space.high).all()


@pytest.mark.parametrize(("before", "after"), [(2, 1), (2, 3), (1, 2)])
def test_action_noise_follows_the_number_of_environments(before, after, tmp_path):
    noise = OrnsteinUhlenbeckActionNoise(np.zeros(2), np.ones(2))
    NAF_CASE.model(make_vec_env(NAF_CASE.env, before), action_noise=noise).learn(12).save(tmp_path / "model")
    model = NAF.load(tmp_path / "model", make_vec_env(NAF_CASE.env, after))
    assert model.learn(12 * after, reset_num_timesteps=False).replay_buffer.size() == 12


@pytest.mark.parametrize("n_silent", [8, 64])
def test_a_value_whose_units_have_all_fallen_silent_learns_again(n_silent):
    model = NAF_CASE.model(policy_kwargs={"net_arch": [64, 64]}, gradient_steps=1).learn(20)
    trunk, obs = model.q_net.value_net, th.tensor(observations(VECTOR, 100))
    with th.no_grad():
        trunk.biases[1][:n_silent] = -50
    before = model.q_net.value(obs)
    model.learner.planner.revive(obs)
    th.testing.assert_close(model.q_net.value(obs), before)
    assert (trunk.biases[1][:n_silent] > -40).tolist() == [n_silent == 64] * n_silent
    with th.no_grad():
        trunk.biases[1][:] = -50
    assert model.q_net.value(obs).std() < 1e-6 < model.learn(70).q_net.value(obs).std()


@pytest.mark.parametrize(("trust", "n_states", "bends"), [(0.5, 100, True), (0.5, 1, False), (1.0, 100, False)])
def test_a_value_that_rehearsals_left_linear_can_bend_for_replayed_steps(trust, n_states, bends, monkeypatch):
    model = NAF_CASE.model(policy_kwargs={"net_arch": [64, 64]}, gradient_steps=1).learn(20)
    trunk, obs = model.q_net.value_net, th.tensor(observations(VECTOR, n_states)).repeat(2, 1)
    with th.no_grad():
        trunk.biases[1][:] = 20
    before = model.q_net.value(obs)
    monkeypatch.setattr(type(model.learner.planner), "trust", trust)
    model.learner.planner.revive(obs)
    sums = trunk.through(model.q_net.features(obs), trunk.weights, trunk.biases, trunk.activations[:1])
    assert (sums > 0).float().mean(0).tolist() == pytest.approx([0.5 if bends else 1] * 64, abs=0.02)
    assert (model.q_net.value(obs) - before).abs().mean() <= 0.1 * before.std()
    assert th.equal(model.q_net_target.value_net.biases[1], trunk.biases[1]) == bends
