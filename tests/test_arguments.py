import inspect
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import DQN, SAC, HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_naf import NAC, NAF
from tests.toys import CASES, VECTOR, Noise, greedy

NAF_CASE, NAC_CASE = CASES


@pytest.mark.parametrize("peer", [SAC, DQN])
def test_each_of_the_peers_arguments_is_honoured_or_refused_and_documented(case, peer):
    docs = (Path(__file__).parents[1] / "docs" / "sb3.md").read_text()
    for name, parameter in list(inspect.signature(peer).parameters.items())[2:-1]:
        assert f"`{name}`" in docs
        if name in ("policy_kwargs", "device", "replay_buffer_class", "replay_buffer_kwargs", "train_freq"):
            continue  # converted when stored; their own tests show that they work
        if isinstance(parameter.default, int | float) and name.startswith("exploration") and case is NAF_CASE:
            with pytest.raises(ValueError, match="exploration_std"):
                case.model(**{name: parameter.default})
        else:
            model = case.model(**{name: parameter.default})
            assert getattr(model, name, parameter.default) == parameter.default


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"use_sde": True}, "OrnsteinUhlenbeck"),
        ({"optimize_memory_usage": True}, "buffer_size"),
        ({"target_entropy": -2}, "exploration_std or NAC's ent_coef"),
        ({"policy_kwargs": {"n_critics": 2}}, "one Q-network"),
        ({"policy_kwargs": {"net_arch": {"vf": [8]}}}, "net_arch"),
        ({"learnin_rate": 1}, "learnin_rate"),
        ({"gamma": 1.5}, "gamma"),
        ({"tau": float("nan")}, "tau"),
        ({"n_steps": 0}, "n_steps"),
        ({"batch_size": 2.5}, "batch_size"),
        ({"offline_steps": -1}, "offline_steps"),
        ({"demo_fraction": 2}, "demo_fraction"),
        ({"max_grad_norm": 0}, "max_grad_norm"),
        ({"ent_coef": "auto_0.1"}, "ent_coef"),
        ({"replay_buffer_class": HerReplayBuffer, "n_steps": 3}, "Leave n_steps out"),
    ],
)
def test_refusals_come_at_construction_with_a_remedy(case, settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        case.model(**settings)


def test_other_refusals(case, tmp_path):
    with pytest.raises(ValueError, match="single environment"):
        case.model(make_vec_env(case.env, 2), train_freq=(1, "episode"))
    with pytest.raises(ValueError, match="FlattenObservation"):
        case.model(case.env(spaces.Tuple([VECTOR, VECTOR])))
    with pytest.raises(ValueError, match="needs demonstrations"):
        case.model().pretrain(5)
    case.model().save(tmp_path / "model")
    with pytest.raises(ValueError, match="use_sde"):
        case.algorithm.load(tmp_path / "model", use_sde=True)
    with pytest.raises(TypeError, match="learnin_rate"):
        case.algorithm.load(tmp_path / "model", learnin_rate=1)
    with pytest.raises(ValueError, match="Put VecNormalize last"):
        case.model(VecFrameStack(VecNormalize(make_vec_env(case.env)), 2))


@pytest.mark.parametrize(
    ("algorithm", "space", "message"),
    [
        (NAF, spaces.Discrete(2), "Use NAC"),
        (NAF, spaces.Box(-np.inf, 1, (2,)), "unbounded"),
        (NAF, spaces.Box(0, 5, (2,), np.int64), "MultiDiscrete"),
        (NAF, spaces.Box(np.float32([0, 1]), np.float32([1, 1])), "Action 1 has low == high"),
        (NAC, spaces.MultiDiscrete([[2, 3], [3, 2]]), "one axis"),
        (NAC, spaces.MultiBinary([2, 2]), "one axis"),
        (NAC, spaces.Tuple([spaces.Discrete(2)]), "MultiDiscrete"),
    ],
)
def test_unsupported_action_spaces(algorithm, space, message):
    with pytest.raises(ValueError, match=message):
        algorithm("MlpPolicy", Noise(VECTOR, space))


def test_the_users_dicts_are_left_alone(case):
    policy_kwargs, buffer_kwargs = {"optimizer_kwargs": {}}, {"n_steps": 2}
    case.algorithm("MlpPolicy", case.env(), policy_kwargs=policy_kwargs, replay_buffer_kwargs=buffer_kwargs)
    assert (policy_kwargs, buffer_kwargs) == ({"optimizer_kwargs": {}}, {"n_steps": 2})


def explored_offsets(n_envs=1, **settings):
    """How far NAF's stored actions lie from its best ones, while it does not learn."""
    model = NAF_CASE.model(make_vec_env(NAF_CASE.env, n_envs), learning_starts=0, gradient_steps=0, **settings)
    buffer = model.learn(400).replay_buffer
    rows = slice(buffer.size())
    return buffer.actions[rows].reshape(-1, 2) - model.policy.scale_action(
        greedy(model, buffer.observations[rows].reshape(-1, 3))
    )


def test_naf_explores_by_default_and_action_noise_takes_over():
    assert explored_offsets().std() == pytest.approx(0.4, abs=0.04)
    assert explored_offsets(exploration_std=0.1).std() == pytest.approx(0.1, abs=0.01)
    np.testing.assert_allclose(
        explored_offsets(action_noise=NormalActionNoise(np.full(2, 0.2), np.zeros(2))), 0.2, atol=1e-5
    )
    drift = explored_offsets(2, action_noise=OrnsteinUhlenbeckActionNoise(np.zeros(2), np.full(2, 0.5)))[::2, 0]
    assert np.corrcoef(drift[:-1], drift[1:])[0, 1] > 0.5


def test_nac_honours_dqns_epsilon_schedule():
    model = NAC_CASE.model(
        exploration_initial_eps=1.0, exploration_final_eps=0.0, exploration_fraction=0.5, gradient_steps=0
    )
    model.q_net.advantage_net.biases[-1].data[0] = 100
    other = model.learn(400).replay_buffer.actions[:400].flatten() != -1
    assert other[:200].mean() == pytest.approx(1 / 3, abs=0.1)
    assert not other[200:].any()
    with pytest.raises(ValueError, match="exploration_final_eps"):
        NAC_CASE.model(action_noise=NormalActionNoise(np.zeros(1), np.ones(1)))
