import pickle
from copy import deepcopy

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import QRDQN, TQC, CrossQ
from stable_baselines3 import DQN, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env

from sb3_naf import Demonstrations, DemoReplayBuffer, Settings
from sb3_naf.replay.sampler import Replay
from sb3_naf.settings import Job
from tests.toys import random_demos

CLOCK = spaces.Box(-np.inf, np.inf, (2,), np.float32)
ACTIONS = spaces.Discrete(2)


def numbered_demos(lengths, terminated):
    """The observation is (-1 - episode, step), and the reward step + 1."""
    states = np.float32([(-1 - episode, t) for episode, n in enumerate(lengths) for t in range(n + 1)])
    rewards = np.concatenate([np.arange(n) + 1.0 for n in lengths])
    flags = np.zeros((2, sum(lengths)), bool)
    flags[np.where(terminated, 0, 1), np.cumsum(lengths) - 1] = True
    return Demonstrations(
        observation_space=CLOCK,
        action_space=ACTIONS,
        states=states,
        actions=rewards.astype(int) % 2,
        rewards=rewards,
        terminated=flags[0],
        truncated=flags[1],
    )


def fill(buffer, n_rows, rng, lengths, terminal):
    """Add episodes that terminate, time out or are reset without notice, and note each one's length and end."""
    obs = np.float32([(column, 0) for column in range(buffer.n_envs)])
    next_episode = buffer.n_envs
    for _ in range(n_rows):
        following = obs + np.float32([0, 1])
        ends = rng.choice(["", "terminal", "timeout", "silent"], buffer.n_envs, p=[0.7, 0.1, 0.1, 0.1])
        infos = [{"TimeLimit.truncated": end == "timeout"} for end in ends]
        buffer.add(obs, following, following[:, 1] % 2, following[:, 1], np.isin(ends, ["terminal", "timeout"]), infos)
        for column, end in enumerate(ends):
            episode, length = following[column]
            lengths[episode], terminal[episode] = length, end == "terminal"
            if end:
                following[column], next_episode = (next_episode, 0), next_episode + 1
        obs = following


@pytest.mark.parametrize("seed", range(30))
def test_no_n_step_return_crosses_an_end_before_or_after_saving(seed):
    rng = np.random.default_rng(seed)
    np.random.seed(seed)
    n_envs, n_steps, gamma = int(rng.integers(1, 5)), int(rng.integers(1, 7)), rng.uniform(0.5, 1)
    demo_lengths, demo_ends = rng.integers(1, 9, 4), rng.random(4) < 0.5
    demos = numbered_demos(demo_lengths, demo_ends)
    size = int(rng.integers(1, 60))
    buffer = DemoReplayBuffer(size, CLOCK, ACTIONS, "cpu", n_envs, demonstrations=demos, n_steps=n_steps, gamma=gamma)
    lengths, terminal = ({-1 - episode: x for episode, x in enumerate(xs)} for xs in (demo_lengths, demo_ends))
    fill(buffer, rng.integers(1, 50), rng, lengths, terminal)

    for sampled in (buffer, pickle.loads(pickle.dumps(buffer))):
        batch = sampled.sample(100)
        for (episode, t), (action,), following, (done,), (reward,), (discount,) in zip(
            *(x.tolist() for x in batch), strict=True
        ):
            n = int(min(n_steps, lengths[episode] - t))
            assert following == [episode, t + n]
            assert action == (t + 1) % 2
            assert reward == pytest.approx(sum(gamma**k * (t + k + 1) for k in range(n)), rel=1e-5)
            assert discount == pytest.approx(gamma**n, rel=1e-5)
            assert done == (terminal[episode] and t + n == lengths[episode])


def test_demonstrations_keep_their_share_and_are_never_evicted():
    np.random.seed(0)
    buffer = DemoReplayBuffer(
        8, CLOCK, ACTIONS, "cpu", 4, demonstrations=numbered_demos([7], [True]), demo_fraction=0.25
    )
    assert (buffer.sample(50).observations[:, 0] < 0).all()
    fill(buffer, 100, np.random.default_rng(0), {}, {})
    batch = buffer.sample(800)
    demonstrated = batch.observations[batch.observations[:, 0] < 0]
    assert len(demonstrated) == 200
    assert set(demonstrated[:, 1].tolist()) == set(range(7))
    assert batch.discounts is None

    for hand in Replay(buffer, Settings.resolve(Job(CLOCK, ACTIONS))).sample(80, 0.25, 1).deal(10):
        assert (hand.observations[:, 0] < 0).tolist() == [True] * 2 + [False] * 6
        assert th.equal(hand.rewards[:, 0], hand.observations[:, 1] + 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_steps": 3}, "gamma"),
        ({"demo_fraction": 1.5}, "demo_fraction"),
        ({"demonstrations": "runs/log"}, "load_demonstrations"),
        ({"optimize_memory_usage": True}, "buffer_size"),
    ],
)
def test_bad_buffer_arguments_name_the_remedy(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        DemoReplayBuffer(10, CLOCK, ACTIONS, **settings)


def test_an_unannounced_reset_leaves_no_mark_for_the_next_lap():
    buffer = DemoReplayBuffer(2, CLOCK, ACTIONS, "cpu", handle_timeout_termination=False)
    for step, done in enumerate([0, 0, 1, 1]):
        buffer.add(np.float32([[step, 0]]), np.float32([[step, 1]]), np.zeros(1), np.zeros(1), np.array([done]), [{}])
    assert buffer.sample(20).dones.all()


def peer(algorithm, env, demos):
    buffer_kwargs = {"demonstrations": demos, "demo_fraction": 0.25, "n_steps": 3, "gamma": 0.99}
    small = {"buffer_size": 40, "learning_starts": 10, "batch_size": 16, "policy_kwargs": {"net_arch": [8]}, "seed": 0}
    return algorithm(
        "MlpPolicy", env, replay_buffer_class=DemoReplayBuffer, replay_buffer_kwargs=buffer_kwargs, **small
    )


@pytest.mark.parametrize("algorithm", [SAC, TD3, TQC, CrossQ, DQN, QRDQN])
def test_other_algorithms_train_on_the_share(algorithm):
    env_id = "CartPole-v1" if algorithm in (DQN, QRDQN) else "Pendulum-v1"
    demos = random_demos(gym.make(env_id), 2)
    model = peer(algorithm, make_vec_env(env_id, 3), demos)
    batches, sample = [], model.replay_buffer.sample
    model.replay_buffer.sample = lambda *args, **kwargs: batches.append(sample(*args, **kwargs)) or batches[-1]
    model.learn(120)
    assert len(batches) == model._n_updates > 5
    known = {row.tobytes() for row in demos.observations}
    for batch in batches:
        assert sum(row.tobytes() in known for row in batch.observations[:4].cpu().numpy()) == 4
        assert batch.actions.abs().max() <= 1
    assert not any(row.tobytes() in known for row in batches[-1].observations[4:].cpu().numpy())
    assert batches[-1].discounts.min().item() == pytest.approx(0.99**3)


def test_sacs_file_stays_small_and_loads_without_the_dataset(tmp_path):
    demos = random_demos(gym.make("Pendulum-v1"), 25)
    model = peer(SAC, "Pendulum-v1", demos).learn(20)
    model.save(tmp_path / "with")
    model.save_replay_buffer(tmp_path / "buffer")
    peer(SAC, "Pendulum-v1", None).learn(20).save(tmp_path / "without")
    assert (tmp_path / "with.zip").stat().st_size < (tmp_path / "without.zip").stat().st_size + 2000

    loaded = SAC.load(tmp_path / "with", gym.make("Pendulum-v1"))
    obs = demos.observations[:5]
    np.testing.assert_array_equal(loaded.predict(obs, deterministic=True)[0], model.predict(obs, deterministic=True)[0])
    with pytest.raises(ValueError, match="load_replay_buffer"):
        loaded.learn(20)
    loaded.load_replay_buffer(tmp_path / "buffer")
    np.testing.assert_array_equal(loaded.learn(20).replay_buffer.demonstrations.states, demos.states)


def test_any_other_copy_of_demonstrations_keeps_the_data():
    demos = numbered_demos([3, 2], [True, False])
    for copy in (pickle.loads(pickle.dumps(demos)), pickle.loads(cloudpickle.dumps(demos)), deepcopy(demos)):
        np.testing.assert_array_equal(copy.next_observations, demos.next_observations)
