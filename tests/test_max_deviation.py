"""The cap on how far explored actions stray from the greedy ones."""

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise

from sb3_naf import NAC, NAF
from tests.toys import NAC_BOX_CASE, NAC_CASE, NAF_CASE, VECTOR, Case, greedy, observations, weights

BOXES = pytest.mark.parametrize("case", [NAF_CASE, NAC_BOX_CASE], ids=str)
CAP = np.array([0.1, 4.0])
NOISE = {"action_noise": NormalActionNoise(np.zeros(2), np.ones(2))}
WARM_UP = {"learning_starts": 1000}
STILL = {"learning_starts": 0, "gradient_steps": 0}


def strayed(model, n_steps=40):
    """How far each action of a model that does not learn lies from its greedy one. Executed and stored must agree."""
    start = model.replay_buffer.pos
    buffer = model.learn(n_steps).replay_buffer
    rows, executed = slice(start, buffer.pos), np.stack(model.env.get_attr("actions"), 1)[start:]
    np.testing.assert_allclose(model.policy.to_env(buffer.actions[rows]), np.concatenate(executed), atol=1e-5)
    return np.abs(np.concatenate(executed) - greedy(model, buffer.observations[rows].reshape(-1, 3)))


@BOXES
@pytest.mark.parametrize("n_envs", [1, 2])
@pytest.mark.parametrize("settings", [{}, NOISE, WARM_UP, NOISE | WARM_UP], ids=["own", "noise", "warm-up", "both"])
def test_every_kind_of_exploration_reaches_the_cap_and_no_further(case, settings, n_envs):
    model = case.model(make_vec_env(case.env, n_envs), max_deviation=CAP, **STILL | settings)
    np.testing.assert_allclose(strayed(model).max(0), CAP, rtol=1e-4)


def test_epsilon_actions_are_capped():
    silent = NormalActionNoise(np.zeros(2), np.zeros(2))
    model = NAC_BOX_CASE.model(max_deviation=CAP, exploration_final_eps=0.5, action_noise=silent, **STILL)
    np.testing.assert_allclose(strayed(model).max(0), CAP, rtol=1e-4)


@BOXES
def test_it_can_be_changed_between_calls(case):
    model = case.model(**STILL)
    for cap, most in ((0.2, [0.2, 0.2]), (0, [0, 0]), ([0.3, 7], [0.3, 7])):
        model.max_deviation = cap
        np.testing.assert_allclose(strayed(model, 20).max(0), most, atol=1e-4)
    model.max_deviation = [0.3, np.inf]
    assert (strayed(model).max(0) > [0.31, 15]).tolist() == [False, True]
    model.max_deviation = None
    assert (strayed(model).max(0) > [1, 15]).all()


@BOXES
def test_predict_is_capped_at_once_and_after_loading(case, tmp_path):
    model, obs = case.model(), observations(VECTOR, 64)
    model.max_deviation = CAP
    model.save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")

    def most(agent):
        return np.abs(agent.predict(obs)[0] - greedy(agent, obs)).max(0)

    for agent in (model, case.algorithm.load(tmp_path / "model"), type(model.policy).load(tmp_path / "policy")):
        np.testing.assert_allclose(most(agent), CAP, rtol=1e-4)
    np.testing.assert_allclose(most(case.algorithm.load(tmp_path / "model", max_deviation=0.5)), 0.5, rtol=1e-4)
    assert (most(case.algorithm.load(tmp_path / "model", max_deviation=None)) > 2 * CAP).all()


@BOXES
def test_a_cap_that_never_binds_changes_nothing(case):
    free, capped = (weights(case.model(max_deviation=cap, learning_starts=0).learn(20).q_net) for cap in (None, 1e3))
    np.testing.assert_array_equal(free, capped)


def test_actions_with_two_axes():
    cap = np.arange(1, 7).reshape(2, 3) / 100
    model = Case(NAF, spaces.Box(-1, 1, (2, 3))).model(max_deviation=cap, learning_starts=0, gradient_steps=0)
    np.testing.assert_allclose(strayed(model).max(0), cap, rtol=1e-4)


@BOXES
@pytest.mark.parametrize("owner", ["algorithm", "policy"])
@pytest.mark.parametrize("settings", [{}, NOISE, WARM_UP], ids=["own", "noise", "warm-up"])
def test_a_safety_filter_is_not_overruled(case, owner, settings):
    safe = np.float32([0.5, -90])  # far from the network's choice, the centre of the box

    def predict(self, observation, *args, **kwargs):
        return np.array([safe] * len(observation)), None

    policy = case.algorithm.policy_aliases["MlpPolicy"]
    if owner == "algorithm":
        case = Case(type("Filtered", (case.algorithm,), {"predict": predict}), case.action_space)
    else:
        policy = type("Filtered", (policy,), {"predict": predict})
    env = case.env()
    case.model(env, policy, max_deviation=CAP, **STILL | settings).learn(20)
    np.testing.assert_allclose(np.abs(env.unwrapped.actions - safe).max(0), CAP if settings else 0, atol=1e-4)


@pytest.mark.parametrize("bad", [-1, np.nan, "1", True, [1, 2, 3], [[1, 2]], [1, -1], [1, [2]], [1, None]], ids=str)
def test_a_bad_value_is_refused_and_changes_nothing(bad):
    with pytest.raises(ValueError, match=r"max_deviation must be.*\(2,\)"):
        NAF_CASE.model(max_deviation=bad)
    model = NAF_CASE.model(max_deviation=0.5)
    with pytest.raises(ValueError, match="max_deviation must be"):
        model.max_deviation = bad
    assert model.max_deviation == model.policy.max_deviation == 0.5


def test_other_refusals(tmp_path):
    NAC_CASE.model().save(tmp_path / "model")
    for build in (NAC_CASE.model, lambda **settings: NAC.load(tmp_path / "model", **settings)):
        with pytest.raises(ValueError, match="max_deviation needs Box"):
            build(max_deviation=1)
    with pytest.raises(ValueError, match="out of policy_kwargs"):
        NAF_CASE.model(policy_kwargs={"max_deviation": 1})
