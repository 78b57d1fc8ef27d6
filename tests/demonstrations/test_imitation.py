"""Objects and files made by the real imitation library."""

import dataclasses
import pickle
import shutil

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_naf.demonstrations import load_demonstrations
from tests.demonstrations.helpers import DATA, IMAGE, VECTOR, Noise, Touch, assert_same, random_demos

serialize = pytest.importorskip("imitation.data.serialize")
types = pytest.importorskip("imitation.data.types")


def trajectory(length, terminal=True, info=None, space=VECTOR):
    demos = random_demos(space, lengths=[length], terminal=[True], seed=length)
    infos = None if info is None else np.array([{}] * (length - 1) + [info])
    return types.TrajectoryWithRew(demos.states, demos.actions, infos, terminal, demos.rewards)


def flattened(trajectories):
    # imitation.data.rollout has this too, but does not import without imitation's other dependencies
    return types.TransitionsWithRew(
        obs=np.concatenate([item.obs[:-1] for item in trajectories]),
        next_obs=np.concatenate([item.obs[1:] for item in trajectories]),
        acts=np.concatenate([item.acts for item in trajectories]),
        rews=np.concatenate([item.rews for item in trajectories]),
        dones=np.concatenate([[False] * (len(item) - 1) + [item.terminal] for item in trajectories]),
        infos=np.array([{}] * sum(map(len, trajectories))),
    )


def save_npz(path, trajectories, **changes):
    fields = {key: np.concatenate([getattr(item, key) for item in trajectories]) for key in ("obs", "acts", "rews")}
    fields["infos"] = np.array([{}] * len(fields["acts"]))
    fields["terminal"] = [item.terminal for item in trajectories]
    fields["indices"] = np.cumsum([len(item) for item in trajectories[:-1]])
    np.savez_compressed(path, **fields | changes)
    return path


def terminations(source, limit=10, **options):
    demos = load_demonstrations(source, TimeLimit(Noise(), limit) if limit else Noise(), **options)
    return demos.terminated[demos.terminated | demos.truncated].tolist()


@pytest.mark.filterwarnings("ignore:Loading old npz")
def test_every_form_reads_the_same(tmp_path):
    lazy = serialize.load(DATA / "cartpole_mixed_noinfos")
    trajectories = list(lazy)
    old = save_npz(tmp_path / "old.npz", trajectories)
    columnar = save_npz(tmp_path / "f.npz", trajectories, obs=np.asfortranarray(np.load(old)["obs"]))
    lazy.dataset.save_to_disk(str(tmp_path / "shards.npz"), num_shards=3)
    expected = load_demonstrations(DATA / "cartpole_mixed_infos", "CartPole-v1")
    np.testing.assert_array_equal(expected.states, np.concatenate([item.obs for item in trajectories]))
    for source in (lazy, trajectories, flattened(trajectories), old, columnar, serialize.load(old)):
        assert_same(load_demonstrations(source, "CartPole-v1"), expected)
    assert_same(load_demonstrations(tmp_path / "shards.npz", "CartPole-v1"), expected)


def test_a_selection_of_a_dataset_is_respected():
    lazy = serialize.load(DATA / "cartpole_mixed_infos")
    chosen = type(lazy)(lazy.dataset.select([3, 1]))
    assert load_demonstrations(chosen, "CartPole-v1").episode_lengths.tolist() == [299, 49]


def test_images_stay_uint8(tmp_path):
    trajectories = [trajectory(3, False, space=IMAGE), trajectory(2, False, space=IMAGE)]
    serialize.save(tmp_path / "set", trajectories)
    states = load_demonstrations(tmp_path / "set", Noise(IMAGE)).states
    np.testing.assert_array_equal(states, np.concatenate([item.obs for item in trajectories]), strict=True)


def test_dict_observations():
    if not hasattr(types, "DictObs"):
        pytest.skip("this version of imitation has no DictObs")
    demos = random_demos(spaces.Dict(camera=IMAGE, joints=VECTOR), lengths=[4], terminal=[False])
    item = types.TrajectoryWithRew(types.DictObs(demos.states), demos.actions, None, False, demos.rewards)
    assert_same(load_demonstrations(item, Noise(demos.observation_space)), demos)


@pytest.mark.parametrize("kind", [bool, np.bool_])
def test_infos_outrank_the_step_limit(tmp_path, kind):
    key = "TimeLimit.truncated"
    trajectories = [trajectory(10, info={key: kind(False)}), trajectory(4, info={key: kind(True)})]
    serialize.save(tmp_path / "set", trajectories)
    for source in (trajectories, tmp_path / "set", list(serialize.load(tmp_path / "set"))):
        assert terminations(source) == [True, False]


def test_the_step_limit_settles_the_rest():
    assert terminations([trajectory(10), trajectory(4), trajectory(5, terminal=False)]) == [False, True, False]


@pytest.mark.parametrize(
    ("lengths", "limit", "reason"),
    [
        ([4, 6], None, "no step limit"),
        ([4, 12], 10, "an episode of 12 steps"),
        ([4, 6, 6], 10, "several episodes stop at 6"),
        ([4, 50, 50], 200, "several episodes stop at 50"),
    ],
)
def test_an_unsettled_end_is_never_guessed(lengths, limit, reason):
    source = [trajectory(length) for length in lengths]
    with pytest.raises(ValueError, match=rf"episode 0, step 3: .*{reason}.*episode_end="):
        terminations(source, limit)
    assert all(terminations(source, limit, episode_end="terminated"))
    assert not any(terminations(source, limit, episode_end="truncated"))
    assert terminations(source, limit, max_episode_steps=lengths[-1]) == [True] + [False] * (len(lengths) - 1)


def test_shuffled_transitions_keep_their_pairs_and_do_not_invent_terminations():
    ordered, order = flattened([trajectory(10)]), np.random.default_rng(0).permutation(10)
    shuffled = types.TransitionsWithRew(**{key: value[order] for key, value in vars(ordered).items()})
    with pytest.raises(ValueError, match="episode_end="):
        terminations(shuffled)
    demos = load_demonstrations(shuffled, Noise(), episode_end="truncated")
    np.testing.assert_array_equal(demos.observations, shuffled.obs)
    np.testing.assert_array_equal(demos.next_observations, shuffled.next_obs)


def test_bad_values_are_named_by_file_episode_and_step(tmp_path):
    good = trajectory(4, terminal=False)
    obs = good.obs.copy()
    obs[2, 1] = np.nan
    serialize.save(tmp_path / "nan", [good, dataclasses.replace(good, obs=obs)])
    with pytest.raises(ValueError, match=r"nan: episode 1, step 2: observation\[1\] is nan"):
        terminations(tmp_path / "nan")
    serialize.save(tmp_path / "ragged", [good, dataclasses.replace(good, obs=np.zeros((5, 3), np.float32))])
    with pytest.raises(ValueError, match="ragged: episode 1, step 0: the observation changes its shape"):
        terminations(tmp_path / "ragged")


@pytest.mark.parametrize("keep", [0, 100, 40_000, -8, -1])
def test_a_cut_file_is_named(tmp_path, keep):
    file = shutil.copytree(DATA / "pendulum_noinfos", tmp_path / "set") / "data-00000-of-00001.arrow"
    file.write_bytes(file.read_bytes()[:keep])
    with pytest.raises(ValueError, match=f"{file.name} is cut short"):
        load_demonstrations(tmp_path / "set", "Pendulum-v1")


def test_a_cut_npz_is_named(tmp_path):
    file = save_npz(tmp_path / "old.npz", [trajectory(4)])
    file.write_bytes(file.read_bytes()[:-40])
    with pytest.raises(ValueError, match=r"old\.npz is cut short"):
        terminations(file)


@pytest.mark.filterwarnings("ignore:Loading old pickle")
def test_no_file_runs_code(tmp_path):
    marker = tmp_path / "ran"
    item = trajectory(4, info={"TimeLimit.truncated": False, "extra": Touch(marker)})
    serialize.save(tmp_path / "set", [item])
    lazy = serialize.load(tmp_path / "set")
    for source in (tmp_path / "set", lazy, list(lazy), save_npz(tmp_path / "a.npz", [item], infos=item.infos)):
        assert terminations(source) == [True]
    with pytest.raises(ValueError, match="acts is pickled"):
        terminations(save_npz(tmp_path / "b.npz", [item], acts=item.infos))
    (tmp_path / "old.pkl").write_bytes(pickle.dumps([item]))
    with pytest.raises(ValueError, match=r"pickles are not read.*python -c"):
        terminations(tmp_path / "old.pkl")
    assert not marker.exists()

    serialize.load(tmp_path / "old.pkl")[0].infos[-1]["extra"].close()
    assert marker.exists()


@pytest.mark.filterwarnings("ignore:Loading old pickle")
def test_the_suggested_conversion_of_a_pickle_works(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.pkl").write_bytes(pickle.dumps([trajectory(4), trajectory(10)]))
    with pytest.raises(ValueError) as refusal:
        terminations("old.pkl")
    exec(str(refusal.value).split('"')[1])
    assert terminations("converted") == [True, False]


@pytest.mark.parametrize("lengths", [(10, 10, 10), (10, 3, 10)])
def test_a_slice_of_transitions_does_not_turn_a_time_limit_into_a_termination(lengths):
    whole = flattened([trajectory(length) for length in lengths])
    assert terminations(whole) == [length < 10 for length in lengths]
    assert terminations(whole[:-4]) == [length < 10 for length in lengths]
    with pytest.raises(ValueError, match=r"episode 0.*episode_end="):
        terminations(whole[4:])


class Skip(gym.Wrapper):
    def step(self, action):
        self.env.step(action)
        return self.env.step(action)


def test_a_time_limit_under_a_frame_skipping_wrapper_is_no_termination():
    env, source = Skip(TimeLimit(Noise(), 10)), [trajectory(3), trajectory(5)]
    for given in (env, DummyVecEnv([lambda: env])):
        with pytest.raises(ValueError, match=r"wrapper Skip.*max_episode_steps="):
            load_demonstrations(source, given)
    assert np.flatnonzero(load_demonstrations(source, env, max_episode_steps=5).terminated).tolist() == [2]
    assert load_demonstrations(source, TimeLimit(Skip(Noise()), 10)).terminated.sum() == 2


def rollouts(env, infos=False):
    """Episodes as imitation collects them from a VecEnv, without unwrapping."""
    env.seed(0)
    env.action_space.seed(0)
    found, observations, actions, rewards = [], [env.reset()[0]], [], []
    while len(found) < 5:
        actions.append(env.action_space.sample())
        (observation,), (reward,), (done,), (info,) = env.step(actions[-1][None])
        observations.append(info["terminal_observation"] if done else observation)
        rewards.append(reward)
        if done:
            kept = np.array([{}] * (len(actions) - 1) + [info]) if infos else None
            states, acts, rews = map(np.array, (observations, actions, rewards))
            found.append(types.TrajectoryWithRew(states, acts, kept, True, rews))
            observations, actions, rewards = [observation], [], []
    return found


@pytest.mark.parametrize(
    ("options", "infos", "bounded", "sign"),
    [
        ({}, False, True, "outside"),
        ({}, False, False, "mean near 0"),
        ({"norm_obs": False}, True, True, "its Monitor saw"),
    ],
)
def test_rollouts_from_under_vec_normalize_are_refused(tmp_path, options, infos, bounded, sign):
    env = make_vec_env("Pendulum-v1")
    given = (env.observation_space if bounded else spaces.Box(-np.inf, np.inf, (3,))), env.action_space
    assert len(load_demonstrations(rollouts(env, infos), given, max_episode_steps=200)) == 1000
    normalized = rollouts(VecNormalize(env, **options), infos)
    serialize.save(tmp_path / "set", normalized)
    for source in (normalized, tmp_path / "set"):
        with pytest.raises(ValueError, match=f"under VecNormalize.*{sign}.*unwrap=True"):
            load_demonstrations(source, given, max_episode_steps=200)
    assert len(load_demonstrations(normalized, given, max_episode_steps=200, check_spaces=False)) == 1000


def test_an_environments_own_statistics_show_normalised_rollouts():
    env = VecNormalize(DummyVecEnv([lambda: Noise(spaces.Box(-np.inf, np.inf, (2,)))]))
    item = trajectory(200, terminal=False)
    env.obs_rms.update(item.obs + 500)
    assert len(load_demonstrations(dataclasses.replace(item, obs=item.obs + 500), env)) == 200
    with pytest.raises(ValueError, match="far from what this environment's VecNormalize has seen"):
        load_demonstrations(dataclasses.replace(item, obs=item.obs / 3), env)
