"""SB3's callbacks, loggers, wrappers and buffers, on every algorithm."""

import csv

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common import callbacks
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import configure
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_naf import NAC, NAF, DemoReplayBuffer
from sb3_naf.baselines import PCL
from tests.toys import Each, greedy, observations, only, weights


@pytest.fixture(params=["learn", "pretrain"])
def phase(request):
    return request.param


def run(model, phase, n, callback=None, **kwargs):
    return getattr(model, phase)(n, callback, **kwargs)


def test_evaluation_and_checkpoints(case, phase, tmp_path):
    model = case.model(demonstrations=case.demos())
    evaluation = callbacks.EvalCallback(
        Monitor(case.env()), eval_freq=10, best_model_save_path=tmp_path, log_path=tmp_path
    )
    run(model, phase, 30, [evaluation, callbacks.CheckpointCallback(15, tmp_path, save_replay_buffer=True)])
    assert np.load(tmp_path / "evaluations.npz")["timesteps"].tolist() == [10, 20, 30]
    assert (tmp_path / "best_model.zip").exists()
    saved = case.algorithm.load(tmp_path / "rl_model_15_steps")
    saved.load_replay_buffer(tmp_path / "rl_model_replay_buffer_15_steps.pkl")
    assert saved.num_timesteps == saved.replay_buffer.size() == (15 if phase == "learn" else 0)
    assert saved.pending_offline_steps == (0 if phase == "learn" else 15)
    assert len(saved.demonstrations) == 30
    assert evaluate_policy(saved, Monitor(case.env()), 2, return_episode_rewards=True)[1] == [10, 10]


def test_stop_callbacks(case, phase):
    def steps(**stop):
        evaluation = callbacks.EvalCallback(Monitor(case.env()), eval_freq=5, n_eval_episodes=1, **stop)
        evaluation.eval_env.seed(0)
        run(case.model(demonstrations=case.demos()), phase, 200, evaluation)
        return evaluation.num_timesteps

    assert steps(callback_on_new_best=callbacks.StopTrainingOnRewardThreshold(-1e9)) == 5
    assert steps(callback_after_eval=callbacks.StopTrainingOnNoModelImprovement(1)) < 200
    episodes = callbacks.StopTrainingOnMaxEpisodes(2)
    run(case.model(demonstrations=case.demos()), phase, 50, episodes)
    assert episodes.num_timesteps == (20 if phase == "learn" else 50)


def test_csv_logs_and_the_progress_bar(case, phase, tmp_path, capsys):
    model = case.model(demonstrations=case.demos())
    model.set_logger(configure(str(tmp_path), ["csv"]))
    run(model, phase, 40, callbacks.LogEveryNTimesteps(25), progress_bar=True)
    with open(tmp_path / "progress.csv") as file:
        rows = list(csv.DictReader(file))
    assert [row["time/total_timesteps"] for row in rows][-2:] == ["25", "40"]
    assert np.isfinite(float(rows[-1]["train/loss"]))
    assert int(rows[-1]["train/n_updates"]) == (54 if phase == "learn" else 40)
    shown = capsys.readouterr().out
    assert "offline" in shown and "40/40" in shown


def test_tensorboard_has_one_run_with_each_phase_on_its_own_tags(case, tmp_path):
    case.model(demonstrations=case.demos(), tensorboard_log=str(tmp_path)).learn(40).pretrain(7)
    name = case.algorithm.__name__
    assert sorted(run.name for run in tmp_path.iterdir()) == [f"{name}_1", f"{name}_pretrain_1"]

    def steps(run, tag):
        return [event.step for event in EventAccumulator(str(tmp_path / run)).Reload().Scalars(tag)]

    assert steps(f"{name}_1", "offline/loss") == [20]
    assert steps(f"{name}_1", "train/loss") == steps(f"{name}_1", "rollout/ep_rew_mean") == [40]
    assert steps(f"{name}_pretrain_1", "train/loss") == [7]


def test_schedules_run_on_the_clock_of_the_call(case, phase):
    model = case.model(demonstrations=case.demos(), learning_rate=lambda left: 1e-3 * left, learning_starts=0)
    rates = []
    run(model, phase, 10, Each(lambda _: rates.append(model.policy.optimizer.param_groups[0]["lr"])))
    np.testing.assert_allclose(rates, 1e-3 * (1 - np.arange(10) / 10))


def test_callbacks_can_edit_a_step_before_it_is_stored(case):
    model = case.model().learn(4, Each(lambda callback: callback.locals["rewards"].fill(7)))
    assert model.replay_buffer.rewards[:5, 0].tolist() == [7, 7, 7, 7, 0]


@only(NAF, NAC)
def test_environments_in_subprocesses(case):
    test_several_environments(case, SubprocVecEnv)


def test_several_environments(case, vec_env=DummyVecEnv):
    env = make_vec_env(case.env, 2, vec_env_cls=vec_env)
    model = case.model(env, demonstrations=case.demos(), gradient_steps=-1).learn(40)
    env.close()
    assert (model.replay_buffer.size(), model._n_updates) == (20, 20 + 36)
    assert model.replay_buffer.timeouts.sum() == 4


def test_train_freq_in_episodes(case):
    seen = []
    case.model(train_freq=(1, "episode"), gradient_steps=3).learn(30, Each(lambda c: seen.append(c.model._n_updates)))
    assert seen == [0] * 10 + [3] * 10 + [6] * 10


@pytest.mark.parametrize("n_envs", [1, 3])
def test_a_target_interval_is_a_hard_copy_counted_in_updates(case, n_envs):
    model = case.model(make_vec_env(case.env, n_envs), target_update_interval=4)
    in_step = {}
    model.learn(
        60,
        Each(lambda _: in_step.update({model._n_updates: th.equal(weights(model.q_net), weights(model.q_net_target))})),
    )
    assert len(in_step) > 12
    assert all(equal == (n_updates % 4 == 0) for n_updates, equal in in_step.items())


def test_a_soft_target_update(case):
    model = case.model(tau=0.25).learn(10)
    before = weights(model.q_net_target)
    model.train(1, 8)
    th.testing.assert_close(weights(model.q_net_target), 0.75 * before + 0.25 * weights(model.q_net))


def test_vec_normalize_sees_demonstrations_once_and_normalises_them_once(case):
    space = spaces.Box(100, 300, (3,), np.float32)
    env = VecNormalize(DummyVecEnv([lambda: case.env(space)]), gamma=0.5)
    demos = case.demos(case.env(space))
    model = case.model(env, demonstrations=demos, n_steps=1).learn(0).pretrain(2)
    assert env.obs_rms.count == pytest.approx(len(demos.states), abs=0.01)
    np.testing.assert_allclose(env.obs_rms.mean, demos.states.mean(0), rtol=1e-4)
    returns = [
        sum(0.5**k * rewards[t - k] for k in range(t + 1))
        for rewards in demos.rewards.reshape(3, 10)
        for t in range(10)
    ]
    assert env.ret_rms.var == pytest.approx(np.var(returns), rel=1e-3)

    batch = model.replay_buffer.sample(400, env)
    np.testing.assert_allclose(
        np.unique(batch.observations.cpu(), axis=0), np.unique(env.normalize_obs(demos.observations), axis=0)
    )
    np.testing.assert_allclose(np.unique(batch.rewards.cpu()), np.sort(env.normalize_reward(demos.rewards)))
    model.learn(20)
    assert model.replay_buffer.observations[:20].min() >= 100
    assert model.replay_buffer.sample(100, env).observations.abs().max() < 3


def test_frame_stacking_over_a_contrib_wrapper(case):
    def make():
        return TimeFeatureWrapper(case.env(), max_steps=10)

    model = case.model(VecFrameStack(DummyVecEnv([make]), 2), demonstrations=case.demos(make())).learn(20)
    # The last entry of each frame is the time left.
    np.testing.assert_allclose(
        model.demonstrations.observations[:10, 3::4], model.replay_buffer.observations[:10, 0, 3::4]
    )


@pytest.mark.parametrize("with_demos", [False, True])
def test_her_relabels_online_data_beside_the_demonstrations(case, with_demos, tmp_path):
    env = BitFlippingEnv(4, continuous=isinstance(case.action_space, spaces.Box), max_steps=8)
    demos = case.demos(env, 4) if with_demos else None
    settings = {"replay_buffer_class": HerReplayBuffer, "learning_starts": 0, "gradient_steps": 2}
    model = case.model(env, "MultiInputPolicy", demonstrations=demos, **settings).learn(45).learn(10)
    assert model._n_updates > 80
    model.save_replay_buffer(tmp_path / "buffer")
    model = case.model(env, "MultiInputPolicy", **settings)
    model.load_replay_buffer(tmp_path / "buffer")
    assert np.count_nonzero(model.replay_buffer.ep_length) == 55
    rewards = model.learner.replay.sample(4000, 0.5, 1).rewards.cpu()
    assert rewards[2000:].mean() > model.replay_buffer.rewards[:55].mean() + 0.1
    if with_demos:
        assert rewards[:2000].mean() == pytest.approx(demos.rewards.mean(), abs=0.04)


class Extractor(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, 4)
        self.layers = th.nn.Sequential(th.nn.Linear(3, 4), th.nn.BatchNorm1d(4), th.nn.Dropout(0.5))
        self.unused = th.nn.Linear(1, 1)

    def forward(self, obs):
        self.last_input = obs
        return self.layers(obs)


def test_a_custom_extractor_gets_raw_observations_and_the_right_mode(case):
    model = case.model(policy_kwargs={"features_extractor_class": Extractor}).learn(30)
    norm, target_norm = (net.features_extractor.layers[1] for net in (model.q_net, model.q_net_target))
    # PCL also learns from the rest of each path.
    assert norm.num_batches_tracked == model._n_updates * (2 if case.algorithm is PCL else 1)
    assert th.equal(norm.running_mean, target_norm.running_mean)
    obs = observations(model.observation_space)
    np.testing.assert_array_equal(model.policy.value(obs), model.policy.value(obs))
    np.testing.assert_array_equal(model.policy.acting_net.features_extractor.last_input.cpu(), obs)


def test_a_custom_optimiser_and_gradient_clipping(case):
    settings = {"learning_rate": 0.5, "max_grad_norm": 0.01, "policy_kwargs": {"optimizer_class": th.optim.SGD}}
    model = case.model(**settings, **case.model_free).learn(10)
    before = weights(model.q_net)
    model.train(1, 8)
    assert (weights(model.q_net) - before).norm().item() == pytest.approx(0.005, rel=1e-3)


class TorchsAdam(th.optim.Adam):
    """A subclass is stepped by torch's own step()."""


def test_the_direct_adam_step_is_torchs(case):
    def train(kind):
        policy_kwargs = {"optimizer_class": kind, "optimizer_kwargs": {"betas": (0.8, 0.9), "eps": 1e-4}}
        return weights(case.model(demonstrations=case.demos(), policy_kwargs=policy_kwargs).learn(0).q_net)

    th.testing.assert_close(train(th.optim.Adam), train(TorchsAdam))


def test_a_script_that_gave_sac_a_demo_buffer_runs_unchanged(case):
    kwargs = {"demonstrations": case.demos(), "demo_fraction": 0.1, "n_steps": 2, "gamma": 0.99}
    model = case.model(replay_buffer_class=DemoReplayBuffer, replay_buffer_kwargs=kwargs).learn(10)
    assert (len(model.demonstrations), model.demo_fraction, model.n_steps, len(kwargs)) == (30, 0.1, 2, 4)
    assert greedy(model, model.observation_space.sample()) in model.action_space


@pytest.mark.parametrize("optimizer", [th.optim.Adam, th.optim.SGD])
def test_layers_can_be_frozen_and_thawed_between_updates(case, optimizer):
    model = case.model(policy_kwargs={"optimizer_class": optimizer}).learn(10)
    for trainable in (False, True):
        trunk = model.q_net.value_net.requires_grad_(trainable)
        before = weights(trunk)
        model.train(2)
        assert th.equal(weights(trunk), before) != trainable


def test_a_policy_subclass_that_filters_predict_chooses_the_actions(case):
    case.action_space.seed(0)
    safe = case.action_space.sample()

    class Filtered(case.algorithm.policy_aliases["MlpPolicy"]):
        def predict(self, observation, *args, **kwargs):
            return np.array([safe] * len(observation)), None

    env = case.env()
    case.model(env, Filtered, learning_starts=0).learn(8)
    np.testing.assert_allclose(env.unwrapped.actions, [safe] * 8, rtol=1e-5)


def test_divergence_is_an_error(case):
    model = case.model(demonstrations=case.demos(), learning_rate=1e30, policy_kwargs={"optimizer_class": th.optim.SGD})
    with pytest.raises(FloatingPointError, match="learning_rate"):
        model.pretrain(50)


def test_many_updates_sample_and_log_once(case, distrust):
    model = case.model(train_freq=(1, "episode")).learn(10)
    sizes, keys, sample = [], [], model.learner.replay.draw
    model.learner.replay.draw = lambda size, *args: sizes.append(size) or sample(size, *args)
    model.logger.record = lambda key, *args, **kwargs: keys.append(key)
    model.train(10, 8)
    assert (sizes, keys.count("train/loss"), model._n_updates) == ([80], 1, 11)
