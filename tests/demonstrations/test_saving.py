import errno

import numpy as np
import pytest
from gymnasium import spaces

from sb3_naf.demonstrations import Demonstrations, load_demonstrations, saving
from tests.demonstrations.helpers import DATA, IMAGE, TORQUE, VECTOR, Noise, assert_same, random_demos

ACTION_SPACES = [
    spaces.Box(np.float32([0, -100]), np.float32([5, -20])),
    spaces.Box(-1, 1, (2, 3), np.float64),
    spaces.Discrete(4, start=-1),
    spaces.MultiDiscrete([2, 5]),
    spaces.MultiBinary(3),
]
OBSERVATION_SPACES = [*ACTION_SPACES, IMAGE, spaces.Dict(camera=IMAGE, gear=spaces.Discrete(3), joints=VECTOR)]


@pytest.mark.parametrize("seed", range(35))
def test_whatever_is_saved_loads_back_equal(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(saving, "FILE_BYTES", int(rng.choice([50, 2**26])))
    observation_space, action_space = OBSERVATION_SPACES[seed % 7], ACTION_SPACES[seed % 5]
    lengths = rng.integers(1, 9, size=rng.integers(1, 7))
    demos = random_demos(observation_space, action_space, lengths, rng.random(len(lengths)) < 0.5, seed)
    demos.save(tmp_path / "set")
    assert_same(load_demonstrations(tmp_path / "set", Noise(observation_space, action_space)), demos)


@pytest.mark.parametrize("space", [VECTOR, IMAGE, spaces.Discrete(4)])
def test_imitation_reads_it_with_true_terminations(tmp_path, monkeypatch, space):
    serialize = pytest.importorskip("imitation.data.serialize")
    monkeypatch.setattr(saving, "FILE_BYTES", 200)
    demos = random_demos(space)
    demos.save(tmp_path / "set")
    trajectories = list(serialize.load_with_rewards(tmp_path / "set"))
    assert [item.terminal for item in trajectories] == [True, False, False]
    assert [item.infos[-1]["TimeLimit.truncated"] for item in trajectories] == [False, True, True]
    for field, expected in (("obs", demos.states), ("acts", demos.actions), ("rews", demos.rewards)):
        np.testing.assert_array_equal(np.concatenate([getattr(item, field) for item in trajectories]), expected)
    serialize.save(tmp_path / "again", trajectories)
    assert_same(load_demonstrations(tmp_path / "again", Noise(space)), demos)


def test_a_dataset_saved_by_version_0_1_opens():
    demos = load_demonstrations(DATA / "saved_by_0.1", Noise())
    assert demos.states.tolist() == [[0, 1], [2, 3], [4, 5], [6, 7], [8, 9]]
    assert (demos.actions.tolist(), demos.rewards.tolist()) == ([[-1], [0], [0.5]], [1, 2, 3])
    assert (demos.terminated.tolist(), demos.truncated.tolist()) == ([0, 1, 0], [0, 0, 1])


def test_the_saved_spaces_tell_loose_bounds_from_another_environment(tmp_path):
    fields = {"states": [[0, 99], [0, 0]], "actions": [0], "rewards": [0], "terminated": [1], "truncated": [0]}
    demos = Demonstrations(observation_space=VECTOR, action_space=TORQUE, **fields)
    demos.save(tmp_path / "set")
    assert_same(load_demonstrations(tmp_path / "set", Noise()), demos)
    with pytest.raises(ValueError, match="far outside"):
        load_demonstrations(tmp_path / "set", Noise(spaces.Box(-1, 1, (2,))))
    with pytest.raises(ValueError, match="recorded with actions"):
        load_demonstrations(tmp_path / "set", Noise(action_space=spaces.Box(-3, 3, (1,))))


def test_nothing_is_overwritten(tmp_path):
    first = random_demos()
    first.save(tmp_path)
    with pytest.raises(FileExistsError, match="never overwritten"):
        random_demos(seed=1).save(tmp_path)
    with pytest.raises(FileExistsError):
        first.save(tmp_path / "state.json")
    assert_same(load_demonstrations(tmp_path, Noise()), first)


def test_the_working_directory_survives_being_the_destination(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FileExistsError, match="current folder"):
        random_demos().save(".")


def test_an_interrupted_save_leaves_nothing(tmp_path, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    monkeypatch.setattr(saving.os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        random_demos().save(tmp_path / "set")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("n_written", [0, 1, 2])
def test_a_full_disk_leaves_nothing_and_says_so(tmp_path, monkeypatch, n_written):
    files = iter(range(3))

    def fsync(descriptor):
        if next(files) == n_written:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(saving.os, "fsync", fsync)
    with pytest.raises(OSError, match=r"could not be saved to .*set: No space left.*Make room") as caught:
        random_demos().save(tmp_path / "set")
    assert caught.value.errno == errno.ENOSPC and not list(tmp_path.iterdir())
