import gymnasium as gym
import numpy as np
import pytest

from sb3_naf.envs.beam_steering import response_matrix

ID = "sb3_naf/BeamSteering-v0"


def corrected_share(env, act, n_episodes=100):
    corrected = []
    for seed in range(n_episodes):
        obs, done = env.reset(seed=seed)[0], False
        while not done:
            obs, _, terminated, truncated, info = env.step(act(obs))
            done = terminated or truncated
        assert info["is_success"] == terminated
        corrected.append(terminated)
    return np.mean(corrected)


def test_the_response_matrix_is_that_of_a_tracked_particle():
    rng = np.random.default_rng(3)
    beta, advance = rng.uniform(5, 25, 20), np.radians(rng.uniform(25, 60, 20))
    expected = np.zeros((10, 10))
    for corrector in range(10):
        position, angle = 0.0, 1.0
        for element in range(2 * corrector + 1, 20):
            before, after, cos, sin = (
                beta[element - 1],
                beta[element],
                np.cos(advance[element]),
                np.sin(advance[element]),
            )
            position, angle = (
                (after / before) ** 0.5 * cos * position + (after * before) ** 0.5 * sin * angle,
                -sin / (after * before) ** 0.5 * position + (before / after) ** 0.5 * cos * angle,
            )
            if element % 2:
                expected[element // 2, corrector] = position
    np.testing.assert_allclose(response_matrix(3), expected, atol=1e-9)


def test_only_the_response_seed_chooses_the_machine():
    env = gym.make(ID, response_seed=1).unwrapped
    env.reset(seed=2)
    assert np.array_equal(env.response, response_matrix(1)) and not np.allclose(env.response, response_matrix(2))


@pytest.mark.parametrize("response_seed", range(3))
def test_the_inverse_response_corrects_every_orbit_and_chance_does_not(response_seed):
    env = gym.make(ID, response_seed=response_seed)
    env.action_space.seed(0)
    inverse = np.linalg.pinv(env.unwrapped.response, 0.02)
    assert corrected_share(env, lambda obs: -inverse @ obs) == 1
    assert corrected_share(env, lambda obs: np.zeros(10)) == 0
    assert corrected_share(env, lambda obs: env.action_space.sample()) < 0.05


def test_changes_and_kicks_stop_at_their_limits():
    env = gym.make(ID).unwrapped
    env.reset(seed=0)
    start = env.kicks.copy()
    env.step(np.full(10, 5.0))
    np.testing.assert_allclose(env.kicks - start, 0.3)
    readings = np.array([env.step(np.ones(10))[0] for _ in range(500)])[5:]
    np.testing.assert_allclose(readings.mean(0), env.response.sum(1) * 0.9, atol=0.02)
    np.testing.assert_allclose(readings.std(0), 0.1, atol=0.015)


def test_the_reward_is_minus_the_size_of_the_measured_orbit():
    env = gym.make(ID)
    env.reset(seed=0)
    obs, reward, *_ = env.step(np.zeros(10, np.float32))
    assert reward == pytest.approx(-np.linalg.norm(obs) / 10**0.5)


@pytest.mark.parametrize("action", [np.zeros(9), np.full(10, np.nan), 0.1])
def test_a_bad_action_is_refused_and_moves_nothing(action):
    env = gym.make(ID).unwrapped
    env.reset(seed=0)
    start = env.kicks.copy()
    with pytest.raises(ValueError, match="10 finite changes"):
        env.step(action)
    assert np.array_equal(env.kicks, start)


@pytest.mark.parametrize("seed", [None, -1, 0.5])
def test_a_bad_response_seed_is_refused(seed):
    with pytest.raises(ValueError, match="response_seed"):
        gym.make(ID, response_seed=seed)


def test_the_picture_shows_the_orbit():
    env = gym.make(ID, render_mode="rgb_array").unwrapped
    env.reset(seed=0)
    bars = (env.render()[:, 16::32] == (40, 90, 180)).all(2)
    np.testing.assert_allclose((bars[:120].sum(0) - bars[121:].sum(0)) / 6, env.response @ env.kicks, atol=0.2)
