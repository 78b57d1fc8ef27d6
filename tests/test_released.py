"""Files that a release wrote must open in every later one. Add a folder for each new format; never rewrite one."""

import shutil

import numpy as np
import pytest
import torch as th
from stable_baselines3 import SAC
from stable_baselines3.common.save_util import load_from_zip_file

from sb3_naf import NAC, NAF, Controller, load_demonstrations
from sb3_naf.storage.migrations import MODEL_FORMAT
from tests.toys import NAC_CASE, NAF_CASE, greedy
from tests.write_released import RELEASED, STORED, episode, on_a_machine

FIRST = RELEASED / "format_1"
FILES = [(1, NAF_CASE), (1, NAC_CASE), *((n, case) for n in range(2, MODEL_FORMAT + 1) for case in STORED)]


def assert_acts_as(expected, policy):
    obs = expected["observations"]
    np.testing.assert_allclose(greedy(policy, obs), expected["actions"], atol=1e-3)
    np.testing.assert_allclose(policy.value(obs), expected["values"], atol=1e-4)
    np.testing.assert_allclose(policy.q_value(obs, expected["other_actions"]), expected["q_values"], atol=1e-4)


@pytest.mark.parametrize(("number", "case"), FILES, ids=str)
def test_released_files_give_the_same_actions_and_values_and_train_on(number, case, tmp_path):
    folder = RELEASED / f"format_{number}"
    expected = dict(np.load(folder / f"{case}_expected.npz"))
    if number == 1:
        # Its folder has no Q-values. These come from the code that wrote it.
        expected |= np.load(RELEASED / "q_values_of_format_1" / f"{case}.npz")
    model = case.algorithm.load(folder / f"{case}.zip", case.env())
    model.save(tmp_path / "again")
    alone = type(model.policy).load(folder / f"{case}_policy.pt")
    for policy in (model.policy, alone, case.algorithm.load(tmp_path / "again").policy):
        assert_acts_as(expected, policy)

    model.load_replay_buffer(folder / f"{case}_buffer.pkl")
    np.testing.assert_array_equal(model.demonstrations.rewards, expected["demonstrated_rewards"])
    np.testing.assert_array_equal(model.replay_buffer.rewards[:25, 0], expected["online_rewards"])
    if model.prioritized_replay:
        np.testing.assert_array_equal(model.replay_buffer.priorities.errors, expected["priorities"])
    assert model.learn(5, reset_num_timesteps=False)._n_updates == expected["n_updates"] + 5
    model.prioritized_replay = True
    assert np.ptp(model.learn(5, reset_num_timesteps=False).replay_buffer.priorities.errors) > 0


def test_a_model_of_format_1_keeps_its_settings():
    model = NAC.load(FIRST / "NAC.zip")
    assert (model.n_steps, model.tau, model.demo_fraction, model.importance_clip) == (3, 0.01, 0.5, None)
    assert (model.format, model.max_deviation, model.policy.act_with_target) == (MODEL_FORMAT, None, False)
    with pytest.raises(ValueError, match="importance_clip needs a network"):
        NAC.load(FIRST / "NAC.zip", importance_clip=1.0)


@pytest.mark.parametrize("number", [1, 2])
def test_a_naf_from_before_imagination_goes_on_without_it(number):
    model = NAF.load(RELEASED / f"format_{number}" / "NAF.zip")
    assert (model.policy.local_model, model.policy.act_with_target, model.tau) == (None, False, 0.01)


def test_a_discrete_nac_of_format_5_keeps_its_learner():
    model = NAC.load(RELEASED / "format_5" / "NAC.zip", demonstrations=None)
    assert (model.imagination, model.learner.planner, model.n_steps) == (False, None, 1)
    assert NAC.load(RELEASED / "format_5" / "NAC.zip", imagination=True).learner.planner is not None


def test_a_naf_of_format_3_counts_the_steps_and_episodes_behind_it():
    model = NAF.load(RELEASED / "format_3" / "NAF.zip")
    assert (model.progress.n_steps, model.progress.n_episodes) == (25, 2)


def test_a_naf_that_was_imagining_goes_on_imagining():
    stem = RELEASED / "format_4" / "NAF_imagining"
    expected, model = np.load(f"{stem}_expected.npz"), NAF.load(stem, NAF_CASE.env())
    for policy in (model.policy, type(model.policy).load(f"{stem}_policy.pt")):
        assert_acts_as(expected, policy)
    model.load_replay_buffer(f"{stem}_buffer.pkl")
    assert "train/return_loss" in model.learn(5, reset_num_timesteps=False).logger.name_to_value
    assert (model._n_updates, model.progress.n_steps) == (expected["n_updates"] + 5, 30)


@pytest.mark.usefixtures("distrust")
def test_a_linear_local_model_keeps_its_weights_and_moments_and_then_learns_to_bend():
    path, model = RELEASED / "format_7" / "NAF.zip", NAF_CASE.model(policy_kwargs={"net_arch": [8]}).learn(20)
    saved, causes = load_from_zip_file(path)[1], th.ones(1, 5)
    model.set_parameters(path)
    own = model.get_parameters()
    th.testing.assert_close({name: own["policy"][name] for name in saved["policy"]}, dict(saved["policy"]))
    th.testing.assert_close(own["policy.optimizer"]["state"], saved["policy.optimizer"]["state"])
    assert not model.policy.local_model.bend(causes).any()
    assert model.learn(20).policy.local_model.bend(causes).all()


@pytest.mark.parametrize("number", range(5, MODEL_FORMAT + 1))
def test_a_released_journal_and_its_model_keep_their_steps_limits_and_knowledge(number, tmp_path):
    folder = shutil.copytree(RELEASED / f"format_{number}", tmp_path / "copy")
    expected = np.load(folder / "NAF_on_a_machine_expected.npz")
    log = load_demonstrations(folder / "journal", NAF_CASE.env())
    np.testing.assert_allclose(log.rewards, expected["rewards"], rtol=1e-6)
    with Controller(resumed := on_a_machine(), journal=folder / "journal"):
        assert resumed.num_timesteps == 40
    for model in (resumed, NAF.load(folder / "NAF_on_a_machine.zip")):
        np.testing.assert_allclose(episode(model), expected["actions"], atol=1e-3)
        assert model.learner.planner.machine.error == pytest.approx(expected["model_error"])


def test_a_released_sac_with_our_buffer_trains_on():
    model = SAC.load(FIRST / "SAC.zip", NAF_CASE.env())
    model.load_replay_buffer(FIRST / "NAF_buffer.pkl")
    before = model._n_updates
    assert model.learn(5, reset_num_timesteps=False)._n_updates == before + 5
