"""Arrays with D4RL's names, and the checks that every source goes through."""

import io
import zipfile

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit

from sb3_naf.demonstrations import arrays, load_demonstrations
from tests.demonstrations.helpers import IMAGE, VECTOR, Noise, as_mapping, assert_same, random_demos


@pytest.mark.parametrize("space", [VECTOR, spaces.Discrete(9), spaces.Dict(camera=IMAGE, joints=VECTOR)])
@pytest.mark.parametrize("chunk_bytes", [16, 2**24])
def test_a_mapping_reads_back(space, chunk_bytes, monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK_BYTES", chunk_bytes)
    demos = random_demos(space)
    assert_same(load_demonstrations(as_mapping(demos), Noise(space)), demos)


def test_files_of_arrays(tmp_path):
    demos = random_demos()
    np.savez(tmp_path / "set.npz", **as_mapping(demos))
    assert_same(load_demonstrations(tmp_path / "set.npz", Noise()), demos)
    with pytest.importorskip("h5py").File(tmp_path / "set.hdf5", "w") as file:
        file.update(as_mapping(demos))
    assert_same(load_demonstrations(tmp_path / "set.hdf5", Noise()), demos)


def test_without_timeouts_a_jump_ends_the_episode():
    demos = random_demos()
    mapping = as_mapping(demos)
    del mapping["timeouts"]
    assert_same(load_demonstrations(mapping, Noise()), demos)
    del mapping["next_observations"]
    with pytest.raises(ValueError, match="timeouts or next_observations"):
        load_demonstrations(mapping, Noise())


def test_without_next_observations_only_truncated_episodes_lose_a_step():
    mapping = {
        "observations": np.arange(6),
        "actions": np.zeros(6),
        "rewards": np.arange(6),
        "terminals": [0, 1, 0, 0, 0, 0],
        "timeouts": [0, 1, 1, 0, 0, 1],
    }
    demos = load_demonstrations(mapping, Noise(spaces.Discrete(6)))
    assert demos.observations.tolist() == demos.rewards.tolist() == [0, 1, 3, 4]
    assert demos.next_observations.tolist() == [1, 1, 4, 5]
    assert (demos.terminated.tolist(), demos.truncated.tolist()) == ([0, 1, 0, 0], [0, 0, 0, 1])


def test_the_result_does_not_share_the_callers_arrays():
    demos = random_demos()
    mapping = as_mapping(demos)
    loaded = load_demonstrations(mapping, Noise())
    for values in mapping.values():
        values[...] = 0
    assert_same(loaded, demos)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("rewards", np.nan, r"episode 2, step 0 \(row 4\): reward is nan"),
        ("actions", np.inf, r"episode 2, step 0 \(row 4\): action is inf"),
        ("actions", 1.5, r"\(row 4\): action is 1.5, outside .*clip_actions=True"),
        ("observations", 31, r"\(row 4\): observation\[0\] is 31.0, far outside .*check_spaces=False"),
    ],
)
def test_a_bad_value_is_named(key, value, message):
    mapping = as_mapping(random_demos())
    mapping[key][4] = value
    with pytest.raises(ValueError, match=message):
        load_demonstrations(mapping, Noise())


def test_arrays_of_different_lengths_are_refused():
    with pytest.raises(ValueError, match="rewards has 3 rows, but there are 8 actions"):
        load_demonstrations(as_mapping(random_demos()) | {"rewards": [1, 2, 3]}, Noise())


def test_actions_are_clipped_for_rounding_or_on_request():
    mapping = as_mapping(random_demos())
    mapping["actions"][0] = 1.0005
    assert load_demonstrations(mapping, Noise()).actions[0] == 1
    mapping["actions"][0] = -40
    assert load_demonstrations(mapping, Noise(), clip_actions=True).actions[0] == -1


def test_observations_may_leave_their_bounds():
    mapping = as_mapping(random_demos())
    mapping["observations"][0] = 15
    assert load_demonstrations(mapping, Noise()).states[0, 0] == 15
    mapping["observations"][0] = 500
    assert load_demonstrations(mapping, Noise(), check_spaces=False).states[0, 0] == 500


def test_normalised_images_are_refused():
    mapping = as_mapping(random_demos(IMAGE))
    mapping |= {key: mapping[key] / 255 for key in ("observations", "next_observations")}
    with pytest.raises(ValueError, match="Use raw values"):
        load_demonstrations(mapping, Noise(IMAGE))


def test_too_much_data_is_refused_with_its_size(tmp_path):
    space, n = spaces.Box(0, 255, (1000, 1000, 3), np.uint8), 10**6
    mapping = {key: np.zeros(n) for key in ("actions", "rewards", "terminals", "timeouts")}
    mapping["observations"] = np.broadcast_to(np.uint8(0), (n, *space.shape))
    with pytest.raises(MemoryError, match=r"need 3,000\.0 GB"):
        load_demonstrations(mapping, Noise(space))

    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": (n, *space.shape)})
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        archive.writestr("observations.npy", header.getvalue())
    with pytest.raises(MemoryError, match=r"huge\.npz.*need 3,000\.0 GB"):
        load_demonstrations(tmp_path / "huge.npz", Noise(space))


def test_only_long_loads_show_progress(capsys, monkeypatch):
    load_demonstrations(as_mapping(random_demos()), Noise())
    assert not capsys.readouterr().err
    monkeypatch.setattr(arrays, "PROGRESS_DELAY_SECONDS", 0)
    load_demonstrations(as_mapping(random_demos()), Noise())
    assert "Loading demonstrations" in capsys.readouterr().err


def with_old_done(lengths):
    """Arrays whose `terminals` are set at the end of every episode, with no `timeouts`."""
    mapping = as_mapping(random_demos(lengths=lengths, terminal=[True] * len(lengths)))
    del mapping["timeouts"]
    return mapping


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (TimeLimit(Noise(), 5), {}),
        (Noise(), {"max_episode_steps": 5}),
        (Noise(), {"episode_end": "truncated"}),
        (TimeLimit(Noise(), 9), {"episode_end": "truncated"}),
    ],
)
@pytest.mark.parametrize("timeouts", [None, [], [4, 12]])
def test_terminals_at_the_step_limit_are_time_limits(env, options, timeouts):
    mapping = with_old_done([5, 3, 5])
    if timeouts is not None:
        mapping["timeouts"] = np.isin(np.arange(13), timeouts)
    demos = load_demonstrations(mapping, env, **options)
    assert (np.flatnonzero(demos.terminated).tolist(), np.flatnonzero(demos.truncated).tolist()) == ([7], [4, 12])


def test_terminals_that_may_be_time_limits_are_not_guessed():
    with pytest.raises(ValueError, match=r"several episodes stop at 5.*episode_end="):
        load_demonstrations(with_old_done([5, 3, 5]), Noise())
    order = np.random.default_rng(0).permutation(20)
    shuffled = {key: values[order] for key, values in with_old_done([5] * 4).items()}
    with pytest.raises(ValueError, match="episode_end="):
        load_demonstrations(shuffled, TimeLimit(Noise(), 5))
    assert not load_demonstrations(shuffled, Noise(), episode_end="truncated").terminated.any()


def test_arrays_without_flags_are_cut_at_the_step_limit():
    mapping = {"observations": np.arange(15), "actions": np.zeros(15), "rewards": np.zeros(15)}
    env = Noise(spaces.Discrete(15))
    for source in (mapping, mapping | {"terminals": np.zeros(15), "timeouts": np.zeros(15)}):
        for demos in (
            load_demonstrations(source, TimeLimit(env, 5)),
            load_demonstrations(source, env, max_episode_steps=5),
        ):
            assert demos.states.tolist() == list(range(15))
            assert (demos.episode_lengths.tolist(), demos.terminated.sum()) == ([4, 4, 4], 0)
        with pytest.raises(ValueError, match="max_episode_steps="):
            load_demonstrations(source, env)


def test_the_first_stable_baselines_expert_file(tmp_path):
    starts = np.isin(np.arange(11), [0, 3, 8])
    fields = {"obs": np.arange(11)[:, None], "actions": np.zeros((11, 1)), "rewards": np.arange(11.0)}
    np.savez(tmp_path / "expert.npz", **fields, episode_starts=starts, episode_returns=np.zeros(3))
    demos = load_demonstrations(tmp_path / "expert.npz", TimeLimit(Noise(spaces.Discrete(11)), 5))
    assert demos.observations.tolist() == demos.rewards.tolist() == [0, 1, 2, 3, 4, 5, 6, 8, 9, 10]
    assert demos.rewards[demos.terminated].tolist() == [2, 10]


@pytest.mark.parametrize("key", ["dones", "terminated", "terminations"])
def test_flags_under_a_logs_names_are_not_ignored(key):
    source = {"observations": np.zeros((30, 4)), "actions": np.zeros(30, int), "rewards": np.ones(30)}
    demos = load_demonstrations(source | {key: np.isin(np.arange(30), [9, 21, 29])}, "CartPole-v1")
    assert (demos.episode_lengths.tolist(), demos.terminated.sum()) == ([10, 12, 8], 3)


def test_the_zoos_time_limit_is_not_taken_for_a_wrapper_that_skips_steps():
    patched = pytest.importorskip("rl_zoo3.gym_patches").PatchedTimeLimit
    source = {"observations": np.zeros((30, 4)), "actions": np.zeros(30, int), "rewards": np.ones(30)}
    source |= {"next_observations": source["observations"], "dones": np.isin(np.arange(30), [9, 21, 29])}
    demos = load_demonstrations(source, patched(gym.make("CartPole-v1").unwrapped, 500))
    assert np.flatnonzero(demos.terminated).tolist() == [9, 21, 29]
