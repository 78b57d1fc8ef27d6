"""Pre-training from the two spaces alone."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_naf import NAC, NAF, load_demonstrations
from tests.toys import IMAGE, NAC_CASE, VECTOR, only, weights

LOG = Path(__file__).parent / "data" / "demonstrations" / "pendulum_log.csv"
SMALL = {"offline_steps": 5, "batch_size": 8, "buffer_size": 100, "learning_starts": 2, "gradient_steps": 1, "seed": 0}


@pytest.mark.parametrize("algorithm", [NAF, NAC])
def test_from_a_csv_file_to_the_machine(algorithm, tmp_path):
    env = gym.make("Pendulum-v1")
    demos = load_demonstrations(LOG, (env.observation_space, env.action_space), max_episode_steps=200)
    np.testing.assert_array_equal(demos.states, load_demonstrations(LOG, env).states)
    train, held_out = demos.split(0.3)
    model = algorithm("MlpPolicy", None, demonstrations=train, **SMALL).learn(0)
    model.pretrain(4, CheckpointCallback(4, tmp_path))
    assert model.get_env() is None

    held_out.save(tmp_path / "held_out")
    loaded = algorithm.load(tmp_path / "rl_model_4_steps")
    assert loaded.assess(tmp_path / "held_out").bellman_error == model.assess(held_out).bellman_error
    loaded = algorithm.load(tmp_path / "rl_model_4_steps", make_vec_env("Pendulum-v1", 2), demonstrations=train)
    assert loaded.learn(6)._n_updates == 5 + 4 + 2
    model.set_env(env)
    assert model.learn(6)._n_updates == 5 + 4 + 4


def assert_trains_as_with_an_environment(case, policy, space):
    env = case.env(space)
    demos = load_demonstrations(case.demos(env), (space, case.action_space))
    alone, connected = (case.algorithm(policy, e, demonstrations=demos, **SMALL).learn(0) for e in (None, env))
    assert alone.observation_space == connected.observation_space
    assert th.equal(weights(alone.policy), weights(connected.policy))
    alone.set_env(env)
    assert alone.learn(4).replay_buffer.size() == 4


def test_it_trains_as_with_an_environment(case):
    assert_trains_as_with_an_environment(case, "MlpPolicy", VECTOR)


@only(NAC)
@pytest.mark.parametrize(
    ("policy", "space"), [("CnnPolicy", IMAGE), ("MultiInputPolicy", spaces.Dict({"image": IMAGE, "vector": VECTOR}))]
)
def test_channels_last_images_are_transposed_as_with_an_environment(case, policy, space):
    assert_trains_as_with_an_environment(case, policy, space)


def test_steps_are_refused_before_any_offline_work(case):
    model = case.algorithm("MlpPolicy", None, demonstrations=case.demos(), **SMALL)
    with pytest.raises(ValueError, match=r"no environment.*set_env"):
        model.learn(1)
    assert (model._n_updates, model.pending_offline_steps) == (0, 5)


def test_refusals():
    for source in (None, LOG):
        with pytest.raises(ValueError, match=r"load_demonstrations\(source, \(observation_space, action_space\)\)"):
            NAC("MlpPolicy", None, demonstrations=source)
    with pytest.raises(ValueError, match="Use NAC"):
        NAF("MlpPolicy", None, demonstrations=NAC_CASE.demos())
    with pytest.raises(ValueError, match="HerReplayBuffer needs an environment"):
        NAC("MlpPolicy", None, demonstrations=NAC_CASE.demos(), replay_buffer_class=HerReplayBuffer)
    with pytest.raises(TypeError, match=r"\(observation_space, action_space\)"):
        load_demonstrations(LOG, VECTOR)


def test_raw_and_normalised_training_do_not_mix(tmp_path):
    demos, env = NAC_CASE.demos(), VecNormalize(make_vec_env(NAC_CASE.env))
    model = NAC("MlpPolicy", None, demonstrations=demos, **SMALL).learn(0)
    model.set_env(env)
    with pytest.raises(ValueError, match="without VecNormalize"):
        model.learn(1)
    assert env.obs_rms.count < 1

    NAC("MlpPolicy", env, demonstrations=demos, **SMALL).learn(0).save(tmp_path / "model")
    model = NAC.load(tmp_path / "model", demonstrations=demos)
    for call in (lambda: model.assess(demos), lambda: model.pretrain(1)):
        with pytest.raises(ValueError, match="trained under VecNormalize"):
            call()


def test_the_seed_reaches_an_environment_that_is_connected_later():
    def first_observation():
        model = NAC("MlpPolicy", None, demonstrations=load_demonstrations(LOG, "Pendulum-v1"), **SMALL).learn(0)
        model.set_env(gym.make("Pendulum-v1"))
        return model.learn(1).replay_buffer.observations[0]

    np.testing.assert_array_equal(first_observation(), first_observation())
