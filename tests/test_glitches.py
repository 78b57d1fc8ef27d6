"""What is a glitch and what is not, and that nothing learns from one."""

from itertools import pairwise

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_naf import NAF, Controller
from tests.toys import NAF_CASE, VECTOR, observations

FREE = spaces.Box(-np.inf, np.inf, (1,))


class Faulty(gym.Wrapper):
    def __init__(self, env, field, steps, value):
        super().__init__(env)
        self.fault, self.steps = (field, steps, value), 0

    def step(self, action):
        result = list(self.env.step(action))
        self.steps += 1
        field, steps, value = self.fault
        if self.steps in steps:
            result[field] = result[field] * 0 + value
        return tuple(result)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize(
    ("field", "at", "value", "n_lost"),
    [(0, 13, np.nan, 2), (0, 13, 1e6, 2), (0, 20, np.nan, 1), (1, 13, np.nan, 1), (1, 13, np.inf, 1), (1, 13, -1e6, 1)],
)
def test_a_glitch_is_counted_and_not_learnt_from(case, field, at, value, n_lost, normalize):
    env = DummyVecEnv([lambda: Faulty(case.env(), field, [at], value)])
    model = case.model(VecNormalize(env) if normalize else env).learn(30)
    buffer = model.replay_buffer
    assert (model.n_glitches, buffer.size(), buffer.timeouts[at - 2]) == (1, 30 - n_lost, 1)
    assert max(np.abs(part).max() for part in (buffer.observations, buffer.next_observations, buffer.rewards)) < 5
    assert np.isfinite(model.policy.value(observations(VECTOR))).all()
    assert not normalize or max(model.env.obs_rms.var.max(), model.env.ret_rms.var) < 20


def test_one_environments_glitch_costs_the_others_nothing():
    env = DummyVecEnv([lambda: Faulty(NAF_CASE.env(), 0, [3], np.nan), NAF_CASE.env])
    buffer = NAF_CASE.model(env).learn(16).replay_buffer
    assert buffer.size() == 8 and np.isfinite(buffer.next_observations).all()
    np.testing.assert_array_equal(buffer.observations[1:8, 1], buffer.next_observations[:7, 1])


@pytest.mark.parametrize(("field", "value"), [(0, np.nan), (0, -9999), (1, np.nan)])
def test_a_run_of_glitches_is_an_error_that_keeps_everything(field, value):
    model = NAF_CASE.model(Faulty(NAF_CASE.env(), field, range(12, 24), value))
    with pytest.raises(ValueError, match=r"last 10 steps.*(reading 0|the reward) was.*Check the sensors"):
        model.learn(40)
    assert (model.num_timesteps, model.replay_buffer.size()) == (21, 11)
    assert model.learn(20, reset_num_timesteps=False).replay_buffer.size() > 25


def listener(space=FREE):
    return Controller(NAF("MlpPolicy", (space, spaces.Box(-1, 1, (1,))), gradient_steps=0, seed=0))


def test_the_action_for_a_lost_reading_is_that_for_a_forecast():
    # The action is an increment, so acting on the last reading again would overshoot by as much as it corrected.
    controller, rng, seen = listener(), np.random.default_rng(0), []
    for start, action in [*rng.uniform(-1, 1, (30, 2)), (0.9, -0.9)]:
        controller.ask([start])
        controller.tell([start + action if start != 0.9 else np.nan], 0.0, applied_action=[action])
    explorer = controller.model.explorer
    explorer.act = lambda obs, *args, act=explorer.act: seen.append(obs) or act(obs, *args)
    assert controller.ask([np.nan]) in controller.model.action_space
    assert seen[0].item() == pytest.approx(0, abs=0.05)


def stored_rewards(steps):
    controller = listener()
    for place, reward, terminated in steps:
        controller.ask([place])
        controller.tell([place], reward, terminated)
    return controller.model.replay_buffer.rewards[: controller.model.replay_buffer.size(), 0].tolist()


@pytest.mark.parametrize(
    ("cost", "rare", "ends"), [(-0.01, 100, False), (-0.3, -100, True), (0, 1e6, False), (-500, 1e6, True)]
)
def test_a_true_rare_reward_is_learnt_at_once(cost, rare, ends):
    assert stored_rewards([(0, cost, False)] * 20 + [(1, rare, ends)])[-1] == rare


def test_a_wild_reward_is_believed_where_it_has_a_place_and_not_where_it_falls_anywhere():
    rng = np.random.default_rng(0)

    def steps(places):
        return [step for place in places for step in (*((x, -1, False) for x in rng.random(99)), (place, 1e6, False))]

    assert stored_rewards(steps(rng.uniform(1.1, 1.2, 6))).count(1e6) == 4
    assert stored_rewards(steps(rng.random(20))).count(1e6) == 0


def test_a_machine_that_really_goes_far_is_believed_from_its_third_step():
    controller, path = listener(), [0, 0.1, 0.2, 900, 950, 980, 1000]
    for before, after in pairwise(path):
        controller.ask([before])
        controller.tell([after], -(after**2))
    buffer = controller.model.replay_buffer
    assert buffer.next_observations[: buffer.size()].ravel().tolist() == pytest.approx([0.1, 0.2, 980, 1000])
    assert buffer.observations[2].item() == 950


def stored_readings(path, space=FREE, **flags):
    controller = listener(space)
    for before, after in path:
        controller.ask([before])
        controller.tell([after], 1.0, **flags)
    return controller.model.replay_buffer.next_observations[: controller.model.replay_buffer.size()].ravel().tolist()


def test_a_new_set_point_and_a_crash_far_out_are_believed_and_a_pair_of_spikes_is_not():
    assert stored_readings(pairwise([1, 1, 1500, 1500, 1500, 1500])) == [1, 1500, 1500]
    assert stored_readings([(1, 1), (1, 200), (1, 210), (1, 205), (1, 220)], terminated=True) == [1, 205, 220]
    assert stored_readings(pairwise([1, 1, 5000, 5100, 1, 2, 4000, 1])) == [1, 2]
    assert stored_readings(pairwise([1, 1, -500, -500, -500, -500, 1, 2]), spaces.Box(0, 100, (1,))) == [1, 2]


def test_a_large_reading_does_not_hide_a_small_ones_glitch_nor_a_spike_in_the_log_a_later_one():
    space = spaces.Box(-np.inf, np.inf, (2,))
    states = np.float32([[1e5, 0.5]] * 300)
    states[7, 1] = 1e6
    log = {"observations": states, "next_observations": states, "actions": np.zeros((300, 1)), "rewards": np.ones(300)}
    log["terminals"], log["timeouts"] = np.zeros(300), np.ones(300)
    model = NAF("MlpPolicy", (space, spaces.Box(-1, 1, (1,))), demonstrations=log, offline_steps=0, gradient_steps=0)
    with Controller(model) as controller:
        controller.ask(states[0])
        controller.tell(states[7], 1.0)
    assert (model.n_glitches, model.replay_buffer.size()) == (1, 0)


@pytest.mark.parametrize("in_a_dict", [False, True])
def test_raw_pixels_under_vec_normalize_are_no_glitches(in_a_dict):
    image = spaces.Box(0, 255, (1, 4, 4), np.uint8)
    env = VecNormalize(DummyVecEnv([lambda: NAF_CASE.env(spaces.Dict(camera=image) if in_a_dict else image)]))
    model = NAF_CASE.model(env, "MultiInputPolicy" if in_a_dict else "MlpPolicy").learn(15)
    assert (model.n_glitches, model.replay_buffer.size()) == (0, 15)
