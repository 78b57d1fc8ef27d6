"""Demonstrations are laid out as the wrapped environment would have shown them."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize, VecTransposeImage

from sb3_naf.demonstrations import arrays, load_demonstrations, record_demonstrations
from tests.demonstrations.helpers import DATA, IMAGE, VECTOR, Noise, as_mapping, assert_same

BOTH = spaces.Dict(camera=IMAGE, joints=VECTOR)
GREY = spaces.Box(0, 255, (8, 6, 1), np.uint8)


def vec(space):
    return DummyVecEnv([lambda: Noise(copy.deepcopy(space))])


def record(env):
    return record_demonstrations(lambda observation: 0.0, env, 2, seed=0)


@pytest.mark.parametrize(
    ("space", "wrap"),
    [
        (IMAGE, VecTransposeImage),
        (VECTOR, lambda env: VecFrameStack(env, 3)),
        (GREY, lambda env: VecTransposeImage(VecFrameStack(env, 4))),
        (GREY, lambda env: VecTransposeImage(VecFrameStack(env, 2, channels_order="first"))),
        (IMAGE, lambda env: VecFrameStack(VecTransposeImage(env), 7)),
        (spaces.Dict(camera=GREY, joints=VECTOR), lambda env: VecTransposeImage(VecFrameStack(env, 2))),
    ],
)
def test_single_frames_become_what_the_wrappers_show(space, wrap, monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK_BYTES", 500)
    plain, env = record(vec(space)), wrap(vec(space))
    shown = record(env)
    assert_same(load_demonstrations(plain, env), shown)
    assert_same(load_demonstrations(as_mapping(plain), env), shown)
    assert_same(load_demonstrations([as_mapping(shown), plain], env), load_demonstrations([shown, shown], env))


def test_gymnasiums_frame_stack():
    plain = record(Noise())
    if hasattr(gym.wrappers, "FrameStack"):
        envs = [gym.wrappers.FrameStack(Noise(), 3)]
    else:
        envs = [gym.wrappers.FrameStackObservation(Noise(), 3, padding_type=kind) for kind in ("reset", "zero")]
    for env in envs:
        assert_same(load_demonstrations(plain, env), record(env))


@pytest.mark.parametrize("space", [VECTOR, IMAGE, BOTH])
def test_values_stay_raw_under_vec_normalize(space):
    plain, env = record(vec(space)), VecNormalize(vec(space))
    loaded = load_demonstrations(as_mapping(plain), env)
    assert loaded.observation_space == space
    assert_same(loaded, plain)


def test_the_environment_is_neither_reset_nor_stepped():
    env = Noise()
    load_demonstrations(as_mapping(record(Noise())), DummyVecEnv([lambda: env]))
    assert not hasattr(env, "steps") and not env.taken


def test_the_step_limit_is_found_in_a_subprocess():
    env = SubprocVecEnv([lambda: gym.make("CartPole-v1")])
    try:
        assert load_demonstrations(DATA / "cartpole_mixed_noinfos", env).truncated.sum() == 3
        assert env.reset().shape == (1, 4)
    finally:
        env.close()
