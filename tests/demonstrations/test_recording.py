import signal

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize

from sb3_naf.demonstrations import RecordingError, record_demonstrations
from tests.demonstrations.helpers import Faulty, Noise, assert_same


def test_the_recording_replays_in_the_environment():
    demos = record_demonstrations(lambda observation: int(observation[2] > 0), "CartPole-v1", 3, seed=1)
    env = gym.make("CartPole-v1")
    observation, _ = env.reset(seed=1)
    for row, action in enumerate(demos.actions):
        np.testing.assert_array_equal(demos.observations[row], observation)
        assert action == (observation[2] > 0)
        observation, reward, terminated, _, _ = env.step(action)
        np.testing.assert_array_equal(demos.next_observations[row], observation)
        assert (demos.rewards[row], demos.terminated[row]) == (reward, terminated)
        if terminated:
            observation, _ = env.reset()
    assert demos.n_episodes == 3


@pytest.mark.parametrize(("limit", "terminations"), [(4, 0), (5, 2)])
def test_a_termination_at_the_limit_is_a_termination(limit, terminations):
    demos = record_demonstrations(lambda observation: 0, TimeLimit(Noise(length=5), limit), 2)
    assert (demos.terminated.sum(), demos.truncated.sum()) == (terminations, 2 - terminations)


def test_short_episodes_are_not_favoured():
    env = DummyVecEnv([lambda: Noise(length=1), lambda: Noise(length=9)])
    assert record_demonstrations(lambda observation: 0, env, 4).episode_lengths.tolist() == [1, 1, 9, 9]


def test_actions_are_checked_and_clipped_before_they_are_taken():
    env = Noise()
    assert (record_demonstrations(lambda observation: 30.0, env, 1).actions == 1).all()
    with pytest.raises(RecordingError, match=r"episode 0, step 0.*policy.*action is nan.*\nNo episode"):
        record_demonstrations(lambda observation: np.nan, env, 1)
    assert np.ravel(env.taken).tolist() == [1] * 5


def test_random_actions_have_their_share_and_are_seeded():
    def record(env):
        return record_demonstrations(lambda observation: 0.0, env, 1, random_fraction=0.3, seed=0)

    env = Noise(length=600)
    demos = record(env)
    assert np.mean(demos.actions != 0) == pytest.approx(0.3, abs=0.06)
    np.testing.assert_array_equal(demos.actions, env.taken)
    assert_same(record(Noise(length=600)), demos)


def test_a_controller_is_reset_before_each_episode():
    class Counter:
        def reset(self):
            self.count = 0

        def __call__(self, observation):
            self.count += 1
            return self.count

    env = Noise(action_space=spaces.Discrete(9), length=3)
    assert record_demonstrations(Counter(), env, 2).actions.tolist() == [1, 2, 3, 1, 2, 3]
    with pytest.raises(ValueError, match="several environments"):
        record_demonstrations(Counter(), DummyVecEnv([Noise, Noise]), 2)


def test_a_model_sees_normalised_values_and_raw_ones_are_recorded():
    env = VecNormalize(DummyVecEnv([Noise]), clip_obs=0.5)
    env.obs_rms.mean += 3
    model = PPO("MlpPolicy", env, seed=0)
    demos = record_demonstrations(model, env, 2, seed=0)
    raw = record_demonstrations(lambda observation: 0, Noise(), 2, seed=0)
    np.testing.assert_array_equal(demos.states, raw.states)
    np.testing.assert_array_equal(demos.rewards, raw.rewards)
    expected, _ = model.predict(env.normalize_obs(demos.observations), deterministic=True)
    np.testing.assert_allclose(demos.actions, expected, atol=1e-7)
    assert env.training and isinstance(env.venv, DummyVecEnv) and (env.obs_rms.mean == 3).all()
    with pytest.raises(ValueError, match="trained under VecNormalize"):
        record_demonstrations(model, Noise(), 1)


def test_frames_stacked_after_normalising_are_recorded_raw():
    def record(env):
        return record_demonstrations(lambda observation: 0, VecFrameStack(env, 2), 2, seed=0)

    assert_same(record(VecNormalize(DummyVecEnv([Noise]))), record(DummyVecEnv([Noise])))


@pytest.mark.parametrize(
    ("fault", "n_taken", "message"),
    [
        ("policy", 13, "step 3.*action is nan"),
        ("observation", 13, r"step 2.*observation\[1\] is nan"),
        ("observation", 15, r"step 4.*observation\[1\] is nan"),
        ("reward", 13, "step 2.*reward is inf"),
        ("step", 13, "step 2. OSError: unplugged"),
        ("reset", 10, "step 0. OSError: unplugged"),
        ("first observation", 10, r"step 0.*observation\[1\] is nan"),
    ],
)
def test_a_fault_stops_at_once_and_keeps_the_finished_episodes(fault, n_taken, message):
    env = Faulty(fault, n_taken)

    def policy(observation):
        return np.nan if fault == "policy" and len(env.taken) == n_taken else 0

    with pytest.raises(RecordingError, match=rf"episode 2, {message}.*\n.*\(2\).*`demonstrations`") as caught:
        record_demonstrations(policy, env, 9, seed=0)
    assert len(env.taken) == n_taken
    assert_same(caught.value.demonstrations, record_demonstrations(lambda observation: 0, Noise(), 2, seed=0))


def test_a_fault_keeps_what_another_environment_finishes_on_that_step():
    env = VecNormalize(DummyVecEnv([lambda: Faulty("reward", 5), Noise]))
    with pytest.raises(RecordingError, match=r"step 4 of environment 0.*environment 0: reward is inf") as caught:
        record_demonstrations(lambda observation: 0, env, 4)
    assert caught.value.demonstrations.episode_lengths.tolist() == [5]
    assert env.training and type(env.venv.envs[1]) is Noise


def test_a_failure_to_close_keeps_the_episodes(monkeypatch):
    monkeypatch.setitem(
        gym.registry, "Faulty-v0", gym.envs.registration.EnvSpec("Faulty-v0", lambda: Faulty("close", 10))
    )
    with pytest.raises(RecordingError, match="unplugged") as caught:
        record_demonstrations(lambda observation: 0, "Faulty-v0", 2)
    assert caught.value.demonstrations.n_episodes == 2


def test_ctrl_c_during_a_reset_keeps_the_episode_before_it():
    with pytest.warns(UserWarning, match="keeping 1 of 9"):
        assert len(record_demonstrations(lambda observation: 0, Faulty("reset", 5, KeyboardInterrupt), 9)) == 5


@pytest.mark.parametrize("stop", [lambda: signal.default_int_handler(2, None), lambda: signal.raise_signal(15)])
def test_ctrl_c_and_sigterm_keep_every_step(stop):
    env = Noise()

    def policy(observation):
        if len(env.taken) == 12:
            stop()
        return 0

    with pytest.warns(UserWarning, match="keeping 2 of 9 episodes, and 1 unfinished"):
        demos = record_demonstrations(policy, env, 9)
    assert (demos.episode_lengths.tolist(), demos.truncated.tolist()) == ([5, 5, 2], [False] * 11 + [True])
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    with pytest.raises(KeyboardInterrupt):
        record_demonstrations(policy, env, 9)


def one_array():
    class OneArray(gym.Env):
        observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(1)
        state = np.zeros(1, np.float32)

        def reset(self, *, seed=None, options=None):
            self.state[:] = 0
            return self.state, {}

        def step(self, action):
            self.state += 1
            return self.state, 0.0, False, bool(self.state[0] == 2), {}

    return OneArray()


@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: VecNormalize(DummyVecEnv([lambda: env]))])
def test_an_environment_that_returns_one_array(wrap):
    assert record_demonstrations(lambda observation: 0, wrap(one_array()), 2).states.ravel().tolist() == [0, 1, 2] * 2


def test_a_final_observation_that_another_process_overwrote_is_refused():
    env = SubprocVecEnv([one_array], start_method="fork")
    try:
        with pytest.raises(RecordingError, match=r"overwrote the final observation.*return a copy"):
            record_demonstrations(lambda observation: 0, env, 2)
    finally:
        env.close()
