"""No save loses the earlier file, and no file is larger than what it holds."""

import copy
import errno
import io
import pickle
import resource
import signal
from contextlib import contextmanager

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import SAC, HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_naf import NAC, NAF, DemoReplayBuffer
from tests.toys import IMAGE, NAC_CASE, NAF_CASE, VECTOR, greedy, observations, only
from tests.write_released import RELEASED

SAVES = {
    "model": lambda model, path: model.save(path),
    "buffer": lambda model, path: model.save_replay_buffer(path),
    "policy": lambda model, path: model.policy.save(path),
    "q_net": lambda model, path: model.q_net.save(path),
}


@contextmanager
def full_disk():
    """The system refuses to write past 500 bytes of any file."""
    handler, limits = signal.signal(signal.SIGXFSZ, signal.SIG_IGN), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("save", SAVES.values(), ids=SAVES)
def test_a_failed_or_interrupted_save_leaves_the_earlier_file_and_nothing_else(save, tmp_path, monkeypatch):
    model, path = NAC_CASE.model().learn(10), tmp_path / "kept.file"
    save(model, path)
    before = path.read_bytes()
    model.learn(10)
    with pytest.raises(OSError, match=r"kept\.file.*unchanged") as caught, full_disk():
        save(model, path)
    assert caught.value.errno == errno.EFBIG
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("os.fsync", lambda _: signal.default_int_handler(0, None))
        save(model, path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_saving_keeps_links_permissions_and_sb3s_ways_with_paths(tmp_path):
    model, real, link = NAC_CASE.model(), tmp_path / "new" / "real.zip", tmp_path / "link.zip"
    model.save(tmp_path / "new" / "real")
    real.chmod(0o600)
    link.symlink_to(real)
    model.learn(7).save(link)
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o600 and NAC.load(real).num_timesteps == 7
    model.save(memory := io.BytesIO())
    assert NAC.load(memory).num_timesteps == 7


@pytest.mark.parametrize("kind", ["images", "priorities", "her", "sac"])
def test_a_buffers_file_follows_what_is_stored(kind, tmp_path):
    def build(capacity):
        if kind == "images":
            return NAC_CASE.model(NAC_CASE.env(IMAGE), "CnnPolicy", buffer_size=capacity, gradient_steps=0)
        if kind == "priorities":
            return NAC_CASE.model(make_vec_env(NAC_CASE.env, 2), buffer_size=capacity, prioritized_replay=True)
        if kind == "her":
            env = BitFlippingEnv(4, max_steps=4)
            return NAC_CASE.model(env, "MultiInputPolicy", buffer_size=capacity, replay_buffer_class=HerReplayBuffer)
        return SAC("MlpPolicy", NAF_CASE.env(), buffer_size=capacity, replay_buffer_class=DemoReplayBuffer)

    build(20).learn(10).save_replay_buffer(tmp_path / "small")
    model, loaded = build(20_000).learn(10), build(20_000)
    model.save_replay_buffer(tmp_path / "large")
    assert (tmp_path / "large.pkl").stat().st_size < (tmp_path / "small.pkl").stat().st_size + 300
    loaded.load_replay_buffer(tmp_path / "large")
    for name in ("observations", "next_observations", "actions", "rewards"):
        np.testing.assert_equal(getattr(loaded.replay_buffer, name), getattr(model.replay_buffer, name))
    assert loaded.learn(10).replay_buffer.size() * loaded.n_envs == 20


def normalized(case, space, **settings):
    return VecNormalize(DummyVecEnv([lambda: case.env(space)]), **settings)


@only(NAF, NAC)
@pytest.mark.parametrize("how", ["load", "load, then set_env", "set_env", "a wrapper that was reset"])
@pytest.mark.parametrize(
    "space", [spaces.Box(100, 300, (3,)), spaces.Dict(a=spaces.Box(100, 300, (3,)))], ids=["Box", "Dict"]
)
def test_a_new_vec_normalize_gets_the_statistics_of_training(case, how, space, tmp_path):
    old, new = normalized(case, space, clip_obs=1.5), normalized(case, space)
    model = case.model(old, "MultiInputPolicy" if isinstance(space, spaces.Dict) else "MlpPolicy").learn(30)
    model.save(tmp_path / "model")
    if how == "a wrapper that was reset":
        new.reset()
    if how != "set_env":
        model = case.algorithm.load(tmp_path / "model", None if "set_env" in how else new)
    if "set_env" in how:
        model.set_env(new)
    obs = observations(space)
    np.testing.assert_equal(new.normalize_obs(obs), old.normalize_obs(obs))
    assert new.ret_rms.var == old.ret_rms.var
    model.learn(5)
    assert new.ret_rms.count == pytest.approx(old.ret_rms.count + 5)


@pytest.mark.parametrize("change", [{"norm_obs": False}, {"norm_reward": False}])
def test_a_vec_normalize_of_another_kind_is_refused(change, tmp_path):
    NAC_CASE.model(normalized(NAC_CASE, VECTOR)).learn(10).save(tmp_path / "model")
    with pytest.raises(ValueError, match=next(iter(change))):
        NAC.load(tmp_path / "model", normalized(NAC_CASE, VECTOR, **change)).learn(1)


def test_a_file_without_statistics_refuses_a_new_vec_normalize():
    model = NAC.load(RELEASED / "format_1" / "NAC.zip", normalized(NAC_CASE, VECTOR), demonstrations=None)
    with pytest.raises(ValueError, match="has seen no data"):
        model.learn(1)


def test_parameters_can_be_perturbed_and_averaged(case, tmp_path):
    first, second = (case.model(seed=seed).learn(10) for seed in (0, 1))
    ours, theirs = (model.get_parameters()["policy"] for model in (first, second))
    mixed = {name: (ours[name] + theirs[name]) / 2 + 0.01 * th.rand_like(ours[name]) for name in ours}
    first.set_parameters({"policy": mixed}, exact_match=False)
    first.save(tmp_path / "model")
    loaded = case.algorithm.load(tmp_path / "model", case.env())
    th.testing.assert_close(dict(loaded.get_parameters()["policy"]), mixed)
    assert loaded.learn(10)._n_updates == 10


def test_a_q_network_saved_alone_acts_and_values_as_it_did(case, tmp_path):
    model, obs = case.model().learn(20), observations(VECTOR)
    network = model.policy.acting_net
    network.save(tmp_path / "network")
    loaded = type(network).load(tmp_path / "network", model.device)
    np.testing.assert_allclose(loaded.predict(obs)[0], greedy(model, obs), atol=1e-4)
    heads = [net(th.as_tensor(obs, device=model.device)) for net in (loaded, network)]
    th.testing.assert_close(*(head.q_value(heads[0].best_action() * 0) for head in heads))


@pytest.mark.parametrize("n_steps", [5, 8])
@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda buffer: pickle.loads(pickle.dumps(buffer, 5))])
def test_a_copied_buffer_is_whole_and_can_be_added_to(duplicate, n_steps):
    model = NAC_CASE.model(buffer_size=8).learn(n_steps)
    rewards, model.replay_buffer = model.replay_buffer.rewards, duplicate(model.replay_buffer)
    np.testing.assert_array_equal(model.replay_buffer.rewards, rewards)
    assert model.learn(3).replay_buffer.full
