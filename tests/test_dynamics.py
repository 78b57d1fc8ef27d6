"""The model of a machine, against closed forms and machines whose laws are known."""

from dataclasses import replace

import numpy as np
import pytest
import torch as th

from sb3_naf.dynamics import ending, evidence
from sb3_naf.dynamics.changes import Changes, has_changed
from sb3_naf.dynamics.machine import Machine
from sb3_naf.dynamics.peak import Peak
from sb3_naf.dynamics.regression import Regression
from sb3_naf.dynamics.settings import Modelling
from sb3_naf.dynamics.starts import find_starts
from sb3_naf.dynamics.transitions import Memory, Transitions

SETTINGS = replace(Modelling(), n_waves=48)
A, B = th.tensor([[0.9, 0.2], [-0.1, 0.8]]).double(), th.tensor([[0.5, 0.0], [0.2, -0.4]]).double()


@pytest.fixture(autouse=True)
def seeded():
    th.manual_seed(0)


def randn(*shape):
    return th.randn(*shape, dtype=th.float64)


def linear(states, actions):
    return states @ A + actions @ B


def distance(states, actions, next_states, ended):
    return -next_states.norm(dim=1)


def at_random(states):
    return 2 * th.rand(len(states), 2, dtype=th.float64) - 1


def record(law=linear, controller=at_random, reward=distance, n_episodes=10, length=10, n_states=2):
    states, steps = randn(n_episodes, n_states), []
    for _ in range(length):
        actions = controller(states)
        reached = law(states, actions)
        steps.append((states, actions, reward(states, actions, reached, None), reached))
        states = reached
    columns = [th.stack(column, 1).flatten(0, 1) for column in zip(*steps, strict=True)]
    return Transitions(*columns, th.zeros_like(columns[2]), th.ones(len(columns[2]), dtype=th.bool))


def fitted(steps, reward_fn=distance):
    bound = th.full_like(steps.states[0], th.inf)
    machine = Machine(-bound, bound, steps.actions.shape[1], reward_fn, SETTINGS)
    machine.fit(steps)
    return machine


def regress(x, y):
    regression = Regression([0] * x.shape[1], y.shape[1], 100.0, SETTINGS)
    return regression, regression.fit(x, y, th.arange(len(x)) % 4, th.zeros(len(x), dtype=th.bool))


def test_a_linear_function_gets_the_posterior_of_least_squares():
    x, probe = randn(200, 3), th.tensor([[2.0, -1.0, 3.0]])
    y = x @ randn(3, 1) + 0.1 * randn(200, 1)
    regression, _ = regress(x, y)
    design, row = np.c_[x, np.ones(200)], np.r_[probe[0], 1]
    weights, (squares,), *_ = np.linalg.lstsq(design, y[:, 0].numpy(), rcond=None)
    deviation = np.sqrt(squares / 196 * row @ np.linalg.solve(design.T @ design, row))
    drawn = regression.draw(2000)(probe.expand(2000, -1, -1))
    assert float(drawn.mean()) == pytest.approx(row @ weights, abs=0.3 * deviation)
    assert float(drawn.std()) == pytest.approx(deviation, rel=0.2)


def test_a_curve_is_learnt_and_the_doubt_grows_away_from_it():
    x = randn(150, 2)
    regression, fit = regress(x, (2 * x[:, :1]).sin() + 0.01 * randn(150, 1))
    near, far = regression.draw(200)(th.tensor([[0.3, 0.5], [6.0, 0.5]]).expand(200, -1, -1))[..., 0].T
    assert float(near.mean()) == pytest.approx(np.sin(0.6), abs=0.02) and far.std() > 10 * near.std()
    held_out = fit.held_out(x.float().expand(4, -1, -1))[th.arange(150) % 4, th.arange(150)]
    assert (held_out - (2 * x[:, :1]).sin()).abs().median() < 0.02


def test_errors_that_persist_count_as_fewer_rows():
    errors = randn(20_000, 1)
    for row in range(1, len(errors)):
        errors[row] += 0.6 * errors[row - 1]
    assert float(evidence.redundancy(errors, th.ones(20_000, dtype=th.bool), SETTINGS)) == pytest.approx(4, rel=0.1)


def test_a_linear_machine_is_known_after_a_few_more_steps_than_it_has_inputs():
    states, actions = randn(50, 2), at_random(range(50))
    mean, deviation = fitted(record(n_episodes=2, length=5)).forecast(states, actions)
    assert (mean - linear(states, actions)).abs().max() < 0.03 and deviation.max() < 0.1


def test_a_forecast_is_in_the_machines_units_and_its_deviation_is_the_noise():
    steps = record(lambda s, a: linear(s, a) + 0.1 * randn(*s.shape), n_episodes=40)
    steps = steps._replace(states=1e4 + 100 * steps.states, next_states=1e4 + 100 * steps.next_states)
    mean, deviation = fitted(steps, None).forecast(th.full((1, 2), 1e4 + 100).double(), th.zeros(1, 2))
    np.testing.assert_allclose(mean[0], 1e4 + 100 * A.sum(0), atol=3)
    np.testing.assert_allclose(deviation, 10, rtol=0.15)


def test_a_controller_without_noise_leaves_the_effect_of_other_actions_in_doubt():
    steps = record(controller=lambda states: -0.3 * states)
    machine = fitted(steps)
    states = machine.standardised(steps).states
    assert machine.doubt(states, steps.actions).max() < 0.01
    assert machine.doubt(states, steps.actions + 0.2).min() > 1
    assert fitted(record()).doubt(states, steps.actions + 0.2).max() < 0.01


def test_readings_that_lag_do_not_shrink_the_gain():
    steps = record(lambda s, a: s + a * (th.rand(len(s), 1) > 0.1), n_episodes=30)
    np.testing.assert_allclose(fitted(steps).forecast(th.zeros(1, 2), th.ones(1, 2))[0], 1, atol=0.02)


def test_a_coarse_sensor_is_not_mistaken_for_a_still_one():
    def creep(states, actions):
        return ((states + 0.02 * actions) / 0.1 + th.rand(states.shape)).floor() * 0.1

    steps = record(creep, n_episodes=20, length=50)
    steps = steps.take(steps.follows())
    np.testing.assert_allclose(fitted(steps).forecast(th.zeros(1, 2), th.ones(1, 2))[0], 0.02, rtol=0.35)


def test_set_points_are_found_and_a_setting_that_seldom_moves_is_not_one():
    def law(states, actions):
        set_point = states[:, 2:].where(th.rand(len(states), 1) > 0.05, randn(len(states), 1))
        return th.cat((states[:, :2] + 2 * actions, set_point), 1)

    steps = record(law, lambda s: at_random(s) * (th.rand(len(s), 1) < 0.1), n_episodes=30, n_states=3)
    assert fitted(steps).is_set.tolist() == [False, False, True]


def test_glitches_are_left_out_and_rare_rewards_are_not():
    steps = record()
    steps.states[3, 0], steps.rewards[5], steps.next_states[7, 1] = 1e6, -1e6, th.nan
    steps.rewards[9], steps.terminated[9] = 1e3, 1
    assert th.equal(steps.without_glitches(30).rewards, steps.rewards[[i for i in range(100) if i not in (3, 5, 7)]])
    sparse = record()._replace(rewards=100.0 * (th.arange(100) == 4).double())
    assert len(sparse.without_glitches(30).rewards) == 100


def test_the_peaks_slopes_are_its_gradient():
    peak = Peak(3, 2, SETTINGS)
    parameters, inputs = 0.5 * randn(len(peak.mean)), (randn(5, 2), randn(5, 3), th.rand(5, 1).double())
    expected = th.autograd.functional.jacobian(lambda p: peak(p, *inputs)[0][:, 0], parameters)
    th.testing.assert_close(peak(parameters, *inputs)[1], expected)


@pytest.mark.parametrize(
    "shape", [th.square, th.clone, lambda x: 1 - (-x.square() / 8).exp()], ids=["bowl", "cone", "bell"]
)
@pytest.mark.parametrize("offset", [0, 1000])
def test_the_top_of_a_reward_is_found_from_its_flanks(shape, offset):
    top = th.tensor([0.4, -0.3])
    steps = record(reward=lambda s, a, reached, _: offset - shape((reached - top).norm(dim=1)), n_episodes=20, length=3)
    machine = fitted(steps.take((steps.next_states - top).norm(dim=1) > 0.7), None)
    grid = th.cartesian_prod(*[th.linspace(-2, 2, 81)] * 2)
    states = machine.state(grid).float()[None]
    assert (grid[machine.best().outcome(states, 0 * states, states)[0].argmax()] - top).norm() < 0.1


def test_a_known_reward_has_its_own_value_and_gradient_and_is_differenced_only_where_it_reads():
    def reward(states, actions, next_states, ended):
        return -next_states[:, 0].square() + actions[:, 1].sin()

    machine = fitted(record(reward=reward), reward)
    assert machine.read.tolist() == [False, False, False, True, True, False]
    inputs = [th.randn(1, 20, 2, requires_grad=True) for _ in range(3)]
    found = machine.reward.undo(machine.best().outcome(*inputs)[0]).flatten()
    expected = reward(None, inputs[1][0], machine.state.undo(inputs[2][0]), None)
    th.testing.assert_close(found, expected, atol=1e-5, rtol=1e-5)
    slopes = (th.autograd.grad(values.sum(), inputs[1:]) for values in (found, expected))
    th.testing.assert_close(*slopes, atol=5e-3, rtol=0)


def test_an_end_and_its_bonus_are_foreseen():
    steps = record(n_episodes=200, length=1)
    ended = (steps.next_states[:, 0].abs() > 1.2).double()
    machine = fitted(steps._replace(terminated=ended, rewards=steps.rewards - 50 * ended), None)
    states = machine.state(th.tensor([[-2.0, 0.0], [0.0, 0.5], [2.0, 0.0]])).float()[None]
    rewards, chances = machine.best().outcome(states, 0 * states, states)
    np.testing.assert_allclose(chances.flatten(), [1, 0, 1], atol=0.01)
    np.testing.assert_allclose(machine.reward.undo(rewards).flatten(), [-52, -0.5, -52], atol=1)


def test_a_goal_that_was_reached_once_is_no_outlier():
    steps = record(reward=lambda states, actions, *_: -0.1 * actions[:, 0].square(), n_episodes=50)
    steps.terminated[99], steps.rewards[99] = 1, 100
    machine = fitted(steps, None)
    assert machine.fitted_reward.peak.bonus(machine.fitted_reward.peak.mean) * float(
        machine.reward.unit
    ) == pytest.approx(100, abs=1)


def test_the_curvature_is_what_a_plane_misses():
    x = randn(400, 1)
    assert regress(x, 0.8 * x + 0.6 * (x.square() - 1) / 2**0.5)[0].curvature() == pytest.approx(0.36, abs=0.08)


def test_the_error_on_held_out_episodes_tells_a_law_from_chance():
    assert fitted(record()).error < 0.01 and fitted(record(lambda s, a: randn(*s.shape))).error > 0.6


@pytest.mark.parametrize("known", [False, True])
def test_far_from_the_data_a_known_reward_is_planned_for_and_else_the_old_controller_is_copied(known):
    steps = record(controller=lambda states: -0.1 * states + 0.05 * randn(*states.shape), n_episodes=30)
    machine = fitted(steps, distance if known else None)
    starts = find_starts(machine, steps, 256, 4.0, 1.0)
    far = starts.take(starts.states.norm(dim=1) > 6)
    assert (
        len(far.states) > 10 and (far.is_sure == known).all() and bool(far.is_anchored.double().mean() > 0.5) != known
    )
    assert (far.anchors - -0.1 * machine.state.undo(far.states)).abs().max() < 0.1


def test_a_state_remembers_its_own_episode_and_no_other():
    states = th.tensor([[0.0], [1], [2], [10], [11]])
    zeros = th.zeros(5)
    steps = Transitions(states, -states, zeros, states + 1, zeros, zeros > 0).remembering(Memory(2, 0, 1))
    assert steps.states.tolist() == [[0, 0, 0, 0], [1, 0, 0, 0], [2, 1, -1, 0], [10, 10, -10, -10], [11, 10, -10, -10]]
    assert steps.follows().tolist() == [False, True, True, False, True]


def test_dead_time_calls_for_a_memory_and_a_noisy_sensor_does_not():
    pipe = [th.zeros(10, 2, dtype=th.float64)] * 2

    def delayed(states, actions):
        pipe.append(actions)
        return linear(states, pipe.pop(0))

    late, prompt = record(delayed, length=40), record(lambda s, a: s + a @ B, length=40)
    read = (th.cat((prompt.states.view(10, 40, 2), prompt.next_states.view(10, 40, 2)[:, -1:]), 1)) + 0.05 * randn(
        10, 41, 2
    )
    noisy = prompt._replace(states=read[:, :-1].flatten(0, 1), next_states=read[:, 1:].flatten(0, 1))
    assert fitted(late).useful_memory(late) >= 2 and fitted(noisy).useful_memory(noisy) == 0


def test_one_end_at_the_best_reward_is_not_explained_by_a_region_elsewhere():
    states = randn(240, 10) * th.linspace(0.2, 2, 10)
    states[0] *= 0.2
    rewards = -states.norm(dim=1, keepdim=True)
    mean, unit = rewards.mean(), rewards.std()
    weights = ending.fit(
        ending.features(states, (rewards - mean) / unit), (th.arange(240) == 0).double()[:, None], SETTINGS
    )
    far = 6 * th.nn.functional.normalize(randn(2000, 10))
    for states, chance in ((th.zeros_like(far), 1), (far, 0)):
        columns = ending.features(states, (-states.norm(dim=1, keepdim=True) - mean) / unit)
        assert ((columns @ weights).sigmoid() - chance).abs().max() < 0.1


def test_waves_that_had_become_very_fine_are_brought_back():
    x = randn(100, 2)
    regression = Regression([0, 0], 1, SETTINGS.most_variance, SETTINGS)
    regression.shape.fill_diagonal_(7.0)
    regression.fit(x, x[:, :1] + 0.3 * randn(100, 1), th.arange(100) % 4, th.zeros(100, dtype=th.bool))
    points = x.float()[None].requires_grad_()
    (slopes,) = th.autograd.grad(regression.draw(8)(points.expand(8, -1, -1)).mean(0).sum(), points)
    assert (slopes[0] - th.tensor([1.0, 0.0])).abs().mean() < 0.5


def test_a_flipped_sign_is_a_change_and_a_first_touch_of_the_ground_is_not():
    def noisy(states, actions):
        return linear(states, actions) + 0.01 * randn(*states.shape)

    earlier = record(noisy)
    machine, flipped = fitted(earlier), record(lambda s, a: noisy(s, -a), n_episodes=4, length=3)
    elsewhere = flipped._replace(states=flipped.states + 10, next_states=flipped.states + 10)
    for newest, expected in ((flipped, True), (elsewhere, False)):
        recorded = Transitions(*map(th.cat, zip(earlier, newest, strict=True)))
        assert has_changed(machine, 0.05, newest, lambda recorded=recorded: recorded, Changes()) == expected


def test_a_bandits_steps_all_end_though_its_ends_look_like_its_starts():
    states, marks = randn(200, 2), 2.0 * th.eye(2, dtype=th.float64)[th.randint(2, (200,))] - 1
    ones, bound = th.ones(200, dtype=th.float64), th.full((2,), th.inf)
    machine = Machine(-bound, bound, 2, None, SETTINGS, sizes=[2])
    machine.fit(Transitions(states, marks, marks[:, 0], randn(200, 2), ones, ones > 0))
    assert machine.best().outcome(*(x[None].float() for x in (states, marks, states)))[1].min() > 0.95
