"""Learning and judging discrete actions through the model of the machine."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit

from sb3_naf import NAC, record_demonstrations
from sb3_naf.envs.toy_minecraft import LONG_PATH, RIGHT, UP
from sb3_naf.learning import losses
from sb3_naf.learning.auditions import hold_audition
from tests.toys import NAC_CASE, greedy, random_demos


class Plane(gym.Env):
    """Each of two factors moves one coordinate by -0.2, 0 or 0.2."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.MultiDiscrete([3, 3], start=[-1, -1])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.x, {}

    def step(self, action):
        self.x = (self.x + 0.2 * action + self.np_random.normal(0, 0.01, 2)).astype(np.float32)
        return self.x, float(reward(None, action[None], self.x[None], None)[0]), False, False, {}


def reward(observations, actions, next_observations, terminated):
    return -np.abs(next_observations).sum(1) - 0.01 * np.abs(actions).sum(1)


def test_choices_are_ranked_by_their_mean_gain_and_not_by_a_vote():
    gains = th.tensor([[1.0, 0.0]] * 9 + [[-200.0, 0.0]])
    logits = th.zeros(1, 2, requires_grad=True)
    (slope,) = th.autograd.grad(losses.ranking_loss(logits.expand(10, 2), gains, 0.0, 30.0), logits)
    assert slope[0, 0] > 0 > slope[0, 1]


def test_the_ranking_settles_where_the_odds_are_the_lead_over_the_tie():
    # The one lead of 2 is four times the mean of the four pairs.
    logits = th.tensor([[np.log((4 + 0.5) / 0.5), 0.0]], requires_grad=True)
    (slope,) = th.autograd.grad(losses.ranking_loss(logits, th.tensor([[2.0, 0.0]]), 0.5, 30.0), logits)
    assert slope.abs().max() < 1e-6


@pytest.mark.parametrize("reward_fn", [None, reward], ids=["learnt", "known"])
def test_a_random_log_gives_the_best_choices_and_an_interval_that_holds_their_return(reward_fn):
    env = TimeLimit(Plane(), 10)
    model = NAC("MlpPolicy", env, demonstrations=random_demos(env, 30), reward_fn=reward_fn, offline_steps=600, seed=0)
    states = np.float32([[0.6, -0.6], [-0.5, 0.5], [0.7, 0.4]])
    np.testing.assert_array_equal(greedy(model.learn(0), states), -np.sign(states))

    def play(policy):
        return [record_demonstrations(policy, env, 1, seed=seed) for seed in range(100, 106)]

    check = model.assess(play(lambda obs: env.action_space.sample()))
    low, high = check.estimated_return
    assert check.verdict == "better" and low < np.mean([run.episode_returns for run in play(model)]) < high
    assert check.plot().axes


def test_a_log_that_never_leaves_its_path_is_not_left_for_the_water():
    moves, env = iter(LONG_PATH * 20), gym.make("sb3_naf/ToyMinecraft-v0")
    demos = record_demonstrations(lambda obs: next(moves), env, 20)
    model = NAC("MlpPolicy", env, demonstrations=demos, offline_steps=1500, seed=0).learn(0)
    assert model.knowledge.n_rehearsals == 300
    np.testing.assert_array_equal(record_demonstrations(model, env, 1).actions, LONG_PATH)


def test_own_steps_enter_the_batches_gradually_unless_their_share_is_given():
    shares = []
    for settings in ({}, {"demo_fraction": 0.25}):
        model = NAC_CASE.model(demonstrations=NAC_CASE.demos(), imagination=False, **settings).learn(10)
        model.progress.n_steps = 2000
        batch = model.learner.objective.draw(model.learner.replay, model.progress, 800, model.demo_fraction)
        shares.append(float(batch.demonstrated.mean()))
    assert shares == [0.625, 0.25]


def test_a_choice_that_the_log_never_made_is_ranked_last():
    env = gym.make("MountainCar-v0")
    demos = record_demonstrations(lambda obs: 2 * int(obs[1] > 0), env, 3, seed=0)
    model = NAC("MlpPolicy", env, demonstrations=demos, offline_steps=10, kl_coef=0, seed=0).learn(0)
    gains = model.learner.planner.imagine(256).actions
    assert (gains[:, 1] == gains.amin(1)).all() and gains.std() > 0


@pytest.mark.parametrize("is_better", [True, False])
def test_trained_choices_act_only_once_they_have_done_as_well_in_the_model(is_better):
    env = TimeLimit(Plane(), 10)
    model = NAC("MlpPolicy", env, demonstrations=random_demos(env, 30), offline_steps=250, seed=0).learn(0)
    states, planner = np.float32([[0.6, -0.6], [-0.5, 0.5]]), model.learner.planner
    model.q_net.load_state_dict(model.q_net_target.state_dict())
    spoilt = (model.q_net_target if is_better else model.q_net).advantage_net
    spoilt.weights[-1].data.neg_(), spoilt.biases[-1].data.neg_()
    assert (greedy(model, states) == np.sign(states) * (1 if is_better else -1)).all()
    hold_audition(planner.machine, planner._starts, planner.units, model.settings.choosing)
    np.testing.assert_array_equal(greedy(model, states), -np.sign(states))


def test_a_reward_that_only_varies_at_the_end_is_exact_even_for_its_rarer_value():
    env, moves = gym.make("sb3_naf/ToyMinecraft-v0"), iter(LONG_PATH * 30 + (UP, RIGHT))
    demos = record_demonstrations(lambda obs: next(moves), env, 31)
    machine = NAC("MlpPolicy", env, demonstrations=demos, offline_steps=1, seed=0).learn(0).learner.planner.machine
    goal_and_water = machine.state.forward(th.tensor([[6.0, 3], [1, 2]])).float().expand(2, -1, -1)
    for ended, expected in ((0, [0, 0]), (1, [1, 0])):
        rewards = machine.draw(2).outcome(th.randn(2, 2, 2), th.randn(2, 2, 4), goal_and_water, ended)[0]
        np.testing.assert_allclose(machine.reward.undo(rewards)[..., 0], [expected] * 2, atol=1e-6)
