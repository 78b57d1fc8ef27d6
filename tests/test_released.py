"""Files that a release wrote must open in every later one. Add a folder for each new format; never rewrite one."""

from pathlib import Path

import numpy as np
import pytest
from stable_baselines3 import SAC

from sb3_naf import NAC, NAF
from tests.toys import CASES, greedy, only

FOLDERS = sorted((Path(__file__).parent / "data" / "released").glob("format_*"))


@only(NAF, NAC)
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_released_files_give_the_same_actions_and_train_on(case, folder):
    name = case.algorithm.__name__
    expected = np.load(folder / f"{name}_expected.npz")
    model = case.algorithm.load(folder / f"{name}.zip", case.env())
    for policy in (model.policy, type(model.policy).load(folder / f"{name}_policy.pt")):
        np.testing.assert_allclose(greedy(policy, expected["observations"]), expected["actions"], atol=1e-3)
        np.testing.assert_allclose(policy.value(expected["observations"]), expected["values"], atol=1e-4)

    model.load_replay_buffer(folder / f"{name}_buffer.pkl")
    np.testing.assert_array_equal(model.demonstrations.rewards, expected["demonstrated_rewards"])
    np.testing.assert_array_equal(model.replay_buffer.rewards[:25, 0], expected["online_rewards"])
    assert model.learn(5, reset_num_timesteps=False)._n_updates == expected["n_updates"] + 5
    model.prioritized_replay = True
    assert np.ptp(model.learn(5, reset_num_timesteps=False).replay_buffer.priorities.errors) > 0


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_released_sac_with_our_buffer_trains_on(folder):
    model = SAC.load(folder / "SAC.zip", CASES[0].env())
    model.load_replay_buffer(folder / "NAF_buffer.pkl")
    before = model._n_updates
    assert model.learn(5, reset_num_timesteps=False)._n_updates == before + 5
