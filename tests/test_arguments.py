import inspect
from pathlib import Path

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN, SAC, HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_naf import NAC, NAF
from sb3_naf.baselines import PCL, SoftQLearning
from tests.toys import NAC_BOX_CASE, NAC_CASE, NAF_CASE, VECTOR, Noise, greedy, only


class OwnBuffer(ReplayBuffer):
    pass


# For each argument of SAC and DQN, a value that is not our default.
OTHER_VALUES = {
    "learning_rate": 0.02, "buffer_size": 77, "learning_starts": 3, "batch_size": 5, "tau": 0.3, "gamma": 0.8,
    "train_freq": TrainFreq(2, TrainFrequencyUnit.STEP), "gradient_steps": 2, "n_steps": 2, "max_grad_norm": 3.0,
    "action_noise": NormalActionNoise(np.zeros(2), np.ones(2)), "replay_buffer_class": OwnBuffer,
    "replay_buffer_kwargs": {"handle_timeout_termination": False}, "optimize_memory_usage": True, "ent_coef": 0.3,
    "target_update_interval": 7, "target_entropy": -1.0, "use_sde": True, "sde_sample_freq": 4,
    "use_sde_at_warmup": True, "stats_window_size": 9, "tensorboard_log": "board", "policy_kwargs": {"net_arch": [4]},
    "verbose": 1, "seed": 8, "device": th.device("cpu"), "exploration_fraction": 0.4, "exploration_initial_eps": 0.9,
    "exploration_final_eps": 0.2,
}  # fmt: skip


@only(NAF, NAC, SoftQLearning, PCL)
@pytest.mark.parametrize("peer", [SAC, DQN])
def test_the_docs_say_truly_which_of_the_peers_arguments_are_honoured(case, peer):
    rows = [line.split(" | ") for line in (Path(__file__).parents[1] / "docs" / "sb3.md").read_text().splitlines()]
    for name in list(inspect.signature(peer).parameters)[2:-1]:
        ((_, for_naf, for_nac),) = (
            row for row in rows if len(row) == 3 and f"`{name}`" in row[0] and "In " not in row[0]
        )
        value = OTHER_VALUES[name]
        verdict = for_naf if case is NAF_CASE or for_nac.startswith("The same") else for_nac
        if verdict.startswith("Refused") or (verdict.startswith("Only for a `Box`") and case is not NAC_BOX_CASE):
            with pytest.raises(ValueError, match=name):
                case.model(**{name: value})
        else:
            model = case.model(**{name: value})
            assert getattr(model, "_stats_window_size" if name == "stats_window_size" else name) == value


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
        ({"prioritized_replay": "yes"}, "prioritized_replay"),
        ({"priority_alpha": -1}, "priority_alpha"),
        ({"priority_beta": 2}, "priority_beta"),
        ({"demo_bonus": float("inf")}, "demo_bonus"),
        ({"replay_buffer_class": HerReplayBuffer, "prioritized_replay": True}, "prioritized_replay=False"),
        ({"max_grad_norm": 0}, "max_grad_norm"),
        ({"ent_coef": "auto_0.1"}, "ent_coef"),
        ({"replay_buffer_class": HerReplayBuffer, "n_steps": 3}, "n_steps=1"),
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


def explored_offsets(n_envs=1, case=NAF_CASE, **settings):
    """How far a model's stored actions lie from its best ones, while it does not learn."""
    model = case.model(make_vec_env(case.env, n_envs), learning_starts=0, gradient_steps=0, **settings)
    buffer = model.learn(400).replay_buffer
    rows = slice(buffer.size())
    return buffer.actions[rows].reshape(-1, 2) - model.policy.scale_action(
        greedy(model, buffer.observations[rows].reshape(-1, 3))
    )


def test_naf_explores_by_default_and_action_noise_takes_over():
    default = explored_offsets()
    assert default.std() == pytest.approx(0.42, abs=0.05)
    for offsets, correlation in (default, 0), (explored_offsets(exploration_correlation=0.6), 0.6):
        assert np.corrcoef(offsets[:-1, 0], offsets[1:, 0])[0, 1] == pytest.approx(correlation, abs=0.1)
    assert explored_offsets(exploration_std=0.1, exploration_correlation=0).std() == pytest.approx(0.1, abs=0.01)
    np.testing.assert_allclose(
        explored_offsets(action_noise=NormalActionNoise(np.full(2, 0.2), np.zeros(2))), 0.2, atol=1e-5
    )
    drift = explored_offsets(2, action_noise=OrnsteinUhlenbeckActionNoise(np.zeros(2), np.full(2, 0.5)))[::2, 0]
    assert np.corrcoef(drift[:-1], drift[1:])[0, 1] > 0.5


def test_nac_explores_a_box_by_default_and_action_noise_takes_over():
    assert 0.4 < explored_offsets(case=NAC_BOX_CASE).std() < 0.6
    shift = NormalActionNoise(np.full(2, 0.2), np.zeros(2))
    np.testing.assert_allclose(explored_offsets(case=NAC_BOX_CASE, action_noise=shift), 0.2, atol=1e-5)


def test_nac_honours_dqns_epsilon_schedule():
    model = NAC_CASE.model(
        exploration_initial_eps=1.0, exploration_final_eps=0.0, exploration_fraction=0.5, gradient_steps=0
    )
    model.policy.acting_net.advantage_net.biases[-1].data[0] = 100
    other = model.learn(400).replay_buffer.actions[:400].flatten() != -1
    assert other[:200].mean() == pytest.approx(1 / 3, abs=0.1)
    assert not other[200:].any()
    with pytest.raises(ValueError, match="exploration_final_eps"):
        NAC_CASE.model(action_noise=NormalActionNoise(np.zeros(1), np.ones(1)))


def test_settings_given_to_load_take_effect(case, tmp_path):
    case.model().save(tmp_path / "soft")
    case.model(tau=0.3).save(tmp_path / "chosen")
    assert case.algorithm.load(tmp_path / "soft", target_update_interval=100).tau == 1
    assert case.algorithm.load(tmp_path / "chosen", target_update_interval=100).tau == 0.3
    other = NAC if case is NAF_CASE else NAF
    remedy = "another algorithm's policy" if isinstance(case.action_space, spaces.Box) else "Use NAC"
    with pytest.raises(ValueError, match=remedy):
        other.load(tmp_path / "soft")


class Labelled(NAC):
    def __init__(self, *args, label="none", **kwargs):
        self.label = label
        super().__init__(*args, **kwargs)


def test_load_takes_a_subclasss_own_arguments(tmp_path):
    Labelled("MlpPolicy", NAC_CASE.env(), label="old").save(tmp_path / "model")
    assert [Labelled.load(tmp_path / "model", **more).label for more in ({}, {"label": "new"})] == ["old", "new"]


def test_naf_loaded_without_noise_predicts_without_it(tmp_path):
    NAF_CASE.model().save(tmp_path / "model")
    model, obs = NAF.load(tmp_path / "model", exploration_std=0), VECTOR.sample()
    np.testing.assert_array_equal(model.predict(obs)[0], greedy(model, obs))


def test_nac_with_importance_weights_loads_with_the_same_policy_kwargs(tmp_path):
    NAC_CASE.model(importance_clip=2.0).save(tmp_path / "model")
    assert NAC.load(tmp_path / "model", policy_kwargs={"net_arch": [16]}).q_net.behaviour_net is not None
