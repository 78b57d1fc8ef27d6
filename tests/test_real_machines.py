"""Offsets, dead time, changes of the machine, and limits on its readings, on a plant with a known law."""

from collections import deque

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit

from sb3_naf import NAF, Limits, record_demonstrations
from tests.toys import Noise, greedy


class Level(gym.Env):
    """x' = 0.9 x + gain a, with the action some steps late. The reward is highest at ``goal``."""

    observation_space, action_space = spaces.Box(-20, 20, (1,)), spaces.Box(-1, 1, (1,))

    def __init__(self, delay=0, goal=0.0, noise=0.01):
        self.delay, self.goal, self.noise, self.gain, self.levels = delay, goal, noise, 0.5, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.pipe = self.np_random.uniform(-1, 1), deque([0.0] * self.delay)
        return np.float32([self.x]), {}

    def step(self, action):
        self.pipe.append(action[0])
        self.x = 0.9 * self.x + self.gain * self.pipe.popleft()
        self.levels.append(self.x)
        reading = np.float32([self.x + self.np_random.normal(0, self.noise)])
        return reading, -(float(reading[0] - self.goal) ** 2), False, False, {}


def small(env, **settings):
    return NAF("MlpPolicy", env, policy_kwargs={"net_arch": [32]}, batch_size=64, seed=0, **settings)


def noisy_log(env, n_episodes, seed=0):
    rng = np.random.default_rng(seed)
    return record_demonstrations(lambda obs: np.clip(rng.normal(-0.2 * obs, 0.4), -1, 1), env, n_episodes, seed=seed)


@pytest.mark.parametrize("imagination", [False, True])
def test_an_offset_changes_no_action_and_is_part_of_the_value(imagination):
    def train(offset):
        env = gym.wrappers.TransformReward(TimeLimit(Level(), 10), lambda reward: reward + offset)
        settings = {"imagination": imagination, "gamma": 0.9, "learning_starts": 10, "gradient_steps": 3}
        return small(env, **settings).learn(100)

    obs, (low, high) = np.float32([[-1], [1]]), (train(offset) for offset in (-1000, 1000))
    np.testing.assert_allclose(greedy(low, obs), greedy(high, obs), atol=0.1)
    assert (greedy(high, obs) * obs).max() < -0.3
    np.testing.assert_allclose([low.policy.value(obs), high.policy.value(obs)], [[-1e4] * 2, [1e4] * 2], atol=15)


class Cliff(Noise):
    """It pays about ``offset`` a step. From step 30 on, a positive action ends the episode."""

    def __init__(self, offset):
        super().__init__(spaces.Box(-1, 1, (1,)), spaces.Box(-1, 1, (1,)))
        self.offset = offset

    def step(self, action):
        obs, reward, *_ = super().step(action)
        return obs, self.offset + 0.1 * reward, len(self.actions) > 30 and action[0] > 0, False, {}


@pytest.mark.parametrize("offset", [100, -100])
def test_where_episodes_terminate_the_offset_says_whether_to_end_them(offset):
    model = small(TimeLimit(Cliff(offset), 20), imagination=False, gamma=0.9, learning_starts=10, n_steps=1)
    assert model.learn(30).q_net.value_offset.item() == pytest.approx(10 * offset, rel=0.01)
    model.learn(500, reset_num_timesteps=False)
    assert model.q_net.value_offset == 0 and greedy(model, np.float32([0])) * offset < 0


@pytest.mark.parametrize(
    ("delay", "noise", "history", "named"), [(3, 0.01, 0, 3), (2, 0.01, 1, 2), (3, 0.01, 3, None), (0, 0.03, 0, None)]
)
def test_assess_names_the_history_that_a_dead_time_needs(delay, noise, history, named):
    env = TimeLimit(Level(delay, noise=noise), 50)
    model = small(env, demonstrations=noisy_log(env, 6), history=history, offline_steps=5).learn(0)
    advice = model.assess(noisy_log(env, 6, seed=1)).advice
    assert f"history={named}." in advice if named else "history" not in advice


@pytest.mark.parametrize("gain", [0.5, -0.5])
def test_a_flipped_sign_is_noticed_and_learnt_and_an_unchanged_machine_is_not_forgotten(gain):
    plant = Level()
    model = small(TimeLimit(plant, 10), gradient_steps=3).learn(100)
    plant.gain = gain
    model.learn(60, reset_num_timesteps=False)
    assert model.knowledge.changed_step == (0 if gain > 0 else pytest.approx(100, abs=4))
    assert greedy(model, np.float32([1])) * gain < -0.25


def test_the_readings_stay_in_their_range_and_a_goal_inside_it_is_still_reached():
    def highest(goal, limits):
        plant = Level(goal=goal)
        env = TimeLimit(plant, 30)
        model = small(env, demonstrations=noisy_log(TimeLimit(Level(goal=goal), 30), 4), offline_steps=200)
        model.limits, model.gradient_steps = limits, 8
        model.approve(lambda obs: np.clip(-obs, -1, 1))
        model.learn(60)
        return max(plant.levels)

    limits = Limits(observations=spaces.Box(-2, 2, (1,)))
    assert highest(4.0, limits) < 2 < highest(4.0, None)
    assert 1.4 < highest(1.5, limits) < 2


def test_imagined_actions_keep_to_the_limits():
    env = TimeLimit(Level(), 30)
    model = small(env, demonstrations=noisy_log(env, 2), limits=Limits(max_change=0.1), offline_steps=20).learn(0)
    planner = model.learner.planner
    states = planner.machine.state.forward(th.tensor([[0.0, 0.9], [1.0, -0.5]])).float()
    assert planner.units.limited(th.zeros(2, 1), planner.machine, states).ravel().tolist() == pytest.approx(
        [0.8, -0.4], abs=1e-4
    )
    paths = model.assess(noisy_log(env, 1, seed=1))._first_episode[2]
    assert 0 < np.abs(np.diff(paths.actions, axis=0)).max() <= 0.101
